"""Reads bit-packed masks through the picture's view."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, UInt8

from jaxdet_input._src.scene import cpu
from jaxdet_input._src.scene.view import MARGIN, View

Planes = UInt8[Array, "planes height width"]
# For one axis, pixels of the canvas; -1 where there is no picture.
Lookup = Int[Array, "n length"]
Region = Bool[Array, "height width"]


def render_planes(planes: Planes, view: View, size: Array, rows: Array, columns: Array) -> Planes:
    """Reads the planes at these rows and columns of a picture of `size`."""
    rounding = view.sampling.align != "first" or view.sampling.round_masks
    tables = [lookup(view, size, *pair, rounding=rounding) for pair in enumerate((rows, columns))]
    return cpu.map_used_planes(planes_by_tables, planes, *cpu.materialize(tables))


def render_whole(planes: Planes, view: View, size: Array, shape: tuple[int, int]) -> Planes:
    """Reads a picture of `size` into the top left of planes of this shape."""
    rows, columns = (jnp.arange(length, dtype=jnp.float32) for length in shape)
    return render_planes(planes, view, size, rows, columns)


def crop_planes(
    planes: Planes,
    view: View,
    size: Array,
    slots: Int[Array, " n"],
    boxes: Float[Array, "n 4"],
    shape: tuple[int, int],
) -> UInt8[Array, "n height width"]:
    """Reads each slot's plane on a grid over its box, straight from the canvas."""

    def along(axis: int) -> Lookup:
        cells = (jnp.arange(shape[axis], dtype=jnp.float32)[None] + 0.5) / shape[axis]
        start, stop = boxes[:, axis, None], boxes[:, axis + 2, None]
        pixels = (start + cells * (stop - start)) * size[axis] - 0.5
        # TFOD's sampling shifts the picture against its boxes, which a crop must not show.
        lag = view.lag(axis) / view.scale[axis] if view.sampling.align == "first" else 0.0
        return lookup(view, size, axis, pixels, rounding=True, lag=lag)

    rows, columns = cpu.materialize((along(0), along(1)))
    by_row = planes.at[slots[:, None] // 8, rows.clip(0)].get(mode="promise_in_bounds")
    return _pick(by_row, rows, columns)


def planes_at(planes: Planes, rows: Int[Array, "h w"], columns: Int[Array, "h w"]) -> Planes:
    """Reads the planes pixel by pixel, and gives zeros where a row or column is -1."""
    index = jnp.where((rows >= 0) & (columns >= 0), rows * planes.shape[2] + columns, -1)
    return cpu.map_used_planes(_by_index, planes, cpu.materialize(index))


def unpack(
    planes: UInt8[Array, "n height width"], slots: Int[Array, " n"], valid: Bool[Array, " n"]
) -> Bool[Array, "n height width"]:
    """Takes each slot's mask out of its plane."""
    bits = jnp.where(valid, 1 << (slots % 8), 0).astype(jnp.uint8)
    return (planes & bits[:, None, None]) != 0


def bounds(planes: Planes) -> Float[Array, "slots 4"]:
    """Returns the box around each slot's mask, in pixels, or zeros if the mask is empty."""
    return cpu.map_used_planes(_bounds, planes)


class Occlusion(NamedTuple):
    """What a cover does to each slot's mask, in pixels."""

    is_covered: Bool[Array, " slots"]
    bounds_before: Float[Array, "slots 4"]
    bounds_after: Float[Array, "slots 4"]
    area_after: Float[Array, " slots"]


def occlusion(planes: Planes, shown: Region, cover: Region) -> Occlusion:
    """Measures what a cover hides of each mask. Only the part that is `shown` counts."""

    def of(planes: Planes, shown: Region, cover: Region) -> Occlusion:
        before = jnp.where(shown[None], planes, 0)
        after = jnp.where(cover[None], 0, before)
        is_covered = bits_of(jnp.bitwise_or.reduce(before ^ after, axis=1)).any(1)
        return Occlusion(is_covered, _bounds(before), _bounds(after), cpu.count_bits(after))

    return cpu.map_used_planes(of, planes, shown, cover)


def union(planes: Planes, slots: Bool[Array, " slots"]) -> Region:
    """Marks the pixels where any of these slots has its mask."""
    chosen = jnp.packbits(slots, bitorder="little")[:, None, None]
    return cpu.or_planes(planes & chosen) != 0


def side_by_side(groups: Sequence[Planes], places: Sequence[tuple[int, int]]) -> Planes:
    """Joins groups of planes, each at its row and column of a grid of two by two."""
    _, height, width = groups[0].shape
    rows, columns = [(0, height), (height, 0)], [(0, width), (width, 0)]
    pads = [((0, 0), rows[y], columns[x]) for y, x in places]
    return jnp.concatenate(list(map(jnp.pad, groups, pads)))


def bits_of(planes: UInt8[Array, "planes ..."]) -> Bool[Array, "slots ..."]:
    """Unpacks the first axis, from planes to slots."""
    return jnp.unpackbits(planes, 0, bitorder="little").astype(bool)


def pick_by_gather(planes: Array, columns: Lookup) -> Array:
    """Picks columns on a CPU or a GPU."""
    if len(columns) == 1:
        found = jnp.take(planes, columns[0], 2, mode="clip")
    else:
        found = jnp.take_along_axis(planes, columns[:, None].clip(0), 2, mode="promise_in_bounds")
    return jnp.where(columns[:, None] >= 0, found, 0)


def pick_by_matrix(planes: Array, columns: Lookup) -> Array:
    """Picks columns on a TPU, which gathers pixels slowly. A bfloat16 holds any byte exactly."""
    chosen = jax.nn.one_hot(columns, planes.shape[2], dtype=jnp.bfloat16)
    found = jnp.einsum("nyw,nxw->nyx", planes.astype(jnp.bfloat16), chosen)
    return found.astype(jnp.uint8)


def _bounds(planes: Planes) -> Float[Array, "slots 4"]:
    edges = []
    for axis in (2, 1):
        touched = bits_of(jnp.bitwise_or.reduce(planes, axis=axis))
        first, stop = touched.argmax(1), touched.shape[1] - touched[:, ::-1].argmax(1)
        edges.append(jnp.where(touched.any(1)[:, None], jnp.stack([first, stop], 1), 0))
    return jnp.stack(edges, -1).reshape(-1, 4).astype(jnp.float32)


def planes_by_tables(planes: Planes, rows: Array, columns: Array) -> Planes:
    """Reads the planes at these rows and columns of the canvas, with zeros where one is -1."""
    return _pick(jnp.take(planes, rows, 1, mode="clip"), rows[None], columns[None])


def _by_index(planes: Planes, index: Array) -> Planes:
    found = jnp.take(planes.reshape(len(planes), -1), index, 1, mode="clip")
    return jnp.where(index[None] >= 0, found, 0)


def _pick(by_row: Array, rows: Lookup, columns: Lookup) -> Array:
    found = jax.lax.platform_dependent(by_row, columns, tpu=pick_by_matrix, default=pick_by_gather)
    return jnp.where(rows[:, :, None] >= 0, found, 0)


def lookup(
    view: View, size: Array, axis: int, pixels: Array, *, rounding: bool, lag: ArrayLike = 0.0
) -> Array:
    """Returns the canvas's nearest pixels, and -1 in the padding and beyond the picture."""
    found = view.nearest(axis, view.position(axis, pixels + lag), rounding=rounding)
    depths = jnp.stack(view.depths(axis, pixels + lag))
    before, after = jnp.where(view.scale[axis] * view.direction[axis] < 0, depths[::-1], depths)
    reach = 0.5 * rounding + MARGIN
    shown = (before + reach >= 0) & (after + 1 - reach > 0) if view.padded else True
    inside = (pixels >= -0.5) & (pixels < size[axis] - 0.5)
    return jnp.where(shown & inside, found, -1).astype(jnp.int32)
