"""Agreement and accuracy, for an output that holds one score per class."""

import itertools
import math
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from surgery.display import Report
from surgery.errors import SampleError
from surgery.graph.index import Index
from surgery.graph.structure import Tensor
from surgery.graph.types import Array
from surgery.runtime.feeding import Batch
from surgery.runtime.thumbnails import thumbnail
from surgery.wording import listed

_Z_95 = 1.959964
_MOST_FLIPS_KEPT = 10_000
_MOST_PICTURES = 24
_SCORING = {"Softmax", "LogSoftmax", "Gemm", "MatMul", "Conv", "GlobalAveragePool", "ReduceMean"}
_PASSING = {"Add", "Cast", "DequantizeLinear", "Flatten", "Identity", "QuantizeLinear", "Reshape"}
_PASSING |= {"Squeeze", "GlobalAveragePool", "ReduceMean"}
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SCORES = re.compile("class(es)?|logits?|scores?|probs?|probabilit(y|ies)")
_NOT_SCORES = re.compile(
    "(emb|embed|embedding|feat|feature|hidden|latent|coord|coordinate|landmark|keypoint)s?"
    "|pool(ed|er|ing)?|b?box(es)?"
)


class Share(float):
    """A share from 0 to 1 that knows its 95% confidence `interval`."""

    interval: tuple[float, float]

    @staticmethod
    def of(hits: int, count: int) -> "Share":
        """The interval is Wilson's, which stays honest near 0 and 1."""
        share, weight = Share(hits / count), _Z_95**2 / count
        centre = (share + weight / 2) / (1 + weight)
        half = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
        share.interval = (max(0.0, centre - half), min(1.0, centre + half))
        return share


class Accuracy(NamedTuple):
    """On labelled samples."""

    before: Share
    after: Share


class Flip(NamedTuple):
    """A sample whose top class changed."""

    sample: int
    before: int
    after: int
    label: int | None


class Flips(Report, list[Flip]):
    """The samples whose top class changed. The first few have `pictures`, if they are images."""

    def __init__(self) -> None:
        self.pictures: dict[int, Array] = {}  # By sample, as bytes in [height, width, channels].

    def __str__(self) -> str:
        return f"[{listed(self, 20)}]"


def class_scores(value: Any) -> Array | None:
    """Return an output as [rows, classes], if it has that form."""
    if (
        not isinstance(value, np.ndarray)
        or "float" not in value.dtype.type.__name__
        or not value.size
    ):
        return None
    rows = np.atleast_2d(value)
    flat = rows.size == rows.shape[0] * rows.shape[1] and rows.shape[1] > 1
    return rows.reshape(rows.shape[:2]) if flat else None


def looks_like_scores(index: Index, tensor: Tensor) -> bool:
    """An embedding has the same shape. Scores come from a Softmax or a last linear layer."""
    node = index.producer.get(tensor)
    while node and node.op in _PASSING:
        live = [source for source in node.reads if source not in index.fixed]
        node = index.producer.get(live[0]) if len(live) == 1 else None
    if node is None or node.op not in _SCORING:
        return False
    return node.op in ("Softmax", "LogSoftmax") or not _is_named_otherwise(tensor.name)


def _is_named_otherwise(name: str) -> bool:
    """Whole words count, and the last one that tells: "box_class" holds scores, "class_box" not."""
    for word in reversed(_WORD.findall(name)):
        if _SCORES.fullmatch(word.lower()):
            return False
        if _NOT_SCORES.fullmatch(word.lower()):
            return True
    return False


@dataclass
class Predictions:
    """Counts by `k`, for the top 1 and the top 5."""

    rows: int = 0
    labelled: int = 0
    hits: dict[tuple[str, int], int] = field(default_factory=dict)
    flips: Flips = field(default_factory=Flips)

    @staticmethod
    def of(before: Array, after: Array, batch: Batch, first_sample: int) -> "Predictions":
        old, new, labels = _top_class(before), _top_class(after), batch.labels
        if labels is not None:
            _check_labels(labels, before)
        found = Predictions(len(old), 0 if labels is None else len(old))
        for k in (1, 5) if before.shape[1] > 5 else (1,):
            found.hits["agreement", k] = (
                int((old == new).sum()) if k == 1 else _in_top(after, old, k)
            )
            if labels is not None:
                for side, scores, top in (("before", before, old), ("after", after, new)):
                    found.hits[side, k] = (
                        int((top == labels).sum()) if k == 1 else _in_top(scores, labels, k)
                    )
        for at in np.flatnonzero(old != new).tolist():
            label = None if labels is None else int(labels[at])
            found.flips.append(Flip(first_sample + at, int(old[at]), int(new[at]), label))
            if (
                len(found.flips) <= _MOST_PICTURES
                and (small := thumbnail(batch.feed, at)) is not None
            ):
                found.flips.pictures[first_sample + at] = small
        return found

    def merge(self, other: "Predictions") -> None:
        self.rows += other.rows
        self.labelled += other.labelled
        self.hits |= {key: self.hits.get(key, 0) + count for key, count in other.hits.items()}
        self.flips += other.flips[: _MOST_FLIPS_KEPT - len(self.flips)]
        room = _MOST_PICTURES - len(self.flips.pictures)
        self.flips.pictures.update(itertools.islice(other.flips.pictures.items(), room))

    def agreement(self, k: int) -> Share | None:
        return (
            Share.of(self.hits["agreement", k], self.rows)
            if ("agreement", k) in self.hits
            else None
        )

    def accuracy(self, k: int) -> Accuracy | None:
        if ("before", k) not in self.hits:
            return None
        return Accuracy(
            *(Share.of(self.hits[side, k], self.labelled) for side in ("before", "after"))
        )


def _check_labels(labels: Array, scores: Array) -> None:
    if len(labels) != len(scores):
        raise SampleError(f"A run gives {len(scores)} predictions and has {len(labels)} labels.")
    if (outside := labels[(labels < 0) | (labels >= scores.shape[1])]).size:
        raise SampleError(
            f"The label {outside[0]} is not one of the model's classes, 0 to "
            f"{scores.shape[1] - 1}. Number the labels as the model does."
        )


def _top_class(scores: Array) -> Array:
    """A row with a NaN predicts nothing."""
    return np.where(np.isnan(scores).any(axis=1), -1, scores.argmax(axis=1))


def _in_top(scores: Array, classes: Array, k: int) -> int:
    """Ties go to the lower class, as they do for the top one."""
    own = scores[np.arange(len(scores)), classes][:, None]
    ahead = (scores > own) | ((scores == own) & (np.arange(scores.shape[1]) < classes[:, None]))
    return int(((ahead.sum(axis=1) < k) & ~np.isnan(scores).any(axis=1)).sum())
