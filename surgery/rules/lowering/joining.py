"""Concat, and the operators that repeat or pad, which Concat can stand in for."""

import functools
import math
from typing import Any

import numpy as np

from surgery.editing.building import Value
from surgery.graph.inspection import NodeView
from surgery.rules.forms import (
    MOST_NEW_ELEMENTS,
    dims,
    joined,
    numbers,
    on_height,
    rank,
    reshaped,
    sizes,
    sliced,
    static,
    values,
)
from surgery.rules.rule import float_rule, need, rule

_MOST_COPIES = 8
_MOST_BORDER = 16


@rule("Concat")
def concat_on_height(op: Any, *inputs: Value, node: NodeView, axis: int) -> Any:
    """Reshape so that the axis is H of [1, C, H, W]."""
    return reshaped(op, op.Concat(*(on_height(op, x, axis) for x in inputs), axis=2), sizes(node))


@rule("Concat")
def concat_in_pairs(op: Any, *inputs: Value, axis: int) -> Any:
    """A chain of Concats with two inputs each."""
    need(2 < len(inputs) <= 2 * _MOST_COPIES)
    return functools.reduce(lambda left, right: op.Concat(left, right, axis=axis), inputs)


def _repeated(op: Any, x: Any, counts: list[int]) -> Any:
    """Many copies are made by doubling, so that no Concat has many inputs."""

    def along(axis: int, count: int) -> Any:
        if count <= _MOST_COPIES:
            return joined(op, [x] * count, axis)
        return op.Concat(*[along(axis, count // 2)] * 2, *[x] * (count % 2), axis=axis)

    need(min(counts, default=1) > 0)
    for axis, count in reversed(list(enumerate(counts))):
        x = along(axis, count)
    return x


@rule("Tile")
def tile_as_concat(op: Any, x: Value, repeats: Value) -> Any:
    """Concat of copies."""
    return _repeated(op, x, values(repeats).tolist())


@rule("Tile")
def tile_as_expand(op: Any, x: Value, repeats: Value) -> Any:
    """Expand, where only axes of size 1 are repeated."""
    need(
        all(
            count == 1 or (dim == 1 and count)
            for dim, count in zip(dims(x), values(repeats), strict=True)
        )
    )
    return op.Expand(x, repeats)


def _aligned(x: Value, node: NodeView) -> tuple[list[int], list[int]]:
    """Return the shape of an Expand's input at the rank of its result, and the repeats."""
    shape = [1] * (rank(node) - rank(x)) + sizes(x)
    return shape, [whole // part for whole, part in zip(sizes(node), shape, strict=True)]


@rule("Expand")
def expand_as_concat(op: Any, x: Value, *, node: NodeView) -> Any:
    """Concat of copies."""
    shape, counts = _aligned(x, node)
    return _repeated(op, reshaped(op, x, shape), counts)


@float_rule("Expand")
def expand_as_mul(op: Any, x: Value, *, node: NodeView) -> Any:
    """A Mul by ones, which broadcasts."""
    _, counts = _aligned(x, node)
    need(math.prod(counts) <= MOST_NEW_ELEMENTS)
    return x * np.ones(counts)


def padding(node: NodeView, x: Value) -> list[tuple[int, int]]:
    """Return what a Pad adds before and after each axis. It must not crop."""
    pads = numbers(node, "pads")
    axes = [axis % rank(x) for axis in numbers(node, "axes") or range(rank(x))]
    need(min(pads, default=0) >= 0)
    given = dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True))
    return [given.get(axis, (0, 0)) for axis in range(rank(x))]


def pad_value(node: NodeView) -> Any:
    """Return the number that a Pad fills in, or None if it copies from the data."""
    filled = node.parameter("mode") == "constant"
    return (numbers(node, "constant_value") or [0])[0] if filled else None


def _border(op: Any, x: Value, axis: int, sources: list[int]) -> list[Any]:
    """A wide border, as of a sound, is gathered from a Slice. Other rules can lower that."""
    if len(sources) > _MOST_BORDER:
        near = sliced(op, x, axis, first := min(sources), max(sources) + 1)
        return [op.Gather(near, [at - first for at in sources], axis=axis)]
    lines = {at: sliced(op, x, axis, at, at + 1) for at in dict.fromkeys(sources)}
    return [lines[at] for at in sources]


@rule("Pad")
def pad_as_concat(op: Any, x: Value, *, node: NodeView, mode: str) -> Any:
    """Concat with constant blocks, or with Slices of the border."""
    for axis, (before, after) in enumerate(padding(node, x)):
        if not before + after:
            continue
        [length] = static([dims(x)[axis]])
        if mode == "constant":
            shapes = ([*sizes(x)[:axis], count, *sizes(x)[axis + 1 :]] for count in (before, after))
            need(math.prod(sizes(x)) // length * (before + after) <= MOST_NEW_ELEMENTS // 16)
            sides = [[np.full(shape, pad_value(node))] if shape[axis] else [] for shape in shapes]
        else:
            need(max(before, after) <= length - (mode == "reflect"))
            sources = np.pad(np.arange(length), (before, after), mode).tolist()  # type: ignore[call-overload]
            border = sources[:before], sources[before + length :]
            sides = [_border(op, x, axis, side) for side in border]
        x = op.Concat(*sides[0], x, *sides[1], axis=axis)
    return x


@rule("Pad")
def pad_on_height(op: Any, x: Value, *, node: NodeView, mode: str) -> Any:
    """For each padded axis, reshape so that it is H of [1, C, H, W]."""
    padded = [(axis, pads) for axis, pads in enumerate(padding(node, x)) if any(pads)]
    need(any(axis < rank(x) - 2 for axis, _ in padded) or rank(x) > 4)
    for axis, (before, after) in padded:
        shape = sizes(x)
        shape[axis] += before + after
        pads = [0, 0, before, 0, 0, 0, after, 0]
        planes = op.Pad(
            on_height(op, x, axis), pads=pads, mode=mode, constant_value=pad_value(node) or None
        )
        x = reshaped(op, planes, shape)
    return x


@float_rule("Pad")
def pad_value_as_add(op: Any, x: Value, *, node: NodeView) -> Any:
    """Pad with zeros, and add a constant frame."""
    pads = padding(node, x)
    need(pad_value(node))
    inside = np.zeros(
        static(dim if any(own) else 1 for dim, own in zip(dims(x), pads, strict=True))
    )
    need(inside.size <= MOST_NEW_ELEMENTS)
    frame = np.pad(inside, pads, constant_values=pad_value(node))
    return op.Pad(x, pads=np.transpose(pads).ravel()) + frame
