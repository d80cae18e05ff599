"""The static shapes of a raw batch, and how an example is written into one of its rows."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.example import OPTIONAL_FIELDS, Example
from jaxdet_input._src.core.forms import Keypoints
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.raw_batch import Objects, RawBatch
from jaxdet_input._src.host.annotations import ObjectChecker
from jaxdet_input._src.host.classes import IMAGE_CLASSES, image_labels_of, scores_of, with_ancestors
from jaxdet_input._src.host.keypoints import keypoints_of
from jaxdet_input._src.host.layers import masks_of, write_channels, write_masks
from jaxdet_input._src.host.memory import untouched_zeros
from jaxdet_input._src.io.images import Size, decode_into, stored_size

Extras = Mapping[str, jax.ShapeDtypeStruct]


@dataclasses.dataclass(frozen=True)
class RowFormat:
    """What is the same for every row, on every host.

    Attributes:
        slots: How many objects a row holds before augmentation.
        keypoints: With its count.
        hierarchy: The label map, if labels are to be expanded by it.
        enough_side: If less than the canvas, the longer side that a shrunk image must keep.
    """

    canvas: Size
    slots: int
    checker: ObjectChecker
    object_extras: Extras = dataclasses.field(default_factory=dict)
    image_extras: Extras = dataclasses.field(default_factory=dict)
    masks: bool = False
    keypoints: Keypoints | None = None
    scores: bool = False
    num_additional_channels: int = 0
    image_labels: bool = False
    no_image_labels_means_all: bool = True
    hierarchy: LabelMap | None = None
    drop_crowd: bool = False
    enough_side: float = math.inf

    @functools.cached_property
    def _enough(self) -> Size:
        """With a margin, so that a quarter of 4000 pixels will do for 1024."""
        height, width = (math.ceil(15 / 16 * min(side, self.enough_side)) for side in self.canvas)
        return height, width

    @property
    def optional_fields(self) -> list[str]:
        """Which of `Example`'s optional fields are needed."""
        needs = vars(self) | {
            "additional_channels": self.num_additional_channels,
            "extras": self.object_extras or self.image_extras,
        }
        return [name for name in OPTIONAL_FIELDS if needs[name]]

    def blank(self, canvases: np.ndarray) -> RawBatch:
        """A batch of padding rows, one pixel large and without objects, on these canvases."""
        rows, num_classes = len(canvases), self.checker.num_classes or 0
        points, channels = self.keypoints and self.keypoints.count, self.num_additional_channels

        def per_object(dtype: Any, *shape: int) -> np.ndarray:
            return np.zeros((rows, self.slots, *shape), dtype)

        return RawBatch(
            image=canvases,
            true_shape=np.ones((rows, 2), np.int32),
            original_shape=np.ones((rows, 2), np.int32),
            record_index=np.full(rows, -1, np.int32),
            example_mask=np.zeros(rows, bool),
            objects=Objects(
                boxes=per_object(np.float32, 4),
                labels=per_object(np.int32),
                valid=per_object(bool),
                weights=per_object(np.float32),
                is_crowd=per_object(bool),
                difficult=per_object(bool),
                group_of=per_object(bool),
                area=per_object(np.float32),
                extras={k: per_object(v.dtype, *v.shape) for k, v in self.object_extras.items()},
                has_mask=per_object(bool) if self.masks else None,
                mask_weights=per_object(np.float32) if self.masks else None,
                keypoints=per_object(np.float32, points, 2) if points else None,
                keypoint_visibility=per_object(bool, points) if points else None,
                scores=per_object(np.float32, num_classes) if self.scores else None,
            ),
            image_extras={
                k: np.zeros((rows, *v.shape), v.dtype) for k, v in self.image_extras.items()
            },
            num_truncated=np.zeros(rows, np.int32),
            key=np.zeros((rows, 2), np.uint32),
            masks=untouched_zeros((rows, math.ceil(self.slots / 8), *self.canvas))
            if self.masks
            else None,
            additional_channels=untouched_zeros((rows, *self.canvas, channels))
            if channels
            else None,
            image_classes={
                name: np.zeros((rows, num_classes), np.float32)
                for name in IMAGE_CLASSES
                if self.image_labels
            },
        )

    def write_objects(
        self, example: Example, raw: RawBatch, row: int, counts: dict[str, int]
    ) -> np.ndarray:
        """Fills in a row's annotations, and counts what had to change. Returns the objects kept."""
        kept, boxes = self.checker(example, counts)
        if self.drop_crowd and example.is_crowd is not None:
            single = ~example.is_crowd[kept]
            kept, boxes = kept[single], boxes[single]
        labels = example.labels[kept]
        if self.hierarchy:
            repeated, labels = with_ancestors(labels, self.hierarchy)
            kept, boxes = kept[repeated], boxes[repeated]
        raw.num_truncated[row] = max(len(kept) - self.slots, 0)
        kept, boxes, objects = kept[: self.slots], boxes[: self.slots], raw.objects
        live = row, slice(len(kept))
        objects.boxes[live], objects.valid[live], objects.weights[live] = boxes, True, 1
        objects.labels[live] = labels[: self.slots]
        raw.original_shape[row] = size = stored_size(example.image)
        if example.area is None:
            objects.area[live] = ((boxes[:, 2:] - boxes[:, :2]) * size).prod(1)
        for name in ("weights", "is_crowd", "difficult", "group_of", "area"):
            if (values := getattr(example, name)) is not None:
                getattr(objects, name)[live] = values[kept]
        self._write_optional(example, raw, row, kept, counts)
        return kept

    def write_image(self, example: Example, raw: RawBatch, row: int, kept: np.ndarray) -> bool:
        """Completes a row that has its annotations. Returns whether the image had to shrink."""
        size = tuple(raw.original_shape[row].tolist())
        raw.true_shape[row] = fitted = decode_into(
            raw.image[row], example.image, size, self._enough
        )
        if self.masks:
            write_masks(raw.masks[row], example, kept, fitted)
        if self.num_additional_channels:
            write_channels(raw.additional_channels[row], example, fitted)
        raw.example_mask[row] = True
        return fitted != size

    def _write_optional(
        self,
        example: Example,
        raw: RawBatch,
        row: int,
        kept: np.ndarray,
        counts: dict[str, int],
    ) -> None:
        objects, live, num_classes = (
            raw.objects,
            (row, slice(len(kept))),
            self.checker.num_classes,
        )
        if self.object_extras:
            count = len(example.boxes)
            for name, values in declared_extras(self.object_extras, example.object_extras, count):
                objects.extras[name][live] = values[kept]
        if self.image_extras:
            for name, values in declared_extras(self.image_extras, example.image_extras):
                raw.image_extras[name][row] = values
        if self.masks:
            masks = masks_of(example).items
            present = np.array([masks[index] is not None for index in kept], bool)
            weights = 1 if example.mask_weights is None else example.mask_weights[kept]
            objects.has_mask[live], objects.mask_weights[live] = present, present * weights
            counts["missing_masks"] += int((~present).sum())
        if self.keypoints and self.keypoints.count:
            points, labelled = keypoints_of(example, self.keypoints.count, self.keypoints.names)
            objects.keypoints[live], objects.keypoint_visibility[live] = (
                points[kept],
                labelled[kept],
            )
        if self.scores and num_classes:
            objects.scores[live] = scores_of(example, kept, objects.labels[live], num_classes)
        if self.image_labels and num_classes:
            for name, labels in image_labels_of(
                example, num_classes, self.hierarchy, counts
            ).items():
                if labels:
                    raw.image_classes[name][row, labels] = 1
                elif name == "image_classes" and self.no_image_labels_means_all:
                    raw.image_classes[name][row] = 1


def mask_row(raw: RawBatch, row: int) -> None:
    """Makes a row one black pixel without objects, whatever was written to it."""
    written = [raw.image, raw.objects, raw.image_extras, raw.image_classes, raw.num_truncated]
    for array in jax.tree.leaves(written):
        array[row] = 0
    for array in jax.tree.leaves([raw.masks, raw.additional_channels]):
        if array[row].any():  # Writing would take memory.
            array[row] = 0
    raw.true_shape[row] = raw.original_shape[row] = 1


def declared_extras(
    declared: Extras, stored: Mapping[str, Any], *rows: int
) -> Iterator[tuple[str, np.ndarray]]:
    """The declared extras in their declared shape. Flat values, as in records, will do."""
    for name, spec in declared.items():
        shape = (*rows, *spec.shape)
        if not math.prod(shape):
            continue
        if name not in stored:
            raise DataError(f"the extra {name!r} is missing. Found: {listing(stored) or 'none'}.")
        values = np.asarray(stored[name])
        if values.shape not in (shape, (math.prod(shape),)):
            raise DataError(
                f"the extra {name!r} has shape {list(values.shape)}, but {list(shape)} is expected."
            )
        if not _fits(values, spec.dtype):
            raise DataError(f"the extra {name!r} holds {values}, which {spec.dtype} cannot.")
        yield name, values.reshape(shape)


def _fits(values: np.ndarray, dtype: np.dtype) -> bool:
    if values.dtype.kind in "OSU":
        return False
    with np.errstate(invalid="ignore"):
        return dtype.kind not in "biu" or np.array_equal(values.astype(dtype), values)
