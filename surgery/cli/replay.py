"""What a script from `to_script()` calls. Users keep their scripts, so these calls stay valid."""

import argparse
import copy
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from surgery.api import Model, SampleError, Samples, SurgeryError, images, load
from surgery.cli.arguments import add_samples
from surgery.cli.main import exit_status
from surgery.cli.sample_files import (
    PictureFolder,
    is_pictures,
    require_spared,
    samples_of,
    source_of,
)
from surgery.runtime.samples import as_samples
from surgery.scripting.script import FORMAT

_NEEDS = {
    "samples": "real samples, as some of its edits are fitted or calibrated on them",
    "against": "the model that heal() imitates",
}


class Replay:
    """The samples and the baseline that a script's `edit()` was given.

    `needs` names those that it cannot do without. `samples` default to the model's own, and
    further sets, `samples_2` and so on, default to `samples`.
    """

    def __init__(
        self,
        model: Model,
        *,
        format: int,
        needs: Collection[str] = (),
        against: Any = None,
        **sets: Any,
    ) -> None:
        _require_format(format)
        if sets.get("samples") is None:
            sets["samples"] = model.samples
        if "samples" in needs and sets["samples"] is None:
            raise SampleError(f"This script needs {_NEEDS['samples']}. Call edit(model, samples).")
        if "against" in needs and against is None:
            raise SurgeryError(f"This script needs {_NEEDS['against']}. Pass it as against=.")
        self.against = against if isinstance(against, Model | None) else load(against)
        self._sets = {name: _opened(given) for name, given in sets.items() if given is not None}
        for name in sorted(sets.keys() - self._sets.keys() - {"samples"}):
            warnings.warn(
                f"Some edits were made on other samples. As {name} ({_option(name)}) is not "
                "given, they now use the first set.",
                stacklevel=2,
            )

    def samples(
        self,
        name: str = "samples",
        *,
        pictures: Mapping[str, Any] | None = None,
        state: Mapping[str, str] | None = None,
        picked: Sequence[int] | None = None,
        out_of: int | None = None,
    ) -> Samples | None:
        """Return one set, read as the recorded one was.

        `pictures` are arguments of `images()`, for a folder. Only a set of `out_of` samples is cut
        down to those `picked`; any other is used whole.
        """
        given = self._sets.get(name, self._sets.get("samples"))
        if given is None:
            return None
        if isinstance(given, PictureFolder):
            given = images(given.path, **{**(pictures or {}), **given.options})
        # A copy, as using() leaves the model's own samples with the inputs that they were for.
        samples = copy.copy(given)
        samples.state = samples.state or dict(state or {})
        return samples.picked(picked) if picked and len(samples) == out_of else samples


def run_script(edit: Callable[..., Model], *, format: int, needs: Collection[str] = ()) -> None:
    """Run a script's `edit()` as a command: `python script.py MODEL.onnx EDITED.onnx`."""
    _, *names = inspect.signature(edit).parameters
    given = _parser(names).parse_args()

    def run() -> int:
        _require_format(format)
        if missing := [name for name in needs if vars(given)[name] is None]:
            raise SurgeryError(
                f"This script needs {_NEEDS[missing[0]]}. Add {_option(missing[0])}."
            )
        require_spared(given, "samples", "labels", *names)
        arguments = {
            name: given.against if name == "against" else source_of(vars(given)[name], given)
            for name in names
            if vars(given)[name]
        }
        model = load(given.model, samples=None if "samples" in arguments else samples_of(given))
        edit(model, **arguments).save(given.output)
        return 0

    if status := exit_status(run, given):
        sys.exit(status)


def _parser(names: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Repeats edits made with surgery.")
    parser.add_argument("model", type=Path, metavar="MODEL", help="the ONNX file to edit")
    parser.add_argument("output", type=Path, metavar="EDITED", help="where to save")
    add_samples(parser, "Pictures are read as they were for the edits, unless these say otherwise.")
    for name in names:
        if name == "against":
            parser.add_argument("--against", type=Path, metavar="MODEL", help=_NEEDS[name])
        elif name != "samples":
            parser.add_argument(_option(name), type=Path, metavar="S", help="by default --samples")
    return parser


def _option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _opened(given: Any) -> PictureFolder | Samples:
    """Pictures wait, as each edit may read them in its own way."""
    if isinstance(given, str | os.PathLike) and is_pictures(path := Path(given).expanduser()):
        return PictureFolder(path, {})
    return given if isinstance(given, PictureFolder) else as_samples(given)


def _require_format(format: int) -> None:
    if format > FORMAT:
        raise SurgeryError(
            f"This script has format {format}, and this surgery reads up to {FORMAT}. Upgrade it."
        )
