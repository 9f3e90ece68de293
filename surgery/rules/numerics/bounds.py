"""Intervals of numbers, with arithmetic that makes infinity and NaN where floats do."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from surgery.graph.types import Array, dtype_name, numpy_dtype


class Scale(NamedTuple):
    """What counts as small and large in a float type."""

    ordinary: float  # The model's inputs and its layers' results are taken to stay within this.
    huge: float  # From here on a value is a mask, or on its way to overflow.
    largest: float
    smallest: float  # The least that has all its digits.
    tolerated_gain: float  # By how much later nodes may multiply a rounding error.


_WIDE = Scale(1e6, 1e24, float(np.finfo("f4").max), float(np.finfo("f4").smallest_normal), 4096)
_HALF = Scale(1024, 16384, float(np.finfo("f2").max), float(np.finfo("f2").smallest_normal), 16)


def scale_of(dtype: str | None) -> Scale:
    return _HALF if dtype == "float16" else _WIDE


def is_swamped(small: Any, large: Any, dtype: str | None) -> bool:
    """Say whether adding `large` would round away half the digits of all of `small`."""
    precision = math.sqrt(np.finfo(str(dtype)).eps)
    return bool(0 < np.abs(small).max(initial=0) < precision * np.abs(large).max(initial=0))


class Bounds(NamedTuple):
    """A tensor's values lie from `low` to `high`, and may be infinite if those are."""

    low: float
    high: float
    nan: bool = False

    @staticmethod
    def of(values: Any) -> "Bounds":
        array: Array = np.asarray(values)
        array = array if array.dtype.kind in "biuf" else array.astype(np.float32)
        if not array.size:
            return ZERO
        low, high = float(array.min()), float(array.max())
        return ANYTHING if math.isnan(low) else Bounds(low, high)

    @staticmethod
    def within(magnitude: float, nan: bool = False) -> "Bounds":
        return Bounds(-magnitude, magnitude, nan)

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def least_magnitude(self) -> float:
        return max(self.low, -self.high, 0)

    @property
    def is_infinite(self) -> bool:
        return self.magnitude == math.inf

    @property
    def is_finite(self) -> bool:
        return not (self.nan or self.is_infinite)

    @property
    def has_both_signs(self) -> bool:
        return self.low < 0 < self.high

    def or_nan(self, possible: bool) -> "Bounds":
        return self._replace(nan=self.nan or possible)

    def mapped(self, monotonic: Callable[[Array], Any]) -> "Bounds":
        with np.errstate(all="ignore"):
            return Bounds.of(monotonic(np.array([self.low, self.high]))).or_nan(self.nan)

    def rounded(self, dtype: int) -> "Bounds":
        """Return what a float type makes of these, by overflow and underflow."""
        if dtype_name(dtype) == "float64":
            return self
        # Kernels flush what is too small for a normal float32 to zero.
        flushed = self.mapped(lambda ends: np.where(abs(ends) < _WIDE.smallest, 0, ends))
        return flushed.mapped(lambda ends: ends.astype(numpy_dtype(dtype)))

    def absolute(self) -> "Bounds":
        return Bounds(self.least_magnitude, self.magnitude, self.nan)

    def negated(self) -> "Bounds":
        return Bounds(-self.high, -self.low, self.nan)

    def inverse(self) -> "Bounds":
        if self.least_magnitude:
            return self.mapped(np.reciprocal)
        return Bounds.within(math.inf, self.nan)  # A zero may have either sign.

    def plus(self, other: "Bounds") -> "Bounds":
        lows, highs = (self.low, other.low), (self.high, other.high)
        if math.inf in highs and -math.inf in lows:
            return ANYTHING
        return Bounds(sum(lows), sum(highs), self.nan or other.nan)

    def times(self, other: "Bounds") -> "Bounds":
        for one, another in ((self, other), (other, self)):
            if one.is_infinite and not another.least_magnitude:
                return ANYTHING
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Bounds(min(corners), max(corners), self.nan or other.nan)

    def at_least(self, other: "Bounds") -> "Bounds":
        return Bounds(max(self.low, other.low), max(self.high, other.high), self.nan or other.nan)

    def at_most(self, other: "Bounds") -> "Bounds":
        return Bounds(min(self.low, other.low), min(self.high, other.high), self.nan or other.nan)


def union(parts: Iterable[Bounds]) -> Bounds:
    lows, highs, nans = zip(*parts, strict=True)
    return Bounds(min(lows), max(highs), any(nans))


ZERO, UNIT, ANYTHING = Bounds(0, 0), Bounds(0, 1), Bounds(-math.inf, math.inf, True)
