"""Describes the main graph in DOT, with each node coloured by where it runs."""

import textwrap
from collections.abc import Collection, Mapping
from typing import NamedTuple

import graphviz

from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.problems import problems_of
from surgery.graph.structure import Graph, Node, Tensor
from surgery.graph.types import shape_text
from surgery.targets.offload import Offload
from surgery.views.markup import escape
from surgery.wording import counted, listed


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
_INK, _FAINT_INK, _LINE, _HIGHLIGHT = "#1b1f24", "#555e68", "#848d97", "#7b2fbf"
# A tensor that feeds every block, such as an attention mask, makes layout take minutes.
_MOST_READERS_DRAWN = 5
_QUICK_LAYOUT_NODES = 900


class Mark(NamedTuple):
    look: str = "plain"
    note: str = ""


def marks_of(graph: Graph, offload: Offload | None) -> dict[int, Mark]:
    """Return the look and the note of each top-level node that has one."""
    marks: dict[int, Mark] = {}
    if offload:
        marks = {node.id: Mark("offloaded") for group in offload.subgraphs for node in group}
        marks |= {n.id: Mark("uncertain", f"uncertain: {n.reason}") for n in offload.uncertain}
        for node in offload.fallback:
            look = "fallback" if node.refused else "capped"
            marks[node.id] = Mark(look, f"CPU: {node.reason}")
    for fault in problems_of(graph):
        outer = [top for node in fault.nodes for top in index_of(graph).top_level(node)]
        marks |= {node.id: Mark("fault", fault.kind) for node in outer}
    return marks


def to_dot(graph: Graph, offload: Offload | None, highlighted: Collection[int] = ()) -> str:
    """Constants and weights are left out. `highlighted` holds ids of top-level nodes."""
    marks = marks_of(graph, offload)
    shown = [
        node
        for node in graph.main.nodes
        if node.kind != "Constant" or node.id in highlighted or node.id in marks
    ]
    by_id = {node.id: node for node in shown}
    boxes = {node.id: ("", [node]) for node in shown}  # By the id of each box's first node.
    for title, chains in offload.folds.items() if offload else ():
        for chain in chains:
            members = [by_id[view.id] for view in chain if boxes.pop(view.id, None)]
            boxes |= {member.id: (title, members) for member in members[:1]}
    keys = {n.id: f"n{at}" for at, (_, members) in enumerate(boxes.values()) for n in members}
    dot = _canvas(quick=len(boxes) > _QUICK_LAYOUT_NODES)
    for key, (title, members) in boxes.items():
        mark = max((marks.get(node.id, Mark()) for node in members), key=lambda m: bool(m.note))
        chosen = any(node.id in highlighted for node in members)
        dot.node(keys[key], **_node_style(title, members, mark, chosen))
    for number, group in enumerate(offload.subgraphs if offload else ()):
        device = f" on {offload.devices[number]}" if offload and offload.target.preferred else ""
        box = graphviz.Digraph(
            f"cluster_{number}", graph_attr=_box_style(f"subgraph {number + 1}{device}")
        )
        for name in dict.fromkeys(keys[member.id] for member in group if member.id in keys):
            box.node(name)
        dot.subgraph(box)
    _connect(dot, graph, shown, keys)
    return str(dot.source)


def _canvas(quick: bool) -> graphviz.Digraph:
    font = {"fontname": "Helvetica,Arial,sans-serif"}
    spacing = {"ranksep": "0.16", "nodesep": "0.25", "pad": "0.1"}
    shortcuts = {"nslimit": "0", "mclimit": "0.2", "splines": "line"} if quick else {}
    return graphviz.Digraph(
        "model",
        graph_attr={**font, **spacing, **shortcuts, "bgcolor": "transparent", "tooltip": " "},
        node_attr={**font, "shape": "box", "fontsize": "11", "fontcolor": _INK, "height": "0.3"},
        edge_attr={**font, "fontsize": "8", "color": _LINE, "fontcolor": _LINE, "arrowsize": "0.6"},
    )


def _box_style(title: str) -> dict[str, str]:
    colour = LOOKS["offloaded"].border
    text = {
        "label": f"<{_text(title)}>",
        "labeljust": "l",
        "fontsize": "9",
        "fontcolor": "#3d87cf",
    }
    return {**text, "style": "rounded,filled", "color": colour, "fillcolor": f"{colour}14"}


def _node_style(title: str, members: list[Node], mark: Mark, highlighted: bool) -> dict[str, str]:
    """Nodes that the target folds into one layer share a box, with that layer's `title`."""
    look, node = LOOKS[mark.look], members[0]
    inside = sum(len(body.nodes) for body in node.bodies)
    details = [_shortened(node.name), f"{counted(inside, 'node')} inside" if node.bodies else ""]
    details += [f"{len(members)} nodes as one layer"] if title and "+" not in title else []
    lines = [_small(line, _FAINT_INK, 8) for line in details if line]
    lines += [_small(line, _INK, 9) for line in textwrap.wrap(mark.note, 36)]
    return {
        "label": "<" + "<br/>".join([f"<b>{_text(title or node.op or '?')}</b>", *lines]) + ">",
        "tooltip": _tooltip(listed(member.label for member in members)),
        "style": look.style,
        "fillcolor": look.fill,
        "color": _HIGHLIGHT if highlighted else look.border,
        "penwidth": "3" if highlighted else "1",
    }


def _connect(
    dot: graphviz.Digraph, graph: Graph, shown: list[Node], keys: Mapping[int, str]
) -> None:
    analysis, main = analysis_of(graph), graph.main
    sources = {tensor: keys[node.id] for node in shown for tensor in node.writes}
    readers: dict[Tensor, dict[str, Node]] = {}
    for node in shown:
        for tensor in dict.fromkeys(node.reads):
            if sources.get(tensor) != keys[node.id] or tensor in node.outputs:
                readers.setdefault(tensor, {}).setdefault(keys[node.id], node)

    spine = _spine(shown)

    def terminal(key: str, tensor: Tensor, note: str, look: Look = LOOKS["plain"]) -> str:
        label = f"<{_text(_shortened(tensor.name) or '?')}<br/>{_small(note, _FAINT_INK, 8)}>"
        colours = {"fillcolor": look.fill, "color": look.border, "tooltip": _tooltip(tensor.name)}
        start = {"class": "sg-start"} if key == "in0" else {}  # Where a wide picture opens.
        dot.node(key, label, style="filled", fontsize="10", **colours, **start)
        return key

    for at, (tensor, _) in enumerate(main.feeds):
        sources[tensor] = terminal(f"in{at}", tensor, f"input {analysis.type(tensor)}")
    for at, tensor in enumerate(main.captured):
        sources[tensor] = terminal(f"lost{at}", tensor, "not defined", LOOKS["fault"])
    for at, (tensor, _) in enumerate(main.outputs):
        exit_key = terminal(f"out{at}", tensor, f"output {analysis.type(tensor)}")
        if tensor in sources:
            dot.edge(sources[tensor], exit_key, weight="20")
    for tensor, targets in readers.items():
        if tensor not in sources:
            continue
        shape = analysis.type(tensor).shape
        labelled = shape is not None and len(shown) <= _QUICK_LAYOUT_NODES
        label = f"< {_text(shape_text(shape or ()))}>" if labelled else None
        for at, (key, target) in enumerate(targets.items()):
            source = sources[tensor]
            if at and len(targets) > _MOST_READERS_DRAWN:
                source = terminal(f"stub{len(dot.body)}", tensor, "from above")
            weight = "20" if spine.get(target) is tensor else "1"
            dot.edge(
                source, key, None if at else label, tooltip=_tooltip(tensor.name), weight=weight
            )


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


def _shortened(name: str, most: int = 32) -> str:
    return name if len(name) <= most else "…" + name[1 - most :]


def _text(text: str) -> str:
    """Graphviz reads both entities and backslash codes, such as \\N, in a label."""
    return escape(text).replace("\\", "\\\\")


def _tooltip(text: str) -> str:
    return str(graphviz.nohtml(_text(text[:300])))


def _small(text: str, colour: str, size: int) -> str:
    return f'<font point-size="{size}" color="{colour}">{_text(text)}</font>'
