"""Convolutions with strides, kernels, groups or ranks that a target lacks."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from surgery.editing.building import Value
from surgery.graph.inspection import NodeView
from surgery.graph.types import Array
from surgery.rules.forms import (
    MOST_NEW_ELEMENTS,
    again,
    dims,
    joined,
    only_first_output,
    per_channel,
    rank,
    reshaped,
    sizes,
    sliced,
    static,
    values,
)
from surgery.rules.numerics.conditions import (
    finite_inputs,
    no_nan_to_rank,
)
from surgery.rules.rule import float_rule, need
from surgery.rules.windows import Window, subsampled

_MOST_PARTS = 32


def _extended(kernel: Array, before: list[int], after: list[int]) -> Array:
    return np.pad(kernel, [(0, 0), (0, 0), *zip(before, after, strict=True)])


def _taps(*bounds: Any) -> Any:
    """Index a kernel by starts, ends and perhaps steps along its spatial axes."""
    return (..., *map(slice, *bounds))


def _plus(base: Any, extra: Any, factor: Any = 1) -> list[int]:
    return list(np.add(base, np.multiply(extra, factor)).tolist())


@float_rule("Conv")
def conv_stride_as_pool(op: Any, x: Value, weight: Value, bias: Value, *, node: NodeView) -> Any:
    """A Conv of stride 1, and pools of one element that drop the extra pixels."""
    window = Window.of(node, x, weight)
    need(max(window.strides) > 1)
    dense = window._replace(strides=[1] * len(window.kernel))
    return subsampled(op, again(op, node, x, weight, bias, **dense.attributes), window.strides)


@float_rule("Conv")
def conv_stride_halved(op: Any, x: Value, weight: Value, bias: Value, *, node: NodeView) -> Any:
    """A Conv of stride 2, and pools of one element for the rest of an even stride."""
    window = Window.of(node, x, weight)
    need(all(stride % 2 == 0 and stride > 2 for stride in window.strides))
    halved = window._replace(strides=[2] * len(window.kernel))
    rest = [stride // 2 for stride in window.strides]
    return subsampled(op, again(op, node, x, weight, bias, **halved.attributes), rest)


@float_rule("Conv", provided=[finite_inputs])
def conv_kernel_made_odd(op: Any, x: Value, weight: Value, bias: Value, *, node: NodeView) -> Any:
    """Add zeros to an even, oblong or one-element kernel, until it is an odd square."""
    window = Window.of(node, x, weight)
    side = max(3, max(window.kernel) | 1)
    extra = [side - size for size in window.kernel]
    need(any(extra) and math.prod(sizes(weight)[:2]) * side ** len(extra) <= MOST_NEW_ELEMENTS)
    before, after = [count // 2 for count in extra], [count - count // 2 for count in extra]
    grown = window._replace(
        kernel=[side] * len(extra),
        begins=_plus(window.begins, before, window.dilations),
        ends=_plus(window.ends, after, window.dilations),
    )
    return again(op, node, x, _extended(values(weight), before, after), bias, **grown.attributes)


@float_rule("Conv", provided=[finite_inputs])
def conv_dilation_as_zeros(op: Any, x: Value, weight: Value, bias: Value, *, node: NodeView) -> Any:
    """A larger kernel, with zeros between the taps."""
    window = Window.of(node, x, weight)
    shape = [*sizes(weight)[:2], *window.spans]
    need(not window.is_dense and math.prod(shape) <= MOST_NEW_ELEMENTS)
    kernel = np.zeros(shape)
    kernel[_taps([0] * len(window.spans), window.spans, window.dilations)] = values(weight)
    dense = window._replace(kernel=window.spans, dilations=[1] * len(window.kernel))
    return again(op, node, x, kernel, bias, **dense.attributes)


@float_rule("Conv", provided=[finite_inputs])
def conv_kernel_in_tiles(op: Any, x: Value, weight: Value, bias: Value, *, node: NodeView) -> Any:
    """A sum of Convs with kernels of at most 7, each on a shifted view of the input."""
    window = Window.of(node, x, weight)
    need(max(window.kernel) > 7)
    side = min((7, 5, 3), key=lambda side: -(-max(window.kernel) // side) * side)
    tile = [1 if size == 1 else side for size in window.kernel]
    extra = [-size % part for size, part in zip(window.kernel, tile, strict=True)]
    kernel = _extended(values(weight), [0] * len(extra), extra)
    corners = list(itertools.product(*map(range, [0] * len(tile), kernel.shape[2:], tile)))
    need(len(corners) <= _MOST_PARTS)
    small = window.unpadded()._replace(kernel=tile)
    lengths = _plus(window.slack(x), small.spans)
    padded = window._replace(ends=_plus(window.ends, extra, window.dilations)).padded(op, x)
    parts: list[Any] = []
    for corner in corners:
        view = padded
        for axis, start in enumerate(np.multiply(corner, window.dilations).tolist()):
            view = sliced(op, view, axis + 2, start, start + lengths[axis])
        taps = kernel[_taps(corner, _plus(corner, tile))]
        parts.append(again(op, node, view, taps, None if parts else bias, **small.attributes))
    return functools.reduce(op.Add, parts)


@float_rule("Conv")
def conv_kernel_cropped(op: Any, x: Value, weight: Value, bias: Value, *, node: NodeView) -> Any:
    """Drop the taps that only ever meet padding, as on an input smaller than the kernel."""
    window = Window.of(node, x, weight)
    need(window.is_dense and window.always_meets_data)
    slack = window.slack(x)
    before = [max(0, pad - moves) for pad, moves in zip(window.begins, slack, strict=True)]
    after = [max(0, pad - moves) for pad, moves in zip(window.ends, slack, strict=True)]
    need(any(before + after))
    kernel = values(weight)[_taps(before, _plus(window.kernel, after, -1))]
    cropped = window._replace(
        kernel=kernel.shape[2:],
        begins=_plus(window.begins, before, -1),
        ends=_plus(window.ends, after, -1),
    )
    return again(op, node, x, kernel, bias, **cropped.attributes)


@float_rule("Conv")
def conv_padding_apart(op: Any, x: Value, weight: Value, bias: Value, *, node: NodeView) -> Any:
    """A Pad, and a Conv without padding."""
    need((window := Window.of(node, x, weight)).is_padded)
    return again(op, node, window.padded(op, x), weight, bias, **window.unpadded().attributes)


@float_rule("Conv", "MaxPool", "AveragePool")
def window_written_out(op: Any, x: Value, *weights: Value, node: NodeView) -> Any:
    """Plain pads in place of auto_pad or ceil_mode."""
    ceils = node.parameter("ceil_mode") and not node.parameter("count_include_pad")
    need(ceils or node.parameter("auto_pad").startswith("SAME"))
    only_first_output(node)
    return again(op, node, x, *weights, **Window.of(node, x, *weights[:1]).attributes)


@float_rule("Conv", "ConvTranspose", "MaxPool", "AveragePool", provided=[no_nan_to_rank])
def window_1d_as_2d(op: Any, x: Value, *weights: Value, node: NodeView) -> Any:
    """The same on a picture that is one pixel high."""
    need(rank(x) == 3)
    only_first_output(node)
    firsts = {
        "kernel_shape": 1,
        "strides": 1,
        "dilations": 1,
        "output_padding": 0,
        "output_shape": 1,
    }
    changes = {key: [first, *node.attrs[key]] for key, first in firsts.items() if key in node.attrs}
    if pads := node.attrs.get("pads"):
        changes["pads"] = [0, pads[0], 0, pads[1]]
    raised = [op.Unsqueeze(tensor, axes=[2]) for tensor in (x, *weights[:1])]
    return op.Squeeze(again(op, node, *raised, *weights[1:], **changes), axes=[2])


@float_rule("Conv")
def conv_groups_apart(
    op: Any, x: Value, weight: Value, bias: Value, *, node: NodeView, group: int
) -> Any:
    """One Conv for each group, joined by Concat."""
    need(1 < group <= _MOST_PARTS)
    width, parts = sizes(weight)[1], []
    biases = [None] * group if bias is None else np.split(values(bias), group)
    for at, kernel in enumerate(np.split(values(weight), group)):
        own = sliced(op, x, 1, at * width, (at + 1) * width)
        parts.append(again(op, node, own, kernel, biases[at], group=1))
    return joined(op, parts, 1)


@float_rule("Conv", "ConvTranspose", provided=[finite_inputs])
def conv_groups_as_dense(
    op: Any, x: Value, weight: Value, bias: Value, *, node: NodeView, group: int
) -> Any:
    """One group, with zeros between the old ones."""
    rows, columns, *taps = sizes(weight)
    need(group > 1 and math.prod(sizes(weight)) * group <= MOST_NEW_ELEMENTS)
    blocks = values(weight).reshape(group, rows // group, 1, columns, -1)
    dense = blocks * np.eye(group).reshape(group, 1, group, 1, 1)
    return again(op, node, x, dense.reshape(rows, group * columns, *taps), bias, group=1)


@float_rule("Conv")
def conv_as_scaling(
    op: Any, x: Value, weight: Value, bias: Value, *, node: NodeView, group: int
) -> Any:
    """Mul and Add, for a depthwise kernel of one element."""
    window = Window.of(node, x, weight)
    need(math.prod(sizes(weight)) == group and not window.is_padded)
    scaled = subsampled(op, x, window.strides) * per_channel(values(weight), x)
    return scaled if bias is None else scaled + per_channel(values(bias), x)


@float_rule("Conv")
def patches_as_matmul(
    op: Any, x: Value, weight: Value, bias: Value, *, node: NodeView, group: int
) -> Any:
    """Cut the picture into patches and multiply, where the stride equals the kernel."""
    window = Window.of(node, x, weight)
    need(rank(x) == 4 and group == 1 and window.is_dense and not window.is_padded)
    need(
        list(window.kernel) == list(window.strides) and not any(np.mod(sizes(x)[2:], window.kernel))
    )
    (batch, made, rows, columns), (height, width) = sizes(node), window.kernel
    grid = reshaped(op, x, (batch, sizes(x)[1], rows, height, columns, width))
    patches = op.Transpose(grid, perm=[0, 2, 4, 1, 3, 5])
    matrix = values(weight).reshape(made, -1).T
    product = reshaped(op, patches, (batch * rows * columns, len(matrix))) @ matrix
    pixels = reshaped(
        op, product if bias is None else product + bias, (batch, rows * columns, made)
    )
    return reshaped(op, op.Transpose(pixels, perm=[0, 2, 1]), sizes(node))


def _transposed_window(node: NodeView, x: Value, weight: Value) -> tuple[Window, list[int]]:
    """Return the window, and the output padding."""
    need(not node.parameter("output_shape"))
    window = Window.of(node, x, weight)
    return window, node.parameter("output_padding") or [0] * len(window.kernel)


@float_rule("ConvTranspose", provided=[finite_inputs])
def deconv_kernel_made_even(
    op: Any, x: Value, weight: Value, bias: Value, *, node: NodeView
) -> Any:
    """Add zeros to an odd kernel."""
    window, _ = _transposed_window(node, x, weight)
    need(any(extra := [size % 2 for size in window.kernel]))
    grown = window._replace(
        kernel=_plus(window.kernel, extra), ends=_plus(window.ends, extra, window.dilations)
    )
    kernel = _extended(values(weight), [0] * len(extra), extra)
    return again(op, node, x, kernel, bias, **grown.attributes)


@float_rule("ConvTranspose", provided=[finite_inputs])
def deconv_as_conv(
    op: Any, x: Value, weight: Value, bias: Value, *, node: NodeView, group: int
) -> Any:
    """A Conv of stride 1 with a channel for each phase of the stride, and then interleaving."""
    window, _ = _transposed_window(node, x, weight)
    need(rank(x) == 4 and window.is_dense)
    (given, made, *_), (batch, channels, *wanted) = sizes(weight), sizes(node)
    (down, across), extra = window.strides, np.mod(np.negative(window.kernel), window.strides)
    kernel = _extended(values(weight), [0, 0], extra.tolist())
    taps = kernel.shape[2] // down, kernel.shape[3] // across
    phases = kernel.reshape(group, given // group, made, taps[0], down, taps[1], across)
    flipped = phases[:, :, :, ::-1, :, ::-1].transpose(0, 2, 4, 6, 1, 3, 5)
    rows, columns = (
        -(-(begin + size) // s)
        for begin, size, s in zip(window.begins, wanted, window.strides, strict=True)
    )
    ends = [
        max(0, count - size)
        for count, size in zip((rows, columns), static(dims(x)[2:]), strict=True)
    ]
    shifts = None if bias is None else np.repeat(values(bias), down * across)
    pads = [taps[0] - 1, taps[1] - 1, *ends]
    y = op.Conv(x, flipped.reshape(-1, given // group, *taps), shifts, group=group, pads=pads)
    rows, columns = y.shape[2:]
    grid = op.Transpose(
        reshaped(op, y, (batch * channels, down, across, rows, columns)), perm=[0, 3, 1, 4, 2]
    )
    y = reshaped(op, grid, (batch, channels, rows * down, columns * across))
    for axis, (begin, size) in enumerate(zip(window.begins, wanted, strict=True), 2):
        y = sliced(op, y, axis, begin, begin + size)
    return y
