"""What a profile can ask of a node. A property is None where it does not apply."""

import functools
import math
from collections.abc import Callable
from typing import Any

from surgery.graph.structure import opset_of
from surgery.graph.types import dtype_name
from surgery.targets.subject import RUN_TIME, UNSETTLED, Subject
from surgery.targets.tensor_properties import (
    TENSOR_GROUPS,
    TENSOR_PROPERTIES,
    dtype_of,
    is_zero,
    stretched_axes,
)


class Extent(tuple[Any, ...]):
    """A size per spatial axis, written as 3x3."""

    def __str__(self) -> str:
        return "x".join(f"{size:g}" for size in self)


class Stride(Extent):
    """An extent that is written as one number if it is the same on every axis."""

    def __str__(self) -> str:
        return f"{self[0]:g}" if len(set(self)) == 1 else super().__str__()


def look_up(subject: Subject, name: str) -> Any:
    """A name that is no property of nodes or tensors is that of an attribute or an input."""
    if name in NODE_PROPERTIES:
        return NODE_PROPERTIES[name](subject)
    role, _, aspect = name.rpartition(".")
    if aspect not in TENSOR_PROPERTIES:
        return subject.parameter(name)
    if role in TENSOR_GROUPS:
        return tuple(TENSOR_PROPERTIES[aspect](subject, t) for t in TENSOR_GROUPS[role](subject))
    tensor = subject.tensor(role or "input")
    return (
        bool(tensor) if aspect == "given" else tensor and TENSOR_PROPERTIES[aspect](subject, tensor)
    )


def _kernel(subject: Subject) -> Extent:
    weight = subject.tensor("W") or subject.tensor("w")
    return Extent(subject.settled("kernel_shape") or subject.sizes(weight, slice(2, None)))


def _step(name: str, subject: Subject) -> Stride:
    return Stride(subject.settled(name) or (1,) * len(_kernel(subject)))


def _padding(subject: Subject) -> tuple[int, ...]:
    """Return all the starts, then all the ends. SAME padding is given at its most."""
    kernel, dilation = _kernel(subject), _step("dilations", subject)
    if not subject.settled("auto_pad", "").startswith("SAME"):
        return tuple(subject.settled("pads") or (0,) * 2 * len(kernel))
    return (
        tuple(((size - 1) * step + 1) // 2 for size, step in zip(kernel, dilation, strict=True)) * 2
    )


def _width_padding(subject: Subject) -> int:
    pads = _padding(subject)
    return max(pads[len(pads) // 2 - 1], pads[-1])


def _is_depthwise(subject: Subject) -> bool:
    groups, weight = subject.settled("group", 1), subject.tensor("W") or subject.tensor("w")
    return bool(groups > 1 and subject.sizes(weight, slice(2)) == (groups, 1))


def _rank(subject: Subject) -> int:
    return len(subject.shape(subject.tensor()))


def _axes(subject: Subject) -> tuple[int, ...]:
    """Return the axes that the operator works along, counted from the front."""
    axis, rank = subject.settled("axis"), _rank(subject)
    axes = subject.settled("axes") if axis is None else (axis,)
    if axes is None and subject.node.op == "Slice":
        axes = range(len(subject.settled("starts")))
    return tuple(axis % max(rank, 1) for axis in axes or range(rank))


def _axis_is_static(subject: Subject) -> bool:
    shape = subject.analysis.type(subject.tensor()).shape
    return shape is not None and all(isinstance(shape[axis], int) for axis in _axes(subject))


def _padded_axes(subject: Subject) -> Any:
    if RUN_TIME in (pads := subject.parameter("pads"), subject.parameter("axes")):
        return RUN_TIME
    axes = _axes(subject)
    pairs = zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True)
    return tuple(axis - _rank(subject) for axis, start, end in pairs if start or end)


def _shapes(subject: Subject) -> list[tuple[int, int]]:
    before, after = (subject.sizes(subject.tensor(role)) for role in ("input", "output"))
    return list(zip(before, after, strict=True))


def _scales(subject: Subject) -> tuple[float, ...]:
    """Return a Resize's factor on every axis, whether it is given as scales or as sizes."""
    scales = subject.parameter("scales")
    if (
        isinstance(scales, tuple)
        and len(scales) == _rank(subject)
        and not subject.parameter("axes")
    ):
        return scales
    return tuple(new / max(old, 1) for old, new in _shapes(subject))


def _downscales_evenly(subject: Subject) -> bool:
    if subject.tensor("sizes") or min(_scales(subject)) >= 1:
        return True
    return all(new >= old or (new and old % new == 0) for old, new in _shapes(subject))


def _is_plain_resize(subject: Subject) -> bool:
    extras = ("antialias", "axes", "exclude_outside", "extrapolation_value")
    stretches = subject.parameter("keep_aspect_ratio_policy", "stretch") == "stretch"
    return stretches and not any(map(subject.parameter, extras))


def _broadcast(subject: Subject) -> str:
    """Name the hardest way in which an operand is stretched to the output's shape."""
    found = ["none"]
    for tensor in TENSOR_GROUPS["broadcast_operands"](subject):
        shape = subject.shape(tensor)
        if set(shape) <= {1}:
            found.append("scalar")
        elif len(shape) >= 3 and shape[-2:] == (1, 1):
            found.append("channel")
        else:
            found.append("width" if -1 in stretched_axes(subject, tensor) else "outer")
    return max(found, key=["none", "scalar", "channel", "outer", "width"].index)


def _broadcasts_batch(subject: Subject) -> bool:
    """A constant is folded into the layer as a bias or scale, so only live operands count."""
    rank = len(subject.shape(subject.tensor("output")))
    live = TENSOR_GROUPS["live"](subject)
    return rank >= 4 and any(-rank in stretched_axes(subject, tensor) for tensor in live)


def _permutation(subject: Subject) -> list[int]:
    return list(subject.settled("perm") or reversed(range(_rank(subject))))


def _has_plain_activations(subject: Subject) -> bool:
    usual = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh")}.get(
        subject.node.op, ("Tanh",)
    )
    given = subject.settled("activations") or usual
    return given in (usual, usual * 2) and subject.settled("clip") is None


def _quantized_dtype(subject: Subject) -> str:
    return dtype_of(
        subject, subject.tensor("output" if subject.node.op == "QuantizeLinear" else "input")
    )


def _follows(subject: Subject) -> str:
    """Name the offloaded operator whose result only this node reads, if there is one."""
    tensor, index = subject.node.inputs[0], subject.index
    producer = index.producer.get(tensor) if tensor else None
    sole = tensor and index.sole_reader(tensor)
    return (
        producer.kind if producer and sole and producer in subject.context.accepted else "nothing"
    )


def _count(group: str, subject: Subject) -> int:
    return len(TENSOR_GROUPS[group](subject))


NODE_PROPERTIES: dict[str, Callable[[Subject], Any]] = {
    "op": lambda s: s.node.kind,
    "opset": lambda s: opset_of(s.index.opsets(s.index.home(s.node)), ""),
    "chip": lambda s: s.context.chip or UNSETTLED,
    "chip_chosen": lambda s: s.context.chip is not None,
    "bits": lambda s: s.context.bits,
    "input_count": functools.partial(_count, "inputs"),
    "live_count": functools.partial(_count, "live"),
    "output_count": functools.partial(_count, "outputs"),
    "kernel": _kernel,
    "stride": functools.partial(_step, "strides"),
    "dilation": functools.partial(_step, "dilations"),
    "padding": _padding,
    "width_padding": _width_padding,
    "spatial_rank": lambda s: len(_kernel(s)),
    "depthwise": _is_depthwise,
    "axes": _axes,
    "axes_from_end": lambda s: tuple(axis - _rank(s) for axis in _axes(s)),
    "axis_count": lambda s: len(_axes(s)),
    "axis_is_static": _axis_is_static,
    "size_before_axis": lambda s: math.prod(s.sizes(s.tensor(), slice(_axes(s)[0]))),
    "padded_axes": _padded_axes,
    "changed_axis_count": lambda s: sum(old != new for old, new in _shapes(s)),
    "moves_batch": lambda s: _permutation(s)[0] != 0,
    "width_moves_to": lambda s: _permutation(s).index(_rank(s) - 1) - _rank(s),
    "plane_scale": lambda s: Stride(_scales(s)[-2:]),
    "outer_scale": lambda s: Stride(_scales(s)[:-2]),
    "downscales_evenly": _downscales_evenly,
    "plain_resize": _is_plain_resize,
    "plain_activations": _has_plain_activations,
    "bounds": lambda s: (s.parameter("min", -math.inf), s.parameter("max", math.inf)),
    "broadcast": _broadcast,
    "broadcasts_batch": _broadcasts_batch,
    "in_unit": lambda s: bool(s.quantized),
    "stored_dtype": lambda s: dtype_name(s.quantized) if s.quantized else dtype_of(s, s.tensor()),
    "quantized_dtype": _quantized_dtype,
    "zero_point_is_zero": lambda s: all(is_zero(s, t) for t in s.node.inputs[2:] if t),
    "reads_model_input": lambda s: any(t in s.node.inputs for t, _ in s.index.main.feeds),
    "makes_model_output": lambda s: any(t in s.node.outputs for t, _ in s.index.main.outputs),
    "follows": _follows,
}
# These depend on more than a node's operator, attributes and types, so verdicts are not shared.
PARTICULAR = {
    "fixed",
    "zero",
    "zero_point_is_zero",
    "reads_model_input",
    "makes_model_output",
    "follows",
}
