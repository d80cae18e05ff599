"""Reads the CSV of the TFOD tutorials: `filename,width,height,class,xmin,ymin,xmax,ymax`."""

import contextlib
import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.io.files import as_file, read_range
from jaxdet_input._src.io.numbers import parse_coordinate, parse_side
from jaxdet_input._src.sources.folders import Folders, text_of
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.table import Annotations, NamedClasses, Table

SUFFIXES = (".csv", ".tsv")

_CORNERS = ("ymin", "xmin", "ymax", "xmax")
_NEEDED = ("filename", "class", *_CORNERS)
_SYNONYMS = {"class": ("classname", "label"), "filename": ("image", "imagename", "imagepath")}
_LINES_ABOVE_THE_HEADER = 50


class _Row(NamedTuple):
    line: int
    cells: dict[str, str]
    surplus: bool
    marks: str


def search(folders: Folders, root: str) -> list[str]:
    """Finds the CSV files of boxes in a dataset's folder, or one level down."""
    files = [file for folder in folders.walk(root, 1) for file in folders.files(folder, *SUFFIXES)]
    return [file for file in files if re.search(rb"(?i)x.?min", read_range(as_file(file), 0, 4096))]


def read(request: Request) -> Annotations:
    """Reads the annotations, with records in the order in which their images first appear."""
    table, classes, ends = Table(), NamedClasses(), []
    files, others = request.files(search, "CSV file of boxes")
    for file in files:
        _add(table, classes, file, request)
        ends.append(len(table))
    table.note_duplicate_images(ends)
    for file in [] if request.label_map else others:
        with contextlib.suppress(DataError):
            _add(Table(), classes, file, request)
    return classes.finish(table)


def _add(table: Table, classes: NamedClasses, file: str, request: Request) -> None:
    images: dict[str, tuple[int, int, list[float]]] = {}
    nameless = []
    for line, cells, surplus, marks in _rows(file):
        if not (name := cells["filename"]):
            nameless.append(line)
            continue
        stated = [parse_side(cells.get(key)) for key in ("height", "width")]
        record, first, size = images.setdefault(name, (len(table) + len(images), line, stated))
        try:
            if surplus:
                raise DataError("it has more values than the header. Is a comma not in quotes?")
            if stated != size and all(side > 0 for side in (*stated, *size)):
                raise DataError(
                    f"{name} has {stated[1]:g} x {stated[0]:g} pixels, not {size[1]:g} x "
                    f"{size[0]:g}. Do two images share this name?"
                )
            if any(cells[key] for key in _CORNERS):  # A row without a box is an empty image.
                box = [parse_coordinate(key, cells[key], max(size), marks) for key in _CORNERS]
                if not cells["class"]:
                    raise DataError("class is missing.")
                table.add_object(record, classes.number(cells["class"]), box)
            elif cells["class"].lower() not in ("", "background", "none", "negative"):
                raise DataError(f"the class {cells['class']!r} has no box.")
        except DataError as error:
            table.add_error(record, str(error) if line == first else f"in line {line}, {error}")
    find = request.folders.image_finder(file, [*images], request.images)
    for name, (_, line, size) in images.items():
        table.add_image(name, find(name), f"{file}, line {line}", size)
    if nameless:
        table.faults.append(f"{file}: lines without a filename are left out: {listing(nameless)}.")


def _rows(file: str) -> Iterator[_Row]:
    lines = io.StringIO(text_of(file)).readlines()
    try:
        start, delimiter, header = _header(file, lines[:_LINES_ABOVE_THE_HEADER])
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        first = [cell.strip() for cell in next(reader)]
        marks = ",." if delimiter == ";" else ","  # Where a comma is the decimal mark.
        line = start + reader.line_num + 1
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and cells != first:  # Joined files repeat the header.
                named = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
                if any("\n" in named[name] for name in _NEEDED):
                    raise DataError(f"{file}, line {line}: a quote is not closed.")
                yield _Row(line, named, any(cells[len(header) :]), marks)
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{file} is not valid CSV: {error}. Is a quote not closed?") from None


def _header(file: str, lines: list[str]) -> tuple[int, str, list[str]]:
    """Finds the header, and returns its line's index, the delimiter and the column names."""
    nearest: list[str] = [*_NEEDED]
    for index, line in enumerate(lines):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter), [])
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            for name, synonyms in _SYNONYMS.items():
                if name not in names and (found := [s for s in synonyms if s in names]):
                    names[names.index(found[0])] = name
            if not (missing := [name for name in _NEEDED if name not in names]):
                if twice := [name for name in _NEEDED if names.count(name) > 1]:
                    raise DataError(f"{file}, line {index + 1}: {twice[0]} is there twice.")
                return index, delimiter, names
            nearest = min(nearest, missing, key=len)
    raise DataError(
        f"{file} has no header with {listing(nearest)}. It begins with "
        f"{''.join(lines[:1]).strip()!r:.100}. "
        "Expected: filename,width,height,class,xmin,ymin,xmax,ymax"
    )
