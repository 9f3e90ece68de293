"""Decides which boxes a picture has, and how each looks."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from surgery.graph.index import index_of
from surgery.graph.problems import problems_of
from surgery.graph.structure import Body, Graph, Node
from surgery.targets.offload import Offload
from surgery.views import folding
from surgery.views.folding import Group
from surgery.wording import tallied

MOST_UNFOLDED = 300
_MOST_FOLDED_BOXES = 200
_MOST_NEIGHBOURS = 40
_SEVERITY = ["plain", "offloaded", "capped", "uncertain", "fallback", "fault"]


class Mark(NamedTuple):
    look: str = "plain"
    note: str = ""


def marks_of(graph: Graph, offload: Offload | None) -> dict[int, Mark]:
    """Return the look and the note of each node that has one."""
    marks: dict[int, Mark] = {}
    for part in (offload, *offload.nested.values()) if offload else ():
        marks |= {node.id: Mark("offloaded") for group in part.subgraphs for node in group}
        marks |= {n.id: Mark("uncertain", f"uncertain: {n.reason}") for n in part.uncertain}
        for node in part.fallback:
            marks[node.id] = Mark("fallback" if node.refused else "capped", f"CPU: {node.reason}")
    for fault in problems_of(graph):
        outer = [top for node in fault.nodes for top in (node, *index_of(graph).top_level(node))]
        marks |= {node.id: Mark("fault", fault.kind) for node in outer}
    return marks


@dataclass(frozen=True)
class View:
    """What the user has chosen to look at. Nodes and bodies are given by id, and groups by key."""

    body: int | None = None
    focus: frozenset[int] = frozenset()
    revealed: frozenset[int] = frozenset()
    opened: frozenset[str] = frozenset()
    closed: frozenset[str] = frozenset()
    merges_layers: bool = True  # Draw as one box what the target makes one layer.


@dataclass
class Box:
    key: str
    nodes: list[Node]
    title: str = ""  # Of a layer or a group.
    group: Group | None = None  # If this is a folded one.
    parent: Group | None = None


class Scene:
    """Constants and weights are left out. `highlighted` holds ids of nodes."""

    def __init__(
        self,
        graph: Graph,
        offload: Offload | None,
        highlighted: Collection[int] = (),
        view: View | None = None,
        marks: dict[int, Mark] | None = None,
    ) -> None:
        self.graph, self.offload, self.highlighted = graph, offload, highlighted
        self.view = view = view or View()
        self.body: Body = index_of(graph).bodies.get(view.body or 0, graph.main)
        self.marks = marks_of(graph, offload) if marks is None else marks
        groups = enumerate(offload.subgraphs if offload else ())
        self.subgraph_of = {node.id: number for number, group in groups for node in group}
        wanted = {*self.marks, *view.revealed}
        shown = [n for n in self.body.nodes if n.kind != "Constant" or n.id in wanted]
        near = _neighbourhood(graph, shown, view.focus)
        self.nodes, self.is_focused = near or shown, bool(near)
        self.boxes = self._merged(self._folded()) if view.merges_layers else self._folded()
        self.box_of = {node.id: box for box in self.boxes for node in box.nodes}

    def _folded(self) -> list[Box]:
        view, marks = self.view, self.marks
        is_small = len(self.nodes) <= MOST_UNFOLDED
        if is_small and not view.closed:
            return [Box(f"n{at}", [node]) for at, node in enumerate(self.nodes)]
        notable = {n for n in self.nodes if marks.get(n.id, Mark()).look in _SEVERITY[3:]}
        edited = {node for node in self.nodes if node.id in self.highlighted}

        def place(node: Node) -> Hashable:
            return self.subgraph_of.get(node.id), node in notable, node in edited

        tree = folding.tree_of(self.nodes, place)
        opened = folding.chosen_open(tree, notable, edited, _MOST_FOLDED_BOXES) | view.opened

        def is_open(group: Group) -> bool:
            if view.revealed and any(node.id in view.revealed for node in group.nodes):
                return True
            return group.key not in view.closed and (is_small or group.key in opened)

        return [
            Box(f"n{at}", x.nodes, x.title, x, parent)
            if isinstance(x, Group)
            else Box(f"n{at}", [x], parent=parent)
            for at, (x, parent) in enumerate(folding.visible(tree, is_open))
        ]

    def _merged(self, boxes: list[Box]) -> list[Box]:
        single = {box.nodes[0].id: box for box in boxes if not box.group}
        for title, chains in self.offload.folds.items() if self.offload else ():
            for chain in (c for c in chains if all(node.id in single for node in c)):
                first, *rest = (single.pop(node.id) for node in chain)
                first.title = title
                for box in rest:
                    first.nodes.append(box.nodes.pop())
        return [box for box in boxes if box.nodes]

    def mark(self, box: Box) -> Mark:
        """A group shows the gravest look inside it, and counts the nodes that have that."""
        own = [self.marks.get(node.id, Mark()) for node in box.nodes]
        gravest = max(own, key=lambda mark: _SEVERITY.index(mark.look))
        if not box.group or not gravest.note:
            return gravest
        ops = [n.op for n, mark in zip(box.nodes, own, strict=True) if mark.look == gravest.look]
        reasons = {mark.note for mark in own if mark.look == gravest.look}
        why = (
            f" ({gravest.note.partition(': ')[2]})"
            if len(reasons) == 1 and ": " in gravest.note
            else ""
        )
        return Mark(gravest.look, f"{gravest.note.partition(':')[0]}: {tallied(ops, 3)}{why}")

    def subgraph(self, box: Box) -> int | None:
        numbers = {self.subgraph_of.get(node.id) for node in box.nodes}
        return numbers.pop() if len(numbers) == 1 else None


def _neighbourhood(graph: Graph, shown: list[Node], focus: frozenset[int]) -> list[Node]:
    """Return the focused nodes, and rings of their neighbours while those are few."""
    index, inside = index_of(graph), set(shown)
    found = ring = {node for node in shown if node.id in focus}
    for distance in range(3):
        before = {index.producer.get(tensor) for node in ring for tensor in node.reads}
        after = {n for node in ring for t in node.writes for n in index.readers.get(t, ())}
        ring = inside.intersection(before | after) - found
        if distance and len(found) + len(ring) > _MOST_NEIGHBOURS:
            break
        found = found | ring
    return [node for node in shown if node in found]
