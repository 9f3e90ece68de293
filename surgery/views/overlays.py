"""Colours for the boxes of a scene. Each scale runs from light to dark, so no hue is needed."""

import bisect
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from surgery.drift.report import Layers
from surgery.editing.diffing import Diff
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.structure import Graph
from surgery.targets.costs import multiply_accumulates
from surgery.views.dot import COPY_COLOUR, HIGHLIGHT, LOOKS
from surgery.views.markup import Markup, tag
from surgery.views.scene import Box, Scene
from surgery.wording import in_thousands, tallied

_HEAT = ["#fff6d0", "#fee08b", "#fdbb63", "#f8935a"]
_DEPTH = ["#eceaf6", "#d4d2ea", "#b7b4dc", "#9c97cf"]
_EDGE, _PLAIN = "#6b737c", LOOKS["plain"]
_MEANINGS = {
    "offloaded": "accelerator",
    "uncertain": "uncertain",
    "fallback": "CPU fallback",
    "capped": "CPU, though supported",
    "fault": "fault",
}


class Paint(NamedTuple):
    fill: str = _PLAIN.fill
    border: str = _PLAIN.border
    badge: str = ""
    is_bold: bool = False


class Overlay(NamedTuple):
    """Without `paints`, the boxes keep the colours of their offload."""

    legend: Markup
    paints: Mapping[str, Paint] | None = None

    def plain(self) -> dict[str, Any]:
        paints = {key: paint._asdict() for key, paint in (self.paints or {}).items()}
        return {"legend": self.legend, "paints": paints or None}


def swatch(look: str) -> Markup:
    fill, border, style = LOOKS[look]
    line = "dashed" if "dashed" in style else "solid"
    return tag("span.swatch", style=f"background:{fill};border:1px {line} {border}")


def _key(fill: str, text: str, border: str = f"1px solid {_EDGE}") -> Markup:
    return tag("span", tag("span.swatch", style=f"background:{fill};border:{border}"), text)


def _legend(*keys: object) -> Markup:
    return tag("div.legend", *keys)


def note_overlay(scene: Scene, text: str) -> Overlay:
    return Overlay(_legend(text), {box.key: Paint() for box in scene.boxes})


def offload_overlay(scene: Scene, highlight_means: str = "new or changed") -> Overlay:
    looks = {scene.mark(box).look for box in scene.boxes}
    keys = [tag("span", swatch(look), text) for look, text in _MEANINGS.items() if look in looks]
    if scene.offload and scene.offload.boundaries:
        keys.append(tag("span", tag("b", "↓ ", style=f"color:{COPY_COLOUR}"), "copied across"))
    if any(key in scene.box_of for key in scene.highlighted):
        keys.append(_key("none", highlight_means, f"2px solid {HIGHLIGHT}"))
    if folded := sum(len(box.nodes) for box in scene.boxes if box.group):
        keys.append(tag("span", f"{folded:,} nodes are in folders"))
    return Overlay(_legend(*keys))


def drift_overlay(scene: Scene, layers: Layers) -> Overlay:
    """A folder shows its worst layer."""
    by_node = {x.node.id: x for x in sorted(layers.values(), key=lambda layer: layer.max_rel)}
    first = next((x.node.id for x in layers.values() if x.verdict == "drifted"), None)
    bounds, calm = [1e-2, 1e-1, 1], LOOKS["offloaded"]

    def paint(box: Box) -> Paint:
        own = [by_node[node.id] for node in box.nodes if node.id in by_node]
        if not own:
            return Paint()
        worst = max(own, key=lambda layer: (layer.verdict == "drifted", layer.max_rel))
        if worst.verdict != "drifted":
            return Paint(calm.fill, calm.border) if worst.verdict != "inconclusive" else Paint()
        fill, error = _HEAT[bisect.bisect(bounds, worst.max_rel)], f"{worst.max_rel:.2g}"
        is_first = any(layer.node.id == first for layer in own)
        return (
            Paint(fill, HIGHLIGHT, f"{error}, first to drift", True)
            if is_first
            else Paint(fill, _EDGE, error)
        )

    steps = zip(_HEAT, ["under 1%", "under 10%", "under 100%", "more"], strict=True)
    keys = [
        _key(calm.fill, "no drift"),
        *(_key(*step) for step in steps),
        _key(_PLAIN.fill, "not compared"),
    ]
    return Overlay(
        _legend("Error, of the largest value:", *keys), {box.key: paint(box) for box in scene.boxes}
    )


def diff_overlay(scene: Scene, diff: Diff, other: Graph, is_older: bool = False) -> Overlay:
    """Paint what `diff` says the scene has and `other` lacks. In the older of a pair, that went."""
    added = {node.id for node in diff.added}
    changed = {node.id: "; ".join(node.differences) for node in diff.changed}
    index, names = index_of(scene.graph), {weight.name for weight in diff.weights}
    for name in names:
        readers = (n for t in index.named.get(name, ()) for n in index.readers.get(t, ()))
        changed |= {node.id: "weights" for node in readers if node.id not in changed}
    gone = _whereabouts(
        scene.graph, other, (node.id for node in diff.removed if node.op != "Constant")
    )
    for inner in [*added, *changed]:
        changed |= {
            top.id: "inside" for top in index.top_level(index.nodes[inner]) if top.id != inner
        }
    own, lost = ("removed", "added") if is_older else ("added", "removed")
    fresh = Paint("#f8c9b4", "#b84e00") if is_older else Paint("#b9dcf7", "#1f6fb8")

    def paint(box: Box) -> Paint:
        ids = [node.id for node in box.nodes]
        went = tallied((op for key in ids for op in gone.get(key, ())), 2)
        badge = f"{'+' if is_older else '−'} {went}" if went else ""
        if not added.isdisjoint(ids):
            return fresh._replace(badge=badge, is_bold=True)
        if notes := [changed[key] for key in ids if key in changed]:
            return Paint("#fdf0b0", "#9a7b00", badge or notes[0][:40], True)
        return Paint(badge=badge)

    keys = (
        _key(fresh.fill, own),
        _key("#fdf0b0", "changed"),
        f"{'+' if is_older else '−'} {lost} here",
    )
    return Overlay(_legend(*keys), {box.key: paint(box) for box in scene.boxes})


def _whereabouts(graph: Graph, other: Graph, lost: Iterable[int]) -> dict[int, list[str]]:
    """Place each node that only `other` has at the first node after it whose result both have."""
    theirs, ours = index_of(other), index_of(graph)
    makers = {
        key: node for tensor, node in ours.producer.items() for key in (tensor.id, tensor.name)
    }
    place: dict[int, int | None] = {}
    for node in reversed(theirs.nodes.values()):
        own = (makers.get(t.id) or makers.get(t.name) for t in node.writes)
        later = (place.get(n.id) for t in node.writes for n in theirs.readers.get(t, ()))
        place[node.id] = next((n.id for n in own if n), None) or next(filter(None, later), None)
    found: dict[int, list[str]] = {}
    for key in lost:
        found.setdefault(place[key] or 0, []).append(theirs.nodes[key].op)
    return found


def cost_overlay(scene: Scene) -> Overlay:
    index, analysis = index_of(scene.graph), analysis_of(scene.graph)
    counts = {
        box.key: sum(multiply_accumulates(index, analysis, node) or 0 for node in box.nodes)
        for box in scene.boxes
    }
    if not (total := sum(counts.values())):
        return note_overlay(
            scene, "No multiply-accumulates can be counted. They need fixed shapes."
        )
    paints = {
        key: Paint(
            _DEPTH[bisect.bisect([0.005, 0.02, 0.05], n / total)],
            _EDGE,
            f"{in_thousands(n)}, {n / total:.1%}",
        )
        if n
        else Paint()
        for key, n in counts.items()
    }
    keys = map(_key, _DEPTH, ["under 0.5%", "under 2%", "under 5%", "more"])
    return Overlay(_legend(f"Share of {in_thousands(total)} multiply-accumulates:", *keys), paints)


def values_overlay(scene: Scene, values: Mapping[int, float]) -> Overlay:
    """`values` are by node id. A folder shows its largest."""
    finite = [value for value in values.values() if math.isfinite(value)]
    low, high = min(finite, default=0), max(finite, default=0)
    bounds = [low + (high - low) * quarter / 4 for quarter in range(1, 4)]

    def paint(box: Box) -> Paint:
        own = [values[node.id] for node in box.nodes if node.id in values]
        return (
            Paint(_HEAT[bisect.bisect(bounds, max(own))], _EDGE, f"{max(own):.3g}")
            if own
            else Paint()
        )

    keys = map(_key, _HEAT, (f"from {bound:.3g}" for bound in [low, *bounds]))
    return Overlay(_legend(*keys), {box.key: paint(box) for box in scene.boxes})
