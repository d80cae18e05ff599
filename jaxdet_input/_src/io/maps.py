"""Maps of classes that stay in their stored form until they are needed."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.io.images import Size, same_aspect
from jaxdet_input._src.io.lazy import LazyArray
from jaxdet_input._src.io.pillow import loaded, open_image

# How many classes fit into one byte and into two, beside the value for an ignored pixel.
IN_ONE_BYTE, IN_TWO_BYTES = 2**8 - 1, 2**16 - 1


@dataclasses.dataclass(frozen=True, eq=False)
class StoredMap(LazyArray):
    """Stands for an int32 array `[height, width]`, which NumPy decodes for each use.

    >>> np.asarray(StoredMap.of(np.uint8([[0, 2, 255]])).renumbered(np.array([5, 6, 7]))).tolist()
    [[5, 7, -1]]

    Attributes:
        most_classes: How many it can have at most, as is known without decoding it.
        has_labels: Whether its classes are the objects' labels, and not a numbering of its own.
    """

    most_classes: int
    has_labels: bool = True

    @classmethod
    def of(cls, stored: Any, *, has_labels: bool = True) -> "StoredMap":
        """Wraps any value that `Example.segmentation` accepts."""
        if isinstance(stored, cls):
            return stored
        return cls(functools.partial(_classes, stored), highest_value(stored), has_labels)

    def renumbered(self, table: np.ndarray) -> "StoredMap":
        """Looks each class up in a table. One that is beyond the table becomes ignored."""
        decode = functools.partial(_looked_up, self.decode, table)
        return StoredMap(decode, int(table.max(initial=-1)) + 1)


def highest_value(stored: Any) -> int:
    """Returns 255 for an encoded image or an array of 8 bits, and otherwise 65535."""
    if not isinstance(stored, bytes):
        return IN_ONE_BYTE if getattr(stored, "itemsize", 0) == 1 else IN_TWO_BYTES
    try:
        with open_image(stored) as opened:
            return IN_TWO_BYTES if opened.mode.startswith("I") else IN_ONE_BYTE
    except DataError:  # It comes again when the map is decoded.
        return IN_ONE_BYTE


def decode_values(data: bytes, *, by_index: bool = True) -> np.ndarray:
    """Decodes a map to its grey levels, or else to RGBA `[height, width, 4]` that is opaque.

    Args:
        by_index: Whether one with a palette gives its indices, and not their colours.
    """
    with open_image(data) as opened:
        if opened.format == "JPEG":
            raise DataError("it is a JPEG, which blends the classes. Save it as PNG.")
        if loaded(opened).mode in ("1", "LA"):
            return np.asarray(opened.convert("L")) // (255 if opened.mode == "1" else 1)
        if len(opened.getbands()) == 1 and (by_index or opened.mode != "P"):
            return np.asarray(opened)
        colours = opened if opened.mode == "RGB" else opened.convert("RGB")
        return np.frombuffer(colours.tobytes("raw", "RGBX"), np.uint8).reshape(-1, opened.width, 4)


class Runs(NamedTuple):
    """A map as its runs of equal pixels, row after row. They are few, and so cheap to look up."""

    values: np.ndarray
    lengths: np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Runs":
        """Takes what `decode_values` returns. A colour becomes one number, with red lowest."""
        flat = (pixels.view("<u4") if pixels.ndim == 3 else pixels).ravel()
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
        values = flat[starts] & 0xFFFFFF if pixels.ndim == 3 else flat[starts]
        return cls(values, np.diff(starts, append=len(flat)), pixels.shape[:2])

    def places_in(self, known: np.ndarray, explain: Callable[[list[int]], str]) -> "Runs":
        """Replaces each value by its first place among the known ones, or raises an error."""
        order = np.argsort(known, kind="stable")
        places = order[np.searchsorted(known[order], self.values).clip(max=len(known) - 1)]
        if (is_unknown := known[places] != self.values).any():
            raise DataError(explain(np.unique(self.values[is_unknown]).tolist()))
        return self._replace(values=places)

    def looked_up(self, table: np.ndarray) -> np.ndarray:
        """Returns the map `[height, width]` of each value's entry in a table."""
        return table[self.values].repeat(self.lengths).reshape(self.shape)


def resized_map(classes: np.ndarray, image: Size, size: Size) -> np.ndarray:
    """Brings the map of an image of some size to another size, by the nearest pixels."""
    if not same_aspect(classes.shape, image):
        raise DataError(
            f"the segmentation map has {classes.shape[1]} x {classes.shape[0]} pixels, which is "
            f"not in proportion to the image's {image[1]} x {image[0]}. Was one of them rotated or "
            "cropped?"
        )
    if classes.shape[:2] == size:
        return classes
    return np.asarray(Image.fromarray(classes).resize(size[::-1], Image.Resampling.NEAREST))


def integers_in(stored: Any) -> np.ndarray:
    """Returns the integers `[height, width]` that an encoded map or an array holds."""
    try:
        values = decode_values(stored) if isinstance(stored, bytes) else np.asarray(stored)
    except ValueError as error:
        raise DataError(f"the segmentation map: {error}") from None
    if isinstance(stored, bytes) and values.ndim == 3:
        if (values[..., :3] != values[..., :1]).any():
            raise DataError(
                "the segmentation map is in colours, which do not tell the classes. Save it with "
                "a grey level or a palette index for each."
            )
        values = values[..., 0]
    if values.ndim != 2 or not values.size or values.dtype.kind not in "biu":
        raise DataError(
            "segmentation must be an encoded image or integers [height, width], but is "
            f"{values.dtype} {list(values.shape)}."
        )
    return values


def without_highest(values: np.ndarray) -> np.ndarray:
    """Converts stored values to classes. The highest value of 8 or of 16 bits is ignored."""
    if values.dtype in (np.uint8, np.uint16):
        return (values + 1).astype(np.int32) - 1  # It wraps around to 0.
    if wrong := [int(v) for v in (values.min(), values.max()) if not -1 <= int(v) < IN_TWO_BYTES]:
        raise DataError(
            f"the segmentation map holds {listing(dict.fromkeys(wrong))}, but classes run from 0 "
            f"to {IN_TWO_BYTES - 1:,}, and -1 is ignored."
        )
    return values.astype(np.int32)


def _classes(stored: Any) -> np.ndarray:
    return without_highest(integers_in(stored))


def _looked_up(decode: Callable[[], np.ndarray], table: np.ndarray) -> np.ndarray:
    return np.concatenate([[-1], table, [-1]], dtype=np.int32).take(decode() + 1, mode="clip")
