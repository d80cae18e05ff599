"""Decides from a sample of the rows how all of them are read."""

import contextlib
import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.images import stored_size
from jaxdet_input._src.sources.bad_objects import objection
from jaxdet_input._src.sources.box_evidence import check_box_format
from jaxdet_input._src.sources.box_formats import BoxFormat, from_corners
from jaxdet_input._src.sources.formats.rows import columns
from jaxdet_input._src.sources.formats.rows.classes import Classes
from jaxdet_input._src.sources.formats.rows.columns import Layout, Row
from jaxdet_input._src.sources.formats.rows.parser import RowParser
from jaxdet_input._src.sources.formats.rows.usage import text_of
from jaxdet_input._src.sources.formats.yolo.rows import kind_of_rows
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.table import Table
from jaxdet_input._src.sources.table_examples import TableExamples

_ENOUGH_OBJECTS, _MOST = 16, 0.9


def parser_for(
    sample: Sequence[Row],
    further: Iterable[Row],
    layout: Layout | None,
    classes: Classes,
    applies_exif: bool,
    request: Request,
    where: str,
) -> RowParser:
    """Returns the parser of rows like these, or raises if their boxes are in doubt."""
    own: BoxFormat = "cxcywh" if layout is None else "xywh" if "box" in layout.keys else "xyxy"
    format = request.box_format or own
    parser = RowParser(classes, layout, format, request.exif, applies_exif or not layout)
    sample = _with_enough_objects(sample, further, parser)
    if layout is None:
        texts = []
        for row in sample:
            with contextlib.suppress(DataError):
                texts.append(text_of(row))
        kind = kind_of_rows(texts, (), request, where)
        parser = dataclasses.replace(parser, in_pixels=False, yolo=kind)
    elif _are_fractions(_table_of(sample, parser), format):
        said = (
            f"{where}: the boxes are fractions of the image, since next to none is larger than that"
        )
        if "box" in layout.keys and not request.box_format:
            raise DataError(
                f"{said}, and those have no usual order. Pass box_format='cxcywh' for YOLO's, or "
                "'xyxy' or 'xywh'."
            )
        request.decide(f"{said}.")
        parser = dataclasses.replace(parser, in_pixels=False)
    table = _table_of(sample, parser)
    if not table.classes and not table.bad_objects:
        _refuse_rows_without_images(sample, where)
    if request.box_format is None:
        check_box_format(table, 0, format, where)
    return dataclasses.replace(parser, objection=objection(parser.annotations(table)))


def _with_enough_objects(
    sample: Sequence[Row], further: Iterable[Row], parser: RowParser
) -> list[Row]:
    """Adds rows with objects to a sample that has next to none, as where defects are rare."""

    def count(row: Row) -> int:
        with contextlib.suppress(DataError):
            parser.add(table := Table(), row, ())
            return len(table.classes) + len(table.bad_objects)
        return 0

    rows, total, more = [*sample], sum(map(count, sample)), iter(further)
    while total < _ENOUGH_OBJECTS and (row := next(more, None)):
        if found := count(row):
            rows.append(row)
            total += found
    return rows


def _table_of(sample: Sequence[Row], parser: RowParser) -> Table:
    """Returns the annotations of the rows that can be read, with the size of each image."""
    table = Table(in_pixels=parser.in_pixels)
    examples = TableExamples(parser.annotations(table), parser.classes.relabeling, parser.exif)
    for row in sample:
        with contextlib.suppress(DataError):  # It comes again when the row's turn does.
            record, image = parser.add(table, row), columns.image_of(row)[0]
            if image and not table.declared_size(record):
                size = stored_size(examples.picture(record, image).image)
                table.sizes[2 * record], table.sizes[2 * record + 1] = size
    return table


def _refuse_rows_without_images(sample: Sequence[Row], where: str) -> None:
    for row in sample:
        try:
            columns.image_of(row)
        except DataError as error:
            hint = " If this is a packed dataset, unpack it." * ("__key__" in row)
            raise DataError(
                f"{where}: no sampled row has both an image and objects. As for one of them, "
                f"{error}{hint}"
            ) from None


def _are_fractions(table: Table, format: BoxFormat) -> bool:
    values = np.array(from_corners(np.reshape(table.boxes, (-1, 4)).T, format))
    values = values[:, np.isfinite(values).all(0)]
    are_small = (values < 1.1).all(0)
    return bool(values.size and are_small.mean() >= _MOST and (values[:, are_small] % 1).any())
