"""Samples that arrive as files, or as a stream that can be read only once."""

import pickle
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from surgery.errors import SampleError
from surgery.graph.storage import Blob, write_private
from surgery.graph.types import Array

_SET, _INPUT = r"test_data_set_(\d+)", r"input_(\d+)\.pb"
_MOST_STREAMED = 1_000_000
_MOST_STREAMED_BYTES = 50 << 30


class InOrder(list[Array]):
    """One value for each input of the model, in the model's order."""


def read_samples(path: Path) -> Any:
    if not path.exists():
        raise SampleError(f"There is no file or folder {str(path)!r} to read samples from.")
    try:
        if path.is_dir():
            return _test_data_sets(path)
        if path.suffix.lower() in (".npy", ".npz"):
            return _arrays(path)
    except (ValueError, TypeError, EOFError, OSError, zipfile.BadZipFile, DecodeError) as error:
        raise SampleError(f"Cannot read samples from {path.name!r}: {error}") from None
    raise SampleError(f"Samples cannot be {path.name!r}. Give a .npy or .npz file, or a folder.")


def _arrays(path: Path) -> Array | dict[str, Array]:
    """A file is not mapped, as writing it again would then crash the kernel."""
    loaded = np.load(path)
    if isinstance(loaded, np.ndarray):
        return loaded
    with loaded:
        return next(iter(loaded.values())) if len(loaded) == 1 else dict(loaded)


def holds_test_data(folder: Path) -> bool:
    return bool(_numbered(folder, _SET) or _numbered(folder, _INPUT))


def _test_data_sets(folder: Path) -> list[InOrder]:
    sets = [
        InOrder(
            onnx.numpy_helper.to_array(onnx.load_tensor(path), str(each))
            for path in _numbered(each, _INPUT)
        )
        for each in _numbered(folder, _SET) or [folder]
    ]
    if not all(sets):
        raise SampleError(
            f"{folder.name!r} has no test_data_set_0/input_0.pb, or a set without inputs. For "
            "pictures, use surgery.images(folder)."
        )
    return sets


def _numbered(folder: Path, pattern: str) -> list[Path]:
    found = ((re.fullmatch(pattern, path.name, re.IGNORECASE), path) for path in folder.iterdir())
    return [path for _, path in sorted((int(match[1]), path) for match, path in found if match)]


class Spool:
    """Holds a stream in a temporary file, so that every check meets the same samples."""

    def __init__(self, stream: Iterable[Any]) -> None:
        self.labels: list[Array] = []
        file, starts = write_private([pickled] for pickled in self._pickled(stream))
        self._bytes, self._bounds = Blob(file), [*starts, file.size]

    def _pickled(self, stream: Iterable[Any]) -> Iterator[bytes]:
        """Yield each sample's bytes, and keep its labels."""
        is_loader, size = bool(getattr(stream, "batch_size", None)), 0
        samples = (one for item in stream for one in _samples_in(item, is_loader))
        for count, (data, label) in enumerate(samples):
            self.labels += label
            if count == _MOST_STREAMED or size > _MOST_STREAMED_BYTES:
                raise SampleError(
                    f"The samples go on past {_MOST_STREAMED:,} items or "
                    f"{_MOST_STREAMED_BYTES >> 30} GB. Take some with itertools.islice."
                )
            pickled = pickle.dumps(data, pickle.HIGHEST_PROTOCOL)
            size += len(pickled)
            yield pickled

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, key: int) -> Any:
        at = range(len(self))[key]
        start, end = self._bounds[at : at + 2]
        return pickle.loads(self._bytes.part(start, end - start).read())


def _samples_in(item: Any, is_batch: bool) -> list[tuple[Any, list[Array]]]:
    """A DataLoader yields [inputs] or [inputs, labels], and each row of those is one sample."""
    labels = []
    if isinstance(item, tuple | list) and len(item) in (1, 2) and not np.isscalar(item[0]):
        item, labels = item[0], [np.array(label) for label in item[1:]]
    named = isinstance(item, Mapping)
    data = {name: _plain(value) for name, value in item.items()} if named else _plain(item)
    parts = (*(data.values() if named else [data]), *labels)
    sizes = {len(part) if getattr(part, "ndim", 0) else 0 for part in parts}
    if not is_batch or len(sizes) != 1 or sizes == {0}:
        return [(data, labels)]
    rows = (slice(at, at + 1) for at in range(sizes.pop()))
    return [
        (
            {name: x[row] for name, x in data.items()} if named else data[row],
            [x[row] for x in labels],
        )
        for row in rows
    ]


def _plain(value: Any) -> Any:
    return np.asarray(value) if hasattr(value, "__array__") else value
