"""Limits on input, far above real use, so that a bad file cannot exhaust time or memory."""

import contextlib
import contextvars
from collections.abc import Iterator

from jaxdet_input._src.core.errors import DataError

MAX_PIXELS = 175_000_000
MAX_TILED_PIXELS = 500_000_000  # Of an image that is cut into tiles.
MAX_DECODED_BYTES = 2048 * 2**20  # Of all the bands of an image.
MAX_CROP_CANVAS = 2**24  # The pixels to which a default canvas grows for the sake of crops.
MAX_RECORD_BYTES = 512 * 2**20
MAX_OBJECTS = 1_000_000
MAX_KEYPOINTS = 10_000_000  # Of one record, once each object has a place for each name.
MAX_CONFIG_BYTES = 16 * 2**20
MAX_CONFIG_DEPTH = 64
MAX_CONFIG_VALUES = 1_000_000
MAX_CONFIG_CHARACTERS = 100_000  # Of one name, number or string in the text format.
MAX_SHAPES = 64
MAX_ANCHORS = 2**24  # Of one image.
MAX_TILE_SIDE = 4096  # Of one image that `preview` or `draw` shows.
MAX_WINDOW_ROWS = 2**22
FEW_BAD_OBJECTS = 10  # So many unreadable objects of a dataset are left out,
FEW_BAD_SHARE = 0.01  # or this share of its objects.
MAX_OPEN_READERS = 1024  # Of ArrayRecord files, in one process.
SILENCE_SECONDS = 12.0  # How long a request to Cloud Storage may hear nothing.
STAMPING_SECONDS = 2.0  # How long a run spends on noting the sizes and times of image files.
CLOSE_SECONDS = 3.0  # How long closing waits for a read, or for a killed worker.

_IS_TILING = contextvars.ContextVar("is_tiling", default=False)


@contextlib.contextmanager
def for_tiles() -> Iterator[None]:
    """Lets any reader pass on, in this thread, an image of up to `MAX_TILED_PIXELS`."""
    token = _IS_TILING.set(True)
    try:
        yield
    finally:
        _IS_TILING.reset(token)


def most_pixels() -> int:
    return MAX_TILED_PIXELS if _IS_TILING.get() else MAX_PIXELS


def check_pixels(height: int, width: int) -> None:
    if height * width > most_pixels():
        can_tile = height * width <= MAX_TILED_PIXELS
        raise DataError(
            f"the image has {width} x {height} pixels, over the limit of {most_pixels():,} in all."
            + " Cut it into tiles, with `jaxdet-input convert --tile`." * can_tile
        )


def check_record_size(size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise DataError(
            f"the record has {size:,} bytes, over the limit of {MAX_RECORD_BYTES:,}. Store the "
            "image as JPEG and the masks as PNG, or cut the image into tiles."
        )


def check_num_objects(count: int) -> None:
    if count > MAX_OBJECTS:
        raise DataError(
            f"the record has {count:,} objects, over the limit of {MAX_OBJECTS:,}. Were the "
            "objects of many images written into one?"
        )


def check_num_keypoints(objects: int, names: int) -> None:
    if objects * names > MAX_KEYPOINTS:
        raise DataError(
            f"{objects:,} objects with {names:,} names of keypoints are over the limit of "
            f"{MAX_KEYPOINTS:,} keypoints. Does each object have names of its own?"
        )
