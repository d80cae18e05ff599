"""Runs each step of the host half on one record, and collects errors instead of stopping."""

import collections
import contextlib
import dataclasses
import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError, ImageError
from jaxdet_input._src.core.example import Example, required_field
from jaxdet_input._src.core.messages import printable
from jaxdet_input._src.core.raw_batch import TILE_BYTES
from jaxdet_input._src.host.annotations import Assessment, fractions_text
from jaxdet_input._src.host.classes import with_ancestors
from jaxdet_input._src.host.deep import write_deep
from jaxdet_input._src.host.extras import extra_values
from jaxdet_input._src.host.keypoints import keypoints_of, points_in_pixels, unchecked_keypoints
from jaxdet_input._src.host.layers import map_of, masks_of, write_channels, write_map, write_masks
from jaxdet_input._src.host.options import Extras
from jaxdet_input._src.host.repairs import shrinking
from jaxdet_input._src.host.rooms import all_tiles, tiles_needed
from jaxdet_input._src.host.rotated import with_rotated_boxes
from jaxdet_input._src.host.steps import Steps
from jaxdet_input._src.io.images import (
    Size,
    check_decodes,
    decode_image,
    is_darkened,
    size_on,
    stored_size,
)
from jaxdet_input._src.io.pixel_range import PixelRange
from jaxdet_input._src.sources.box_formats import box_text, from_corners
from jaxdet_input._src.sources.protocol import SourceAdapter
from jaxdet_input._src.tools.check import notes
from jaxdet_input._src.tools.check.faults import Fault
from jaxdet_input._src.tools.check.fields import CHECKS
from jaxdet_input._src.tools.check.rules import Rules

_DARK = "uses under a sixteenth of its range, as 12 bits in 16 do. Pass pixel_range."
_OF_DEEP_IMAGES = {
    "out_of_range_images": "it is nearly all black or all white under this pixel_range.",
    "nan_pixels": "{:,} of its pixels are NaN, and get the low value of pixel_range.",
    "unused_bands": "{} of its bands are left out. num_additional_channels would keep them.",
}
_SMALL_CANVAS = 512, 512


@dataclasses.dataclass
class Findings:
    """The faults and figures of one record."""

    faults: list[Fault] = dataclasses.field(default_factory=list)
    size: Size = (0, 0)  # Of the image; zeros if it cannot be decoded.
    num_slots: int = -1  # How many objects it needs room for; -1 if it cannot be read.
    labels: Sequence[int] = ()  # Of the kept objects.
    map_labels: Sequence[int] = ()  # Those that its segmentation map has.
    box_sides: Sequence[float] = ()  # The square root of each kept box's area, in pixels.
    id_hash: int = 0  # 0 if there is no id.
    image_hash: int = 0  # 0 if the image is not encoded.
    # The number of masks, keypoints, crowds, rotated boxes and maps.
    contents: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)


def check_record(source: SourceAdapter, index: int, rules: Rules) -> Findings:
    """Reads and decodes all that the rules ask for."""
    try:
        example = source[index]
        has_rotated_boxes = example.rotated_boxes is not None
        if "rotated_boxes" in (rules.optional_fields or ()):
            with contextlib.suppress(DataError):  # Its own step names it.
                example = with_rotated_boxes(example)
        assessment = rules.checker.assess(example)
    except DataError as error:
        where = source.locate(index)
        cause = str(error).removeprefix(printable(f"{where}: "))
        return Findings([Fault("unreadable_records", cause, where, index)])
    where = source.locate(index, example.source_id)
    return _RecordCheck(source, example, assessment, rules, where, index, has_rotated_boxes).run()


@dataclasses.dataclass
class _RecordCheck:
    source: SourceAdapter
    example: Example
    assessment: Assessment
    rules: Rules
    where: str
    index: int
    has_rotated_boxes: bool  # As it is stored.
    found: Findings = dataclasses.field(default_factory=Findings)

    def run(self) -> Findings:
        example, found = self.example, self.found
        self._kept = np.flatnonzero(self.assessment.is_kept)
        if self.rules.options.drop_crowd and example.is_crowd is not None:
            self._kept = self._kept[~example.is_crowd[self._kept]]
        found.id_hash = _hash(example.source_id.encode(errors="backslashreplace"))
        with self._step("bad_images"):
            self._image()
        self._objects()
        steps = {
            "masks": ("bad_masks", self._masks),
            "keypoints": ("bad_keypoints", self._keypoints),
            "additional_channels": ("bad_channels", self._channels),
            "rotated_boxes": ("bad_rotated_boxes", self._rotated_boxes),
            "segmentation": ("bad_maps", self._segmentation),
        }
        for field, (kind, step) in steps.items():
            if self.rules.asks_for(field, example):
                with self._step(kind):
                    step()
        for field, check in CHECKS.items():
            if self.rules.asks_for(field, example):
                with self._step("bad_fields"):
                    self._note(check(example, self._kept, self.rules))
        if row_format := self.rules.row_format:
            self._extras(row_format.object_extras, example.object_extras, len(example.boxes))
            self._extras(row_format.image_extras, example.image_extras)
        return found

    def _add(self, kind: str, message: str, objects: Sequence[int] = ()) -> None:
        self.found.faults.append(Fault(kind, message, self.where, self.index, objects))

    def _note(self, cases: Iterable[notes.Note]) -> None:
        for case in cases:
            self._add(*case)

    @contextlib.contextmanager
    def _step(self, kind: str, objects: Sequence[int] = ()) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            is_own = kind == "bad_images" and isinstance(error, ImageError)
            file = self.source.image_prefix(self.index, self.example.source_id) if is_own else ""
            self._add(kind, f"{file}{error}", objects)

    def _image(self) -> None:
        image, row_format = self.example.image, self.rules.row_format
        height, width = size = stored_size(image)
        if self.rules.options.pixel_range:
            self._deep_image(self.rules.options.pixel_range)
        elif isinstance(image, bytes):
            check_decodes(image)
            if is_darkened(image):
                self._add("dark_images", f"it {_DARK}")
        elif is_darkened(image, decode_image(image)):
            self._add("dark_images", f"it {_DARK}")
        if isinstance(image, bytes):
            self.found.image_hash = _hash(image)
            self._note(notes.of_image(image))
        self.found.size = size
        fitted = size_on(row_format.canvas, size) if row_format else size
        if fitted != size and row_format and not row_format.has_windows:
            self._add("shrunk_images", f"before any op, its {shrinking(size, fitted)}")
        planner = self.rules.steps and self.rules.steps.planner
        if planner and (stated := tuple(planner.stored[self.index].tolist())) != size:
            self._add(
                "wrong_sizes",
                f"it has {width} x {height} pixels, but {stated[1]} x {stated[0]} by its "
                "annotation or by the cached table of sizes.",
            )

    def _deep_image(self, pixel_range: PixelRange) -> None:
        """Decodes the image and its channels, onto a small canvas."""
        count = self.rules.options.num_additional_channels
        canvas, channels = (np.zeros((*_SMALL_CANVAS, n), np.uint16) for n in (3, count))
        _, counts = write_deep(canvas, channels if count else None, self.example, pixel_range)
        for kind in filter(counts.get, _OF_DEEP_IMAGES):
            self._add(kind, _OF_DEEP_IMAGES[kind].format(counts[kind]))

    def _objects(self) -> None:
        example, rules, found, kept = self.example, self.rules, self.found, self._kept
        for cause in example.left_out:
            self._add("unreadable_objects", cause)
        for kind, indices in self.assessment.cases.items():
            if kind.startswith("unknown_class"):
                self._add_unknown_classes(kind, indices)
                continue
            for index in indices:
                self._add(
                    kind, rules.checker.explain(example, kind, [index], self._box(index)), [index]
                )
        labels, boxes = example.labels[kept], self.assessment.boxes[kept]
        found.labels = labels[labels >= 0].tolist()
        found.contents["crowds"] = 0 if example.is_crowd is None else example.is_crowd[kept].sum()
        found.num_slots = len(kept)
        if rules.merges_boxes:
            found.num_slots = len(np.unique(boxes, axis=0))
        elif rules.options.hierarchy:
            found.num_slots = len(with_ancestors(labels, rules.options.hierarchy)[0])
        if rules.max_boxes and found.num_slots > rules.max_boxes:
            message = f"it has {found.num_slots} objects, but max_boxes is {rules.max_boxes}."
            self._add("truncated_records", message)
        if all(found.size):
            areas = ((boxes[:, 2:] - boxes[:, :2]) * found.size).clip(0).prod(1)
            found.box_sides = np.sqrt(areas[areas > 0]).tolist()
        self._note(notes.of_objects(example, kept, found.size, rules))

    def _box(self, number: int) -> str:
        """Spells a box as its file has it, and in pixels if the file has fractions."""
        size, box = self.found.size, self.example.boxes[number].astype(float)
        written, in_pixels = self.source.written_box(self.index, number)
        if in_pixels or not all(size) or not (np.abs(box) <= 2).all():
            return written + " in pixels" * in_pixels
        pixels = box_text(from_corners((box * np.tile(size, 2)).round(1), "xyxy"), "xyxy")
        return f"{written or fractions_text(box)}, or {pixels} in pixels"

    def _add_unknown_classes(self, kind: str, indices: list[int]) -> None:
        by_name = collections.defaultdict(list)
        for index, name in zip(indices, self.example.unknown_names, strict=True):
            by_name[name].append(index)
        for objects in by_name.values():
            message = self.rules.checker.explain(self.example, kind, objects)
            for index in objects:
                self._add(kind, f"object {index}: {message}", [index])

    def _masks(self) -> None:
        items, size = masks_of(self.example).items, self.found.size
        for index in self._kept.tolist():
            if items[index] is None:
                message = f"object {index} gets an empty mask, of weight 0."
                self._add("missing_masks", message, [index])
            elif all(size):
                with self._step("bad_masks", [index]):
                    plane = np.zeros((1, *size), np.uint8)
                    write_masks(plane, self.example, np.array([index]), size)
                    self.found.contents["masks"] += 1
                    self._note(notes.of_mask(plane[0], self.example.boxes[index], index))
        if self.rules.steps:
            self._mask_buffer(self.rules.steps)

    def _mask_buffer(self, steps: Steps) -> None:
        rows, count = steps.row_format, self.found.num_slots
        room = steps.rooms.of_objects(count).tiles
        if all_tiles(rows, count) <= room:  # Spares decoding the masks again.
            return
        with contextlib.suppress(DataError):  # Another step names it.
            if (needed := tiles_needed(rows, self.example) + 1) > room:
                self._add(
                    "coarsened_masks",
                    f"its masks are sent at a lower resolution. They need mask_buffer_kb="
                    f"{math.ceil(needed * TILE_BYTES / 1024)}.",
                )

    def _keypoints(self) -> None:
        example, form = self.example, self.rules.keypoints
        stored = unchecked_keypoints(example)
        if stored and (faults := list(points_in_pixels(stored[0]))):
            for index, message in faults:
                self._add("bad_keypoints", message, [index])
            return
        if form and form.count:
            stored = keypoints_of(example, form.count, form.names)
        if stored:
            self.found.contents["keypoints"] = stored[1][self._kept].sum()
            self._note(notes.of_keypoints(stored[0], self._kept))

    def _channels(self) -> None:
        stored, size = required_field(self.example, "additional_channels"), self.found.size
        if all(size) and not self.rules.options.pixel_range:  # Else the image's step has.
            count = self.rules.options.num_additional_channels or len(stored)
            if write_channels(np.empty((*size, count), np.uint8), self.example, size):
                self._add("dark_images", f"an additional channel {_DARK}")

    def _rotated_boxes(self) -> None:
        """Adds what a pipeline with rotated boxes would drop, where the upright ones pass."""
        example = with_rotated_boxes(self.example)
        is_dropped = np.isnan(example.boxes[self._kept]).any(1)
        for index in self._kept[is_dropped].tolist():
            message = (
                f"rotated box {index} is NaN or has no area, and is dropped with rotated_boxes."
            )
            self._add("degenerate_boxes", message, [index])
        if self.has_rotated_boxes:
            self.found.contents["rotated_boxes"] = int((~is_dropped).sum())

    def _segmentation(self) -> None:
        counts, rows = dict[str, int](), self.rules.row_format
        if not all(size := self.found.size):
            return
        plane = np.zeros(size, rows.map_dtype if rows else np.uint16)
        checker = self.rules.checker
        if self.rules.optional_fields is None:  # A label map may name only the objects' classes.
            checker = dataclasses.replace(checker, num_classes=None)
        has_labels = write_map(plane, self.example, checker, counts)
        if "missing_maps" in counts:
            self._add("missing_maps", "it has no map, so all its pixels are ignored.")
            return
        if "resized_maps" in counts:
            height, width = np.asarray(map_of(self.example)).shape
            message = f"its map has {width} x {height} pixels, and the image {size[1]} x {size[0]}."
            self._add("resized_maps", message)
        self.found.contents["maps"] = 1
        if has_labels:
            self.found.map_labels = np.flatnonzero(np.bincount(plane.ravel())[1:]).tolist()

    def _extras(self, declared: Extras, stored: Mapping[str, Any], *rows: int) -> None:
        for name, spec in declared.items():
            with self._step("bad_fields"):
                list(extra_values({name: spec}, stored, *rows))


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8]) if data else 0
