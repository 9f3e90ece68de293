"""Ridge regression from streamed normal equations, pulled towards the present weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from surgery.graph.types import Array

_STRENGTHS = (1e-4, 1e-3, 1e-2, 1e-1, 1, 10, 100)
_USUAL_STRENGTH = 1e-2


@dataclass
class Moments:
    """Sums over rows, for each group of a layer."""

    count: int = 0
    x: Any = 0.0
    y: Any = 0.0
    xx: Any = 0.0
    xy: Any = 0.0

    def add(self, x: Array, y: Array) -> None:
        """The rows come as [groups, rows, columns]."""
        self.count += x.shape[1]
        self.x += x.sum(axis=1, dtype=np.float64)
        self.y += y.sum(axis=1, dtype=np.float64)
        if self.count == x.shape[1]:
            self.xx, self.xy = (np.zeros((*x.mT.shape[:2], z.shape[2])) for z in (x, y))
        self.xx += x.mT @ x
        self.xy += x.mT @ y

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(*(own + getattr(other, name) for name, own in vars(self).items()))

    def about(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Return the sums of products, taken about given means."""

        def products(sums: Array, right: Array, right_sums: Array) -> Array:
            rights = np.stack([right_sums - self.count * right, right], axis=1)
            found: Array = np.stack([-x, -self.x], axis=2) @ rights
            found += sums
            return found

        return products(self.xx, x, self.x), products(self.xy, y, self.y)


class Regression:
    """Rows come in two folds. The second chooses the strength of the pull, and then joins in."""

    def __init__(self, has_bias: bool) -> None:
        self._folds, self._has_bias = (Moments(), Moments()), has_bias
        self._origin: tuple[Any, Any] | None = None if has_bias else (0.0, 0.0)

    def add(self, x: Array, y: Array, is_held_back: bool) -> None:
        # Sums about a rough mean keep their digits in float32.
        self._origin = self._origin or (
            x.mean(axis=1, keepdims=True),
            y.mean(axis=1, keepdims=True),
        )
        self._folds[is_held_back].add(x - self._origin[0], y - self._origin[1])

    def solved(self, prior: Array) -> tuple[Array, Array]:
        """Return the matrix and the bias."""
        assert self._origin
        whole, held = self._folds[0] + self._folds[1], self._folds[1]
        means = [total / whole.count * self._has_bias for total in (whole.x, whole.y)]
        gram, cross = whole.about(*means)
        cross = cross - gram @ prior
        features, power = gram.shape[1], np.einsum("gii->g", gram) / gram.shape[1]
        unit = (power + 1e-4 * power.mean() + 1e-12) * np.sqrt(10 * features / whole.count)
        strength = _USUAL_STRENGTH
        if held.count and len(gram) == 1:
            held_gram, held_cross = held.about(*means)
            held_cross = held_cross - held_gram @ prior
            rest = gram - held_gram, cross - held_cross

            def error(strength: float) -> float:
                step = _solved(*rest, strength * unit)
                return float((step * (held_gram @ step - 2 * held_cross)).sum())

            strength = _STRENGTHS[_valley(lambda at: error(_STRENGTHS[at]), len(_STRENGTHS))]
        matrix = prior + _solved(gram, cross, strength * unit)
        x, y = (mean[:, None] + origin for mean, origin in zip(means, self._origin, strict=True))
        return matrix, (y - x @ matrix)[:, 0]


def _solved(gram: Array, cross: Array, ridge: Array) -> Array:
    """The ridge is added in place and taken off again, as a copy can take 500 MB."""
    diagonal = np.einsum("gii->gi", gram)
    plain = diagonal.copy()
    diagonal += ridge[:, None]
    solution = np.linalg.solve(gram, cross)
    diagonal[:] = plain
    return solution


def _valley(error: Callable[[int], float], count: int) -> int:
    """Walk down from the strongest pull for as long as that helps."""
    at, least = count - 1, error(count - 1)
    while at and (found := error(at - 1)) < least:
        at, least = at - 1, found
    return at


def gains(new: Array, old: Array) -> Array:
    """Return, for each channel of [rows, channels], the factor by which `new` best gives `old`."""
    new = new - new.mean(axis=0)
    power = (new * new).mean(axis=0)
    floor = 1e-3 * power.mean() + 1e-20
    return np.asarray((((old - old.mean(axis=0)) * new).mean(axis=0) + floor) / (power + floor))
