"""Protobuf's wire format, as far as needed to stream weights past the protobuf library.

Fields may come in any order and repeated ones concatenate, so a message is its encoded fields
joined. That lets a weight stay a `Blob` until the moment it is written.
"""

import functools
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from surgery.graph.storage import Blob

Chunk = bytes | Blob

# Reshape, Slice, Resize and others need their parameters inside the model.
INLINE_BYTES = 1024
# Fields whose payload is laid out like raw_data.
_BULK_FIELDS = {
    TensorProto.RAW_DATA_FIELD_NUMBER,
    TensorProto.FLOAT_DATA_FIELD_NUMBER,
    TensorProto.DOUBLE_DATA_FIELD_NUMBER,
}
_PATHS_TO_TENSORS: dict[type, dict[int, type]] = {
    ModelProto: {
        ModelProto.GRAPH_FIELD_NUMBER: GraphProto,
        ModelProto.FUNCTIONS_FIELD_NUMBER: FunctionProto,
    },
    GraphProto: {
        GraphProto.NODE_FIELD_NUMBER: NodeProto,
        GraphProto.INITIALIZER_FIELD_NUMBER: TensorProto,
    },
    FunctionProto: {FunctionProto.NODE_FIELD_NUMBER: NodeProto},
    NodeProto: {NodeProto.ATTRIBUTE_FIELD_NUMBER: AttributeProto},
    AttributeProto: {
        AttributeProto.T_FIELD_NUMBER: TensorProto,
        AttributeProto.G_FIELD_NUMBER: GraphProto,
    },
    TensorProto: {},
}
_VARINT, _SIZED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_MAX_DEPTH = 100  # The protobuf library's own limit.


class MalformedError(ValueError):
    """The bytes are not a protobuf message."""


class TruncatedError(MalformedError):
    """The bytes end in the middle of a field."""


@functools.lru_cache(maxsize=4096)
def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


@functools.lru_cache(maxsize=4096)
def _header(number: int, length: int) -> bytes:
    return _varint(number << 3 | _SIZED) + _varint(length)


def field(number: int, payload: bytes) -> bytes:
    """Encode a field that holds bytes or a message."""
    return _header(number, len(payload)) + payload


def text(number: int, value: str) -> bytes:
    """Encode a string field."""
    return field(number, value.encode())


def nest(number: int, chunks: Sequence[Chunk]) -> list[Chunk]:
    """Encode a field whose payload is given in pieces."""
    return [_header(number, sum(map(len, chunks))), *chunks]


def join(chunks: Sequence[Chunk]) -> bytes:
    return b"".join([chunk if isinstance(chunk, bytes) else chunk.read() for chunk in chunks])


def pieces(chunks: Iterable[Chunk]) -> Iterator[bytes]:
    """Yield the bytes of some chunks, without holding any blob whole."""
    for chunk in chunks:
        if isinstance(chunk, bytes):
            yield chunk
        else:
            yield from chunk.chunks()


def strip_weights(stream: BinaryIO, stand_in: Callable[[int, int, int], bytes]) -> bytes:
    """Read a ModelProto, skipping the data of each large tensor.

    `stand_in(field number, offset, length)` returns the fields to put in the data's place.
    """

    def read_varint() -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = stream.read(1)
            if not byte:
                raise TruncatedError
            number |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return number
        raise MalformedError

    def read_message(kind: type, end: int, depth: int) -> bytes:
        if depth > _MAX_DEPTH:
            raise MalformedError
        parts = []
        while stream.tell() < end:
            number, wire_type = divmod(tag := read_varint(), 8)
            if wire_type == _VARINT:
                parts.append(_varint(tag) + _varint(read_varint()))
                continue
            if wire_type != _SIZED and wire_type not in _FIXED_WIDTHS:
                raise MalformedError
            length = _FIXED_WIDTHS.get(wire_type) or read_varint()
            start = stream.tell()
            if start + length > end:
                raise MalformedError if depth else TruncatedError
            if wire_type != _SIZED:
                parts.append(_varint(tag) + stream.read(length))
            elif length > INLINE_BYTES and kind is TensorProto and number in _BULK_FIELDS:
                parts.append(stand_in(number, start, length))
                stream.seek(start + length)
            elif length > INLINE_BYTES and (inner := _PATHS_TO_TENSORS[kind].get(number)):
                parts.append(field(number, read_message(inner, start + length, depth + 1)))
            else:
                parts.append(field(number, stream.read(length)))
        return b"".join(parts)

    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    return read_message(ModelProto, size, 0)
