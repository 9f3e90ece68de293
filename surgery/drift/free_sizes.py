"""Makes a sample of other sizes from the given ones, for a model whose sizes are free.

Mixing the rows of a batch, or swapping height and width, does no harm to one square picture.
"""

import itertools
import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from surgery.drift.aligning import Sampled, paired_feeds
from surgery.drift.running import Comparison
from surgery.graph.structure import Port
from surgery.graph.types import Array, shape_text
from surgery.runtime.samples import Samples
from surgery.wording import listed

_STRIDE = 32  # Networks that halve a picture five times need multiples of this.
_LARGE = 256
Sizes = dict[Hashable, int]


class Resized(NamedTuple):
    """One sample, and its shapes in words. `changes_all` says if every free size is another."""

    sampled: Sampled
    shapes: str
    changes_all: bool


def resized_samples(comparison: Comparison) -> Iterator[Resized]:
    """Yield the boldest change first. A model may allow fewer sizes than its file declares."""
    ports = comparison.edited.graph.main.feeds
    if not any(info.type.shape and info.type.sizes is None for _, info in ports):
        return
    runs = paired_feeds(
        comparison.baseline, comparison.edited, comparison.sampled, comparison.baseline_sampled
    )
    feeds = [paired.after for paired, _ in itertools.islice(runs, 2)]
    first = feeds[0]
    second = feeds[1] if len(feeds) > 1 else {key: _varied(x) for key, x in first.items()}
    dims = {port: _free_dims(port, first[port.tensor.id]) for port in ports}
    present = {
        dim: first[port.tensor.id].shape[axis] for port in ports for axis, dim in dims[port].items()
    }
    for sizes in _other_sizes(present):
        feed = {
            port.tensor.name: _resized(
                first[port.tensor.id],
                second[port.tensor.id],
                {axis: sizes[dim] for axis, dim in dims[port].items() if dim in sizes},
            )
            for port in ports
        }
        changed = [port.tensor.name for port in ports if sizes.keys() & dims[port].values()]
        shapes = listed((f"{name} {shape_text(feed[name].shape)}" for name in changed), 3)
        yield Resized(
            Sampled(Samples([feed]), comparison.edited), shapes, len(sizes) == len(present)
        )


def other_size(size: int, number: int, may_grow: bool = True) -> int:
    """Return a nearby size that a model is likely to take. Those of two `number`s differ.

    A small size grows, as it could otherwise fall below a kernel's, where runtimes differ.
    """
    change = math.gcd(size, _STRIDE) * (1 + number % 2)
    if change <= size // 4 and (size >= _LARGE or not may_grow):
        return size - change
    return size + change


def _free_dims(port: Port, value: Any) -> dict[int, Hashable]:
    """Return what identifies each free axis. Unnamed ones of one place and size change together."""
    if not isinstance(value, np.ndarray) or not value.size:
        return {}
    dims = enumerate(port.info.type.shape or ())
    return {at: dim or (at, value.shape[at]) for at, dim in dims if not isinstance(dim, int)}


def _other_sizes(present: Sizes) -> list[Sizes]:
    ones = {dim: 2 for dim, size in present.items() if size == 1}
    longer = [dim for dim in present if dim not in ones]
    others = {dim: other_size(present[dim], number) for number, dim in enumerate(longer)}
    shorter = {dim: other_size(present[dim], at, may_grow=False) for at, dim in enumerate(longer)}
    last_doubled = {dim: 2 * present[dim] for dim in longer[-1:]}
    tries: list[Sizes] = []
    for sizes in (ones | others, ones | shorter, ones, others, last_doubled):
        if sizes and sizes not in tries:
            tries.append(sizes)
    return tries


def _varied(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or not value.ndim:
        return value
    return value[..., ::-1] / 2 if value.dtype.kind == "f" else value[..., ::-1]


def _resized(value: Any, other: Any, sizes: dict[int, int]) -> Any:
    """Cut or repeat along each axis. Where there was one row, the other sample gives the next."""
    if not sizes:
        return value
    shape = [sizes.get(axis, size) for axis, size in enumerate(value.shape)]
    rows = next((axis for axis in sizes if value.shape[axis] == 1), None)
    if rows is None or other.ndim != value.ndim or not other.size:
        return _cut_or_repeated(value, shape)
    shape[rows] = 1
    return np.concatenate([_cut_or_repeated(each, shape) for each in (value, other)], rows)


def _cut_or_repeated(value: Array, shape: list[int]) -> Array:
    for axis, size in enumerate(shape):
        value = value.take(np.arange(size), axis, mode="wrap")
    return value
