"""A constant tensor, kept in the encoding that it came in and shared by every version."""

import functools
import math
from dataclasses import dataclass, fields

import numpy as np
import xxhash
from onnx import SparseTensorProto, TensorProto, numpy_helper

from surgery.errors import LoadError
from surgery.graph import wire
from surgery.graph.storage import Blob
from surgery.graph.types import Array, Type, dtype_code, numpy_dtype


@dataclass(frozen=True, eq=False)
class Weight:
    """`header` is the encoded tensor, less an initializer's name and less the data in `blob`."""

    type: Type
    header: bytes
    blob: Blob | None = None
    blob_field: int = TensorProto.RAW_DATA_FIELD_NUMBER
    external: bool = False
    sparse: bool = False

    @staticmethod
    def of(array: Array) -> "Weight":
        """Make a weight from a copy of an array."""
        kind = Type(dtype_code(array.dtype), array.shape)
        proto = numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array)
        if len(data := proto.raw_data) <= wire.INLINE_BYTES:
            return Weight(kind, proto.SerializeToString())
        proto.ClearField("raw_data")
        return Weight(kind, proto.SerializeToString(), Blob(data))

    @staticmethod
    def inline(proto: TensorProto | SparseTensorProto) -> "Weight":
        """Make a weight from a proto that holds its own data."""
        sparse = isinstance(proto, SparseTensorProto)
        dtype = proto.values.data_type if isinstance(proto, SparseTensorProto) else proto.data_type
        return Weight(Type(dtype, tuple(proto.dims)), proto.SerializeToString(), sparse=sparse)

    def with_values(self, array: Array) -> "Weight":
        """Return a weight with other values, and this one's doc string, metadata and storage."""
        new = Weight.of(array)
        old = TensorProto() if self.sparse else TensorProto.FromString(self.header)
        notes = TensorProto(doc_string=old.doc_string or None, metadata_props=old.metadata_props)
        header = new.header + notes.SerializeToString()
        return Weight(new.type, header, new.blob, external=self.external)

    def __getstate__(self) -> dict[str, object]:
        """Leave out what is cached. An array would come back writable."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def count(self) -> int:
        return self.type.elements or 0

    @property
    def nbytes(self) -> int:
        return len(self.header if self.blob is None else self.blob)

    def array(self) -> Array:
        """Read the values, as an array that cannot be written to."""
        return self._decode() if self.blob is not None or self.sparse else self._small_array

    @functools.cached_property
    def _small_array(self) -> Array:
        return self._decode()

    def _decode(self) -> Array:
        try:
            array = self._values()
        except (ValueError, KeyError, IndexError) as error:
            raise LoadError(f"A {self.type} weight is damaged. Export the model again.") from error
        array.flags.writeable = False
        return array

    def _values(self) -> Array:
        dtype, sizes = numpy_dtype(self.type.dtype), self.type.sizes or ()
        if self.sparse:
            return _densify(SparseTensorProto.FromString(self.header))
        if self.blob is not None and len(self.blob) == self.count * dtype.itemsize:
            return np.frombuffer(self.blob.read(), dtype).reshape(sizes)
        proto = TensorProto.FromString(self.header)
        if self.blob is not None:
            proto.raw_data = self.blob.read()
        return numpy_helper.to_array(proto)

    @functools.cached_property
    def digest(self) -> bytes:
        """A hash of the type and the values, whatever their encoding."""
        if self.blob is not None:
            content = self.blob.digest
        elif self.type.dtype == TensorProto.STRING:
            content = repr(self.array().tolist()).encode()
        else:
            content = xxhash.xxh3_128_digest(numpy_helper.from_array(self.array()).raw_data)
        return xxhash.xxh3_128_digest(repr(self.type).encode() + content)


def _densify(sparse: SparseTensorProto) -> Array:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    if indices.ndim == 2:
        indices = np.ravel_multi_index(tuple(indices.T), tuple(sparse.dims))
    dense = np.zeros(math.prod(sparse.dims), values.dtype)
    dense[indices] = values
    return dense.reshape(tuple(sparse.dims))
