"""Collects the parts of one edit. Nothing takes effect until `commit`, and then all of it does."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from onnx import AttributeProto

from surgery.graph.analysis import Analysis, analysis_of
from surgery.graph.index import index_of
from surgery.graph.lineage import Rewrite
from surgery.graph.structure import Attribute, Body, Graph, Info, Node, Tensor
from surgery.graph.symbolic import Fact
from surgery.graph.weights import Weight
from surgery.graph.wire import field


class Draft:
    """Nodes and bodies are addressed by id, so any version of a record will do as an argument."""

    def __init__(self, graph: Graph, parent: Graph | None = None) -> None:
        """`parent` is the version being edited, if `graph` is that with other opsets."""
        self.graph, self.parent = graph, parent or graph
        self.index = index_of(graph)
        self.updated: dict[int, Node | None] = {}
        self.ahead: dict[int, list[Node]] = defaultdict(list)
        self.behind: dict[int, list[Node]] = defaultdict(list)
        self.leading: dict[int, list[Node]] = defaultdict(list)  # By body id, as are the next four.
        self.body_fields: dict[int, dict[str, Any]] = defaultdict(dict)
        self.weights: dict[int, dict[Tensor, Weight | None]] = defaultdict(dict)
        self.declared: dict[int, dict[int, Info | None]] = defaultdict(dict)
        self.imports: dict[int, dict[str, int]] = defaultdict(dict)
        self.aliases: dict[Tensor, Tensor] = {}
        self.renamed: dict[Tensor, Tensor] = {}
        self.rewrites: list[Rewrite] = []
        self.maybe_orphans: list[Tensor] = []  # Beyond the inputs of the nodes that change.
        self.new_facts: dict[Tensor, Fact] = {}
        self._new_names: set[str] = set()
        self._new_weights: dict[Tensor, Weight] = {}
        self._suffixes: dict[str, int] = {}
        self._constants: dict[tuple[int, bytes], Tensor] = {}

    @functools.cached_property
    def analysis(self) -> Analysis:
        return analysis_of(self.parent)

    def fact(self, tensor: Tensor) -> Fact:
        return self.new_facts.get(tensor) or self.analysis.fact(tensor)

    def weight_of(self, tensor: Tensor) -> Weight | None:
        return self._new_weights.get(tensor) or self.index.constant(tensor)

    def unique_name(self, wanted: str) -> str:
        """Return a name that no node or tensor has, anywhere in the model."""
        name = wanted
        while name in self.index.names or name in self._new_names:
            self._suffixes[wanted] = self._suffixes.get(wanted, 0) + 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        self._new_names.add(name)
        return name

    def new_tensor(self, wanted_name: str, fact: Fact) -> Tensor:
        tensor = Tensor(self.unique_name(wanted_name))
        self.new_facts[tensor] = fact
        return tensor

    def constant(self, body: Body, weight: Weight, wanted_name: str) -> Tensor:
        """Add a constant that `body` can read. Equal small ones are added once."""
        key = (body.id, weight.header)
        if weight.blob is None and key in self._constants:
            return self._constants[key]
        tensor = self._constants[key] = self.new_tensor(wanted_name, Fact.of(weight))
        self.maybe_orphans.append(tensor)
        self._new_weights[tensor] = weight
        if self.index.function_of(body):  # Functions cannot hold initializers.
            self.leading[body.id].append(constant_node(tensor, weight))
        else:  # Before IR 4 an initializer is also an input, which a nested graph cannot gain.
            self.weights[(body if self.graph.ir_version >= 4 else self.graph.main).id][tensor] = (
                weight
            )
        return tensor

    def current(self, node: Node) -> Node:
        return self.updated.get(node.id) or node

    def update(self, node: Node, **fields: Any) -> None:
        """Change fields of a node, which keeps its id."""
        self.updated[node.id] = dataclasses.replace(self.current(node), **fields)

    def set_input(self, node: Node, position: int, tensor: Tensor | None) -> None:
        inputs = [*self.current(node).inputs]
        inputs += [None] * (position + 1 - len(inputs))
        inputs[position] = tensor
        self.update(node, inputs=tuple(inputs))

    def rewrite(self, old: Sequence[Node], new: Sequence[Node]) -> None:
        """Put new nodes where the last of the old ones is."""
        self.drop(old)
        self.ahead[old[-1].id] += new
        self.rewrites.append(Rewrite(tuple(old), tuple(new)))

    def drop(self, nodes: Iterable[Node]) -> None:
        self.updated.update(dict.fromkeys([node.id for node in nodes]))

    def bypass(self, old: Tensor, source: Tensor) -> None:
        """Let whatever read `old` read `source`. An output of the model keeps its name."""
        self.aliases[old] = source

    def rename(self, tensor: Tensor, name: str) -> None:
        self.renamed[tensor] = Tensor(name, tensor.id)
        self._new_names.add(name)


def constant_node(tensor: Tensor, weight: Weight) -> Node:
    dense = Weight.of(weight.array()) if weight.sparse else weight
    return Node("Constant", (), (tensor,), (tensor_attribute("value", dense),))


def tensor_attribute(name: str, weight: Weight) -> Attribute:
    encoded = AttributeProto(name=name, type=AttributeProto.TENSOR).SerializeToString()
    if weight.blob is None:
        return Attribute.shared(encoded + field(AttributeProto.T_FIELD_NUMBER, weight.header))
    return Attribute(name, encoded, large=weight)
