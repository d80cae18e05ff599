"""The decoded batch that the host hands to the device."""

from typing import Any

from flax import struct

# By field name, arrays with a fixed number of slots, which are kept and dropped together.
Objects = dict[str, Any]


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
    num_truncated: Any
    key: Any
    # The fields of the table: those per object, those per image, and those on the image's canvas.
    objects: Objects
    per_image: dict[str, Any]
    planes: dict[str, Any]
    # For each host input of the ops: a batch of partners, or whether each row is in a window.
    inputs: tuple[Any, ...] = ()
