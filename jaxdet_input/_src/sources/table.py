"""A dataset's annotations in compact arrays, whatever format they came in."""

import array
import dataclasses
import itertools
import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxdet_input._src.core.label_map import ClassId, LabelMap, normalize_name
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.sources.box_formats import BOX_FORMATS, BoxFormat
from jaxdet_input._src.sources.columns import BytesList, StringList, TextColumn
from jaxdet_input._src.sources.map_files import MapList
from jaxdet_input._src.sources.texts import Texts

CROWD, DIFFICULT, GROUP_OF = 1, 2, 4


class BadObject(NamedTuple):
    """An object that a reader could not add."""

    record: int
    cause: str
    class_id: ClassId | None


class Table:
    """Images and their objects, which a reader adds in any order.

    Attributes:
        in_pixels: Whether coordinates are pixels, or else fractions of the image.
        errors: By record, why it cannot be read.
        faults: What is wrong but belongs to no record.
        bad_objects: The objects that cannot be read, and so are not in the table.
        quoted_ids: As `FullSource._quoted_ids` returns them.
        formats: For each object, the place in `BOX_FORMATS` of the format that its file has, or -1
            if its box was worked out from a shape or a rotation.
        masks: For each object, its `segmentation` as COCO's JSON spells it, or nothing. Parsing
            it would take most of the time of opening, and its numbers no less room.
        keypoints: Likewise `[x, y, visibility, ...]`.
        corners: For an object with a rotated box, its eight doubles `x, y, x, y, ...`.
        clips_hulls: Whether a box that was worked out from those is still to be cut to its image.
    """

    def __init__(self, *, in_pixels: bool = True) -> None:
        self.in_pixels = in_pixels
        self.errors: dict[int, str] = {}
        self.faults: list[str] = []
        self.bad_objects: list[BadObject] = []
        self.quoted_ids: set[str] = set()
        self.source_ids, self.files, self.places = StringList(), StringList(), StringList()
        self.sizes = array.array("q")
        self.negative, self.not_exhaustive = BytesList(), BytesList()
        self.records, self.classes = array.array("i"), array.array("i")
        self.boxes, self.areas = array.array("d"), array.array("f")
        self.flags, self.formats = array.array("B"), array.array("b")
        self.masks, self.keypoints, self.corners = BytesList(), BytesList(), BytesList()
        self.object_texts, self.image_texts = TextColumn(), TextColumn()
        self.clips_hulls = False

    def __len__(self) -> int:
        return len(self.negative)

    def add_image(
        self,
        source_id: str,
        file: str,
        place: str,
        size: Sequence[float] = (0, 0),
        negative: Sequence[int] = (),
        not_exhaustive: Sequence[int] = (),
    ) -> int:
        """Adds an image, and returns the number of its record.

        `place` says where it is annotated, for messages. `size` is the declared height and width;
        an impossible one counts as not declared.
        """
        self.source_ids.append(source_id)
        self.files.append(file)
        self.places.append(place)
        self.sizes.extend(map(round, size) if all(1 <= side < 2**31 for side in size) else (0, 0))
        self.negative.append(array.array("i", negative).tobytes())
        self.not_exhaustive.append(array.array("i", not_exhaustive).tobytes())
        return len(self) - 1

    def add_object(
        self,
        record: int,
        class_: int,
        yxyx: Sequence[float],
        format: BoxFormat | None,
        flags: int = 0,
        area: float = math.nan,
        mask: bytes = b"",
        keypoints: bytes = b"",
        corners: Sequence[float] = (),
        texts: Texts | None = None,
    ) -> None:
        """Adds an object to a record. `class_` is a label of the dataset's own label map."""
        if corners:
            self.corners.put(len(self.records), array.array("d", corners).tobytes())
        if texts:
            self.object_texts.put(len(self.records), texts)
        self.records.append(record)
        self.classes.append(class_)
        self.boxes.extend(yxyx)
        self.formats.append(BOX_FORMATS.index(format) if format else -1)
        self.flags.append(flags)
        self.areas.append(area)
        self.masks.append(mask)
        self.keypoints.append(keypoints)

    def add_objects(
        self,
        record: int,
        classes: list[int],
        yxyx: list[float],
        format: BoxFormat,
        flags: list[int],
        areas: list[float],
        masks: Sequence[bytes] = (),
        keypoints: Sequence[bytes] = (),
    ) -> None:
        """Adds several objects as `add_object` does, with their boxes in one flat list."""
        count = len(classes)
        self.records.fromlist([record] * count)
        self.classes.fromlist(classes)
        self.boxes.fromlist(yxyx)
        self.formats.fromlist([BOX_FORMATS.index(format)] * count)
        self.flags.fromlist(flags)
        self.areas.fromlist(areas)
        self.masks.extend(masks, count)
        self.keypoints.extend(keypoints, count)

    def add_bad_object(self, record: int, cause: str, class_id: ClassId | None = None) -> None:
        """Notes an object that cannot be read, with its class if that is what the dataset lacks."""
        self.bad_objects.append(BadObject(record, cause, class_id))

    def add_error(self, record: int, cause: str) -> None:
        """Makes reading a record an error. The first cause is kept."""
        self.errors.setdefault(record, cause)

    def note_duplicate_images(self, ends: Sequence[int]) -> None:
        """Adds a fault if several annotation files describe one image.

        `ends` holds the number of records after each file.
        """
        firsts: dict[str, int] = {}
        repeats = [
            (record, first)
            for start, end in itertools.pairwise([0, *ends] if len(ends) > 1 else ())
            for record in range(start, end)
            if (first := firsts.setdefault(self.files[record], record)) < start
        ]
        if repeats:
            record, first = repeats[0]
            self.faults.append(
                f"{len(repeats):,} records repeat an image of another annotation file, such as "
                f"{self.places[record]} that of {self.places[first]}. If the files are versions of "
                "one dataset, name only one."
            )

    def declared_size(self, record: int) -> Size | None:
        """Returns the height and width that the annotation states, or None."""
        height, width = self.sizes[2 * record : 2 * record + 2]
        return (height, width) if height else None


class Annotations(NamedTuple):
    """The table and the classes that a format's reader returns."""

    table: Table
    label_map: LabelMap  # The dataset's own.
    # For a class that names its keypoints, their places in the label map's.
    keypoint_columns: Mapping[int, Sequence[int]] = {}
    is_named: bool = True  # Whether the dataset names its classes, and does not only number them.
    has_ids: bool = False  # Whether it has class ids, to which `to_ids` must keep leading.
    applies_exif: bool = False  # Whether the format's own tool applies an image's EXIF rotation.
    parents: Collection[str] = ()  # Names of classes that only group others.
    maps: MapList | None = None


@dataclasses.dataclass
class NamedClasses:
    """Numbers the classes of a format that has only their names."""

    seen: dict[str, int] = dataclasses.field(default_factory=dict)

    def number(self, name: str) -> int:
        """Returns a class's provisional number, which `finish` replaces."""
        return self.seen.setdefault(normalize_name(name), len(self.seen))

    def finish(self, table: Table) -> Annotations:
        """Renumbers the classes in the order of their names, which no order of files changes."""
        names = sorted(self.seen, key=lambda n: (not n.isdecimal(), n.isdecimal() and len(n), n))
        spellings: dict[str, str] = {}
        for name in names:
            key = re.sub(r"[\s_.\0]", "", unicodedata.normalize("NFKC", name).casefold())
            if (first := spellings.setdefault(key, name)) != name:
                table.faults.append(
                    f"{first!r} and {name!r} are read as two classes. If they are one, spell them "
                    "alike."
                )
        labels = np.argsort([self.seen[name] for name in names])
        classes = np.asarray(table.classes)
        classes[:] = labels[classes]
        return Annotations(table, LabelMap(tuple(names)))
