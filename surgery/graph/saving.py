"""Writes a model so that, at every instant, its path holds the old model or the new one, whole.

External data makes that two files. The data is written under a name that nothing uses, and the
model that points at it is swapped in. Only then does the data take its usual name.
"""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

from onnx import ModelProto

from surgery.errors import SaveError
from surgery.graph import wire
from surgery.graph.encoding import Encoder, external_entry
from surgery.graph.index import index_of
from surgery.graph.problems import problems_of
from surgery.graph.storage import ALIGNMENT, Blob
from surgery.graph.structure import Graph
from surgery.graph.weights import Weight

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
        _publish(graph, path, outside)
    except OSError as error:
        raise SaveError(
            f"Cannot save {path}: {error.strerror}. What was there is unchanged. Free some space "
            "or choose another path."
        ) from error


def _publish(graph: Graph, path: Path, outside: list[Weight]) -> None:
    offsets, data = _lay_out(outside)

    def swap_in(data_file: Path) -> None:
        def locate(weight: Weight, blob: Blob) -> tuple[str, int] | None:
            return (data_file.name, offsets[weight]) if weight in offsets else None

        chunks = Encoder(locate).model(graph)
        _check_size(chunks, "Leave out external_data=False.")
        write_atomically(path, *chunks)

    superseded = _own_data_files(path)
    fresh, usual = _unused_name(path, "data"), path.with_name(f"{path.name}.data")
    try:
        if outside:
            _write(fresh, data, like=path)
        swap_in(fresh)
    except BaseException:
        if not _points_at(path, fresh):  # An interrupt can land just after the swap.
            fresh.unlink(missing_ok=True)
        raise
    # The model is saved. What follows only tidies, and fails where there are no hard links.
    with contextlib.suppress(OSError):
        for old in superseded:
            if not any(_points_at(other, old) for other in path.parent.iterdir() if other != old):
                old.unlink()
        if outside:
            os.link(fresh, usual)
            swap_in(usual)
            fresh.unlink()


def require_empty(folder: Path, contents: str) -> None:
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise SaveError(f"{folder} is not empty. Give a new folder for the {contents}.")


def write_atomically(path: Path, *chunks: wire.Chunk) -> None:
    temporary = _unused_name(path, "tmp")
    try:
        _write(temporary, chunks, like=path)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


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


def _write(path: Path, chunks: Iterable[wire.Chunk], like: Path) -> None:
    with path.open("xb", buffering=1 << 16) as stream:
        with contextlib.suppress(OSError):
            shutil.copymode(like, path)
        for chunk in chunks:
            if isinstance(chunk, bytes):
                stream.write(chunk)
            else:
                stream.writelines(chunk.chunks())
        stream.flush()
        os.fsync(stream.fileno())


def _unused_name(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.{suffix}")


def _own_data_files(path: Path) -> list[Path]:
    """Return the data files that are named after this model and that it uses."""
    ours = re.compile(re.escape(path.name) + r"(\.[0-9a-f]{8})?\.data")
    named = [file for file in path.parent.iterdir() if ours.fullmatch(file.name)]
    return [file for file in named if _points_at(path, file)]


def _points_at(model: Path, data_file: Path) -> bool:
    if not model.is_file():
        return False
    try:
        with model.open("rb") as stream:
            is_model = stream.read(1) == b"\x08"  # Writers put ir_version first.
            skeleton = wire.strip_weights(stream, lambda *_: b"") if is_model else b""
    except (OSError, wire.MalformedError):
        return False
    return external_entry("location", data_file.name) in skeleton


def _too_large(chunks: list[wire.Chunk]) -> bool:
    return sum(map(len, chunks)) > PROTOBUF_LIMIT_BYTES


def _check_size(chunks: list[wire.Chunk], advice: str) -> None:
    if _too_large(chunks):
        raise SaveError(f"The model is over 2 GB, the most that one ONNX message holds. {advice}")
