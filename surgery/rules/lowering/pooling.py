"""Large pools as cascades, and pools as other operators."""

import functools
import math
from typing import Any

import numpy as np

from surgery.editing.building import Value
from surgery.graph.inspection import NodeView
from surgery.rules.forms import again, dims, only_first_output, rank, sizes, static
from surgery.rules.numerics.conditions import (
    finite_input_to_max,
    no_nan_to_rank,
)
from surgery.rules.rule import float_rule, need
from surgery.rules.windows import Window, subsampled

_MOST_STAGES = 16
_GLOBAL = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}


def _window(node: NodeView, x: Value) -> Window:
    only_first_output(node)
    need(not (node.parameter("ceil_mode") and node.parameter("count_include_pad")))
    need((window := Window.of(node, x)).is_dense)
    return window


@float_rule("MaxPool", provided=[no_nan_to_rank])
def maxpool_as_cascade(op: Any, x: Value, *, node: NodeView) -> Any:
    """Pools of at most 3, of which the last has the stride."""
    window = _window(node, x)
    stages = max(window.kernel) // 2
    need(1 < stages <= _MOST_STAGES)
    reach, pads = np.subtract(window.kernel, 1), np.array([window.begins, window.ends])
    for later in reversed(range(stages)):
        step = np.minimum(reach, 2)
        reach = reach - step
        # One pixel of padding per stage keeps the size, unless later stages cannot take the rest.
        taken = np.maximum(np.minimum(pads, step // 2), pads - reach)
        pads = pads - taken
        strides = [1] * len(step) if later else window.strides
        x = op.MaxPool(x, kernel_shape=step + 1, strides=strides, pads=taken)
    return x


@float_rule("MaxPool", "AveragePool", provided=[no_nan_to_rank])
def pool_in_halves(op: Any, x: Value, *, node: NodeView) -> Any:
    """Pools of 2 with stride 2, as far as kernel and stride are even, and one for the rest."""
    window = _window(node, x)
    kernel, strides = np.array(window.kernel), np.array(window.strides)
    need(not window.is_padded and not np.any(kernel % 2 + strides % 2) and kernel.max() > 2)
    pool, twos = getattr(op, node.op), [2] * len(kernel)
    while not np.any(kernel % 2 + strides % 2):
        x, kernel, strides = pool(x, kernel_shape=twos, strides=twos), kernel // 2, strides // 2
    return pool(x, kernel_shape=kernel, strides=strides) if max(*kernel, *strides) > 1 else x


@float_rule("MaxPool", "AveragePool", provided=[no_nan_to_rank])
def pool_stride_apart(op: Any, x: Value, *, node: NodeView) -> Any:
    """A pool of stride 1, and pools of one element that drop the extra pixels."""
    window = _window(node, x)
    need(max(window.strides) > 2 and max(window.kernel) > 1)
    dense = window._replace(strides=[1] * len(window.kernel))
    return subsampled(op, again(op, node, x, **dense.attributes), window.strides)


@float_rule("MaxPool", "AveragePool", provided=[no_nan_to_rank])
def pool_as_global(op: Any, x: Value, *, node: NodeView) -> Any:
    """A global pool, where the kernel covers the input."""
    window = _window(node, x)
    need(not window.is_padded and not any(window.slack(x)))
    return getattr(op, f"Global{node.op}")(x)


@float_rule("AveragePool")
def average_pool_as_conv(op: Any, x: Value, *, node: NodeView) -> Any:
    """A depthwise Conv, and a Mul at the borders if padding does not count."""
    window, [channels] = _window(node, x), static(dims(x)[1:2])
    kernel = np.full((channels, 1, *window.kernel), 1 / math.prod(window.kernel))
    mean = op.Conv(x, kernel, group=channels, **window.attributes)
    if node.parameter("count_include_pad") or not window.is_padded:
        return mean
    gains = []
    for at, size in enumerate(static(dims(x)[2:])):
        starts = np.arange(0, window.slack(x)[at] + 1, window.strides[at]) - window.begins[at]
        inside = np.minimum(starts + window.kernel[at], size) - np.maximum(starts, 0)
        gains.append(window.kernel[at] / inside)
    return mean * functools.reduce(np.multiply.outer, gains)


@float_rule("AveragePool")
def average_pool_padding_apart(op: Any, x: Value, *, node: NodeView) -> Any:
    """A Pad and a plain pool, in place of count_include_pad."""
    window = _window(node, x)
    need(node.parameter("count_include_pad"))
    return op.AveragePool(window.padded(op, x), **window.unpadded().attributes)


@float_rule(*_GLOBAL, provided=[finite_input_to_max])
def global_pool_as_reduce(op: Any, x: Value, *, node: NodeView) -> Any:
    """ReduceMean or ReduceMax."""
    need(rank(x) > 2)
    return getattr(op, _GLOBAL[node.op])(x, axes=list(range(2, rank(x))), keepdims=1)


@float_rule("GlobalAveragePool")
def global_pool_in_steps(op: Any, x: Value) -> Any:
    """Halve a plane of over 1,024 pixels by pools of 2, and then pool it whole."""
    need(rank(x) == 4)
    y = x
    while math.prod(plane := static(dims(y)[2:])) > 1024 and not any(np.mod(plane, 2)):
        y = op.AveragePool(y, kernel_shape=[2, 2], strides=[2, 2])
    need(y is not x)
    return op.GlobalAveragePool(y)


@float_rule("GlobalMaxPool", provided=[no_nan_to_rank])
def global_max_as_cascade(op: Any, x: Value) -> Any:
    """Pools of 3 with stride 2, until one pixel is left."""
    need(rank(x) == 4)
    while max(sizes(x)[2:]) > 1:
        x = op.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return x
