"""Top-1 agreement and accuracy, for an output that holds one score per class."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from surgery.errors import SampleError
from surgery.graph.types import Array


class Accuracy(NamedTuple):
    """Top-1 accuracy on labelled samples, from 0 to 1."""

    before: float
    after: float


def class_scores(value: Any) -> Array | None:
    """Return an output as [rows, classes], if it has that form."""
    if not isinstance(value, np.ndarray) or "float" not in value.dtype.name or not value.size:
        return None
    rows = np.atleast_2d(value)
    flat = rows.size == rows.shape[0] * rows.shape[1] and rows.shape[1] > 1
    return rows.reshape(rows.shape[:2]) if flat else None


@dataclass
class Predictions:
    rows: int = 0
    agreeing: int = 0
    labelled: int = 0
    right_before: int = 0
    right_after: int = 0

    def add(self, before: Array, after: Array, labels: Array | None) -> None:
        old, new = _top_class(before), _top_class(after)
        self.rows += len(old)
        self.agreeing += int((old == new).sum())
        if labels is None:
            return
        if len(labels) != len(old):
            raise SampleError(f"A run gives {len(old)} predictions and has {len(labels)} labels.")
        if (outside := labels[(labels < 0) | (labels >= before.shape[1])]).size:
            raise SampleError(
                f"The label {outside[0]} is not one of the model's classes, 0 to "
                f"{before.shape[1] - 1}. Number the labels as the model does."
            )
        self.labelled += len(old)
        self.right_before += int((old == labels).sum())
        self.right_after += int((new == labels).sum())

    @property
    def agreement(self) -> float | None:
        return self.agreeing / self.rows if self.rows else None

    @property
    def accuracy(self) -> Accuracy | None:
        if not self.labelled:
            return None
        return Accuracy(self.right_before / self.labelled, self.right_after / self.labelled)


def _top_class(scores: Array) -> Array:
    """A row with a NaN predicts nothing."""
    return np.where(np.isnan(scores).any(axis=1), -1, scores.argmax(axis=1))
