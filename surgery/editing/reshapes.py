"""Writes a Reshape that also holds for an empty tensor, where 0 and -1 have their traps.

Without `allowzero`, a size that turns out to be 0 copies a dim of the input instead. And -1 cannot
be worked out if one of the other sizes is 0.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from surgery.editing.building import Value
from surgery.errors import EditError
from surgery.graph.types import Dim

_ALLOWZERO_OPSET = 14


def constant_shape(x: Value, wanted: Sequence[Dim], unsaid: int | None = None) -> list[int] | None:
    """Spell some sizes as a constant for Reshape, or return None if none holds in every run.

    A free size is copied from `x` by a 0, or else left to a -1. Those two meet only if the old
    shape had its -1 in that very place, which `unsaid` gives.
    """
    given, shape = x.shape or (), []
    for at, size in enumerate(wanted):
        if isinstance(size, int) and size > 0:
            shape.append(size)
        else:
            shape.append(0 if at < len(given) and x.is_size(size, given[at]) else -1)
    if shape.count(-1) > 1 or (0 in shape and -1 in shape and shape.index(-1) != unsaid):
        return None
    return shape


def constant_for(x: Value, shape: Value, result: Sequence[Dim], allowzero: int) -> list[int] | None:
    """Return a constant that can take the place of a Reshape's computed shape, and of allowzero."""
    if shape.known is None or len(shape.known) != len(result):
        return None
    # A 0 or -1 stands for the size that was inferred from it.
    wanted = [
        found if own == -1 or (own == 0 and not allowzero) else own
        for own, found in zip(shape.known, result, strict=True)
    ]
    unsaid = shape.known.index(-1) if -1 in shape.known and not allowzero else None
    constant = constant_shape(x, wanted, unsaid)
    # A free size that turns out to be 0 copies a dim, and so changes what the old -1 stood for.
    has_moved = constant and -1 in constant and unsaid not in (None, constant.index(-1))
    return None if has_moved else constant


def reshaped_exactly(op: Any, x: Value, shape: Value, opset: int) -> Any:
    """Reshape to sizes of which any may be 0, at any opset."""
    if shape.known is not None and (constant := constant_shape(x, shape.known)) is not None:
        return op.Reshape(x, np.array(constant, np.int64))
    if opset >= _ALLOWZERO_OPSET:
        return op.Reshape(x, shape, allowzero=1)
    [rank] = shape.shape or [None]
    if not isinstance(rank, int):
        raise EditError(f"the length of {shape.name!r} is unknown; declare() can state it")
    # An empty tensor first gets 0 in all its dims, so that a 0 in the shape copies a 0.
    has_elements = op.Cast(op.Cast(op.Size(x), to=np.bool_), to=np.int64)
    row = op.Reshape(x, [*[1] * (rank - 1), -1])
    return op.Reshape(op.Expand(row, has_elements * np.ones(rank, np.int64)), shape)
