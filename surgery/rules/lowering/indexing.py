"""Gather, Slice and Split in each other's forms, and along the axes that targets take."""

import itertools
import math
from typing import Any

import numpy as np

from surgery.editing.building import Value
from surgery.graph.inspection import NodeView
from surgery.rules.forms import (
    MOST_NEW_ELEMENTS,
    around,
    dims,
    joined,
    numbers,
    on_height,
    rank,
    reshaped,
    sizes,
    sliced,
    static,
    swapped,
    values,
)
from surgery.rules.numerics.conditions import (
    finite_input_everywhere,
    finite_inputs,
)
from surgery.rules.rule import float_rule, need, rule
from surgery.rules.windows import subsampled

_MOST_SLICES = 16


def cuts(node: NodeView, x: Value) -> dict[int, range]:
    """Return the indices that a Slice keeps, on each axis where it does not keep all."""
    starts, ends = numbers(node, "starts"), numbers(node, "ends")
    axes = numbers(node, "axes") or range(len(starts))
    found = {}
    for axis, start, end, step in zip(
        axes, starts, ends, numbers(node, "steps") or itertools.repeat(1), strict=False
    ):
        if (start, step) == (0, 1) and end >= (1 << 31) - 1:
            continue
        [size] = static([dims(x)[axis]])
        # Going backwards, onnxruntime clamps far starts and ends otherwise than Python.
        need(step > 0 or (start >= -size and end < (1 << 31) - 1))
        need(kept := range(size)[start:end:step])
        if kept != range(size):
            found[axis % rank(x)] = kept
    return found


def _cut(op: Any, x: Any, axis: int, kept: range) -> Any:
    end = kept[-1] + (1 if kept.step > 0 else -1)
    return sliced(op, x, axis, kept.start, end if end >= 0 else -x.shape[axis] - 1, kept.step)


def _only_cut(node: NodeView, x: Value) -> tuple[int, range]:
    need(len(found := cuts(node, x)) == 1)
    return found.popitem()


@rule("Slice")
def slice_axis_by_axis(op: Any, x: Value, *, node: NodeView) -> Any:
    """One Slice for each axis."""
    need(len(numbers(node, "starts")) > 1)
    for axis, kept in cuts(node, x).items():
        x = _cut(op, x, axis, kept)
    return x


@rule("Slice")
def slice_on_height(op: Any, x: Value, *, node: NodeView) -> Any:
    """Reshape so that the axis is H of [1, C, H, W]."""
    axis, kept = _only_cut(node, x)
    return reshaped(op, _cut(op, on_height(op, x, axis), 2, kept), sizes(node))


@rule("Slice")
def slice_as_gather(op: Any, x: Value, *, node: NodeView) -> Any:
    """Gather, with the indices written out."""
    axis, kept = _only_cut(node, x)
    return op.Gather(x, list(kept), axis=axis)


@float_rule("Slice", provided=[finite_inputs])
def strided_slice_as_pool(op: Any, x: Value, *, node: NodeView) -> Any:
    """Plain Slices for the range, and a pool of one element for the steps."""
    found = cuts(node, x)
    steps = {axis: kept.step for axis, kept in found.items()}
    need(found and min(steps.values()) > 0 and max(steps.values()) > 1)
    in_plane = rank(x) == 4 and all(axis > 1 or step == 1 for axis, step in steps.items())
    need(in_plane or len(found) == 1)
    for axis, kept in found.items():
        reaches_end = kept[-1] + kept.step >= sizes(x)[axis]
        x = sliced(op, x, axis, kept.start, sizes(x)[axis] if reaches_end else kept[-1] + 1)
    if in_plane:
        return subsampled(op, x, [steps.get(2, 1), steps.get(3, 1)])
    [(axis, step)] = steps.items()
    return reshaped(op, subsampled(op, on_height(op, x, axis), [step, 1]), sizes(node))


@rule("Slice")
def strided_slice_as_reshape(op: Any, x: Value, *, node: NodeView) -> Any:
    """Fold the axis into rows as long as the step, and keep one column."""
    axis, kept = _only_cut(node, x)
    outer, length, inner = around(sizes(x), axis)
    need(kept.step > 1 and length % kept.step == 0)
    first, phase = divmod(kept.start, kept.step)
    grid = reshaped(op, x, (1, outer, length // kept.step, kept.step * inner))
    column = sliced(op, grid, 3, phase * inner, (phase + 1) * inner)
    return reshaped(op, sliced(op, column, 2, first, first + len(kept)), sizes(node))


def _spans(split: NodeView, x: Value) -> list[tuple[int, int]]:
    [length], count = static([dims(x)[split.parameter("axis")]]), len(split.outputs)
    parts = numbers(split, "split") or [-(-length // count)] * count
    return list(itertools.pairwise(np.minimum(np.cumsum([0, *parts]), length).tolist()))


@rule("Split")
def split_as_slices(op: Any, x: Value, *, node: NodeView, axis: int) -> Any:
    """One Slice for each part."""
    return [sliced(op, x, axis % rank(x), *span) for span in _spans(node, x)]


@rule(lambda op, x: op.Squeeze(op.either(*op.Split(x, _outputs=4))), keep_shared=True)
def unbinding_on_height(op: Any, x: Value, *, nodes: list[NodeView]) -> Any:
    """A Slice at rank 4, for one part of a Split that is then squeezed, as of Q, K and V."""
    split, squeeze = nodes
    span = _spans(split, x)[split.outputs.index(squeeze.inputs[0])]
    part = sliced(op, on_height(op, x, split.parameter("axis")), 2, *span)
    return reshaped(op, part, sizes(squeeze))


def _positions(x: Value, indices: Value, axis: int) -> list[int]:
    [length], given = static([dims(x)[axis]]), values(indices).ravel()
    need(given.size and np.all((-length <= given) & (given < length)))
    return list((given % length).tolist())


@rule("Gather")
def gather_as_slices(op: Any, x: Value, indices: Value, *, node: NodeView, axis: int) -> Any:
    """A Slice for each run of constant indices."""
    positions = _positions(x, indices, axis)
    runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
    need(len(runs) <= _MOST_SLICES)
    axis %= rank(x)
    taken = joined(op, [sliced(op, x, axis, int(run[0]), int(run[-1]) + 1) for run in runs], axis)
    if all(isinstance(dim, int) for dim in dims(node)):
        return reshaped(op, taken, sizes(node))
    need(rank(indices) <= 1)
    return taken if rank(indices) else op.Squeeze(taken, axes=[axis])


@rule("Gather")
def gather_of_rows(op: Any, x: Value, indices: Value, *, node: NodeView, axis: int) -> Any:
    """Gather rows of a matrix, by a vector of indices."""
    need((rank(x), axis % rank(x), rank(indices)) != (2, 0, 1))
    (outer, length, inner), count = around(sizes(x), axis), math.prod(sizes(indices))
    if outer > 1:
        x = swapped(op, reshaped(op, x, (outer, length, inner)), 0, 1)
    rows = op.Gather(
        reshaped(op, x, (length, outer * inner)), reshaped(op, indices, [count]), axis=0
    )
    if outer > 1:
        rows = swapped(op, reshaped(op, rows, (count, outer, inner)), 0, 1)
    return reshaped(op, rows, sizes(node))


@float_rule("Gather", provided=[finite_input_everywhere])
def gather_as_matmul(op: Any, x: Value, indices: Value, *, node: NodeView, axis: int) -> Any:
    """A product with a matrix of zeros and ones, for constant indices."""
    positions, length = _positions(x, indices, axis), sizes(x)[axis]
    need(length * len(positions) <= MOST_NEW_ELEMENTS)
    picks = (np.arange(length)[:, None] == positions).astype(float)
    return reshaped(op, swapped(op, swapped(op, x, axis, -1) @ picks, axis, -1), sizes(node))


@rule("GatherND")
def gathernd_as_gather(op: Any, x: Value, indices: Value, *, node: NodeView) -> Any:
    """Gather, where the indices are constant or address one axis."""
    need(not node.parameter("batch_dims"))
    *shape, depth = sizes(indices)
    if depth == 1:
        return op.Gather(x, reshaped(op, indices, shape), axis=0)
    leading = sizes(x)[:depth]
    flat = np.ravel_multi_index(tuple(values(indices).reshape(-1, depth).T), leading, mode="wrap")
    rows = op.Gather(reshaped(op, x, around(sizes(x), 0, depth)[1:]), flat, axis=0)
    return reshaped(op, rows, sizes(node))


def _repeated_indices(op: Any, x: Any, indices: Any, amounts: Any) -> Any:
    return op.GatherElements(x, op.either(op.Expand(indices, amounts), op.Tile(indices, amounts)))


@rule(_repeated_indices)
def gather_elements_as_gather(
    op: Any, x: Value, indices: Value, *, node: NodeView, axis: int
) -> Any:
    """Gather, where one vector of indices is repeated along all other axes."""
    axis %= rank(x)
    count = sizes(node)[axis]
    need(
        [1] * (rank(x) - rank(indices)) + sizes(indices)
        == [count if at == axis else 1 for at in range(rank(x))]
    )
    return (
        op.Gather(x, reshaped(op, indices, [count]), axis=axis) if _covers(x, node, axis) else None
    )


def _covers(x: Value, node: NodeView, axis: int) -> bool:
    return bool(np.array_equal(np.delete(sizes(x), axis), np.delete(sizes(node), axis)))
