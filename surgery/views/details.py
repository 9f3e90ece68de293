"""Shows one box of a picture: a node with its parameters and weights, or a folder's contents."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.structure import Graph, Node, Tensor
from surgery.graph.weights import Weight
from surgery.views.markup import Markup, tag
from surgery.views.overlays import swatch
from surgery.views.scene import Box, Mark, Scene
from surgery.wording import counted, listed, tallied

_MOST_LISTED, _MOST_PORTS = 8, 24
Editor = Callable[[str, Any], object]  # Shows an attribute, given its name and value.


def shown_value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return np.array2string(value, precision=6, separator=", ", threshold=_MOST_LISTED)
    if isinstance(value, list):
        return f"[{listed(map(shown_value, value), 32)}]"
    return str(np.float32(value)) if isinstance(value, float) else str(value)


def heading_of(scene: Scene, node: Node) -> Markup:
    mark, number = scene.marks.get(node.id, Mark()), scene.subgraph_of.get(node.id)
    place = mark.note or ("" if number is None else f"In subgraph {number + 1}")
    return tag(
        "div",
        tag("div.figures", tag("b", node.kind)),
        tag("div.name.faint", node.name),
        tag("div.note", swatch(mark.look), place) if place else None,
    )


def facts_of(graph: Graph, node: Node, most_read: int, editor: Editor | None = None) -> Markup:
    """Weights of up to `most_read` elements get statistics."""
    attributes = [
        tag(
            "div.pair",
            tag("span.faint", name),
            editor(name, value) if editor else tag("span.name", shown_value(value)),
        )
        for name, value in NodeView(graph, node).attrs.items()
    ]
    sections = {
        "Attributes": attributes,
        "Inputs": [_port(graph, t, most_read) for t in node.inputs[:_MOST_PORTS] if t],
        "Outputs": [_port(graph, t, most_read) for t in node.writes[:_MOST_PORTS]],
    }
    return tag(
        "div",
        *(
            tag("div.section", tag("div.heading", title), *rows)
            for title, rows in sections.items()
            if rows
        ),
    )


def _port(graph: Graph, tensor: Tensor, most_read: int) -> Markup:
    weight = index_of(graph).constant(tensor)
    figures = _statistics(weight) if weight and weight.count <= most_read else ""
    kind = tag("span.whole", analysis_of(graph).type(tensor))
    return tag(
        "div.port", tag("div.pair", tag("span.name", tensor.name), kind), tag("div.faint", figures)
    )


@functools.lru_cache(maxsize=64)
def _statistics(weight: Weight) -> str:
    array = weight.array()
    if array.size <= _MOST_LISTED or array.dtype.kind in "Oc":
        return f"= {shown_value(array.ravel() if array.ndim else array)}"
    numbers = array if array.dtype.kind == "f" and array.itemsize > 2 else array.astype(np.float32)
    with np.errstate(all="ignore"):
        figures = {
            "min": numbers.min(),
            "max": numbers.max(),
            "mean": numbers.mean(),
            "std": numbers.std(),
        }
    zeros = 1 - int(np.count_nonzero(numbers)) / numbers.size
    return ", ".join(
        [
            *(f"{name} {x:.3g}" for name, x in figures.items()),
            *[f"{zeros:.0%} zeros"] * (zeros >= 0.01),
        ]
    )


def contents_of(scene: Scene, title: str, nodes: list[Node]) -> Markup:
    """Describe several nodes: a folder, or a selection."""
    by_mark: dict[Mark, list[str]] = {}
    for node in nodes:
        by_mark.setdefault(scene.marks.get(node.id, Mark()), []).append(node.op)
    ranked = sorted(by_mark.items(), key=lambda entry: (not entry[0].note, -len(entry[1])))
    lines = (
        tag("div.note", swatch(mark.look), tallied(ops, 6), tag("div.option.faint", mark.note))
        for mark, ops in ranked[:_MOST_LISTED]
    )
    count = counted(len(nodes), "node")
    return tag(
        "div",
        tag("div.figures.name", tag("b", title or count)),
        tag("div.faint", count * bool(title)),
        *lines,
    )


def box_details(scene: Scene, box: Box, most_read: int) -> Markup:
    if box.group:
        return contents_of(scene, box.title, box.nodes)
    parts = (
        tag("div.section", heading_of(scene, n), facts_of(scene.graph, n, most_read))
        for n in box.nodes[:_MOST_LISTED]
    )
    return tag("div", *parts)
