"""Turns a `Graph` into the pieces of an encoded ModelProto, without reading any weight."""

from collections.abc import Callable, Iterable, Mapping

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
    helper,
)

from surgery.graph.storage import Blob
from surgery.graph.structure import (
    Attribute,
    Body,
    Function,
    Graph,
    Info,
    LoadedOpsets,
    Node,
    Tensor,
)
from surgery.graph.weights import Weight
from surgery.graph.wire import Chunk, field, nest, text

# Says where a weight's data is, as a file name and an offset, or None to embed it.
Locator = Callable[[Weight, Blob], tuple[str, int] | None]


class Encoder:
    """Embeds every weight and keeps every name, unless told otherwise."""

    def __init__(self, locate: Locator | None = None) -> None:
        self._locate = locate

    def tensor_name(self, tensor: Tensor) -> str:
        return tensor.name

    def node_name(self, node: Node) -> str:
        return node.name

    def model(self, graph: Graph) -> list[Chunk]:
        chunks: list[Chunk] = [ModelProto(ir_version=graph.ir_version).SerializeToString()]
        chunks += [graph.rest, *nest(ModelProto.GRAPH_FIELD_NUMBER, self.body(graph.main))]
        chunks += _opsets(ModelProto.OPSET_IMPORT_FIELD_NUMBER, graph.opsets)
        for function in graph.functions:
            chunks += nest(ModelProto.FUNCTIONS_FIELD_NUMBER, self._function(function))
        return chunks

    def body(self, body: Body) -> list[Chunk]:
        chunks = self._nodes(GraphProto.NODE_FIELD_NUMBER, body.nodes)
        chunks.append(body.rest)
        for tensor, weight in body.weights.items():
            chunks += self._initializer(tensor, weight)
        chunks += [self._info(GraphProto.INPUT_FIELD_NUMBER, *port) for port in body.inputs]
        chunks += [self._info(GraphProto.OUTPUT_FIELD_NUMBER, *port) for port in body.outputs]
        chunks += self._declared(GraphProto.VALUE_INFO_FIELD_NUMBER, body)
        number = GraphProto.QUANTIZATION_ANNOTATION_FIELD_NUMBER
        return chunks + [field(number, annotation) for annotation in body.annotations]

    def node(self, node: Node) -> list[Chunk]:
        name_of = self.tensor_name
        chunks: list[Chunk] = [
            *[text(NodeProto.INPUT_FIELD_NUMBER, name_of(t) if t else "") for t in node.inputs],
            *[text(NodeProto.OUTPUT_FIELD_NUMBER, name_of(t) if t else "") for t in node.outputs],
            node.rest,  # Before the fields below, which override an empty one in here.
            text(NodeProto.OP_TYPE_FIELD_NUMBER, node.op),
        ]
        if name := self.node_name(node):
            chunks.append(text(NodeProto.NAME_FIELD_NUMBER, name))
        if node.domain:
            chunks.append(text(NodeProto.DOMAIN_FIELD_NUMBER, node.domain))
        if node.overload:
            chunks.append(text(NodeProto.OVERLOAD_FIELD_NUMBER, node.overload))
        for attribute in node.attributes:
            chunks += self._attribute(NodeProto.ATTRIBUTE_FIELD_NUMBER, attribute)
        return chunks

    def _nodes(self, number: int, nodes: Iterable[Node]) -> list[Chunk]:
        return [chunk for node in nodes for chunk in nest(number, self.node(node))]

    def _function(self, function: Function) -> list[Chunk]:
        body, name_of = function.body, self.tensor_name
        chunks: list[Chunk] = [body.rest]
        chunks += [text(FunctionProto.INPUT_FIELD_NUMBER, name_of(t)) for t, _ in body.inputs]
        chunks += [text(FunctionProto.OUTPUT_FIELD_NUMBER, name_of(t)) for t, _ in body.outputs]
        chunks += self._nodes(FunctionProto.NODE_FIELD_NUMBER, body.nodes)
        chunks += _opsets(FunctionProto.OPSET_IMPORT_FIELD_NUMBER, function.opsets)
        for default in function.defaults:
            chunks += self._attribute(FunctionProto.ATTRIBUTE_PROTO_FIELD_NUMBER, default)
        return chunks + self._declared(FunctionProto.VALUE_INFO_FIELD_NUMBER, body)

    def _attribute(self, number: int, attribute: Attribute) -> list[Chunk]:
        if not attribute.large and not attribute.bodies:
            return [field(number, attribute.encoded)]
        chunks: list[Chunk] = [attribute.encoded]
        if attribute.large:
            chunks += nest(AttributeProto.T_FIELD_NUMBER, self._weight(attribute.large))
        many = attribute.proto.type == AttributeProto.GRAPHS
        inner = AttributeProto.GRAPHS_FIELD_NUMBER if many else AttributeProto.G_FIELD_NUMBER
        for body in attribute.bodies:
            chunks += nest(inner, self.body(body))
        return nest(number, chunks)

    def _initializer(self, tensor: Tensor, weight: Weight) -> list[Chunk]:
        name = text(TensorProto.NAME_FIELD_NUMBER, self.tensor_name(tensor))
        if weight.sparse:
            named = weight.header + field(SparseTensorProto.VALUES_FIELD_NUMBER, name)
            return [field(GraphProto.SPARSE_INITIALIZER_FIELD_NUMBER, named)]
        return nest(GraphProto.INITIALIZER_FIELD_NUMBER, [*self._weight(weight), name])

    def _weight(self, weight: Weight) -> list[Chunk]:
        if weight.blob is None:
            return [weight.header]
        place = self._locate(weight, weight.blob) if self._locate else None
        if place is None:
            return [weight.header, *nest(weight.blob_field, [weight.blob])]
        entries = {"location": place[0], "offset": str(place[1]), "length": str(len(weight.blob))}
        return [weight.header, _EXTERNAL, *(external_entry(*entry) for entry in entries.items())]

    def _info(self, number: int, tensor: Tensor, info: Info) -> bytes:
        name = text(ValueInfoProto.NAME_FIELD_NUMBER, self.tensor_name(tensor))
        return field(number, name + info.encoded)

    def _declared(self, number: int, body: Body) -> list[Chunk]:
        if not body.declared:
            return []
        live = {tensor.id: tensor for tensor in (*body.defined(), *body.captured)}
        return [
            self._info(number, live[key], info) if key > 0 else field(number, info.encoded)
            for key, info in body.declared.items()
            if key < 0 or key in live
        ]


_EXTERNAL = TensorProto(data_location=TensorProto.EXTERNAL).SerializeToString()


def external_entry(key: str, value: str) -> bytes:
    """Encode one entry of a tensor's `external_data`."""
    return field(TensorProto.EXTERNAL_DATA_FIELD_NUMBER, text(1, key) + text(2, value))


def _opsets(number: int, opsets: Mapping[str, int]) -> list[Chunk]:
    if isinstance(opsets, LoadedOpsets):
        return [field(number, entry) for entry in opsets.encoded]
    return [
        field(number, helper.make_opsetid(*item).SerializeToString()) for item in opsets.items()
    ]
