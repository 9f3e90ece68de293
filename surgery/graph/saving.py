"""Writes a model so that, at every instant, its path holds the old model or the new one, whole.

External data makes that two files, and the old model may be using the name that the new data is to
have. A stand-in then holds the path for a moment: the new model, with a copy of its data under
another name. A hard link would be cheaper than a copy, but onnx refuses data that has two names.
"""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from onnx import ModelProto

from surgery.errors import SaveError
from surgery.graph import data_files, wire
from surgery.graph.encoding import Encoder
from surgery.graph.index import index_of
from surgery.graph.problems import problems_of
from surgery.graph.staging import is_marked, mark, write_file
from surgery.graph.storage import ALIGNMENT, Blob
from surgery.graph.structure import Graph
from surgery.graph.weights import Weight
from surgery.scratch import ScratchFolder, clear_abandoned, exclusively

_SCRATCH_PREFIX = ".surgery-save-"
_LOCK_NAME = ".surgery-save.lock"  # Held to rename or delete anything in a folder.
PROTOBUF_LIMIT_BYTES = (1 << 31) - 1


def to_proto(graph: Graph) -> ModelProto:
    """Return the model with all its weights inside."""
    chunks = Encoder().model(graph)
    _check_size(chunks, "Use save(), which writes the weights beside the model.")
    return ModelProto.FromString(wire.join(chunks))


def fingerprint(graph: Graph) -> bytes:
    """Return bytes that are equal for versions that would be saved alike."""
    return wire.join(Encoder(lambda _, blob: (blob.digest.hex(), 0)).model(graph))


def save_graph(graph: Graph, path: Path, external_data: bool | None) -> None:
    """By default weights are stored as they were loaded, or all outside if they pass 2 GB."""
    if problems := problems_of(graph):
        raise SaveError(
            " ".join(["The model is not valid, so it was not saved.", *map(str, problems)])
        )
    weights = [weight for weight in index_of(graph).all_weights() if weight.blob is not None]
    outside = [weight for weight in weights if weight.external and external_data is None]
    embedded = Encoder(lambda weight, _: ("", 0) if weight.external else None)
    if external_data or (external_data is None and _too_large(embedded.model(graph))):
        outside = [w for w in weights if w.external or w.nbytes > wire.INLINE_BYTES]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _clear_killed_saves(path.parent)  # First, as they may be what fills the disk.
        with contextlib.closing(_Save(graph, path, outside)) as save:
            if not save.try_keeping_data():
                save.write()
                save.publish()
    except OSError as error:
        raise SaveError(
            f"Cannot save {path}: {error.strerror}. What was there is unchanged. Free some space "
            "or choose another path."
        ) from error


class _Save:
    """One save. Its files are written in a scratch folder, and then renamed into place."""

    def __init__(self, graph: Graph, path: Path, outside: list[Weight]) -> None:
        self._graph, self._path, self._usual = graph, path, data_files.usual_name(path)
        self._offsets, self._chunks = _lay_out(outside)
        self._scratch = ScratchFolder(path.parent, _SCRATCH_PREFIX)
        self._model, self._data = self._scratch.path / "model", self._scratch.path / "data"
        self._stand_in, self._copy = self._scratch.path / "stand-in", self._scratch.path / "copy"
        self._has_copy = False

    def try_keeping_data(self) -> bool:
        """Replace the model alone if the data beside it is right already, and say if it was."""
        if not self._chunks:
            return False
        with exclusively(self._path.with_name(_LOCK_NAME)):
            if not data_files.holds_already(self._path, self._chunks):
                return False
            self._write_model(self._model, self._usual)
            self._model.replace(self._path)
        return True

    def write(self) -> None:
        """Write the weights. This is the slow part, and other saves do not wait for it."""
        if not self._chunks:
            self._write_model(self._model, self._usual)
            return
        with ThreadPoolExecutor(1) as pool:
            if self._usual.exists():
                with contextlib.suppress(RuntimeError):  # No thread starts while Python exits.
                    pool.submit(self._try_to_copy)
            write_file(self._data, self._chunks, like=self._path)

    def publish(self) -> None:
        """Rename the files into place, and delete the data that they supersede."""
        with exclusively(self._path.with_name(_LOCK_NAME)):
            try:
                for superseded in data_files.owned_by(self._path):
                    mark(self._scratch.path, superseded)
                if self._chunks:
                    self._publish_with_data()
                else:
                    self._model.replace(self._path)
            finally:
                with contextlib.suppress(OSError):  # The next save will try again.
                    self._scratch.remove_after(_delete_unused_data)

    def close(self) -> None:
        self._scratch.remove()

    def _publish_with_data(self) -> None:
        usual, unique = self._usual, data_files.unique_name(self._path)
        if not data_files.uses(self._path, usual):
            self._publish_as(unique if os.path.lexists(usual) else usual)
        elif data_files.is_used(usual, ignoring=self._path) or not self._try_to_copy():
            self._publish_as(unique)
        else:
            self._publish_by_stand_in(unique)

    def _publish_as(self, data_file: Path) -> None:
        self._write_model(self._model, data_file)
        self._rename(self._data, data_file, self._model)

    def _publish_by_stand_in(self, copy_file: Path) -> None:
        self._write_model(self._model, self._usual)
        self._write_model(self._stand_in, copy_file)
        self._rename(self._copy, copy_file, self._stand_in)
        with contextlib.suppress(OSError):  # The model is saved; the rest gives its data a name.
            self._rename(self._data, self._usual, self._model)

    def _rename(self, data: Path, data_file: Path, model: Path) -> None:
        mark(self._scratch.path, data)
        data.replace(data_file)
        model.replace(self._path)

    def _try_to_copy(self) -> bool:
        """Copy the data, unless that is done. Return False if that fails, as on a full disk."""
        if not self._has_copy:
            try:
                write_file(self._copy, self._chunks, like=self._path)
                self._has_copy = True
            except OSError:
                self._copy.unlink(missing_ok=True)
        return self._has_copy

    def _write_model(self, file: Path, data_file: Path) -> None:
        def locate(weight: Weight, blob: Blob) -> tuple[str, int] | None:
            return (data_file.name, self._offsets[weight]) if weight in self._offsets else None

        chunks = Encoder(locate).model(self._graph)
        _check_size(chunks, "Leave out external_data=False.")
        write_file(file, chunks, like=self._path)


def _clear_killed_saves(folder: Path) -> None:
    with exclusively(folder / _LOCK_NAME):
        clear_abandoned(folder, _SCRATCH_PREFIX, _delete_unused_data)


def _delete_unused_data(scratch: Path) -> None:
    """Delete what a save has marked, as made or superseded by it, and no model uses."""
    for file in scratch.parent.glob("*.data"):
        if is_marked(scratch, file) and not data_files.is_used(file):
            file.unlink()


def _lay_out(weights: list[Weight]) -> tuple[dict[Weight, int], list[wire.Chunk]]:
    offsets: dict[Weight, int] = {}
    chunks: list[wire.Chunk] = []
    end = 0
    for weight in dict.fromkeys(weights):
        padding = bytes(-end % ALIGNMENT)
        offsets[weight] = end + len(padding)
        chunks += [padding, weight.blob or b""]
        end = offsets[weight] + weight.nbytes
    return offsets, chunks


def _too_large(chunks: list[wire.Chunk]) -> bool:
    return sum(map(len, chunks)) > PROTOBUF_LIMIT_BYTES


def _check_size(chunks: list[wire.Chunk], advice: str) -> None:
    if _too_large(chunks):
        raise SaveError(f"The model is over 2 GB, the most that one ONNX message holds. {advice}")
