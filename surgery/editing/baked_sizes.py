"""Finds a node in which an exporter wrote out a size that has changed, and that runs all the same.

Most such nodes break, and a commit refuses them. These give a wrong result without a word.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from surgery.graph.analysis import Analysis
from surgery.graph.index import Index
from surgery.graph.structure import Node, Tensor
from surgery.graph.types import shape_text
from surgery.graph.walking import upstream

Sizes = tuple[int, ...]
_TO_THE_END = (1 << 31) - 1
_LEAST_ADAPTIVE_KERNEL = 5


class Resizing(NamedTuple):
    """A tensor's shape at the old input sizes and at the new."""

    old: Sizes
    new: Sizes

    @property
    def changed(self) -> list[int]:
        return [at for at, size in enumerate(self.old) if size != self.new[at]]


def baked_size(index: Index, before: Analysis, after: Analysis) -> str:
    """Say which node is the first to hold on to an old size, and how. Empty if none does."""
    changed: set[tuple[int, int]] = set()  # Axes, counted from the last, with their old sizes.
    for node in filter(lambda node: node.reads and node.writes, index.nodes.values()):
        data, result = (_resizing(before, after, t) for t in (node.reads[0], node.writes[0]))
        if data is None or result is None:
            continue
        changed.update((axis - len(data.old), data.old[axis]) for axis in data.changed)
        is_written_out = all(
            after.fact(t) == before.fact(t) and (after.fact(t).is_constant or t in index.fixed)
            for t in node.reads[1:]
        )
        if is_written_out and _holds_on(index, after, node, data, result, changed):
            return (
                f"{node.label} has the old size written into it: it turned {shape_text(data.old)} "
                f"into {shape_text(result.old)}, and would turn {shape_text(data.new)} into "
                f"{shape_text(result.new)}."
            )
    return ""


def _resizing(before: Analysis, after: Analysis, tensor: Tensor) -> Resizing | None:
    old, new = before.type(tensor).sizes, after.type(tensor).sizes
    is_known = old is not None and new is not None and len(old) == len(new)
    return Resizing(old or (), new or ()) if is_known else None


def _holds_on(
    index: Index,
    facts: Analysis,
    node: Node,
    data: Resizing,
    result: Resizing,
    changed: set[tuple[int, int]],
) -> bool:
    if node.kind in ("Expand", "Tile"):
        aligned = (1,) * len(result.old) + data.old
        grown = (at for at in range(-len(result.old), 0) if aligned[at] == 1)
        return any(
            (at, result.old[at]) in changed and result.new[at] == result.old[at] > 1 for at in grown
        )
    if not data.changed:
        return False
    if node.kind == "Reshape":
        sizes = {size for _, size in changed}
        return _regroups(data, result) or _splits_by_old_size(data, result, sizes)
    if node.kind == "Gather":
        return _gathers_by_old_size(facts, node, data)
    if node.kind == "Slice":
        return _slices_by_old_size(facts, node, data)
    if node.kind in ("Pad", "Conv"):
        return _pads_to_a_multiple(facts, node, data)
    if len(data.old) != len(result.old):
        return False
    stuck = [axis for axis in data.changed if axis not in result.changed]
    if node.kind == "Resize":  # Ahead of all layers, it is meant to take any size to one.
        return bool(stuck) and any(n.op == "Conv" for n in upstream(index, node.reads[:1]))
    if node.kind == "GridSample":
        return any(data.old[axis] == result.old[axis] for axis in stuck)
    if node.kind in ("AveragePool", "MaxPool"):
        return any(_is_adaptive(node, data.old[at], at - 2) for at in data.changed if at > 1)
    return False


def _is_far(position: int, size: int) -> bool:
    """A position in the second half was most likely worked out from the size."""
    return max(2, size // 2) <= position < _TO_THE_END


def _gathers_by_old_size(facts: Analysis, node: Node, data: Resizing) -> bool:
    axis, indices = node.get("axis", 0) % len(data.old), facts.fact(node.reads[1])
    covered_all = indices.type.shape != () and (indices.type.elements or 0) >= data.old[axis]
    is_far = any(_is_far(position, data.old[axis]) for position in indices.values or ())
    return axis in data.changed and (covered_all or is_far)


def _slices_by_old_size(facts: Analysis, node: Node, data: Resizing) -> bool:
    starts, ends, axes = (
        _setting(facts, node, name, at) for at, name in enumerate(("starts", "ends", "axes"), 1)
    )
    for axis, start, end in zip(axes or itertools.count(), starts, ends, strict=False):
        old, new = data.old[axis], data.new[axis]
        keeps_all = start == 0 and end >= max(old, new)
        if (
            old != new
            and not keeps_all
            and (end == old or _is_far(start, old) or _is_far(end, old))
        ):
            return True
    return False


def _setting(facts: Analysis, node: Node, name: str, position: int) -> Sequence[int]:
    """Return what older opsets have as an attribute, and newer ones as an input."""
    tensor = node.inputs[position] if position < len(node.inputs) else None
    return (facts.fact(tensor).values if tensor else node.get(name)) or ()


def _pads_to_a_multiple(facts: Analysis, node: Node, data: Resizing) -> bool:
    """Padding for a kernel is about even, and a causal one comes first."""
    pads = node.get("pads", ()) if node.op == "Conv" else _setting(facts, node, "pads", 1)
    begins, ends = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    from_last = (axis - len(data.old) for axis in data.changed)
    return any(ends[axis] > begins[axis] + 1 for axis in from_last if -axis <= len(ends))


def _is_adaptive(pool: Node, size: int, axis: int) -> bool:
    """Exporters write a pool to a fixed size as a large kernel that moves by its own width."""
    kernel, stride = pool.get("kernel_shape")[axis], (pool.get("strides") or [1] * 3)[axis]
    return bool(kernel == size > 1 or (kernel == stride >= _LEAST_ADAPTIVE_KERNEL))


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
