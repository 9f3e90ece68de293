"""Reads a graphsurgeon graph into records.

Whatever a script left alone comes from the original records, with all that graphsurgeon cannot
hold. Objects are recognised by identity or, after a copy, by name.
"""

import dataclasses
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx_graphsurgeon as gs
from onnx import AttributeProto, FunctionProto, GraphProto

from surgery.editing.arguments import find_schema
from surgery.editing.bridge import values
from surgery.editing.bridge.outbound import OVERLOAD_MARK, Origin
from surgery.editing.draft import Draft, constant_node
from surgery.editing.rebuilding import with_live_annotations
from surgery.errors import EditError
from surgery.graph import ordering, schemas
from surgery.graph.structure import (
    Attribute,
    Body,
    Function,
    Graph,
    Info,
    Node,
    Port,
    Tensor,
    opset_of,
)
from surgery.graph.weights import Weight


@dataclass
class _Place:
    """A body that is being read."""

    old: Body
    outer: "_Place | None"
    visible: ChainMap[str, Tensor]
    namesakes: Mapping[str, Tensor]
    weights: dict[Tensor, Weight] = field(default_factory=dict)
    node_names: set[str] = field(default_factory=set)

    def chain(self) -> list["_Place"]:
        return [self, *(self.outer.chain() if self.outer else [])]


class Reader:
    def __init__(self, origin: Origin, shown: Any) -> None:
        self._origin, self._shown, self._parent = origin, shown, origin.graph
        self._draft = Draft(origin.graph)  # Only lends its look-ups and its fresh names.
        self._index = self._draft.index
        self._tensors: dict[int, Tensor] = {}  # By the id() of graphsurgeon's object.
        self._used_ids: set[int] = set()
        stated = {entry.domain: entry.version for entry in shown.import_domains or ()}
        self._opsets = {**self._parent.opsets, **stated}
        if shown.opset:
            self._opsets["ai.onnx" if "ai.onnx" in self._opsets else ""] = shown.opset

    def graph(self) -> Graph:
        parent = self._parent
        main = self._body(self._shown, parent.main, None)
        functions = tuple(map(self._function, self._shown.functions))
        opsets = parent.opsets if self._opsets == parent.opsets else self._opsets
        ir_version = max(self._shown.ir_version or parent.ir_version, 8 if functions else 0)
        return Graph(main, opsets, ir_version, functions, parent.rest)

    def _function(self, shown: Any) -> Function:
        name, _, overload = shown.name.partition(OVERLOAD_MARK)
        old = self._index.functions.get(key := (shown.domain, name, overload))
        known = {attribute.name: attribute for attribute in old.defaults} if old else {}
        given = {key: value for key, value in shown.attrs.items() if value is not None}
        defaults = tuple(
            values.attribute(None, *item, known.get(item[0])) for item in given.items()
        )
        required = [key for key in shown.attrs if key not in given]
        header = FunctionProto(domain=shown.domain, name=name, attribute=required)
        blank = Body((), (), (), rest=header.SerializeToString())
        body = self._body(shown, old.body if old else blank, None)
        constants = tuple(constant_node(*entry) for entry in body.weights.items())
        body = dataclasses.replace(body, nodes=constants + body.nodes, weights={})
        used = {node.domain for inner in body.walk() for node in inner.nodes}
        needed = {domain: opset_of(self._opsets, domain) or 1 for domain in used}
        opsets = old.opsets if old and needed.keys() <= old.opsets.keys() else needed
        return Function(key, body, opsets, defaults)

    def _body(self, shown: Any, old: Body, outer: _Place | None) -> Body:
        self._used_ids.add(old.id)
        visible: ChainMap[str, Tensor] = outer.visible.new_child() if outer else ChainMap()
        place = _Place(old, outer, visible, {tensor.name: tensor for tensor in old.defined()})
        made = [tensor for node in shown.nodes for tensor in node.outputs if not tensor.is_empty()]
        for variable in (*shown.inputs, *made):
            visible[variable.name] = self._define(variable, place.namesakes.get(variable.name))
        nodes = [self._node(node, place) for node in shown.nodes if node.outputs]
        infos = {tensor.id: info for tensor, info in (*old.inputs, *old.outputs)}
        inputs, outputs = (
            [
                self._port(t, port, infos.get(t.id))
                for port in ports
                if (t := self._read(port, place))
            ]
            for ports in (shown.inputs, shown.outputs)
        )
        # Unread weights are invisible to graphsurgeon, and stay.
        found = place.weights | {t: w for t, w in old.weights.items() if not self._index.is_used(t)}
        order = {tensor.id: at for at, tensor in enumerate(old.weights)}
        weights = dict(sorted(found.items(), key=lambda item: order.get(item[0].id, len(order))))
        body = dataclasses.replace(
            old,
            nodes=_in_old_order(nodes, old),
            inputs=self._with_listed_weights(inputs, weights, old),
            outputs=tuple(outputs),
            weights=weights,
            declared=self._declared(old, made),
        )
        return with_live_annotations(old, body)

    def _with_listed_weights(
        self, feeds: list[Port], weights: Mapping[Tensor, Weight], old: Body
    ) -> tuple[Port, ...]:
        """graphsurgeon takes weights off the list of inputs, where IR 3 needs them."""
        listed = {tensor.id: info for tensor, info in old.inputs if tensor in old.weights}
        lists_all = self._parent.ir_version < 4 and old is self._parent.main
        ports = feeds + [
            Port(tensor, listed.get(tensor.id, Info()).retyped(weight.type))
            for tensor, weight in weights.items()
            if lists_all or tensor.id in listed
        ]
        return old.inputs if feeds == old.feeds and set(ports) == set(old.inputs) else tuple(ports)

    def _define(self, shown: Any, namesake: Tensor | None) -> Tensor:
        if id(shown) not in self._tensors:
            old = self._origin.record_of(shown) or namesake
            if old is None or old.id in self._used_ids:
                tensor = Tensor(shown.name)
            else:
                tensor = old if old.name == shown.name else Tensor(shown.name, old.id)
            self._used_ids.add(tensor.id)
            self._tensors[id(shown)] = tensor
        return self._tensors[id(shown)]

    def _read(self, shown: Any, place: _Place) -> Tensor | None:
        if id(shown) in self._tensors:
            return self._tensors[id(shown)]
        if isinstance(shown, gs.Constant):
            return self._constant(shown, place)
        if shown.is_empty():
            return None
        known = place.visible.get(shown.name) or self._origin.record_of(shown)
        return known or place.visible.maps[-1].setdefault(shown.name, Tensor(shown.name))

    def _constant(self, shown: Any, place: _Place) -> Tensor:
        """A weight stays in the body that held it. A new one goes where all can read it."""
        places = place.chain()
        namesake = next(
            (p.namesakes[shown.name] for p in places if shown.name in p.namesakes), None
        )
        old = self._origin.record_of(shown) or namesake
        weight = values.weight(shown, self._index.initializers.get(old) if old else None)
        home = next((p for p in places if old and p.old is self._index.defined_in.get(old)), None)
        if home and old and old.id not in self._used_ids:
            tensor = self._define(shown, namesake)
        elif home and namesake and home.weights.get(namesake) is weight:  # A copy of the same one.
            tensor = self._tensors[id(shown)] = namesake
        else:  # Scripts often give many new constants one name.
            tensor = self._tensors[id(shown)] = Tensor(
                self._draft.unique_name(shown.name or "constant")
            )
            home = None
        (home or places[-1]).weights[tensor] = weight
        return tensor

    def _node(self, shown: Any, place: _Place) -> Node:
        op, _, overload = shown.op.partition(OVERLOAD_MARK)
        domain, name = shown.domain or "", shown.name or ""
        version = opset_of(self._opsets, domain) or self._opsets.setdefault(domain, 1)
        inputs = tuple(self._read(tensor, place) for tensor in shown.inputs)
        outputs = tuple(self._tensors.get(id(tensor)) for tensor in shown.outputs)
        producers = (self._index.producer.get(tensor) for tensor in outputs if tensor)
        forebear: Node | None = self._origin.record_of(shown) or next(producers, None)
        same = (
            forebear
            and forebear.id not in self._used_ids
            and (forebear.op, forebear.domain) == (op, domain)
        )
        old = forebear if same else None
        known = {attribute.name: attribute for attribute in old.attributes} if old else {}
        try:
            checks = old is None and self._parent.main.nodes  # A loaded graph may hold anything.
            schema = (find_schema if checks else schemas.schema_at)(op, domain, version)
            attributes = tuple(
                self._attribute(schema, key, value, known.get(key), place)
                for key, value in shown.attrs.items()
            )
        except EditError as error:
            raise EditError(f"In the graphsurgeon graph, at {op} {name!r}: {error}") from None
        while name and name in place.node_names and not (old and old.name == name):
            name = self._draft.unique_name(name)
        place.node_names.add(name)
        node = Node(
            op,
            inputs,
            outputs,
            attributes,
            name,
            domain,
            overload,
            forebear.rest if forebear else b"",
        )
        if old is None:
            return node
        self._used_ids.add(old.id)
        unchanged = (old.inputs, old.outputs, old.attributes, old.name) == (
            inputs,
            outputs,
            attributes,
            name,
        )
        return (
            old if unchanged and old.overload == overload else dataclasses.replace(node, id=old.id)
        )

    def _attribute(
        self,
        schema: schemas.Schema | None,
        name: str,
        value: Any,
        old: Attribute | None,
        place: _Place,
    ) -> Attribute:
        graphs = value if isinstance(value, list) else [value]
        if not graphs or not isinstance(graphs[0], gs.Graph):
            return values.attribute(schema, name, value, old)
        bodies = []
        for at, shown in enumerate(graphs):
            earlier = self._origin.record_of(shown) or next(
                iter(old.bodies[at:] if old else ()), None
            )
            if earlier is None or earlier.id in self._used_ids:
                earlier = Body(
                    (), (), (), rest=GraphProto(name=shown.name or name).SerializeToString()
                )
            bodies.append(self._body(shown, earlier, place))
        kind = AttributeProto.GRAPHS if isinstance(value, list) else AttributeProto.GRAPH
        encoded = old.encoded if old else AttributeProto(name=name, type=kind).SerializeToString()
        return Attribute(name, encoded, tuple(bodies))

    def _port(self, tensor: Tensor, shown: Any, old: Info | None) -> Port:
        stated, was = values.stated_type(shown), self._draft.analysis.type(tensor)
        if old is not None and (stated == was or not stated.known):
            return Port(tensor, old)
        return Port(tensor, (old or Info()).retyped(stated if stated.known else was))

    def _declared(self, old: Body, made: list[Any]) -> Mapping[int, Info]:
        """Keep the types that a script states where inference may not work them out."""
        new = {}
        for shown in made:
            tensor, kind = self._tensors[id(shown)], values.stated_type(shown)
            needed = shown.inputs[0].domain or not self._parent.main.nodes
            if needed and kind.known and kind != self._draft.analysis.type(tensor):
                new[tensor.id] = Info.of(kind)
        return {**old.declared, **new} if new else old.declared


def _in_old_order(nodes: list[Node], old: Body) -> tuple[Node, ...]:
    """Undo toposort()'s shuffling: old nodes keep their order, and new ones follow their inputs."""
    position = {tensor.id: at for at, node in enumerate(old.nodes) for tensor in node.writes}
    keys: dict[Node, int] = {}
    for node in ordering.sort(nodes):
        known = [position[tensor.id] for tensor in node.writes if tensor.id in position]
        keys[node] = (
            known[0] if known else max((position.get(t.id, 0) for t in node.reads), default=0)
        )
        position |= {tensor.id: keys[node] for tensor in node.writes}
    return ordering.sort(sorted(keys, key=keys.__getitem__))
