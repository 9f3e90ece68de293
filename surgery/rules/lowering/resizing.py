"""Resize in its plainest equal form, or as other operators."""

import math
from typing import Any

import numpy as np

from surgery.editing.building import Value
from surgery.graph.inspection import NodeView
from surgery.rules.forms import (
    MOST_NEW_ELEMENTS,
    again,
    dims,
    numbers,
    rank,
    reshaped,
    sizes,
    static,
    swapped,
)
from surgery.rules.numerics.conditions import (
    finite_inputs,
)
from surgery.rules.rule import float_rule, need, rule

_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")


def resize_scales(node: NodeView, x: Value) -> list[float]:
    """Return the scale of every axis. The node must map the whole input onto its result."""
    need(
        node.parameter("coordinate_transformation_mode")
        in (*_CENTRED, "asymmetric", "align_corners")
    )
    need(node.parameter("keep_aspect_ratio_policy", "stretch") == "stretch")
    axes = [axis % rank(x) for axis in node.parameter("axes") or range(rank(x))]
    given = numbers(node, "scales") or [sizes(node)[axis] / sizes(x)[axis] for axis in axes]
    return [dict(zip(axes, given, strict=True)).get(axis, 1.0) for axis in range(rank(x))]


def _whole_scales(node: NodeView, x: Value) -> list[int]:
    scales = resize_scales(node, x)
    need(all(scale == int(scale) > 0 for scale in scales))
    return list(map(int, scales))


def _repeats(node: NodeView, x: Value) -> list[int]:
    """Return how often each pixel is repeated, if that is all that the node does."""
    scales, rounding = _whole_scales(node, x), node.parameter("nearest_mode")
    coordinates = node.parameter("coordinate_transformation_mode")
    need(node.parameter("mode") == "nearest")
    if coordinates == "asymmetric":
        need(rounding == "floor" or (rounding == "round_prefer_floor" and max(scales) <= 2))
    else:
        need(coordinates in _CENTRED and rounding.startswith("round"))
    return scales


@rule("Resize")
def resize_by_scales(op: Any, x: Value, *, node: NodeView) -> Any:
    """Constant scales in place of sizes, for whole ratios."""
    need(not numbers(node, "scales"))
    return again(op, node, x, *_inputs(node, _whole_scales(node, x)), axes=None)


def _inputs(node: NodeView, scales: list[Any]) -> tuple[Any, Any]:
    """Before opset 13, the region of interest must be given."""
    return np.zeros(0, np.float32) if node.opset < 13 else None, np.array(scales, np.float32)


@rule("Resize")
def resize_nearest_by_floor(op: Any, x: Value, *, node: NodeView) -> Any:
    """The asymmetric, floor form of an enlargement that only repeats pixels."""
    plain = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    need(any(node.parameter(name) != value for name, value in plain.items()))
    return op.Resize(x, *_inputs(node, _repeats(node, x)), mode="nearest", **plain)


@rule("Resize")
def resize_nearest_as_concat(op: Any, x: Value, *, node: NodeView) -> Any:
    """Concat of copies, for an enlargement that only repeats pixels."""
    need(max(repeats := _repeats(node, x)) <= 16)
    for axis, count in reversed(list(enumerate(repeats))):
        if count > 1:
            shape = sizes(x)
            rows = (1, math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
            shape[axis] *= count
            x = reshaped(op, op.Concat(*[reshaped(op, x, rows)] * count, axis=3), shape)
    return x


@float_rule("Resize")
def resize_nearest_as_deconv(op: Any, x: Value, *, node: NodeView) -> Any:
    """A depthwise ConvTranspose of ones, for an enlargement that only repeats pixels."""
    repeats = _repeats(node, x)
    need(rank(x) == 4 and repeats[:2] == [1, 1])
    [channels] = static(dims(x)[1:2])
    kernel = np.ones((channels, 1, *repeats[2:]))
    return op.ConvTranspose(x, kernel, strides=repeats[2:], group=channels)


@float_rule("Resize", provided=[finite_inputs])
def resize_as_matmul(op: Any, x: Value, *, node: NodeView) -> Any:
    """For each axis, a product with the matrix that the same Resize makes of an identity."""
    by_scales, wanted = bool(numbers(node, "scales")), sizes(node)
    scales = resize_scales(node, x)
    need(wanted != sizes(x) and not node.parameter("antialias"))
    for axis, scale in reversed(list(enumerate(scales))):
        if scale == 1:
            continue
        length = sizes(x)[axis]
        need(length * max(length, wanted[axis]) <= MOST_NEW_ELEMENTS // 16)
        amounts: tuple[Any, ...] = _inputs(node, [1, scale])
        if not by_scales:
            amounts = amounts[0], amounts[0], [length, wanted[axis]]
        matrix = again(op, node, np.eye(length), *amounts, axes=None)
        x = swapped(op, swapped(op, x, axis, -1) @ matrix, axis, -1)
    return x
