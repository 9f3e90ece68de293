"""Reductions as pools or products, and operators that work along an axis moved to another."""

import math
from typing import Any

import numpy as np

from surgery.editing.building import Value
from surgery.editing.sites import Site
from surgery.graph.inspection import NodeView
from surgery.graph.structure import Graph
from surgery.rules.forms import (
    MOST_NEW_ELEMENTS,
    again,
    around,
    dims,
    numbers,
    on_height,
    rank,
    reshaped,
    sizes,
    sliced,
    static,
    swapped,
    transposed,
)
from surgery.rules.numerics.conditions import (
    finite_input_to_max,
    finite_inputs,
    no_nan_to_rank,
    zeros_unneeded,
)
from surgery.rules.rule import float_rule, need, rule

_SEPARABLE = ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin")


def _axes(node: NodeView, x: Value) -> list[int]:
    given = numbers(node, "axes")
    need(rank(x) and (given or not node.parameter("noop_with_empty_axes")))
    return sorted({axis % rank(x) for axis in given or range(rank(x))})


def _rows(op: Any, x: Value, axes: list[int]) -> Any:
    """Return a matrix with one row for each element of the result."""
    others = [axis for axis in range(rank(x)) if axis not in axes]
    length = math.prod(sizes(x)[axis] for axis in axes)
    moved = transposed(op, x, [*others, *axes])
    return reshaped(op, moved, (math.prod(sizes(x)) // length, length))


@float_rule("ReduceMean", "ReduceMax", provided=[finite_input_to_max])
def reduce_as_global_pool(op: Any, x: Value, *, node: NodeView) -> Any:
    """GlobalAveragePool or GlobalMaxPool."""
    axes = _axes(node, x)
    pool = op.GlobalAveragePool if node.op == "ReduceMean" else op.GlobalMaxPool
    if rank(x) == 4 and axes == [2, 3]:
        need(isinstance(dims(x)[1], int))  # A pool takes no tensor without channels.
        return pool(x) if node.parameter("keepdims") else op.Flatten(pool(x))
    rows = _rows(op, x, axes)
    return reshaped(op, pool(reshaped(op, rows, (1, rows.shape[0], 1, rows.shape[1]))), sizes(node))


@float_rule("ReduceMean", "ReduceSum")
def reduce_as_matmul(op: Any, x: Value, *, node: NodeView) -> Any:
    """A product with a column of ones, or of 1/n."""
    rows = _rows(op, x, _axes(node, x))
    length = rows.shape[1]
    need(length <= (MOST_NEW_ELEMENTS if x.dtype == "float32" else 1 << 14))
    column = np.full((length, 1), 1 / length if node.op == "ReduceMean" else 1.0)
    return reshaped(op, rows @ column, sizes(node))


@float_rule("ReduceSum")
def sum_as_mean(op: Any, x: Value, *, node: NodeView, keepdims: int) -> Any:
    """The mean, times the number of elements."""
    axes = _axes(node, x)
    count = math.prod(static(dims(x)[axis] for axis in axes))
    return op.ReduceMean(x, axes=axes, keepdims=keepdims) * count


@float_rule("ReduceMin", provided=[no_nan_to_rank])
def min_as_max(op: Any, x: Value, *, node: NodeView, keepdims: int) -> Any:
    """-ReduceMax(-x)."""
    return op.ReduceMax(x * -1, axes=_axes(node, x), keepdims=keepdims) * -1


@float_rule(*_SEPARABLE, provided=[no_nan_to_rank])
def reduce_axis_by_axis(op: Any, x: Value, *, node: NodeView, keepdims: int) -> Any:
    """One reduction for each axis."""
    need(len(axes := _axes(node, x)) > 1)
    for axis in reversed(axes):
        x = getattr(op, node.op)(x, axes=[axis], keepdims=keepdims)
    return x


@rule(*_SEPARABLE, provided=[no_nan_to_rank])
def reduce_on_height(op: Any, x: Value, *, node: NodeView) -> Any:
    """Reshape so that adjacent axes become H of [1, C, H, W]."""
    axes = _axes(node, x)
    need(axes[-1] - axes[0] == len(axes) - 1)
    planes = reshaped(op, x, (1, *around(sizes(x), axes[0], len(axes))))
    need(planes is not x or axes != [2] or not node.parameter("keepdims"))
    return reshaped(op, getattr(op, node.op)(planes, axes=[2], keepdims=1), sizes(node))


@float_rule("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
def reduce_as_sum(op: Any, x: Value, *, node: NodeView, keepdims: int) -> Any:
    """ReduceSum, between element-wise nodes."""
    need(x.dtype == "float32")  # Squares overflow float16 long before their root does.
    terms = op.Abs(x) if node.op == "ReduceL1" else x if node.op == "ReduceLogSum" else x * x
    total = op.ReduceSum(terms, axes=_axes(node, x), keepdims=keepdims)
    last = {"ReduceL2": op.Sqrt, "ReduceLogSum": op.Log}.get(node.op)
    return last(total) if last else total


@float_rule("CumSum", provided=[finite_inputs])
def cumsum_as_matmul(op: Any, x: Value, *, node: NodeView, exclusive: int, reverse: int) -> Any:
    """A product with a triangle of ones."""
    [axis] = numbers(node, "axis")
    [length] = static([dims(x)[axis]])
    need(length**2 <= MOST_NEW_ELEMENTS)
    triangle = np.triu(np.ones((length, length)), exclusive)
    product = swapped(op, x, axis, -1) @ (triangle.T if reverse else triangle)
    return swapped(op, product, axis, -1)


def _softmax_axes(node: NodeView, x: Value) -> tuple[int, int]:
    """Return the first axis and how many there are. Before opset 13, all later ones count too."""
    axis = node.parameter("axis") % rank(x)
    return axis, 1 if node.opset >= 13 else rank(x) - axis


@float_rule("Softmax", "LogSoftmax")
def softmax_on_last_axis(op: Any, x: Value, *, node: NodeView) -> Any:
    """Transpose the axis to the end, and back."""
    axis, count = _softmax_axes(node, x)
    need(count == 1 and axis < rank(x) - 1)
    return swapped(op, again(op, node, swapped(op, x, axis, -1), axis=rank(x) - 1), axis, -1)


@float_rule("Softmax", "LogSoftmax")
def softmax_on_rows(op: Any, x: Value, *, node: NodeView) -> Any:
    """Reshape to [1, rows, n], whatever the batch size, rank and number of channels."""
    outer, length, inner = around(sizes(x), *_softmax_axes(node, x))
    need(inner == 1 and sizes(x) != [1, outer, length])
    return reshaped(op, again(op, node, reshaped(op, x, (1, outer, length)), axis=2), sizes(x))


def _log_near_zero_unneeded(graph: Graph, site: Site) -> None:
    """The Log of a sum that is nearly 1 has few digits. Exp and Div keep small values."""
    if site.root.op == "LogSoftmax":
        zeros_unneeded(graph, site)


@float_rule("Softmax", "LogSoftmax", provided=[_log_near_zero_unneeded])
def softmax_as_exp(op: Any, x: Value, *, node: NodeView) -> Any:
    """Subtract the largest, then Exp, ReduceSum, and Div or Log."""
    axis, count = _softmax_axes(node, x)
    axes = list(range(axis, axis + count))
    shifted = x - op.ReduceMax(x, axes=axes)
    total = op.ReduceSum(powers := op.Exp(shifted), axes=axes)
    return powers / total if node.op == "Softmax" else shifted - op.Log(total)


@rule("ArgMax", "ArgMin", provided=[no_nan_to_rank])
def argmax_on_channels(op: Any, x: Value, *, node: NodeView, axis: int, keepdims: int) -> Any:
    """Reshape so that the axis is C of [N, C, H, W], and keep that axis."""
    need((rank(x), axis % rank(x), keepdims) != (4, 1, 1))
    in_place = rank(x) == 4 and axis % 4 == 1
    planes = x if in_place else reshaped(op, x, (*around(sizes(x), axis), 1))
    return reshaped(op, again(op, node, planes, axis=1, keepdims=1), sizes(node))


@rule("ArgMax", "ArgMin", provided=[no_nan_to_rank])
def argmax_of_first(op: Any, x: Value, *, node: NodeView, axis: int) -> Any:
    """For select_last_index, find the first in the reversed tensor."""
    need(node.parameter("select_last_index"))
    [length] = static([dims(x)[axis]])
    backwards = sliced(op, x, axis, length - 1, -length - 1, -1)
    return length - 1 - again(op, node, backwards, select_last_index=None)


@float_rule("ArgMin", provided=[no_nan_to_rank])
def argmin_as_argmax(op: Any, x: Value, *, node: NodeView) -> Any:
    """ArgMax(-x)."""
    return op.ArgMax(x * -1, **node.attrs)


@rule("TopK", provided=[no_nan_to_rank])
def topk_on_height(op: Any, x: Value, *, node: NodeView, axis: int) -> Any:
    """Reshape so that the axis is H of [1, C, H, W]."""
    [count] = numbers(node, "K")
    results = again(op, node, on_height(op, x, axis), axis=2, k=count)
    return [reshaped(op, result, sizes(node)) for result in results]
