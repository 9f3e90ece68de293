"""How far one tensor is from its baseline. Sums merge, so memory stays flat in the samples."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from surgery.graph.index import Index
from surgery.graph.schemas import RELABELLING
from surgery.graph.structure import Tensor
from surgery.graph.types import Array

Verdict = Literal["identical", "rounding", "drifted", "inconclusive"]
# A proven difference outranks a part that could not be compared.
_SEVERITY: list[Verdict] = ["identical", "rounding", "inconclusive", "drifted"]

# The largest error that counts as rounding, as a share of the tensor's largest magnitude.
TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_SIGMOID_SCALE = 5e-3
_BLOCK = 1 << 16  # Elements at a time: they stay in the processor's cache, and sum accurately.
_SAFE_IN_FLOAT32 = (1e-12, 1e12)  # Magnitudes whose squares neither vanish nor overflow.


def worst(*verdicts: Verdict) -> Verdict:
    return max(verdicts, key=_SEVERITY.index)


@dataclass
class Sums:
    """Over the elements that are finite on both sides."""

    count: int = 0
    signal: float = 0.0
    noise: float = 0.0
    cross: float = 0.0  # Baseline times error.

    def add(self, other: "Sums") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


@dataclass(repr=False)
class TensorDrift:
    """The difference in one tensor, over all samples."""

    name: str
    max_abs: float = 0.0
    max_rel: float = 0.0  # The largest error of any sample, over that sample's largest magnitude.
    worst_sample: int | None = None
    nan_mismatches: int = 0
    inf_mismatches: int = 0
    tolerance: float = 0.0
    mismatch: str = ""  # A difference that no tolerance excuses.
    elements: int = 0
    sums: Sums = dataclasses.field(default_factory=Sums)

    @property
    def cosine(self) -> float:
        """Cosine similarity with the baseline."""
        sums = self.sums
        energy = sums.signal + 2 * sums.cross + sums.noise
        if self.mismatch or not sums.noise or not sums.signal or energy <= 0:
            return math.nan if self.mismatch else float(not sums.noise)
        return max(
            -1.0, min(1.0, (sums.signal + sums.cross) / math.sqrt(sums.signal) / math.sqrt(energy))
        )

    @property
    def sqnr_db(self) -> float:
        """The baseline's power over the error's, in decibels."""
        if self.mismatch or not self.sums.noise:
            return math.nan if self.mismatch else math.inf
        return (
            10 * math.log10(self.sums.signal / self.sums.noise) if self.sums.signal else -math.inf
        )

    @property
    def cause(self) -> str:
        """Why the numbers alone do not give the verdict, if they do not."""
        no_numbers = self.elements and not self.sums.count
        return self.mismatch or ("it holds only NaN or infinity" if no_numbers else "")

    @property
    def verdict(self) -> Verdict:
        """One of "identical", "rounding", "drifted" and "inconclusive"."""
        if self.mismatch or self.max_rel > self.tolerance:
            return "drifted"
        return "inconclusive" if self.cause else "rounding" if self.max_abs else "identical"

    def merge(self, other: "TensorDrift") -> None:
        if other.max_rel > self.max_rel:
            self.worst_sample = other.worst_sample
        for name in ("max_abs", "max_rel", "tolerance"):
            setattr(self, name, max(getattr(self, name), getattr(other, name)))
        for name in ("nan_mismatches", "inf_mismatches", "elements"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.mismatch = self.mismatch or other.mismatch
        self.sums.add(other.sums)

    def __repr__(self) -> str:
        return (
            f"<{self.name}: {self.verdict}, max abs {self.max_abs:.3g}, cosine {self.cosine:.6f}, "
            f"SQNR {self.sqnr_db:.1f} dB>"
        )


def least_scale(index: Index, tensor: Tensor) -> float:
    """A Sigmoid's error is a few units in the last place of 1, however small its result is."""
    node = index.producer.get(tensor)
    while node and node.op in RELABELLING:
        node = index.producer.get(node.reads[0])
    return _SIGMOID_SCALE if node and node.op == "Sigmoid" else 0


def measure(name: str, before: Any, after: Any, sample: int, floor: float = 0) -> TensorDrift:
    """Compare one sample's values: arrays, or sequences or maps of them.

    Errors are relative to the largest magnitude, or to `floor` if that is larger.
    """
    drift = TensorDrift(name)
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        old, new = (np.array([side[key] for key in before], np.float32) for side in (before, after))
        return measure(name, old, new, sample)
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for old, new in zip(before, after, strict=True):
            drift.merge(measure(name, old, new, sample))
    elif not isinstance(before, np.ndarray) or not isinstance(after, np.ndarray):
        drift.mismatch = (
            "" if before is None and after is None else "its length or structure differs"
        )
    elif before.shape != after.shape:
        drift.mismatch = f"its shape is {list(after.shape)}, not {list(before.shape)}"
    elif before.dtype == object or after.dtype == object:
        drift.mismatch = "" if np.array_equal(before, after) else "its text differs"
    else:
        flat = before.ravel()
        _measure_numbers(drift, flat, flat if after is before else after.ravel(), floor)
    if drift.mismatch:
        drift.max_abs = drift.max_rel = math.inf
    drift.worst_sample = sample if drift.max_abs else None
    return drift


def _measure_numbers(drift: TensorDrift, before: Array, after: Array, floor: float) -> None:
    drift.tolerance = max(_tolerance(before.dtype), _tolerance(after.dtype))
    drift.elements = before.size
    plain = before.dtype == after.dtype == np.float32
    if plain and after is before:  # As upstream of an edit: only its power is needed.
        with np.errstate(all="ignore"):
            drift.sums = Sums(before.size, float(before.dot(before)))
        if math.isfinite(drift.sums.signal):
            return
    found = _totals(before, after) if plain else None
    if found is None or not all(
        x == 0 or _SAFE_IN_FLOAT32[0] < x < _SAFE_IN_FLOAT32[1] for x in found[:2]
    ):
        old, new = before.astype(np.float64), after.astype(np.float64)
        finite, nans = np.isfinite(old) & np.isfinite(new), np.isnan(old) | np.isnan(new)
        drift.nan_mismatches = int((np.isnan(old) != np.isnan(new)).sum())
        drift.inf_mismatches = int((~finite & ~nans & (old != new)).sum())
        if drift.nan_mismatches or drift.inf_mismatches:
            drift.mismatch = (
                f"{drift.nan_mismatches} NaNs and {drift.inf_mismatches} infinities differ"
            )
        found = _totals(old[finite], new[finite])
    drift.max_abs, scale, drift.sums = found
    if not drift.max_abs and before.dtype.kind in "iu" and not np.array_equal(before, after):
        drift.max_abs = 1  # Lost in the conversion to float64.
    if drift.max_abs:
        scale = max(scale, floor)
        drift.max_rel = drift.max_abs / scale if scale else math.inf


def _tolerance(dtype: np.dtype[Any]) -> float:
    return TOLERANCES.get(dtype.type.__name__, 0)


def _totals(before: Array, after: Array) -> tuple[float, float, Sums]:
    """Return the largest error and magnitude, in which any NaN shows, and the sums."""
    sums, errors, scales = Sums(before.size), [0.0], [0.0]
    with np.errstate(all="ignore"):
        for start in range(0, before.size, _BLOCK):
            old = before[start : start + _BLOCK]
            error = after[start : start + _BLOCK] - old
            errors += (error.max(), -error.min())
            scales += (old.max(), -old.min())
            sums.signal += float(old.dot(old))
            sums.noise += float(error.dot(error))
            sums.cross += float(old.dot(error))
    return float(np.max(errors)), float(np.max(scales)), sums
