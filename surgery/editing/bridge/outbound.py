"""Presents a graph as an onnx-graphsurgeon `Graph`, whose weights load only if they are read."""

import functools
from dataclasses import dataclass, field
from typing import Any

import onnx_graphsurgeon as gs
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    TensorProto,
    helper,
    numpy_helper,
)
from onnx_graphsurgeon.ir.tensor import LazyValues
from onnx_graphsurgeon.util.misc import convert_from_onnx_attr_type

from surgery.errors import EditError
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.problems import problems_of
from surgery.graph.structure import (
    Attribute,
    Body,
    Function,
    Graph,
    Node,
    Reference,
    Tensor,
    opset_of,
)
from surgery.graph.types import Array, numpy_dtype
from surgery.graph.weights import Weight

# graphsurgeon has no overloads, and merges functions of one name. So it sees "name:overload".
OVERLOAD_MARK = ":"
ORIGIN = "_surgery_origin"


class LazyWeight(LazyValues):  # type: ignore[misc]
    def __init__(self, weight: Weight) -> None:
        self.weight, self.nbytes = weight, weight.nbytes
        self.shape, self.dtype = weight.type.sizes, numpy_dtype(weight.type.dtype)

    @functools.cached_property
    def tensor(self) -> TensorProto:
        return numpy_helper.from_array(self.weight.array())

    def load(self) -> Array:
        return self.weight.array().copy()


@dataclass
class Origin:
    """The version that a graphsurgeon graph shows, and the record behind each of its objects."""

    graph: Graph
    records: dict[int, tuple[Any, Any]] = field(default_factory=dict)  # By id(), which it pins.

    def note(self, shown: Any, record: Any) -> Any:
        self.records[id(shown)] = (shown, record)
        return shown

    def record_of(self, shown: Any) -> Any:
        return self.records.get(id(shown), (None, None))[1]


def to_graphsurgeon(graph: Graph) -> Any:
    for fault in problems_of(graph):
        if fault.kind == "duplicate name" and " tensors " in fault.cause:
            raise EditError(f"graphsurgeon connects tensors by name. {fault}")
    presenter = _Presenter(graph)
    model = ModelProto.FromString(graph.rest)
    shown = presenter.body(
        graph.main,
        gs.Graph,
        import_domains=[helper.make_opsetid(*entry) for entry in graph.opsets.items()],
        producer_name=model.producer_name,
        producer_version=model.producer_version,
        functions=[presenter.function(function) for function in graph.functions],
        ir_version=graph.ir_version,
    )
    setattr(shown, ORIGIN, presenter.origin)
    return shown


class _Presenter:
    def __init__(self, graph: Graph) -> None:
        self.origin = Origin(graph)
        self._opset, self._index, self._analysis = graph.opset, index_of(graph), analysis_of(graph)
        self._tensors: dict[Tensor, Any] = {}

    def body(self, body: Body, kind: type, **fields: Any) -> Any:
        if kind is gs.Graph:
            proto = GraphProto.FromString(body.rest)
            fields |= {"name": proto.name, "doc_string": proto.doc_string, "opset": self._opset}
        shown = kind(
            nodes=[self._node(node) for node in body.nodes],
            inputs=[self._tensor(port.tensor) for port in body.feeds],
            outputs=[self._tensor(port.tensor) for port in body.outputs],
            **fields,
        )
        return self.origin.note(shown, body)

    def function(self, function: Function) -> Any:
        domain, name, overload = function.key
        proto = FunctionProto.FromString(function.body.rest)
        defaults = {attribute.name: self._value(attribute) for attribute in function.defaults}
        return self.body(
            function.body,
            gs.Function,
            name=_marked(name, overload),
            domain=domain,
            doc_string=proto.doc_string,
            opset=opset_of(function.opsets, ""),
            import_domains=[helper.make_opsetid(*entry) for entry in function.opsets.items()],
            attrs=dict.fromkeys(proto.attribute) | defaults,
        )

    def _node(self, node: Node) -> Any:
        shown = gs.Node(
            _marked(node.op, node.overload),
            node.name,
            {attribute.name: self._value(attribute) for attribute in node.attributes},
            [self._tensor(tensor) for tensor in node.inputs],
            [self._tensor(tensor) for tensor in node.outputs],
            node.domain or None,
        )
        return self.origin.note(shown, node)

    def _value(self, attribute: Attribute) -> Any:
        if attribute.bodies:
            graphs = [self.body(body, gs.Graph) for body in attribute.bodies]
            return graphs if attribute.proto.type == AttributeProto.GRAPHS else graphs[0]
        return shown_value(attribute)

    def _tensor(self, tensor: Tensor | None) -> Any:
        if tensor is None:
            return gs.Variable.empty()
        if tensor not in self._tensors:
            if weight := self._index.initializers.get(tensor):
                shown = gs.Constant(tensor.name, LazyWeight(weight))
            else:
                kind = self._analysis.type(tensor)
                dtype = numpy_dtype(kind.dtype) if kind.dtype else None
                shown = gs.Variable(
                    tensor.name, dtype, None if kind.shape is None else list(kind.shape)
                )
            self._tensors[tensor] = self.origin.note(shown, tensor)
        return self._tensors[tensor]


def shown_value(attribute: Attribute) -> Any:
    """Return an attribute that holds no graph as graphsurgeon would have imported it."""

    def shown(value: Any) -> Any:
        if isinstance(value, Reference):
            return gs.Node.AttributeRef(
                value.name, convert_from_onnx_attr_type(attribute.proto.type)
            )
        if isinstance(value, tuple):
            return [shown(item) for item in value]
        return gs.Constant("", LazyWeight(value)) if isinstance(value, Weight) else value

    return shown(attribute.value)


def _marked(name: str, overload: str) -> str:
    return name + OVERLOAD_MARK + overload if overload else name
