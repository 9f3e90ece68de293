"""Look-up tables over one version, across nested graphs and functions. Each is built on demand."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from onnx import ValueInfoProto

from surgery.errors import SurgeryError, did_you_mean
from surgery.graph.recent import Recent
from surgery.graph.structure import Body, Function, Graph, Node, Reference, Tensor
from surgery.graph.weights import Weight

RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform"}
RANDOM |= {"RandomUniformLike"}
_CONSTANT_DTYPES = {"float": np.float32, "int": np.int64, "string": object}


def constant_weight(node: Node) -> Weight | None:
    """Return the value of a Constant node, in whichever form it is written."""
    if node.op != "Constant" or node.kind != "Constant" or not node.attributes:
        return None
    attribute = node.attributes[0]
    if isinstance(attribute.value, Weight):
        return attribute.value
    dtype = _CONSTANT_DTYPES.get(attribute.name.removeprefix("value_").removesuffix("s"))
    if dtype is None or isinstance(attribute.value, Reference | None):
        return None
    return Weight.of(np.array(attribute.value, dtype))


class Index:
    def __init__(self, graph: Graph) -> None:
        self.main, self._opsets = graph.main, graph.opsets
        self.functions = {function.key: function for function in graph.functions}
        self.nodes: dict[int, Node] = {}  # In graph order; a body follows the node that holds it.
        self.bodies: dict[int, Body] = {}
        self.owner: dict[int, Node | Function] = {}  # By body id.
        self._nested_home: dict[int, Body] = {}
        self._add(graph.main)
        for function in graph.functions:
            self.owner[function.body.id] = function
            self._add(function.body)

    def _add(self, body: Body) -> None:
        self.bodies[body.id] = body
        if body is not self.main:
            self._nested_home.update({node.id: body for node in body.nodes})
        for node in body.nodes:
            self.nodes[node.id] = node
            for inner in node.bodies:
                self.owner[inner.id] = node
                self._add(inner)

    def home(self, node: Node) -> Body:
        return self._nested_home.get(node.id, self.main)

    def function_of(self, body: Body) -> Function | None:
        """Return the function that a body lies in, at any depth."""
        owner = self.owner.get(body.id)
        while isinstance(owner, Node):
            owner = self.owner.get(self.home(owner).id)
        return owner

    def callee(self, node: Node) -> Function | None:
        return self.functions.get((node.domain, node.op, node.overload))

    def opsets(self, body: Body) -> Mapping[str, int]:
        function = self.function_of(body)
        return {**self._opsets, **function.opsets} if function else self._opsets

    def scope(self, body: Body) -> str:
        """Describe where a body is: "" for the main graph, else a path such as "loop/body"."""
        owner = self.owner.get(body.id)
        if owner is None:
            return ""
        if isinstance(owner, Function):
            domain, name, overload = owner.key
            return f"{domain}.{name}" + (f":{overload}" if overload else "")
        role = owner.role_of(body)
        return "/".join(filter(None, [self.scope(self.home(owner)), owner.name or owner.op, role]))

    def top_level(self, node: Node) -> list[Node]:
        """Return the nodes of the main graph through which a node runs."""
        found, pending, seen = [], [node], {node}
        while pending:
            owner = self.owner.get(self.home(current := pending.pop()).id)
            if owner is None:
                found.append(current)
                continue
            outer = [owner] if isinstance(owner, Node) else self.calls.get(owner.key, [])
            pending += [other for other in outer if other not in seen]
            seen.update(outer)
        return found

    @cached_property
    def calls(self) -> dict[tuple[str, str, str], list[Node]]:
        calls: dict[tuple[str, str, str], list[Node]] = {}
        for node in self.nodes.values() if self.functions else ():
            if function := self.callee(node):
                calls.setdefault(function.key, []).append(node)
        return calls

    @cached_property
    def position(self) -> dict[int, int]:
        return {node_id: at for at, node_id in enumerate(self.nodes)}

    @cached_property
    def producer(self) -> dict[Tensor, Node]:
        return {t: node for node in self.nodes.values() for t in node.outputs if t}

    @cached_property
    def readers(self) -> dict[Tensor, list[Node]]:
        """The nodes, at any depth, that have a tensor among their inputs: one entry per use."""
        readers: dict[Tensor, list[Node]] = {}
        for node in self.nodes.values():
            for tensor in node.inputs:
                if tensor in readers:
                    readers[tensor].append(node)
                elif tensor:
                    readers[tensor] = [node]
        return readers

    @cached_property
    def exits(self) -> dict[Tensor, Body]:
        """The tensors that are outputs of a body."""
        return {port.tensor: body for body in self.bodies.values() for port in body.outputs}

    @cached_property
    def defined_in(self) -> dict[Tensor, Body]:
        return {tensor: body for body in self.bodies.values() for tensor in body.defined()}

    @cached_property
    def initializers(self) -> Mapping[Tensor, Weight]:
        if len(self.bodies) == 1:
            return self.main.weights
        return {t: weight for body in self.bodies.values() for t, weight in body.weights.items()}

    def is_used(self, tensor: Tensor) -> bool:
        return tensor in self.readers or tensor in self.exits

    def sole_reader(self, tensor: Tensor) -> Node | None:
        readers = self.readers.get(tensor, [])
        return readers[0] if len(readers) == 1 and tensor not in self.exits else None

    def constant(self, tensor: Tensor | None) -> Weight | None:
        """Return a tensor's value if it is an initializer, a Constant or an Identity of those."""
        seen = set()
        while tensor and tensor not in self.initializers and tensor not in seen:
            seen.add(tensor)
            node = self.producer.get(tensor)
            if node is None or node.kind != "Identity":
                return constant_weight(node) if node else None
            tensor = next(iter(node.inputs), None)
        return self.initializers.get(tensor) if tensor else None

    @cached_property
    def fixed(self) -> set[Tensor]:
        """The tensors that depend on no input: weights, and what is computed from them alone."""
        fixed = set(self.initializers)
        for node in self.nodes.values():
            if node.op == "Constant" or (
                node.inputs
                and not node.bodies
                and node.op not in RANDOM
                and fixed.issuperset(filter(None, node.inputs))
            ):
                fixed.update(node.writes)
        return fixed

    def all_weights(self) -> Iterator[Weight]:
        yield from self.initializers.values()
        holders = [node.attributes for node in self.nodes.values()]
        for attributes in holders + [function.defaults for function in self.functions.values()]:
            yield from (attribute.large for attribute in attributes if attribute.large)

    @cached_property
    def names(self) -> set[str]:
        """Every name in use, for a node or a tensor."""
        names = {node.name for node in self.nodes.values()}
        for body in self.bodies.values():
            names.update([tensor.name for tensor in (*body.defined(), *body.captured)])
            unbound = [info for key, info in body.declared.items() if key < 0]
            names.update(ValueInfoProto.FromString(info.encoded).name for info in unbound)
        return names

    @cached_property
    def named(self) -> dict[str, list[Tensor]]:
        named: dict[str, list[Tensor]] = {}
        for tensor in dict.fromkeys([*self.defined_in, *self.readers, *self.exits]):
            named.setdefault(tensor.name, []).append(tensor)
        return named

    def tensor(self, name: str, near: Body | None = None) -> Tensor:
        """Find a tensor by name: in the given body first, and then in the main graph."""
        found = self.named.get(name, []) if isinstance(name, str) else []
        for body in filter(None, (near, self.main)):
            found = [tensor for tensor in found if self.defined_in.get(tensor) is body] or found
        if len(found) == 1:
            return found[0]
        if found:
            raise SurgeryError(
                f"{len(found)} tensors are named {name!r}. Give each its own name with "
                "model.rename_duplicates()."
            )
        node = next((n for n in self.nodes.values() if n.name == name and n.writes), None)
        if node and name:
            raise SurgeryError(f"{name!r} is a node. Name its output, {node.writes[0].name!r}.")
        hint = did_you_mean(str(name), self.named) or " print(model) lists the tensors."
        raise SurgeryError(f"The model has no tensor named {name!r}.{hint}")


index_of = Recent(Index)
