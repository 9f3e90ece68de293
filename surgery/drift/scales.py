"""Sets the errors of one part of a tensor against the right scale, run by run.

The scale is the part's largest magnitude in that run. A few values may all land near 0 by chance,
and their rounding does not shrink with them. So a part with few values counts as at least as large
as it typically is in the runs around, and a channel has its own scale only if it stays small.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from surgery.graph.types import Array

ENOUGH_VALUES = 8  # So many are not all near 0 by chance.
_RUNS_JUDGED_TOGETHER = 64
# These are shares of the part's own scale.
_LEAST_CHANNEL_SCALE = 1e-3
_SMALL_CHANNEL = 1 / 16
_DEAD_CHANNEL = 1e-6
_MOST_ROUNDING = 1e-4  # The tolerance of float32.
_SPREAD_OF_ROUNDING = 4  # How much more one channel may round than others of the same layer.
_USUAL_VALUE = 1 / 8
_CHANCE_OF_A_FALSE_CHANNEL = 0.01

Axis = tuple[int, int]  # Its number and its size.


@dataclass
class Sums:
    """The sums of squares and products from which cosine and SQNR follow."""

    signal: float = 0.0
    noise: float = 0.0
    cross: float = 0.0  # Baseline times error.

    def add(self, other: "Sums") -> None:
        self.signal += other.signal
        self.noise += other.noise
        self.cross += other.cross

    @property
    def cosine(self) -> float:
        energy = self.signal + 2 * self.cross + self.noise
        if not self.noise or not self.signal or energy <= 0:
            return float(not self.noise)
        cosine = (self.signal + self.cross) / math.sqrt(self.signal) / math.sqrt(energy)
        return max(-1.0, min(1.0, cosine))

    @property
    def sqnr_db(self) -> float:
        if not self.noise:
            return math.inf
        ratio = self.signal / self.noise
        return 10 * math.log10(ratio) if ratio > 0 else -math.inf


class Channels(NamedTuple):
    """One entry for each slice along an axis."""

    errors: Array  # The largest.
    peaks: Array  # The largest magnitudes.
    filled: Array  # How many values are not zero.
    sums: Array  # A row for each field of `Sums`.

    @staticmethod
    def of(before: Array, error: Array, axis: int) -> "Channels":
        if before.size == before.shape[axis]:  # As for logits: there is nothing to reduce.
            old, change = before.ravel(), error.ravel()
            sums = np.array([old * old, change * change, old * change], np.float64)
            return Channels(np.abs(change), np.abs(old), (old != 0).astype(int), sums)
        shape = (math.prod(before.shape[:axis]), before.shape[axis], -1)
        old, change = before.reshape(shape), error.reshape(shape)
        factors = (old, old), (change, change), (old, change)
        return Channels(
            np.abs(change).max(axis=(0, 2)),
            np.abs(old).max(axis=(0, 2)),
            (old != 0).sum(axis=(0, 2)),
            np.array([np.einsum("icj,icj->c", *pair) for pair in factors], np.float64),
        )

    def merged(self, other: "Channels") -> "Channels":
        return Channels(
            np.maximum(self.errors, other.errors),
            np.maximum(self.peaks, other.peaks),
            self.filled + other.filled,
            self.sums + other.sums,
        )

    def excused_error(self, scale: float) -> float:
        """A channel that is small by cancellation still rounds as much as the large ones do."""
        of_large = self.errors.max(where=self.peaks >= _SMALL_CHANNEL * scale, initial=0)
        return min(_MOST_ROUNDING * scale, _SPREAD_OF_ROUNDING * float(of_large))


class Reading(NamedTuple):
    """One part in one run."""

    sample: int
    error: float
    peak: float
    has_enough_values: bool
    least_scale: float
    channels: dict[Axis, Channels]


class RelativeError(NamedTuple):
    size: float = 0.0
    sample: int | None = None


def largest(errors: Sequence[RelativeError]) -> RelativeError:
    return max([RelativeError(), *errors], key=lambda error: error.size)


@dataclass
class PartDrift:
    """One part over all runs. Only the latest runs are held, so memory stays flat."""

    sums: Sums = field(default_factory=Sums)
    readings: list[Reading] = field(default_factory=list)
    channels: dict[Axis, Channels] = field(default_factory=dict)
    _of_earlier_runs: RelativeError = field(default_factory=RelativeError)
    _of_all_runs: RelativeError | None = None

    def merge(self, other: "PartDrift") -> None:
        self.sums.add(other.sums)
        if not self.channels:
            self.channels = other.channels
        elif other.channels:  # An axis whose size varies, as with the number of boxes, drops out.
            shared = self.channels.keys() & other.channels.keys()
            self.channels = {k: self.channels[k].merged(other.channels[k]) for k in sorted(shared)}
        self.readings += other.readings
        done = [self._of_earlier_runs, other._of_earlier_runs]
        if len(self.readings) >= 2 * _RUNS_JUDGED_TOGETHER:
            done += list(self._relative_errors())[:_RUNS_JUDGED_TOGETHER]
            del self.readings[:_RUNS_JUDGED_TOGETHER]
        self._of_earlier_runs, self._of_all_runs = largest(done), None

    @property
    def relative_error(self) -> RelativeError:
        """The largest error of any run, as a share of its scale."""
        if self._of_all_runs is None:
            self._of_all_runs = largest([self._of_earlier_runs, *self._relative_errors()])
        return self._of_all_runs

    def all_sums(self) -> Iterator[Sums]:
        """Yield the sums of the whole part, and of the small channels that those would drown."""
        yield self.sums
        for channels in self.channels.values():
            peaks, scale = channels.peaks, float(channels.peaks.max())
            small = (peaks > _DEAD_CHANNEL * scale) & (
                peaks < _small_share(channels.filled) * scale
            )
            if (channels.errors[small] > channels.excused_error(scale)).any():
                yield Sums(*channels.sums[:, small].sum(axis=1).tolist())

    def _relative_errors(self) -> Iterator[RelativeError]:
        if not any(reading.error for reading in self.readings):
            return
        peaks = sorted(reading.peak for reading in self.readings if reading.peak)
        typical_peak = peaks[len(peaks) // 2] if peaks else 0
        typical_channels = {axis: self._usual_sizes(axis) for axis in self.channels}
        for reading in self.readings:
            by_chance = 0 if reading.has_enough_values else typical_peak
            scale = max(reading.peak, reading.least_scale, by_chance)
            if not reading.error or not scale:
                yield RelativeError(math.inf if reading.error else 0, reading.sample)
                continue
            sizes = [
                _worst_channel(reading.channels[axis], typical, scale)
                for axis, typical in typical_channels.items()
                if axis in reading.channels
            ]
            yield RelativeError(max([reading.error / scale, *sizes]), reading.sample)

    def _usual_sizes(self, axis: Axis) -> "_UsualSizes":
        runs = [reading.channels[axis] for reading in self.readings if axis in reading.channels]
        if not runs:
            return _UsualSizes(np.zeros(axis[1]), np.zeros(axis[1]))
        peaks = np.sort([run.peaks for run in runs], axis=0)
        outliers = np.count_nonzero(peaks, axis=0) // 10
        filled = np.sum([run.filled for run in runs], axis=0)
        return _UsualSizes(
            peaks[len(runs) - 1 - outliers, np.arange(axis[1])], _small_share(filled)
        )


class _UsualSizes(NamedTuple):
    """For each channel: its peak in all but a tenth of the runs, and the share that is small."""

    peaks: Array
    small_share: Array


def _small_share(filled: Array) -> Array:
    """Return the share of the scale below which so many values would not all lie by chance."""
    chance = (_CHANCE_OF_A_FALSE_CHANNEL / len(filled)) ** (1 / np.maximum(filled, 1))
    return np.where(filled > 0, np.minimum(chance * _USUAL_VALUE, _SMALL_CHANNEL), 0)


def _worst_channel(channels: Channels, usual: _UsualSizes, scale: float) -> float:
    own = np.maximum(channels.peaks, usual.peaks, dtype=np.float64)
    small = own < usual.small_share * scale
    excess = channels.errors[small] - channels.excused_error(scale)
    return float((excess / np.maximum(own[small], _LEAST_CHANNEL_SCALE * scale)).max(initial=0))
