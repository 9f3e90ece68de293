"""Shows how far the numbers moved."""

import base64
import io

from PIL import Image

from surgery.drift.classification import Flip, Flips
from surgery.drift.metrics import TensorDrift
from surgery.drift.report import Drift, Layers
from surgery.graph.types import Array
from surgery.views.markup import Markup, table, tag
from surgery.views.plots import depth_plot
from surgery.wording import counted

_MOST_OUTPUTS = 12
_MOST_LAYERS = 200
_MOST_FLIPS = 48


def drift_card(drift: Drift, heading: str = "Drift") -> Markup:
    scores: list[object] = []
    if drift.accuracy:
        change = f"{drift.accuracy.before:.1%} → {drift.accuracy.after:.1%}"
        scores += ["top-1 accuracy ", tag("b", change), ", agreement "]
    if drift.agreement is not None:
        scores += ["" if drift.accuracy else "top-1 agreement ", tag("b", f"{drift.agreement:.1%}")]
    outputs = sorted(drift.outputs.values(), key=lambda output: -output.max_rel)[:_MOST_OUTPUTS]
    headings = ["Output", "Max abs error", "Cosine", "SQNR"]
    return tag(
        "div.card",
        tag(
            "div.heading",
            f"{heading} ",
            tag(f"span.verdict.{drift.verdict}", drift.verdict),
            tag("span.faint", f" on {drift.evidence}"),
        ),
        tag("div.figures", *scores),
        *(tag("div", f"{name} ", tag("b", f"{x:.4g}")) for name, x in drift.metrics.items()),
        *(tag("div", line) for line in (drift.cause, *drift.notes) if line),
        table(headings, map(_row, outputs)) if outputs else None,
    )


def _row(output: TensorDrift) -> list[object]:
    sqnr = f"{output.sqnr_db:.1f} dB".replace("inf dB", "∞")
    return [tag("span.name", output.name), f"{output.max_abs:.3g}", f"{output.cosine:.4f}", sqnr]


def layers_card(layers: Layers) -> Markup:
    drifted = [layer for layer in layers.values() if layer.verdict == "drifted"]
    heading = f"The numbers part at {str(drifted[0].node)[1:-1]}" if drifted else "No layer drifts"
    edited = [layer for layer in layers.values() if layer.introduced and layer.inherited]
    rows = [
        [
            tag("span.name", layer.name),
            *(f"{part.max_rel:.3g}" for part in (layer, layer.introduced, layer.inherited) if part),
        ]
        for layer in edited[:_MOST_LAYERS]
    ]
    grid = (
        table(["Edited tensor", "Relative error", "Introduced", "Inherited"], rows)
        if rows
        else None
    )
    return tag("div.card.scroll", tag("div.heading", heading), depth_plot([*layers.values()]), grid)


def flips_card(flips: Flips) -> Markup:
    shown = [flip for flip in flips if flip.sample in flips.pictures] or flips[:_MOST_FLIPS]
    more = f" The first {len(shown)}:" if len(shown) < len(flips) else ""
    heading = tag(
        "div.heading", f"{counted(len(flips), 'prediction')} changed.", tag("span.faint", more)
    )
    tiles = (_tile(flip, flips.pictures.get(flip.sample)) for flip in shown)
    return tag("div.card", heading, tag("div.tiles", *tiles))


def _tile(flip: Flip, pixels: Array | None) -> Markup:
    picture = None
    if pixels is not None:
        image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
        image.save(png := io.BytesIO(), "PNG")
        source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        picture = tag("img", src=source, alt=f"sample {flip.sample}")
    label = "" if flip.label is None else f", label {flip.label}"
    change = tag("div", tag("b", f"{flip.before} → {flip.after}"))
    return tag("div.tile", picture, change, tag("div.faint", f"#{flip.sample}{label}"))
