"""The kinds of fault, and a list of faults that need not fit in memory."""

import collections
import json
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, Literal, NamedTuple

Level = Literal["error", "counted", "note"]

LEVELS: dict[Level, str] = {
    "error": "A pipeline refuses these",
    "counted": "A pipeline changes or leaves out these, says so once, and goes on",
    "note": "A pipeline takes these as they are",
}
_TITLES: dict[Level, dict[str, str]] = {
    "error": {
        "unreadable_files": "Files that cannot be opened",
        "unusable_data": "Data that a pipeline cannot start on",
        "unreadable_records": "Records that cannot be read",
        "bad_images": "Images that cannot be decoded",
        "unknown_classes": "Classes that the label map lacks",
        "labels_out_of_range": "Labels out of range",
        "pixel_boxes": "Boxes in pixels",
        "distant_boxes": "Boxes far outside the image",
        "reversed_boxes": "Boxes with reversed corners",
        "bad_masks": "Bad masks",
        "bad_keypoints": "Bad keypoints",
        "bad_rotated_boxes": "Bad rotated boxes",
        "bad_maps": "Bad segmentation maps",
        "bad_channels": "Bad additional channels",
        "bad_fields": "Bad scores, image labels, extras or other fields",
    },
    "counted": {
        "dataset_warnings": "Faults that belong to no record",
        "unknown_class_objects": "Dropped objects of unknown classes",
        "unreadable_objects": "Objects, masks and keypoints that cannot be read",
        "degenerate_boxes": "Dropped boxes",
        "clipped_boxes": "Clipped boxes",
        "truncated_records": "Records with more objects than max_boxes",
        "missing_masks": "Objects without a mask",
        "missing_maps": "Images without a segmentation map",
        "resized_maps": "Segmentation maps that are not of their image's size",
        "truncated_context": "Records with more context features than there is room for",
        "unknown_image_labels": "Images with a class out of range",
        "shrunk_images": "Images larger than the canvas",
        "dark_images": "Images of over 8 bits that come out nearly black",
        "out_of_range_images": "Images that pixel_range makes nearly black or white",
        "nan_pixels": "Images with NaN pixels",
        "unused_bands": "Images with bands that are left out",
        "coarsened_masks": "Images whose masks do not fit mask_buffer_kb",
        "wrong_sizes": "Images that are not of the size that buckets plan with",
    },
    "note": {
        "decisions": "Readings that were chosen, with the evidence",
        "repaired_images": "JPEGs without their end marker",
        "bad_numbers": "Weights or areas that are negative or not finite",
        "rotated_images": "Images with an EXIF rotation",
        "duplicate_ids": "Repeated image ids",
        "duplicate_images": "Repeated images",
        "duplicate_boxes": "Repeated boxes",
        "tiny_boxes": "Boxes under one pixel",
        "unnamed_labels": "Labels in a gap of the label map",
        "empty_masks": "Empty masks",
        "stray_masks": "Masks beside their boxes",
        "stray_keypoints": "Keypoints outside the image",
        "unused_classes": "Classes without objects",
        "no_objects": "No objects at all",
    },
}
TITLES = {kind: title for titles in _TITLES.values() for kind, title in titles.items()}
LEVEL_OF = {kind: level for level, titles in _TITLES.items() for kind in titles}

_BYTES_IN_MEMORY = 2**18  # For each kind.


class Fault(NamedTuple):
    """One fault that the check found."""

    kind: str
    message: str
    where: str = ""  # The file, the place in it and the image's id, unless the message has them.
    record: int | None = None  # The index in the source.
    objects: Sequence[int] = ()  # The indices in the record.

    def __str__(self) -> str:
        return f"{self.where}: {self.message}" if self.where else self.message

    @property
    def level(self) -> Level:
        """Returns `"error"`, `"counted"` or `"note"`."""
        return LEVEL_OF[self.kind]


class Faults:
    """Collects faults by kind, in the order found. Long lists spill to temporary files."""

    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()
        self._files: dict[str, IO[str]] = {}

    def add(self, fault: Fault) -> None:
        if fault.kind not in self._files:
            self._files[fault.kind] = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY, "w+")  # noqa: SIM115
        self._files[fault.kind].write(json.dumps(fault) + "\n")
        self._counts[fault.kind] += 1

    def counts(self, level: Level | None = None) -> dict[str, int]:
        """Returns the number of faults of each kind that has any, the most severe kind first."""
        kinds = _TITLES[level] if level else TITLES
        return {kind: self._counts[kind] for kind in kinds if self._counts[kind]}

    def total(self, level: Level) -> int:
        return sum(self.counts(level).values())

    def of(self, kind: str) -> Iterator[Fault]:
        """Reads back the faults of one kind. No more of that kind may be added afterwards."""
        self._files[kind].seek(0)
        return (Fault(*json.loads(line)) for line in self._files[kind])

    def close(self) -> None:
        for file in self._files.values():
            file.close()
