"""Defines the static shapes of a raw batch, and writes examples into its rows."""

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np

from jaxdet_input._src.core.example import Example, context_of, plain_values
from jaxdet_input._src.core.fields import FIELDS, Field
from jaxdet_input._src.core.forms import Keypoints
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.host.annotations import ObjectChecker
from jaxdet_input._src.host.classes import image_labels_of, scores_of, with_ancestors
from jaxdet_input._src.host.deep import write_deep
from jaxdet_input._src.host.dense_pose import dense_pose_fields
from jaxdet_input._src.host.extras import extra_fields, extra_values
from jaxdet_input._src.host.keypoints import depths_of, keypoints_of
from jaxdet_input._src.host.layers import masks_of, write_channels, write_map, write_masks
from jaxdet_input._src.host.memory import lazy_zeros
from jaxdet_input._src.host.options import Extras, RowOptions
from jaxdet_input._src.host.rotated import with_rotated_boxes
from jaxdet_input._src.io.images import (
    Size,
    decode_into,
    fitted_size,
    is_darkened,
    size_on,
    stored_size,
)
from jaxdet_input._src.io.lazy import Window
from jaxdet_input._src.io.parts import each_time
from jaxdet_input._src.sources.tiles.layers import layers_in

_ONE_PIXEL = np.array([[0, 0], [1, 1]], np.int32)
_NEARLY = 15 / 16  # It lets a quarter of 4000 pixels do for 1024.


@dataclasses.dataclass(frozen=True)
class RowFormat:
    """The shapes and fields that all rows share, on every host."""

    options: RowOptions
    checker: ObjectChecker
    canvas: Size
    slots: int  # How many objects a row holds before augmentation.
    keypoints: Keypoints | None = None  # With their count filled in.
    object_extras: Extras = dataclasses.field(default_factory=dict)
    image_extras: Extras = dataclasses.field(default_factory=dict)
    # If the canvas is the default one, the longer side that a shrunk JPEG must keep.
    min_side: float | None = None
    map_dtype: Any = np.uint16  # What a segmentation map is sent as.
    symmetry: np.ndarray | None = dataclasses.field(default=None, compare=False)  # Of DensePose.
    has_windows: bool = False  # Whether a row may hold only the part of an image that it needs.

    @property
    def dtype(self) -> Any:
        """Returns the type of the canvas and of the additional channels."""
        return np.uint16 if self.options.pixel_range else np.uint8

    @functools.cached_property
    def fields(self) -> list[Field]:
        """Returns the fields that a row holds, with the user's own."""
        dtypes = {"segmentation": self.map_dtype, "context_features": self.options.dtype}
        dtypes["additional_channels"] = self.dtype
        fields = [
            field._replace(dtype=dtypes.get(field.name, field.dtype))
            for field in FIELDS
            if field.group in (None, *self.options.optional_fields)
            and (field.name != "mirrored_vu" or self.symmetry is not None)
        ]
        own = extra_fields(self.object_extras, "object"), extra_fields(self.image_extras, "image")
        return [*fields, *own[0], *own[1]]

    @functools.cached_property
    def _plain_fields(self) -> list[Field]:
        return [field for field in self.fields if field.default is not None]

    @functools.cached_property
    def _shapes(self) -> list[tuple[int, ...]]:
        sizes: dict[Any, Any] = {
            "K": self.checker.num_classes,
            "P": self.keypoints and self.keypoints.count,
            "D": self.options.dense_pose and self.options.dense_pose.max_points,
            **dict(zip("CL", self.options.context_features or (), strict=False)),
            "A": self.options.num_additional_channels,
            "H": self.canvas[0],
            "W": self.canvas[1],
            "planes": math.ceil(self.slots / 8),
        }
        return [tuple(sizes.get(n, n) for n in f.shape_with(self.slots)) for f in self.fields]

    def blank(self, rows: int, canvases: np.ndarray | None = None) -> RawBatch:
        """Returns padding rows, one pixel large and without objects, on these or new canvases."""
        objects, per_image, planes = {}, {}, {}
        for field, shape in zip(self.fields, self._shapes, strict=True):
            if field.geometry == "plane":
                planes[field.name] = lazy_zeros((rows, *shape), field.dtype)
            elif field.per == "object":
                objects[field.name] = np.zeros((rows, *shape), field.dtype)
            else:
                per_image[field.name] = np.zeros((rows, *shape), field.dtype)
        return RawBatch(
            image=np.empty((rows, *self.canvas, 3), self.dtype) if canvases is None else canvases,
            true_shape=np.ones((rows, 2), np.int32),
            original_shape=np.ones((rows, 2), np.int32),
            record_index=np.full(rows, -1, np.int32),
            example_mask=np.zeros(rows, bool),
            num_truncated=np.zeros(rows, np.int32),
            key=np.zeros((rows, 2), np.uint32),
            objects=objects,
            per_image=per_image,
            planes=planes,
            window=np.tile(_ONE_PIXEL, (rows, 1, 1)) if self.has_windows else None,
            white=self.options.pixel_range.white if self.options.pixel_range else 255,
        )

    def write_objects(
        self, example: Example, raw: RawBatch, row: int, counts: dict[str, int]
    ) -> np.ndarray:
        """Writes a row's annotations, counts repairs, and returns the kept objects' indices."""
        if "rotated_boxes" in raw.objects:
            example = with_rotated_boxes(example)
        kept, boxes = self.checker(example, counts)
        if example.left_out:
            counts["unreadable_objects"] += len(example.left_out)
        if self.options.drop_crowd and example.is_crowd is not None:
            single = ~example.is_crowd[kept]
            kept, boxes = kept[single], boxes[single]
        labels = example.labels[kept]
        if self.options.hierarchy:
            repeated, labels = with_ancestors(labels, self.options.hierarchy)
            kept, boxes = kept[repeated], boxes[repeated]
        raw.num_truncated[row] = max(len(kept) - self.slots, 0)
        kept, boxes, objects = kept[: self.slots], boxes[: self.slots], raw.objects
        live = row, slice(len(kept))
        objects["boxes"][live], objects["valid"][live] = boxes, True
        objects["labels"][live] = labels[: self.slots]
        for field in self._plain_fields:
            values = plain_values(example, field) if field.group else getattr(example, field.name)
            if field.per == "image":
                raw.per_image[field.name][row] = field.default if values is None else values
            elif values is not None or field.default:
                objects[field.name][live] = field.default if values is None else values[kept]
        raw.original_shape[row] = size = stored_size(example.image)
        if example.area is None:
            objects["area"][live] = ((boxes[:, 2:] - boxes[:, :2]) * size).prod(1)
        self._write_optional(example, raw, row, kept, counts)
        return kept

    def write_image(
        self,
        example: Example,
        raw: RawBatch,
        row: int,
        kept: np.ndarray,
        window: Window | None = None,
    ) -> dict[str, int]:
        """Writes a row's pixels, after its annotations, and returns the counts of its repairs."""
        size = tuple(raw.original_shape[row].tolist())
        if window and window.size != size:
            example = dataclasses.replace(example, **layers_in(example, size, window, each_time))
            size = window.size
        if raw.window is not None:
            raw.window[row] = window[:2] if window else (0, 0), size
        channels = raw.planes.get("additional_channels")
        fitted, counts = self._write_pixels(
            example, size, raw.image[row], None if channels is None else channels[row]
        )
        if fitted != size:
            counts["shrunk_images"] = 1
        if "masks" in raw.planes:
            write_masks(raw.planes["masks"][row], example, kept, fitted)
        if "segmentation" in raw.planes:
            plane = raw.planes["segmentation"][row, : fitted[0], : fitted[1]]
            raw.per_image["map_has_labels"][row] = write_map(plane, example, self.checker, counts)
        raw.true_shape[row], raw.example_mask[row] = fitted, True
        return counts

    def _write_pixels(
        self, example: Example, size: Size, canvas: np.ndarray, channels: np.ndarray | None
    ) -> tuple[Size, dict[str, int]]:
        accurate = self.options.accurate_jpeg
        if self.options.pixel_range:
            return write_deep(canvas, channels, example, self.options.pixel_range, accurate)
        fits = size[0] <= self.canvas[0] and size[1] <= self.canvas[1]
        fitted = decode_into(
            canvas, example.image, size, size if fits else self._least(size), accurate
        )
        is_dark = is_darkened(example.image, canvas)
        if channels is not None:
            is_dark |= write_channels(channels, example, fitted)
        return fitted, {"dark_images": 1} if is_dark else {}

    def _least(self, size: Size) -> Size:
        """Returns the least size of a JPEG that must shrink. An axis that fits stays whole."""
        wanted = self.canvas
        if self.min_side:
            output = self.options.largest_shape if self.options.is_stretched else (1, 1)
            side = math.ceil(self.min_side)
            in_proportion = fitted_size(size, size_on(self.canvas, (side, side)))
            wanted = size_on(self.canvas, tuple(map(max, in_proportion, output)))
        height, width = (
            own if own <= room else math.ceil(_NEARLY * least)
            for own, room, least in zip(size, self.canvas, wanted, strict=True)
        )
        return height, width

    def _write_optional(
        self, example: Example, raw: RawBatch, row: int, kept: np.ndarray, counts: dict[str, int]
    ) -> None:
        objects, num_classes = raw.objects, self.checker.num_classes
        live = row, slice(len(kept))
        if self.object_extras:
            count = len(example.boxes)
            for name, values in extra_values(self.object_extras, example.object_extras, count):
                objects[name][live] = values[kept]
        if self.image_extras:
            for name, values in extra_values(self.image_extras, example.image_extras):
                raw.per_image[name][row] = values
        if "rotated_boxes" in objects:
            objects["rotated_boxes"][live] = example.rotated_boxes[kept]
        if "masks" in raw.planes:
            masks = masks_of(example).items
            present = np.array([masks[index] is not None for index in kept], bool)
            objects["has_mask"][live] = present
            objects["mask_weights"][live] *= present
            counts["missing_masks"] += int((~present).sum())
        if self.keypoints and self.keypoints.count:
            points, labelled = keypoints_of(example, self.keypoints.count, self.keypoints.names)
            objects["keypoints"][live] = points[kept]
            objects["keypoint_visibility"][live] = labelled[kept]
            if "keypoint_depths" in objects:
                depths = depths_of(example, points.shape[1], self.keypoints.names)
                for name, values in depths.items():
                    objects[name][live] = values[kept]
        if "dense_pose_points" in objects:
            room = objects["dense_pose_points"].shape[2]
            for name, values in dense_pose_fields(example, kept, room, self.symmetry).items():
                objects[name][live] = values
        if (context := raw.per_image.get("context_features")) is not None:
            features = context_of(example, context.shape[2])
            raw.per_image["num_context_features"][row] = count = min(len(features), len(context[0]))
            context[row, :count] = features[:count]
            counts["truncated_context"] += len(features) - count
        if "scores" in objects and num_classes:
            objects["scores"][live] = scores_of(example, kept, objects["labels"][live], num_classes)
        if "image_classes" in raw.per_image and num_classes:
            found = image_labels_of(example, num_classes, self.options.hierarchy, counts)
            for name, labels in found.items():
                if labels:
                    raw.per_image[name][row, labels] = 1
                elif name == "image_classes" and self.options.no_image_labels_means_all:
                    raw.per_image[name][row] = 1


def mask_row(raw: RawBatch, row: int) -> None:
    """Makes a row one black pixel without objects, whatever was written to it."""
    for array in (raw.image, raw.num_truncated, *raw.objects.values(), *raw.per_image.values()):
        array[row] = 0
    for array in raw.planes.values():
        if array[row].any():  # Writing would take memory.
            array[row] = 0
    raw.true_shape[row] = raw.original_shape[row] = 1
    if raw.window is not None:
        raw.window[row] = _ONE_PIXEL


def row_shapes(raw: RawBatch) -> RawBatch:
    """Returns the shapes and types of one row of a batch."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), raw)
