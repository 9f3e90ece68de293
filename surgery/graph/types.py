"""The type of a tensor, with whatever is known of its shape."""

import functools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import numpy.typing as npt
from onnx import TensorProto, TypeProto, helper

from surgery.errors import EditError

Array = npt.NDArray[Any]
Dim = int | str | None
Shape = tuple[Dim, ...]
Channels = float | Sequence[float]  # One number for all channels, or one for each.
_SIZES = {int}
_NO_NAME = re.compile(r"unk__.*|[\W\d]*|None")  # As "?", which exporters give to unequal sizes.


class Type(NamedTuple):
    """An element type and a shape; 0 and None mean unknown. A dim is a size, a name or None."""

    dtype: int = 0
    shape: Shape | None = None
    container: bytes = b""  # The encoded TypeProto of a sequence, map, optional or sparse tensor.

    @property
    def known(self) -> bool:
        return bool(self.dtype or self.container)

    @property
    def sizes(self) -> tuple[int, ...] | None:
        """The shape, if it is static."""
        if self.shape is None:
            return None
        return (
            cast("tuple[int, ...]", self.shape)
            if _SIZES.issuperset(map(type, self.shape))
            else None
        )

    @property
    def elements(self) -> int | None:
        """The number of elements, if the shape is static."""
        sizes = self.sizes
        return None if sizes is None else math.prod(sizes)

    @property
    def nbytes(self) -> int | None:
        """The size in memory, if the dtype is known and the shape is static."""
        elements = self.elements if self.dtype else None
        return None if elements is None else elements * numpy_dtype(self.dtype).itemsize

    def conflicts(self, other: "Type") -> bool:
        """Say whether no tensor could have both types."""
        if self.known and other.known and self.dtype != other.dtype:
            return True
        if self.shape is None or other.shape is None:
            return False
        return len(self.shape) != len(other.shape) or any(
            isinstance(mine, int) and isinstance(theirs, int) and mine != theirs
            for mine, theirs in zip(self.shape, other.shape, strict=True)
        )

    def covers(self, other: "Type") -> bool:
        """Say whether `other` has every fixed size, and the rank and dtype, of this type."""
        if self.known and self.dtype != other.dtype:
            return False
        if self.shape is None:
            return True
        if other.shape is None or len(self.shape) != len(other.shape):
            return False
        pairs = zip(self.shape, other.shape, strict=True)
        return all(mine == theirs for mine, theirs in pairs if isinstance(mine, int))

    def refined(self, hint: "Type") -> "Type":
        """Fill what is unknown from a hint, unless the hint contradicts what is known."""
        if self == hint or self.conflicts(hint):
            return self
        shape = hint.shape if self.shape is None else self.shape
        if self.shape is not None and hint.shape is not None:
            pairs = zip(self.shape, hint.shape, strict=True)
            shape = tuple(hinted if dim is None else dim for dim, hinted in pairs)
        return Type(self.dtype or hint.dtype, shape, self.container or hint.container)

    def either(self, other: "Type") -> "Type":
        """Return what still holds of a tensor that has this type or the other."""
        if self == other:
            return self
        if self.container or other.container:
            return Type(container=self.container or other.container)
        dtype = self.dtype if self.dtype == other.dtype else 0
        if self.shape is None or other.shape is None or len(self.shape) != len(other.shape):
            return Type(dtype)
        pairs = zip(self.shape, other.shape, strict=True)
        return Type(dtype, tuple(mine if mine == theirs else None for mine, theirs in pairs))

    def __str__(self) -> str:
        if self.container:
            return str(TypeProto.FromString(self.container).WhichOneof("value"))[: -len("_type")]
        return dtype_name(self.dtype) + ("" if self.shape is None else shape_text(self.shape))


UNKNOWN = Type()


def shape_text(shape: Shape) -> str:
    return "[" + ",".join("?" if dim is None else str(dim) for dim in shape) + "]"


def parse_shape(dims: Iterable[Any]) -> Shape:
    """Read a shape as users write it: -1 and None mean any size."""
    shape: list[Dim] = []
    for dim in dims:
        if not isinstance(dim, int | np.integer | str | None) or isinstance(dim, bool):
            raise EditError(f"A dim is a whole number, a name or None, not {dim!r}.")
        shape.append(dim if isinstance(dim, str | None) else int(dim) if dim >= 0 else None)
    return tuple(shape)


def parse_dtype(dtype: Any) -> int:
    """Read a dtype as users write it."""
    try:
        return dtype_code(dtype)
    except (TypeError, ValueError):
        raise EditError(f"{dtype!r} is not a dtype. Use NumPy's names, as 'float32'.") from None


def known_sum(counts: Iterable[int | None]) -> int | None:
    """Return None if any count is unknown."""
    found = list(counts)
    return None if None in found else sum(filter(None, found))


def numpy_dtype(dtype: int) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(dtype)


@functools.cache
def dtype_name(dtype: int) -> str:
    """Return NumPy's name for an ONNX element type."""
    if dtype == TensorProto.STRING:
        return "string"
    return numpy_dtype(dtype).name if dtype in helper.get_all_tensor_dtypes() else "?"


def dtype_code(dtype: npt.DTypeLike) -> int:
    """Return the ONNX element type of a NumPy dtype."""
    is_text = dtype is str or (isinstance(dtype, str) and dtype == "string")
    return TensorProto.STRING if is_text else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def is_float(dtype: int) -> bool:
    return "float" in dtype_name(dtype)


@functools.lru_cache(maxsize=4096)
def decode_type(encoded: bytes) -> Type:
    """Read an encoded TypeProto. Negative sizes and placeholder names read as unknown."""
    proto = TypeProto.FromString(encoded)
    if not proto.HasField("tensor_type"):
        return Type(container=encoded) if proto.WhichOneof("value") else UNKNOWN
    tensor = proto.tensor_type
    if not tensor.HasField("shape"):
        return Type(tensor.elem_type)
    shape: list[Dim] = []
    for dim in tensor.shape.dim:
        if dim.HasField("dim_value"):
            shape.append(dim.dim_value if dim.dim_value >= 0 else None)
        else:
            name = str(dim.dim_param)
            shape.append(None if _NO_NAME.fullmatch(name) else name)
    return Type(tensor.elem_type, tuple(shape))


@functools.lru_cache(maxsize=4096)
def encode_type(kind: Type) -> bytes:
    if kind.container or not kind.dtype:
        return kind.container
    return bytes(helper.make_tensor_type_proto(kind.dtype, kind.shape).SerializeToString())
