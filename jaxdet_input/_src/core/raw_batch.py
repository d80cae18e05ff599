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
    """A batch of decoded images before augmentation, as a pytree for `Pipeline.transform`.

    `Pipeline.host_batches` yields raw batches of NumPy arrays, and `Pipeline.iterate` with
    `transform=False` yields sharded ones. They hold the annotations too, but only the attributes
    listed here are public.

    **The canvas.** The host decodes each image into the top left of a *canvas*, an array of one
    fixed size, which is what it sends to the devices. A larger image is shrunk on each axis only as
    far as needed, and counted in `shrunk_images`. On a canvas of 1024 x 1024, a strip that is 9000
    pixels wide and 40 high becomes 1024 wide and stays 40 high. Where a crop would lose detail that
    way, the canvas may hold only the part of the image that the crop needs. Boxes and random draws
    do not depend on the canvas.

    **The canvas's size.** The pipeline's `canvas` argument sets it. The default holds each of 64
    sampled images, once that is shrunk to a longer side of 1024 or of what the ops and the resizer
    can use, whichever is more. The shorter side keeps up to 512 pixels, or as many as an
    `ops.FixedShapeResizer` gives it. Unless the sample is the whole dataset, there is also room for
    the output's size, up to 512.

    **JPEGs** are shrunk inside the decoder, in steps of an eighth, and stay at such a size if that
    fills 15/16 of the canvas. On a default canvas only the longer side must fill it so far, and 70%
    will do if the canvas is large only for the sake of small crops.

    **Crowded records.** A few records may need thousands of slots for their objects, because you
    raised `max_boxes` or `max_input_boxes` for them, or because the sample holds one. If those
    slots would double the bytes of every image, the pipeline counts the objects of all records, in
    the way that `Buckets` reads their sizes. Only the batches that hold a crowded record are then
    sent with room for it, to a program of their own. The devices still work on all slots in every
    batch. All batches are sent with all slots if the objects cannot be counted ahead: with
    `host_ops` or `expand_labels_hierarchy`, or if the source draws or is read in sequence.

    Attributes:
        image: `[B, H, W, 3]` uint8, or uint16 with `pixel_range`. The canvases. With `Buckets`, `H`
            and `W` may differ from batch to batch.
        true_shape: `[B, 2]` int32. The height and width of the part of the canvas that the image
            covers.
        original_shape: `[B, 2]` int32. The image's size in the dataset, which is larger than
            `true_shape` if it was shrunk.
        record_index: `[B]` int32. The record's index in the source, or -1 in a padding row.
        example_mask: `[B]` bool. False for skipped records and padding rows.

    Examples:
        >>> pipeline = jdi.Pipeline.from_config("demo/shapes.yaml", canvas=(256, 256))
        >>> with pipeline.host_batches() as batches:
        ...     raw = next(batches)
        >>> raw.image.shape, raw.image.dtype.name
        ((16, 256, 256, 3), 'uint8')
        >>> height, width = raw.true_shape[0]
        >>> example = pipeline.source[int(raw.record_index[0])]
        >>> np.array_equal(raw.image[0, :height, :width], jdi.decode_image(example.image))
        True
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
