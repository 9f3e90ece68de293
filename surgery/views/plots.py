"""Small SVG plots of drift. Text takes the page's colour, so they suit light and dark themes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from surgery.drift.histograms import Histogram
from surgery.drift.layers import LayerDrift
from surgery.drift.sensitivity import Sensitivity
from surgery.views.markup import Markup, table, tag

_WIDTH, _HEIGHT, _LEFT, _BOTTOM = 760, 190, 48, 22
_BLUE, _ORANGE = "#2b72b8", "#e07410"
_FLOOR = -8  # The exponent at which errors, and zero, are drawn at the bottom.


class _Frame(NamedTuple):
    width: int
    height: int
    left: int


_WIDE = _Frame(_WIDTH, _HEIGHT, _LEFT)


def depth_plot(layers: Sequence[LayerDrift]) -> Markup:
    """Plot each layer's relative error against its depth, and mark what edits introduce."""
    top = max([0, *(math.ceil(math.log10(x.max_rel)) for x in layers if 0 < x.max_rel < math.inf)])

    def x_of(at: int) -> str:
        return f"{_LEFT + 6 + at / max(len(layers) - 1, 1) * (_WIDTH - _LEFT - 16):.1f}"

    def y_of(error: float) -> str:
        exponent = min(max(math.log10(error) if error else _FLOOR, _FLOOR), top)
        return f"{8 + (top - exponent) / (top - _FLOOR) * (_HEIGHT - _BOTTOM - 8):.1f}"

    parts = []
    for exponent in range(_FLOOR, top + 1, 2 if top < 8 else top):
        y = y_of(10.0**exponent)
        parts.append(tag("path", d=f"M{_LEFT} {y}H{_WIDTH}", stroke="currentColor", opacity="0.15"))
        label = "0" if exponent == _FLOOR else f"1e{exponent}"
        parts.append(tag("text", label, x=str(_LEFT - 6), y=y, dy="4", **{"text-anchor": "end"}))
    points = " ".join(f"{x_of(at)},{y_of(layer.max_rel)}" for at, layer in enumerate(layers))
    parts.append(tag("polyline", points=points, fill="none", stroke=_BLUE, **{"stroke-width": "2"}))
    for at, layer in enumerate(layers):
        if layer.introduced:
            hint = tag("title", f"{layer.name}: {layer.introduced.max_rel:.3g} introduced")
            parts.append(
                tag(
                    "circle",
                    hint,
                    cx=x_of(at),
                    cy=y_of(layer.introduced.max_rel),
                    r="4",
                    fill=_ORANGE,
                )
            )
    keys = "error, as a share of the layer's largest value", "what an edit introduces by itself"
    return _plot(parts, ("first layer", "last layer"), keys)


def histogram_card(histogram: Histogram) -> Markup:
    title = tag("div.heading", f"{histogram.name} ", tag("span.faint", "counts on a log scale"))
    return tag("div.card", title, histogram_plot(histogram))


def histogram_plot(histogram: Histogram, narrow: bool = False) -> Markup:
    """Heights are logarithmic, as one bin at zero would dwarf the rest."""
    sides = histogram.before, histogram.after
    frame = _Frame(300, 110, 0) if narrow else _WIDE
    top, floor = math.log1p(max(side.max() for side in sides)), frame.height - _BOTTOM
    width, parts = (frame.width - frame.left) / len(histogram.before), []
    for number, (side, colour) in enumerate(zip(sides, (_BLUE, _ORANGE), strict=True)):
        for at, count in enumerate(side):
            x, height = (
                frame.left + width * (at + number * 0.42),
                math.log1p(count) / top * (floor - 8),
            )
            hint = tag("title", f"{count:,} from {histogram.edges[at]:.3g}")
            bar = f"M{x:.1f} {floor}v-{height:.1f}h{width * 0.42:.1f}V{floor}z"
            parts.append(tag("path", hint, d=bar, fill=colour))
    ends = f"{histogram.edges[0]:.3g}", f"{histogram.edges[-1]:.3g}"
    return _plot(parts, ends, ("before", "after"), frame)


def _plot(
    parts: list[Markup], ends: tuple[str, str], meanings: tuple[str, str], frame: _Frame = _WIDE
) -> Markup:
    """`ends` label the horizontal axis, and `meanings` are those of blue and orange."""
    for text, x, anchor in zip(ends, (frame.left, frame.width), ("start", "end"), strict=True):
        parts.append(
            tag("text", text, x=str(x), y=str(frame.height - 4), **{"text-anchor": anchor})
        )
    size = {"viewBox": f"0 0 {frame.width} {frame.height}", "width": "100%", "fill": "currentColor"}
    keys = zip((_BLUE, _ORANGE), meanings, strict=True)
    legend = (
        tag("span", tag("span.swatch", style=f"background:{colour}"), text) for colour, text in keys
    )
    return tag("div", tag("svg.plot", *parts, **size), tag("div.legend", *legend))


def sensitivity_card(sensitivity: Sensitivity) -> Markup:
    sites = sensitivity.sites
    by_noise = sensitivity.by_noise or not any(site.damage for site in sites)
    lengths = [site.noise if by_noise else site.damage for site in sites]
    longest = max([1e-30, *filter(math.isfinite, lengths)])
    rows = []
    for length, row in zip(lengths, sensitivity.rows[1:], strict=True):
        share = 0 if math.isnan(length) else min(length / longest, 1)
        bar = tag("div.bar", tag("div.strip", style=f"width:{share:.0%};background:{_ORANGE}"))
        rows.append([row[0], tag("span.name", row[1]), bar, *row[2:]])
    headings = sensitivity.rows[0]
    title = tag(
        "div.heading",
        "Each site alone ",
        tag("span.faint", f"worst first, on {sensitivity.evidence}"),
    )
    return tag("div.card.scroll", title, table([*headings[:2], "", *headings[2:]], rows))
