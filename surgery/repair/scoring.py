"""What a node, or a whole placement, costs. The unit is one multiply-accumulate on the CPU."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.schemas import RELABELLING
from surgery.graph.structure import Graph, Node
from surgery.graph.types import Type
from surgery.targets import costs
from surgery.targets.offload import Offload
from surgery.targets.target import Objection

HANDOVER = 1e6  # Starting one more subgraph: some tenths of a millisecond.
PER_ELEMENT = 4  # Reading and writing an element takes longer than multiplying it.
_PER_NODE = 1e4
_GUESSED_SIZE = 32


class Score(NamedTuple):
    """Lower is better, and each field outranks the next."""

    cpu: float = 0  # The work on the CPU, and that of crossing to it.
    doubts: int = 0
    work: float = 0  # On either side.


def total(scores: Iterable[Score]) -> Score:
    return Score(*map(sum, zip(Score(), *scores, strict=True)))


def elements(kind: Type) -> int:
    """A free first size counts as 1."""
    sizes = (
        d if isinstance(d, int) else _GUESSED_SIZE if at else 1
        for at, d in enumerate(kind.shape or ())
    )
    return math.prod(sizes)


def work_of(graph: Graph, node: Node) -> float:
    if node.op in RELABELLING:
        return _PER_NODE / 2
    analysis = analysis_of(graph)
    products = costs.multiply_accumulates(index_of(graph), analysis, node) or 0
    moved = (*node.writes, *node.reads[:1]) if node.op not in ("Gather", "Slice") else node.writes
    largest = max((elements(analysis.type(tensor)) for tensor in moved), default=0)
    return _PER_NODE + products + PER_ELEMENT * largest


def node_score(graph: Graph, node: Node, objection: Objection | None) -> Score:
    """A refused node is taken to cut a subgraph in two."""
    work = work_of(graph, node)
    if objection is None or objection.uncertain:
        return Score(0, objection is not None, work)
    return Score(work + HANDOVER, 0, work)


def placement_score(offload: Offload) -> Score:
    graph = offload.graph
    on_cpu = sum(work_of(graph, node._node) for node in offload.fallback)
    copies = sum(elements(boundary.type) for boundary in offload.boundaries)
    handovers = max(0, offload.uncapped - 1)
    inner = total(map(placement_score, offload.nested.values()))
    nodes = (node for node in index_of(graph).nodes.values() if node.op != "Constant")
    return Score(
        on_cpu + PER_ELEMENT * copies + HANDOVER * handovers + inner.cpu,
        len(offload.uncertain) + inner.doubts,
        sum(work_of(graph, node) for node in nodes),
    )
