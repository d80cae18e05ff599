"""COCO's polygons and run-length encodings, drawn by pycocotools as its evaluation draws them."""

import contextlib
import dataclasses
import re
from typing import Any

import msgspec
import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.limits import most_pixels
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.io.lazy import Window
from jaxdet_input._src.io.parts import nearest_pixels
from jaxdet_input._src.sources.box_formats import hull, to_corners

_COMPRESSED = re.compile(r"(?:[P-o]{0,6}[0-O])+")
# pycocotools allocates by the length of an outline, so this is checked first. In image sizes.
_MAX_DISTANCE = 10


@dataclasses.dataclass(frozen=True, eq=False)
class Segmentation:
    """Polygons or an RLE whose coordinates refer to `frame`. A call draws it in `size`."""

    shape: list[np.ndarray] | dict[str, Any]
    size: Size
    frame: Size

    def __call__(self) -> np.ndarray:
        if isinstance(self.shape, dict):
            return _from_runs(self.shape, self.size, self.frame)
        return _from_polygons(self.shape, self.size, self.frame)

    def part(self, window: Window) -> np.ndarray:
        """Draws one window of the mask, at a cost that does not grow with the image."""
        if isinstance(self.shape, list):
            return _polygons_in(self.shape, self.size, self.frame, window)
        rows, columns = nearest_pixels(self.frame, self.size, window)
        ends = np.cumsum(_runs(self.shape["counts"]))  # type: ignore[arg-type]
        return np.searchsorted(ends, columns[:, None] * self.frame[0] + rows, "right").T % 2 == 1


def parse_mask(text: bytes, size: Size, frame: Size) -> Segmentation | None:
    """Checks a `segmentation` of an image of some `size`. Returns None if it holds no shape."""
    if not (shape := _shape(text)):
        return None
    if isinstance(shape, dict):
        _check_runs(shape, frame)
    elif not all((np.abs(polygon) <= _MAX_DISTANCE * max(frame)).all() for polygon in shape):
        raise DataError("a point of the polygon is not a number, or lies far outside the image.")
    return Segmentation(shape, size, frame)


def polygon_box(text: bytes) -> tuple[float, ...] | None:
    """Returns the box around a `segmentation`'s polygons, or None if it has none."""
    return None if isinstance(shape := _shape(text), dict) else _around(shape)


def four_corners(text: bytes) -> list[float]:
    """Returns `x, y, x, y, ...` if a `segmentation` is one polygon of four points, or nothing."""
    with contextlib.suppress(DataError):  # It comes again if the mask is needed.
        if isinstance(shape := _shape(text), list) and [*map(len, shape)] == [4]:
            return shape[0].ravel().tolist()
    return []


def mask_box(text: bytes, frame: Size | None) -> tuple[float, ...] | None:
    """Returns the box around polygons or an RLE, or None if the `segmentation` holds no shape."""
    if not isinstance(shape := _shape(text), dict):
        return _around(shape)
    size = shape.get("size", frame)
    if not isinstance(size, list | tuple) or [*map(type, size)] != [int, int] or min(size) < 1:
        raise DataError(f"the RLE has the size {size!r:.40}.")
    frame = frame or (size[0], size[1])
    _check_runs(shape, frame)
    return to_corners(coco_mask.toBbox(_encoded(shape, frame)).tolist(), "xywh")


def _around(polygons: list[np.ndarray]) -> tuple[float, ...] | None:
    return hull(*np.concatenate(polygons).T.tolist()) if polygons else None


def _shape(text: bytes) -> list[np.ndarray] | dict[str, Any]:
    """Parses a `segmentation` into an RLE, or into polygons, of which there may be none."""
    try:
        stored = msgspec.json.decode(text) if text else None
        if isinstance(stored, list) and len(stored) == 1 and isinstance(stored[0], dict):
            stored = stored[0]
        if isinstance(stored, dict):
            return stored if stored.get("counts") else []
        return _polygons(stored) if stored else []
    except (TypeError, ValueError, KeyError, OverflowError):
        found = text.decode(errors="replace")
        raise DataError(
            f"expected polygons [[x, y, x, y, ...], ...] or RLE, but found {found:.80}."
        ) from None


def _polygons(stored: Any) -> list[np.ndarray]:
    """Returns arrays `[points, 2]`, without points and lines, which pycocotools takes for boxes."""
    is_one = not isinstance(stored[0], list) or all(np.shape(part) == (2,) for part in stored)
    polygons = [np.array(part, float).reshape(-1, 2) for part in ([stored] if is_one else stored)]
    return [polygon for polygon in polygons if len(polygon) >= 3]


def _from_polygons(polygons: list[np.ndarray], size: Size, frame: Size) -> np.ndarray:
    scale = size[1] / frame[1], size[0] / frame[0]
    parts = coco_mask.frPyObjects([(p * scale).ravel().tolist() for p in polygons], *size)
    return coco_mask.decode(coco_mask.merge(parts)).view(bool)


def _polygons_in(polygons: list[np.ndarray], size: Size, frame: Size, window: Window) -> np.ndarray:
    """Draws from the polygons' own corner, since pycocotools rounds negative numbers otherwise."""
    polygons = [polygon * (size[1] / frame[1], size[0] / frame[0]) for polygon in polygons]
    points, mask = np.concatenate(polygons)[:, ::-1], np.zeros(window.size, bool)
    corner = np.floor(points.min(0)).clip(0).astype(int)
    stop = np.minimum(np.ceil(points.max(0)).astype(int) + 1, np.add(window[:2], window.size))
    start = np.maximum(corner, window[:2])
    if (start < stop).all():
        room = tuple((stop - corner).tolist())
        drawn = _from_polygons([polygon - corner[::-1] for polygon in polygons], room, room)
        part = drawn[start[0] - corner[0] :, start[1] - corner[1] :]
        mask[*map(slice, start - window[:2], stop - window[:2])] = part
    return mask


def _check_runs(stored: dict[str, Any], frame: Size) -> None:
    height, width = frame
    if stored.get("size", [height, width]) != [height, width] or height * width > most_pixels():
        raise DataError(
            f"the RLE has the size {stored.get('size')}, but the image has {[height, width]}."
        )
    counts = stored["counts"]
    runs = _runs(counts)
    # pycocotools does not check this, and would return memory that it never wrote.
    if runs is None or runs.min() < 0 or runs.max() > most_pixels() or runs.sum() != height * width:
        raise DataError(
            f"the RLE's counts, {counts!r:.60}, do not cover {width} x {height} pixels."
        )


def _encoded(stored: dict[str, Any], frame: Size) -> Any:
    encoded: Any = {"size": frame, "counts": stored["counts"]}
    return coco_mask.frPyObjects(encoded, *frame) if isinstance(stored["counts"], list) else encoded


def _from_runs(stored: dict[str, Any], size: Size, frame: Size) -> np.ndarray:
    mask = coco_mask.decode(_encoded(stored, frame))
    if size != frame:
        mask = np.asarray(Image.fromarray(mask).resize(size[::-1], Image.Resampling.NEAREST))
    return mask.view(bool)


def _runs(counts: Any) -> np.ndarray | None:
    """Decodes the run lengths, which pycocotools does not expose. Returns None if unreadable."""
    if isinstance(counts, list) and all(isinstance(count, int | float) for count in counts):
        return np.array(counts, float)
    if not isinstance(counts, str) or not _COMPRESSED.fullmatch(counts):
        return None
    # Signed numbers in groups of five bits. From the fourth on, each adds to the last but one.
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(codes < 32)
    lengths = np.diff(ends, prepend=-1)
    starts = ends - lengths + 1
    shifts = 5 * (np.arange(len(codes)) - starts.repeat(lengths))
    runs = np.add.reduceat((codes & 31) << shifts, starts) - ((codes[ends] >> 4) << 5 * lengths)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
