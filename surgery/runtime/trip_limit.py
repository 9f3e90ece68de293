"""Keeps a Loop from running without end: one that passes the limit makes its run fail."""

import dataclasses

import numpy as np
from onnx import helper, numpy_helper

from surgery.errors import LimitError
from surgery.graph.index import Index
from surgery.graph.structure import Attribute, Body, Graph, Node, Tensor
from surgery.graph.types import Array

MOST_TRIPS = 1_000_000
_TRAP = "surgery-trip-limit"


def has_loop(graph: Graph) -> bool:
    roots = (graph.main, *(function.body for function in graph.functions))
    bodies = (body for root in roots for body in root.walk())
    return any(node.op == "Loop" for body in bodies for node in body.nodes)


def never_stops(index: Index, body: Body) -> bool:
    """Say whether a loop's body passes on its condition, or gives a constant true."""
    tensor = body.outputs[0].tensor
    while (node := index.producer.get(tensor)) and node.kind == "Identity":
        tensor = node.reads[0]
    constant = index.constant(tensor)
    return tensor is body.inputs[1].tensor or bool(constant and constant.array().all())


class TripLimit:
    """Its `graph` has a node in each Loop that fails past the limit.

    A Loop that is known beforehand to pass it is refused at once.
    """

    def __init__(self, graph: Graph) -> None:
        self._index = Index(graph)
        self._loops: dict[str, Node] = {}  # By the name of their trap.
        functions = (dataclasses.replace(f, body=self._body(f.body, 1)) for f in graph.functions)
        self.graph = dataclasses.replace(
            graph, main=self._body(graph.main, 1), functions=tuple(functions)
        )

    def refusal(self, message: str) -> LimitError | None:
        """Return the error to raise, if a runtime's message names a trap."""
        loop = next((node for trap, node in self._loops.items() if trap in message), None)
        return _too_many_trips(loop) if loop else None

    def _body(self, body: Body, runs: int) -> Body:
        nodes = (self._node(node, runs) if node.bodies else node for node in body.nodes)
        return dataclasses.replace(body, nodes=tuple(nodes))

    def _node(self, node: Node, runs: int) -> Node:
        is_loop = node.kind == "Loop" and len(node.bodies[0].inputs) > 1 and node.bodies[0].outputs
        if is_loop:
            runs *= self._least_trips(node)
        if runs > MOST_TRIPS:
            raise _too_many_trips(node)

        def limited(body: Body) -> Body:
            body = self._body(body, runs)
            trap = self._trap(node, body.inputs[0].tensor) if is_loop else ()
            return dataclasses.replace(body, nodes=(*trap, *body.nodes))

        attributes = (
            dataclasses.replace(each, bodies=tuple(map(limited, each.bodies)))
            for each in node.attributes
        )
        return dataclasses.replace(node, attributes=tuple(attributes))

    def _least_trips(self, loop: Node) -> int:
        count, condition = (*loop.inputs, None, None)[:2]
        trips, start = self._index.constant(count), self._index.constant(condition)
        starts = condition is None or (start and start.array().all())
        if not starts or not never_stops(self._index, loop.bodies[0]):
            return 1
        if count is None:
            return MOST_TRIPS + 1
        return int(trips.array().max(initial=0)) if trips else 1

    def _trap(self, loop: Node, trip: Tensor) -> tuple[Node, ...]:
        """Look up trip // MOST_TRIPS in a table that has only an entry 0."""
        limit, table = _constant(np.array(MOST_TRIPS, np.int64)), _constant(np.zeros(1, np.float32))
        place = Node("Div", (trip, *limit.outputs), (Tensor(""),))
        name = f"{_TRAP}-{loop.id}-end"
        self._loops[name] = loop
        look_up = Node("Gather", (*table.outputs, *place.outputs), (Tensor(""),), name=name)
        return limit, table, place, look_up


def _constant(value: Array) -> Node:
    attribute = helper.make_attribute("value", numpy_helper.from_array(value))
    return Node("Constant", (), (Tensor(""),), (Attribute.shared(attribute.SerializeToString()),))


def _too_many_trips(loop: Node) -> LimitError:
    return LimitError(
        f"The model cannot be run, as {loop.label} makes over {MOST_TRIPS:,} trips. Lower its "
        "count, or extract() the parts around it."
    )
