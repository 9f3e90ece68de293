"""A node that is being judged, and the ways to look at it that properties are built from."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any

from surgery.graph import schemas
from surgery.graph.analysis import Analysis
from surgery.graph.index import Index
from surgery.graph.structure import Node, Reference, Tensor
from surgery.graph.types import Shape


@dataclass(frozen=True)
class _Word:
    text: str

    def __repr__(self) -> str:
        return self.text


UNSETTLED: Any = _Word("unknown")  # The graph does not tell.
RUN_TIME: Any = _Word("set at run time")


class UnsettledError(Exception):
    """Raised inside a property that cannot be worked out."""


@dataclass(frozen=True)
class Context:
    """What is the same for every node of one placement."""

    index: Index
    analysis: Analysis
    look_up: Callable[["Subject", str], Any]
    chip: str | None
    bits: int
    accepted: Container[Node]  # Of the nodes judged so far.


class Subject:
    def __init__(
        self,
        context: Context,
        node: Node,
        quantized: int = 0,
        variables: Mapping[str, Tensor | None] | None = None,
    ) -> None:
        """`quantized` is the dtype of the node's QDQ unit, if it is in one."""
        self.context, self.node, self.quantized = context, node, quantized
        self.index, self.analysis = context.index, context.analysis
        self._variables = variables or {}
        self._known: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._known:
            try:
                self._known[name] = self.context.look_up(self, name)
            except (UnsettledError, TypeError, ValueError, IndexError):  # Or a malformed node.
                self._known[name] = UNSETTLED
        return self._known[name]

    def parameter(self, name: str, default: Any = None) -> Any:
        value = schemas.parameter(self.index, self.node, name, default)
        return RUN_TIME if isinstance(value, Tensor | Reference) else value

    def settled(self, name: str, default: Any = None) -> Any:
        """Return a parameter that another property is worked out from."""
        if (value := self.parameter(name, default)) is RUN_TIME:
            raise UnsettledError
        return value

    def tensor(self, role: str = "input") -> Tensor | None:
        """Find a tensor by the operator's name for it, or as "input" or "output" for the first."""
        if role in self._variables:
            return self._variables[role]
        if role in ("input", "output"):
            return next(iter(self.node.inputs if role == "input" else self.node.outputs), None)
        schema = schemas.schema_of(self.node, self.index.opsets(self.index.home(self.node)))
        names = schemas.input_names(schema) if schema else ()
        return dict(zip(names, self.node.inputs, strict=False)).get(role)

    def shape(self, tensor: Tensor | None) -> Shape:
        shape = self.analysis.type(tensor).shape
        if shape is None:
            raise UnsettledError
        return shape

    def sizes(self, tensor: Tensor | None, part: slice = slice(None)) -> tuple[int, ...]:
        dims = self.shape(tensor)[part]
        sizes = tuple(dim for dim in dims if isinstance(dim, int))
        if len(sizes) < len(dims):
            raise UnsettledError
        return sizes

    def is_constant(self, tensor: Tensor) -> bool:
        return is_weight(self.index, tensor)


def is_weight(index: Index, tensor: Tensor) -> bool:
    """Say whether a tensor is a constant, which may be quantised and dequantised."""
    if tensor in index.initializers:
        return True
    for op in ("DequantizeLinear", "QuantizeLinear"):
        if (node := index.producer.get(tensor)) and node.op == op and node.reads:
            tensor = node.reads[0]
    node = index.producer.get(tensor)
    return (node is None or node.op in ("Constant", "Identity")) and bool(index.constant(tensor))
