"""Inputs to run a model on, as users hold them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from surgery.errors import SampleError
from surgery.graph.types import Array, Type
from surgery.runtime.sources import Spool, read_samples

Inputs = Mapping[str, Type]


class Sample(NamedTuple):
    """The input of one run, an array or a dict of them by name, and its labels if any."""

    data: Any
    label: Array | None = None


class Samples:
    """Lazy, re-iterable inputs with their labels.

    `inputs` is an array with a leading sample axis, a dict of such arrays by input name, a list,
    generator or DataLoader with one item per run, a .npy or .npz file, or a folder of ONNX test
    data. `labels` holds the class number of each sample.

    `state` maps inputs to the outputs that feed them in the next run: {"h": "h_next"}. They start
    as the first sample gives them, or as zeros.
    """

    _inputs: Any
    labels: Sequence[Array] | None
    synthetic = False
    from_pictures = False
    class_count: int | None = None  # Set where class numbers come from sorting their names.

    def __init__(
        self, inputs: Any, labels: Any = None, state: Mapping[str, str] | None = None
    ) -> None:
        self.state: Mapping[str, str] = dict(
            state or (inputs.state if isinstance(inputs, Samples) else {})
        )
        if isinstance(inputs, str | os.PathLike):
            inputs = read_samples(Path(inputs).expanduser())
        elif isinstance(inputs, Iterable) and not hasattr(inputs, "__getitem__"):
            if isinstance(inputs, Set):
                raise SampleError("Samples cannot be a set, which has no order. Give a list.")
            inputs = Spool(inputs)
            labels = inputs.labels or None if labels is None else labels
        if isinstance(inputs, Samples):
            labels = inputs.labels if labels is None else labels
            inputs = inputs._inputs
        elif isinstance(inputs, Mapping):
            inputs = _Rows(inputs)
        if isinstance(inputs, bytes) or not hasattr(inputs, "__getitem__") or not _sized(inputs):
            raise SampleError(
                f"Samples cannot be a {type(inputs).__name__}. Give an array, a dict of arrays, a "
                "list of feed dicts, or surgery.images(folder)."
            )
        if not len(inputs):
            raise SampleError(
                "There are no samples. Give at least one, or None for synthetic ones."
            )
        self._inputs = inputs
        self.labels = None if labels is None else _class_numbers(labels, len(inputs))

    def __len__(self) -> int:
        return len(self._inputs)

    def __getitem__(self, key: int | slice) -> Any:
        """Return one sample's input, or some of the samples with their labels."""
        if not isinstance(key, slice):
            return self._inputs[key]
        return self.picked(range(len(self))[key])

    def picked(self, numbers: Sequence[int]) -> "Samples":
        """Return the samples at some positions, with their labels."""
        labels = None if self.labels is None else [self.labels[at] for at in numbers]
        part = Samples(_Picked(self._inputs, numbers), labels, self.state)
        part.class_count, part.synthetic = self.class_count, self.synthetic
        part.from_pictures = self.from_pictures
        return part

    def __iter__(self) -> Iterator[Any]:
        return (self._inputs[at] for at in range(len(self)))

    def read(self, inputs: Inputs, positions: Iterable[int]) -> Iterator[Sample]:
        """Yield some samples for a model with these inputs, from which images take their size."""
        source = _suited(self._inputs, inputs)
        for at in positions:
            yield Sample(source[at], None if self.labels is None else self.labels[at])

    def __repr__(self) -> str:
        return f"<{len(self):,} {'unlabelled' if self.labels is None else 'labelled'} samples>"


def as_samples(samples: Any, labels: Any = None) -> Samples:
    return samples if isinstance(samples, Samples) and labels is None else Samples(samples, labels)


def _sized(inputs: Any) -> bool:
    return hasattr(inputs, "__len__") and getattr(inputs, "ndim", 1) > 0


class _Picked:
    """Some samples of a source, which is not copied."""

    def __init__(self, source: Any, numbers: Sequence[int]) -> None:
        self._source, self._numbers = source, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, at: int) -> Any:
        return self._source[self._numbers[at]]

    def suited_to(self, inputs: Inputs) -> "_Picked":
        return _Picked(_suited(self._source, inputs), self._numbers)


def _suited(source: Any, inputs: Inputs) -> Any:
    return source.suited_to(inputs) if hasattr(source, "suited_to") else source


class _Rows:
    """A dict of arrays, read one sample at a time."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self._columns = dict(columns)
        lengths = {name: len(c) if _sized(c) else 0 for name, c in self._columns.items()}
        if len(set(lengths.values())) != 1 or 0 in lengths.values():
            raise SampleError(
                f"A dict of arrays needs the same number of samples in each, not {lengths}. For a "
                "single run, put the dict in a list."
            )

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def __getitem__(self, key: int) -> Any:
        return {name: column[key] for name, column in self._columns.items()}


def _class_numbers(labels: Any, count: int) -> Sequence[Array]:
    rows = [np.asarray(row) for row in labels] if np.iterable(labels) else []
    if len(rows) != count:
        raise SampleError(f"There are {count:,} samples and {len(rows):,} labels. Give one each.")
    for row in rows:
        if row.dtype.kind not in "iuf" or (row != np.round(row)).any():
            raise SampleError(
                f"Labels are class numbers, not {row.tolist()!r}. Convert them first."
            )
    return [row.astype(np.int64).ravel() for row in rows]
