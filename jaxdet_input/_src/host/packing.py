"""Packs a batch to be sent, without what is empty. `device/unpack.py` restores it.

The canvas is cut to the bucket's, the slots to those that the batch's records need, and the masks
become tiles. Each of these sizes is the same on every host, so it is chosen before a row is read.

Packing changes only the transfer. The device pads each row back to the whole canvas and all slots,
since both affect what ops do, and a row must not depend on its batch's form.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from jaxdet_input._src.core.raw_batch import TILE, TILE_BYTES, MaskTiles, RawBatch, Variant
from jaxdet_input._src.host.mask_tiles import cut_into_tiles, halved
from jaxdet_input._src.host.memory import lazy_zeros
from jaxdet_input._src.io.bands import resized_bands
from jaxdet_input._src.io.images import Size, clear_around, size_on


class Room(NamedTuple):
    """What is sent for each row: so many object slots, and so many tiles of masks, or none."""

    slots: int
    tiles: int


class Form(NamedTuple):
    """All that decides the shapes of a packed batch, and the program that it needs."""

    variant: Variant
    canvas: Size
    room: Room
    # For each host input, None if it is sent. Otherwise whether a window holds in all rows, or
    # False for a partner that none needs.
    sides: tuple[bool | None, ...]


def blank_tiles(rows: int, room: Room, canvas: Size) -> MaskTiles | None:
    """Returns the tiles of rows without masks, or None if the pipeline has no masks at all."""
    if not room.tiles:
        return None
    grid = room.slots + -room.slots % 8, *(math.ceil(side / TILE) for side in canvas)
    index = lazy_zeros((rows, *grid), np.uint16 if room.tiles <= 2**16 else np.int32)
    tiles = lazy_zeros((rows, room.tiles, TILE_BYTES), np.uint8)
    return MaskTiles(index, tiles, np.zeros(rows, np.int32))


def used_planes(raw: RawBatch, row: int) -> np.ndarray:
    """Returns the planes of a row that hold an object, as far as tiles cover its image."""
    count = math.ceil(np.count_nonzero(raw.objects["valid"][row]) / 8)
    height, width = (side + -side % TILE for side in raw.true_shape[row].tolist())
    return raw.planes["masks"][row, :count, :height, :width]


def write_tiles(raw: RawBatch, packed: MaskTiles, row: int, most: int) -> bool:
    """Writes a row's masks as at most so many tiles. Returns whether they lost resolution."""
    if not len(planes := used_planes(raw, row)):
        return False
    while len((found := cut_into_tiles(planes))[1]) >= most:
        planes = halved(planes)
        packed.halvings[row] += 1
    index, tiles = found
    packed.index[row, *map(slice, index.shape)] = index
    packed.tiles[row, 1 : len(tiles) + 1] = tiles
    return bool(packed.halvings[row])


def fit_row(raw: RawBatch, row: int, canvas: Size, slots: int) -> None:
    """Makes a row fit what is sent of it. One that is as the tables say fits already."""
    valid = raw.objects["valid"][row]
    if slots < len(valid):
        raw.num_truncated[row] += np.count_nonzero(valid[slots:])
        valid[slots:] = False
    height, width = raw.true_shape[row].tolist()
    if height <= canvas[0] and width <= canvas[1]:
        return
    raw.true_shape[row] = size = size_on(canvas, (height, width))
    smooth = [raw.image[row]]
    if "additional_channels" in raw.planes:
        smooth.append(raw.planes["additional_channels"][row])
    layers = [(each, Image.Resampling.BILINEAR) for each in smooth]
    if "masks" in raw.planes:
        planes = raw.planes["masks"][row, : math.ceil(np.count_nonzero(valid) / 8)]
        layers += [(plane[..., None], Image.Resampling.NEAREST) for plane in planes]
    if "segmentation" in raw.planes:
        layers.append((raw.planes["segmentation"][row, ..., None], Image.Resampling.NEAREST))
    for layer, method in layers:
        layer[: size[0], : size[1]] = resized_bands(layer[:height, :width], size, method)
        clear_around(layer, size)


def pack_blocks(raw: RawBatch, tiles: MaskTiles | None, form: Form) -> RawBatch:
    """Packs what a batch's own rows and their partners have alike. No array is copied."""
    return dataclasses.replace(
        raw,
        objects={name: values[:, : form.room.slots] for name, values in raw.objects.items()},
        planes={name: plane for name, plane in raw.planes.items() if name != "masks"},
        mask_tiles=tiles,
        variant=form.variant,
    )


def cut_canvas(raw: RawBatch, canvas: Size) -> RawBatch:
    """Cuts the canvas of a batch's own rows. Partners may be of any size, so they keep theirs."""
    part = np.s_[:, : canvas[0], : canvas[1]]
    planes = {name: plane[part] for name, plane in raw.planes.items()}
    return dataclasses.replace(raw, image=raw.image[part], planes=planes)
