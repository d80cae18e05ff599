"""What the host half hands to the device half."""

from typing import Any

from flax import struct


@struct.dataclass
class Objects:
    """Per-object arrays, with a fixed number of slots, that are kept and dropped together."""

    boxes: Any
    labels: Any
    valid: Any
    weights: Any
    is_crowd: Any
    difficult: Any
    group_of: Any
    area: Any
    extras: dict[str, Any]
    has_mask: Any = None
    mask_weights: Any = None
    keypoints: Any = None
    keypoint_visibility: Any = None
    scores: Any = None


@struct.dataclass
class RawBatch:
    """Decoded rows before augmentation: a pytree for `Pipeline.transform`.

    Only the attributes listed here are public.

    Attributes:
        image: `[B, H, W, 3]` uint8. Each image lies in the top left of its canvas.
        true_shape: `[B, 2]`, the part of the canvas that the image covers.
        original_shape: `[B, 2]`, the stored size; larger than `true_shape` if it was shrunk.
        record_index: `[B]`, as in `Batch`.
        example_mask: `[B]`, as in `Batch`.
    """

    image: Any
    true_shape: Any
    original_shape: Any
    record_index: Any
    example_mask: Any
    objects: Objects
    image_extras: dict[str, Any]
    num_truncated: Any
    key: Any
    # [B, slots / 8, H, W] uint8, on the image's canvas. Slot k is bit k % 8 of plane k // 8.
    masks: Any = None
    additional_channels: Any = None
    # K-hot, under the names of their fields in Batch.
    image_classes: dict[str, Any] = struct.field(default_factory=dict)
    # For each need of the ops: a batch of partners, or whether each row is in a window.
    inputs: tuple[Any, ...] = ()
