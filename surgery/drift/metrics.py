"""How far one tensor is from its baseline, summed over samples so that memory stays flat."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from surgery.graph.types import Array

Verdict = Literal["identical", "rounding", "drifted", "inconclusive"]
# A proven difference outranks a part that could not be compared.
_SEVERITY: list[Verdict] = ["identical", "rounding", "inconclusive", "drifted"]

# The largest error that counts as rounding, as a share of the tensor's largest magnitude.
TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


def worst(*verdicts: Verdict) -> Verdict:
    return max(verdicts, key=_SEVERITY.index)


@dataclass
class TensorDrift:
    """The difference in one tensor, over all samples."""

    name: str
    max_abs: float = 0.0
    max_rel: float = 0.0  # The largest error of any sample, over that sample's largest magnitude.
    tolerance: float = 0.0
    mismatch: str = ""  # A difference that no tolerance excuses.
    _compared: int = 0
    _elements: int = 0
    _signal: float = 0.0
    _noise: float = 0.0
    _dot: float = 0.0
    _energy: float = 0.0

    @property
    def cosine(self) -> float:
        """Cosine similarity with the baseline."""
        if self.mismatch:
            return math.nan
        if not self._signal or not self._energy:
            return float(not self._noise)
        return min(1.0, self._dot / math.sqrt(self._signal) / math.sqrt(self._energy))

    @property
    def sqnr_db(self) -> float:
        """The baseline's power over the error's, in decibels."""
        if self.mismatch or not self._noise:
            return math.nan if self.mismatch else math.inf
        return 10 * math.log10(self._signal / self._noise) if self._signal else -math.inf

    @property
    def cause(self) -> str:
        """Why the numbers alone do not give the verdict, if they do not."""
        no_numbers = self._elements and not self._compared
        return self.mismatch or ("it holds only NaN or infinity" if no_numbers else "")

    @property
    def verdict(self) -> Verdict:
        if self.mismatch or self.max_rel > self.tolerance:
            return "drifted"
        return "inconclusive" if self.cause else "rounding" if self.max_abs else "identical"

    def add(self, before: Any, after: Any) -> None:
        """Take in one sample's values: arrays, or sequences or maps of them."""
        if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
            self.add(
                *(np.array([side[key] for key in before], np.float32) for side in (before, after))
            )
        elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
            for pair in zip(before, after, strict=True):
                self.add(*pair)
        elif not isinstance(before, np.ndarray) or not isinstance(after, np.ndarray):
            if before is not None or after is not None:
                self.mismatch = "its length or structure differs"
        elif before.shape != after.shape:
            self.mismatch = f"its shape is {list(after.shape)}, not {list(before.shape)}"
        elif before.dtype == object or after.dtype == object:
            if not np.array_equal(before, after):
                self.mismatch = "its text differs"
        else:
            self._add_numbers(before, after)
        if self.mismatch:
            self.max_abs = self.max_rel = math.inf

    def _add_numbers(self, before: Array, after: Array) -> None:
        self.tolerance = max(TOLERANCES.get(array.dtype.name, 0) for array in (before, after))
        old, new = before.astype(np.float64).ravel(), after.astype(np.float64).ravel()
        finite = np.isfinite(old) & np.isfinite(new)
        self._elements += old.size
        if not finite.all():
            if not np.array_equal(old[~finite], new[~finite], equal_nan=True):
                self.mismatch = "its NaNs or infinities differ"
            old, new = old[finite], new[finite]
        self._compared += old.size
        error = new - old
        largest, scale = np.abs(error).max(initial=0), np.abs(old).max(initial=0)
        if not largest and before.dtype.kind in "iu" and not np.array_equal(before, after):
            largest = 1  # Lost in the conversion to float64.
        self.max_abs = max(self.max_abs, float(largest))
        if largest:
            self.max_rel = max(self.max_rel, float(largest / scale) if scale else math.inf)
        self._signal += float(old @ old)
        self._energy += float(new @ new)
        self._dot += float(old @ new)
        self._noise += float(error @ error)

    def __repr__(self) -> str:
        return (
            f"<{self.name}: {self.verdict}, max abs {self.max_abs:.3g}, cosine {self.cosine:.6f}, "
            f"SQNR {self.sqnr_db:.1f} dB>"
        )
