"""Folders for work in progress, which a later process clears if their own is killed.

A folder is in use for as long as the lock file in it is held. The system drops that lock when its
process ends, however it ends.
"""

import contextlib
import io
import os
import secrets
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

from surgery.forks import delaying_forks, in_forked_child

_LOCK_NAME = "lock"
_TOKEN_BYTES = 8
_open_locks: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


class ScratchFolder:
    """A new folder, which goes on `remove()`, with this object, or when this process exits."""

    def __init__(self, parent: Path, prefix: str) -> None:
        self._owner = os.getpid()
        self.path, self._lock = _new_locked_folder(parent, prefix)
        self.remove = weakref.finalize(self, _remove, self.path, self._lock)

    def remove_after(self, undo: Callable[[Path], None]) -> None:
        """Give the folder to `undo`, and remove it. If `undo` fails, it is left as abandoned."""
        try:
            undo(self.path)
        except BaseException:
            self._lock.close()
            raise
        self.remove()

    @property
    def is_usable(self) -> bool:
        """False in a forked child, and once a cleaner of temporary files has been at it."""
        return self._owner == os.getpid() and _is_at(self._lock, self.path / _LOCK_NAME)


def temporary_root() -> Path:
    """Return the folder for temporary files, made again if a cleaner has removed it."""
    root = Path(tempfile.gettempdir())
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    return root


def clear_abandoned(
    parent: Path, prefix: str, undo: Callable[[Path], None] = lambda folder: None
) -> None:
    """Remove this user's scratch folders whose process has ended. `undo` gets each one first."""
    for folder in parent.glob(prefix + "[0-9a-f]" * 2 * _TOKEN_BYTES):
        with contextlib.suppress(OSError):  # It is in use, or another process was quicker.
            if _is_own_folder(folder):
                with _open_lock(folder / _LOCK_NAME) as lock:
                    _take(lock, wait=False)
                    if _is_at(lock, folder / _LOCK_NAME):
                        undo(folder)
                        _remove(folder, lock)


@contextlib.contextmanager
def exclusively(path: Path) -> Iterator[None]:
    """Keep other threads and processes out, by a lock file that is gone afterwards."""
    lock = _held_lock(path)
    try:
        yield
    finally:
        _release(lock, path)


def _new_locked_folder(parent: Path, prefix: str) -> tuple[Path, io.FileIO]:
    while True:
        folder = parent / (prefix + secrets.token_hex(_TOKEN_BYTES))
        folder.mkdir(mode=0o700)
        with contextlib.suppress(FileNotFoundError):  # Not yet locked, it passed for abandoned.
            return folder, _held_lock(folder / _LOCK_NAME)


def _remove(folder: Path, lock: io.FileIO) -> None:
    if lock.closed:  # The folder was abandoned, or belongs to the parent of this forked child.
        return
    # The lock goes last, so that whoever takes it next finds nothing being deleted.
    with contextlib.suppress(OSError):
        for entry in set(folder.iterdir()) - {folder / _LOCK_NAME}:
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink(missing_ok=True)
    _release(lock, folder / _LOCK_NAME)
    with contextlib.suppress(OSError):
        folder.rmdir()


def _is_own_folder(path: Path) -> bool:
    is_own = not hasattr(os, "getuid") or path.lstat().st_uid == os.getuid()
    return is_own and path.is_dir() and not path.is_symlink()


def _held_lock(path: Path) -> io.FileIO:
    while True:
        lock = _open_lock(path)
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            _take(lock, wait=True)
        if _is_at(lock, path):
            return lock
        lock.close()  # Its last holder removed it.


def _open_lock(path: Path) -> io.FileIO:
    with delaying_forks():
        try:
            lock = io.FileIO(path, "a")
        except PermissionError:
            if not path.exists():
                raise
            lock = io.FileIO(path)  # Another user made it.
        _open_locks.add(lock)
    return lock


def _is_at(file: io.FileIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


if sys.platform == "win32":
    import msvcrt

    def _take(lock: io.FileIO, wait: bool) -> None:
        msvcrt.locking(lock.fileno(), msvcrt.LK_LOCK if wait else msvcrt.LK_NBLCK, 1)

    def _release(lock: io.FileIO, path: Path) -> None:
        lock.close()  # An open file cannot be deleted.
        with contextlib.suppress(OSError):
            path.unlink()

else:
    import fcntl

    def _take(lock: io.FileIO, wait: bool) -> None:
        fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _release(lock: io.FileIO, path: Path) -> None:
        with lock, contextlib.suppress(OSError):
            path.unlink()


def _close_inherited_locks() -> None:
    """A child that kept them open would hold them after its parent had let go, or had died."""
    for lock in _open_locks:
        lock.close()


in_forked_child(_close_inherited_locks)
