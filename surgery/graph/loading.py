"""Reads a model from a file, bytes or a proto, without holding its weights in memory."""

import copy
import io
import os
import uuid
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import ModelProto, SparseTensorProto, TensorProto

from surgery.errors import LoadError, did_you_mean
from surgery.graph import wire
from surgery.graph.decoding import decode_model
from surgery.graph.encoding import external_entry
from surgery.graph.foreign import explain_foreign_file
from surgery.graph.storage import Blob, OpenFile, make_private
from surgery.graph.structure import Graph
from surgery.graph.types import Type, dtype_name, numpy_dtype
from surgery.graph.weights import Weight

# Larger files are read in place: copying one would take longer than editing and saving it.
COPY_LIMIT_BYTES = 1 << 30
# Some exporters write one small file per weight, more than can be held open.
_READ_WHOLE_BYTES = 1 << 20
_STAND_IN = uuid.uuid4().hex  # A key that no file holds.


def load_graph(source: str | os.PathLike[str] | bytes | ModelProto) -> Graph:
    if isinstance(source, ModelProto):
        proto = ModelProto()
        proto.CopyFrom(source)
        return _Loader("The ModelProto", b"").decode(proto)
    if isinstance(source, bytes):
        loader = _Loader("The byte string", source)
        return loader.decode(loader.parse(io.BytesIO(source)))
    path = Path(source).expanduser()
    try:
        loader = _Loader(str(path), OpenFile(_existing_file(path)), path)
        with path.open("rb") as stream:
            return loader.decode(loader.parse(stream))
    except OSError as error:
        raise LoadError(
            f"Cannot read {error.filename or path}: {error.strerror}. Check the path and its "
            "permissions."
        ) from error


def read_tensor(source: TensorProto | SparseTensorProto) -> Weight:
    """Make a weight from a copy of a proto, less its name."""
    proto = copy.copy(source)
    if isinstance(proto, SparseTensorProto):
        proto.values.ClearField("name")
        return Weight.inline(proto)
    name = proto.name
    proto.ClearField("name")
    return _Loader("the graph", b"").read_weight(proto, name)


def _existing_file(path: Path) -> Path:
    if path.is_file():
        return path
    if (path / "saved_model.pb").exists():
        raise LoadError(f"{path} is a TensorFlow SavedModel, not ONNX. Convert it with tf2onnx.")
    if path.is_dir():
        raise LoadError(f"{path} is a folder. Give the path of the .onnx file in it.")
    hint = did_you_mean(path.name, [sibling.name for sibling in path.parent.glob("*.onnx")])
    raise LoadError(f"There is no file {path.absolute()}.{hint or ' Check the path.'}")


class _Loader:
    def __init__(self, title: str, home: OpenFile | bytes, path: Path | None = None) -> None:
        self._title, self._home, self._path = title, home, path
        self._data_files: dict[str, OpenFile | bytes] = {}
        self._blobs: list[Blob] = []

    def parse(self, stream: BinaryIO) -> ModelProto:
        """Read all but the large weights, for which stand-ins record where they lie."""
        head = stream.read(512)
        if not head:
            raise LoadError(f"{self._title} is empty. Export or download the model again.")
        if foreign := explain_foreign_file(head):
            raise LoadError(f"{self._title} is {foreign}")
        try:
            skeleton = wire.strip_weights(
                stream, lambda *place: external_entry(_STAND_IN, " ".join(map(str, place)))
            )
            return ModelProto.FromString(skeleton)
        except (wire.MalformedError, DecodeError, UnicodeDecodeError) as error:
            cut_short = isinstance(error, wire.TruncatedError) and head.startswith(b"\x08")
            fault = "is truncated" if cut_short else "is not an ONNX model, or is damaged"
            raise LoadError(f"{self._title} {fault}. Export or download it again.") from error

    def decode(self, proto: ModelProto) -> Graph:
        if not proto.HasField("graph") or not proto.opset_import:
            lacking = "opset" if proto.HasField("graph") else "graph"
            raise LoadError(
                f"{self._title} has no {lacking}: it is truncated, or is not an ONNX model. "
                "Export or download it again."
            )
        try:
            graph = decode_model(proto, self.read_weight)
        except wire.MalformedError as error:
            raise LoadError(f"{self._title} is damaged: {error}. Export it again.") from None
        make_private(filter(_worth_copying, self._blobs))
        return graph

    def read_weight(self, proto: TensorProto, name: str) -> Weight:
        kind = Type(proto.data_type, tuple(proto.dims))
        if dtype_name(kind.dtype) == "?":
            raise LoadError(
                f"Weight {name!r} in {self._title} has the unknown element type {kind.dtype}. "
                "Upgrade the onnx package, or export the model again."
            )
        entries = {entry.key: entry.value for entry in proto.external_data}
        number, external = TensorProto.RAW_DATA_FIELD_NUMBER, False
        if _STAND_IN in entries:
            number, offset, length = map(int, entries[_STAND_IN].split())
            blob = Blob(self._home, offset, length)
        elif external := proto.data_location == TensorProto.EXTERNAL:
            blob = self._external_blob(name, kind, entries)
            proto.ClearField("data_location")
        elif len(data := proto.raw_data) > wire.INLINE_BYTES:
            blob = Blob(data)
        else:
            _check_length(name, kind, len(data) or None)
            return Weight.inline(proto)
        _check_length(name, kind, len(blob))
        proto.ClearField("raw_data")
        proto.ClearField("external_data")
        self._blobs.append(blob)
        return Weight(kind, proto.SerializeToString(), blob, number, external)

    def _external_blob(self, name: str, kind: Type, entries: dict[str, str]) -> Blob:
        location = entries.get("location", "")
        if location not in self._data_files:
            path = self._data_path(name, location)
            small = path.stat().st_size < _READ_WHOLE_BYTES
            self._data_files[location] = path.read_bytes() if small else OpenFile(path)
        home = self._data_files[location]
        size = len(Blob(home))
        offset, length = entries.get("offset", "0"), entries.get("length", "0")
        if offset.isdecimal() and length.isdecimal():
            full = (kind.elements or 0) * numpy_dtype(kind.dtype).itemsize
            # Without a length, packed types take less than an item each and run to the end.
            count = int(length) or (full if _is_unpacked(kind) else size - int(offset))
            if int(offset) + count <= size and count >= 0:
                return Blob(home, int(offset), count)
        raise LoadError(
            f"Weight {name!r} lies outside its data file {location!r}, which has {size:,} bytes. "
            "That file is truncated, a Git LFS pointer, or from another model: fetch it again."
        )

    def _data_path(self, name: str, location: str) -> Path:
        if self._path is None:
            raise LoadError(
                f"Weight {name!r} is stored in the file {location!r}, and a model in memory has no "
                "folder to look in. Pass the path of the model instead."
            )
        # In the Hugging Face cache, model and data are both links into one folder of blobs.
        folders = [self._path.parent.resolve(), self._path.resolve().parent]
        relative = PureWindowsPath(location.replace("\0", ""))
        found = [(folder / relative.as_posix()).resolve() for folder in folders]
        path = next((candidate for candidate in found if candidate.exists()), found[0])
        if relative.anchor or not any(path.is_relative_to(folder) for folder in folders):
            raise LoadError(
                f"Weight {name!r} points at {location!r}, which is outside the model's folder. "
                "Keep external data in or below the folder of the model."
            )
        if not path.is_file():
            raise LoadError(
                f"The external data file {location!r} of {self._title} is missing (weight {name!r} "
                f"needs it). Copy it into {folders[0]}."
            )
        return path


def _check_length(name: str, kind: Type, length: int | None) -> None:
    needed = (kind.elements or 0) * numpy_dtype(kind.dtype).itemsize
    if length is not None and length < needed and _is_unpacked(kind):
        raise wire.MalformedError(f"weight {name!r} is {kind} but has {length:,} bytes")


def _is_unpacked(kind: Type) -> bool:
    return not dtype_name(kind.dtype).startswith(
        ("int4", "uint4", "int2", "uint2", "float4", "float6_")
    )


def _worth_copying(blob: Blob) -> bool:
    home = blob.place[0]
    # Windows cannot replace a file that is held open, as saving over the source must.
    return isinstance(home, bytes) or home.size <= COPY_LIMIT_BYTES or os.name == "nt"
