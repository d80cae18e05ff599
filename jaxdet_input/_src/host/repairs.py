"""Counts and reports what the host half changed or left out."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

from jaxdet_input._src.core.messages import LOG, warn

KINDS = {
    "skipped_records": "Skipped a bad record",
    "unknown_class_objects": "Dropped an object whose class is not in the label map",
    "unreadable_objects": (
        "Left out an object, or its mask or keypoints, that cannot be read or fits no tile"
    ),
    "degenerate_boxes": "Dropped a box, upright or rotated, that has no area or is NaN",
    "clipped_boxes": "Clipped a box that reaches a little outside its image",
    "missing_masks": "Gave an empty mask, of weight 0, to an object that has none",
    "missing_maps": "Ignored all pixels of an image that has no segmentation map",
    "resized_maps": "Resized a segmentation map that is not of its image's size",
    "truncated_context": "Left out context features that `context_features=` has no room for",
    "unknown_image_labels": "Dropped a class of a whole image that is out of range",
    "shrunk_images": "Shrank an image that is larger than the canvas",
    "blurred_crops": "Took a crop at a lower resolution than the output can show",
    "dark_images": (
        "Read an image of more than 8 bits as nearly black, since it uses under a sixteenth of its "
        "range, as 12 bits in 16 do. Pass pixel_range=(low, high), such as (0, 4095)"
    ),
    "out_of_range_images": "Read an image as nearly all black or all white under `pixel_range=`",
    "nan_pixels": "Gave a NaN pixel the low value of pixel_range",
    "unused_bands": "Left out a band of an image, which `num_additional_channels=` would keep",
    "coarsened_masks": "Lowered the resolution of an image's masks to fit `mask_buffer_kb=`",
    "wrong_sizes": "Fitted an image to its bucket, which was picked for another stored size",
    "shrunk_to_bucket": "Shrank an image that no shape of `buckets=` holds",
}


def shrinking(size: Any, covered: Any) -> str:
    """Says how far an image of some size was shrunk, and how to avoid it."""
    return (
        f"{size[1]} x {size[0]} pixels became {covered[1]} x {covered[0]}. If the output can show "
        "more, raise `canvas=`. If small objects are lost in the resize, use jdi.tile."
    )


@dataclasses.dataclass
class RepairCounts:
    """The count and first case of each kind of repair, and the record with the most objects."""

    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    first: dict[str, str] = dataclasses.field(default_factory=dict)
    most_objects: tuple[int, str] = (0, "")
    most_joined: tuple[int, str] = (0, "")  # The most that ops could join in a row of one batch.
    rows: int = 0  # Without padding.

    def add(self, kind: str, count: int, where: str) -> None:
        self.counts[kind] += count
        self.first.setdefault(kind, where)

    def merge(self, other: "RepairCounts") -> None:
        """Adds the counts of later records."""
        self.counts += other.counts
        self.rows += other.rows
        self.first = other.first | self.first
        self.most_objects = max(self.most_objects, other.most_objects)


@dataclasses.dataclass
class RepairReporter:
    """Sums the repairs of delivered batches, and warns once about each kind."""

    max_boxes: int
    most_sampled_objects: int
    monitor: Callable[[RepairCounts], None] | None  # Sees each batch's counts first, and may raise.
    total: RepairCounts = dataclasses.field(default_factory=RepairCounts)

    def report(self, repairs: RepairCounts) -> None:
        if self.monitor:
            self.monitor(repairs)
        for kind, where in repairs.first.items():
            if kind not in self.total.first and kind != "blurred_crops":
                LOG.warning("%s (the iterator's `counts` has the total): %s", KINDS[kind], where)
        objects, where = repairs.most_objects
        is_first_overflow = self.total.most_objects[0] <= self.max_boxes < objects
        blurred = "blurred_crops" not in self.total.first and repairs.first.get("blurred_crops")
        self.total.merge(repairs)
        if blurred:
            warn(f"{KINDS['blurred_crops']}: {blurred}", stacklevel=2)
        if is_first_overflow:
            warn(
                f"{where} has {objects} objects, but max_boxes is {self.max_boxes}. "
                "`batch.num_truncated` counts those that are cut. "
                f"max_boxes={max(objects, self.most_sampled_objects)} fits all records seen.",
                stacklevel=2,
            )
