"""Reads inner tensors from real runs, for the edits that need to know them."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from surgery.drift.aligning import Sampled
from surgery.drift.running import Budget, Comparison
from surgery.errors import RunError
from surgery.graph.index import index_of
from surgery.graph.lineage import Version
from surgery.graph.structure import Tensor
from surgery.graph.types import UNKNOWN, Type, dtype_code

CALIBRATION_SAMPLES = 256


def observed(
    version: Version, tensors: Sequence[Tensor], sampled: Sampled, most: float
) -> Iterator[list[Any]]:
    comparison = Comparison(version, version, sampled, budget=Budget(samples=most))
    pairs = [(tensor, tensor) for tensor in tensors]
    runs = comparison.each_run(
        pairs, lambda run: [copy.copy(run.before[t]) for t in tensors], caches=False
    )
    return (values for values, _ in runs)


def value_ranges(
    version: Version, tensors: Sequence[Tensor], sampled: Sampled
) -> list[tuple[float, float]]:
    """Return each tensor's least and greatest value, over samples spread evenly through the set."""
    step = math.ceil(len(sampled.samples) / CALIBRATION_SAMPLES)
    spread = sampled._replace(samples=sampled.samples[::step])
    runs = [
        [(np.min(value, initial=0), np.max(value, initial=0)) for value in values]
        for values in observed(version, tensors, spread, CALIBRATION_SAMPLES)
    ]
    return [(float(np.min(ends)), float(np.max(ends))) for ends in zip(*runs, strict=True)]


def observed_type(version: Version, tensor: Tensor, sampled: Sampled | None) -> Type:
    """Return a tensor's dtype and rank, as far as one run shows them."""
    if index_of(version.graph).defined_in.get(tensor) is not version.graph.main:
        return UNKNOWN
    try:
        [value] = next(observed(version, [tensor], sampled or Sampled.synthetic(version), 1))
    except RunError:
        return UNKNOWN
    return (
        Type(dtype_code(value.dtype), (None,) * value.ndim)
        if isinstance(value, np.ndarray)
        else UNKNOWN
    )


def values_of(version: Version, name: str, sampled: Sampled | None) -> list[Any]:
    index = index_of(version.graph)
    tensor = index.tensor(name)
    if (body := index.defined_in.get(tensor, index.main)) is not index.main:
        raise RunError(
            f"{name!r} lives inside {index.scope(body)}. extract() can make a model of that part."
        )
    runs = observed(version, [tensor], sampled or Sampled.synthetic(version), math.inf)
    return [value for [value] in runs]
