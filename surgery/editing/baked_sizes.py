"""Finds a node in which an exporter wrote out a size that has changed, and that runs all the same.

Most such nodes break, and a commit refuses them. These give a wrong result without a word.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from surgery.graph.analysis import Analysis
from surgery.graph.index import Index
from surgery.graph.structure import Node
from surgery.graph.types import shape_text
from surgery.graph.walking import upstream

Sizes = tuple[int, ...]


class Resizing(NamedTuple):
    """A tensor's shape at the old input sizes and at the new."""

    old: Sizes
    new: Sizes

    @property
    def changed(self) -> list[int]:
        return [at for at, size in enumerate(self.old) if size != self.new[at]]


def baked_size(index: Index, before: Analysis, after: Analysis) -> str:
    """Say which node is the first to hold on to an old size, and how. Empty if none does."""
    changed_sizes: set[int] = set()
    for node in index.nodes.values():
        data, result = (_resizing(before, after, node, side) for side in ("reads", "writes"))
        if data is None or not data.changed:
            continue
        changed_sizes.update(data.old[axis] for axis in data.changed)
        settings = [after.fact(tensor) for tensor in node.reads[1:]]
        is_written_out = settings == [before.fact(tensor) for tensor in node.reads[1:]]
        is_written_out &= all(
            fact.is_constant or tensor in index.fixed
            for fact, tensor in zip(settings, node.reads[1:], strict=True)
        )
        if result and is_written_out and _holds_on(index, after, node, data, result, changed_sizes):
            old, new = (
                f"{shape_text(a)} into {shape_text(b)}" for a, b in zip(data, result, strict=True)
            )
            return (
                f"{node.label} has the old size written into it: it turned {old}, and would "
                f"turn {new}."
            )
    return ""


def _resizing(before: Analysis, after: Analysis, node: Node, side: str) -> Resizing | None:
    tensor = next(iter(getattr(node, side)), None)
    old, new = before.type(tensor).sizes, after.type(tensor).sizes
    return Resizing(old, new) if old and new and len(old) == len(new) else None


def _holds_on(
    index: Index, facts: Analysis, node: Node, data: Resizing, result: Resizing, changed: set[int]
) -> bool:
    if node.kind == "Reshape":
        return _regroups(data, result) or _splits_by_old_size(data, result, changed)
    if node.kind == "Gather":
        axis, indices = node.get("axis", 0) % len(data.old), facts.type(node.reads[1])
        covered_all = indices.shape != () and (indices.elements or 0) >= data.old[axis]
        return axis in data.changed and covered_all
    if len(data.old) != len(result.old):
        return False
    stuck = [axis for axis in data.changed if axis not in result.changed]
    if node.kind == "Resize":  # Ahead of all layers, it is meant to take any size to one.
        return bool(stuck) and any(n.op == "Conv" for n in upstream(index, node.reads[:1]))
    if node.kind == "Slice":
        ends = node.get("ends") or facts.fact(node.reads[2]).values or ()
        return any(data.old[axis] in ends for axis in stuck)
    if node.kind in ("AveragePool", "MaxPool"):  # A global or adaptive pool, written out.
        kernel = (0, 0, *node.get("kernel_shape", ()), *[0] * len(data.old))
        return any(kernel[at] == data.old[at] > 1 == result.old[at] for at in data.changed)
    return False


def _regroups(data: Resizing, result: Resizing) -> bool:
    """Say whether a boundary between axes that both sides had is no longer shared."""
    sources, results = _boundaries(data), _boundaries(result)
    for before in sources.keys() & results.keys():
        source, made = sources[before], results[before]
        # An axis of size 1 that has grown may merge into the next, unless that leaves a batch of 1.
        may_merge = len(made) == 1 or (before > 1 and made[0] == made[-1])
        if source[-1] != made[-1] and not (may_merge and source[0] == made[0]):
            return True
    return False


def _boundaries(shape: Resizing) -> dict[int, list[int]]:
    """Map the old number of elements ahead of each boundary to the new numbers there."""
    found: dict[int, list[int]] = {}
    for old, new in zip(_running_products(shape.old), _running_products(shape.new), strict=True):
        found.setdefault(old, []).append(new)
    return found


def _running_products(sizes: Sequence[int]) -> list[int]:
    return list(itertools.accumulate(sizes, operator.mul, initial=1))


def _splits_by_old_size(data: Resizing, result: Resizing, changed: set[int]) -> bool:
    """Tokens that go back into rows of the old width fill any -1 beside it."""
    kept = [size for axis, size in enumerate(data.old) if axis not in data.changed]
    fixed = [size for axis, size in enumerate(result.old) if axis not in result.changed]
    return any(
        size in changed and all(other % size for other in kept) for size in fixed if size > 1
    )
