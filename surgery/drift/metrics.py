"""How far one tensor is from its baseline. Runs merge, so memory stays flat in the samples."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from surgery.drift.parts import LEAST_MASK, WHOLE, Part, channel_axes, cut_up, mask_in
from surgery.drift.scales import (
    ENOUGH_VALUES,
    Channels,
    PartDrift,
    Reading,
    RelativeError,
    Sums,
    largest,
)
from surgery.graph.types import Array

Verdict = Literal["identical", "rounding", "drifted", "inconclusive"]
# A proven difference outranks a part that could not be compared.
_SEVERITY: list[Verdict] = ["identical", "rounding", "inconclusive", "drifted"]

# The largest error that counts as rounding, as a share of a part's scale.
TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_BLOCK = 1 << 16  # Elements at a time: they stay in the processor's cache, and sum accurately.
_SAFE_IN_FLOAT32 = (1e-12, 1e12)  # Magnitudes whose squares neither vanish nor overflow.
_SHARE_FOR_ZEROS = 1e-3


def worst(*verdicts: Verdict) -> Verdict:
    return max(verdicts, key=_SEVERITY.index)


@dataclass(repr=False)
class TensorDrift:
    """The difference in one tensor, over all samples. The figures are those of its worst part."""

    name: str
    max_abs: float = 0.0
    nan_mismatches: int = 0
    inf_mismatches: int = 0
    tolerance: float = 0.0
    mismatch: str = ""  # A difference that no tolerance excuses.
    mismatch_sample: int | None = None
    elements: int = 0
    not_finite: int = 0
    # By place in a sequence, number of the part, and level of mask.
    parts: dict[tuple[int, ...], PartDrift] = dataclasses.field(default_factory=dict)

    @property
    def max_rel(self) -> float:
        """The largest error of any sample, as a share of the scale of the part that it lies in."""
        return self._relative_error.size

    @property
    def worst_sample(self) -> int | None:
        """The sample with that error."""
        return self._relative_error.sample

    @property
    def cosine(self) -> float:
        """Cosine similarity with the baseline."""
        cosines = (sums.cosine for sums in self._all_sums())
        return math.nan if self.mismatch else min(cosines, default=1.0)

    @property
    def sqnr_db(self) -> float:
        """The baseline's power over the error's, in decibels."""
        ratios = (sums.sqnr_db for sums in self._all_sums())
        return math.nan if self.mismatch else min(ratios, default=math.inf)

    @property
    def cause(self) -> str:
        """Why the numbers alone do not give the verdict, if they do not."""
        no_numbers = 0 < self.elements == self.not_finite
        return self.mismatch or ("it holds only NaN or infinity" if no_numbers else "")

    @property
    def verdict(self) -> Verdict:
        """One of "identical", "rounding", "drifted" and "inconclusive"."""
        if self.mismatch or self.max_rel > self.tolerance:
            return "drifted"
        return "inconclusive" if self.cause else "rounding" if self.max_abs else "identical"

    @property
    def _relative_error(self) -> RelativeError:
        if self.mismatch:
            return RelativeError(math.inf, self.mismatch_sample)
        return largest([part.relative_error for part in self.parts.values()])

    def _all_sums(self) -> Iterator[Sums]:
        return (sums for part in self.parts.values() for sums in part.all_sums())

    def merge(self, other: "TensorDrift", place: tuple[int, ...] = ()) -> None:
        self.max_abs = max(self.max_abs, other.max_abs)
        self.tolerance = max(self.tolerance, other.tolerance)
        self.nan_mismatches += other.nan_mismatches
        self.inf_mismatches += other.inf_mismatches
        self.elements += other.elements
        self.not_finite += other.not_finite
        if not self.mismatch:
            self.mismatch, self.mismatch_sample = other.mismatch, other.mismatch_sample
        for key, part in other.parts.items():
            self.parts.setdefault((*place, *key), PartDrift()).merge(part)

    def __repr__(self) -> str:
        return (
            f"<{self.name}: {self.verdict}, max abs {self.max_abs:.3g}, cosine {self.cosine:.6f}, "
            f"SQNR {self.sqnr_db:.1f} dB>"
        )


def measure(
    name: str, before: Any, after: Any, sample: int, parts: tuple[Part, ...] = WHOLE
) -> TensorDrift:
    """Compare one run's values: arrays, or sequences or maps of them."""
    drift = TensorDrift(name)
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        old, new = (np.array([side[key] for key in before], np.float32) for side in (before, after))
        return measure(name, old, new, sample)
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for place, (old, new) in enumerate(zip(before, after, strict=True)):
            drift.merge(measure(name, old, new, sample, parts), (place,))
    elif not isinstance(before, np.ndarray) or not isinstance(after, np.ndarray):
        drift.mismatch = (
            "" if before is None and after is None else "its length or structure differs"
        )
    elif before.shape != after.shape:
        drift.mismatch = f"its shape is {list(after.shape)}, not {list(before.shape)}"
    elif before.dtype == object or after.dtype == object:
        drift.elements = before.size
        drift.mismatch = "" if np.array_equal(before, after) else "its text differs"
    else:
        with np.errstate(all="ignore"):
            _measure_numbers(drift, before, after, sample, parts)
    if drift.mismatch:
        drift.max_abs, drift.mismatch_sample = math.inf, sample
    return drift


def _measure_numbers(
    drift: TensorDrift, before: Array, after: Array, sample: int, parts: tuple[Part, ...]
) -> None:
    drift.tolerance = max(TOLERANCES.get(side.dtype.type.__name__, 0) for side in (before, after))
    if drift.tolerance and all(part.computed_in_half for part in parts):
        drift.tolerance = max(drift.tolerance, TOLERANCES["float16"])
    drift.elements = before.size
    is_one_part = len(parts) == 1
    if after is before and is_one_part and (power := _plain_power(before)) is not None:
        drift.parts[0, 0] = PartDrift(Sums(power))
        return
    totals = _totals(before, after) if before.dtype == after.dtype == np.float32 else None
    if totals is None or not totals.suit_float32:
        before, after = _finite_doubles(drift, before, after)
        totals = _totals(before, after)
    drift.max_abs = totals.error
    # Zeros have no scale. A mask beside them may be so large that even a share of it hides all.
    scale_of_zeros = min(_SHARE_FOR_ZEROS * totals.peak, 1)
    pieces = zip(cut_up(parts, before), cut_up(parts, after), strict=True)
    for number, ((part, old), (_, new)) in enumerate(pieces):
        own = totals if is_one_part else _totals(old, new)
        level = 0
        while (mask := mask_in(part, old, own.peak)) is not None:
            level += 1
            masked = old[mask], new[mask]
            drift.parts[number, level] = _part_drift(Part(), *masked, _totals(*masked), sample)
            old, new = np.where(mask, 0, old), np.where(mask, 0, new)
            own = _totals(old, new)
        if not own.peak:
            part = part._replace(least_scale=part.least_scale or scale_of_zeros)
        drift.parts[number, 0] = _part_drift(part, old, new, own, sample)


def _plain_power(values: Array) -> float | None:
    """Upstream of an edit only the power is needed, unless there are few values or a mask."""
    if values.dtype != np.float32 or values.size <= _BLOCK // 16:
        return None
    power = float(np.vdot(values, values))
    return power if power < LEAST_MASK * values.size else None


def _finite_doubles(drift: TensorDrift, before: Array, after: Array) -> tuple[Array, Array]:
    """Count the values that are not finite, and return both sides with 0 in their place."""
    old, new = before.astype(np.float64), after.astype(np.float64)
    if before.dtype.kind in "iu" and after.dtype.kind in "iu":
        # Integers past 2**53 may differ by less than float64 can tell.
        new = np.where((before != after) & (old == new), np.nextafter(old, np.inf), new)
    finite, nans = np.isfinite(old) & np.isfinite(new), np.isnan(old) | np.isnan(new)
    if finite.all():
        return old, new
    drift.not_finite = int((~finite).sum())
    drift.nan_mismatches = int((np.isnan(old) != np.isnan(new)).sum())
    drift.inf_mismatches = int((~finite & ~nans & (old != new)).sum())
    if drift.nan_mismatches or drift.inf_mismatches:
        drift.mismatch = f"{drift.nan_mismatches} NaNs and {drift.inf_mismatches} infinities differ"
    return np.where(finite, old, 0), np.where(finite, new, 0)


@dataclass
class _Totals:
    """The largest error and magnitude, in which any NaN shows, and the sums."""

    error: float
    peak: float
    sums: Sums

    @property
    def suit_float32(self) -> bool:
        low, high = _SAFE_IN_FLOAT32
        return all(size == 0 or low < size < high for size in (self.error, self.peak))


def _totals(before: Array, after: Array) -> _Totals:
    sums, errors, peaks = Sums(), [0.0], [0.0]
    before, after = before.ravel(), after.ravel()
    for start in range(0, before.size, _BLOCK):
        old = before[start : start + _BLOCK]
        error = after[start : start + _BLOCK] - old
        errors += (error.max(), -error.min())
        peaks += (old.max(), -old.min())
        sums.add(Sums(float(old.dot(old)), float(error.dot(error)), float(old.dot(error))))
    return _Totals(float(np.max(errors)), float(np.max(peaks)), sums)


def _part_drift(part: Part, before: Array, after: Array, totals: _Totals, sample: int) -> PartDrift:
    channels = {}
    # A small part is needed even without an error, as it shows what is typical.
    if part.has_channels and before.size and (totals.error or before.size <= _BLOCK):
        error = after - before
        channels = {
            (axis, before.shape[axis]): Channels.of(before, error, axis)
            for axis in channel_axes(before.shape)
        }
    has_enough = any(
        np.count_nonzero(values) >= ENOUGH_VALUES for values in (before.flat[:256], before)
    )
    reading = Reading(sample, totals.error, totals.peak, has_enough, part.least_scale, channels)
    return PartDrift(totals.sums, [reading], channels)
