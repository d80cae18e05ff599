"""Decodes stored images into RGB arrays that fit a canvas."""

import contextlib
import struct
from collections.abc import Callable
from typing import Literal, Self

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.limits import check_pixels
from jaxdet_input._src.io.depth import in_8_bits, is_dark, is_deep
from jaxdet_input._src.io.lazy import EncodedPart, ImagePart
from jaxdet_input._src.io.pillow import in_rgb, loaded, open_image, resized_rgb
from jaxdet_input._src.io.tiff import TIFF_STARTS, tiff_size

Size = tuple[int, int]
Stored = bytes | np.ndarray | ImagePart
Exif = Literal["auto", "apply", "ignore"]

JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
# By EXIF orientation, what turns the stored pixels upright. From 5 on, the sides change places.
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Oriented(bytes):
    """An encoded image whose EXIF `orientation`, 2 to 8, applies when it is measured or decoded."""

    orientation: int

    def __new__(cls, data: bytes, orientation: int) -> Self:
        image = super().__new__(cls, data)
        image.orientation = orientation
        return image

    def __reduce__(self) -> tuple[type, tuple[bytes, int]]:
        return Oriented, (bytes(self), self.orientation)


def exif_orientation(data: bytes) -> int:
    """Returns the EXIF orientation, 1 (upright) to 8, or 1 if the tag is absent or unreadable.

    It is also 1 for a TIFF, which the decoder always turns upright.
    """
    with contextlib.suppress(OSError, SyntaxError, ValueError, TypeError, struct.error):
        if block := _exif_block(data):
            tags = Image.Exif()
            tags.load(block)
            if (orientation := tags.get(ExifTags.Base.Orientation, 1)) in _TRANSPOSES:
                return int(orientation)
    return 1


def oriented(
    data: bytes,
    exif: Exif,
    declared: Callable[[], Size | None] = lambda: None,
    by_default: bool = False,
) -> bytes:
    """Returns the image as it was annotated: `data` itself, or an `Oriented`.

    With `exif="auto"`, the annotation's size, which `declared` returns, decides where it can.
    Otherwise `by_default` does: whether the format's own tool applies the orientation.
    """
    if exif == "ignore" or (orientation := exif_orientation(data)) == 1:
        return data
    applies = by_default or exif == "apply"
    if exif == "auto" and orientation >= 5 and (stated := declared()) and min(stated) > 0:
        with contextlib.suppress(DataError):  # It comes again when the image is decoded.
            size = stored_size(data)
            if same_aspect(stated, size) != same_aspect(stated, size[::-1]):
                applies = same_aspect(stated, size[::-1])
    return Oriented(data, orientation) if applies else data


def same_aspect(size: Size, other: Size) -> bool:
    """Tells whether two sizes have the same aspect ratio, up to a pixel of the smaller.

    >>> same_aspect((3000, 4000), (375, 499)), same_aspect((3000, 4000), (500, 375))
    (True, False)
    """
    return abs(size[0] * other[1] - size[1] * other[0]) <= max(*size, *other)


def stored_size(image: Stored) -> Size:
    """Returns an image's height and width, reading only its header."""
    if isinstance(image, ImagePart):
        height, width = image.window.size
    elif not isinstance(image, bytes):
        height, width = as_bands(image).shape[:2]
    else:
        try:
            height, width, *_ = simplejpeg.decode_jpeg_header(image)
        except (ValueError, KeyError):
            height, width = _size_in_header(image)
    check_pixels(height, width)
    return (width, height) if _is_sideways(image) else (height, width)


def fitted_size(size: Size, canvas: Size) -> Size:
    """Returns `size`, shrunk in proportion if it does not fit the canvas.

    >>> fitted_size((3000, 4000), (640, 640)), fitted_size((1, 4000), (640, 640))
    ((480, 640), (1, 640))
    """
    scale = min(1, canvas[0] / size[0], canvas[1] / size[1])
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def size_on(canvas: Size, size: tuple[int, ...]) -> Size:
    """Returns the part of a canvas that an image covers: each axis shrinks only if it must.

    >>> size_on((640, 640), (40, 9000))
    (40, 640)
    """
    return min(canvas[0], size[0]), min(canvas[1], size[1])


def decode_into(
    canvas: np.ndarray,
    image: Stored,
    stored: Size,
    enough: Size | None = None,
    accurate: bool = False,
) -> Size:
    """Fills a canvas with the image, shrunk to fit, and zeros. Returns the size it covers.

    A JPEG that must shrink may come out as small as `enough`, if the decoder offers such a scale.
    That spares a resize, which costs about as much as the decoding.
    """
    room = canvas.shape[:2]
    if not isinstance(image, bytes):
        pixels = _as_rgb(image, accurate)
    elif _fits(stored, room):
        buffer = canvas.reshape(-1) if stored[1] == room[1] else None
        pixels = decode_bytes(image, buffer=buffer, accurate=accurate)
    elif image.startswith(JPEG_START):
        pixels = decode_bytes(image, enough or size_on(room, stored), accurate=accurate)
    else:
        pixels = decode_resized(image, size_on(room, stored), Image.Resampling.BILINEAR)
    if not _fits(pixels.shape, room):
        size = size_on(room, pixels.shape)
        pixels = np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BILINEAR))
    height, width, _ = pixels.shape
    canvas[:height, :width] = pixels  # Free if they were decoded there.
    clear_around(canvas, (height, width))
    return height, width


def clear_around(canvas: np.ndarray, size: tuple[int, ...]) -> None:
    """Sets all but the top left `size` to zero."""
    canvas[: size[0], size[1] :] = canvas[size[0] :] = 0


def decode_image(image: Stored, *, accurate_jpeg: bool = False) -> np.ndarray:
    """Decodes `Example.image` to RGB pixels, as a pipeline would.

    Use it in a host op that needs the pixels, or to look at an example. The image keeps its full
    size. A grey image gets three equal channels, an alpha channel is dropped, and an encoded image
    of more than 8 bits is scaled down to 8.

    Args:
        image: Encoded bytes, or an array that is decoded already.
        accurate_jpeg: Whether to decode a JPEG as Pillow and OpenCV do, which suits weights that
            were trained with PyTorch. By default it is decoded as TensorFlow does. Pass the same
            value as to `Pipeline`.

    Returns:
        A new uint8 array `[height, width, 3]`. If the source applies the image's EXIF rotation, the
        array is turned, so it always fits the example's boxes.

    Raises:
        DataError: If `image` is no image, has too many pixels, or has values or bands that only a
            pipeline with `pixel_range` can read.

    Examples:
        >>> example = jdi.open_source("demo/shapes.tfrecord-*")[0]
        >>> pixels = jdi.decode_image(example.image)
        >>> pixels.dtype, pixels.shape[-1]
        (dtype('uint8'), 3)
        >>> jdi.decode_image(np.zeros((4, 6), np.uint8)).shape
        (4, 6, 3)
    """
    stored_size(image)
    if isinstance(image, bytes):
        return np.require(decode_bytes(image, accurate=accurate_jpeg), requirements=["C", "W"])
    return _as_rgb(image, accurate_jpeg).copy()


def decode_bytes(
    data: bytes, at_least: Size = (0, 0), buffer: np.ndarray | None = None, accurate: bool = False
) -> np.ndarray:
    """Decodes any format to RGB. The decoder shrinks a JPEG as far as `at_least` allows."""
    if isinstance(data, Oriented):
        at_least = at_least[::-1] if _is_sideways(data) else at_least
        pixels = _decode_as_stored(data, at_least, None, accurate)
        return np.asarray(upright(Image.fromarray(pixels), data))
    return _decode_as_stored(data, at_least, buffer, accurate)


def decode_resized(data: bytes, size: Size, method: Image.Resampling) -> np.ndarray:
    """Decodes any format to RGB of this size, holding the whole picture at most once."""
    if data.startswith(JPEG_START):
        return resized_rgb(Image.fromarray(decode_bytes(data, size)), size, method)
    with open_image(data) as opened:
        return resized_rgb(upright(in_8_bits(loaded(opened)), data), size, method)


def check_decodes(data: bytes) -> None:
    """Raises a `DataError` unless an image can be decoded."""
    decode_resized(data, (1, 1), Image.Resampling.NEAREST)


def is_darkened(image: Stored | EncodedPart, pixels: np.ndarray | None = None) -> bool:
    """Tells whether an image has more than 8 bits, and is nearly black once it has 8.

    `pixels` is the decoded image, if the caller has it.
    """
    if isinstance(image, EncodedPart) and pixels is not None:
        image = image.whole
    if not isinstance(image, bytes) or image.startswith(JPEG_START):
        return False
    if pixels is not None and not is_dark(pixels[::8, ::8]):
        return False
    with open_image(image) as opened:
        if not is_deep(opened):
            return False
    return is_dark(decode_bytes(image) if pixels is None else pixels)


def lacks_end_marker(data: bytes) -> bool:
    """Tells whether a JPEG has all its pixels, but not the two bytes that should follow them."""
    if not data.startswith(JPEG_START) or data.endswith(JPEG_END):
        return False
    return _decode_jpeg(data, (1, 1)) is None and _decode_jpeg(data + JPEG_END, (1, 1)) is not None


def _decode_jpeg(
    data: bytes, at_least: Size, buffer: np.ndarray | None = None, accurate: bool = False
) -> np.ndarray | None:
    """Returns TensorFlow's pixels or, if `accurate`, Pillow's, or None if there is any fault."""
    try:
        return simplejpeg.decode_jpeg(
            data, fastdct=not accurate, min_height=at_least[0], min_width=at_least[1], buffer=buffer
        )
    except (ValueError, KeyError):
        return None


def _decode_as_stored(
    data: bytes, at_least: Size, buffer: np.ndarray | None, accurate: bool
) -> np.ndarray:
    if data.startswith(JPEG_START):
        pixels = _decode_jpeg(data, at_least, buffer, accurate)
        if pixels is None:  # The marker does not help a JPEG that lacks pixels too.
            pixels = _decode_jpeg(data + JPEG_END, at_least, buffer, accurate)
        if pixels is not None:
            return pixels
    # Pillow reads or diagnoses any other JPEG, such as one with stray bytes between segments.
    with open_image(data) as opened:
        return np.asarray(in_rgb(loaded(opened)))


def decode_channel(stored: Stored) -> np.ndarray:
    """Decodes one channel `[height, width]`, such as a mask, keeping its stored dtype."""
    if isinstance(stored, bytes):
        with open_image(stored) as opened:
            is_grey = len(loaded(opened).getbands()) == 1 and opened.mode not in ("P", "1")
            return np.asarray(upright(opened if is_grey else opened.convert("L"), stored))
    values = np.asarray(stored)
    if values.ndim != 2 or not values.size or values.dtype.kind not in "biuf":
        raise DataError(
            "it must be an encoded image or numbers [height, width], but is "
            f"{values.dtype} {list(values.shape)}."
        )
    return values


def upright(picture: Image.Image, data: bytes) -> Image.Image:
    """Turns a picture that was decoded from `data`, if that is `Oriented`."""
    return (
        picture.transpose(_TRANSPOSES[data.orientation]) if isinstance(data, Oriented) else picture
    )


def _size_in_header(data: bytes) -> Size:
    if data.startswith(TIFF_STARTS):  # Pillow opens none with many bands, or with several floats.
        return tiff_size(data)
    with open_image(data) as opened:
        return opened.height, opened.width


def _fits(size: tuple[int, ...], room: Size) -> bool:
    return size[0] <= room[0] and size[1] <= room[1]


def _is_sideways(image: Stored) -> bool:
    return isinstance(image, Oriented) and image.orientation >= 5


def _exif_block(data: bytes) -> bytes | None:
    if data.startswith(TIFF_STARTS):
        return None
    if not data.startswith(JPEG_START):
        with open_image(data) as opened:
            return opened.info.get("exif")
    # This runs for every record, and Pillow would parse all the segments, in Python.
    start = 2
    while b"\xff\xe0" <= data[start : start + 2] <= b"\xff\xfe":  # Metadata and comments.
        stop = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        if data.startswith(b"Exif\0\0", start + 4):
            return data[start + 4 : stop]
        start = stop
    return None


def as_bands(image: np.ndarray | ImagePart) -> np.ndarray:
    """Returns an image that is given as an array as `[height, width, bands]`."""
    values = np.asarray(image)
    if values.dtype.kind not in "iuf" or values.ndim not in (2, 3) or not values.size:
        raise _no_image(values, image)
    if values.ndim == 3 and values.shape[2] > max(min(values.shape[:2]), 16):
        raise _no_image(values, image, " Its bands must come last.")
    return np.atleast_3d(values)


def _as_rgb(image: np.ndarray | ImagePart, accurate: bool) -> np.ndarray:
    if isinstance(image, ImagePart):
        return image.rgb(accurate)
    pixels = as_bands(image)
    if pixels.dtype != np.uint8 or pixels.shape[2] not in (1, 3, 4):
        raise _no_image(np.asarray(image), image, " Other types and bands need pixel_range.")
    return np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3))


def _no_image(values: np.ndarray, given: object, hint: str = "") -> DataError:
    found = f"{values.dtype} {list(values.shape)}" if values.ndim else type(given).__name__
    return DataError(
        "the image must be encoded bytes, or a uint8 array [height, width] or "
        f"[height, width, 1, 3 or 4], but is {found}.{hint}"
    )
