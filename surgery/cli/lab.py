"""Writes a notebook for a model into the present folder, and opens it in JupyterLab."""

import itertools
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import NoReturn

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from surgery.api import load, sample_model
from surgery.cli.sample_files import is_pictures

_STEPS = {
    "Edit by point and click. `bench.model` is always the version on show.": (
        "bench = surgery.Workbench(model)\nbench"
    ),
    "Or let `fit()` rewrite what the target refuses, without changing the numbers.": (
        'fitted = model.fit()\nfitted  # fitted.save("fitted.onnx") writes it.'
    ),
}


def open_lab(given: Namespace, options: list[str]) -> NoReturn:
    path = notebook_for(given.model, given.target, given.samples)
    print(f"Opening {path}", file=sys.stderr, flush=True)
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", str(path.absolute()), *options])


def notebook_for(model: Path | None, target: str, samples: Path | None) -> Path:
    """A notebook that an earlier call wrote is opened again, with whatever was added to it."""
    (load(model) if model else sample_model("fashion")).using(target=target)  # Fail here, early.
    loading = _loading(model, target, samples)
    stem = f"{model.stem}_surgery" if model else "surgery"
    for number in itertools.count(1):
        path = Path(f"{stem}.ipynb" if number == 1 else f"{stem}_{number}.ipynb")
        if not path.exists():
            break
        if _has_cell(path, loading):
            return path
    cells = [
        new_markdown_cell("Choose *Run ▸ Run All Cells*. Orange nodes fall back to the CPU."),
        new_code_cell(loading),
    ]
    for text, code in _STEPS.items():
        cells += [new_markdown_cell(text), new_code_cell(code)]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    return path


def _loading(model: Path | None, target: str, samples: Path | None) -> str:
    call = f"load({str(model)!r}" if model else "sample_model('fashion'"
    lines = ["import surgery", "", f"model = surgery.{call}, target={target!r})"]
    if samples:
        reader = "images" if is_pictures(samples) else "Samples"
        lines.append(f"model = model.using(samples=surgery.{reader}({str(samples)!r}))")
    return "\n".join([*lines, "model"])


def _has_cell(path: Path, source: str) -> bool:
    try:
        return any(cell.source == source for cell in nbformat.read(path, 4).cells)
    except (ValueError, AttributeError, nbformat.ValidationError):  # Someone else's file.
        return False
