"""The ways in which annotation files give a box. A table holds `(ymin, xmin, ymax, xmax)`."""

import cmath
import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

BoxFormat = Literal["xywh", "xyxy", "cxcywh"]

BOX_FORMATS: tuple[BoxFormat, ...] = get_args(BoxFormat)
MEANINGS = {
    "xywh": "(x, y, width, height)",
    "xyxy": "(xmin, ymin, xmax, ymax)",
    "cxcywh": "(centre x, centre y, width, height)",
}
NO_BOX = (math.nan,) * 4


def to_corners(values: Any, format: BoxFormat) -> tuple[Any, ...]:
    """Converts four numbers, or four arrays of them.

    >>> to_corners((4, 2, 2, 2), "cxcywh"), from_corners((1, 3, 3, 5), "xywh")
    ((1.0, 3.0, 3.0, 5.0), (3, 1, 2, 2))
    """
    x, y, across, down = values
    if format == "cxcywh":
        return y - down / 2, x - across / 2, y + down / 2, x + across / 2
    return (y, x, y + down, x + across) if format == "xywh" else (y, x, down, across)


def from_corners(yxyx: Any, format: BoxFormat) -> tuple[Any, ...]:
    """Undoes `to_corners`."""
    top, left, bottom, right = yxyx
    if format == "xyxy":
        return left, top, right, bottom
    start = (left, top) if format == "xywh" else ((left + right) / 2, (top + bottom) / 2)
    return *start, right - left, bottom - top


def hull(xs: Sequence[float], ys: Sequence[float]) -> tuple[float, ...]:
    """Returns the upright box around some points."""
    return NO_BOX if math.isnan(sum(xs) + sum(ys)) else (min(ys), min(xs), max(ys), max(xs))


def turned(yxyx: Sequence[float], radians: float, size: Sequence[float]) -> tuple[float, ...]:
    """Returns the upright box around one that is turned about its centre.

    Args:
        size: The image's declared height and width. Corners that turn out of it are cut off.

    >>> [round(edge) for edge in turned((4, 0, 6, 10), math.pi / 2, (8, 10))]
    [0, 4, 8, 6]
    """
    x, y, width, height = from_corners(yxyx, "cxcywh")
    if not math.isfinite(radians) or width < 0 or height < 0:
        return NO_BOX
    cos, sin = abs(math.cos(radians)), abs(math.sin(radians))
    upright = x, y, width * cos + height * sin, width * sin + height * cos
    top, left, bottom, right = to_corners(upright, "cxcywh")
    if 0 < y < size[0] and 0 < x < size[1]:
        return max(top, 0), max(left, 0), min(bottom, size[0]), min(right, size[1])
    return top, left, bottom, right


def turned_corners(yxyx: Sequence[float], radians: float) -> list[float]:
    """Returns `x, y, x, y, ...` of a box that is turned clockwise about its centre.

    >>> [round(value) for value in turned_corners((4, 0, 6, 10), math.pi / 2)]
    [6, 0, 6, 10, 4, 10, 4, 0]
    """
    x, y, width, height = from_corners(yxyx, "cxcywh")
    if not math.isfinite(radians) or width < 0 or height < 0:
        return []
    turn = cmath.rect(1, radians)
    halves = (complex(a * width, b * height) / 2 for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1)))
    return [value for half in halves for value in (x + (half * turn).real, y + (half * turn).imag)]


def box_text(values: Sequence[float], format: BoxFormat) -> str:
    """Names and spells the four numbers of a box, for a message."""
    return f"{MEANINGS[format]} = ({', '.join(f'{round(each, 7):.8g}' for each in values)})"
