"""What the trainer receives."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxdet_input._src.arguments import checked
from jaxdet_input._src.boxes import BoxFormat, BoxUnits, from_format, to_format, unit_in_pixels
from jaxdet_input._src.errors import ConfigError


@struct.dataclass
class Batch:
    """A pytree of `B` rows with `M = max_boxes` object slots each.

    Live objects come first, in their stored order. Empty slots hold zeros, and the label -1.
    A field that was not asked for is None. Microbatches and the pmap layout split `B` into
    several leading axes.

    Attributes:
        image: The augmented, resized and normalised pixels.
        boxes: In the pipeline's `box_format` and `box_units`.
        labels: Zero-based.
        valid: The one mask for every per-object field.
        classes: One-hot labels, with `one_hot=True`.
        area: Each object's area in the stored image, in pixels.
        true_shape: The part of `image` that the resizer did not pad.
        original_shape: The size of the stored image.
        record_index: The index in the source; -1 in padding rows.
        example_mask: False for padding rows and skipped records.
        num_truncated: Objects lost to `max_boxes` or `max_input_boxes`.
        key: Threefry key data for the trainer's own draws, which follows from the position.
        extras: The user's own fields.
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
    masks: Array | None = None
    keypoints: Array | None = None
    keypoint_visibility: Array | None = None
    box_format: BoxFormat = struct.field(pytree_node=False, default="yxyx")
    box_units: BoxUnits = struct.field(pytree_node=False, default="padded")
    num_classes: int | None = struct.field(pytree_node=False, default=None)

    def to_original(self, boxes: ArrayLike, *, format: BoxFormat = "xyxy") -> Array:
        """Maps boxes back to pixels of the stored image, undoing every op. It does not clip.

        Args:
            boxes: `[B, n, 4]`, in the pipeline's `box_format` and `box_units`.
            format: The format of the result. COCO's evaluator wants `"xywh"`.
        """
        checked("format", format, BoxFormat)
        boxes = jnp.asarray(boxes, jnp.float32)
        rows = self.example_mask.shape
        if boxes.shape[:-2] != rows or boxes.ndim < 2 or boxes.shape[-1] != 4:
            expected = ", ".join(map(str, (*rows, "n", 4)))
            raise ConfigError(f"boxes must have shape [{expected}], but has {list(boxes.shape)}.")
        pixels = from_format(boxes, self.box_format) * self._unit(self.box_units)
        # Products and sums, since a TPU would round a matrix product to bfloat16.
        by_y, by_x, shift = (self._to_stored[..., None, :, column] for column in range(3))
        corners = jnp.stack(
            [
                pixels[..., y, None] * by_y + pixels[..., x, None] * by_x + shift
                for y in (0, 2)
                for x in (1, 3)
            ]
        )
        return to_format(jnp.concatenate([corners.min(0), corners.max(0)], -1), format)

    def as_tfod(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns `(features, labels)` under the names and in the conventions of TFOD.

        `features["hash"]`, which tells images apart, is the record index.
        """
        classes = self.classes
        if classes is None:
            if self.num_classes is None:
                raise ConfigError("TFOD's classes are one-hot: give the pipeline num_classes.")
            classes = jax.nn.one_hot(self.labels, self.num_classes, dtype=jnp.float32)
        boxes = from_format(self.boxes, self.box_format)
        if self.box_units != "padded":
            boxes = boxes * self._unit(self.box_units) / self._unit("padded")
        channels = jnp.full_like(self.true_shape[..., :1], self.image.shape[-1])
        features = {
            "image": self.image,
            "hash": self.record_index,
            "true_image_shape": jnp.concatenate([self.true_shape, channels], -1),
            "original_image_spatial_shape": self.original_shape,
        }
        labels = {
            "num_groundtruth_boxes": self.valid.sum(-1, dtype=jnp.int32),
            "groundtruth_boxes": boxes,
            "groundtruth_classes": classes,
            "groundtruth_confidences": classes,
            "groundtruth_weights": self.weights,
            "groundtruth_area": self.area,
            "groundtruth_is_crowd": self.is_crowd,
            "groundtruth_difficult": self.difficult.astype(jnp.int32),
            "groundtruth_group_of": self.group_of,
        }
        return features, labels

    def _unit(self, units: BoxUnits) -> Array:
        return unit_in_pixels(units, self.image.shape[-3:-1], self.true_shape)
