"""Parses the rows of YOLO label files, and tells from all of them what the long ones are."""

import collections
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.sources.box_formats import from_corners, hull
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.unread_formats import DOTA, DOTA_ROW, KITTI, KITTI_ROW

_ROWS_OF_A_LENGTH = 512
_MOST = 0.9


class RowKind(NamedTuple):
    """What a row of more than five numbers is: a polygon, unless one of these says otherwise."""

    keypoint_shape: tuple[int, ...] = ()  # It is a box and so many keypoints, of so many values.
    has_surplus: bool = False  # It is a box and any keypoints, and the rest is not read.


def lines(content: bytes) -> Iterator[tuple[int, str]]:
    """Yields each row with the number of its line."""
    for line, text in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        if text := text.partition("#")[0].strip():
            yield line, text


def numbers(text: str) -> tuple[float, ...]:
    """Parses the numbers of a row.

    A comma in a word is a decimal comma, unless commas alone separate numbers with decimal points.
    """
    try:
        return tuple(map(float, _words(text)))
    except ValueError:
        cause = "is not numbers with spaces between them, like `0 0.5 0.5 0.2 0.1`, in UTF-8"
        for row, format in {f"imagesource:.*|gsd:.*|{DOTA_ROW}": DOTA, KITTI_ROW: KITTI}.items():
            cause = f"is a row of {format}" if re.fullmatch(row, text) else cause
        raise DataError(f"{cause}.") from None


def _words(text: str) -> list[str]:
    words = text.split()
    if "," not in text:
        return words
    is_list = len(words) == 1 and "." in text
    return text.split(",") if is_list else [word.rstrip(",").replace(",", ".") for word in words]


def kind_of_rows(
    contents: Iterable[bytes], keypoint_shape: tuple[int, ...], request: Request, where: str
) -> RowKind:
    """Decides what the long rows are, or raises if they may as well be one thing as another."""
    if request.yolo_rows == "polygons":
        return RowKind()
    if keypoint_shape or request.yolo_rows:
        return RowKind(keypoint_shape, request.yolo_rows == "boxes")
    counts, samples = _long_rows(contents)
    if not samples:
        return RowKind()
    total = counts.total()
    length = max(samples, key=counts.__getitem__)
    rows = _as_array([row[1:] for row in samples[length]])
    said = f"{where}: {counts[length]:,} rows have {length} values"
    ask = "Pass yolo_rows='boxes' to read only the box, or 'polygons' if they are polygons."
    # A tracker leaves out the id of an object that it does not follow yet.
    if length == 7 and counts[6] + counts[7] >= _MOST * total and _begin_with_boxes(rows):
        if (ids := _track_ids(samples[7])) and max(ids) > 1:
            request.decide(
                f"{said}: a box, a number up to 1, and a whole number up to {max(ids):g}. They are "
                "read as boxes, without the confidence and the track id."
            )
            return RowKind(has_surplus=True)
        if ids:
            raise DataError(f"{said}: a triangle, or a box with a confidence and a track id. {ask}")
    if counts[length] >= _MOST * total and _begin_with_boxes(rows):
        if shape := _flagged_keypoints(rows):
            request.decide(
                f"{said}: a box, and then triples that end in 0, 1 or 2. They are read as with "
                f"kpt_shape: {list(shape)}."
            )
            return RowKind(shape)
        if length % 2 and (shape := _points_in_boxes(rows)):
            raise DataError(
                f"{said}: a polygon, or more likely a box with keypoints, since the points lie in "
                f"it. Put kpt_shape: {list(shape)} in data.yaml. {ask}"
            )
    polygons = [row for length in samples if length % 2 for row in samples[length]]
    if cause := _against_polygons(polygons):
        raise DataError(f"{where}: the long rows do not look like polygons, since {cause}. {ask}")
    if len(polygons) >= 3 and _track_ids(polygons) - {0}:
        raise DataError(
            f"{where}: the polygons seem to end in a confidence and a track id. Remove those, or "
            "pass yolo_rows='polygons' if they are points."
        )
    if polygons:
        request.decide(
            f"{where}: {sum(n for length, n in counts.items() if length % 2):,} rows of "
            f"{min(map(len, polygons))} to {max(map(len, polygons))} values are read as polygons, "
            "since they do not look like boxes with keypoints or track ids."
        )
    return RowKind()


def _long_rows(
    contents: Iterable[bytes],
) -> tuple[collections.Counter[int], dict[int, list[tuple[float, ...]]]]:
    """Counts the rows of each length over five, and parses some of each."""
    counts, samples = collections.Counter[int](), dict[int, list[tuple[float, ...]]]()
    for content in contents:
        for _, text in lines(content):
            if (length := len(_words(text))) > 5:
                counts[length] += 1
                if counts[length] <= (_ROWS_OF_A_LENGTH if len(counts) < 8 else 8):
                    try:
                        if math.isfinite(sum(values := numbers(text))):
                            samples.setdefault(length, []).append(values)
                    except DataError:
                        counts[length] -= 1
    return counts, samples


def _as_array(rows: Sequence[Sequence[float]]) -> np.ndarray:
    """Stacks rows of fractions, with huge values cut so that no sum of them overflows."""
    return np.clip(rows, -9, 9)


def _begin_with_boxes(rows: np.ndarray) -> bool:
    """Tells whether most rows begin with a centre and a size that stay within the image."""
    centres, sizes = rows[:, :2], rows[:, 2:4]
    fits = (sizes > 0) & (np.abs(centres - 0.5) + sizes / 2 <= 0.52)
    return bool(fits.all(1).mean() >= _MOST)


def _track_ids(rows: Sequence[Sequence[float]]) -> set[float]:
    """Returns the last values, if each is whole, follows a confidence, and is not on an edge."""

    def is_tracked(row: Sequence[float]) -> bool:
        *rest, confidence, id_ = row[1:]
        is_point = id_ in (0, 1) and any(abs(y - id_) < 0.01 for y in rest[1::2])
        return id_ % 1 == 0 <= id_ and 0 < confidence <= 1 and max(rest) < 1.1 and not is_point

    ids = {row[-1] for row in rows}
    return ids if all(map(is_tracked, rows)) else set()


def _against_polygons(rows: Sequence[Sequence[float]]) -> str:
    """Returns the evidence, if any, that rows of an odd length are boxes with something more."""
    if not rows:
        return ""
    first = _as_array([row[1:5] for row in rows])
    outside = sum(max(row[1:5]) < 1.1 and (max(row[5:]) >= 2 or min(row[5:]) <= -1) for row in rows)
    if outside >= 0.1 * len(rows) and outside > (len(rows) > 1):
        return f"{outside} of {len(rows)} have fractions at first, and then values far beyond 1"
    hulls = np.array([from_corners(hull(row[5::2], row[6::2]), "cxcywh") for row in rows])
    if (np.abs(hulls - first).max(1) < 0.01).mean() >= _MOST:
        return "the first four values are the box around the other points"
    if len(rows) >= 20 and _begin_with_boxes(first) and _is_size_apart(first).mean() >= 2 / 3:
        return "each begins with a box that fits the image, as few polygons do by chance"
    return ""


def _is_size_apart(rows: np.ndarray) -> np.ndarray:
    """Tells for each row whether its box's size, taken as a point, lies outside that box."""
    return (np.abs(rows[:, 2:4] - rows[:, :2]) > rows[:, 2:4] / 2).any(1)


def _flagged_keypoints(rows: np.ndarray) -> tuple[int, ...]:
    count, rest = divmod(rows.shape[1] - 4, 3)
    flags = rows[:, 6::3]
    if rest or not np.isin(flags, (0, 1, 2)).all():
        return ()
    # A polygon along the image's edge has zeros and ones too.
    is_sure = rows.shape[1] % 2 or (flags == 2).any() or _lie_in_boxes(rows, 3)
    return (count, 3) if is_sure else ()


def _points_in_boxes(rows: np.ndarray) -> tuple[int, ...]:
    """Returns a shape if the points lie in the box, while its size, taken as a point, does not."""
    points = rows.reshape(len(rows), -1, 2)
    is_apart = _is_size_apart(rows)
    if points.shape[1] == 4:  # An oriented box is a parallelogram.
        is_apart &= np.abs(points[:, ::2].sum(1) - points[:, 1::2].sum(1)).max(1) > 0.01
    for depth in (3, 2) if is_apart.mean() >= 1 / 3 else ():
        if (rows.shape[1] - 4) % depth == 0 and _lie_in_boxes(rows, depth):
            return (rows.shape[1] - 4) // depth, depth
    return ()


def _lie_in_boxes(rows: np.ndarray, depth: int) -> bool:
    """Tells whether most rows' labelled keypoints lie in or near their box."""
    points = rows[:, 4:].reshape(len(rows), -1, depth)[..., :2]
    is_inside = (np.abs(points - rows[:, None, :2]) <= 0.6 * rows[:, None, 2:4]).all(2)
    return bool((is_inside | (points <= 0).all(2)).all(1).mean() >= _MOST)
