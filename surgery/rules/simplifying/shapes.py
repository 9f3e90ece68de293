"""Chains of nodes that only move or relabel elements."""

from typing import Any

import numpy as np

from surgery.editing.building import Builder, Value
from surgery.editing.reshapes import constant_for, constant_shape
from surgery.graph.inspection import NodeView
from surgery.graph.schemas import POINTWISE
from surgery.rules.forms import (
    again,
    dims,
    numbers,
    permutation,
    rank,
    reshaped,
    sizes,
    transposed,
    values,
)
from surgery.rules.rule import need, rule

_BROADCASTING = ("Add", "Sub", "Mul", "Div")


@rule("Reshape")
def reshape_by_constant(op: Any, x: Value, shape: Value, *, node: NodeView, allowzero: int) -> Any:
    """A constant shape in place of one that is computed."""
    need(not shape.is_constant)
    constant = constant_for(x, shape, dims(node), allowzero)
    return None if constant is None else op.Reshape(x, np.array(constant, np.int64))


def _relabelled(op: Any, x: Any) -> Any:
    return op.either(op.Reshape(x), op.Flatten(x), op.Squeeze(x), op.Unsqueeze(x))


@rule(lambda op, x: _relabelled(op, _relabelled(op, x)), keep_shared=True)
def reshapes_merged(op: Any, x: Value, *, node: NodeView, builder: Builder) -> Any:
    """One Reshape for a chain of Reshape, Flatten, Squeeze and Unsqueeze, or none."""
    wanted = dims(node)
    if x.shape is not None and len(wanted) == rank(x) and all(map(x.is_size, wanted, x.shape)):
        return x
    unsaid = None
    if node.op == "Reshape" and not node.parameter("allowzero"):
        old = builder.draft.fact(node._node.reads[-1]).values or ()
        unsaid = old.index(-1) if -1 in old else None
    shape = constant_shape(x, wanted, unsaid)
    return None if shape is None else op.Reshape(x, np.array(shape, np.int64))


@rule(lambda op, x: op.Unsqueeze(op.Unsqueeze(x)))
def unsqueezes_merged(op: Any, x: Value, *, nodes: list[NodeView]) -> Any:
    """One Unsqueeze for two."""
    layout = np.zeros([2] * rank(x))
    for node in nodes:
        layout = np.expand_dims(layout, tuple(numbers(node, "axes")))
    return op.Unsqueeze(x, axes=[axis for axis, size in enumerate(layout.shape) if size == 1])


@rule(lambda op, x, index: op.Unsqueeze(op.Gather(x, index)))
def gather_keeps_its_axis(op: Any, x: Value, index: Value, *, nodes: list[NodeView]) -> Any:
    """Gather by a vector, where an Unsqueeze restores the axis that a scalar index drops."""
    axis = nodes[0].parameter("axis") % rank(x)
    need(not rank(index) and [at % rank(x) for at in numbers(nodes[1], "axes")] == [axis])
    return op.Gather(x, values(index)[None], axis=axis)


@rule(lambda op, x: op.Transpose(op.Transpose(x)), keep_shared=True)
def transposes_merged(op: Any, x: Value, *, nodes: list[NodeView]) -> Any:
    """One Transpose for two, or none if they undo each other."""
    first, second = map(permutation, nodes)
    return transposed(op, x, [first[axis] for axis in second])


@rule("Transpose")
def transpose_as_reshape(op: Any, x: Value, *, node: NodeView) -> Any:
    """Reshape, where only axes of size 1 move."""
    long = [axis for axis in permutation(node) if dims(x)[axis] != 1]
    need(long == sorted(long))
    return reshaped(op, x, sizes(node))


@rule(
    lambda op, x: op.Transpose(
        op.either(*(getattr(op, name)(op.Transpose(x)) for name in sorted(POINTWISE)))
    )
)
def transposes_meet_across_activation(
    op: Any, x: Value, *, nodes: list[NodeView], builder: Builder
) -> Any:
    """Move a Transpose past an element-wise node, to merge with the next."""
    first, middle, last = nodes
    bounds = map(builder.value, middle._node.inputs[1:])
    order = [permutation(first)[axis] for axis in permutation(last)]
    return transposed(op, again(op, middle, x, *bounds), order)


def _between_transposes(op: Any, x: Any, y: Any) -> Any:
    pairs = [(op.Transpose(x), op.Transpose(y)), (op.Transpose(x), y)]
    return op.Transpose(
        op.either(*(getattr(op, name)(*pair) for pair in pairs for name in _BROADCASTING))
    )


@rule(_between_transposes)
def transposes_meet_across_arithmetic(op: Any, x: Value, y: Value, *, nodes: list[NodeView]) -> Any:
    """Move Transposes past arithmetic with each other or a constant, to merge with the next."""
    *firsts, middle, last = nodes
    perm = permutation(firsts[0])
    need(not x.is_constant and all(permutation(node) == perm for node in firsts))
    other: Any = y
    if len(firsts) == 1:
        need(rank(y) <= len(perm))
        other = (
            values(y)
            .reshape([1] * (len(perm) - rank(y)) + list(values(y).shape))
            .transpose(np.argsort(perm))
        )
    return transposed(op, again(op, middle, x, other), [perm[axis] for axis in permutation(last)])


def _broadcast_by_hand(op: Any, x: Any, other: Any) -> Any:
    widened = op.either(op.Expand(x), op.Reshape(x), op.Unsqueeze(x))
    orders = [(widened, other), (other, widened)]
    return op.either(*(getattr(op, name)(*pair) for name in _BROADCASTING for pair in orders))


@rule(_broadcast_by_hand)
def broadcast_left_implicit(op: Any, x: Value, other: Value, *, nodes: list[NodeView]) -> Any:
    """Drop an Expand, or leading axes of size 1, where the arithmetic broadcasts anyway."""
    widening, node = nodes
    if widening.op == "Expand":
        need(list(np.broadcast_shapes(tuple(sizes(x)), tuple(sizes(other)))) == sizes(node))
    else:
        need(
            sizes(widening) == [1] * (rank(widening) - rank(x)) + sizes(x)
            and rank(other) >= rank(widening)
        )
    return again(op, node, *((x, other) if node.inputs[0] == widening.outputs[0] else (other, x)))


@rule(lambda op, x: op.Slice(op.Slice(x)))
def slices_merged(op: Any, x: Value, *, nodes: list[NodeView]) -> Any:
    """One Slice for two on different axes."""
    merged: dict[str, list[int]] = {"starts": [], "ends": [], "axes": [], "steps": []}
    for node in nodes:
        count = len(numbers(node, "starts"))
        usual = {"axes": range(count), "steps": [1] * count}
        for name, own in merged.items():
            own += numbers(node, name) or usual[name]
    need(len({axis % rank(x) for axis in merged["axes"]}) == len(merged["axes"]))
    return op.Slice(
        x, **{**merged, "steps": merged["steps"] if set(merged["steps"]) != {1} else None}
    )


@rule(lambda op, x: op.Reshape(op.Transpose(op.Reshape(x))))
def shuffle_as_depth_to_space(op: Any, x: Value, *, nodes: list[NodeView]) -> Any:
    """DepthToSpace, for the Reshape, Transpose and Reshape that spell it out."""
    need(rank(x) == 4 and rank(nodes[0]) == 6 and x.dtype == "float32")
    (batch, depth, height, width), grid = sizes(x), sizes(nodes[0])
    block = grid[2]
    channels = depth // block**2
    forms = {
        "DCR": ([batch, block, block, channels, height, width], [0, 3, 4, 1, 5, 2]),
        "CRD": ([batch, channels, block, block, height, width], [0, 1, 4, 2, 5, 3]),
    }
    need(sizes(nodes[2]) == [batch, channels, height * block, width * block])
    for mode, form in forms.items():
        if form == (grid, permutation(nodes[1])):
            return op.DepthToSpace(x, blocksize=block, mode=None if mode == "DCR" else mode)
    return None
