"""Finds the tensors that no two runs share, which say nothing about an edit."""

from surgery.graph import walking
from surgery.graph.analysis import analysis_of
from surgery.graph.index import RANDOM, index_of
from surgery.graph.structure import Graph, Node, Tensor


def random_tensors(graph: Graph) -> dict[Tensor, Node]:
    """Return the tensors that differ from run to run, each with a node that makes it so."""
    index = index_of(graph)
    found: dict[Tensor, Node] = {}
    for node in index.nodes.values():
        if node.op in RANDOM or (node.op == "Dropout" and _is_training(graph, node)):
            outer = [tensor for top in index.top_level(node) for tensor in top.writes]
            after = [
                tensor for later in walking.downstream(index, outer) for tensor in later.writes
            ]
            found |= dict.fromkeys([*outer, *after], node)
    return found


def _is_training(graph: Graph, dropout: Node) -> bool:
    mode = dropout.inputs[2] if len(dropout.inputs) > 2 else None
    return mode is not None and analysis_of(graph).fact(mode).values != (False,)
