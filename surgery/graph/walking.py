"""Walks along the edges of one body, without recursion."""

from collections.abc import Collection, Iterable

from surgery.graph.structure import Body, Node, Tensor


def upstream(body: Body, tensors: Iterable[Tensor], stop_at: Collection[Tensor] = ()) -> list[Node]:
    """Return, in graph order, the nodes that some tensors depend on."""
    producer = {tensor: node for node in body.nodes for tensor in node.outputs if tensor}
    found: set[Node] = set()
    pending = list(tensors)
    while pending:
        tensor = pending.pop()
        node = None if tensor in stop_at else producer.get(tensor)
        if node and node not in found:
            found.add(node)
            pending += node.reads
    return [node for node in body.nodes if node in found]
