"""A small picture of what a model was fed."""

import numpy as np

from surgery.graph.lineage import Feed
from surgery.graph.types import Array

_SIDE, _SMALLEST_SIDE = 112, 8


def picture_axes(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Return the axes of height and width, if a shape is that of a batch of pictures."""
    for channels, axes in ((3, (1, 2)), (1, (2, 3))) if len(shape) == 4 else ():
        if shape[channels] in (1, 3) and min(shape[axis] for axis in axes) >= _SMALLEST_SIDE:
            return axes
    return None


def thumbnail(feed: Feed, row: int) -> Array | None:
    """Return one row of the first input that is a batch of images, stretched to fill 0 to 255."""
    for value in feed.values():
        if (axes := picture_axes(getattr(value, "shape", ()))) and row < len(value):
            pixels = np.moveaxis(value, axes, (1, 2))[row]
            step = -(-max(pixels.shape) // _SIDE)
            small = np.nan_to_num(pixels[::step, ::step].astype(np.float32), posinf=0, neginf=0)
            return np.asarray((small - small.min()) * (255 / (np.ptp(small) or 1)), np.uint8)
    return None
