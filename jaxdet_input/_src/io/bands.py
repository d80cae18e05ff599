"""Decodes and encodes an image's values as they are stored: of any depth, in any bands."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from jaxdet_input._src.io.depth import is_deep
from jaxdet_input._src.io.images import (
    JPEG_START,
    Size,
    Stored,
    as_bands,
    decode_bytes,
    stored_size,
    upright,
)
from jaxdet_input._src.io.lazy import Window
from jaxdet_input._src.io.pillow import PNG_START, in_rgb, loaded, open_image, part_of
from jaxdet_input._src.io.stretched import deep_range, ppm_values
from jaxdet_input._src.io.tiff import TIFF_STARTS, decode_tiff, lacks_codecs, tiff_header

# Returns a window of a decoded image, as an array of its own.
Cutter = Callable[[Window], np.ndarray]

_DEEP_COLOUR_PNGS = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # The header's depth and colour type.
_DEEP_PNG, _DEEP_JPEG2000 = "A PNG of 16 bits in colour", "A JPEG 2000 of over 8 bits"


def decode_bands(image: Stored, accurate_jpeg: bool = False) -> np.ndarray:
    """Returns an image's values `[height, width, bands]`, in their stored type.

    >>> decode_bands(np.zeros((4, 6), np.int16)).shape
    (4, 6, 1)
    """
    if not isinstance(image, bytes):
        return as_bands(image)
    decoded = _decoded(image, accurate_jpeg)
    return as_bands(decoded if isinstance(decoded, np.ndarray) else _values(decoded))


def band_cutter(data: bytes) -> Cutter:
    """Decodes an image as `decode_bands` does, but makes no second copy of the whole."""
    decoded = _decoded(data, False)
    if isinstance(decoded, np.ndarray):
        return functools.partial(copy_of_part, decoded)
    return lambda window: as_bands(_values(part_of(decoded, window)))


def copy_of_part(values: np.ndarray, window: Window) -> np.ndarray:
    return values[window.slices].copy()


def has_more_than_rgb(image: Stored) -> bool:
    """Tells from its header whether an image has more than 8-bit RGB holds, a PNG's alpha aside."""
    if not isinstance(image, bytes):
        values = as_bands(image)
        return values.dtype != np.uint8 or values.shape[2] not in (1, 3, 4)
    if image.startswith(TIFF_STARTS):
        header = tiff_header(image)
        is_usual = header.bits <= 8 and not header.is_signed and header.bands in (1, 3)
        return header.is_plain and not is_usual
    if image.startswith(JPEG_START):
        return False
    with open_image(image) as opened:
        return is_deep(opened) or deep_range(opened, image) is not None


def has_own_range(data: bytes) -> bool:
    """Tells whether a deep image states a range, as 12 bits are, that a PNG could not state."""
    if data.startswith(TIFF_STARTS):
        return (header := tiff_header(data)).bits == 12 and header.bands == 1
    with open_image(data) as opened:
        return deep_range(opened, data) not in (None, range(2**16))


def resized_bands(values: np.ndarray, size: Size, method: Image.Resampling) -> np.ndarray:
    """Resizes `[height, width, bands]` in float32, and keeps their type."""
    if values.shape[:2] == size:
        return values
    bands = (Image.fromarray(band.astype(np.float32)) for band in np.moveaxis(values, -1, 0))
    resized = np.dstack([np.asarray(band.resize(size[::-1], method)) for band in bands])
    if values.dtype.kind in "iu":
        limits = np.iinfo(values.dtype)
        resized = resized.astype(float).round().clip(limits.min, limits.max)
    return resized.astype(values.dtype)


def encode_deep_png(values: np.ndarray) -> bytes:
    """Encodes 16 bits in several bands, which Pillow cannot."""
    return bytes(_codecs(_DEEP_PNG).png_encode(np.ascontiguousarray(values)))


def _decoded(data: bytes, accurate_jpeg: bool) -> np.ndarray | Image.Image:
    """Decodes with the library that keeps the values. Pillow has one band of over 8 bits."""
    stored_size(data)
    if data.startswith(JPEG_START):
        return decode_bytes(data, accurate=accurate_jpeg)
    if data.startswith(TIFF_STARTS):
        header = tiff_header(data)
        # Pillow would hold a fourth byte for each pixel, beside a file that is as large.
        is_large = header.bits == 8 and not header.is_compressed
        if header.is_plain and (is_large or has_more_than_rgb(data)):
            return decode_tiff(data)
    with open_image(data) as opened:
        if data.startswith(PNG_START) and data[24:26] in _DEEP_COLOUR_PNGS:
            return _upright_bands(_codecs(_DEEP_PNG).png_decode(data), data)
        if deep_range(opened, data) is None:
            return upright(loaded(opened), data)
        if opened.format == "PPM":
            return _upright_bands(ppm_values(opened, data), data)
        return _upright_bands(_codecs(_DEEP_JPEG2000).jpeg2k_decode(data, planar=False), data)


def _upright_bands(values: np.ndarray, data: bytes) -> np.ndarray:
    values = np.atleast_3d(values)
    if type(data) is bytes:
        return values
    bands = (upright(Image.fromarray(band), data) for band in np.moveaxis(values, -1, 0))
    return np.dstack([*map(np.asarray, bands)])


def _values(picture: Image.Image) -> np.ndarray:
    is_plain = picture.mode in ("L", "RGBA") or picture.mode[0] in "IF"
    return np.asarray(picture if is_plain else in_rgb(picture))


def _codecs(what: str) -> Any:
    try:
        import imagecodecs
    except ImportError:
        raise lacks_codecs(what) from None
    return imagecodecs
