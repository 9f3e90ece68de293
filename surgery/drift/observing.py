"""Reads inner tensors from real runs."""

import copy
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surgery.drift.aligning import Sampled
from surgery.drift.layers import can_read
from surgery.drift.running import Budget, Comparison
from surgery.errors import RunError
from surgery.graph.index import index_of
from surgery.graph.lineage import Version
from surgery.graph.staging import atomic_folder
from surgery.graph.structure import Tensor
from surgery.graph.types import UNKNOWN, Type, dtype_code

CALIBRATION_SAMPLES = 256


def observed(
    version: Version,
    tensors: Sequence[Tensor],
    sampled: Sampled | None,
    most: float,
    reduce: Callable[[Any], Any] = copy.copy,
) -> Iterator[list[Any]]:
    sampled = sampled or Sampled.synthetic(version)
    comparison = Comparison(version, version, sampled, budget=Budget(samples=most))
    pairs = [(tensor, tensor) for tensor in tensors]
    return comparison.each_run(pairs, lambda run: [reduce(run.before[t]) for t in tensors])


def calibration_runs(
    version: Version, tensors: Sequence[Tensor], sampled: Sampled, reduce: Callable[[Any], Any]
) -> Iterator[list[Any]]:
    spread = sampled.spread(CALIBRATION_SAMPLES)
    return observed(version, tensors, spread, CALIBRATION_SAMPLES, reduce)


def value_ranges(
    version: Version, tensors: Sequence[Tensor], sampled: Sampled
) -> list[tuple[float, float]]:
    """Return each tensor's least and greatest value."""
    runs = calibration_runs(
        version, tensors, sampled, lambda x: (np.min(x, initial=0), np.max(x, initial=0))
    )
    return [(float(np.min(ends)), float(np.max(ends))) for ends in zip(*runs, strict=True)]


def observed_type(version: Version, tensor: Tensor, sampled: Sampled | None) -> Type:
    """Return a tensor's dtype and rank, as far as one run shows them."""
    if index_of(version.graph).defined_in.get(tensor) is not version.graph.main:
        return UNKNOWN
    try:
        [value] = next(observed(version, [tensor], sampled, 1))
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
    runs = observed(version, [tensor], sampled, math.inf)
    return [value for [value] in runs]


def save_values(version: Version, folder: Path, sampled: Sampled | None) -> list[Path]:
    graph, fixed = version.graph, index_of(version.graph).fixed
    made = (tensor for node in graph.main.nodes for tensor in node.writes)
    tensors = [tensor for tensor in made if tensor not in fixed and can_read(graph, tensor)]
    names = []
    with atomic_folder(folder, "values") as staged:
        for number, values in enumerate(observed(version, tensors, sampled, math.inf)):
            names.append(f"run_{number}.npz")
            arrays = {tensor.name: x for tensor, x in zip(tensors, values, strict=True)}
            _write_arrays(staged / names[-1], arrays)
    return [folder / name for name in names]


def _write_arrays(path: Path, values: dict[str, Any]) -> None:
    """np.savez takes names as keywords, so it cannot write a tensor called "file"."""
    with zipfile.ZipFile(path, "x") as archive:
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, value.astype(str) if value.dtype == object else value)
