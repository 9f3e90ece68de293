"""Copies a nested graph's nodes into the graph around it."""

import dataclasses
from collections.abc import Sequence

from surgery.editing.building import Builder, Value
from surgery.graph.index import constant_weight
from surgery.graph.structure import Body, Node, Port, Tensor, new_id
from surgery.graph.symbolic import Fact


class Inliner:
    """Every copy gets new names and ids, and all copies share the body's constants."""

    def __init__(self, builder: Builder, body: Body) -> None:
        self._builder, self._draft, self._body = builder, builder.draft, body
        constants = {n.writes[0]: weight for n in body.nodes if (weight := constant_weight(n))}
        weights = {**body.weights, **constants}
        self._shared = {t: builder.stored(weight, t.name) for t, weight in weights.items()}

    def results(self, inputs: Sequence[Value]) -> list[Value]:
        """Add one copy of the body, and return its outputs."""
        body, builder = self._body, self._builder
        given = {port.tensor: x.tensor for port, x in zip(body.feeds, inputs, strict=True)}
        names = self._shared | given
        nodes = [node for node in body.nodes if not constant_weight(node)]
        builder.add([self._node(node, names) for node in nodes])
        results = [Value(builder, names.get(tensor, tensor)) for tensor, _ in body.outputs]
        # A result takes the name of the old output, which a deeper graph would not follow.
        return list(map(builder.op.Identity, results)) if any(n.bodies for n in nodes) else results

    def _fresh(self, tensor: Tensor, names: dict[Tensor, Tensor]) -> Tensor:
        names[tensor] = self._draft.new_tensor(tensor.name, Fact(self._draft.fact(tensor).type))
        return names[tensor]

    def _node(self, node: Node, names: dict[Tensor, Tensor]) -> Node:
        attributes = tuple(
            dataclasses.replace(
                entry, bodies=tuple(self._nested(body, names) for body in entry.bodies)
            )
            if entry.bodies
            else entry
            for entry in node.attributes
        )
        return dataclasses.replace(
            node,
            inputs=tuple(tensor and names.get(tensor, tensor) for tensor in node.inputs),
            outputs=tuple(tensor and self._fresh(tensor, names) for tensor in node.outputs),
            attributes=attributes,
            name=node.name and self._draft.unique_name(node.name),
            id=new_id(),
        )

    def _nested(self, body: Body, names: dict[Tensor, Tensor]) -> Body:
        weights = {self._fresh(tensor, names): weight for tensor, weight in body.weights.items()}
        inputs = tuple(
            Port(names[t] if t in body.weights else self._fresh(t, names), info)
            for t, info in body.inputs
        )
        nodes = tuple(self._node(node, names) for node in body.nodes)
        outputs = tuple(Port(names.get(tensor, tensor), info) for tensor, info in body.outputs)
        return Body(nodes, inputs, outputs, weights, rest=body.rest)
