"""Restores a row that the host packed to be sent, as `host/packing.py` describes."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdet_input._src.core.raw_batch import TILE, MaskTiles, RawBatch
from jaxdet_input._src.scene import cpu
from jaxdet_input._src.scene.masks import Planes, planes_by_tables


def unpack_row(row: RawBatch) -> RawBatch:
    """Returns a row and its partners with their whole canvas, all their slots and plain masks.

    The ops then see the same shapes in every batch, so a row does not depend on its neighbours.
    """
    own = _unpacked(dataclasses.replace(row, inputs=()))
    # Only dead code reads a partner that was not sent, so any row may stand in for it.
    inputs = (
        own if each is None else _unpacked(each) if isinstance(each, RawBatch) else each
        for each in row.inputs
    )
    return dataclasses.replace(own, inputs=tuple(inputs))


def _unpacked(row: RawBatch) -> RawBatch:
    if (variant := row.variant) is None:
        return row
    planes = {name: _padded(plane, *variant.canvas) for name, plane in row.planes.items()}
    if row.mask_tiles:
        planes["masks"] = _planes(row.mask_tiles, -(-variant.slots // 8), variant.canvas)
    return dataclasses.replace(
        row,
        image=_padded(row.image, *variant.canvas),
        objects={name: _padded(values, variant.slots) for name, values in row.objects.items()},
        planes=planes,
        mask_tiles=None,
        variant=None,
    )


def _padded(array: Any, *leading: int) -> Any:
    """Pads the first axes with zeros to these lengths."""
    room = [(0, length - own) for length, own in zip(leading, array.shape, strict=False)]
    if not any(after for _, after in room):
        return array
    return jnp.pad(array, room + [(0, 0)] * (array.ndim - len(room)))


def _planes(packed: MaskTiles, count: int, canvas: tuple[int, int]) -> Planes:
    _, down, across = packed.index.shape

    def assemble(index: Array, tiles: Array, halvings: Array) -> Planes:
        found = jnp.take(tiles, index.astype(jnp.int32), 0, mode="clip")
        found = found.reshape(-1, 8, down, across, TILE // 8, TILE).swapaxes(3, 4)
        found = found.reshape(-1, 8, down * TILE // 8, 1, across * TILE)
        row = jnp.arange(8, dtype=jnp.uint8)[None, None, :, None]
        bits = [(found[:, mask] >> row & 1) << mask for mask in range(8)]
        planes = functools.reduce(jnp.bitwise_or, bits)
        planes = planes.reshape(-1, down * TILE, across * TILE)[:, : canvas[0], : canvas[1]]
        rows, columns = (jnp.arange(length, dtype=jnp.int32) >> halvings for length in canvas)
        return jax.lax.cond(
            halvings > 0, lambda: planes_by_tables(planes, rows, columns), lambda: planes
        )

    by_plane = _padded(packed.index, 8 * count).reshape(count, 8, down * across)
    return cpu.map_used_planes(assemble, by_plane, packed.tiles, packed.halvings)
