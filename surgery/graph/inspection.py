"""Read-only views of nodes and tensors, as users see them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from surgery.errors import SurgeryError, did_you_mean
from surgery.graph import schemas
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.problems import Fault
from surgery.graph.structure import Body, Graph, Node, Tensor, opset_of
from surgery.graph.types import Array, Shape, Type, dtype_name
from surgery.graph.weights import Weight
from surgery.wording import counted, listed


@dataclass(frozen=True)
class TensorView:
    """A tensor's name, dtype and shape. A dim is a size, a name or None."""

    name: str
    type: Type

    @property
    def dtype(self) -> str | None:
        """NumPy's name for the element type, if it is known."""
        return dtype_name(self.type.dtype) if self.type.dtype else None

    @property
    def shape(self) -> Shape | None:
        """None if even the rank is unknown."""
        return self.type.shape

    def __repr__(self) -> str:
        return f"{self.name}: {self.type}"


class NodeView:
    """One node of one version."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self._graph, self._node = graph, node

    @property
    def id(self) -> int:
        """The same in every version that has this node. Never saved."""
        return self._node.id

    @property
    def name(self) -> str:
        """May be empty, or shared with other nodes."""
        return self._node.name

    @property
    def op(self) -> str:
        """The operator, such as "Conv"."""
        return self._node.op

    @property
    def domain(self) -> str:
        """Empty for standard operators."""
        return self._node.domain

    @property
    def opset(self) -> int:
        """The version of the standard operator set where this node is."""
        index = index_of(self._graph)
        return opset_of(index.opsets(index.home(self._node)), "") or 0

    @property
    def inputs(self) -> list[str]:
        """Tensor names. An omitted optional input is ""."""
        return [tensor.name if tensor else "" for tensor in self._node.inputs]

    @property
    def outputs(self) -> list[str]:
        """Tensor names. An omitted optional output is ""."""
        return [tensor.name if tensor else "" for tensor in self._node.outputs]

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The attributes that the file sets. `parameter()` also knows the defaults."""
        attributes = self._node.attributes
        return MappingProxyType({entry.name: _for_users(entry.value) for entry in attributes})

    @property
    def scope(self) -> str:
        """Empty in the main graph; else the nested graph or function, such as "loop/body"."""
        index = index_of(self._graph)
        return index.scope(index.home(self._node))

    @property
    def shape(self) -> Shape | None:
        """The shape of the first output."""
        return self._first_output().shape

    @property
    def dtype(self) -> str | None:
        """The element type of the first output."""
        return self._first_output().dtype

    @property
    def input_shapes(self) -> list[Shape | None]:
        """One shape per input."""
        return [analysis_of(self._graph).type(tensor).shape for tensor in self._node.inputs]

    def parameter(self, name: str, default: Any = None) -> Any:
        """Return an attribute, its ONNX default, or the constant input of that name."""
        return _for_users(schemas.parameter(index_of(self._graph), self._node, name, default))

    def _first_output(self) -> TensorView:
        return tensor_view(self._graph, next(iter(self._node.writes), Tensor("")))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NodeView) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<{self._node.label}>"


class WeightsView(Mapping[str, Array]):
    """The weights of one version, by name."""

    def __init__(self, graph: Graph) -> None:
        self._index = index_of(graph)

    def __getitem__(self, name: str) -> Array:
        weight = self._index.constant(self._index.tensor(name)) if name in self else None
        if weight is None:
            raise _NoSuchWeightError(f"There is no weight {name!r}.{did_you_mean(str(name), self)}")
        return weight.array()

    def __contains__(self, name: object) -> bool:
        return any(map(self._index.constant, self._index.named.get(str(name), ())))

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._index.named if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'weight')}: {listed(self)}>"


class _NoSuchWeightError(SurgeryError, KeyError):
    __str__ = Exception.__str__  # KeyError would put the message in quotes.


class Problem:
    """A fault: its `kind`, and its `nodes`, which for a cycle are in the order that data flows."""

    def __init__(self, graph: Graph, fault: Fault) -> None:
        self.kind, self.message = fault.kind, str(fault)
        self.nodes = [NodeView(graph, node) for node in fault.nodes]

    def __repr__(self) -> str:
        return self.message


def tensor_view(graph: Graph, tensor: Tensor) -> TensorView:
    return TensorView(tensor.name, analysis_of(graph).type(tensor))


def _for_users(value: Any) -> Any:
    if isinstance(value, tuple) and type(value) is tuple:
        return [_for_users(item) for item in value]
    if isinstance(value, Body):
        return f"<graph of {len(value.nodes)} nodes>"
    if isinstance(value, Tensor):
        return value.name
    return value.array() if isinstance(value, Weight) else value
