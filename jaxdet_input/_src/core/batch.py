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
    """A batch of images with their objects, as a pytree of JAX arrays.

    A batch has `B` *rows*, one for each image, and each row has `M = max_boxes` *slots* for
    objects. The objects come first, in their stored order, and `valid` tells which slots hold one.
    Empty slots hold zeros, and the label -1. `H`, `W` and `C` are the image's height, width and
    channels, and `K` is the number of classes. Microbatches and the pmap layout split `B` into
    several leading axes. The *stored image* is the image as it is in the dataset.

    An optional field is None unless the argument of `Pipeline` that is named below asks for it.
    Until then it costs nothing, and a fault in its data is no error. Every field of an object
    follows that object through all ops, and is dropped with it.

    Attributes: Images and objects
        image: `[B, H, W, C]`, of the pipeline's `dtype`. The augmented, resized and normalised
            pixels: RGB, or grey if an op or the resizer says so, and then any additional channels.
            Without `normalize` they run from 0 to 255.
        boxes: `[B, M, 4]` float32, in `box_format` and `box_units`. By default they are
            `(ymin, xmin, ymax, xmax)`, in fractions of the padded image.
        labels: `[B, M]` int32. The class, from 0. The source's `LabelMap` names it.
        valid: `[B, M]` bool. Whether a slot holds an object. It is the one mask for all the fields
            of objects.
        weights: `[B, M]` float32. As stored, or else 1.
        is_crowd: `[B, M]` bool. As stored, or else false.
        difficult: `[B, M]` bool. As stored, or else false.
        group_of: `[B, M]` bool. As stored, or else false.
        area: `[B, M]` float32. The object's area in pixels of the stored image: as stored, or else
            that of its box.

    Attributes: About each row
        example_mask: `[B]` bool. False for skipped records, and for the rows that pad a last batch.
        record_index: `[B]` int32. The record's index in the source, or -1 in a padding row.
        true_shape: `[B, 2]` int32. The height and width of the part of `image` that the resizer did
            not pad. After `ops.LetterboxResizer`, which pads all sides, it is the whole image, and
            only `Batch.pixel_mask` tells the padding.
        original_shape: `[B, 2]` int32. The height and width of the stored image.
        num_truncated: `[B]` int32. How many objects were lost to `max_boxes` or `max_input_boxes`.
        key: `[B, 2]` uint32. Threefry key data for your own draws, which follows from the seed and
            the example's place in the stream. `jax.random.wrap_key_data(batch.key)` makes keys of
            it.

    Attributes: Classes
        classes: `[B, M, K]` float32. One-hot with `one_hot`, the stored scores with
            `use_multiclass_scores`, and k-hot with `merge_multiple_boxes`.
        image_classes: `[B, K]` float32, k-hot, with `image_labels`. The classes that the image was
            checked for.
        verified_neg_classes: `[B, K]` float32, k-hot, with `image_labels`. The classes that are
            known to be absent.
        not_exhaustive_classes: `[B, K]` float32, k-hot, with `image_labels`. The classes of which
            some objects may have no box.

    Attributes: Masks, maps and rotated boxes
        masks: `[B, M, h, w]` bool, with `masks`. Each covers the padded image or its object's box,
            as `Masks` says.
        mask_weights: `[B, M]` float32, with `masks`. As stored, or else 1. It is 0 for an object
            that has no mask.
        segmentation: `[B, H, W]` int32, with `segmentation`. Each pixel's zero-based class, or -1
            where it is ignored and in all padding. See the note on segmentation maps.
        rotated_boxes: `[B, M, 5]` float32, with `rotated_boxes`. `(cx, cy, w, h, angle)` in pixels
            of `image`, whatever `box_units` says. `w >= h`, and the angle is from -π/2 to below
            π/2, clockwise on the screen. A square has the angle nearest to 0. See the note on
            rotated boxes.

    Attributes: Keypoints and DensePose
        keypoints: `[B, M, P, 2]` float32, with `keypoints`. They are in the boxes' units, as
            `(y, x)` if `box_format` is `"yxyx"` and otherwise as `(x, y)`. Those that are not
            visible are zeros.
        keypoint_visibility: `[B, M, P]` bool. Whether a keypoint is labelled, occluded or not, and
            was not cropped away.
        keypoint_weights: `[B, M, P]` float32. The visibility times the `weights` of `Keypoints`.
        keypoint_depths: `[B, M, P]` float32, with `keypoint_depths`. As stored, or 0 where not
            known. A flip swaps them with their keypoints, and no resize scales them.
        keypoint_depth_weights: `[B, M, P]` float32. The weights of those depths.
        dense_pose_points: `[B, M, D, 2]` float32, with `dense_pose`. Places in the image, in the
            units and order of keypoints. `D` is the `max_points` of `DensePose`.
        dense_pose_visibility: `[B, M, D]` bool. Whether a point exists, and was not cropped away.
        dense_pose_parts: `[B, M, D]` int32. Each point's part of the body, from 0 to 23.
        dense_pose_vu: `[B, M, D, 2]` float32. Each point's place on that part, as `(v, u)`.

    Attributes: Other optional fields
        extras: A dict of your own fields, which `extras` declares: `[B, M, ...]` for those of
            objects, and `[B, ...]` for those of images.
        targets: What the pipeline's `targets` function returned, with `B` as each array's first
            axis.
        views: A dict with a `Batch` of the same rows for each of the pipeline's `views`. Each has
            its own objects in its own slots, since its ops may drop some, and its own `targets`,
            but no `original_image`.
        track_ids: `[B, M]` int32, with `track_ids`. As stored, or -1 for an object without one and
            in empty slots.
        context_features: `[B, count, length]`, of the image's type, with `context_features`. As
            stored, and then zeros.
        num_context_features: `[B]` int32. How many of those features are in use.
        original_image: `[B, H0, W0, 3]` uint8, with `retain_original_image`. The stored image after
            the resizer alone. It has one channel if the resizer makes it grey.
        original_additional_channels: `[B, H0, W0, A]` uint8. The `A` additional channels of
            `original_image`.

    Attributes: Static fields, which are not arrays
        box_format: The pipeline's `box_format`.
        box_units: The pipeline's `box_units`.
        num_classes: `K`, or None if it is not known.

    Note: Segmentation maps
        In panoptic data, the things are also objects with `masks`, and the map has the classes of
        both things and stuff. Faulty maps are treated as follows.

        - A map of another size than its image is resized, if it has the same proportions.
        - In an image without a map, all pixels are ignored. It is an error if none of 1,024 sampled
          images has a map.
        - The pixels of a panoptic segment whose category is not listed are ignored.
        - A record is bad if its map has other proportions than its image, is a JPEG or a missing
          file, or holds a label beyond `num_classes`, a segment id that `segments_info` lacks or a
          colour of no class.

    Note: Rotated boxes
        Each object has a rotated box beside its upright one. The reference of ops says how the two
        follow crops and warps.

        - `boxes` holds the upright box around the corners, cut to the picture, so it does not grow
          when the picture is turned several times. Anchors, heatmaps and `evaluation.CocoEvaluator`
          use these upright boxes.
        - An object without a rotated box starts with its upright one.

    Examples:
        >>> batch = jdi.Pipeline.from_config("demo/shapes.yaml").batch_at(0)
        >>> batch.image.shape, batch.boxes.shape, batch.labels.shape, batch.masks
        ((16, 192, 192, 3), (16, 8, 4), (16, 8), None)
        >>> batch.labels[0].tolist()
        [1, 1, 0, 1, -1, -1, -1, -1]
        >>> batch.valid[0].tolist()
        [True, True, True, True, False, False, False, False]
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
        """A mask `[B, H, W]` that is true for the picture and false for the resizer's padding.

        DETR's padding mask is the opposite.
        """
        leading = tuple(range(self.example_mask.ndim))
        start, stop = jnp.unstack(picture_window(self), axis=-2)

        def along(axis: int) -> Array:
            pixels = jnp.arange(self.image.shape[axis - 3], dtype=jnp.int32)
            pixels = jnp.expand_dims(pixels, leading)
            return (start[..., axis, None] <= pixels) & (pixels < stop[..., axis, None])

        return along(0)[..., :, None] & along(1)[..., None, :]

    def to_original(self, boxes: ArrayLike, *, format: BoxFormat = "xyxy") -> Array:
        """Maps boxes back to pixels of the stored image, undoing every op. It does not clip.

        After `ops.Mosaic`, `ops.MixUp` or `ops.CopyPaste`, the stored image is that of the row's
        own record, and not one of the further images.

        Args:
            boxes: `[B, n, 4]`, such as your model's predictions, in the batch's `box_format` and
                `box_units`.
            format: The format of the result: `"xyxy"`, `"yxyx"`, `"cxcywh"`, or `"xywh"` as in
                COCO's results.

        Returns:
            `[B, n, 4]` float32: the upright box around each box's mapped corners.

        Raises:
            ConfigError: If `boxes` has another shape, or `format` is unknown.

        Examples:
            >>> server = jdi.Pipeline.from_config("demo/shapes.yaml", "eval", source=None)
            >>> batch = server.apply(np.zeros((480, 640, 3), np.uint8))
            >>> left_half = [[[0.0, 0.0, 1.0, 0.5]]]
            >>> batch.to_original(left_half, format="xywh").round().tolist()
            [[[0.0, 0.0, 320.0, 480.0]]]
        """
        checked("format", format, BoxFormat)
        return to_format(bounds_of(self._stored_corners(boxes)), format)

    def from_original(self, boxes: ArrayLike, *, format: BoxFormat = "xyxy") -> Array:
        """Maps boxes from pixels of the stored image into this batch.

        It is the inverse of `Batch.to_original`. It does not clip, so drop the boxes that a crop
        has left outside.

        Args:
            boxes: `[B, n, 4]`, in pixels of the stored image.
            format: The format of `boxes`: `"xyxy"`, `"yxyx"`, `"xywh"` or `"cxcywh"`.

        Returns:
            `[B, n, 4]` float32, in the batch's `box_format` and `box_units`: the upright box around
            each box's mapped corners.

        Raises:
            ConfigError: If `boxes` has another shape, or `format` is unknown.
        """
        checked("format", format, BoxFormat)
        stored = from_format(floats(with_shape(self, "boxes", boxes, "n", 4)), format)
        return self._around_stored(stored[..., CORNERS])

    def from_view(self, view: "Batch", boxes: ArrayLike) -> Array:
        """Maps boxes from another view of the same rows into this one.

        Use it to carry a teacher's predictions from a weak view to a strong one. It does not clip,
        so drop the boxes that a crop has left outside.

        The result equals `from_original(view.to_original(boxes))` unless `view` is rotated or
        sheared. Those two calls then widen each box twice, even if both views are rotated alike. If
        boxes on the further images of `ops.Mosaic`, `ops.MixUp` or `ops.CopyPaste` must move too,
        put that op into `augment`, where all views share it.

        Args:
            view: The batch that `boxes` refer to: the main batch, or one of its `views`.
            boxes: `[B, n, 4]`, in that view's `box_format` and `box_units`.

        Returns:
            `[B, n, 4]` float32, in this batch's `box_format` and `box_units`: the upright box
            around each box's mapped corners.

        Raises:
            ConfigError: If `view` is no `Batch`, or it or `boxes` has another number of rows.

        Examples:
            >>> pipeline = jdi.Pipeline(
            ...     jdi.open_source("demo/shapes.tfrecord-*"),
            ...     batch_size=8,
            ...     augment=[ops.RandomHorizontalFlip()],
            ...     views={"strong": [ops.RandomVerticalFlip()]},
            ...     resize=ops.FixedShapeResizer(64, 64),
            ... )
            >>> weak = pipeline.batch_at(0)
            >>> strong = weak.views["strong"]
            >>> moved = strong.from_view(weak, weak.boxes)  # Or your teacher's predictions.
            >>> np.allclose(moved[:, 0], strong.boxes[:, 0], atol=1e-5)
            True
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
            rotated_boxes: `[B, n, 5]`, as in `Batch.rotated_boxes`, but with any sides and angle.
            format: `"cxcywha"` for five numbers again, or `"corners"` for the `(x, y)` pairs that
                DOTA's evaluation takes. After an uneven resize the corners form no rectangle, and
                `"cxcywha"` gives the nearest one.

        Returns:
            `[B, n, 5]` float32, or `[B, n, 4, 2]` for corners.

        Raises:
            ConfigError: If `rotated_boxes` has another shape, or `format` is unknown.

        Examples:
            >>> corners = [[0.4, 0.2], [0.4, 0.8], [0.6, 0.8], [0.6, 0.2]]  # (y, x), in fractions
            >>> image = np.zeros((100, 100, 3), np.uint8)
            >>> batch = jdi.Pipeline(
            ...     [jdi.Example(image, labels=[0], rotated_boxes=[corners])],
            ...     batch_size=8,
            ...     augment=[ops.RandomRotation(min_degrees=30, max_degrees=30)],
            ...     resize=ops.FixedShapeResizer(200, 200),
            ...     rotated_boxes=True,
            ... ).batch_at(0)
            >>> [round(value, 2) for value in batch.rotated_boxes[0, 0].tolist()]
            [100.0, 100.0, 120.0, 40.0, 0.52]
            >>> stored = batch.rotated_boxes_to_original(batch.rotated_boxes)
            >>> [round(value) for value in stored[0, 0].tolist()]
            [50, 50, 60, 20, 0]
        """
        checked("format", format, Literal["cxcywha", "corners"])
        rectangles = floats(with_shape(self, "rotated_boxes", rotated_boxes, "n", 5))
        stored = self._map_to_stored(corners_of(rectangles))
        return jnp.flip(stored, -1) if format == "corners" else nearest_rectangles(stored)

    def keypoints_to_original(
        self, keypoints: ArrayLike, *, format: Literal["xy", "yx"] = "xy"
    ) -> Array:
        """Maps keypoints back to pixels of the stored image.

        It does not undo a flip's swap of left and right keypoints.

        Args:
            keypoints: `[B, n, P, 2]`, in the units and order of `Batch.keypoints`.
            format: The order of the result's coordinates, `"xy"` or `"yx"`.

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
        """Pastes predicted masks or scores into the stored images.

        It runs on the host and not under `jax.jit`, since the stored images differ in size. On a
        pod, call it on a batch of this host's rows. `Masks` has an example.

        Args:
            masks: `[B, n, h, w]`, with any `h` and `w`: booleans, or scores to be interpolated.
            boxes: `[B, n, 4]` as for `Batch.to_original`, if each mask covers its box. Without
                them, each mask covers the padded image.

        Returns:
            A list with a NumPy array `[n, height, width]` for each row, in the size of its stored
            image, of booleans or float32.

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
        """Returns the batch under the names and in the conventions of TFOD's input functions.

        Boxes are `(ymin, xmin, ymax, xmax)` in fractions of the padded image, whatever the batch's
        convention. Classes are one-hot, keypoints that are not visible are NaN, and masks have the
        image's type. `features["hash"]`, which tells images apart, is the record index.

        Returns:
            The dicts `(features, labels)`. Optional fields are there only if the batch has them.

        Raises:
            ConfigError: If the number of classes, which the one-hot classes need, is unknown.

        Examples:
            >>> batch = jdi.Pipeline.from_config("demo/shapes.yaml").batch_at(0)
            >>> features, labels = batch.as_tfod()
            >>> sorted(features)
            ['hash', 'image', 'original_image_spatial_shape', 'true_image_shape']
            >>> labels["groundtruth_classes"].shape
            (16, 8, 3)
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
