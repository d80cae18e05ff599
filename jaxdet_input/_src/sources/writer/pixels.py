"""Encodes and shrinks images, masks, maps and additional channels."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io import images, maps
from jaxdet_input._src.io.images import Size, Stored
from jaxdet_input._src.io.pillow import open_image

_JPEG_QUALITY = 95
_PLAIN_24_BITS = b"\x18\0\0\0\0\0"


def image_format(image: bytes) -> str:
    """Returns the format's name for an image that is known to decode."""
    if image.startswith(b"\xff\xd8"):
        return "jpeg"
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
    images.check_decodes(image)
    return None


def encode_image(image: bytes, size: Size) -> bytes:
    """Encodes an image as upright RGB of this size. A JPEG stays one, and all else becomes PNG."""
    picture = Image.fromarray(images.decode_resized(image, size, Image.Resampling.LANCZOS))
    if image_format(image) == "jpeg":
        return _saved(picture, "JPEG", quality=_JPEG_QUALITY, subsampling="4:4:4")
    return _saved(picture, "PNG")


def encode_array(image: np.ndarray) -> bytes:
    """Encodes pixels without loss."""
    return _saved(Image.fromarray(images.decode_image(image)), "PNG")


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


def encode_channels(channels: Any, stored: Size, size: Size) -> list[bytes]:
    """Encodes any value that `Example.additional_channels` accepts, at `size`."""
    each: Iterable[Stored] = channels
    if isinstance(channels, np.ndarray):
        each = np.moveaxis(np.atleast_3d(channels), -1, 0)
    return [_encode_channel(channel, stored, size) for channel in each]


def _encode_channel(channel: Stored, stored: Size, size: Size) -> bytes:
    values = images.decode_channel(channel)
    if stored == size and type(channel) is bytes and tfod_decodes(channel):
        return channel
    if values.dtype not in (np.uint8, np.uint16):
        raise DataError(f"an additional channel must be uint8 or uint16, but is {values.dtype}.")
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
