"""Ready-made metrics for segmentation and detection, for `drift(metrics=...)`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from surgery.errors import SurgeryError, did_you_mean
from surgery.graph.types import Array

Outputs = Mapping[str, Any]
Metric = Callable[[Outputs, Outputs], float]


def pixel_agreement(output: str, *, axis: int = 1, threshold: float | None = None) -> Metric:
    """The share of pixels that keep their class.

    The output holds class numbers, scores along `axis`, or one score to hold against `threshold`.
    """

    def classes(outputs: Outputs) -> Array:
        value = _output(outputs, output)
        if value.dtype.kind in "biu" and threshold is None:
            return value
        if threshold is None and value.shape[axis] == 1:
            raise SurgeryError(f"{output!r} has one score per pixel. Give a threshold.")
        found = value.argmax(axis) if threshold is None else value > threshold
        return np.asarray(found)

    def agreement(before: Outputs, after: Outputs) -> float:
        old, new = classes(before), classes(after)
        return float((old == new).mean()) if old.shape == new.shape else 0.0

    return agreement


def box_agreement(
    boxes: str,
    *,
    scores: str | None = None,
    classes: str | None = None,
    min_score: float = 0.5,
    iou: float = 0.5,
    centred: bool = False,
) -> Metric:
    """The share of both sides' boxes that have a partner, in any order, for one picture per run.

    A box is two corners or, if `centred`, a centre and a size. Partners overlap by `iou` or more
    and have the same class.
    """

    def detections(outputs: Outputs) -> tuple[Array, Array]:
        value = _output(outputs, boxes)
        if value.shape[-1:] != (4,) or np.prod(value.shape[:-2]) > 1:
            raise SurgeryError(f"{boxes!r} has the shape {list(value.shape)}, not [1, boxes, 4].")
        corners = value.reshape(-1, 2, 2).astype(np.float64)
        if centred:
            corners = corners[:, :1] + corners[:, 1:] * [[-0.5], [0.5]]
        kinds = _per_box(outputs, classes, len(corners))
        kept = _per_box(outputs, scores, len(corners)) >= min_score if scores else slice(None)
        return np.sort(corners, axis=1)[kept], kinds[kept]

    def agreement(before: Outputs, after: Outputs) -> float:
        (old, old_kinds), (new, new_kinds) = detections(before), detections(after)
        overlaps = np.where(old_kinds[:, None] == new_kinds, _overlaps(old, new), -1)
        count = len(old) + len(new)
        return 2 * _partners(overlaps, iou) / count if count else 1.0

    return agreement


def _output(outputs: Outputs, name: str) -> Array:
    if name not in outputs:
        raise SurgeryError(f"No output {name!r} was compared.{did_you_mean(name, outputs)}")
    return np.asarray(outputs[name])


def _per_box(outputs: Outputs, name: str | None, count: int) -> Array:
    values = np.zeros(count) if name is None else _output(outputs, name).ravel()
    if len(values) != count:
        raise SurgeryError(f"{name!r} has {len(values)} values for {count} boxes, not one each.")
    return values


def _overlaps(old: Array, new: Array) -> Array:
    """Return the intersection over union of every pair. Equal boxes without area count as 1."""
    sides = np.minimum(old[:, None, 1], new[:, 1]) - np.maximum(old[:, None, 0], new[:, 0])
    shared = sides.clip(0).prod(axis=-1)
    old_areas, new_areas = ((side[:, 1] - side[:, 0]).prod(axis=-1) for side in (old, new))
    union = old_areas[:, None] + new_areas - shared
    equal = (old[:, None] == new).all(axis=(2, 3)).astype(np.float64)
    return np.asarray(np.divide(shared, union, out=equal, where=union > 0))


def _partners(overlaps: Array, least: float) -> int:
    """Pair boxes greedily, the best overlap first."""
    rows, columns = np.nonzero(overlaps >= least)
    old: set[int] = set()
    new: set[int] = set()
    for at in np.argsort(-overlaps[rows, columns], kind="stable"):
        if rows[at] not in old and columns[at] not in new:
            old.add(rows[at])
            new.add(columns[at])
    return len(old)
