"""Ranges for quantising. Which outliers are best cut off differs by model, so there are several."""

import functools
from typing import Any

import numpy as np

from surgery.drift.aligning import Sampled
from surgery.drift.observing import calibration_runs
from surgery.graph.index import index_of
from surgery.graph.lineage import Version
from surgery.graph.types import Array
from surgery.repair.precision.floats import Ranges, live_floats

WHOLE = "from the least to the greatest value"
_DRAWN = 10_000


@functools.lru_cache(256)
def _places(size: int) -> Array:
    return np.sort(np.random.default_rng(0).integers(size, size=_DRAWN))


def _ends(value: Any) -> list[float]:
    """The ends of some values drawn at random leave out about one in ten thousand."""
    drawn = value.ravel()[_places(value.size)] if value.size > _DRAWN else value
    return [end(some, initial=0) for some in (value, drawn) for end in (np.min, np.max)]


def candidate_ranges(version: Version, sampled: Sampled) -> dict[str, Ranges]:
    """Return ranges by their description. The model's outputs are never cut."""
    tensors, exits = live_floats(version.graph), index_of(version.graph).exits
    runs = np.array(list(calibration_runs(version, tensors, sampled, _ends)), float)
    runs = runs.reshape(len(runs), len(tensors), 2, 2)
    with np.errstate(invalid="ignore"):
        extremes = np.stack([runs[..., 0].min(axis=0), runs[..., 1].max(axis=0)], axis=-1)
        means = runs.mean(axis=0)
    whole = dict(zip(tensors, map(tuple, extremes[:, 0].tolist()), strict=True))
    cut = {
        "without the rarest outliers": extremes[:, 1],
        "that a typical sample fills, without its outliers": means[:, 1],
    }
    return {WHOLE: whole} | {
        name: {
            tensor: whole[tensor]
            if tensor in exits or not is_bounded(whole[tensor])
            else tuple(own)
            for tensor, own in zip(tensors, ends.tolist(), strict=True)
        }
        for name, ends in cut.items()
    }


def is_bounded(values: Any) -> bool:
    """A huge value is a mask's stand-in for infinity, and would leave no steps for the others."""
    return bool(np.abs(values).max(initial=0) < 1e9)
