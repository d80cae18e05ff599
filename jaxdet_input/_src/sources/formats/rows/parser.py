"""Makes examples of rows: by the usual names of their columns, or with the user's function.

A row is parsed when it is read, so that memory does not grow with the dataset's objects. It becomes
a table of one image, which the code for annotation files turns into an `Example`.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Collection
from typing import Any

import msgspec
import numpy as np

from jaxdet_input._src.core.errors import ConfigError, DataError, listing
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.fields import OPTIONAL_FIELDS
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.io.images import Exif, Oriented, oriented
from jaxdet_input._src.sources.box_formats import NO_BOX, BoxFormat, to_corners
from jaxdet_input._src.sources.formats.rows import columns
from jaxdet_input._src.sources.formats.rows.classes import Classes
from jaxdet_input._src.sources.formats.rows.columns import Layout, Row
from jaxdet_input._src.sources.formats.rows.usage import class_numbers, class_value, text_of
from jaxdet_input._src.sources.formats.yolo.objects import RowReader
from jaxdet_input._src.sources.formats.yolo.rows import RowKind
from jaxdet_input._src.sources.request import Parse
from jaxdet_input._src.sources.table import CROWD, DIFFICULT, GROUP_OF, Annotations, Table
from jaxdet_input._src.sources.table_examples import TableExamples

_FLAGS = {"is_crowd": CROWD, "difficult": DIFFICULT, "group_of": GROUP_OF}


@dataclasses.dataclass(frozen=True)
class RowParser:
    """Puts a row into a table of its own, so that it is read as an annotation file would be.

    Attributes:
        layout: That of the dataset, or None if its objects are YOLO rows, of the `yolo` kind.
        objection: Why bad objects are errors, or None if they are left out.
    """

    classes: Classes
    layout: Layout | None
    box_format: BoxFormat
    exif: Exif
    applies_exif: bool
    in_pixels: bool = True
    yolo: RowKind = dataclasses.field(default_factory=RowKind)
    objection: str | None = None

    @property
    def label_map(self) -> LabelMap:
        return self.classes.relabeling.label_map

    @property
    def class_table(self) -> list[int]:
        return self.classes.relabeling.table.tolist()

    def source_id(self, row: Row) -> str:
        return columns.id_of(columns.with_json(row))

    def example(self, row: Row, fields: Collection[str]) -> Example:
        table, examples = self.table_of(row, fields)
        if not (image := columns.image_of(row)[0]):
            raise DataError("its image is empty.")
        rows, causes = np.arange(len(table.classes)), (each.cause for each in table.bad_objects)
        return examples.example(0, rows, examples.picture(0, image), fields, causes)

    def table_of(self, row: Row, fields: Collection[str] = ()) -> tuple[Table, TableExamples]:
        """Returns a table of one row, or raises the row's error."""
        self.add(table := Table(in_pixels=self.in_pixels), row, fields)
        if table.errors:
            raise DataError(table.errors[0])
        if table.bad_objects and self.objection is not None:
            raise DataError(table.bad_objects[0].cause + self.objection)
        return table, TableExamples(self.annotations(table), self.classes.relabeling, self.exif)

    def annotations(self, table: Table) -> Annotations:
        return Annotations(table, self._own, applies_exif=self.applies_exif)

    def add(self, table: Table, row: Row, wanted: Collection[str] = OPTIONAL_FIELDS) -> int:
        """Adds a row to a table, with these optional fields, and returns its record there."""
        fields = columns.with_json(row)
        name = columns.image_of(row)[1] or "its image"
        layout = self.layout and self._layout_of(fields)
        objects = columns.objects_of(fields, layout) if layout else {}
        record = table.add_image(columns.id_of(fields), name, "", columns.declared_size(fields))
        if self.layout is None:
            reader = RowReader(table, self.yolo, self.box_format)
            reader.add_rows(record, text_of(row), self._by_number)
        for role, field in (("mask", "masks"), ("keypoints", "keypoints")):
            if field not in wanted:
                objects.pop(role, None)
        if "extras" in wanted:
            if layout:
                texts = columns.object_texts(fields, layout, len(objects["box"]))
            else:  # A row without objects has the usual columns.
                texts = {key: [] for key in (self.layout.others if self.layout else ())}
            table.image_texts.put(record, columns.image_texts(fields, layout, texts))
            table.object_texts.names |= dict.fromkeys(texts)
            if texts:
                objects["texts"] = [
                    dict(zip(texts, each, strict=True))
                    for each in zip(*texts.values(), strict=True)
                ]
        if objects.get("box"):
            self._add_objects(table, record, objects)
        return record

    def _layout_of(self, fields: Row) -> Layout | None:
        """Returns a row's own layout, and raises if it has lost a column that others have."""
        layout, usual = columns.layout_of(fields), self.layout
        assert usual
        column = usual.keys.get("class")
        if layout is None:
            if fields.get(usual.group or column or "") or _has_other_boxes(fields, usual):
                raise DataError(
                    f"its objects are not in {usual.group or usual.keys.get('box', 'xmin')}, as "
                    f"those of other rows are. It has: {columns.columns_text(fields)}."
                )
        elif column and "class" not in layout.keys and columns.objects_of(fields, layout)["box"]:
            raise DataError(f"it has boxes, but no {column}. Add their classes.")
        return layout

    def _add_objects(self, table: Table, record: int, objects: dict[str, list[Any]]) -> None:
        """Adds them a column at a time, since this runs for every row that is read."""
        stored = objects.get("class") or [None] * len(objects["box"])
        places: list[Any] = [self.classes.places.get(class_value(each)) for each in stored]
        boxes = [*map(_four_numbers, objects["box"])]
        if None in places or None in boxes:
            for number, (place, box) in enumerate(zip(places, boxes, strict=True)):
                if place is None:
                    known = listing(dict.fromkeys(self.classes.own.names), 6)
                    cause = f"the class {stored[number]!r:.60}, which is not among: {known}."
                    value = class_value(stored[number])
                    table.add_bad_object(record, f"object {number} has {cause}", value)
                elif box is None:
                    cause = f"that must be four numbers, but is {objects['box'][number]!r:.80}."
                    table.add_bad_object(record, f"object {number} has a box {cause}")
            are_good = [None not in pair for pair in zip(places, boxes, strict=True)]
            objects = {role: [*itertools.compress(objects[role], are_good)] for role in objects}
            if any(are_good):
                self._add_objects(table, record, objects)
            return
        flags = [0] * len(boxes)
        for role in _FLAGS.keys() & objects.keys():
            for number, value in enumerate(objects[role]):
                flags[number] += _FLAGS[role] * (value in (1, "1", "true", "True"))
        areas = objects.get("area") if self.in_pixels else None
        for row, texts in enumerate(objects.get("texts", ()), len(table.records)):
            table.object_texts.put(row, texts)
        table.add_objects(
            record,
            places,
            [edge for box in boxes for edge in to_corners(box, self.box_format)],
            self.box_format,
            flags,
            [*map(_area, areas or [None] * len(boxes))],
            [*map(_as_json, objects.get("mask", ()))],
            [_as_json(_flat(each)) for each in objects.get("keypoints", ())],
        )

    @functools.cached_property
    def stored_classes(self) -> dict[int, object]:
        """Returns for each place among the dataset's own classes what its rows call that class."""
        return {place: value for value, place in reversed([*self.classes.places.items()])}

    @functools.cached_property
    def _own(self) -> LabelMap:
        return dataclasses.replace(self.classes.own, keypoint_names=self.label_map.keypoint_names)

    @functools.cached_property
    def _by_number(self) -> dict[int, int]:
        return {key: place for key, place in self.classes.places.items() if isinstance(key, int)}


@dataclasses.dataclass(frozen=True)
class UserParser:
    """Calls the user's `parse`."""

    parse: Parse
    label_map: LabelMap | None
    exif: Exif
    class_table = None

    def source_id(self, row: Row) -> str:
        return self.example(row, ()).source_id

    def example(self, row: Row, fields: Collection[str]) -> Example:
        if not isinstance(example := self.parse(row), Example):
            found = type(example).__name__
            raise ConfigError(f"parse must return a jaxdet_input.Example, but returned a {found}.")
        image = example.image
        if self.exif != "apply" or not isinstance(image, bytes) or isinstance(image, Oriented):
            return example
        return dataclasses.replace(example, image=oriented(image, self.exif))


def _has_other_boxes(fields: Row, usual: Layout) -> bool:
    """Tells a row that is annotated in another way from one without objects."""
    if usual.group in fields:
        return False
    has_rows = next(class_numbers(text_of(fields)), None) is not None
    nested = {key: value for key, value in fields.items() if value and type(value) in (list, dict)}
    nested.pop("json", None)  # Its fields are columns already.
    return has_rows or "xml" in fields or "box" in columns.columns_text(nested).lower()


def _four_numbers(box: Any) -> tuple[float, ...] | None:
    if not isinstance(box, list) or len(box) != 4:
        return None
    try:
        return NO_BOX if None in box else tuple(map(float, box))
    except (TypeError, ValueError, OverflowError):
        return None


def _area(value: Any) -> float:
    return value if isinstance(value, (int, float)) and abs(value) < 1e38 else math.nan


def _flat(points: Any) -> Any:
    """Joins keypoints that are a list of triples."""
    is_nested = isinstance(points, list) and all(isinstance(each, list) for each in points)
    return [value for point in points for value in point] if is_nested else points


def _as_json(value: Any) -> bytes:
    """Spells a mask or keypoints as COCO's JSON does. A column of text holds that already."""
    if not value:
        return b""
    return value.encode() if isinstance(value, str) else msgspec.json.encode(value)
