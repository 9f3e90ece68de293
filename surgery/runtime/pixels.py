"""Decodes a picture of any depth to values from 0 to 255, and resizes those.

The values are bytes if that loses nothing, and else float32. Either way the shape is
[height, width, channels].
"""

import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

from surgery.errors import SampleError
from surgery.graph.types import Array

_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")  # Pillow's raw modes, ending in a byte order.
_OPPOSITE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)  # As in Pillow's conversion to grey.
_SLACK = 1e-3  # In steps of an 8-bit picture, for the rounding of floats.
_TIFF_WHITE_IS_ZERO, _TIFF_SIGNED = 0, 2


class _Tile(NamedTuple):
    """An entry of a picture's `tile`, which is a plain tuple before Pillow 11."""

    codec_name: str
    extents: Any
    offset: int
    args: Any


def read_pixels(path: Path, grey: bool, max_value: float | None) -> Array:
    """`max_value` is the value of white in a picture of more than 8 bits."""
    mode = "L" if grey else "RGB"
    try:
        with Image.open(path) as stored:
            if not stored.mode.startswith(("I", "F")) and not _is_deep_colour(stored):
                return np.atleast_3d(np.asarray(_upright(stored).convert(mode)))
            values, full_range = _deep_values(path, stored)
            is_negative = _tags(stored).get(PHOTOMETRIC_INTERPRETATION) == _TIFF_WHITE_IS_ZERO
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        advice = "Remove it, or convert it to PNG or JPEG."
        if path.suffix.lower() in (".tif", ".tiff"):
            advice += " Of float and 32-bit TIFFs, Pillow reads only grey ones of 32 bits."
        raise SampleError(f"Cannot read {path} ({error}). {advice}") from error
    levels = _levels(path, values, full_range, max_value)
    if is_negative:
        levels = 255 - levels
    if _fits_in_bytes(levels):
        twin = Image.fromarray(levels.round().astype(np.uint8))
        return np.atleast_3d(np.asarray(twin.convert(mode)))
    if levels.ndim == 2:
        return np.dstack([levels] * len(mode))
    return levels @ _LUMA if grey else levels


def resized(pixels: Array, height: int, width: int) -> Array:
    def bicubic(values: Array, size: tuple[int, int]) -> Array:
        return np.asarray(Image.fromarray(values).resize(size, Image.Resampling.BICUBIC))

    if pixels.dtype == np.uint8:
        plain = pixels[..., 0] if pixels.shape[2] == 1 else pixels
        return np.atleast_3d(bicubic(plain, (width, height)))
    # Pillow resizes bytes along each axis in turn, and cuts off the overshoot each time.
    for size in ((width, len(pixels)), (width, height)):
        planes = [bicubic(plane, size) for plane in np.moveaxis(pixels, 2, 0)]
        pixels = np.dstack(planes).clip(0, 255)
    return pixels


def _upright(stored: Image.Image) -> Image.Image:
    return ImageOps.exif_transpose(stored) or stored


def _tags(stored: Image.Image) -> Any:
    return getattr(stored, "tag_v2", {})


def _deep_values(path: Path, stored: Image.Image) -> tuple[Array, int]:
    """Return the stored numbers, and the one that stands for white by their type."""
    if _is_deep_colour(stored):
        high, low = (np.asarray(_upright(stored)), _low_bytes(path))
        return (high.astype(np.uint16) << 8 | low)[..., :3], 65535
    values = np.asarray(_upright(stored))
    if stored.mode == "F":
        return values, 1
    if stored.format != "TIFF":
        is_32_bit = stored.mode == "I" and stored.format not in ("PNG", "PPM")
        return values, 2**31 - 1 if is_32_bit else 65535
    bits = _tags(stored)[BITSPERSAMPLE][0]
    if _TIFF_SIGNED in _tags(stored).get(SAMPLEFORMAT, ()):
        return values, 2 ** (bits - 1) - 1
    return values.astype(np.uint32), 2**bits - 1  # Pillow gives 32 unsigned bits a sign.


def _is_deep_colour(stored: Any) -> bool:
    tiles = stored.tile if stored.format in ("PNG", "TIFF") else ()
    return any(_DEEP_COLOUR.search(str(arguments)) for *_, arguments in tiles)


def _low_bytes(path: Path) -> Array:
    """Pillow keeps only the high byte of 16-bit colour, so read again in the other byte order."""

    def swapped(arguments: Any) -> Any:
        if isinstance(arguments, tuple):
            return (swapped(arguments[0]), *arguments[1:])
        return arguments[:-1] + _OPPOSITE_ORDER[arguments[-1]]

    with Image.open(path) as stored:
        tiles: list[Any] = [_Tile(*tile[:3], swapped(tile[3])) for tile in stored.tile]
        stored.tile = tiles
        return np.asarray(_upright(stored))


def _levels(path: Path, values: Array, full_range: int, max_value: float | None) -> Array:
    """Scale stored numbers to 0 to 255, or refuse them if it is unclear which is white."""
    white = max_value or full_range
    levels, low, high = values * (255 / np.float64(white)), values.min(), values.max()
    found = f"{path} has values from {low:g} to {high:g}"
    if not np.isfinite(levels).all() or levels.min() < -_SLACK:
        raise SampleError(f"{found}. Pixels must be finite and not negative: scale them first.")
    if levels.max() > 255 + _SLACK:
        raise SampleError(f"{found}, past {white:g} for white. Give its value as max_value=.")
    # A 12-bit camera fills a sixteenth of 16 bits, and so does a dark scene. Only one that was
    # widened from 8 bits can be told apart, by its even steps.
    is_dim = values.dtype.kind != "f" and high <= full_range // 16
    if max_value is None and is_dim and (levels.round() * (full_range / 255) != values).any():
        raise SampleError(
            f"{found} of a possible {full_range}, so it is nearly black or uses fewer bits. Give "
            "the value of white as max_value=, such as 255, 4095 or 65535."
        )
    return np.asarray(levels.clip(0, 255), np.float32)


def _fits_in_bytes(levels: Array) -> bool:
    return bool(np.abs(levels - levels.round()).max() <= _SLACK)
