"""Collects how a file's rows name their classes, which must be known before any row is read."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from jaxdet_input._src.core.errors import DataError, FileAccessError
from jaxdet_input._src.core.label_map import ClassId, normalize_name
from jaxdet_input._src.io.files import File
from jaxdet_input._src.io.indexes import Indexer
from jaxdet_input._src.sources.formats.rows import columns
from jaxdet_input._src.sources.formats.rows.columns import Layout, Row
from jaxdet_input._src.sources.formats.yolo import rows as yolo_rows
from jaxdet_input._src.sources.formats.yolo.names import MAX_CLASSES


class Usage(msgspec.Struct):
    """What the rows of one or more files show of their objects.

    Indexes store it as MessagePack, so a new name in `columns.ROLES` needs a new version of them.

    Attributes:
        layout: That of the first row that has a column of classes, or else of boxes.
        values: Each class as the rows have it, with the name beside it if that is always one.
        declared: The names that a schema gives the class numbers. Then no row need be read.
        numbers: The classes of the YOLO rows in `.txt` members.
        complaint: Why the first row without a layout has none.
    """

    layout: Layout | None = None
    values: dict[ClassId, str] = {}
    declared: list[str] = []
    numbers: set[int] = set()
    complaint: str = ""

    def add(self, read: Callable[[], Row], place: str) -> None:
        """Takes in a row. What is wrong with it is an error only when it is read."""
        try:
            if layout := columns.layout_of(fields := columns.with_json(row := read())):
                self._add_layout(layout)
                objects = columns.objects_of(fields, layout)
                self.add_values(objects.get("class", ()), objects.get("name"))
                return
            self.numbers.update(class_numbers(text_of(row)))
            cause = "" if self.complaint else lack_of_boxes(fields)
        except DataError as error:
            cause = str(error)
        self.complaint = self.complaint or f"{place}: {cause}"

    def add_values(self, classes: Iterable[Any], names: list[Any] | None) -> None:
        for number, stored in enumerate(classes):
            if (value := class_value(stored)) is not None and len(self.values) <= MAX_CLASSES:
                name = names[number] if names else None
                self._add_value(value, _normalized(name) if isinstance(name, str) else "")

    def _add_value(self, value: ClassId, name: str) -> None:
        if self.values.setdefault(value, name) != name:
            self.values[value] = ""

    def _add_layout(self, layout: Layout | None) -> None:
        if layout and not (self.layout and "class" in self.layout.keys):
            self.layout = layout


def class_numbers(text: bytes) -> Iterator[int]:
    """Yields the class of each line that is a YOLO row."""
    for _, line in yolo_rows.lines(text):
        with contextlib.suppress(DataError):
            first, *rest = yolo_rows.numbers(line)
            if len(rest) >= 4 and first.is_integer() and 0 <= first < MAX_CLASSES:
                yield int(first)


def usages_in(
    indexer: Indexer, files: Sequence[File], passed_over: type[DataError] | None = None
) -> Iterator[Usage]:
    """Yields the usages that an indexer finds, but for the files that raise `passed_over`."""
    try:
        indexes = indexer.open(files)
    except DataError as error:
        if not isinstance(error, passed_over or ()) or isinstance(error, FileAccessError):
            raise
        for file in files if len(files) > 1 else ():
            yield from usages_in(indexer, [file], passed_over)
    else:
        yield from (msgspec.msgpack.decode(index.content, type=Usage) for index in indexes)


def joined(usages: Iterable[Usage]) -> Usage:
    """Returns the usage of several files together."""
    whole = Usage()
    for each in usages:
        whole._add_layout(each.layout)
        for value, name in each.values.items():
            whole._add_value(value, name)
        whole.numbers |= each.numbers
        whole.complaint = whole.complaint or each.complaint
        if whole.declared and each.declared not in ([], whole.declared):
            raise DataError(
                f"The files declare different classes: {whole.declared!r:.120} and "
                f"{each.declared!r:.120}. Open each kind on its own, and join them with mix."
            )
        whole.declared = whole.declared or each.declared
    return whole


def class_value(stored: Any) -> ClassId | None:
    """Returns a class's number or its name, or None if it is neither.

    >>> [class_value(each) for each in (3, 3.0, " cat", 2.5, -1, "", None, True)]
    [3, 3, 'cat', None, None, None, None, None]
    """
    if type(stored) is int:
        return stored if 0 <= stored < 2**63 else None
    if isinstance(stored, str):
        return _normalized(stored) or None
    return class_value(int(stored)) if isinstance(stored, float) and stored.is_integer() else None


def text_of(row: Row) -> bytes:
    """Returns the content of a sample's `.txt` member, or no bytes."""
    content = row.get(columns.member(row, "txt") or "")
    return content.encode() if isinstance(content, str) else content or b""


def lack_of_boxes(fields: Row) -> str:
    """Returns the cause for a row in which no boxes were found."""
    return (
        "it has no column called bbox, in objects or elsewhere, and no YOLO rows in a .txt. It "
        f"has: {columns.columns_text(fields)}. {columns.ADVICE}"
    )


_normalized = functools.lru_cache(4096)(normalize_name)
