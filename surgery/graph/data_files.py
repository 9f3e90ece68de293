"""Works out which external data files the models in a folder use."""

import os
import re
from pathlib import Path

from surgery.graph import wire
from surgery.graph.encoding import external_entry

_OWN_FOLDER = ("", "./")  # How a location may spell the folder of its model.


def usual_name(model: Path) -> Path:
    return model.with_name(f"{model.name}.data")


def unique_name(model: Path) -> Path:
    """Return a name for a model's data that nothing uses."""
    return model.with_name(f"{model.name}.{os.urandom(4).hex()}.data")


def owned_by(model: Path) -> list[Path]:
    """Return the data files that are named after this model and that it uses."""
    ours = re.compile(re.escape(model.name) + r"(\.[0-9a-f]{8})?\.data")
    named = [file for file in model.parent.iterdir() if ours.fullmatch(file.name)]
    return [file for file in named if uses(model, file)]


def holds_already(model: Path, chunks: list[wire.Chunk]) -> bool:
    """Say whether a model uses a data file that is just what saving these bytes would write."""
    data_file = usual_name(model)
    if not data_file.exists() or not uses(model, data_file):
        return False
    found = data_file.lstat()
    wanted = (model.stat().st_mode, 1, sum(map(len, chunks)))
    if (found.st_mode, found.st_nlink, found.st_size) != wanted:
        return False
    with data_file.open("rb") as stream:
        return all(stream.read(len(piece)) == piece for piece in wire.pieces(chunks))


def is_used(data_file: Path, ignoring: Path | None = None) -> bool:
    """Say whether a model beside it uses a file. A link to the ignored model is ignored too."""
    ignored = ignoring and ignoring.parent.resolve() / ignoring.name
    return any(
        other not in (data_file, ignoring) and uses(other, data_file) and other.resolve() != ignored
        for other in data_file.parent.iterdir()
    )


def uses(model: Path, data_file: Path) -> bool:
    if not model.is_file():
        return False
    try:
        with model.open("rb") as stream:
            # Writers put ir_version first.
            is_model = stream.read(1) == b"\x08" or model.suffix == ".onnx"
            skeleton = wire.strip_weights(stream, lambda *_: b"") if is_model else b""
    except (FileNotFoundError, PermissionError, wire.MalformedError):
        return False
    locations = (folder + data_file.name for folder in _OWN_FOLDER)
    return any(external_entry("location", location) in skeleton for location in locations)
