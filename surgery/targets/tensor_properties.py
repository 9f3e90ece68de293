"""What a profile can ask of a tensor, or of each tensor of a group."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from surgery.graph.structure import Tensor
from surgery.graph.types import dtype_name, shape_text
from surgery.targets.subject import Subject, UnsettledError


def _dim(axis: int) -> Callable[[Subject, Tensor], int]:
    """Accelerators line shapes up from the right, so a missing axis has size 1."""

    def size(subject: Subject, tensor: Tensor) -> int:
        rank = len(subject.shape(tensor))
        return (
            subject.sizes(tensor, slice(axis, axis + 1 or None))[0] if rank >= max(-axis, 1) else 1
        )

    return size


def _effective_rank(subject: Subject, tensor: Tensor) -> int:
    shape = subject.shape(tensor)
    leading_ones = next((at for at, dim in enumerate(shape) if dim != 1), len(shape) - 1)
    return len(shape) - leading_ones if shape else 0


def _long_axis(subject: Subject, tensor: Tensor) -> int | str:
    shape = subject.shape(tensor)
    long = [at - len(shape) for at, dim in enumerate(shape) if dim != 1]
    return "several" if len(long) > 1 else sum(long)


def dtype_of(subject: Subject, tensor: Tensor | None) -> str:
    kind = subject.analysis.type(tensor)
    if not kind.known:
        raise UnsettledError
    return str(kind) if kind.container else dtype_name(kind.dtype)


def _dims(subject: Subject, tensor: Tensor) -> str:
    shape = subject.analysis.type(tensor).shape
    return "unknown" if shape is None else shape_text(shape)


def _fixed_dims(subject: Subject, tensor: Tensor) -> list[int]:
    return [dim for dim in subject.analysis.type(tensor).shape or () if isinstance(dim, int)]


def _static_but_batch(subject: Subject, tensor: Tensor) -> bool:
    shape = subject.analysis.type(tensor).shape
    return shape is not None and all(isinstance(dim, int) for dim in shape[1:])


def is_zero(subject: Subject, tensor: Tensor) -> bool:
    weight = subject.index.constant(tensor)
    return weight is not None and not weight.array().any()


TENSOR_PROPERTIES: dict[str, Callable[[Subject, Tensor], Any]] = {
    "given": lambda subject, tensor: True,
    "constant": Subject.is_constant,
    "fixed": lambda s, tensor: tensor in s.index.fixed or s.analysis.fact(tensor).is_constant,
    "zero": is_zero,
    "dtype": dtype_of,
    "ranked": lambda subject, tensor: subject.analysis.type(tensor).shape is not None,
    "static": lambda subject, tensor: subject.analysis.type(tensor).sizes is not None,
    "static_but_batch": _static_but_batch,
    "dims": _dims,
    "outer_dims": lambda subject, tensor: shape_text(subject.shape(tensor)[:-2]),
    "rank": lambda subject, tensor: len(subject.shape(tensor)),
    "effective_rank": _effective_rank,
    "elements": lambda subject, tensor: math.prod(subject.sizes(tensor)),
    "plane": lambda subject, tensor: math.prod(subject.sizes(tensor, slice(2, None))),
    "batch": _dim(0),
    "channels": _dim(-3),
    "height": _dim(-2),
    "width": _dim(-1),
    "long_axis": _long_axis,
    "smallest_dim": lambda subject, tensor: min(_fixed_dims(subject, tensor), default=1),
    "largest_dim": lambda subject, tensor: max(_fixed_dims(subject, tensor), default=1),
}


def _inputs(subject: Subject) -> list[Tensor]:
    return [tensor for tensor in subject.node.inputs if tensor]


def _broadcast_operands(subject: Subject) -> list[Tensor]:
    return [tensor for tensor in _inputs(subject) if stretched_axes(subject, tensor)]


def stretched_axes(subject: Subject, tensor: Tensor) -> set[int]:
    """Return the axes, from the end, along which an operand is repeated to fill the output."""
    full, own = subject.shape(subject.tensor("output")), subject.shape(tensor)
    padded = (1,) * (len(full) - len(own)) + own
    return {at - len(full) for at, dim in enumerate(padded) if dim == 1 != full[at]}


TENSOR_GROUPS: dict[str, Callable[[Subject], Sequence[Tensor]]] = {
    "inputs": _inputs,
    "others": lambda subject: [tensor for tensor in subject.node.inputs[1:] if tensor],
    "live": lambda subject: [t for t in _inputs(subject) if not subject.is_constant(t)],
    "constants": lambda subject: [t for t in _inputs(subject) if subject.is_constant(t)],
    "broadcast_operands": _broadcast_operands,
    "outputs": lambda subject: subject.node.writes,
}
