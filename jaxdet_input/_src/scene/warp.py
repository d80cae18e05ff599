"""Affine maps that a view cannot hold, such as rotation and shear. Each pixel is looked up."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.scene import cpu
from jaxdet_input._src.scene.masks import lookup, planes_at, render_planes
from jaxdet_input._src.scene.picture import Picture, Shape, _sized, per_channel
from jaxdet_input._src.scene.render import render
from jaxdet_input._src.scene.view import MARGIN, Pair, Sampling, ratio

# From (y, x, 1) to (y, x).
Affine = Float[Array, "2 3"]
WarpMethod = Literal["BILINEAR", "NEAREST_NEIGHBOR"]
# For each pixel of a new canvas, a row or a column of the old one.
Sources = Int[Array, "height width"]
# The TPU check lets a program gather single pixels only in a scope of this name.
WARP_SCOPE = "warp"


@jax.named_scope(WARP_SCOPE)
def warped(
    picture: Picture,
    matrix: Affine,
    size: Any,
    bound: Shape | None,
    fill: Array,
    method: WarpMethod,
) -> Picture:
    """Renders the picture and its planes through an affine map, onto a fresh canvas.

    Args:
        matrix: Where a point goes, in pixels from the picture's top left corner.
        size: With `bound`, that of the result. None keeps both.
        fill: The colour all round the picture, with which `"BILINEAR"` blends its edge.
    """
    warp = _blended if method == "BILINEAR" else _unblended
    return warp(picture, matrix, size, bound, _colour(picture, fill))


def scaled(picture: Picture, matrix: Affine, size: Shape | None, fill: Array) -> Picture:
    """Warps bilinearly by a map that neither turns nor shears, so by whole rows and columns."""
    picture = picture._unresampled()
    back, shape, *frame = _frame(picture, matrix, size, None, floats((1, 1)))
    (y, x), own_size = _sources(back, shape), floats(picture.size)
    rows, columns = y[:, 0], x[0]
    planes = picture.each_plane(lambda p: render_planes(p, picture.view, own_size, rows, columns))
    view = picture.view.resized(own_size, own_size, Sampling())
    view = view._read_at(back.diagonal(), jnp.stack([rows[0], columns[0]]))
    share = _within(rows, own_size[0])[:, None] * _within(columns, own_size[1])[None]
    pixels = _over(render(picture.canvas, view, shape), share, _colour(picture, fill))
    return picture._on(cpu.materialize(pixels), planes, *frame)


@jax.named_scope(WARP_SCOPE)
def looked_up(picture: Picture, rows: Sources, columns: Sources, fill: Array) -> Picture:
    """Rearranges the pixels and planes of a flat picture. A pixel from outside it is `fill`."""
    height, width = picture.extent.astype(jnp.int32)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    planes = picture.each_plane(lambda each: planes_at(each, jnp.where(inside, rows, -1), columns))
    index = rows * picture.canvas.shape[1] + columns
    found = jnp.take(picture.canvas.reshape(-1, len(fill)), index, 0, mode="clip")
    canvas = jnp.where(inside[..., None], floats(found), fill[None, None])
    return dataclasses.replace(picture, canvas=canvas, planes=planes)


def grid(shape: tuple[int, ...]) -> tuple[Float[Array, "height 1"], Float[Array, "1 width"]]:
    """Returns the row and the column of each pixel."""
    rows, columns = (jnp.arange(length, dtype=jnp.float32) for length in shape[:2])
    return rows[:, None], columns[None]


def nearest(positions: Array) -> Array:
    """Rounds to whole pixels. A tie goes away from zero, as in TensorFlow."""
    positions = positions.clip(-2, 2**24)
    return jnp.where(positions < MARGIN - 0.5, -1, positions + (0.5 + MARGIN)).astype(jnp.int32)


def mapped(matrix: Affine, y: Array, x: Array) -> tuple[Array, Array]:
    """Maps points, by products and sums, since a TPU would round a matrix product."""
    new_y, new_x = (row[0] * y + row[1] * x + row[2] for row in matrix)
    return new_y, new_x


def mapped_points(matrix: Affine, points: Float[Array, "*n 2"]) -> Float[Array, "*n 2"]:
    """Maps points that have `(y, x)` on the last axis."""
    return jnp.stack(mapped(matrix, points[..., 0], points[..., 1]), -1)


def composed(second: Affine, first: Affine) -> Affine:
    """Returns the map that applies `first`, and then `second`."""
    return (second[:, :2, None] * first[None]).sum(1).at[:, 2].add(second[:, 2])


def rescaled(matrix: Affine, before: Pair, after: Pair) -> Affine:
    """Multiplies a map's input by `before`, and its output by `after`."""
    return after[:, None] * matrix * jnp.append(before, jnp.float32(1))[None]


def determinant(matrix: Affine) -> Array:
    """Returns the factor by which the map changes an area, which is negative if it mirrors."""
    return matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]


def inverted(matrix: Affine) -> Affine:
    """Inverts a map. If it has no inverse, every point goes to one outside the picture."""
    (a, b, y), (c, d, x) = matrix
    adjugate = jnp.array([[d, -b, b * x - d * y], [-c, a, c * y - a * x]])
    is_flat = determinant(matrix) == 0
    factor = ratio(jnp.float32(1), jnp.where(is_flat, 1, determinant(matrix)))
    return jnp.where(is_flat, floats([[0, 0, -1e6], [0, 0, -1e6]]), adjugate * factor)


def _blended(
    picture: Picture, matrix: Affine, size: Any, bound: Shape | None, fill: Array
) -> Picture:
    """Reads the picture through its view, so that crops and padding are free."""
    picture = picture._unresampled()
    back, shape, *frame = _frame(picture, matrix, size, bound, floats((1, 1)))
    points, planes = _sources(back, shape), picture.planes
    if planes:
        view, own_size = picture.view, floats(picture.size)
        found = [lookup(view, own_size, *pair, rounding=True) for pair in enumerate(points)]
        planes = picture.each_plane(lambda each: planes_at(each, *found))
    return picture._on(_bilinear(picture, *points, fill), planes, *frame)


def _unblended(
    picture: Picture, matrix: Affine, size: Any, bound: Shape | None, fill: Array
) -> Picture:
    picture = picture.flat()
    to_canvas = ratio(picture.extent, floats(picture.size))
    back, shape, *frame = _frame(picture, matrix, size, bound, to_canvas)
    y, x = _sources(back, shape)
    result = looked_up(picture, nearest(y), nearest(x), fill)
    return picture._on(result.canvas, result.planes, *frame)


def _frame(
    picture: Picture, matrix: Affine, size: Any, bound: Shape | None, scale: Pair
) -> tuple[Affine, Shape, Any, Pair]:
    """Returns the new canvas's map to the old picture times `scale`, shape, size and extent."""
    keeps_extent = size is None and not picture.view.moved
    size, shape = (picture.size, picture.bound) if size is None else _sized(size, bound).values()
    extent = picture.extent if keeps_extent else jnp.minimum(floats(size), floats(shape))
    return rescaled(inverted(matrix), ratio(floats(size), extent), scale), shape, size, extent


def _sources(back: Affine, shape: Shape) -> tuple[Array, Array]:
    """Returns where each pixel's centre comes from, as pixel indices."""
    y, x = mapped(back, *(pixels + 0.5 for pixels in grid(shape)))
    return y - 0.5, x - 0.5


def _bilinear(picture: Picture, y: Array, x: Array, fill: Array) -> Array:
    view, size, channels = picture.view, floats(picture.size), picture.canvas.shape[-1]
    inside, unpadded, taps, weights = [], [], [], []
    for axis, pixels in enumerate((y, x)):
        inside.append(_within(pixels, size[axis]))
        pixels = pixels.clip(0, size[axis] - 1)
        unpadded.append((jnp.minimum(*view.depths(axis, pixels)) + 1).clip(0, 1))
        pixels = pixels.clip(view.start[axis], view.stop[axis] - 1)
        position = view.position(axis, pixels).clip(view.low[axis], view.high[axis])
        position = cpu.materialize(position)
        taps.append(position.astype(jnp.int32))
        weights.append(position - jnp.floor(position))

    def blend(read: Callable[[int, int], Array], down: Array, across: Array) -> Array:
        def along(below: int) -> Array:
            left, right = (floats(read(below, beside)) for beside in (0, 1))
            return left + (right - left) * across

        upper, lower = along(0), along(1)
        return upper + (lower - upper) * down

    def by_pixel(canvas: Array) -> Array:
        down, across = (weight[..., None] for weight in cpu.materialize(weights))
        return blend(cpu.pixel_reader(canvas, *taps), down, across)

    def by_channel(canvas: Array) -> Array:
        """Reads each channel alone. A TPU would pad three values to 128, and copy to flatten."""

        def read(channel: int, below: int, beside: int) -> Array:
            found = canvas.at[taps[0] + below, taps[1] + beside, jnp.int32(channel)]
            return found.get(mode="clip", wrap_negative_indices=False)

        return jnp.stack([blend(functools.partial(read, n), *weights) for n in range(channels)], -1)

    pixels = jax.lax.platform_dependent(picture.canvas, cpu=by_pixel, default=by_channel)
    for (rows, columns), color in ((unpadded, view.fill), (inside, fill))[not view.padded :]:
        pixels = _over(pixels, cpu.materialize(rows * columns), color)
    return cpu.materialize(pixels)


def _within(pixels: Array, length: Array) -> Array:
    """Returns how much of a point's blend comes from a picture of this length."""
    return (jnp.minimum(pixels, length - 1 - pixels) + 1).clip(0, 1)


def _over(pixels: Array, share: Float[Array, "height width"], color: Array) -> Array:
    return pixels * share[..., None] + color[None, None] * (1 - share[..., None])


def _colour(picture: Picture, fill: Array) -> Array:
    return per_channel(fill, picture.canvas.shape[-1], picture.colors)
