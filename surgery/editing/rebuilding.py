"""Builds the graph that a draft describes, sharing every record that the draft left alone."""

import dataclasses
from collections.abc import Mapping

from onnx import TensorAnnotation

from surgery.editing.draft import Draft
from surgery.errors import EditError
from surgery.graph import ordering
from surgery.graph.structure import Body, Function, Graph, Info, Node, Port, Tensor, opset_of
from surgery.graph.weights import Weight


class Rebuilder:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.successors: dict[int, int] = {}
        self._substitutes: dict[Tensor, Tensor] = {}
        self._trailing: dict[int, list[Node]] = {}
        self._settle_aliases()

    def graph(self) -> Graph:
        old = self._draft.graph
        functions = tuple(self._function(function) for function in old.functions)
        opsets = _importing(old.opsets, *self._draft.imports.values())
        return dataclasses.replace(
            old, main=self._body(old.main), functions=functions, opsets=opsets
        )

    def _settle_aliases(self) -> None:
        """A bypassed output hands its name to its source if it can, and else gets an Identity."""
        draft, index = self._draft, self._draft.index
        roots = _roots(draft.aliases)
        renamed = dict(draft.renamed)
        for old, root in list(roots.items()):
            body = index.exits.get(old)
            producer = index.producer.get(root)
            if body is not None:
                local = producer is not None and index.home(producer) is body
                if local and root not in index.exits and root not in renamed:
                    renamed[root] = Tensor(old.name, root.id)
                    if root.id in body.declared:  # The output's own entry now says it.
                        draft.declared[body.id][root.id] = None
                else:
                    self._trailing.setdefault(body.id, []).append(Node("Identity", (root,), (old,)))
                    del roots[old]
                    continue
            self.successors[old.id] = root.id
        self._substitutes = renamed | {old: renamed.get(root, root) for old, root in roots.items()}

    def _function(self, function: Function) -> Function:
        body = self._body(function.body)
        if body is function.body:
            return function
        imports = [self._draft.imports.get(inner.id, {}) for inner in body.walk()]
        return dataclasses.replace(
            function, body=body, opsets=_importing(function.opsets, *imports)
        )

    def _body(self, old: Body) -> Body:
        draft = self._draft
        ahead, behind, updated = draft.ahead, draft.behind, draft.updated
        touched = {*ahead, *behind, *updated}
        nodes = [*draft.leading.get(old.id, ())]
        for node in old.nodes:
            if node.id not in touched:
                nodes.append(node)
                continue
            current = updated.get(node.id, node)
            nodes += [*ahead.get(node.id, ()), *filter(None, [current]), *behind.get(node.id, ())]
        nodes += self._trailing.get(old.id, ())
        nodes = [self._node(n) if n.bodies or self._substitutes else n for n in nodes]

        fields = draft.body_fields.get(old.id, {})
        weights = self._weights(old)
        inputs = self._inputs(old, fields.get("inputs", old.inputs), weights)
        outputs = self._ports(fields.get("outputs", old.outputs))
        declared = old.declared
        if stated := draft.declared.get(old.id):
            declared = {
                key: info for key, info in {**declared, **stated}.items() if info is not None
            }
        same_nodes = tuple(nodes) == old.nodes
        same_ports = inputs == old.inputs and outputs == old.outputs
        if same_nodes and same_ports and weights is old.weights and declared is old.declared:
            return old
        body = dataclasses.replace(
            old,
            nodes=old.nodes if same_nodes else ordering.sort(nodes),
            inputs=inputs,
            outputs=outputs,
            weights=weights,
            declared=declared,
        )
        return with_live_annotations(old, body)

    def _node(self, node: Node) -> Node:
        swap = self._substitutes
        if not swap.keys().isdisjoint(node.inputs) or not swap.keys().isdisjoint(node.outputs):
            inputs = tuple([t and swap.get(t, t) for t in node.inputs])
            outputs = tuple([t and swap.get(t, t) for t in node.outputs])
            node = dataclasses.replace(node, inputs=inputs, outputs=outputs)
        if not node.bodies:
            return node
        bodies = {body: self._body(body) for body in node.bodies}
        if tuple(bodies.values()) == node.bodies:
            return node
        attributes = tuple(
            dataclasses.replace(entry, bodies=tuple(bodies[body] for body in entry.bodies))
            if entry.bodies
            else entry
            for entry in node.attributes
        )
        return dataclasses.replace(node, attributes=attributes)

    def _weights(self, old: Body) -> Mapping[Tensor, Weight]:
        changes, swap = self._draft.weights.get(old.id), self._substitutes
        if not changes and swap.keys().isdisjoint(old.weights):
            return old.weights
        merged = {**old.weights, **(changes or {})}
        aliased = self._draft.aliases
        return {swap.get(t, t): w for t, w in merged.items() if w is not None and t not in aliased}

    def _inputs(
        self, old: Body, ports: tuple[Port, ...], weights: Mapping[Tensor, Weight]
    ) -> tuple[Port, ...]:
        """Keep the listing of weights among the inputs in step, as IR 3 demands."""
        if weights is old.weights:
            return self._ports(ports)
        changes = self._draft.weights.get(old.id, {})
        gone = {t for t in old.weights if changes.get(t, t) is None or t in self._draft.aliases}
        chosen = ports is not old.inputs  # The draft lists the inputs itself.
        kept = self._ports(tuple(port for port in ports if chosen or port.tensor not in gone))
        listed = {
            t: Port(t, info.retyped(weights[t].type) if changes.get(t) else info)
            for t, info in kept
        }
        if self._draft.graph.ir_version < 4:
            listed |= {t: Port(t, Info.of(w.type)) for t, w in weights.items() if t not in listed}
        return tuple(listed.values())

    def _ports(self, ports: tuple[Port, ...]) -> tuple[Port, ...]:
        swap = self._substitutes
        if not any(port.tensor in swap for port in ports):
            return ports
        return tuple(Port(swap.get(tensor, tensor), info) for tensor, info in ports)


def with_live_annotations(old: Body, body: Body) -> Body:
    """Quantisation annotations go by name: follow renames, and drop those of what is gone."""
    if not old.annotations:
        return body
    now = {tensor.id: tensor.name for tensor in body.defined()}
    names = {tensor.name: now.get(tensor.id) for tensor in old.defined()}
    kept = []
    for encoded in old.annotations:
        entry = TensorAnnotation.FromString(encoded)
        if subject := names.get(entry.tensor_name, str(entry.tensor_name)):
            entry.tensor_name = subject
            for parameter in entry.quant_parameter_tensor_names:
                parameter.value = names.get(parameter.value) or str(parameter.value)
            kept.append(entry.SerializeToString())
    return dataclasses.replace(body, annotations=tuple(kept))


def _roots(aliases: Mapping[Tensor, Tensor]) -> dict[Tensor, Tensor]:
    """Follow chains of bypassed tensors to their first source."""
    roots: dict[Tensor, Tensor] = {}
    for start in aliases:
        chain: dict[Tensor, None] = {}
        tensor = start
        while tensor in aliases and tensor not in roots:
            if tensor in chain:
                raise EditError(
                    f"{tensor.name!r} would be left with no source, as these nodes only feed each "
                    "other. Use keep= to choose an input from outside the cycle."
                )
            chain[tensor] = None
            tensor = aliases[tensor]
        roots.update(dict.fromkeys(chain, roots.get(tensor, tensor)))
    return {old: roots[old] for old in aliases}


def _importing(opsets: Mapping[str, int], *needs: Mapping[str, int]) -> Mapping[str, int]:
    added = {d: v for need in needs for d, v in need.items() if opset_of(opsets, d) is None}
    return {**opsets, **added} if added else opsets
