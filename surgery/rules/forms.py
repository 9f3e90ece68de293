"""Small steps that rules share. Each declines the rule if it lacks what it needs."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from surgery.editing.building import Value
from surgery.graph.inspection import NodeView, TensorView
from surgery.graph.proven import proven_analysis_of
from surgery.graph.types import Array, Shape
from surgery.rules.numerics.bounds import scale_of
from surgery.rules.rule import DeclinedError, need

Shaped = Value | NodeView | TensorView
MOST_NEW_ELEMENTS = 1 << 22  # The largest constant that a rule may make up.


def dims(tensor: Shaped) -> Shape:
    """Return the shape of a tensor, or of a node's result, if its rank is known."""
    shape = tensor.shape
    if isinstance(tensor, NodeView):  # Its own shape rests on what the file says of equal sizes.
        shape = proven_analysis_of(tensor._graph).type(tensor._node.writes[0]).shape
    if shape is None:
        raise DeclinedError("the rank of a tensor is unknown. declare() can state it.")
    return shape


def fits_into(part: Value, whole: Value) -> bool:
    """Say whether broadcasting `part` against `whole` surely leaves the shape of `whole`."""
    pairs = zip(dims(part)[::-1], (whole.shape or ())[::-1], strict=False)
    fits = all(own == 1 or (isinstance(own, int) and own == other) for own, other in pairs)
    return fits and (not rank(part) or rank(part) <= rank(whole))


def static(shape: Iterable[Any]) -> list[int]:
    found = list(shape)
    need(all(isinstance(dim, int) and dim > 0 for dim in found))
    return found


def sizes(tensor: Shaped) -> list[int]:
    return static(dims(tensor))


def rank(tensor: Shaped) -> int:
    return len(dims(tensor))


def values(tensor: Value) -> Array:
    """Return a constant's values. Floats come as float64, so that sums of them round only once."""
    if (array := tensor.constant) is None:
        raise DeclinedError
    return array.astype(np.float64) if "float" in array.dtype.name else array


def need_in_range(weights: Array, dtype: str | None) -> Array:
    """Return rescaled weights, unless they would round to zero, or overflow in a sum."""
    largest, scale = np.abs(weights).max(initial=0), scale_of(dtype)
    need(largest == 0 or scale.smallest < largest < scale.huge, f"{dtype} cannot hold its weights.")
    return weights


def numbers(node: NodeView, name: str, default: Any = None) -> Any:
    """Return a numeric parameter as a flat list, whether it is an attribute or a constant."""
    given = node.parameter(name, default)
    need(not isinstance(given, str))  # The name of a tensor that is known only at run time.
    return None if given is None else np.ravel(given).tolist()


def again(op: Any, node: NodeView, *inputs: Any, **changes: Any) -> Any:
    """Repeat a node on other inputs, with some attributes changed."""
    return getattr(op, node.op)(*inputs, **{**node.attrs, **changes})


def only_first_output(node: NodeView) -> None:
    need(not any(node.outputs[1:]))


def reshaped(op: Any, x: Any, shape: Sequence[int]) -> Any:
    same = x.shape == tuple(shape)
    return x if same else op.Reshape(x, np.array(shape, np.int64))


def transposed(op: Any, x: Any, perm: Sequence[int]) -> Any:
    return x if list(perm) == sorted(perm) else op.Transpose(x, perm=list(perm))


def swapped(op: Any, x: Any, one: int, other: int) -> Any:
    perm = list(range(rank(x)))
    perm[one], perm[other] = perm[other], perm[one]
    return transposed(op, x, perm)


def permutation(node: NodeView) -> list[int]:
    """A Transpose without `perm` reverses the axes."""
    return list(node.parameter("perm") or range(rank(node))[::-1])


def sliced(op: Any, x: Any, axis: int, start: int, end: int, step: int = 1) -> Any:
    if (start, end, step) == (0, dims(x)[axis], 1):
        return x
    return op.Slice(x, starts=[start], ends=[end], axes=[axis], steps=None if step == 1 else [step])


def joined(op: Any, parts: Sequence[Any], axis: int) -> Any:
    return parts[0] if len(parts) == 1 else op.Concat(*parts, axis=axis)


def around(shape: Sequence[int], axis: int, count: int = 1) -> tuple[int, int, int]:
    """Return the number of elements before, on and after `count` adjacent axes."""
    axis %= len(shape)
    parts = shape[:axis], shape[axis : axis + count], shape[axis + count :]
    outer, middle, inner = map(math.prod, parts)
    return outer, middle, inner


def on_height(op: Any, x: Any, axis: int, count: int = 1) -> Any:
    """Reshape to [1, C, H, W], with some axes as H. Every target can work along H."""
    need((rank(x), axis % rank(x), count, dims(x)[0]) != (4, 2, 1, 1))
    return reshaped(op, x, (1, *around(sizes(x), axis, count)))


def affine(x: Any, scale: Any, shift: Any = 0) -> Any:
    """Return x * scale + shift, without the steps that change nothing."""
    x = x if np.all(scale == 1) else x * scale
    return x if np.all(shift == 0) else x + shift


def per_channel(array: Array, like: Value) -> Array:
    """Shape a vector so that it broadcasts along axis 1."""
    return array.reshape(-1, *[1] * (rank(like) - 2))
