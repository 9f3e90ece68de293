"""Where the bytes of large weights live.

A `Blob` always yields the bytes that it had when it was made, or raises. Users' files are read
and never mapped, because a mapped file that another program truncates kills the process.
"""

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock
import xxhash

from surgery.errors import LoadError

ALIGNMENT = 64
_CHUNK_BYTES = 1 << 20
_FOLDER_PREFIX = "surgery-weights-"
_spilling = threading.Lock()


class OpenFile:
    """A file held open, so that it stays readable after it is replaced or deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stream = path.open("rb", buffering=0)
        self._lock = threading.Lock()
        weakref.finalize(self, self._stream.close)
        self._fingerprint = self._stat()
        self.size = self._fingerprint[0]

    def _stat(self) -> tuple[int, int]:
        status = os.fstat(self._stream.fileno())
        return status.st_size, status.st_mtime_ns

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            self._stream.seek(offset)
            data = self._stream.read(length)
        if len(data) != length or self._stat() != self._fingerprint:
            raise LoadError(
                f"{self.path} was rewritten after the model was loaded, so its weights are gone. "
                "Load it again; to_script() repeats the edits."
            )
        return data


class PrivateFile(OpenFile):
    """Our own copy of some weights, which onnxruntime may map. It goes with its last weight."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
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
    """Move the blobs that are not yet in a private file into one new such file, aligned."""
    with _spilling:
        pending = [b for b in dict.fromkeys(blobs) if not isinstance(b.place[0], PrivateFile)]
        if not pending:
            return
        path = private_folder() / f"{uuid.uuid4().hex}.bin"
        offsets = []
        try:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with path.open("wb") as stream:
                for blob in pending:
                    stream.write(bytes(-stream.tell() % ALIGNMENT))
                    offsets.append(stream.tell())
                    stream.writelines(blob.chunks())
        except BaseException as error:
            path.unlink(missing_ok=True)
            if isinstance(error, OSError):
                raise LoadError(
                    f"Cannot keep a copy of the weights in {path.parent}: {error.strerror}. "
                    "Free some space there, or point TMPDIR at a larger disk."
                ) from error
            raise
        home = PrivateFile(path)
        for blob, offset in zip(pending, offsets, strict=True):
            blob.place = (home, offset)


@functools.cache
def private_folder() -> Path:
    """Return this process's folder of weights, and clear those of processes that were killed."""
    for marker in Path(tempfile.gettempdir()).glob(f"{_FOLDER_PREFIX}*/locked"):
        with contextlib.suppress(OSError), filelock.FileLock(marker.with_name("lock"), timeout=0):
            shutil.rmtree(marker.parent)
    folder = Path(tempfile.mkdtemp(prefix=_FOLDER_PREFIX))
    lock = filelock.FileLock(folder / "lock", thread_local=False)
    lock.acquire()
    (folder / "locked").touch()
    atexit.register(_remove_folder, folder, lock, os.getpid())
    return folder


def _remove_folder(folder: Path, lock: filelock.BaseFileLock, owner: int) -> None:
    if os.getpid() == owner:
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)
