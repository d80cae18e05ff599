"""Resamples a canvas through a view, bilinearly, in the form that suits the platform."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Real

from jaxdet_input._src.device.view import View

Canvas = Real[Array, "canvas_height canvas_width channels"]
Picture = Float[Array, "height width channels"]


def render(canvas: Canvas, view: View, shape: tuple[int, int]) -> Picture:
    """The top left `shape` of the picture, as float32."""
    by_matrices = functools.partial(resample_by_matrices, shape=shape)
    if view.antialias:  # The number of taps follows the scale, so a gather has no static form.
        picture = by_matrices(canvas, view)
    else:
        by_gather = functools.partial(resample_by_gather, shape=shape)
        picture = jax.lax.platform_dependent(canvas, view, tpu=by_matrices, default=by_gather)
    if view.padded:
        picture = jnp.where(within(view.start, view.stop, shape), picture, view.fill[None, None])
    return picture


def mean_color(canvas: Canvas, view: View, size: Array) -> Float[Array, " channels"]:
    """The mean of a picture of `size`, from the part of the canvas that it covers and its fill."""
    start, stop = jnp.clip(view.start, 0, size), jnp.clip(view.stop, 0, size)
    edges = view.offset[None] + view.scale[None] * (jnp.stack([start, stop]) - 0.5)

    def coverage(axis: int) -> Array:
        centres = jnp.arange(canvas.shape[axis], dtype=jnp.float32)
        low, high = edges[:, axis].min(), edges[:, axis].max()
        covered = (jnp.minimum(centres + 0.5, high) - jnp.maximum(centres - 0.5, low)).clip(0)
        return covered / jnp.maximum(covered.sum(), 1e-9)

    columns = (canvas.astype(jnp.float32) * coverage(0)[:, None, None]).sum(0)
    share = ((stop - start) / size).prod()
    return share * (columns * coverage(1)[:, None]).sum(0) + (1 - share) * view.fill


def within(start: Array, stop: Array, shape: tuple[int, int]) -> Bool[Array, "height width 1"]:
    """Which pixels lie from `start` up to `stop`."""
    rows, columns = (jnp.arange(length, dtype=stop.dtype) for length in shape)
    in_rows = (start[0] <= rows) & (rows < stop[0])
    in_columns = (start[1] <= columns) & (columns < stop[1])
    return in_rows[:, None, None] & in_columns[None, :, None]


def resample_by_gather(canvas: Canvas, view: View, shape: tuple[int, int]) -> Picture:
    """Blends two rows, then two columns. For CPUs and GPUs."""
    picture = canvas
    for axis in (0, 1):
        # XLA stores a remainder in a table, where it would redo cheaper arithmetic for every
        # pixel, and might round it differently for the index and for the weight.
        positions = _positions(view, axis, shape[axis])
        positions = jax.lax.rem(positions, jnp.float32(canvas.shape[axis]))
        before = positions.astype(jnp.int32)
        weight = jnp.expand_dims(jax.lax.rem(positions, jnp.float32(1)), (1 - axis, 2))
        first, second = (
            jnp.take(picture, before + tap, axis, mode="clip").astype(jnp.float32) for tap in (0, 1)
        )
        picture = first + (second - first) * weight
    return picture


def resample_by_matrices(canvas: Canvas, view: View, shape: tuple[int, int]) -> Picture:
    """Multiplies by a matrix of row weights and one of column weights. For TPUs."""
    rows, columns = (_weights(view, axis, shape[axis], canvas.shape[axis]) for axis in (0, 1))
    # At a TPU's default precision, rounding to bfloat16 adds up to more than a grey level.
    product = functools.partial(jnp.einsum, precision=jax.lax.Precision.HIGH)
    return product("xw,ywc->yxc", columns, product("yh,hwc->ywc", rows, canvas.astype(jnp.float32)))


def _positions(view: View, axis: int, length: int) -> Float[Array, " length"]:
    positions = view.offset[axis] + view.scale[axis] * jnp.arange(length, dtype=jnp.float32)
    return jnp.clip(positions, view.low[axis], view.high[axis])


def _weights(view: View, axis: int, length: int, canvas: int) -> Float[Array, "length canvas"]:
    taps = jnp.arange(canvas, dtype=jnp.float32)[None, :]
    distance = jnp.abs(taps - _positions(view, axis, length)[:, None])
    if not view.antialias:
        return jnp.maximum(1 - distance, 0)
    radius = jnp.maximum(jnp.abs(view.scale[axis]), 1)
    reachable = (view.low[axis] - 1 < taps) & (taps < view.high[axis] + 1)
    weights = jnp.where(reachable, jnp.maximum(1 - distance / radius, 0), 0)
    return weights / weights.sum(1, keepdims=True)
