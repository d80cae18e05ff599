"""Encodes and shrinks images, masks, maps and additional channels."""

import collections
import io
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from jaxdet_input._src.core.errors import ConfigError, DataError, ImageError
from jaxdet_input._src.io import bands, images, maps
from jaxdet_input._src.io.images import Size, Stored
from jaxdet_input._src.io.pillow import open_image
from jaxdet_input._src.io.tiff import TIFF_STARTS, encode_tiff

_JPEG_QUALITY = 95
_PLAIN_24_BITS = b"\x18\0\0\0\0\0"


class _DepthError(DataError):
    """An image's values cannot be written as they are."""


def image_format(image: bytes) -> str:
    """Returns the format's name for an image that is known to decode."""
    if image.startswith(b"\xff\xd8"):
        return "jpeg"
    if image.startswith(TIFF_STARTS):
        return "tiff"
    with open_image(image) as opened:
        return str(opened.format).lower()


def tfod_decodes(image: bytes) -> bool:
    """Tells whether TFOD decodes an image correctly.

    It fails on other formats than these three, and takes a BMP's palette indices for grey levels.
    """
    kind = image_format(image)
    return kind in ("jpeg", "png") or (kind == "bmp" and image[28:34] == _PLAIN_24_BITS)


def reason_to_encode(image: bytes, size: Size, for_tfod: bool) -> str | None:
    """Says why an image must be encoded anew, or checks that it decodes and returns None."""
    if size != images.stored_size(image):
        return "shrunk"
    if isinstance(image, images.Oriented):
        return "turned upright"
    if for_tfod and not tfod_decodes(image):
        return "encoded as PNG, since TFOD cannot decode their format"
    try:
        images.check_decodes(image)
    except ImageError:
        if not bands.has_more_than_rgb(image):
            raise
        bands.decode_bands(image)  # It needs pixel_range, but is whole.
    return None


def encode_image(
    image: bytes, size: Size, for_tfod: bool, notes: collections.Counter[str]
) -> bytes:
    """Encodes an image upright, in this size. A JPEG stays one, and a deep one deep if it can."""
    if bands.has_more_than_rgb(image):
        try:
            return _encode_deep(image, size, for_tfod)
        except (ConfigError, _DepthError) as error:
            try:
                images.check_decodes(image)
            except ImageError:
                raise error from None
            notes[f"images became 8-bit RGB. {error}".removesuffix(".")] += 1
    pixels = images.decode_resized(image, size, Image.Resampling.LANCZOS)
    return encode_jpeg(pixels) if image_format(image) == "jpeg" else encode_array(pixels)


def _encode_deep(image: bytes, size: Size, for_tfod: bool) -> bytes:
    """Raises `_DepthError` if the values cannot be kept, or `ConfigError` for lack of a codec."""
    if bands.has_own_range(image):  # Without pixel_range, its values would read as black.
        raise _DepthError("A PNG cannot state a range such as 12 bits. Tiles keep all levels.")
    values = bands.resized_bands(bands.decode_bands(image), size, Image.Resampling.BILINEAR)
    if for_tfod and not _fits_png(values):
        raise _DepthError(
            f"TFOD cannot decode an image of {values.shape[2]} {values.dtype} bands. Convert "
            "to array_record, which keeps them."
        )
    return encode_array(values)


def encode_jpeg(pixels: np.ndarray) -> bytes:
    return _saved(Image.fromarray(pixels), "JPEG", quality=_JPEG_QUALITY, subsampling="4:4:4")


def encode_array(image: Any) -> bytes:
    """Encodes values without loss: as PNG if that can hold them, and otherwise as TIFF."""
    if not _fits_png(values := images.as_bands(image)):
        return encode_tiff(values)
    if values.dtype == np.uint16 and values.shape[2] > 1:
        return bands.encode_deep_png(values)
    return _saved(Image.fromarray(values[..., 0] if values.shape[2] == 1 else values), "PNG")


def _fits_png(values: np.ndarray) -> bool:
    return values.dtype in (np.uint8, np.uint16) and values.shape[2] in (1, 3, 4)


def resized_mask(mask: np.ndarray, stored: Size, size: Size) -> np.ndarray:
    """Resizes a mask, keeping half-covered pixels, or the best covered ones of a tiny object."""
    if stored == size:
        return mask
    cover = _resized(mask, stored, size, Image.Resampling.BOX)
    return (cover > 0) & (cover >= min(0.5, cover.max()))


def encode_mask(mask: np.ndarray, is_present: bool) -> bytes:
    """Encodes a PNG of one bit per pixel, with a mark if it stands in for an absent mask."""
    chunks = PngImagePlugin.PngInfo()
    if not is_present:
        chunks.add_text("mask", "absent")
    return _saved(Image.fromarray(mask), "PNG", pnginfo=chunks)


def encode_map(values: np.ndarray, most: int) -> bytes:
    """Encodes a PNG of 8 bits if no value exceeds `most`, or else of 16. -1 becomes the highest."""
    return _saved(
        Image.fromarray(values.astype(np.uint8 if values.max() <= most else np.uint16)), "PNG"
    )


def resize_encoded_map(encoded: bytes, stored: Size, size: Size) -> bytes:
    """Shrinks a map with its image, and keeps its values as they are."""
    values = maps.resized_map(maps.decode_values(encoded), stored, size)
    return _saved(Image.fromarray(values), "PNG")


def encode_channel(channel: Stored, stored: Size, size: Size, for_tfod: bool) -> bytes:
    """Encodes an additional channel of an image that is written in `size`."""
    values = images.decode_channel(channel)
    if stored == size and type(channel) is bytes and tfod_decodes(channel):
        return channel
    if values.dtype not in (np.uint8, np.uint16):
        if for_tfod:
            raise DataError(
                f"for TFOD, an additional channel must be uint8 or uint16, but is {values.dtype}."
            )
        floats = _resized(
            values, stored, size if stored != size else values.shape, Image.Resampling.BILINEAR
        )
        return _saved(Image.fromarray(floats), "TIFF", compression="tiff_adobe_deflate")
    if stored != size:
        smooth = _resized(values, stored, size, Image.Resampling.LANCZOS)
        values = smooth.round().clip(0, np.iinfo(values.dtype).max).astype(values.dtype)
    return _saved(Image.fromarray(values), "PNG")


def _resized(values: np.ndarray, stored: Size, size: Size, method: Image.Resampling) -> np.ndarray:
    if not images.same_aspect(values.shape, stored):
        raise DataError(
            f"a mask or channel has {values.shape[1]} x {values.shape[0]} pixels, which is not in "
            f"proportion to the image's {stored[1]} x {stored[0]}."
        )
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize(size[::-1], method))


def _saved(picture: Image.Image, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()
