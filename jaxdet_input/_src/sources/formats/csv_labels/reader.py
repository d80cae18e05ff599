"""Reads CSV like that of the TFOD tutorials: `filename,width,height,class,xmin,ymin,xmax,ymax`."""

import contextlib
import csv
import dataclasses
import io
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.io.files import as_file, read_range
from jaxdet_input._src.io.numbers import AmbiguousError, parse_coordinate, parse_degrees, parse_side
from jaxdet_input._src.io.text import CURLY_CAUSE, in_curly_quotes
from jaxdet_input._src.sources.box_evidence import check_box_format
from jaxdet_input._src.sources.box_formats import MEANINGS, to_corners, turned, turned_corners
from jaxdet_input._src.sources.folders import Folders, is_image, name_of, parent, text_of
from jaxdet_input._src.sources.formats.csv_labels.columns import (
    BOX,
    Header,
    NoHeaderError,
    find_header,
)
from jaxdet_input._src.sources.image_search import ImageSearch
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.splits import is_split_name, splits_in
from jaxdet_input._src.sources.table import Annotations, NamedClasses, Table

SUFFIXES = (".csv", ".tsv")

_KIND = "CSV file of boxes"
_START_BYTES = 4096
_PREDICTIONS = re.compile(r"(?i)predict|submission|\b(conf|confidence|score)\b")
_NO_CLASS = ("", "background", "none", "negative", "no finding", "no object", "no objects")
_USUAL = ["filename", "class", "xmin", "ymin", "xmax", "ymax"]


class _Row(NamedTuple):
    line: int
    cells: dict[str, str]
    surplus: bool
    texts: dict[str, str]  # The cells of the other columns.


class _Image(NamedTuple):
    record: int
    line: int
    size: list[float]


def search(folders: Folders, root: str) -> list[str]:
    """Finds the CSV files with an `xmin` in a dataset's folder, or one level down."""
    return [file for file in _files(folders, root) if re.search(r"(?i)x.?min", _start(file))]


def guess(request: Request, root: str) -> list[str]:
    """Finds those with other names for the columns too, unless they hold a model's predictions."""
    return _find(request.folders, root)


def _find(folders: Folders, root: str) -> list[str]:
    return search(folders, root) or [*filter(_has_true_boxes, _files(folders, root))]


def _has_true_boxes(file: str) -> bool:
    try:
        cells = find_header(file, _start(file).splitlines()).cells
    except (NoHeaderError, csv.Error):
        return False
    except DataError:  # Reading it tells what is wrong.
        cells = []
    return not _PREDICTIONS.search(" ".join([name_of(file), *cells]))


def _files(folders: Folders, root: str) -> list[str]:
    return [file for folder in folders.walk(root, 1) for file in folders.files(folder, *SUFFIXES)]


def read(request: Request) -> Annotations:
    """Reads the annotations, with records in the order in which their images first appear."""
    table, classes, ends = Table(), NamedClasses(), []
    by_column = False
    if request.split is not None:
        files, others = request.on_trial(split=None).files(_find, _KIND)
        by_column = all(map(_has_split_column, files))
    if not by_column:
        files, others = request.files(_find, _KIND)
    for file in files:
        header, rows = _of_split(file, request) if by_column else _rows(file)
        _File(file, header, table, classes, request).add(rows)
        ends.append(len(table))
    table.note_duplicate_images(ends)
    for file in [] if request.label_map else [*others, *files * by_column]:
        with contextlib.suppress(DataError):
            _note_classes(_rows(file)[1], classes)
    return classes.finish(table)


def _start(file: str) -> str:
    return read_range(as_file(file), 0, _START_BYTES).decode("utf-8-sig", "replace")


def _header_if_any(file: str) -> Header | None:
    with contextlib.suppress(DataError, csv.Error):
        return find_header(file, _start(file).splitlines())
    return None


def _has_split_column(file: str) -> bool:
    """Tells whether a file's rows name their split, and its own name does not."""
    is_named = splits_in(name_of(file)) or is_split_name(name_of(parent(file)))
    header = None if is_named else _header_if_any(file)
    if not header or "split" not in header.columns:
        return False
    return any(is_split_name(row.cells["split"]) for row in _rows(file)[1])


def _of_split(file: str, request: Request) -> tuple[Header, Iterator[_Row]]:
    header, rows = _rows(file)
    chosen = request.choose(sorted({row.cells["split"] for row in rows}), file)
    request.decide(
        f"{file}: the split is the rows whose {header.name('split')} is {listing(chosen)}."
    )
    return header, (row for row in _rows(file)[1] if row.cells["split"] in chosen)


def _has_box(row: _Row) -> bool:
    return any(row.cells[key] for key in BOX)


def _note_classes(rows: Iterator[_Row], classes: NamedClasses) -> None:
    """Gives the classes of another split their labels."""
    for row in rows:
        is_object = all(row.cells[key] for key in ("filename", "class", *BOX)) and not row.surplus
        if is_object and not any(math.isnan(parse_side(row.cells[key])) for key in BOX):
            classes.number(row.cells["class"])


@dataclasses.dataclass
class _File:
    file: str
    header: Header
    table: Table
    classes: NamedClasses
    request: Request
    num_turned: int = 0

    def add(self, rows: Iterator[_Row]) -> None:
        """Adds the rows' images and objects."""
        table, first = self.table, len(self.table.classes)
        images: dict[str, _Image] = {}
        nameless, has_extensions = [], False
        for row in rows:
            name = row.cells["filename"]
            if name not in images:
                has_extensions |= (has_own := is_image(name))
                is_object = row.cells["class"] and _has_box(row)
                if not name or (has_extensions and not has_own and not is_object):
                    nameless.append(row.line)  # It may be a total, or the fence of a code block.
                    continue
                images[name] = _Image(len(table) + len(images), row.line, _size(row))
            self._add_row(row, images[name])
        search = ImageSearch(self.request, self.file, [*images])
        for name, (record, line, size) in images.items():
            table.add_image(name, search.path(name), f"{self.file}, line {line}", size)
            search.refuse_if_ambiguous(name, table, record)
        if nameless:
            lines = listing(nameless)
            table.faults.append(f"{self.file}: lines without a filename are left out: {lines}.")
        if self.request.box_format is None:
            check_box_format(table, first, self.header.box_format, self.file)
        self._report()

    def _add_row(self, row: _Row, image: _Image) -> None:
        record, first, size = image
        where, stated = "" if row.line == first else f"in line {row.line}, ", _size(row)
        try:
            if stated != size and all(side > 0 for side in (*stated, *size)) and not row.surplus:
                raise AmbiguousError(
                    f"{row.cells['filename']} has {stated[1]:g} x {stated[0]:g} pixels, not "
                    f"{size[1]:g} x {size[0]:g}. Do two images share this name?"
                )
            self._add_object(record, row, size)
        except AmbiguousError as error:
            self.table.add_error(record, f"{where}{error}")
        except DataError as error:
            self.table.add_bad_object(record, f"{where}{error}")

    def _add_object(self, record: int, row: _Row, size: list[float]) -> None:
        header, cells = self.header, row.cells
        for key, kind in (("filename", AmbiguousError), ("class", DataError)):
            if in_curly_quotes(cells[key]):
                column = f"column {header.columns[key] + 1} ({header.name(key)})"
                raise kind(f"{column} has {CURLY_CAUSE}.")
        if row.surplus:
            raise DataError("it has more values than the header. Is a comma not in quotes?")
        if not _has_box(row):  # An image without objects.
            if cells["class"].lower() not in _NO_CLASS:
                raise DataError(f"the class {cells['class']!r} has no box.")
            return
        marks = ",." if header.delimiter == ";" else ","  # Where a comma is the decimal mark.
        values = [parse_coordinate(header.name(key), cells[key], max(size), marks) for key in BOX]
        degrees = parse_degrees(cells.get("rotation"))
        if parse_degrees(cells.get("angle")) and header.box_format != "xyxy":
            raise AmbiguousError(
                f"{header.name('angle')} is {cells['angle']}, in an unknown unit. If the box is "
                "turned by so many degrees about its centre, call that column rotation."
            )
        if not cells["class"]:
            raise DataError("class is missing.")
        format = self.request.box_format or header.box_format
        box, corners = to_corners(values, format), []
        if degrees:
            self.num_turned += 1
            corners = turned_corners(box, math.radians(degrees))
            box = turned(box, math.radians(degrees), size)
        number = self.classes.number(cells["class"])
        written = None if degrees else format
        self.table.add_object(record, number, box, written, corners=corners, texts=row.texts)

    def _report(self) -> None:
        header = self.header
        names = [header.name(key) for key in ("filename", "class", *BOX)]
        if [name.lower() for name in names] != _USUAL:
            meaning = MEANINGS[self.request.box_format or header.box_format]
            self.request.decide(
                f"{self.file}: by the header, {names[0]} is the image, {names[1]} the class, and "
                f"{listing(names[2:])} are {meaning}."
            )
        if self.num_turned:
            self.request.decide(
                f"{self.file}: {self.num_turned:,} rows have a rotation, taken for degrees, and "
                "get the upright box around the turned one."
            )


def _size(row: _Row) -> list[float]:
    return [parse_side(row.cells.get(key)) for key in ("height", "width")]


def _rows(file: str) -> tuple[Header, Iterator[_Row]]:
    lines = io.StringIO(text_of(file)).readlines()

    def rows(header: Header) -> Iterator[_Row]:
        reader = csv.reader(
            lines[header.start :], delimiter=header.delimiter, skipinitialspace=True
        )
        taken = header.columns.values()
        others = {name: k for k, name in enumerate(header.cells) if name and k not in taken}
        with _explained(file):
            first = [cell.strip() for cell in next(reader)]
            line = header.start + reader.line_num + 1
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells) and cells != first:  # Joined files repeat the header.
                    cells += [""] * (len(header.cells) - len(cells))
                    named = {key: cells[column] for key, column in header.columns.items()}
                    if any("\n" in named[key] for key in ("filename", "class", *BOX)):
                        raise DataError(f"{file}, line {line}: a quote is not closed.")
                    texts = {name: cells[column] for name, column in others.items()}
                    yield _Row(line, named, any(cells[len(header.cells) :]), texts)
                line = header.start + reader.line_num + 1

    with _explained(file):
        header = find_header(file, lines)
    return header, rows(header)


@contextlib.contextmanager
def _explained(file: str) -> Iterator[None]:
    try:
        yield
    except csv.Error as error:
        raise DataError(f"{file} is not valid CSV: {error}. Is a quote not closed?") from None
