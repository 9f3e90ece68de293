"""A folder of pictures as samples, decoded only when they are run."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from onnx import TensorProto

from surgery.errors import SampleError
from surgery.graph.types import Array, Channels
from surgery.runtime.labels import find_labels
from surgery.runtime.picture_files import picture_paths
from surgery.runtime.pixels import read_pixels, resized
from surgery.runtime.samples import Inputs, Samples

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CROP = 0.875
_MOST_PIXELS = 1 << 26  # 8,192 squared, which is 800 MB as float32 colour.


def images(
    folder: str | os.PathLike[str],
    size: int | tuple[int, int] | None = None,
    *,
    mean: Channels | None = None,
    std: Channels | None = None,
    crop: float | None = _CROP,
    layout: Literal["NCHW", "NHWC"] | None = None,
    bgr: bool = False,
    labels: str | os.PathLike[str] | Sequence[int] | Literal[False] | None = None,
    classes: Sequence[str] | None = None,
    max_value: float | None = None,
) -> Samples:
    """Return the pictures in and below a folder, in name order, with their labels.

    Each is resized, cut to the central `crop` of its short side (None stretches it instead),
    divided by 255 and normalised by `mean` and `std`: ImageNet's by default, or 0 and 1 for grey
    models. A uint8 input gets the pixels as they are. `size` (height, width) and `layout` come
    from the model where it fixes them. `max_value` is the value of white in pictures of more than
    8 bits, such as 4095 for a 12-bit camera.

    Labels come from `labels` (a CSV file, or numbers), else from labels.csv in the folder, else
    from the sub-folders. `classes` lists the class names in the model's order.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise SampleError(f"There is no folder {root.absolute()}. Check the path.")
    paths = picture_paths(root.absolute())
    if crop is not None and not 0 < crop <= 1:
        raise SampleError(f"crop is the share of the short side to keep, from 0 to 1, not {crop}.")
    if mean is not None and np.max(mean) > 1:
        raise SampleError(f"mean applies after dividing by 255, so divide {mean} and std by 255.")
    if max_value is not None and not 0 < max_value < math.inf:
        raise SampleError(f"max_value is the value of white, such as 4095, not {max_value}.")
    pair = None if size is None else _checked_size(size)
    numbers, class_count = find_labels(root.absolute(), paths, labels, classes)
    # Labels that were given belong to these very pictures, so no other folder can have them.
    labelling = (
        {"classes": classes and list(map(str, classes))} if labels is None else {"labels": False}
    )
    pictures = Pictures(paths, pair, mean, std, crop, layout, bgr, max_value, labelling)
    samples = Samples(pictures, numbers)
    samples.class_count = class_count
    samples.from_pictures = True
    return samples


@dataclass(frozen=True)
class Pictures:
    paths: list[Path]
    size: tuple[int, int] | None
    mean: Channels | None
    std: Channels | None
    crop: float | None
    layout: str | None
    bgr: bool
    max_value: float | None
    labelling: Mapping[str, Any]
    grey: bool = False
    raw: bool = False

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, key: int) -> Any:
        return self._prepared(self._decoded(self.paths[key]))

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments of `images()` that read another folder in the same way, defaults aside."""
        names = ("size", "mean", "std", "layout", "max_value")
        given = {name: np.asarray(getattr(self, name)).tolist() for name in names}
        given |= self.labelling
        settings = {name: value for name, value in given.items() if value is not None}
        if self.crop != _CROP:
            settings["crop"] = self.crop
        if self.bgr:
            settings["bgr"] = True
        return settings

    def suited_to(self, inputs: Inputs) -> "Pictures":
        """Take whatever the user left open from the model's input."""
        kind = next(iter(inputs.values())) if len(inputs) == 1 else None
        if kind is None or kind.shape is None or len(kind.shape) != 4:
            return self
        channels_last = kind.shape[3] in (1, 3) and kind.shape[1] not in (1, 3)
        layout = self.layout or ("NHWC" if channels_last else "NCHW")
        height, width, channels = (kind.shape[layout.index(axis)] for axis in "HWC")
        size = self.size
        if size is None and isinstance(height, int) and isinstance(width, int):
            size = _checked_size((height, width))
        raw = kind.dtype == TensorProto.UINT8
        return dataclasses.replace(self, size=size, layout=layout, grey=channels == 1, raw=raw)

    def _decoded(self, path: Path) -> Array:
        if self.size is None:
            raise SampleError("No model fixes the size of these pictures. Pass images(..., size=).")
        pixels, (height, width) = read_pixels(path, self.grey, self.max_value), self.size
        if self.crop is None:
            return resized(pixels, height, width)
        scale = max(height / pixels.shape[0], width / pixels.shape[1]) / self.crop
        rows, columns = (round(side * scale) for side in pixels.shape[:2])
        if rows * columns > _MOST_PIXELS:
            raise SampleError(
                f"{path} would be {rows:,} x {columns:,} pixels before it is cropped, which is too "
                "large. Remove it, or keep more of it with crop=."
            )
        top, left = (rows - height) // 2, (columns - width) // 2
        return resized(pixels, rows, columns)[top : top + height, left : left + width]

    def _prepared(self, pixels: Array) -> Array:
        if self.raw:
            pixels = pixels.round().astype(np.uint8)
        else:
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


def _checked_size(size: Any) -> tuple[int, int]:
    sides = [size, size] if np.ndim(size) == 0 else list(size)
    if len(sides) != 2 or not all(
        isinstance(side, int | np.integer) and side > 0 for side in sides
    ):
        raise SampleError(f"size= is a whole number of pixels, or a height and width, not {size}.")
    height, width = map(int, sides)
    if height * width > _MOST_PIXELS:
        raise SampleError(
            f"Pictures of {height:,} x {width:,} pixels are too large; the limit is "
            f"{_MOST_PIXELS:,} pixels. Choose a smaller size=, or shrink the model's input with "
            "fix_shapes()."
        )
    return height, width
