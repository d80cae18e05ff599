"""Parses numbers as annotation tools and spreadsheets write them."""

import math
import re

from jaxdet_input._src.core.errors import DataError

_THOUSANDS = re.compile(r"([1-9])([,.' \xa0\u202f])(\d{3})")


def parse_coordinate(
    name: str, text: str | None, extent: float = math.nan, marks: str = ","
) -> float:
    """Parses a number with a decimal point or a decimal comma.

    >>> parse_coordinate("xmin", " 12,5"), parse_coordinate("xmin", "1,250", extent=640)
    (12.5, 1.25)

    Args:
        extent: The image's longer side, which may rule out that a mark is one of thousands.
        marks: The separators that may mark either thousands or decimals in this file.
    """
    text = (text or "").strip()
    parts = _THOUSANDS.fullmatch(text)
    if parts and parts[2] in marks and not 0 < extent < int(parts[1] + parts[3]):
        raise DataError(
            f"{name} is {text!r}, where the mark may be one of thousands or decimals. Write "
            f"{parts[1]}{parts[3]} or {parts[1]}.{parts[3]}0."
        )
    try:
        return float(text.replace(",", "."))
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
        return float(parts[1] + parts[3] if parts else text.replace(",", "."))
    except ValueError:
        return math.nan
