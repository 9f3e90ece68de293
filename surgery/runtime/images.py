"""A folder of pictures as samples, decoded only when they are run."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from onnx import TensorProto
from PIL import Image, ImageOps

from surgery.errors import SampleError
from surgery.graph.types import Array, Channels
from surgery.runtime.labels import IMAGE_SUFFIXES, find_labels
from surgery.runtime.samples import Inputs, Samples

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def images(
    folder: str | os.PathLike[str],
    size: int | tuple[int, int] | None = None,
    *,
    mean: Channels | None = None,
    std: Channels | None = None,
    crop: float | None = 0.875,
    layout: Literal["NCHW", "NHWC"] | None = None,
    bgr: bool = False,
    labels: str | os.PathLike[str] | Sequence[int] | Literal[False] | None = None,
    classes: Sequence[str] | None = None,
) -> Samples:
    """Return the pictures in and below a folder, in name order, with their labels.

    Each is resized, cut to the central `crop` of its short side (None stretches it instead),
    divided by 255 and normalised by `mean` and `std`: ImageNet's by default, or 0 and 1 for grey
    models. A uint8 input gets the pixels as they are. `size` (height, width) and `layout` come
    from the model where it fixes them.

    Labels come from `labels` (a CSV file, or numbers), else from labels.csv in the folder, else
    from the sub-folders. `classes` lists the class names in the model's order.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise SampleError(f"There is no folder {root.absolute()}. Check the path.")
    found = (path for path in root.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    visible = (p for p in found if not any(n.startswith(".") for n in p.relative_to(root).parts))
    paths = sorted(path.absolute() for path in visible)
    if not paths:
        raise SampleError(f"{root} holds no pictures ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    if crop is not None and not 0 < crop <= 1:
        raise SampleError(f"crop is the share of the short side to keep, from 0 to 1, not {crop}.")
    if mean is not None and np.max(mean) > 1:
        raise SampleError(f"mean applies after dividing by 255, so divide {mean} and std by 255.")
    pair = (size, size) if isinstance(size, int) else size
    numbers, class_count = find_labels(root.absolute(), paths, labels, classes)
    samples = Samples(_Pictures(paths, pair, mean, std, crop, layout, bgr), numbers)
    samples.class_count = class_count
    return samples


@dataclass(frozen=True)
class _Pictures:
    paths: list[Path]
    size: tuple[int, int] | None
    mean: Channels | None
    std: Channels | None
    crop: float | None
    layout: str | None
    bgr: bool
    grey: bool = False
    raw: bool = False

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, key: int) -> Any:
        return self._prepared(self._decoded(self.paths[key]))

    def suited_to(self, inputs: Inputs) -> "_Pictures":
        """Take whatever the user left open from the model's input."""
        kind = next(iter(inputs.values())) if len(inputs) == 1 else None
        if kind is None or kind.shape is None or len(kind.shape) != 4:
            return self
        channels_last = kind.shape[3] in (1, 3) and kind.shape[1] not in (1, 3)
        layout = self.layout or ("NHWC" if channels_last else "NCHW")
        height, width, channels = (kind.shape[layout.index(axis)] for axis in "HWC")
        fixed = (height, width) if isinstance(height, int) and isinstance(width, int) else None
        raw = kind.dtype == TensorProto.UINT8
        return dataclasses.replace(
            self, size=self.size or fixed, layout=layout, grey=channels == 1, raw=raw
        )

    def _decoded(self, path: Path) -> Array:
        if self.size is None:
            raise SampleError("No model fixes the size of these pictures. Pass images(..., size=).")
        try:
            with Image.open(path) as stored:
                picture = ImageOps.exif_transpose(stored).convert("L" if self.grey else "RGB")
        except (OSError, Image.DecompressionBombError) as error:
            raise SampleError(f"Cannot read {path} ({error}). Remove or replace it.") from error
        height, width = self.size
        if self.crop is None:
            return _resized(picture, (width, height))
        scale = max(width / picture.width, height / picture.height) / self.crop
        resized = (round(picture.width * scale), round(picture.height * scale))
        pixels = _resized(picture, resized)
        top, left = (resized[1] - height) // 2, (resized[0] - width) // 2
        return pixels[top : top + height, left : left + width]

    def _prepared(self, pixels: Array) -> Array:
        if not self.raw:
            mean, std = (0, 1) if self.grey else (IMAGENET_MEAN, IMAGENET_STD)
            mean_array = np.asarray(mean if self.mean is None else self.mean, np.float32)
            std_array = np.asarray(std if self.std is None else self.std, np.float32)
            if {np.size(mean_array), np.size(std_array)} - {1, pixels.shape[2]}:
                raise SampleError(f"mean and std need 1 or {pixels.shape[2]} values each.")
            pixels = (pixels / np.float32(255) - mean_array) / std_array
        pixels = pixels[..., ::-1] if self.bgr else pixels
        return np.ascontiguousarray(pixels if self.layout == "NHWC" else pixels.transpose(2, 0, 1))[
            None
        ]


def _resized(picture: Image.Image, size: tuple[int, int]) -> Array:
    return np.atleast_3d(np.asarray(picture.resize(size, Image.Resampling.BICUBIC)))
