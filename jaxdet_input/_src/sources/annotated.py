"""A source over image files and a table of their annotations."""

import dataclasses
import functools
import hashlib
import zlib
from collections.abc import Callable, Collection
from typing import Any, Self, SupportsIndex

import numpy as np

from jaxdet_input._src.core.errors import DataError, FileAccessError, listing
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import Relabeling
from jaxdet_input._src.core.messages import warn
from jaxdet_input._src.io.images import Size, exif_orientation, oriented, same_aspect, stored_size
from jaxdet_input._src.io.remote import SCHEME
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.bad_objects import settle_bad_objects
from jaxdet_input._src.sources.base import FileSource
from jaxdet_input._src.sources.box_formats import BOX_FORMATS, BoxFormat, box_text, from_corners
from jaxdet_input._src.sources.image_files import ImageFiles
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.table import CROWD, DIFFICULT, Annotations
from jaxdet_input._src.sources.table_shapes import TableShapes

_HEADER_BYTES = 2**14
_IMAGES_IN_STATE = 16  # Saved states depend on it.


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
        self._shapes = TableShapes(found)
        self._exif, self._applies_exif = request.exif, found.applies_exif
        self._order = np.argsort(table.records, kind="stable").astype(np.int32)
        self._starts = np.searchsorted(np.asarray(table.records)[self._order], range(len(self) + 1))

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: SupportsIndex) -> Example:
        try:
            return self._example(self._in_range(index))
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
        return narrow

    def _watch(self, is_on: bool) -> None:
        self._images.watch(is_on)

    def _class_table(self) -> list[int]:
        return self._relabeling.table.tolist()

    def _content_key(self) -> Any:
        """Covers the other annotations, which images are missing, and a sample of the rest."""
        table, order = self._table, self._order
        areas = np.nan_to_num(np.asarray(table.areas)[order], nan=-1)
        arrays = np.asarray(table.flags)[order], areas, table.sizes, self._images.is_absent
        texts = {"masks": table.masks, "keypoints": table.keypoints}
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
            self._images.checksums(spread(len(self), _IMAGES_IN_STATE)),
        )

    def _source_id(self, index: int) -> str:
        return self._table.source_ids[self._in_range(index)]

    def _labels(self, record: int) -> np.ndarray:
        """Returns a record's labels without opening its image. An unknown class is -1."""
        return self._relabeling.objects(np.asarray(self._table.classes)[self._rows(record)])[0]

    def _image_size(self, record: int) -> Size:
        try:
            return self._image(record, _HEADER_BYTES)[1]
        except DataError:  # The header may be longer, or at the end, as in a TIFF.
            return self._image(record)[1]

    def _image_file(self, record: int) -> str:
        return self._table.files[record]

    def _written_box(self, record: int, number: int) -> tuple[str, bool]:
        table, row = self._table, self._rows(record)[number]
        corners, code = table.boxes[4 * row : 4 * row + 4], table.formats[row]
        format: BoxFormat = BOX_FORMATS[code] if code >= 0 else "xyxy"
        text = box_text(from_corners(corners, format), format)
        return text if code >= 0 else f"around its shape {text}", table.in_pixels

    def _stated_sizes(self) -> np.ndarray:
        return np.asarray(self._table.sizes).reshape(-1, 2)

    def _cache_key(self) -> Any:
        return self._exif, self._table.files[0]

    def _rows(self, record: int) -> np.ndarray:
        """Returns the table's rows for a record's objects, or raises the record's error."""
        if record in self._table.errors:
            raise DataError(self._table.errors[record])
        return self._order[self._starts[record] : self._starts[record + 1]]

    def _example(self, record: int) -> Example:
        table, rows = self._table, self._rows(record)
        image, size, frame = self._image(record)
        boxes = np.asarray(table.boxes).reshape(-1, 4)[rows]
        if table.in_pixels and boxes.size and 0 < boxes.max() < 1.1 and (boxes % 1).any():
            raise DataError("the boxes look like fractions of the image, but should be pixels.")
        with np.errstate(over="ignore", invalid="ignore"):  # The pipeline refuses what overflows.
            boxes = (boxes / (frame * 2)).astype(np.float32)
            areas = np.asarray(table.areas)[rows] * (size[0] * size[1] / (frame[0] * frame[1]))
            if (unstated := np.isnan(areas)).any():
                inside = boxes[unstated].clip(0, 1)
                areas[unstated] = ((inside[:, 2:] - inside[:, :2]) * size).prod(1)
        labels, unknown = self._relabeling.objects(np.asarray(table.classes)[rows])
        flags = np.asarray(table.flags)[rows]

        optional: dict[str, Any] = {"faults": {}}
        left_out = [*self._left_out.get(record, ())]
        readers: dict[str, Callable[[], dict[str, Any]]] = {
            "masks": lambda: self._shapes.masks(rows, image, size, frame, left_out),
            "keypoints": lambda: self._shapes.keypoints(rows, frame, left_out),
            "image_labels": lambda: self._image_labels(record),
        }
        for name in filter(self._fields.__contains__, readers):
            try:
                optional |= readers[name]()
            except DataError as error:
                optional["faults"][name] = str(error)
        return Example(
            image,
            boxes,
            labels,
            source_id=table.source_ids[record],
            is_crowd=flags & CROWD,
            difficult=flags & DIFFICULT,
            area=None if len(rows) and unstated.all() else areas,
            unknown_names=unknown,
            left_out=tuple(left_out),
            **optional,
        )

    def _image(self, record: int, limit: int | None = None) -> tuple[bytes, Size, Size]:
        """Returns the encoded image, its size, and the size that its coordinates refer to.

        With a `limit`, only so many bytes of the image are read.
        """
        name, declared = self._table.files[record], self._table.declared_size(record)
        try:
            content = self._images.read(record, limit)
            image = oriented(content, self._exif, lambda: declared, self._applies_exif)
            size = stored_size(image)
        except FileAccessError:
            raise
        except DataError as error:
            raise DataError(f"{name}: {error}") from None
        if not self._table.in_pixels:
            return image, size, (1, 1)
        if declared is None or same_aspect(declared, size):
            return image, size, declared or size
        if same_aspect(declared[::-1], size) and exif_orientation(image) >= 5:
            return image, size, declared[::-1]  # The `exif` option overrules the declared size.
        raise DataError(
            f"the annotation is for {declared[1]} x {declared[0]} pixels, but {name} has "
            f"{size[1]} x {size[0]}. If the image was cut, stretched or turned, use the original. "
            "If the boxes fit it, correct the declared size or set it to 0."
        )

    def _image_labels(self, record: int) -> dict[str, Any]:
        table = self._table
        columns = {"negative_labels": table.negative, "not_exhaustive_labels": table.not_exhaustive}
        return {
            name: self._relabeling.known(np.frombuffer(stored, np.intc))
            for name, column in columns.items()
            if (stored := column[record])
        }
