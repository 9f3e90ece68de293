"""A small picture of what a model was fed."""

import numpy as np

from surgery.graph.lineage import Feed
from surgery.graph.types import Array

_SIDE, _SMALLEST_SIDE = 112, 8


def thumbnail(feed: Feed, row: int) -> Array | None:
    """Return one row of the first input that is a batch of images, stretched to fill 0 to 255."""
    for value in feed.values():
        if not isinstance(value, np.ndarray) or value.ndim != 4 or row >= len(value):
            continue
        pixels = value[row] if value.shape[3] in (1, 3) else value[row].transpose(1, 2, 0)
        if pixels.shape[2] in (1, 3) and min(pixels.shape[:2]) >= _SMALLEST_SIDE:
            step = -(-max(pixels.shape) // _SIDE)
            small = np.nan_to_num(pixels[::step, ::step].astype(np.float32), posinf=0, neginf=0)
            return np.asarray((small - small.min()) * (255 / (np.ptp(small) or 1)), np.uint8)
    return None
