"""Describes a scene in DOT, with each node coloured by where it runs."""

import functools
import importlib
import textwrap
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.structure import Node, Tensor
from surgery.graph.types import shape_text
from surgery.views.markup import escape
from surgery.views.scene import Box, Mark, Scene
from surgery.wording import counted, in_bytes, listed, shortened, tallied

if TYPE_CHECKING:
    from graphviz import Digraph


class Look(NamedTuple):
    fill: str
    border: str
    style: str = "rounded,filled"


# Blue against orange, which every common form of colour blindness tells apart.
LOOKS = {
    "plain": Look("#f1f3f5", "#7a838c"),
    "offloaded": Look("#dcebfa", "#2b72b8"),
    "uncertain": Look("#fdf6d3", "#2b72b8", "rounded,filled,dashed"),
    "fallback": Look("#ffd9b0", "#c85a00"),
    "capped": Look("#fff1e2", "#d9a066"),
    "fault": Look("#fbd3e0", "#b3124f"),
}
_INK, _FAINT_INK, _LINE = "#1b1f24", "#555e68", "#848d97"
HIGHLIGHT, COPY_COLOUR = "#7b2fbf", "#e07410"
# A tensor that feeds every block, such as an attention mask, makes layout take minutes.
_MOST_READERS_DRAWN = 5
_QUICK_LAYOUT_BOXES = 900


def to_dot(scene: Scene) -> str:
    dot, offload = _canvas(quick=len(scene.boxes) > _QUICK_LAYOUT_BOXES), scene.offload
    clusters: dict[int, list[Box]] = {}
    for box in scene.boxes:
        chosen = any(node.id in scene.highlighted for node in box.nodes)
        dot.node(box.key, **_box_style(box, scene.mark(box), chosen))
        if (number := scene.subgraph(box)) is not None:
            clusters.setdefault(number, []).append(box)
    for number, boxes in clusters.items():
        device = f" on {offload.devices[number]}" if offload and offload.target.preferred else ""
        style = _cluster_style(f"subgraph {number + 1}{device}")
        cluster = _graphviz().Digraph(f"cluster_{number}", graph_attr=style)
        for box in boxes:
            cluster.node(box.key)
        dot.subgraph(cluster)
    _connect(dot, scene)
    return str(dot.source)


@functools.cache
def _graphviz() -> ModuleType:
    """Only pictures need it, and the command line seldom draws."""
    return importlib.import_module("graphviz")


def _canvas(quick: bool) -> "Digraph":
    font = {"fontname": "Helvetica,Arial,sans-serif"}
    spacing = {"ranksep": "0.16", "nodesep": "0.25", "pad": "0.1"}
    shortcuts = {"nslimit": "0", "mclimit": "0.2", "splines": "line"} if quick else {}
    return _graphviz().Digraph(
        "model",
        graph_attr={**font, **spacing, **shortcuts, "bgcolor": "transparent", "tooltip": " "},
        node_attr={**font, "shape": "box", "fontsize": "11", "fontcolor": _INK, "height": "0.3"},
        edge_attr={**font, "fontsize": "8", "color": _LINE, "fontcolor": _LINE, "arrowsize": "0.6"},
    )


def _cluster_style(title: str) -> dict[str, str]:
    colour = LOOKS["offloaded"].border
    text = {"label": f"<{_text(title)}>", "labeljust": "l", "fontsize": "9", "fontcolor": "#3d87cf"}
    return {**text, "style": "rounded,filled", "color": colour, "fillcolor": f"{colour}14"}


def _box_style(box: Box, mark: Mark, highlighted: bool) -> dict[str, str]:
    look, node, count = LOOKS[mark.look], box.nodes[0], counted(len(box.nodes), "node")
    if box.group:
        details = [f"{count}: {tallied((member.op for member in box.nodes), 2)}"]
    else:
        inside = sum(len(body.nodes) for body in node.bodies)
        details = [shortened(node.name), f"{counted(inside, 'node')} inside" * bool(node.bodies)]
        details += [f"{count} as one layer"] if box.title and "+" not in box.title else []
    lines = [_small(line, _FAINT_INK, 8) for line in details if line]
    lines += [_small(line, _INK, 9) for line in textwrap.wrap(mark.note, 36, max_lines=4)]
    title = _text(shortened(box.title or node.op or "?", 40))
    return {
        "label": "<" + "<br/>".join([f"<b>{title}</b>", *lines]) + ">",
        "tooltip": _tooltip(listed(member.label for member in box.nodes)),
        "style": "filled" if box.group else look.style,
        "fillcolor": look.fill,
        "color": HIGHLIGHT if highlighted else look.border,
        "penwidth": "3" if highlighted else "1",
        **({"shape": "folder"} if box.group else {}),
    }


def _connect(dot: "Digraph", scene: Scene) -> None:
    analysis, body, box_of = analysis_of(scene.graph), scene.body, scene.box_of
    sources = {tensor: box_of[node.id].key for node in scene.nodes for tensor in node.writes}
    readers: dict[Tensor, dict[str, Node]] = {}
    for node in scene.nodes:
        for tensor in dict.fromkeys(node.reads):
            if sources.get(tensor) != (key := box_of[node.id].key) or tensor in node.outputs:
                readers.setdefault(tensor, {}).setdefault(key, node)

    def terminal(tensor: Tensor, note: str, look: str = "plain", **extra: str) -> str:
        label = f"<{_text(shortened(tensor.name) or '?')}<br/>{_small(note, _FAINT_INK, 8)}>"
        colours = {"fillcolor": LOOKS[look].fill, "color": LOOKS[look].border}
        key, hint = f"t{len(dot.body)}", _tooltip(tensor.name)
        dot.node(key, label, style="filled", fontsize="10", tooltip=hint, **colours, **extra)
        return key

    for at, (tensor, note, look) in enumerate(_entrances(scene, readers.keys() - sources.keys())):
        start = {} if at else {"class": "sg-start"}  # Where a wide picture opens.
        sources[tensor] = terminal(tensor, note, look, **start)
    for tensor, _ in body.outputs:
        if tensor in sources or not scene.is_focused:
            end = terminal(tensor, f"output {analysis.type(tensor)}")
            if tensor in sources:
                dot.edge(sources[tensor], end, weight="20")
    spine, joined = _spine(scene.nodes), set[tuple[str, str]]()
    copies = {copy.name: copy for copy in scene.offload.boundaries} if scene.offload else {}
    producer = index_of(scene.graph).producer
    for tensor, targets in readers.items():
        shape = analysis.type(tensor).shape
        label = "" if shape is None or len(scene.boxes) > _QUICK_LAYOUT_BOXES else shape_text(shape)
        for at, (key, target) in enumerate(targets.items() if tensor in sources else ()):
            if (sources[tensor], key) in joined:
                continue
            joined.add((sources[tensor], key))
            is_stub = at and len(targets) > _MOST_READERS_DRAWN
            source = terminal(tensor, "from above") if is_stub else sources[tensor]
            style = {
                "tooltip": _tooltip(tensor.name),
                "weight": "20" if spine.get(target) is tensor else "1",
            }
            maker = producer.get(tensor)
            if (
                maker
                and tensor.name in copies
                and scene.subgraph_of.get(maker.id) != scene.subgraph_of.get(target.id)
            ):
                size = copies[tensor.name].bytes
                style |= {"class": "sg-copy", "color": COPY_COLOUR, "penwidth": "1.8"}
                style["tooltip"] = _tooltip(
                    f"{tensor.name}: {in_bytes(size) if size else 'is'} copied across"
                )
            dot.edge(source, key, f"< {_text(label)}>" if label and not at else None, **style)


def _entrances(scene: Scene, unmade: set[Tensor]) -> Iterator[tuple[Tensor, str, str]]:
    """Yield the live tensors that come from outside the picture, each with a note and a look."""
    index, analysis = index_of(scene.graph), analysis_of(scene.graph)
    feeds = [tensor for tensor, _ in scene.body.feeds]
    for tensor in feeds:
        if tensor in unmade or not scene.is_focused:
            yield tensor, f"input {analysis.type(tensor)}", "plain"
    others = {*unmade, *(() if scene.is_focused else scene.body.captured)}.difference(feeds)
    for tensor in sorted(others, key=lambda tensor: tensor.id):
        if tensor not in index.defined_in or tensor in index.main.captured:
            yield tensor, "not defined", "fault"
        elif not index.constant(tensor):
            maker = index.producer.get(tensor)
            yield tensor, f"from {maker.op if maker else 'outside'}", "plain"


def _spine(nodes: list[Node]) -> dict[Node, Tensor]:
    """Find each node's input with the longest path behind it. Kept straight, these stop a
    network with skip connections from sliding sideways, out of view."""
    depth: dict[Tensor, int] = {}
    spine = {}
    for node in nodes:
        if reads := node.reads:
            spine[node] = max(reads, key=lambda tensor: depth.get(tensor, 0))
        depth |= dict.fromkeys(node.writes, depth.get(spine[node], 0) + 1 if reads else 0)
    return spine


def _text(text: str) -> str:
    """Graphviz reads both entities and backslash codes, such as \\N, in a label."""
    return escape(text).replace("\\", "\\\\")


def _tooltip(text: str) -> str:
    return str(_graphviz().nohtml(_text(text[:300])))


def _small(text: str, colour: str, size: int) -> str:
    return f'<font point-size="{size}" color="{colour}">{_text(text)}</font>'
