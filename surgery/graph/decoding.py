"""Turns a ModelProto into a `Graph`. The proto is consumed: what is left of it becomes `rest`."""

from collections import ChainMap
from collections.abc import Callable, Iterable
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)

from surgery.graph import ordering
from surgery.graph.structure import (
    Attribute,
    Body,
    Function,
    Graph,
    Info,
    LoadedOpsets,
    Node,
    Port,
    Tensor,
)
from surgery.graph.weights import Weight
from surgery.graph.wire import MalformedError

Scope = ChainMap[str, Tensor]
WeightReader = Callable[[TensorProto, str], Weight]


def decode_model(proto: ModelProto, read_weight: WeightReader) -> Graph:
    """`read_weight(tensor, name)` resolves data that the tensor does not hold itself."""
    decoder = _Decoder(read_weight)
    main = decoder.graph(proto.graph, ChainMap())
    functions = tuple(decoder.function(function) for function in proto.functions)
    opsets, ir_version = LoadedOpsets(proto.opset_import), proto.ir_version
    rest = _rest(proto, "graph", "functions", "opset_import", "ir_version")
    return Graph(main, opsets, ir_version, functions, rest)


def _rest(proto: Any, *interpreted: str) -> bytes:
    for name in interpreted:
        proto.ClearField(name)
    return bytes(proto.SerializeToString())


def _text(value: str | bytes) -> str:
    """Protobuf hands over bytes where a string is not UTF-8."""
    if isinstance(value, bytes):
        raise MalformedError(f"the name {value!r} is not UTF-8")
    return value


def _take(proto: Any, name: str) -> str:
    """Remove a string field. An empty one stays, as the file may tell empty from absent."""
    value = _text(getattr(proto, name))
    if value:
        proto.ClearField(name)
    return value


def _resolve(name: str, scope: Scope) -> Tensor:
    """Find a tensor by name. One that nothing defines goes into the outermost scope."""
    return (
        scope.maps[0].get(name)
        or scope.get(name)
        or scope.maps[-1].setdefault(name, Tensor(_text(name)))
    )


class _Decoder:
    def __init__(self, read_weight: WeightReader) -> None:
        self._read_weight = read_weight
        self._encodings: dict[bytes, bytes] = {}

    def _shared(self, encoded: bytes) -> bytes:
        return self._encodings.setdefault(encoded, encoded)

    def _info(self, proto: ValueInfoProto) -> Info:
        return Info(self._shared(_rest(proto, "name")))

    def graph(self, proto: GraphProto, outer: Scope) -> Body:
        scope = outer.new_child()
        inputs = tuple(Port(Tensor(_text(entry.name)), self._info(entry)) for entry in proto.input)
        scope.update({port.tensor.name: port.tensor for port in inputs})
        weights: dict[Tensor, Weight] = {}

        def add_weight(name: str, weight: Weight) -> None:
            listed = scope.maps[0].get(name)
            scope[name] = listed if listed and listed not in weights else Tensor(_text(name))
            weights[scope[name]] = weight

        for dense in proto.initializer:
            name = _take(dense, "name")
            add_weight(name, self._read_weight(dense, name))
        for sparse in proto.sparse_initializer:
            self._embed([sparse.values, sparse.indices])
            add_weight(_take(sparse.values, "name"), Weight.inline(sparse))
        nodes = self._nodes(proto.node, scope)
        outputs = tuple(Port(_resolve(out.name, scope), self._info(out)) for out in proto.output)
        declared = self._declared(proto.value_info, scope)
        annotations = tuple(entry.SerializeToString() for entry in proto.quantization_annotation)
        interpreted = ("node", "input", "output", "value_info", "quantization_annotation")
        rest = _rest(proto, *interpreted, "initializer", "sparse_initializer")
        return Body(nodes, inputs, outputs, weights, declared, annotations, rest)

    def function(self, proto: FunctionProto) -> Function:
        inputs = tuple(Port(Tensor(_text(name))) for name in proto.input)
        scope: Scope = ChainMap({port.tensor.name: port.tensor for port in inputs}, {})
        nodes = self._nodes(proto.node, scope)
        outputs = tuple(Port(_resolve(name, scope)) for name in proto.output)
        declared = self._declared(proto.value_info, scope)
        defaults = tuple(self._attribute(entry, scope) for entry in proto.attribute_proto)
        opsets = LoadedOpsets(proto.opset_import)
        interpreted = ("node", "input", "output", "value_info", "opset_import", "attribute_proto")
        body = Body(nodes, inputs, outputs, declared=declared, rest=_rest(proto, *interpreted))
        return Function((proto.domain, proto.name, proto.overload), body, opsets, defaults)

    def _declared(self, entries: Iterable[ValueInfoProto], scope: Scope) -> dict[int, Info]:
        declared: dict[int, Info] = {}
        for position, entry in enumerate(entries, 1):
            tensor = scope.maps[0].get(entry.name) or scope.get(entry.name)
            if tensor is None or tensor.id in declared:
                declared[-position] = Info(entry.SerializeToString())
            else:
                declared[tensor.id] = self._info(entry)
        return declared

    def _nodes(self, protos: Iterable[NodeProto], scope: Scope) -> tuple[Node, ...]:
        made = [
            (p, tuple([Tensor(_text(name)) if name else None for name in p.output])) for p in protos
        ]
        local, outer = scope.maps[0], scope.parents
        # Known beforehand, as readers may be listed first. A name that an outer graph or an
        # earlier node has defined keeps that meaning until the node that redefines it.
        for _, outputs in made:
            for tensor in outputs:
                if tensor and tensor.name not in local and tensor.name not in outer:
                    local[tensor.name] = tensor
        nodes = []
        for proto, outputs in made:
            inputs = tuple([_resolve(name, scope) if name else None for name in proto.input])
            attributes = tuple([self._attribute(entry, scope) for entry in proto.attribute])
            op, name = _take(proto, "op_type"), _take(proto, "name")
            domain, overload = _take(proto, "domain"), _take(proto, "overload")
            rest = self._shared(_rest(proto, "input", "output", "attribute"))
            nodes.append(Node(op, inputs, outputs, attributes, name, domain, overload, rest))
            for tensor in outputs:
                if tensor:
                    local[tensor.name] = tensor
        return ordering.sort(nodes)

    def _attribute(self, proto: AttributeProto, scope: Scope) -> Attribute:
        _text(proto.name)
        if proto.type < AttributeProto.TENSOR or proto.type == AttributeProto.INTS:
            return Attribute.shared(proto.SerializeToString())
        if graphs := [proto.g] if proto.HasField("g") else list(proto.graphs):
            bodies = tuple(self.graph(graph, scope) for graph in graphs)
            return Attribute(proto.name, _rest(proto, "g", "graphs"), bodies)
        if proto.HasField("t"):
            weight = self._read_weight(proto.t, proto.t.name or proto.name)
            if weight.blob is not None:
                return Attribute(proto.name, _rest(proto, "t"), large=weight)
        self._embed([*proto.tensors, proto.sparse_tensor.values, proto.sparse_tensor.indices])
        return Attribute.shared(proto.SerializeToString())

    def _embed(self, tensors: Iterable[TensorProto]) -> None:
        """Pull in the external data of tensors that are only passed through."""
        for tensor in tensors:
            if tensor.data_location == TensorProto.EXTERNAL:
                blob = self._read_weight(tensor, tensor.name).blob
                tensor.raw_data = b"" if blob is None else blob.read()
