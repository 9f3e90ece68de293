"""The vocabulary that profiles speak: named properties of a node and of its tensors.

A property is None where it does not apply, and `UNSETTLED` where the graph does not tell.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from surgery.graph import schemas
from surgery.graph.analysis import Analysis
from surgery.graph.index import Index
from surgery.graph.structure import Node, Reference, Tensor
from surgery.graph.types import Shape, dtype_name, shape_text


class _Word:
    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


UNSETTLED: Any = _Word("unknown")
RUN_TIME: Any = _Word("set at run time")


class Extent(tuple[Any, ...]):
    """A size per spatial axis, written as 3x3."""

    def __str__(self) -> str:
        return "x".join(f"{size:g}" for size in self)


class Step(Extent):
    """An extent that is written as one number if it is the same on every axis."""

    def __str__(self) -> str:
        return f"{self[0]:g}" if len(set(self)) == 1 else super().__str__()


class Subject:
    """A node that is being judged."""

    def __init__(self, index: Index, analysis: Analysis, node: Node) -> None:
        self.index, self.analysis, self.node = index, analysis, node
        self._known: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._known:
            try:
                self._known[name] = self._look_up(name)
            except (_UnsettledError, TypeError, ValueError):  # The last two: a malformed node.
                self._known[name] = UNSETTLED
        return self._known[name]

    def _look_up(self, name: str) -> Any:
        if name in NODE_PROPERTIES:
            return NODE_PROPERTIES[name](self)
        role, _, aspect = name.rpartition(".")
        if aspect not in TENSOR_PROPERTIES:
            return self.parameter(name)
        if role in TENSOR_GROUPS:
            return tuple(TENSOR_PROPERTIES[aspect](self, t) for t in TENSOR_GROUPS[role](self))
        tensor = self.tensor(role or "input")
        return (
            bool(tensor)
            if aspect == "given"
            else tensor and TENSOR_PROPERTIES[aspect](self, tensor)
        )

    def parameter(self, name: str, default: Any = None) -> Any:
        value = schemas.parameter(self.index, self.node, name, default)
        return RUN_TIME if isinstance(value, Tensor | Reference) else value

    def settled(self, name: str, default: Any = None) -> Any:
        """Return a parameter that another property is worked out from."""
        if (value := self.parameter(name, default)) is RUN_TIME:
            raise _UnsettledError
        return value

    def tensor(self, role: str) -> Tensor | None:
        """Find a tensor by the operator's name for it, or as "input" or "output" for the first."""
        schema = schemas.schema_of(self.node, self.index.opsets(self.index.home(self.node)))
        names = schemas.input_names(schema) if schema else ()
        tensors = self.node.outputs if role == "output" else self.node.inputs
        at = (
            0
            if role in ("input", "output")
            else names.index(role)
            if role in names
            else len(tensors)
        )
        return tensors[at] if at < len(tensors) else None

    def shape(self, tensor: Tensor | None) -> Shape:
        shape = self.analysis.type(tensor).shape
        if shape is None:
            raise _UnsettledError
        return shape

    def sizes(self, tensor: Tensor | None, part: slice = slice(None)) -> tuple[int, ...]:
        dims = self.shape(tensor)[part]
        sizes = tuple(dim for dim in dims if isinstance(dim, int))
        if len(sizes) < len(dims):
            raise _UnsettledError
        return sizes

    def is_constant(self, tensor: Tensor) -> bool:
        return self.index.constant(tensor) is not None


class _UnsettledError(Exception):
    pass


def _dim(axis: int) -> Callable[[Subject, Tensor], int]:
    """TIDL and others line shapes up from the right, so a missing axis has size 1."""

    def size(subject: Subject, tensor: Tensor) -> int:
        found = subject.sizes(tensor, slice(axis, axis + 1 or None))
        return found[0] if found and len(subject.shape(tensor)) >= -axis else 1

    return size


def _effective_rank(subject: Subject, tensor: Tensor) -> int:
    shape = subject.shape(tensor)
    leading_ones = next((at for at, dim in enumerate(shape) if dim != 1), len(shape) - 1)
    return len(shape) - leading_ones if shape else 0


def _dtype(subject: Subject, tensor: Tensor) -> str:
    kind = subject.analysis.type(tensor)
    if not kind.known:
        raise _UnsettledError
    return str(kind) if kind.container else dtype_name(kind.dtype)


def _shape_in_words(subject: Subject, tensor: Tensor) -> str:
    shape = subject.analysis.type(tensor).shape
    return "unknown" if shape is None else shape_text(shape)


def _is_zero(subject: Subject, tensor: Tensor) -> bool:
    weight = subject.index.constant(tensor)
    return weight is not None and not weight.array().any()


TENSOR_PROPERTIES: dict[str, Callable[[Subject, Tensor], Any]] = {
    "given": lambda subject, tensor: True,
    "constant": Subject.is_constant,
    "zero": _is_zero,
    "dtype": _dtype,
    "static": lambda subject, tensor: subject.analysis.type(tensor).sizes is not None,
    "dims": _shape_in_words,
    "rank": lambda subject, tensor: len(subject.shape(tensor)),
    "effective_rank": _effective_rank,
    "elements": lambda subject, tensor: math.prod(subject.sizes(tensor)),
    "height": _dim(-2),
    "width": _dim(-1),
}
TENSOR_GROUPS: dict[str, Callable[[Subject], Sequence[Tensor]]] = {
    "inputs": lambda subject: [tensor for tensor in subject.node.inputs if tensor],
    "live": lambda subject: [t for t in subject.node.inputs if t and not subject.is_constant(t)],
    "outputs": lambda subject: subject.node.writes,
}


def _weight(subject: Subject) -> Tensor | None:
    return subject.tensor("W") or subject.tensor("w")


def _kernel(subject: Subject) -> Extent:
    return Extent(
        subject.settled("kernel_shape") or subject.sizes(_weight(subject), slice(2, None))
    )


def _step(name: str, subject: Subject) -> Step:
    return Step(subject.settled(name) or (1,) * len(_kernel(subject)))


def _is_depthwise(subject: Subject) -> bool:
    groups = subject.settled("group", 1)
    return bool(groups > 1 and subject.sizes(_weight(subject), slice(2)) == (groups, 1))


def _axes(subject: Subject) -> tuple[int, ...]:
    """Return the axes that the operator works along, counted from the front."""
    rank = len(subject.shape(subject.tensor("input")))
    axis = subject.settled("axis")
    axes = subject.settled("axes") if axis is None else (axis,)
    if axes is None and subject.node.op == "Slice":
        axes = range(len(subject.settled("starts")))
    return tuple(axis % max(rank, 1) for axis in axes or range(rank))


def _axes_from_end(subject: Subject) -> tuple[int, ...]:
    rank = len(subject.shape(subject.tensor("input")))
    return tuple(axis - rank for axis in _axes(subject))


def _scales(subject: Subject) -> tuple[float, ...]:
    """Return a Resize's factor on every axis, whether it is given as scales or as sizes."""
    before, after = (subject.sizes(subject.tensor(role)) for role in ("input", "output"))
    return tuple(new / max(old, 1) for old, new in zip(before, after, strict=True))


def _broadcast(subject: Subject) -> str:
    """Name the hardest way in which an operand is stretched to the output's shape."""
    full = subject.shape(subject.tensor("output"))
    kinds = ["none", "scalar", "channel", "outer", "width"]
    found = ["none"]
    for tensor in filter(None, subject.node.inputs):
        shape = (1,) * (len(full) - len(subject.shape(tensor))) + subject.shape(tensor)
        stretched = {at - len(full) for at, dim in enumerate(shape) if dim == 1 != full[at]}
        if not stretched:
            continue
        if set(shape) == {1}:
            found.append("scalar")
        elif len(shape) >= 3 and shape[-2:] == (1, 1):
            found.append("channel")
        else:
            found.append("width" if -1 in stretched else "outer")
    return max(found, key=kinds.index)


NODE_PROPERTIES: dict[str, Callable[[Subject], Any]] = {
    "op": lambda subject: subject.node.kind,
    "input_count": lambda subject: len(TENSOR_GROUPS["inputs"](subject)),
    "live_count": lambda subject: len(TENSOR_GROUPS["live"](subject)),
    "output_count": lambda subject: len(subject.node.writes),
    "kernel": _kernel,
    "stride": functools.partial(_step, "strides"),
    "dilation": functools.partial(_step, "dilations"),
    "spatial_rank": lambda subject: len(_kernel(subject)),
    "depthwise": _is_depthwise,
    "axes": _axes,
    "axes_from_end": _axes_from_end,
    "axis_count": lambda subject: len(_axes(subject)),
    "plane_scale": lambda subject: Step(_scales(subject)[-2:]),
    "outer_scale": lambda subject: Step(_scales(subject)[:-2]),
    "broadcast": _broadcast,
}
