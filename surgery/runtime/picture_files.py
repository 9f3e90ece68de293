"""Finds the pictures in and below a folder, and warns of any that it must leave out."""

import mimetypes
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from surgery.errors import SampleError
from surgery.wording import counted, listed

# Pillow knows these, but cannot decode them by itself, or they hold other data than pictures.
_UNDECODED = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
# Pictures that the system's table of media types may lack. Most are cameras' raw files.
_PICTURE_SUFFIXES = {".avif", ".exr", ".hdr", ".heic", ".heif", ".hif", ".jxl", ".jxr", ".pam"}
_PICTURE_SUFFIXES |= {
    ".arw",
    ".cr2",
    ".cr3",
    ".dcm",
    ".dng",
    ".nef",
    ".orf",
    ".raf",
    ".raw",
    ".rw2",
}


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter, where other systems join the two."""
    return unicodedata.normalize("NFC", name)


def picture_paths(root: Path) -> list[Path]:
    """Return the pictures in name order. Links are followed, and hidden files are passed over."""
    formats = Image.registered_extensions()
    readable = {
        suffix for suffix, name in formats.items() if name in Image.OPEN.keys() - _UNDECODED
    }
    readable.add(".mpo")  # Pillow opens it as a JPEG.
    paths, left_out = [], []
    for path, fault in _files(root, (root.resolve(),)):
        suffix = path.suffix.lower()
        if not fault and (suffix in readable or (not suffix and _opens(path))):
            paths.append(path)
        elif fault or _looks_like_a_picture(path):
            fault = fault or "Pillow does not read this kind of file; convert it to PNG or JPEG"
            left_out.append(f"{path.relative_to(root)} ({fault})")
    omissions = f"Left out {counted(len(left_out), 'file')} in {root}: {listed(left_out, 3)}."
    if not paths:
        advice = omissions if left_out else "Give a folder of JPEG, PNG or other such files."
        raise SampleError(f"{root} holds no pictures that can be read. {advice}")
    if left_out:
        warnings.warn(omissions, stacklevel=3)
    return paths


def _files(folder: Path, entered: tuple[Path, ...]) -> Iterator[tuple[Path, str]]:
    """Yield each file, and each entry that cannot be followed with the reason.

    `entered` are the real paths of the folders on the way here, the root first.
    """
    try:
        entries = sorted(folder.iterdir(), key=lambda path: composed(path.name))
        visible = {path: path.is_dir() for path in entries if not path.name.startswith(".")}
    except OSError as error:
        yield folder, f"the folder cannot be read: {error.strerror}"
        return
    for path, is_folder in visible.items():
        if is_folder:
            real = path.resolve()
            if any(outer.is_relative_to(real) for outer in entered):
                continue  # A loop.
            if path.is_symlink() and _is_visible_in(real, entered[0]):
                yield path, f"a second name for {real}, whose pictures are read once"
            else:
                yield from _files(path, (*entered, real))
        elif path.is_file():
            yield path, ""
        elif not path.exists():
            yield path, "a broken link; mend or remove it"


def _is_visible_in(path: Path, root: Path) -> bool:
    return path.is_relative_to(root) and not any(
        name.startswith(".") for name in path.relative_to(root).parts
    )


def _looks_like_a_picture(path: Path) -> bool:
    media_type = mimetypes.guess_type(path.name)[0] or ""
    if media_type.startswith("image/") or path.suffix.lower() in _PICTURE_SUFFIXES:
        return True
    return not media_type and _opens(path)


def _opens(path: Path) -> bool:
    try:
        with Image.open(path) as picture:
            return picture.format not in _UNDECODED
    except Exception:  # Each format's reader raises errors of its own on what is no picture.
        return False
