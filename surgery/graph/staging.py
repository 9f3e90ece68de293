"""Writes files out of sight, and gives them their names only when they are complete.

The work is done in a hidden scratch folder beside the destination. What a killed process left
there is cleared by the next one, which also learns from that folder which visible files were its.
"""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from surgery.errors import SaveError
from surgery.graph import wire
from surgery.scratch import ScratchFolder, clear_abandoned

_FOLDER_PREFIX = ".surgery-folder-"
_CONTENTS = "contents"
_BYTES_PER_SEND = 4 << 20


def write_file(path: Path, chunks: Iterable[wire.Chunk], like: Path | None = None) -> None:
    """Write a new file through to the disk, with the permissions of `like` if that exists."""
    with path.open("xb", buffering=1 << 16) as stream:
        if like:
            with contextlib.suppress(OSError):
                shutil.copymode(like, path)
        written = sent = 0
        for piece in wire.pieces(chunks):
            written += stream.write(piece)
            if written - sent > _BYTES_PER_SEND:
                _send_to_disk(stream.fileno(), sent, written - sent)
                sent = written
        stream.flush()
        os.fsync(stream.fileno())


def _send_to_disk(descriptor: int, offset: int, length: int) -> None:
    """Let the disk work while the rest is being written, which shortens the wait at the end."""
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError):
            os.posix_fadvise(descriptor, offset, length, os.POSIX_FADV_DONTNEED)


def mark(scratch: Path, file: Path) -> None:
    """Note in a scratch folder that a file is ours to delete, until it is changed or replaced."""
    (scratch / _stamp(file)).touch()


def is_marked(scratch: Path, file: Path) -> bool:
    try:
        return (scratch / _stamp(file)).exists()
    except FileNotFoundError:
        return False


def _stamp(file: Path) -> str:
    """A rename changes none of these."""
    status = file.lstat()
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"


@contextlib.contextmanager
def atomic_folder(destination: Path, contents: str) -> Iterator[Path]:
    """Give a folder to fill, which becomes `destination` if the block ends without an error.

    The destination must be new or empty. `contents` says in messages what is being written.
    A mount point or the working directory cannot be replaced, so files move into it one by one;
    if that is cut short, the next try takes them out again.
    """
    try:
        folder = destination.resolve()
        for place in (folder.parent, folder):
            clear_abandoned(place, _FOLDER_PREFIX, _undo_partial_move)
        require_empty(destination, contents)
        folder.parent.mkdir(parents=True, exist_ok=True)
        is_replaceable = _is_replaceable(folder)
        scratch = ScratchFolder(folder.parent if is_replaceable else folder, _FOLDER_PREFIX)
        try:
            staged = scratch.path / _CONTENTS
            staged.mkdir()
            if folder.exists():
                shutil.copymode(folder, staged)
            yield staged
            if is_replaceable:
                _replace_folder(staged, folder)
            else:
                _move_files(staged, folder, contents)
        finally:
            scratch.remove_after(_undo_partial_move)
    except (OSError, SaveError) as error:
        # The message of a failed save in the block would name the hidden folder.
        cause = error.__cause__ if isinstance(error, SaveError) else error
        if not isinstance(cause, OSError):
            raise
        raise SaveError(
            f"Cannot write {contents} to {str(destination)!r}: {cause.strerror}. What was there "
            "is unchanged. Free some space or choose a new folder."
        ) from cause


def require_empty(folder: Path, contents: str, ignoring: Path | None = None) -> None:
    if folder.is_file() or (folder.exists() and set(folder.iterdir()) - {ignoring}):
        raise SaveError(f"{folder} is not empty. Give a new folder for the {contents}.")


def _is_replaceable(folder: Path) -> bool:
    if not folder.exists():
        return True
    is_pinned = os.path.ismount(folder) or folder.samefile(os.curdir)
    return not is_pinned and os.access(folder.parent, os.W_OK)


def _replace_folder(staged: Path, folder: Path) -> None:
    if os.name == "nt" and folder.exists():  # Windows cannot rename over even an empty folder.
        folder.rmdir()
    staged.rename(folder)


def _move_files(staged: Path, folder: Path, contents: str) -> None:
    require_empty(folder, contents, ignoring=staged.parent)
    for file in sorted(staged.iterdir()):
        mark(staged.parent, file)
        file.rename(folder / file.name)


def _undo_partial_move(scratch: Path) -> None:
    if any((scratch / _CONTENTS).glob("*")):
        for file in scratch.parent.iterdir():
            if is_marked(scratch, file):
                file.rename(scratch / _CONTENTS / file.name)
