"""The batch that the trainer receives."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32

from jaxdet_input._src.core.arguments import checked
from jaxdet_input._src.core.boxes import (
    CORNERS,
    BoxFormat,
    BoxUnits,
    bounds_of,
    floats,
    from_format,
    points_to_format,
    to_format,
    unit_in_pixels,
)
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.paste import paste_masks
from jaxdet_input._src.core.rotated import corners_of, nearest_rectangles
from jaxdet_input._src.core.tfod_tensors import tfod_tensors


@struct.dataclass
class Batch:
    """A pytree of `B` rows with `M = max_boxes` object slots each.

    Live objects come first, in their stored order. Empty slots hold zeros, and the label -1.
    A field that was not asked for is None. Microbatches and the pmap layout split `B` into
    several leading axes.

    Attributes:
        image: The augmented, resized and normalised pixels.
        boxes: In the pipeline's `box_format` and `box_units`.
        labels: Zero-based class labels.
        valid: Whether a slot holds an object. It is the one mask for every per-object field.
        classes: With `one_hot`, the labels; with `use_multiclass_scores`, the stored scores; with
            `merge_multiple_boxes`, k-hot.
        masks: Over the padded image or over each box, as `Pipeline.masks` says.
        mask_weights: As stored; otherwise 1, and 0 for an object that has no mask.
        keypoints: In the boxes' units and order: `(y, x)` for `"yxyx"`, otherwise `(x, y)`. Zeros
            where not visible.
        keypoint_visibility: Whether a keypoint is labelled, and was not cropped away.
        keypoint_weights: The visibility times `Keypoints.weights`.
        image_classes: K-hot, the classes that the image was checked for. With `image_labels`, like
            `verified_neg_classes` and `not_exhaustive_classes`.
        original_image: The stored image through the resizer alone, as uint8. With
            `retain_original_image`, like `original_additional_channels`.
        area: Each object's area in the stored image, in pixels.
        true_shape: The part of `image` that the resizer did not pad. After a `LetterboxResizer`,
            which pads all sides, it is the whole, and `pixel_mask` tells the padding.
        original_shape: The size of the stored image.
        record_index: The index in the source; -1 in padding rows.
        example_mask: False for padding rows and skipped records.
        num_truncated: Objects lost to `max_boxes` or `max_input_boxes`.
        key: Threefry key data for the trainer's own draws, which follows from the position.
        extras: The user's own fields.
        rotated_boxes: `(cx, cy, w, h, angle)` in pixels of `image`, whatever `box_units` says.
            `w >= h`, and the angle is from -π/2 to below π/2, clockwise on the screen. One that
            reaches out of the picture stays whole, and only its entry in `boxes` is cut.
        segmentation: Each pixel's zero-based class; -1 where it is ignored, and in all padding.
        track_ids: As stored; -1 for an object without one, and in empty slots.
        keypoint_depths: As stored, like `keypoint_depth_weights`; 0 where not known.
        dense_pose_points: Places in the image, delivered as keypoints are. `dense_pose_parts` and
            `dense_pose_vu` are those on the body, where `dense_pose_visibility` is true.
        context_features: As stored, in the image's type. Zeros follow the first
            `num_context_features`.
        views: A `Batch` of the same rows for each of `Pipeline.views`. Each has its own objects,
            in its own slots, its own `targets`, and no `original_image`.
        targets: What the function `Pipeline.targets` returns for these rows.
    """

    image: Float[Array, "*B H W C"]
    boxes: Float[Array, "*B M 4"]
    labels: Int[Array, "*B M"]
    valid: Bool[Array, "*B M"]
    weights: Float[Array, "*B M"]
    is_crowd: Bool[Array, "*B M"]
    difficult: Bool[Array, "*B M"]
    group_of: Bool[Array, "*B M"]
    area: Float[Array, "*B M"]
    true_shape: Int[Array, "*B 2"]
    original_shape: Int[Array, "*B 2"]
    record_index: Int[Array, " *B"]
    example_mask: Bool[Array, " *B"]
    num_truncated: Int[Array, " *B"]
    key: UInt32[Array, "*B 2"]
    extras: dict[str, Array]
    # The affine map from (y, x, 1) in output pixels to (y, x) in stored pixels.
    _to_stored: Float[Array, "*B 2 3"]
    classes: Float[Array, "*B M K"] | None = None
    masks: Bool[Array, "*B M h w"] | None = None
    keypoints: Float[Array, "*B M P 2"] | None = None
    keypoint_visibility: Bool[Array, "*B M P"] | None = None
    box_format: BoxFormat = struct.field(pytree_node=False, default="yxyx")
    box_units: BoxUnits = struct.field(pytree_node=False, default="padded")
    num_classes: int | None = struct.field(pytree_node=False, default=None)
    mask_weights: Float[Array, "*B M"] | None = None
    keypoint_weights: Float[Array, "*B M P"] | None = None
    image_classes: Float[Array, "*B K"] | None = None
    verified_neg_classes: Float[Array, "*B K"] | None = None
    not_exhaustive_classes: Float[Array, "*B K"] | None = None
    original_image: UInt8[Array, "*B H0 W0 C0"] | None = None
    original_additional_channels: UInt8[Array, "*B H0 W0 A"] | None = None
    # What `ScaleBoxesToPixelCoordinates` multiplied the coordinates by.
    _box_scale: Float[Array, "*B 2"] | None = None
    _masks_in_boxes: bool = struct.field(pytree_node=False, default=False)
    views: dict[str, "Batch"] = struct.field(default_factory=dict)
    # The top left and the bottom right corner of a picture that the resizer centred.
    _window: Int[Array, "*B 2 2"] | None = None
    targets: Any = None
    rotated_boxes: Float[Array, "*B M 5"] | None = None
    segmentation: Int[Array, "*B H W"] | None = None
    track_ids: Int[Array, "*B M"] | None = None
    keypoint_depths: Float[Array, "*B M P"] | None = None
    keypoint_depth_weights: Float[Array, "*B M P"] | None = None
    dense_pose_points: Float[Array, "*B M D 2"] | None = None
    dense_pose_visibility: Bool[Array, "*B M D"] | None = None
    dense_pose_parts: Int[Array, "*B M D"] | None = None
    dense_pose_vu: Float[Array, "*B M D 2"] | None = None
    context_features: Float[Array, "*B C L"] | None = None
    num_context_features: Int[Array, " *B"] | None = None

    @property
    def pixel_mask(self) -> Bool[Array, "*B H W"]:
        """Returns true for the image, false for the resizer's padding. DETR's is the opposite."""
        leading = tuple(range(self.example_mask.ndim))
        start, stop = jnp.unstack(picture_window(self), axis=-2)

        def along(axis: int) -> Array:
            pixels = jnp.arange(self.image.shape[axis - 3], dtype=jnp.int32)
            pixels = jnp.expand_dims(pixels, leading)
            return (start[..., axis, None] <= pixels) & (pixels < stop[..., axis, None])

        return along(0)[..., :, None] & along(1)[..., None, :]

    def to_original(self, boxes: ArrayLike, *, format: BoxFormat = "xyxy") -> Array:
        """Maps boxes back to pixels of the stored image, undoing every op. It does not clip.

        Args:
            boxes: `[B, n, 4]`, in the pipeline's `box_format` and `box_units`.
            format: The format of the result. COCO's evaluator wants `"xywh"`.

        Returns:
            `[B, n, 4]` float32: the upright box around each box's mapped corners.

        Raises:
            ConfigError: If `boxes` has another shape, or `format` is unknown.
        """
        checked("format", format, BoxFormat)
        return to_format(bounds_of(self._stored_corners(boxes)), format)

    def from_original(self, boxes: ArrayLike, *, format: BoxFormat = "xyxy") -> Array:
        """Maps boxes from pixels of the stored image into this batch. It does not clip.

        It is the inverse of `to_original`.

        Args:
            boxes: `[B, n, 4]`, in pixels of the stored image.
            format: Their format.

        Returns:
            `[B, n, 4]` float32, in the pipeline's `box_format` and `box_units`: the upright box
            around each box's mapped corners.

        Raises:
            ConfigError: If `boxes` has another shape, or `format` is unknown.
        """
        checked("format", format, BoxFormat)
        stored = from_format(floats(with_shape(self, "boxes", boxes, "n", 4)), format)
        return self._around_stored(stored[..., CORNERS])

    def from_view(self, view: "Batch", boxes: ArrayLike) -> Array:
        """Maps boxes from another view of the same rows into this one. It does not clip.

        It equals `from_original(view.to_original(boxes))` unless `view` is rotated or sheared.
        Those two calls then widen each box twice, even if both views are rotated alike.

        Args:
            view: The batch, or one of its `views`.
            boxes: `[B, n, 4]`, in that view's `box_format` and `box_units`.

        Returns:
            `[B, n, 4]` float32, as from `from_original`.

        Raises:
            ConfigError: If `view` is no `Batch`, or it or `boxes` has another number of rows.
        """
        if not isinstance(view, Batch):
            raise ConfigError(f"view must be a Batch, but is a {type(view).__name__}.")
        corners = view._stored_corners(boxes)
        return self._around_stored(with_shape(self, "The view's boxes", corners, "n", 4, 2))

    def rotated_boxes_to_original(
        self, rotated_boxes: ArrayLike, *, format: Literal["cxcywha", "corners"] = "cxcywha"
    ) -> Array:
        """Maps rotated boxes back to pixels of the stored image. It does not clip.

        Args:
            rotated_boxes: `[B, n, 5]`, as in `self.rotated_boxes`, but of any sides and angle.
            format: `"corners"` gives `(x, y)` pairs, as DOTA's evaluation wants them. They are no
                rectangle after an uneven resize, where `"cxcywha"` gives the nearest one.

        Returns:
            `[B, n, 5]` or `[B, n, 4, 2]`, float32.

        Raises:
            ConfigError: If `rotated_boxes` has another shape, or `format` is unknown.
        """
        checked("format", format, Literal["cxcywha", "corners"])
        rectangles = floats(with_shape(self, "rotated_boxes", rotated_boxes, "n", 5))
        stored = self._map_to_stored(corners_of(rectangles))
        return jnp.flip(stored, -1) if format == "corners" else nearest_rectangles(stored)

    def keypoints_to_original(
        self, keypoints: ArrayLike, *, format: Literal["xy", "yx"] = "xy"
    ) -> Array:
        """Maps keypoints back to pixels of the stored image. It does not undo a flip's permutation.

        Args:
            keypoints: `[B, n, P, 2]`, in the units and order of `self.keypoints`.
            format: The order of the result.

        Returns:
            `[B, n, P, 2]` float32.

        Raises:
            ConfigError: If `keypoints` has another shape, or `format` is unknown.
        """
        checked("format", format, Literal["xy", "yx"])
        keypoints = with_shape(self, "keypoints", keypoints, "n", "P", 2)
        points = points_to_format(floats(keypoints), self.box_format)
        stored = self._map_to_stored(points * self._box_unit[..., None, :2])
        return stored if format == "yx" else jnp.flip(stored, -1)

    def masks_to_original(
        self, masks: ArrayLike, boxes: ArrayLike | None = None
    ) -> list[np.ndarray]:
        """Pastes masks into the stored images, on the host, since those differ in size.

        On a pod, call it on a batch of this host's rows.

        Args:
            masks: `[B, n, h, w]` of any `h` and `w`: booleans, or scores to be interpolated.
            boxes: `[B, n, 4]` as for `to_original`, if each mask covers its box. Otherwise each
                covers the padded image.

        Returns:
            For each row an array `[n, *original_shape]`, of booleans or float32.

        Raises:
            ConfigError: If a shape is wrong, or if the pipeline's masks cover their boxes and
                `boxes` is not given.
        """
        values = np.asarray(with_shape(self, "masks", masks, "n", "h", "w"))
        if boxes is not None:
            corners = with_shape(self, "boxes", boxes, values.shape[-3], 4)
            windows = np.asarray(self._in_pixels(corners))
        elif self._masks_in_boxes:
            raise ConfigError("The pipeline's masks are relative to their boxes: pass `boxes` too.")
        else:
            windows = np.broadcast_to([0, 0, *self.image.shape[-3:-1]], (*values.shape[:-2], 4))
        to_stored, shapes = np.asarray(self._to_stored), np.asarray(self.original_shape)
        return [
            paste_masks(values[row], windows[row], to_stored[row], shapes[row])
            for row in np.ndindex(self.example_mask.shape)
        ]

    def as_tfod(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns `(features, labels)` under the names and in the conventions of TFOD.

        `features["hash"]`, which tells images apart, is the record index. Keypoints that are not
        visible are NaN, and masks have the image's type.

        Raises:
            ConfigError: If the number of classes, which TFOD's one-hot classes need, is unknown.
        """
        to_padded = jnp.ones_like(self._unit("padded"))
        if self.box_units != "padded":
            to_padded = self._unit(self.box_units) / self._unit("padded")
        return tfod_tensors(self, to_padded)

    def _unit(self, units: BoxUnits) -> Array:
        return unit_in_pixels(units, self.image.shape[-3:-1], self.true_shape)

    @property
    def _box_unit(self) -> Array:
        unit = self._unit(self.box_units)
        if self._box_scale is None:
            return unit
        return unit / jnp.concatenate([self._box_scale] * 2, -1)[..., None, :]

    def _in_pixels(self, boxes: Array) -> Array:
        return from_format(floats(boxes), self.box_format) * self._box_unit

    def _stored_corners(self, boxes: ArrayLike) -> Float[Array, "*B n 4 2"]:
        pixels = self._in_pixels(with_shape(self, "boxes", boxes, "n", 4))
        return self._map_to_stored(pixels[..., CORNERS])

    def _around_stored(self, corners: Float[Array, "*B n 4 2"]) -> Float[Array, "*B n 4"]:
        """Returns the boxes, in the batch's convention, around corners in the stored image."""
        to_stored = self._to_stored[..., None, None, :, :]
        a, b, c, d = (to_stored[..., row, column] for row, column in np.ndindex(2, 2))
        y, x = (corners[..., row] - to_stored[..., row, 2] for row in (0, 1))
        determinant = jnp.where(a * d == b * c, jnp.inf, a * d - b * c)
        pixels = jnp.stack([d * y - b * x, a * x - c * y], -1) / determinant[..., None]
        return to_format(bounds_of(pixels) / self._box_unit, self.box_format)

    def _map_to_stored(self, points: Float[Array, "*B n P 2"]) -> Float[Array, "*B n P 2"]:
        # Products and sums, since a TPU would round a matrix product to bfloat16.
        by_y, by_x, shift = (self._to_stored[..., None, None, :, column] for column in range(3))
        return points[..., :1] * by_y + points[..., 1:] * by_x + shift


def with_shape(batch: Batch, name: str, values: Any, *axes: int | str) -> Any:
    """Returns `values` if its shape is `[*B, *axes]`, where a named axis has any length."""
    expected = (*batch.example_mask.shape, *axes)
    wanted = f"{name} must have shape [{', '.join(map(str, expected))}]"
    try:
        values = values if isinstance(values, jax.Array) else np.asarray(values)
    except ValueError:
        raise ConfigError(f"{wanted}, but its rows differ in length. Pad them.") from None
    pairs = zip(expected, values.shape, strict=False)
    if values.ndim != len(expected) or any(isinstance(a, int) and a != b for a, b in pairs):
        raise ConfigError(f"{wanted}, but has {list(values.shape)}.")
    return values


def in_fractions(batch: Batch, boxes: ArrayLike) -> Array:
    """Converts boxes `[B, n, 4]` in a batch's convention to `yxyx` fractions of its image."""
    corners = from_format(floats(with_shape(batch, "boxes", boxes, "n", 4)), batch.box_format)
    return corners * (batch._box_unit / batch._unit("padded"))


def from_fractions(batch: Batch, boxes: Float[Array, "*B n 4"]) -> Float[Array, "*B n 4"]:
    """Inverts `in_fractions`."""
    return to_format(boxes * (batch._unit("padded") / batch._box_unit), batch.box_format)


def picture_window(batch: Batch) -> Int[Array, "*B 2 2"]:
    """Returns the top left and the bottom right corner of the picture within the padding."""
    if batch._window is not None:
        return batch._window
    return jnp.stack([jnp.zeros_like(batch.true_shape), batch.true_shape], -2)


def points_in_fractions(batch: Batch, points: ArrayLike) -> Array:
    """Converts points `[B, n, P, 2]` in a batch's convention to `(y, x)` fractions of its image."""
    scale = (batch._box_unit / batch._unit("padded"))[..., None, :2]
    return points_to_format(floats(points), batch.box_format) * scale


def in_whole_images(batch: Batch, places: Int[np.ndarray, "records 4"]) -> Batch:
    """Refers a batch to the images that its records were cut from.

    `places` has each record's top and left there, and that image's height and width, or zeros.
    """
    own = jnp.take(places, batch.record_index, 0, mode="clip")
    is_cut = batch.example_mask[..., None] & (own[..., 2:] > 0)
    starts = floats(jnp.where(is_cut, own[..., :2], 0))
    return dataclasses.replace(
        batch,
        _to_stored=jnp.asarray(batch._to_stored).at[..., 2].add(starts),
        original_shape=jnp.where(is_cut, own[..., 2:], batch.original_shape),
        views={name: in_whole_images(view, places) for name, view in batch.views.items()},
    )
