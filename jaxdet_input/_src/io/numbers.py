"""Parses numbers as annotation tools and spreadsheets write them."""

import math
import re

from jaxdet_input._src.core.errors import DataError

_THOUSANDS = re.compile(r"([1-9])([,.' \xa0\u202f])(\d{3})")
# Thousands that leave no doubt: they have another mark than the decimals, or none that those have.
_GROUPED = re.compile(
    r"(-?[1-9]\d{0,2})(?:([,.])(\d{3})(?!\2)[,.](\d+)|[' \xa0\u202f](\d{3})(?:[,.](\d+))?)"
)


class AmbiguousError(DataError):
    """A file can be read in two ways. No one object is at fault, so none is left out."""


def parse_coordinate(
    name: str, text: str | None, extent: float = math.nan, marks: str = ","
) -> float:
    """Parses a number with a decimal point or a decimal comma.

    >>> parse_coordinate("xmin", " 12,5"), parse_coordinate("xmin", "1,250", extent=640)
    (12.5, 1.25)
    >>> parse_coordinate("xmin", "1,080.5"), parse_coordinate("xmin", "1.080,5")
    (1080.5, 1080.5)

    Args:
        extent: The image's longer side, which may rule out that a mark is one of thousands.
        marks: The separators that may mark either thousands or decimals in this file.
    """
    text = (text or "").strip()
    parts = _THOUSANDS.fullmatch(text)
    if parts and parts[2] in marks and not 0 < extent < int(parts[1] + parts[3]):
        raise AmbiguousError(
            f"{name} is {text!r}, where the mark may be one of thousands or decimals. Write "
            f"{parts[1]}{parts[3]} or {parts[1]}.{parts[3]}0."
        )
    try:
        return _number(text)
    except ValueError:
        found = f"must be a number, but is {text!r:.40}" if text else "is missing"
        raise DataError(f"{name} {found}.") from None


def parse_side(text: str | None) -> float:
    """Parses a declared height or width, which is whole. Returns NaN, for undeclared, if it fails.

    >>> parse_side("1.920"), parse_side("480,0"), parse_side("?")
    (1920.0, 480.0, nan)
    """
    text = (text or "").strip()
    try:
        parts = _THOUSANDS.fullmatch(text)
        return float(parts[1] + parts[3]) if parts else _number(text)
    except ValueError:
        return math.nan


def parse_degrees(value: object) -> float:
    """Parses a rotation into 0 to 360. What is no number is a user's own attribute, and gives 0.

    >>> parse_degrees("-22,5"), parse_degrees(360), parse_degrees("left"), parse_degrees(True)
    (337.5, 0.0, 0.0, 0.0)
    """
    if not value:  # Most objects have none, and raising for each would slow the opening.
        return 0.0
    try:
        degrees = _number(str(value).strip())
    except ValueError:
        return 0.0
    return degrees % 360 if math.isfinite(degrees) else 0.0


def _number(text: str) -> float:
    if len(text) > 4 and (parts := _GROUPED.fullmatch(text)):
        return float(f"{parts[1]}{parts[3] or parts[5]}.{parts[4] or parts[6] or 0}")
    return float(text.replace(",", "."))
