"""How one tensor's values are spread, before and after."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from surgery.display import Report
from surgery.drift.layers import paired_layers
from surgery.drift.running import Comparison, Run
from surgery.editing.pairing import Pairing
from surgery.errors import RunError, did_you_mean
from surgery.graph.types import Array
from surgery.wording import columns

_BINS = 60


@dataclass(frozen=True, repr=False)
class Histogram(Report):
    """Counts of finite values. Bin `i` lies between `edges[i]` and `edges[i + 1]`."""

    name: str
    edges: Array
    before: Array
    after: Array

    def __str__(self) -> str:
        bins = zip(self.edges, self.before, self.after, strict=False)
        rows = [[f"{edge:.3g}", str(old), str(new)] for edge, old, new in bins]
        return columns([["From", "Before", "After"], *rows])


def measure_histogram(comparison: Comparison, name: str) -> Histogram:
    """One pass finds the range and a second counts, so that no values are kept."""
    layers = paired_layers(comparison, Pairing(comparison.baseline, comparison.edited))
    pairs = {after.name: (before, after) for before, after in layers}
    if name not in pairs:
        raise RunError(f"The two models share no layer {name!r}.{did_you_mean(name, pairs)}")
    before, after = pairs[name]

    def sides(run: Run) -> list[Array]:
        return [_finite(run.before[before]), _finite(run.after[after])]

    def extremes(run: Run) -> list[float]:
        return [end for side in sides(run) if side.size for end in (side.min(), side.max())]

    def counts(run: Run) -> Array:
        return np.stack([np.histogram(side, edges)[0] for side in sides(run)])

    runs = comparison.each_run([pairs[name]], extremes)
    if not (ends := [end for some in runs for end in some]):
        raise RunError(f"{name!r} holds no finite numbers.")
    edges = np.histogram_bin_edges(ends, _BINS)
    totals = np.zeros((2, _BINS), np.int64)
    for some in comparison.each_run([pairs[name]], counts):
        totals += some
    return Histogram(name, edges, *totals)


def _finite(value: Any) -> Array:
    if not isinstance(value, np.ndarray) or value.dtype == object:
        return np.zeros(0)
    return np.asarray(value[np.isfinite(value)], np.float64)
