"""The sample models that ship with the package."""

from pathlib import Path

import numpy as np

from surgery.errors import LoadError, did_you_mean
from surgery.model import Model
from surgery.runtime.samples import Samples
from surgery.sources import load

_NAMES = ("fashion", "tiny")
_PACKAGE = Path(__file__).parent


def sample_model(name: str, *, target: str | None = "tidl-9.2") -> Model:
    """Return a bundled model with its samples.

    "tiny" has five nodes, one a HardSwish. "fashion" is a small MobileNetV3-style classifier
    trained on Fashion-MNIST, with 1,000 labelled test images.
    """
    if name not in _NAMES:
        hint = did_you_mean(str(name), _NAMES) or f" There are {' and '.join(map(repr, _NAMES))}."
        raise LoadError(f"There is no sample model {name!r}.{hint}")
    # A wheel has the folder inside the package; a checkout has it alongside.
    folder = _PACKAGE / "sample_models"
    folder = folder if folder.is_dir() else _PACKAGE.with_name(folder.name)
    with np.load(folder / "fashion.npz") as data:
        pictures, labels = data["pixels"] / np.float32(255), data["labels"]
    samples = Samples(pictures, labels) if name == "fashion" else Samples(pictures[:8])
    return load(folder / f"{name}.onnx", target=target, samples=samples)
