"""Reads the samples that `--samples` and the options beside it name."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from surgery.errors import SurgeryError
from surgery.runtime.images import images
from surgery.runtime.samples import Samples
from surgery.runtime.sources import holds_test_data

_PICTURE_OPTIONS = ("labels", "size", "mean", "std", "max_value")


class PictureFolder(NamedTuple):
    """A folder that is still to be read, with the arguments of `images()` that were given."""

    path: Path
    options: Mapping[str, Any]


def is_pictures(path: Path) -> bool:
    return path.is_dir() and not holds_test_data(path)


def samples_of(given: Namespace) -> Samples | None:
    found = source_of(given.samples, given)
    return images(found.path, **found.options) if isinstance(found, PictureFolder) else found


def source_of(path: Path | None, given: Namespace) -> PictureFolder | Samples | None:
    options = {k: v for k, v in vars(given).items() if k in _PICTURE_OPTIONS and v is not None}
    if path and is_pictures(path):
        if size := options.get("size"):
            options["size"] = size[0] if len(size) == 1 else tuple(size)
        return PictureFolder(path, options)
    if options:
        option = next(iter(options)).replace("_", "-")
        raise SurgeryError(f"--{option} needs a folder of pictures as --samples.")
    return Samples(path) if path else None


def require_spared(given: Namespace, *names: str) -> None:
    """Refuse an output path that is one of the files which these arguments name."""
    for name in names:
        if (read := vars(given)[name]) and Path(read).resolve() == given.output.resolve():
            raise SurgeryError(f"Saving to {read} would destroy the {name}. Choose another output.")
