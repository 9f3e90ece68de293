"""Finds the parts of outputs that respond to the samples, and so would show a change."""

from typing import Any, NamedTuple

import numpy as np

from surgery.drift.parts import Part, cut_up
from surgery.graph.types import Array

_VALUES_PER_GLIMPSE = 1024
Key = tuple[str, int]  # The name of an output, and the number of a part.


class Glimpse(NamedTuple):
    """Some values of a part in one run."""

    values: Array
    least_scale: float

    def differs_from(self, other: Any) -> bool:
        """Say whether over a quarter of the values are 1% of the scale away from others."""
        scale = max(float(np.abs(self.values).max()), self.least_scale)
        return bool((np.abs(self.values - other) > 0.01 * scale).mean() > 0.25)


def glimpses_of(name: str, parts: tuple[Part, ...], value: Any) -> dict[Key, Glimpse]:
    if not isinstance(value, np.ndarray) or value.dtype == object:
        return {}
    found = {}
    for number, (part, piece) in enumerate(cut_up(parts, value)):
        if piece.size:
            some = piece.flat[:: piece.size // _VALUES_PER_GLIMPSE | 1].astype(np.float64)
            found[name, number] = Glimpse(np.where(np.isfinite(some), some, 0), part.least_scale)
    return found


class Liveliness:
    """A part must vary from run to run. Without two runs of one size, it must vary in itself."""

    def __init__(self) -> None:
        self._first: dict[Key, Glimpse] = {}
        self._responds: dict[Key, bool] = {}

    def add(self, glimpses: dict[Key, Glimpse]) -> None:
        for key, glimpse in glimpses.items():
            first = self._first.setdefault(key, glimpse)
            is_comparable = first is not glimpse and first.values.size == glimpse.values.size
            if is_comparable and not self._responds.get(key):
                self._responds[key] = glimpse.differs_from(first.values)

    def __contains__(self, key: Key) -> bool:
        if key in self._responds or key not in self._first:
            return self._responds.get(key, False)
        return self._first[key].differs_from(np.median(self._first[key].values))
