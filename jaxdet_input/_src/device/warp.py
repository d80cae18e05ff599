"""Affine maps that a view cannot hold, such as rotation and shear. Each pixel is looked up."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet_input._src.device.masks import Planes, lookup
from jaxdet_input._src.device.picture import Picture, Shape, _sized, floats, per_channel
from jaxdet_input._src.device.view import MARGIN, Pair, ratio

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
    """The picture and its masks on a fresh canvas.

    Args:
        matrix: Where a point goes, in pixels from the picture's top left corner.
        size: With `bound`, that of the result. None keeps both.
        fill: The colour all round the picture, with which `"BILINEAR"` blends its edge.
    """
    if picture.view.resampled or method != "BILINEAR":
        picture = picture.flat()
    keeps_extent = size is None and not picture.view.moved
    size, shape = (picture.size, picture.bound) if size is None else _sized(size, bound).values()
    extent = picture.extent if keeps_extent else jnp.minimum(floats(size), floats(shape))
    before = ratio(picture.extent, floats(picture.size)) if method != "BILINEAR" else floats((1, 1))
    back = rescaled(inverted(matrix), ratio(floats(size), extent), before)
    y, x = (position - 0.5 for position in mapped(back, *(p + 0.5 for p in grid(shape))))
    fill = per_channel(fill, picture.canvas.shape[-1], picture.colors)
    if method == "BILINEAR":
        return picture._on(_bilinear(picture, y, x, fill), _masks_at(picture, y, x), size, extent)
    result = looked_up(picture, nearest(y), nearest(x), fill)
    return picture._on(result.canvas, result.masks, size, extent)


@jax.named_scope(WARP_SCOPE)
def looked_up(picture: Picture, rows: Sources, columns: Sources, fill: Array) -> Picture:
    """A flat picture with each pixel and its masks taken from elsewhere; `fill` from outside."""
    masks = picture.masks
    if masks is not None:
        index, inside = _index(picture, rows, columns)
        found = jnp.take(masks.reshape(len(masks), -1), index, 1, mode="clip")
        masks = jnp.where(inside[None], found, 0)
    return dataclasses.replace(picture, canvas=_read(picture, rows, columns, fill), masks=masks)


def grid(shape: tuple[int, ...]) -> tuple[Float[Array, "height 1"], Float[Array, "1 width"]]:
    """The row and the column of each pixel."""
    rows, columns = (jnp.arange(length, dtype=jnp.float32) for length in shape[:2])
    return rows[:, None], columns[None]


def nearest(positions: Array) -> Array:
    """Whole pixels. A tie goes away from zero, as in TensorFlow."""
    positions = positions.clip(-2, 2**24)
    return jnp.where(positions < MARGIN - 0.5, -1, positions + (0.5 + MARGIN)).astype(jnp.int32)


def mapped(matrix: Affine, y: Array, x: Array) -> tuple[Array, Array]:
    """Where points go. By products and sums, since a TPU would round a matrix product."""
    new_y, new_x = (row[0] * y + row[1] * x + row[2] for row in matrix)
    return new_y, new_x


def mapped_points(matrix: Affine, points: Float[Array, "*n 2"]) -> Float[Array, "*n 2"]:
    """`mapped`, for `(y, x)` on the last axis."""
    return jnp.stack(mapped(matrix, points[..., 0], points[..., 1]), -1)


def composed(second: Affine, first: Affine) -> Affine:
    """One map after the other."""
    return (second[:, :2, None] * first[None]).sum(1).at[:, 2].add(second[:, 2])


def rescaled(matrix: Affine, before: Pair, after: Pair) -> Affine:
    """The map with its input multiplied by `before`, and its output by `after`."""
    return after[:, None] * matrix * jnp.append(before, jnp.float32(1))[None]


def determinant(matrix: Affine) -> Array:
    """By how much the map multiplies an area; negative if it mirrors."""
    return matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]


def inverted(matrix: Affine) -> Affine:
    """The way back. If there is none, every point goes to one outside the picture."""
    (a, b, y), (c, d, x) = matrix
    adjugate = jnp.array([[d, -b, b * x - d * y], [-c, a, c * y - a * x]])
    is_flat = determinant(matrix) == 0
    factor = ratio(jnp.float32(1), jnp.where(is_flat, 1, determinant(matrix)))
    return jnp.where(is_flat, floats([[0, 0, -1e6], [0, 0, -1e6]]), adjugate * factor)


def _bilinear(picture: Picture, y: Array, x: Array, fill: Array) -> Array:
    """At these points of the picture, read through its view, so that crops and padding are free."""
    view, size, (_, width, channels) = picture.view, floats(picture.size), picture.canvas.shape
    inside, unpadded, taps, weights = [], [], [], []
    for axis, pixels in enumerate((y, x)):
        inside.append((jnp.minimum(pixels, size[axis] - 1 - pixels) + 1).clip(0, 1))
        pixels = pixels.clip(0, size[axis] - 1)
        unpadded.append((jnp.minimum(*view.depths(axis, pixels)) + 1).clip(0, 1))
        pixels = pixels.clip(view.start[axis], view.stop[axis] - 1)
        position = view.position(axis, pixels).clip(view.low[axis], view.high[axis])
        taps.append(position.astype(jnp.int32))
        weights.append(position - jnp.floor(position))

    def read(plane: Array) -> Array:
        def along(first: Array) -> Array:
            left, right = (floats(jnp.take(plane, first + n, mode="clip")) for n in (0, 1))
            return left + (right - left) * weights[1]

        upper, lower = (along((taps[0] + n) * width + taps[1]) for n in (0, 1))
        return upper + (lower - upper) * weights[0]

    # Channel by channel, since a TPU would pad a last axis of three values to 128.
    planes = jnp.moveaxis(picture.canvas, -1, 0).reshape(channels, -1)
    pixels = jnp.stack([read(plane) for plane in planes], -1)
    for (rows, columns), color in ((unpadded, view.fill), (inside, fill))[not view.padded :]:
        share = (rows * columns)[..., None]
        pixels = pixels * share + color[None, None] * (1 - share)
    return pixels


def _masks_at(picture: Picture, y: Array, x: Array) -> Planes | None:
    if (masks := picture.masks) is None:
        return None
    size = floats(picture.size)
    rows, columns = (lookup(picture.view, size, *pair, rounding=True) for pair in enumerate((y, x)))
    found = jnp.take(masks.reshape(len(masks), -1), rows * masks.shape[2] + columns, 1, mode="clip")
    return jnp.where(((rows >= 0) & (columns >= 0))[None], found, 0)


def _read(picture: Picture, rows: Sources, columns: Sources, fill: Array) -> Array:
    index, inside = _index(picture, rows, columns)
    found = jnp.take(picture.canvas.reshape(-1, len(fill)), index, 0, mode="clip")
    return jnp.where(inside[..., None], floats(found), fill[None, None])


def _index(
    picture: Picture, rows: Sources, columns: Sources
) -> tuple[Sources, Bool[Array, "height width"]]:
    """Into the flattened canvas, and whether that pixel is the picture's."""
    height, width = picture.extent.astype(jnp.int32)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return rows * picture.canvas.shape[1] + columns, inside
