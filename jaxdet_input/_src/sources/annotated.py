"""A source over image files and a table of their annotations."""

import dataclasses
import functools
import hashlib
import zlib
from collections.abc import Callable, Collection
from typing import Any, Self, SupportsIndex

import numpy as np

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import Relabeling
from jaxdet_input._src.core.messages import warn
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.io.remote import SCHEME
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.bad_objects import settle_bad_objects
from jaxdet_input._src.sources.base import FileSource
from jaxdet_input._src.sources.image_files import IMAGES_IN_STATE, ImageFiles, size_from_header
from jaxdet_input._src.sources.map_files import MapFiles
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.table import CROWD, Annotations
from jaxdet_input._src.sources.table_examples import Picture, TableExamples


class AnnotatedSource(FileSource):
    """Reads an image's file when its example is asked for."""

    def __init__(self, read: Callable[[Request], Annotations], request: Request) -> None:
        found = read(request)
        self._table = table = found.table
        self._left_out = settle_bad_objects(found)
        if not len(table):
            where = listing(request.paths, 3)
            raise DataError(" ".join([f"There are no records in {where}.", *table.faults]))
        for fault in table.faults:
            warn(fault, stacklevel=4)
        self._relabeling = Relabeling.of(
            found.label_map, request.label_map, has_ids=found.has_ids, is_named=found.is_named
        )
        super().__init__(self._relabeling.label_map, table.faults)
        self._images = ImageFiles.of(table.files, request.folders)
        self._maps = None
        if found.maps and found.maps.records:
            self._maps = MapFiles(found.maps, self._relabeling, request.folders)
        self._exif = request.exif
        self._examples = TableExamples(found, self._relabeling, request.exif)
        self._order = np.argsort(table.records, kind="stable").astype(np.int32)
        self._starts = np.searchsorted(np.asarray(table.records)[self._order], range(len(self) + 1))

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: SupportsIndex) -> Example:
        try:
            rows = self._rows(record := self._in_range(index))
            picture, causes = self._picture(record), self._left_out.get(record, ())
            example = self._examples.example(record, rows, picture, self._fields, causes)
            return self._maps.added_to(example, record, self._fields) if self._maps else example
        except DataError as error:
            raise type(error)(f"{self.locate(index)}: {error}") from None

    def locate(self, index: SupportsIndex) -> str:
        """Names the file that annotates a record, and its line or id there."""
        return self._table.places[self._in_range(index)]

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the image ids, the class numbers and the boxes, wherever the files lie."""
        table, order = self._table, self._order
        texts = self.source_ids(range(len(self)))
        digest = hashlib.sha256(ascii(texts).encode())
        boxes = np.asarray(table.boxes).reshape(-1, 4)[order]
        for values in (self._starts, np.asarray(table.classes)[order], boxes):
            digest.update(np.nan_to_num(values).astype("<f8").tobytes())
        return digest.hexdigest()[:16]

    @property
    def is_remote(self) -> bool:
        return self._table.files[0].startswith(SCHEME)

    def _with_fields(self, fields: Collection[str]) -> Self:
        narrow = super()._with_fields(fields)
        narrow._images = dataclasses.replace(self._images)  # Each pipeline watches for itself.
        narrow._maps = self._maps and self._maps.unwatched()
        return narrow

    def _watch(self, is_on: bool) -> None:
        self._images.watch(is_on)
        if self._maps and self._maps.are_read(self._fields):
            self._maps.files.watch(is_on)

    def _class_table(self) -> list[int]:
        return self._relabeling.table.tolist()

    def _content_key(self) -> Any:
        """Covers the other annotations, which images are missing, and a sample of the rest."""
        table, order = self._table, self._order
        areas = np.nan_to_num(np.asarray(table.areas)[order], nan=-1)
        arrays = np.asarray(table.flags)[order], areas, table.sizes, self._images.is_absent
        texts = {"masks": table.masks, "keypoints": table.keypoints}
        if table.corners.has_content:
            texts["rotated_boxes"] = table.corners
        return (
            self._exif,
            [zlib.crc32(values.tobytes()) for values in arrays],
            [
                column.checksum(range(len(self)))
                for column in (table.negative, table.not_exhaustive)
            ],
            [
                texts[name].checksum(order.tolist(), b" \t\r\n")
                for name in texts
                if name in self._fields
            ],
            self._images.checksums(spread(len(self), IMAGES_IN_STATE)),
            *(self._maps.content_key() if self._maps and self._maps.are_read(self._fields) else ()),
        )

    def _source_id(self, index: int) -> str:
        return self._table.source_ids[self._in_range(index)]

    def _labels(self, record: int) -> np.ndarray:
        return self._examples.labels(self._rows(record))

    def _labels_without_crowds(self, record: int) -> np.ndarray:
        rows = self._rows(record)
        return self._examples.labels(rows[np.asarray(self._table.flags)[rows] & CROWD == 0])

    def _image_size(self, record: int) -> Size:
        return size_from_header(lambda limit: self._picture(record, limit).size)

    def _image_file(self, record: int) -> str:
        return self._table.files[record]

    def _written_box(self, record: int, number: int) -> tuple[str, bool]:
        return self._examples.written_box(self._rows(record)[number])

    def _quoted_ids(self) -> Collection[str]:
        return self._table.quoted_ids

    def _declared_size(self, record: int) -> Size | None:
        return self._table.declared_size(record)

    def _stated_sizes(self) -> np.ndarray:
        return np.asarray(self._table.sizes).reshape(-1, 2)

    def _cache_key(self) -> Any:
        return self._exif, self._table.files[0]

    def _rows(self, record: int) -> np.ndarray:
        """Returns the table's rows for a record's objects, or raises the record's error."""
        if record in self._table.errors:
            raise DataError(self._table.errors[record])
        return self._order[self._starts[record] : self._starts[record + 1]]

    def _picture(self, record: int, limit: int | None = None) -> Picture:
        """Reads a record's image, or with a `limit` only so many bytes of it."""
        return self._examples.picture(record, self._images.read(record, limit))
