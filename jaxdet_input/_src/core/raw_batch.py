"""The decoded batch that the host hands to the device."""

import dataclasses
from typing import Any, NamedTuple

from flax import struct

# By field name, arrays with a fixed number of slots, which are kept and dropped together.
Objects = dict[str, Any]

TILE = 32  # The side of a square of `MaskTiles`, in pixels.
TILE_BYTES = TILE * TILE // 8


class MaskTiles(NamedTuple):
    """Masks as they are sent: cut into squares, each distinct one sent once."""

    index: Any  # `[B, slots, H / TILE, W / TILE]`, which of `tiles` lies at each place.
    tiles: Any  # `[B, n, TILE_BYTES]`. A byte is a column of eight pixels. The first is empty.
    halvings: Any  # `[B]`, how often the resolution was halved for the tiles to fit. Usually 0.


@dataclasses.dataclass(frozen=True)
class Variant:
    """What the host decided for a whole batch. The device program is compiled once for each."""

    canvas: tuple[int, int]  # With `slots`, the size that a row had before it was cut to be sent.
    slots: int
    shape: tuple[int, int] | None = None  # The bucket's, in place of the resizer's.
    resizer: int = 0  # Which of a `MultiScale`'s.


@struct.dataclass
class RawBatch:
    """Decoded rows before augmentation: a pytree for `Pipeline.transform`.

    Only the attributes listed here are public.

    Attributes:
        image: `[B, H, W, 3]` uint8, or with `pixel_range` uint16. Each image, or the window of it
            that the row's crop needs, lies in the top left of its canvas. With buckets, `H` and `W`
            may differ between the shapes.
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
    # For each host input of the ops: a batch of partners, or None if no row needs one; or whether
    # each row is in a window, as a `Side` if that is the same for all.
    inputs: tuple[Any, ...] = ()
    # These two are set once the batch is packed to be sent, and `planes` then has no masks.
    mask_tiles: MaskTiles | None = None
    variant: Variant | None = struct.field(pytree_node=False, default=None)
    # `[B, 2, 2]`, the top left and the size of the part of the stored image that is on the canvas.
    # None if that is always the whole.
    window: Any = None
    # The level of `image` and of the additional channels that stands for 255.
    white: int = struct.field(pytree_node=False, default=255)
