"""A source over the boxes and the image-level labels of Open Images."""

import bisect
import contextlib
import functools
import hashlib
import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np

from jaxdet_input._src.core.errors import DataError, FileAccessError, listing
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.limits import check_num_objects
from jaxdet_input._src.io.files import for_each
from jaxdet_input._src.io.images import Exif, Size, oriented, stored_size
from jaxdet_input._src.io.remote import SCHEME
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.box_formats import box_text, from_corners
from jaxdet_input._src.sources.formats.open_images import files
from jaxdet_input._src.sources.formats.open_images.classes import label_map_of, labels_of
from jaxdet_input._src.sources.formats.open_images.images import find_images
from jaxdet_input._src.sources.formats.open_images.rows import Rows, read_rows
from jaxdet_input._src.sources.image_files import IMAGES_IN_STATE, UnlistedImages, size_from_header
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.splits import split_of


def open_open_images(request: Request) -> "OpenImagesSource":
    """Opens the images in the order of the file of labels, and then of that of boxes."""
    own, others = files.box_files(request)
    tables = [*map(read_rows, own)]
    for table in tables:
        if len(table.boxes) < len(table.classes):
            raise DataError(f"{table.file} has no boxes. Name the file with XMin, or the folder.")
    if not (tables := [table for table in tables if len(table)]):
        raise DataError(f"There are no records in {listing(own, 3)}.")

    def in_other_splits() -> Iterator[str]:
        for file in [] if request.label_map else others:
            with contextlib.suppress(DataError):
                yield from read_rows(file).names

    used = {name for table in tables for name in table.names}
    label_map, labels = label_map_of(request, own[0], used, in_other_splits)
    has_own_labels = len({split_of(file) for file in own}) == len(own)
    parts = [_Part(request, table, labels, has_own_labels) for table in tables]
    source = OpenImagesSource(parts, label_map, request.exif)
    request.report.warnings += source.faults
    return source


class _Part:
    """The images of one file of boxes. An image has a number, and is a record if it is there.

    Args:
        has_own_labels: Whether no other part has the same file of labels, so that the images
            which only that file names are this part's.
    """

    def __init__(
        self, request: Request, boxes: Rows, labels: Mapping[str, int], has_own_labels: bool
    ) -> None:
        file = files.label_file(request, boxes.file)
        self.boxes, self.checked = boxes, read_rows(file) if file else None
        self.box_labels = labels_of(boxes.names, labels)
        self.checked_labels = labels_of(self.checked.names if self.checked else (), labels)
        self._in_boxes, self._in_checked = self._join(has_own_labels)
        groups = np.flatnonzero(self._in_boxes >= 0), np.flatnonzero(self._in_boxes < 0)
        self.images = find_images(request, boxes.file, self.id_of, groups)
        self.faults = [
            f"{rows.file}: {rows.nameless:,} rows without an ImageID are left out."
            for rows in (boxes, self.checked)
            if rows and rows.nameless
        ]
        if len(self) < (count := len(self._in_checked)):
            self.faults.append(
                f"{boxes.file}: {len(self):,} of {count:,} annotated images are in "
                f"{self.images.folder}, and only those are read."
            )

    def __len__(self) -> int:
        return len(self._in_checked if self.images.present is None else self.images.present)

    @property
    def digest(self) -> bytes:
        """Identifies the boxes with their ids and classes, and which image each record is."""
        present = slice(None) if self.images.present is None else self.images.present
        return hashlib.sha256(self.boxes.digest + self._in_boxes[present].tobytes()).digest()

    def number(self, record: int) -> int:
        return record if self.images.present is None else int(self.images.present[record])

    def id_of(self, number: int) -> str:
        if (image := self._in_boxes[number]) >= 0 or not self.checked:
            return self.boxes.id_of(image)
        return self.checked.id_of(self._in_checked[number])

    def box_rows(self, number: int) -> slice:
        return self.boxes.of_image(self._in_boxes[number])

    def image_labels(self, number: int) -> dict[str, np.ndarray]:
        """Returns arguments of `Example`, without the classes that the label map lacks."""
        if not self.checked:
            return {}
        rows = self.checked.of_image(self._in_checked[number])
        labels = self.checked_labels[self.checked.classes[rows]]
        labels, is_present = labels[labels >= 0], self.checked.flags[rows][labels >= 0]
        return {
            "image_labels": labels,
            "image_confidences": is_present.astype(np.float32),
            "negative_labels": labels[is_present == 0],
        }

    def _join(self, adds_images: bool) -> tuple[np.ndarray, np.ndarray]:
        """Returns each image's number in the file of boxes and in that of labels, or -1."""
        boxes, checked = self.boxes, self.checked
        places = boxes.find(checked) if checked else np.zeros(0, np.int32)
        first = np.flatnonzero((places >= 0) | adds_images)
        is_left = np.ones(len(boxes), bool)
        is_left[places[places >= 0]] = False
        left = np.flatnonzero(is_left)
        in_boxes = np.concatenate([places[first], left], dtype="<i4")
        return in_boxes, np.concatenate([first, np.full(len(left), -1)], dtype="<i4")


class OpenImagesSource(UnlistedImages):
    """Reads an image's file when its example is asked for."""

    def __init__(self, parts: Sequence[_Part], label_map: LabelMap, exif: Exif) -> None:
        super().__init__(label_map, [fault for part in parts for fault in part.faults])
        self._parts, self._exif = parts, exif
        self._starts = [0, *itertools.accumulate(map(len, parts))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: SupportsIndex) -> Example:
        part, number = self._find(record := self._in_range(index))
        rows, boxes = part.box_rows(number), part.boxes
        try:
            check_num_objects(len(classes := boxes.classes[rows]))
            image = self._image(record)
        except DataError as error:
            raise type(error)(f"{self.locate(record)}: {error}") from None
        labels = part.box_labels[classes]
        optional: Any = part.image_labels(number) if "image_labels" in self._fields else {}
        return Example(
            image,
            boxes.boxes[rows].copy(),
            labels,
            source_id=part.id_of(number),
            group_of=boxes.flags[rows],
            unknown_names=[boxes.names[each] for each in classes[labels < 0].tolist()],
            **optional,
        )

    def locate(self, index: SupportsIndex) -> str:
        part, number = self._find(self._in_range(index))
        return f"{part.boxes.file}, image id {part.id_of(number)}"

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(part.digest for part in self._parts)).hexdigest()[:16]

    @property
    def is_remote(self) -> bool:
        return self._parts[0].images.folder.startswith(SCHEME)

    def _class_table(self) -> list[int]:
        return [label for part in self._parts for label in part.box_labels.tolist()]

    def _content_key(self) -> Any:
        """Covers the image-level labels, and a sample of the images."""

        def checksum(record: int) -> int | None:
            try:
                return zlib.crc32(self._image(record))
            except FileAccessError:
                raise
            except DataError:
                return None

        sample = for_each(checksum, [*spread(len(self), IMAGES_IN_STATE)], at_once=self.is_remote)
        checked = [part.checked.digest.hex() for part in self._parts if part.checked]
        return self._exif, checked if "image_labels" in self._fields else [], sample

    def _cache_key(self) -> Any:
        return self._exif, self._parts[0].images.folder

    def _source_id(self, index: int) -> str:
        return _Part.id_of(*self._find(self._in_range(index)))

    def _labels(self, record: int) -> np.ndarray:
        part, number = self._find(record)
        return part.box_labels[part.boxes.classes[part.box_rows(number)]]

    def _image_size(self, record: int) -> Size:
        return size_from_header(lambda limit: stored_size(self._image(record, limit)))

    def _image_file(self, record: int) -> str:
        place = bisect.bisect_right(self._starts, record) - 1
        return self._parts[place].images.path(record - self._starts[place], self._source_id(record))

    def _written_box(self, record: int, number: int) -> tuple[str, bool]:
        part, image = self._find(record)
        corners = part.boxes.boxes[part.box_rows(image)][number].tolist()
        return box_text(from_corners(corners, "xyxy"), "xyxy"), False

    def _image(self, record: int, limit: int | None = None) -> bytes:
        content = self._files.read(record, self._image_file(record), limit)
        return oriented(content, self._exif) if self._exif == "apply" else content

    def _find(self, record: int) -> tuple[_Part, int]:
        """Returns a record's part, and its image's number there."""
        place = bisect.bisect_right(self._starts, record) - 1
        return self._parts[place], self._parts[place].number(record - self._starts[place])
