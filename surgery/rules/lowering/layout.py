"""Reshapes and Transposes, and ranks above a target's limit."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from surgery.editing.building import Value
from surgery.graph.inspection import NodeView
from surgery.graph.schemas import POINTWISE
from surgery.rules.forms import (
    MOST_NEW_ELEMENTS,
    again,
    dims,
    permutation,
    rank,
    reshaped,
    sizes,
    static,
    transposed,
)
from surgery.rules.lowering.arithmetic import BINARY
from surgery.rules.numerics.conditions import (
    finite_inputs,
)
from surgery.rules.rule import float_rule, need, rule


@rule("Squeeze", "Unsqueeze", "Flatten")
def squeeze_as_reshape(op: Any, x: Value, *, node: NodeView) -> Any:
    """Reshape."""
    return reshaped(op, x, sizes(node))


@rule("Reshape")
def reshape_without_allowzero(op: Any, x: Value, shape: Value, *, allowzero: int) -> Any:
    """Drop allowzero, where no size is zero."""
    need(allowzero and shape.constant is not None and np.all(shape.constant))
    return op.Reshape(x, shape)


def _merged(shape: Sequence[int], perm: Sequence[int]) -> tuple[list[int], list[int]]:
    """Drop axes of size 1, and merge those that stay adjacent. Return the new shape and perm."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in perm if axis in long):
        if runs and long.index(axis) == long.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    in_order = sorted(runs)
    return [math.prod(shape[axis] for axis in run) for run in in_order], [
        *map(in_order.index, runs)
    ]


@rule("Transpose")
def transpose_at_rank_4(op: Any, x: Value, *, node: NodeView) -> Any:
    """Merge the axes that stay adjacent, and transpose at rank 4, in steps if more remain."""
    shape, perm = _merged(sizes(x), permutation(node))
    need(len(perm) > 3 or rank(x) > 4 or permutation(node)[:1] != [0])
    need(rank(x) > 3)
    if len(perm) <= 3:
        spare = 4 - len(perm)
        steps = [([1] * spare + shape, [*range(spare), *(axis + spare for axis in perm)])]
    else:
        steps, order = [], list(range(len(perm)))
        for place, axis in enumerate(perm):
            if (at := order.index(axis)) > place:
                parts = order[:place], order[place:at], [axis], order[at + 1 :]
                steps.append(([math.prod(shape[a] for a in part) for part in parts], [0, 2, 1, 3]))
                order.insert(place, order.pop(at))
    for step_shape, step_perm in steps:
        x = transposed(op, reshaped(op, x, step_shape), step_perm)
    return reshaped(op, x, sizes(node))


@rule(*BINARY, "Where", *sorted(POINTWISE))
def elementwise_at_low_rank(op: Any, *inputs: Value, node: NodeView) -> Any:
    """Merge the adjacent axes that broadcast alike, where the rank is over 4."""
    need(rank(node) > 4)
    whole = sizes(node)
    shapes = [
        None if x is None or not rank(x) else [1] * (len(whole) - rank(x)) + sizes(x)
        for x in inputs
    ]
    long = [axis for axis, size in enumerate(whole) if size > 1]
    alike = itertools.groupby(long, lambda axis: [shape[axis] > 1 for shape in shapes if shape])
    groups = [list(axes) for _, axes in alike]
    need(len(groups) <= 4)
    merged = (
        reshaped(
            op,
            x,
            [1] * (4 - len(groups))
            + [math.prod(shape[axis] for axis in group) for group in groups],
        )
        if shape
        else x
        for x, shape in zip(inputs, shapes, strict=True)
    )
    return reshaped(op, again(op, node, *merged), whole)


@rule("DepthToSpace")
def depth_to_space_as_transpose(
    op: Any, x: Value, *, node: NodeView, blocksize: int, mode: str
) -> Any:
    """Reshape, Transpose and Reshape."""
    (batch, _, *plane), channels, block = sizes(x), sizes(node)[1], [blocksize] * 2
    if mode == "CRD":
        shape, perm = [batch, channels, *block, *plane], [0, 1, 4, 2, 5, 3]
    else:
        shape, perm = [batch, *block, channels, *plane], [0, 3, 4, 1, 5, 2]
    return reshaped(op, op.Transpose(reshaped(op, x, shape), perm=perm), sizes(node))


@rule("SpaceToDepth")
def space_to_depth_as_transpose(
    op: Any, x: Value, *, node: NodeView, blocksize: int, mode: str
) -> Any:
    """Reshape, Transpose and Reshape."""
    need(mode != "CRD")
    batch, _, rows, columns = sizes(node)
    grid = reshaped(op, x, (batch, sizes(x)[1], rows, blocksize, columns, blocksize))
    return reshaped(op, op.Transpose(grid, perm=[0, 3, 5, 1, 2, 4]), sizes(node))


def _shuffle(depth: int, block: int, mode: str) -> Any:
    """Return a kernel that takes each of `depth` channels to its channel and place in a block."""
    need(depth**2 <= MOST_NEW_ELEMENTS)
    if mode == "CRD":
        return np.eye(depth).reshape(depth, -1, block, block)
    return np.eye(depth).reshape(depth, block, block, -1).transpose(0, 3, 1, 2)


@float_rule("DepthToSpace", provided=[finite_inputs])
def depth_to_space_as_deconv(op: Any, x: Value, *, blocksize: int, mode: str) -> Any:
    """ConvTranspose with a kernel of zeros and ones."""
    kernel = _shuffle(static(dims(x)[1:2])[0], blocksize, mode)
    return op.ConvTranspose(x, kernel, strides=[blocksize] * 2)


@float_rule("DepthToSpace", provided=[finite_inputs])
def depth_to_space_after_conv(op: Any, x: Value, *, blocksize: int, mode: str) -> Any:
    """A 1x1 Conv that sorts the channels, so that the mode can be DCR."""
    need(mode == "CRD")
    [depth] = static(dims(x)[1:2])
    kernel = _shuffle(depth, blocksize, mode).transpose(2, 3, 1, 0).reshape(depth, depth, 1, 1)
    return op.DepthToSpace(op.Conv(x, kernel), blocksize=blocksize)


@float_rule("SpaceToDepth", provided=[finite_inputs])
def space_to_depth_as_conv(op: Any, x: Value, *, blocksize: int, mode: str) -> Any:
    """Conv with a kernel of zeros and ones."""
    kernel = _shuffle(static(dims(x)[1:2])[0] * blocksize**2, blocksize, mode)
    return op.Conv(x, kernel, strides=[blocksize] * 2)
