"""Walks along the edges of a graph, without recursion. Results are in graph order."""

from collections.abc import Container, Iterable

from surgery.graph.index import Index
from surgery.graph.structure import Node, Tensor


def upstream(
    index: Index, tensors: Iterable[Tensor], stop_at: Container[Tensor] = ()
) -> list[Node]:
    """Return the nodes that some tensors depend on."""
    producer = index.producer
    found: set[Node] = set()
    pending = list(tensors)
    while pending:
        tensor = pending.pop()
        node = None if tensor in stop_at else producer.get(tensor)
        if node and node not in found:
            found.add(node)
            pending += node.reads
    return in_graph_order(index, found)


def downstream(index: Index, tensors: Iterable[Tensor]) -> list[Node]:
    """Return the nodes that depend on some tensors, through the nodes that hold bodies too."""
    found: set[Node] = set()
    pending = list(tensors)
    while pending:
        tensor = pending.pop()
        holder = index.owner.get(index.exits[tensor].id) if tensor in index.exits else None
        for node in (
            *index.readers.get(tensor, ()),
            *([holder] if isinstance(holder, Node) else []),
        ):
            if node not in found:
                found.add(node)
                pending += node.writes
    return in_graph_order(index, found)


def in_graph_order(index: Index, nodes: Iterable[Node]) -> list[Node]:
    position = index.position
    return sorted(nodes, key=lambda node: position[node.id])
