"""The type and shape of every tensor in a version, worked out without reading large weights.

Inference outranks what the file declares; declarations only fill its gaps. After an edit, only
the nodes whose inputs changed are inferred again, and declarations that the edit outdated are
not believed.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from surgery.graph.control_flow import infer_with_bodies
from surgery.graph.index import constant_weight, index_of
from surgery.graph.inference import Inferred, infer
from surgery.graph.recent import Recent
from surgery.graph.schemas import schema_of
from surgery.graph.structure import Attribute, Body, Function, Graph, Info, Node, Reference, Tensor
from surgery.graph.symbolic import Fact
from surgery.graph.types import UNKNOWN, Type

_NOTHING = Fact()
_MAX_CALL_DEPTH = 50


class Frame(NamedTuple):
    """What a body is walked under."""

    opsets: Mapping[str, int]
    arguments: Mapping[str, Attribute] | None = None  # The call's attributes, inside a function.
    runs: bool = True  # False in the branch that a constant condition rules out.
    depth: int = 0


class Analysis:
    def __init__(self, graph: Graph, parent: Graph | None = None) -> None:
        before = analysis_of(parent) if parent else None
        self._index = index_of(graph)
        self._old_nodes = before._index.nodes if before else {}
        self._old: Mapping[int, Fact] = before.facts if before else {}
        self.facts: dict[int, Fact] = dict(self._old)  # By tensor id.
        self.errors: dict[int, str] = dict(before.errors) if before else {}  # By node id.
        self._changed: set[Tensor] = set()
        self._outdated: set[Tensor] = set()
        self._calls: dict[object, tuple[Fact, ...]] = {}
        self._over_calls: dict[int, Fact] = {}
        self._unedited = parent.main if parent and _same_setting(parent, graph) else None

        self._walk(graph.main, [], Frame(graph.opsets))
        for function in graph.functions:
            if function.key not in self._index.calls:
                self._call(function, (), (), Frame(graph.opsets))
        self.facts.update(self._over_calls)
        self.retyped = [t for t in self._changed if self.type(t) != self._old[t.id].type]
        del self._old, self._old_nodes, self._unedited, self._calls

    def fact(self, tensor: Tensor) -> Fact:
        return self.facts.get(tensor.id, _NOTHING)

    def type(self, tensor: Tensor | None) -> Type:
        return self.facts.get(tensor.id, _NOTHING).type if tensor else UNKNOWN

    def inputs_for(self, node: Node) -> tuple[Fact | None, ...]:
        """Return what a node is inferred from. A subclass may try out other inputs here."""
        return tuple([self.facts.get(t.id, _NOTHING) if t else None for t in node.inputs])

    def _declared(self, info: Info) -> Type:
        """Return what is believed of a declaration."""
        return info.type

    def _walk(self, body: Body, given: Sequence[Type | Fact], frame: Frame) -> list[Fact]:
        unedited = self._unedited if body is self._index.main else None
        for at, (tensor, info) in enumerate(body.feeds):
            declared = self._declared(info)
            passed = given[at] if at < len(given) else declared
            fact = passed if isinstance(passed, Fact) else Fact(passed)
            stale = self._is_outdated(tensor, fact.type) and fact.type.shape is not None
            self._record(tensor, fact if stale else fact._replace(type=fact.type.refined(declared)))
        for tensor, weight in body.weights.items():
            if not unedited or unedited.weights.get(tensor) is not weight:
                self._record(tensor, Fact.of(weight))
        hints = {port.tensor.id: port.info for port in body.outputs}
        for node in body.nodes:
            if (
                unedited
                and self._old_nodes.get(node.id) is node
                and self._changed.isdisjoint(node.inputs)
                and not (node.bodies or self._index.callee(node))
            ):
                continue
            outputs, error = self._infer(node, self.inputs_for(node), frame)
            self._record_error(node, error, frame)
            trusted = not self._old or not self._has_outdated_input(node)
            for made, fact in zip(node.outputs, outputs, strict=True):
                if made:
                    if trusted and (fact.type.sizes is None or not fact.type.dtype):
                        for info in filter(None, (body.declared.get(made.id), hints.get(made.id))):
                            fact = Fact(fact.type.refined(self._declared(info)), fact.values)
                    self._record(made, fact, trusted)
        return [self.fact(port.tensor) for port in body.outputs]

    def _infer(self, node: Node, inputs: tuple[Fact | None, ...], frame: Frame) -> Inferred:
        unknown = (_NOTHING,) * len(node.outputs)
        if node.op == "Constant" and (weight := constant_weight(node)):
            return Inferred((Fact.of(weight), *unknown)[: len(unknown)])
        if node.bodies:

            def walk(body: Body, given: Sequence[Type], runs: bool) -> list[Type]:
                inner = frame._replace(runs=frame.runs and runs)
                return [fact.type for fact in self._walk(body, given, inner)]

            return infer_with_bodies(node, inputs, walk)
        attributes = _bound(node.attributes, frame.arguments)
        if self._index.functions and (function := self._index.callee(node)):
            results = self._call(function, inputs, attributes, frame)
            return Inferred((*results, *unknown)[: len(unknown)])
        schema = schema_of(node, frame.opsets)
        if schema is None or any(attribute.large for attribute in attributes):
            return Inferred(unknown)
        inferred = infer(schema, attributes, inputs, tuple([bool(t) for t in node.outputs]))
        return inferred if len(attributes) == len(node.attributes) else Inferred(inferred.outputs)

    def _call(
        self,
        function: Function,
        inputs: tuple[Fact | None, ...],
        attributes: tuple[Attribute, ...],
        frame: Frame,
    ) -> tuple[Fact, ...]:
        key = (function, inputs, attributes)
        if key not in self._calls and frame.depth < _MAX_CALL_DEPTH:
            self._calls[key] = ()  # A recursive call then finds nothing, and ends.
            arguments = {entry.name: entry for entry in (*function.defaults, *attributes)}
            inner = Frame({**frame.opsets, **function.opsets}, arguments, True, frame.depth + 1)
            given = [fact or _NOTHING for fact in inputs]
            self._calls[key] = tuple(self._walk(function.body, given, inner))
            self._note_call(function)
        return self._calls.get(key, ())

    def _note_call(self, function: Function) -> None:
        """Inside a function, keep only what holds for every call."""
        for tensor in (t for body in function.body.walk() for t in body.defined()):
            fact = self.fact(tensor)
            earlier = self._over_calls.setdefault(tensor.id, fact)
            if earlier != fact:
                self._over_calls[tensor.id] = Fact(earlier.type.either(fact.type))

    def _record(self, tensor: Tensor, fact: Fact, trusted: bool = True) -> None:
        self.facts[tensor.id] = fact
        old = self._old.get(tensor.id)
        if old is not None and old != fact:
            self._changed.add(tensor)
        # A tensor that merely became unknown, as after a custom operator, outdates nothing.
        if (not trusted and old is None) or (
            self._is_outdated(tensor, fact.type) and (fact.type.shape is not None or not trusted)
        ):
            self._outdated.add(tensor)

    def _record_error(self, node: Node, error: str, frame: Frame) -> None:
        if error and (frame.runs or node.id not in self._old_nodes):
            self.errors[node.id] = error
        elif frame.arguments is None or self._old_nodes.get(node.id) is not node:
            self.errors.pop(node.id, None)

    def _is_outdated(self, tensor: Tensor, kind: Type) -> bool:
        return tensor.id in self._old and not self._old[tensor.id].type.covers(kind)

    def _has_outdated_input(self, node: Node) -> bool:
        results = [port.tensor for body in node.bodies for port in body.outputs]
        if not self._outdated.isdisjoint([*node.reads, *results]):
            return True
        old = self._old_nodes.get(node.id)
        pairs = zip(old.inputs, node.inputs, strict=False) if old and old is not node else ()
        return any(
            was and self._is_outdated(was, self.type(now)) and self.type(now).shape is not None
            for was, now in pairs
        )


def _same_setting(parent: Graph, graph: Graph) -> bool:
    """Say whether an untouched node of the main graph is inferred as it was before."""
    old, new = parent.main, graph.main
    same_hints = old.declared is new.declared and old.outputs == new.outputs
    return same_hints and parent.opsets == graph.opsets


def _bound(
    attributes: tuple[Attribute, ...], arguments: Mapping[str, Attribute] | None
) -> tuple[Attribute, ...]:
    """Inside a function, put the call's attributes in place of references to them."""
    if arguments is None:
        return attributes
    bound = []
    for attribute in attributes:
        if not isinstance(attribute.value, Reference):
            bound.append(attribute)
        elif argument := arguments.get(attribute.value.name):
            bound.append(argument.renamed(attribute.name))
    return tuple(bound)


analysis_of: Recent[Analysis] = Recent(Analysis)
