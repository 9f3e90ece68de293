"""Follows values into and out of nested graphs and functions, and works out each tensor once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from surgery.graph.index import Index
from surgery.graph.structure import Body, Node, Tensor

Result = TypeVar("Result")


def solved(
    tensor: Tensor,
    known: dict[Tensor, Result],
    depends_on: Callable[[Tensor], Iterable[Tensor]],
    compute: Callable[[Tensor], Result],
) -> Result:
    """Compute a tensor after all that it depends on. In a cycle, some of that is not yet `known`.

    Graphs are deeper than Python's stack, so this does not recurse.
    """
    pending, opened = [tensor], set[Tensor]()
    while pending:
        current = pending[-1]
        if current in known:
            pending.pop()
        elif current in opened:
            known[current] = compute(current)
        else:
            opened.add(current)
            pending += [other for other in depends_on(current) if other not in opened]
    return known[tensor]


class Handovers:
    """Which tensors receive the values of which others, at the edges of bodies."""

    def __init__(self, index: Index) -> None:
        self.givers: dict[Tensor, list[Tensor]] = defaultdict(list)
        self.takers: dict[Tensor, list[Tensor]] = defaultdict(list)
        self.nodes: set[Node] = set()  # Those that do nothing but hand values over.
        for node in index.nodes.values() if len(index.bodies) > 1 else ():
            for giver, taker in _pairs(index, node):
                self.nodes.add(node)
                if giver and taker:
                    self.givers[taker].append(giver)
                    self.takers[giver].append(taker)


def _ports(body: Body) -> tuple[list[Tensor], list[Tensor]]:
    return [port.tensor for port in body.inputs], [port.tensor for port in body.outputs]


def _pairs(index: Index, node: Node) -> Iterator[tuple[Tensor | None, Tensor | None]]:
    if function := index.callee(node):
        inputs, outputs = _ports(function.body)
        yield from zip(node.inputs, inputs, strict=False)
        yield from zip(outputs, node.outputs, strict=False)
    elif node.kind == "If":
        for branch in node.bodies:
            yield from zip(_ports(branch)[1], node.outputs, strict=False)
    elif node.kind in ("Loop", "Scan") and node.bodies:
        inputs, outputs = _ports(node.bodies[0])
        yield from zip(node.inputs[::-1], inputs[::-1], strict=False)
        if node.kind == "Loop":  # Its body also takes the trip and the condition, and gives that.
            carried, outputs = inputs[2:], outputs[1:]
            yield from zip(node.inputs[2:], node.outputs, strict=False)  # After no trip.
        else:
            carried = inputs[: len(inputs) - node.get("num_scan_inputs", 0)]
        yield from zip(outputs, carried, strict=False)
        yield from zip(outputs, node.outputs, strict=False)
