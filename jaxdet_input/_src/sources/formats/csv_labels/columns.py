"""Finds the header of a CSV file, and what each of its columns holds."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.sources.box_formats import BoxFormat
from jaxdet_input._src.sources.unread_formats import LABEL_STUDIO

LINES_ABOVE_THE_HEADER = 50
BOX = ("box 0", "box 1", "box 2", "box 3")  # Keys of the box's columns, in its format's order.

# Names are compared in lower case, without anything but letters and digits. Earlier ones win.
_NAMES = {
    "filename": "filename image imagename imagepath imagefile imagefilename filepath file path "
    "imgname imgpath img frame imageid",
    "class": "class classname label labelname categoryname category classes labels classlabel "
    "classid labelid categoryid",
    "width": "width imagewidth imgwidth",
    "height": "height imageheight imgheight",
    "split": "split subset set partition",
    "rotation": "rotation",
    "angle": "angle theta",
}
_STARTS = "xmin ymin, x1 y1, x0 y0, left top, minx miny, xtl ytl, x y"
_ENDS = "xmax ymax, x2 y2, x1 y1, right bottom, maxx maxy, xbr ybr"
_CENTRES = "xcenter ycenter, centerx centery, xcentre ycentre, centrex centrey, cx cy, xc yc"
_SIZES = "w h, boxwidth boxheight, bboxwidth bboxheight, bboxw bboxh, width height"
_BOXES: tuple[tuple[BoxFormat, str, str], ...] = (
    ("xyxy", _STARTS, _ENDS),
    ("cxcywh", _CENTRES, _SIZES),
    ("xywh", _STARTS, _SIZES),
)
_OF_CLASSES = re.compile("class|label|categor|type|species|kind|name|tag|object")
_NOT_CLASSES = re.compile(
    r"^(|id|objectid)$|unnamed|index|conf|score|source|annotat|author|user|date|time"
)
_NO_WORD = re.compile(r"(?i)[\W\d]*|true|false|yes|no")


class NoHeaderError(DataError):
    """No line names an image and a box, so the file may hold anything."""


class Header(NamedTuple):
    """A header, with the column of each key of `_NAMES` and `BOX` that it has."""

    start: int  # The index of its line.
    delimiter: str
    cells: list[str]
    columns: dict[str, int]
    box_format: BoxFormat

    def name(self, key: str) -> str:
        """Returns what the file calls a column."""
        return self.cells[self.columns[key]]


def find_header(file: str, lines: Sequence[str]) -> Header:
    """Finds the first line that names the columns of a file, a class and a box."""
    nearest: tuple[int, str] = (0, "filename, class, xmin, ymin, xmax, ymax")
    for index, line in enumerate(lines[:LINES_ABOVE_THE_HEADER]):
        for delimiter in ",;\t|":
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])]
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            format, columns = _columns(names)
            if names[:3] == ["imageid", "source", "labelname"]:
                raise DataError(f"{file} is Open Images CSV. Pass format='open_images'.")
            if format == "xywh" and "originalwidth" in names:
                raise DataError(f"{file} is {LABEL_STUDIO}.")
            if format and "filename" in columns:
                where = f"{file}, line {index + 1}"
                if "class" not in columns:
                    rows = [*csv.reader(lines[index + 1 : index + 9], delimiter=delimiter)]
                    columns["class"] = _class_column(where, cells, names, columns, rows)
                for key in ("filename", "class", *BOX):
                    if names.count(name := names[columns[key]]) > 1:
                        raise DataError(f"{where}: {name} is there twice.")
                return Header(index, delimiter, cells, columns, format)
            corners = [] if format else ["xmin", "ymin", "xmax", "ymax"]
            missing = [
                key for key in ("filename", "class", *corners) if key not in (*columns, *names)
            ]
            nearest = max(nearest, (6 - len(missing), listing(missing)), key=lambda each: each[0])
    raise NoHeaderError(
        f"{file} has no header with {nearest[1]}. It begins with "
        f"{''.join(lines[:1]).strip()!r:.100}. "
        "Expected: filename,width,height,class,xmin,ymin,xmax,ymax"
    )


def _columns(names: list[str]) -> tuple[BoxFormat | None, dict[str, int]]:
    format, box = _box(names)
    columns = dict(zip(BOX, map(names.index, box), strict=False))
    for key, known in _NAMES.items():
        if found := [name for name in known.split() if name in names and name not in box]:
            columns[key] = names.index(found[0])
    return format, columns


def _box(names: list[str]) -> tuple[BoxFormat | None, list[str]]:
    def present(pairs: str) -> list[list[str]]:
        spelled = (
            [prefix + name for name in pair.split()]
            for prefix in ("", "bbox", "box")
            for pair in pairs.split(", ")
        )
        return [pair for pair in spelled if all(name in names for name in pair)]

    if {"x3", "y3"} <= {*names} and "xmin" not in names:  # Four corners are no box.
        return None, []
    # With a corner misspelled, `width` and `height` are still the image's.
    for format, firsts, seconds in _BOXES[: 1 if {"xmax", "ymax"} & {*names} else None]:
        for first in present(firsts):
            for second in present(seconds):
                if first != second:
                    return format, first + second
    return None, []


def _class_column(
    where: str, cells: list[str], names: list[str], taken: dict[str, int], rows: list[list[str]]
) -> int:
    """Returns the only other column that is named like classes, or else the only one, of words."""
    left = [i for i in range(len(names)) if i not in taken.values()]
    left = [i for i in left if not _NOT_CLASSES.search(names[i])]
    found = [i for i in left if _OF_CLASSES.search(names[i])]
    if not found and len(left) == 1:
        values = [row[left[0]].strip() for row in rows if len(row) > left[0]]
        found = [] if all(map(_NO_WORD.fullmatch, values)) else left
    if len(found) != 1:
        others = f" It may be {listing(cells[i] for i in found or left)}: rename the right one."
        raise DataError(f"{where}: the header has no column called class.{others * bool(left)}")
    return found[0]
