"""Where the bytes of large weights live.

A `Blob` always yields the bytes that it had when it was made, or raises. Users' files are read
and never mapped, because a mapped file that another program truncates kills the process.
"""

import atexit
import contextlib
import functools
import io
import os
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash

from surgery.errors import LoadError
from surgery.forks import delaying_forks, new_lock
from surgery.scratch import ScratchFolder, clear_abandoned, temporary_root

ALIGNMENT = 64
_CHUNK_BYTES = 1 << 20
_FOLDER_PREFIX = "surgery-weights-"
_folder: ScratchFolder | None = None
_folder_lock, _spilling, _seeking = new_lock(), new_lock(), new_lock()


class OpenFile:
    """A file held open, so that it stays readable after it is replaced or deleted."""

    def __init__(self, path: Path, descriptor: int | None = None) -> None:
        self.path = path
        self._stream = io.FileIO(path if descriptor is None else descriptor)
        weakref.finalize(self, self._stream.close)
        self._fingerprint = self._stat()
        self.size = self._fingerprint[0]

    def _stat(self) -> tuple[int, int]:
        status = os.fstat(self._stream.fileno())
        return status.st_size, status.st_mtime_ns

    def read(self, offset: int, length: int) -> bytes:
        data = _read_at(self._stream, offset, length)
        if len(data) != length or self._stat() != self._fingerprint:
            raise LoadError(
                f"{self.path} was rewritten after the model was loaded, so its weights are gone. "
                "Load it again; to_script() repeats the edits."
            )
        return data


def _read_at(file: io.FileIO, offset: int, length: int) -> bytes:
    """Read without the file's position, which forked processes share."""
    if hasattr(os, "pread"):
        return os.pread(file.fileno(), length, offset)
    with _seeking:  # Windows has neither pread nor fork.
        file.seek(offset)
        return file.read(length)


class PrivateFile(OpenFile):
    """Our own copy of some bytes, which onnxruntime may map. It goes with its last blob."""

    def __init__(self, path: Path, descriptor: int) -> None:
        super().__init__(path, descriptor)
        weakref.finalize(self, self._delete, path, os.getpid())

    def _stat(self) -> tuple[int, int]:
        return os.fstat(self._stream.fileno()).st_size, 0  # Cleaners of temporary files touch them.

    @staticmethod
    def _delete(path: Path, owner: int) -> None:
        if os.getpid() == owner:  # A forked data loader must not delete its parent's weights.
            with contextlib.suppress(OSError):
                path.unlink()


class Blob:
    """A run of bytes, in memory or in a file."""

    def __init__(self, home: OpenFile | bytes, offset: int = 0, length: int | None = None) -> None:
        self.place = (home, offset)
        size = len(home) if isinstance(home, bytes) else home.size
        self._length = size - offset if length is None else length

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[type["Blob"], tuple[bytes]]:
        return Blob, (self.read(),)

    def part(self, start: int, length: int) -> "Blob":
        home, offset = self.place
        return Blob(home, offset + start, length)

    def chunks(self) -> Iterator[bytes]:
        home, offset = self.place
        for start in range(offset, offset + self._length, _CHUNK_BYTES):
            length = min(_CHUNK_BYTES, offset + self._length - start)
            yield (
                home[start : start + length]
                if isinstance(home, bytes)
                else home.read(start, length)
            )

    def read(self) -> bytes:
        return b"".join(self.chunks())

    @functools.cached_property
    def digest(self) -> bytes:
        state = xxhash.xxh3_128()
        for chunk in self.chunks():
            state.update(chunk)
        return state.digest()


def make_private(blobs: Iterable[Blob]) -> None:
    """See that each blob lies, aligned, in a file that is in `private_folder()` now.

    The others are copied into one new file. That includes those whose file a cleaner has removed,
    and in a forked child those of the parent, which may remove its files at any time.
    """
    with delaying_forks(), _spilling:
        distinct = list(dict.fromkeys(blobs))
        homes = {home for blob in distinct if isinstance(home := blob.place[0], PrivateFile)}
        in_place = {id(home) for home in homes if _is_in_private_folder(home.path)}
        pending = [blob for blob in distinct if id(blob.place[0]) not in in_place]
        if not pending:
            return
        try:
            home, offsets = write_private((blob.chunks() for blob in pending), ALIGNMENT)
        except OSError as error:
            raise _no_room(error) from error
        for blob, offset in zip(pending, offsets, strict=True):
            blob.place = (home, offset)


def write_private(
    items: Iterable[Iterable[bytes]], alignment: int = 1
) -> tuple[PrivateFile, list[int]]:
    """Write items, each given in pieces, to a new private file. Return it, and their offsets."""
    path, offsets = private_folder() / f"{uuid.uuid4().hex}.bin", []
    try:
        with path.open("x+b") as stream:
            for pieces in items:
                stream.write(bytes(-stream.tell() % alignment))
                offsets.append(stream.tell())
                stream.writelines(pieces)
                stream.flush()  # A process that forks for the next item must inherit no buffer.
            # A cleaner may have removed the name by now.
            return PrivateFile(path, os.dup(stream.fileno())), offsets
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def private_folder() -> Path:
    """Return this process's folder of weights, which is a new one if the last was cleaned away."""
    global _folder
    with delaying_forks(), _folder_lock:
        if _folder is None or not _folder.is_usable:
            try:
                _clear_folders_of_ended_processes()
                _folder = ScratchFolder(temporary_root(), _FOLDER_PREFIX)
            except OSError as error:
                raise _no_room(error) from error
        return _folder.path


def _is_in_private_folder(path: Path) -> bool:
    return path.parent == private_folder() and path.exists()


def _no_room(error: OSError) -> LoadError:
    return LoadError(
        f"Cannot keep a copy of the weights in {tempfile.gettempdir()}: {error.strerror}. "
        "Free some space there, or point TMPDIR at a larger disk."
    )


@atexit.register  # Workers of multiprocessing end without tidying up.
def _clear_folders_of_ended_processes() -> None:
    with contextlib.suppress(OSError):
        clear_abandoned(Path(tempfile.gettempdir()), _FOLDER_PREFIX)
