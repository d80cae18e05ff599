"""Cuts windows out of images and of the layers over them, and decodes each whole only once."""

import collections
import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from jaxdet_input._src.core.errors import DataError, FileAccessError
from jaxdet_input._src.core.limits import for_tiles
from jaxdet_input._src.io.bands import Cutter, band_cutter, copy_of_part, has_more_than_rgb
from jaxdet_input._src.io.depth import in_8_bits
from jaxdet_input._src.io.images import (
    JPEG_START,
    Size,
    Stored,
    decode_bytes,
    decode_image,
    same_aspect,
    upright,
)
from jaxdet_input._src.io.lazy import ImagePart, Window
from jaxdet_input._src.io.pillow import loaded, open_image, part_of

T = TypeVar("T")
# Takes the name of something that belongs to an image, and returns what a function makes of it.
Once = Callable[[Hashable, Callable[[], Any]], Any]

_KEPT_PIXELS = 2**27  # Of the images that were used last. At 4 bytes a pixel, that is 512 MiB.
_KEPT_IMAGES = 64


@dataclasses.dataclass
class _Results:
    pixels: int
    found: dict[Hashable, Any] = dataclasses.field(default_factory=dict)
    lock: Any = dataclasses.field(default_factory=threading.RLock)


class RecentImages:
    """Keeps what was read and decoded of the last few images. Thread-safe, and empty if pickled."""

    def __init__(self) -> None:
        self._images = collections.OrderedDict[Hashable, _Results]()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return RecentImages, ()

    def once(self, image: Hashable, pixels: int, name: Hashable, make: Callable[[], T]) -> T:
        """Returns what `make` does, or raises its `DataError`, and calls it only if it must."""
        with self._lock:
            results = self._images.setdefault(image, _Results(pixels))
            self._images.move_to_end(image)
            while len(self._images) > 1 and self._is_full():
                self._images.popitem(last=False)
        with results.lock:
            if name not in results.found:
                try:
                    results.found[name] = make()
                except FileAccessError:
                    raise
                except DataError as error:
                    results.found[name] = type(error)(*error.args)
        if isinstance(found := results.found[name], DataError):
            raise type(found)(*found.args)
        return found

    def clear(self) -> None:
        with self._lock:
            self._images.clear()

    def _is_full(self) -> bool:
        pixels = sum(each.pixels for each in self._images.values())
        return pixels > _KEPT_PIXELS or len(self._images) > _KEPT_IMAGES


def each_time(name: Hashable, make: Callable[[], T]) -> T:
    """Is the `Once` of an image of which only one window is cut."""
    return make()


def image_part(image: Stored, window: Window, once: Once) -> Stored:
    """Returns a window of an image, without decoding it."""
    if isinstance(image, ImagePart):
        cut, rgb = (functools.partial(_inner, f, window) for f in (image.decode, image.rgb))
        moved = window._replace(
            top=window.top + image.window.top, left=window.left + image.window.left
        )
        return ImagePart(cut, image.whole, moved, rgb)
    if not isinstance(image, bytes):
        return np.asarray(image)[window.slices]
    arguments = image, window, once
    return ImagePart(
        functools.partial(_bands, *arguments), image, window, functools.partial(_rgb, *arguments)
    )


def layer_part(name: str, values: np.ndarray, size: Size, window: Window) -> np.ndarray:
    """Returns a window of a layer over an image of some size, by the layer's nearest pixels."""
    if values.shape == size:
        return copy_of_part(values, window)
    if not same_aspect(values.shape, size):
        raise DataError(
            f"{name} has {values.shape[1]} x {values.shape[0]} pixels, which is not in proportion "
            f"to the image's {size[1]} x {size[0]}. Was one of them rotated or cropped?"
        )
    return values[np.ix_(*nearest_pixels(values.shape, size, window))]


def nearest_pixels(layer: Size, size: Size, window: Window) -> list[np.ndarray]:
    """Returns the rows and the columns of a layer that lie over a window of an image."""
    along = zip(window.slices, layer, size, strict=True)
    return [(2 * np.arange(s.start, s.stop) + 1) * own // (2 * whole) for s, own, whole in along]


def _inner(decode: Callable[..., np.ndarray], window: Window, *arguments: bool) -> np.ndarray:
    return decode(*arguments)[window.slices]


def _bands(data: bytes, window: Window, once: Once) -> np.ndarray:
    with for_tiles():
        return once("bands", functools.partial(band_cutter, data))(window)


def _rgb(data: bytes, window: Window, once: Once, accurate: bool) -> np.ndarray:
    with for_tiles():
        if (accurate and data.startswith(JPEG_START)) or has_more_than_rgb(data):
            return decode_image(once("rgb", functools.partial(_rgb_cutter, data))(window))
    values = _bands(data, window, once)[..., :3]
    return np.broadcast_to(values, (*window.size, 3))


def _rgb_cutter(data: bytes) -> Cutter:
    """Decodes a JPEG accurately, or brings a deep image to 8 bits by the range of the whole."""
    if data.startswith(JPEG_START):
        return functools.partial(copy_of_part, decode_bytes(data, accurate=True))
    with open_image(data) as opened:
        picture = upright(in_8_bits(loaded(opened)), data)
    return lambda window: np.asarray(part_of(picture, window).convert("RGB"))
