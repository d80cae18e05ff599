"""Resamples a canvas through a view, in the form that suits the platform."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Real

from jaxdet_input._src.scene import cpu
from jaxdet_input._src.scene.view import Sampling, View

Canvas = Real[Array, "canvas_height canvas_width channels"]
Pixels = Float[Array, "height width channels"]


def render(canvas: Canvas, view: View, shape: tuple[int, int], *, one_pass: bool = False) -> Pixels:
    """Renders the top left `shape` of the picture. `one_pass` picks `resample_by_pixels`."""
    by_matrices = functools.partial(resample_by_matrices, shape=shape)
    if not has_two_taps(view.sampling):
        picture = by_matrices(canvas, view)
    else:
        gather = resample_by_pixels if one_pass else resample_by_gather
        by_gather = functools.partial(gather, shape=shape)
        picture = jax.lax.platform_dependent(canvas, view, tpu=by_matrices, default=by_gather)
    if view.sampling.over_fill:  # The weights leave out the fill's share.
        rows, columns = (_weights(view, n, shape[n], canvas.shape[n]).sum(1) for n in (0, 1))
        picture += view.fill[None, None] * (1 - rows[:, None, None] * columns[None, :, None])
    elif view.padded:
        rows, columns = (_not_fill(view, axis, shape[axis]) for axis in (0, 1))
        share = rows[:, None, None] * columns[None, :, None]
        picture = picture * share + view.fill[None, None] * (1 - share)
    return picture


def mean_color(canvas: Canvas, view: View, size: Array) -> Float[Array, " channels"]:
    """Averages a picture of `size`, from the part of the canvas that it covers and its fill."""
    start, stop = jnp.clip(view.start, 0, size), jnp.clip(view.stop, 0, size)
    edges = view.offset[None] + view.scale[None] * (jnp.stack([start, stop]) - 0.5)

    def coverage(axis: int) -> Array:
        centres = jnp.arange(canvas.shape[axis], dtype=jnp.float32)
        low, high = edges[:, axis].min(), edges[:, axis].max()
        covered = (jnp.minimum(centres + 0.5, high) - jnp.maximum(centres - 0.5, low)).clip(0)
        return covered / jnp.maximum(covered.sum(), 1e-9)

    columns = cpu.sum_rows(coverage(0), canvas.astype(jnp.float32))
    share = ((stop - start) / size).prod()
    return share * (columns * coverage(1)[:, None]).sum(0) + (1 - share) * view.fill


def within(start: Array, stop: Array, shape: tuple[int, ...]) -> Bool[Array, "height width 1"]:
    """Marks the pixels from `start` up to `stop`."""
    rows, columns = (jnp.arange(length, dtype=stop.dtype) for length in shape)
    in_rows = (start[0] <= rows) & (rows < stop[0])
    in_columns = (start[1] <= columns) & (columns < stop[1])
    return in_rows[:, None, None] & in_columns[None, :, None]


def resample_by_pixels(canvas: Canvas, view: View, shape: tuple[int, int]) -> Pixels:
    """Blends each pixel's four neighbours. It pays only if each value is then used once."""
    (rows, down), (columns, right) = (_taps(canvas, view, axis, shape[axis]) for axis in (0, 1))
    read = functools.partial(cpu.gather_grid, canvas)
    first, second = (_blend(read(rows, x), read(rows + 1, x), down) for x in (columns, columns + 1))
    return _blend(first, second, right)


def resample_by_gather(canvas: Canvas, view: View, shape: tuple[int, int]) -> Pixels:
    """Blends two rows, then two columns. For CPUs and GPUs."""
    picture = canvas
    for axis in (0, 1):
        before, weight = _taps(canvas, view, axis, shape[axis])
        first, second = (jnp.take(picture, before + tap, axis, mode="clip") for tap in (0, 1))
        picture = _blend(first, second, weight)
    return picture


def resample_by_matrices(canvas: Canvas, view: View, shape: tuple[int, int]) -> Pixels:
    """Multiplies by a matrix of row weights and one of column weights. For TPUs."""
    rows, columns = (_weights(view, axis, shape[axis], canvas.shape[axis]) for axis in (0, 1))
    # At a TPU's default precision, rounding to bfloat16 adds up to more than a grey level.
    product = functools.partial(jnp.einsum, precision=jax.lax.Precision.HIGH)
    return product("xw,ywc->yxc", columns, product("yh,hwc->ywc", rows, canvas.astype(jnp.float32)))


def _taps(canvas: Canvas, view: View, axis: int, length: int) -> tuple[Array, Array]:
    """Returns the first of each pixel's two neighbours along an axis, and the second's weight."""
    # XLA stores a remainder in a table, where it would redo cheaper arithmetic for every
    # pixel, and might round it differently for the index and for the weight.
    positions = jax.lax.rem(_positions(view, axis, length), jnp.float32(canvas.shape[axis]))
    weight = jnp.expand_dims(jax.lax.rem(positions, jnp.float32(1)), (1 - axis, 2))
    return positions.astype(jnp.int32), weight


def _blend(first: Array, second: Array, weight: Array) -> Array:
    first, second = first.astype(jnp.float32), second.astype(jnp.float32)
    return first + (second - first) * weight


def _not_fill(view: View, axis: int, length: int) -> Float[Array, " length"]:
    depths = view.depths(axis, jnp.arange(length, dtype=jnp.float32))
    return (jnp.minimum(*depths) + 1).clip(0, 1)


def has_two_taps(sampling: Sampling) -> bool:
    """Tells whether a pixel blends at most two neighbours. With more, a gather gains little."""
    return sampling.is_plain_bilinear or sampling.method == "NEAREST_NEIGHBOR"


def _positions(view: View, axis: int, length: int) -> Float[Array, " length"]:
    positions = view.position(axis, jnp.arange(length, dtype=jnp.float32))
    if view.sampling.method == "NEAREST_NEIGHBOR":
        return view.nearest(axis, positions, rounding=view.sampling.align != "first")
    return jnp.clip(positions, view.low[axis], view.high[axis])


def _weights(view: View, axis: int, length: int, canvas: int) -> Float[Array, "length canvas"]:
    sampling, taps = view.sampling, jnp.arange(canvas, dtype=jnp.float32)[None, :]
    clipped = _positions(view, axis, length)[:, None]
    if has_two_taps(sampling):
        return _triangle(taps - clipped)
    first, last = jnp.floor(view.low[axis]), jnp.ceil(view.high[axis])
    centres = view.position(axis, jnp.arange(length, dtype=jnp.float32))[:, None]
    step = jnp.abs(view.scale[axis])
    radius = jnp.maximum(step, 1) if sampling.antialias else jnp.float32(1)
    if sampling.over_fill:
        low, high = view.outer_low[axis], view.outer_high[axis]
        centres, low, high = centres.clip(low, high), jnp.floor(low), jnp.ceil(high)
        total = _sum_from(low - centres, radius) - _sum_from(high + 1 - centres, radius)
        reached = (jnp.maximum(first, low) <= taps) & (taps <= jnp.minimum(last, high))
        return jnp.where(reached, _triangle((taps - centres) / radius), 0) / total
    if sampling.method == "BILINEAR":
        weights = _triangle((taps - clipped) / radius)
    elif sampling.method == "AREA":
        weights = _box(taps, centres + view.lag(axis), jnp.maximum(step, 0.01), first, last)
    elif sampling.align == "edges" or sampling.antialias:
        weights = _cubic((taps - centres.clip(first - 0.5, last + 0.5)) / radius, -0.5)
    else:  # TensorFlow 1's, which is sharper and repeats the edge pixels.
        centres = centres.clip(first - 1, last + 1)
        weights = _cubic(taps - centres, -0.75)
        for edge, outwards in ((first, -1), (last, 1)):
            beyond = sum(_cubic(edge + outwards * n - centres, -0.75) for n in (1, 2))
            weights += jnp.where(taps == edge, beyond, 0)
    weights = jnp.where((first <= taps) & (taps <= last), weights, 0)
    return weights / weights.sum(1, keepdims=True)


def _triangle(distance: Array) -> Array:
    return jnp.maximum(1 - jnp.abs(distance), 0)


def _sum_from(distance: Array, radius: Array) -> Array:
    """Sums a triangle of this radius over the taps at `distance`, `distance + 1`, and so on."""

    def falling(start: Array) -> Array:
        count = jnp.ceil(radius - start).clip(0)
        return count * (1 - (start + (count - 1) / 2) / radius)

    fraction = distance - jnp.floor(distance)
    whole = falling(fraction) + falling(1 - fraction)
    return jnp.where(distance >= 0, falling(distance), whole - falling(1 - distance))


def _cubic(distance: Array, slope: float) -> Array:
    """Evaluates Keys' kernel, which has this slope at a distance of 1."""
    x = jnp.minimum(jnp.abs(distance), 2)
    near = ((slope + 2) * x - (slope + 3)) * x * x + 1
    return jnp.where(x <= 1, near, slope * (((x - 5) * x + 8) * x - 4))


def _box(taps: Array, centres: Array, width: Array, first: Array, last: Array) -> Array:
    """Returns how much of each tap a window covers. The edge pixels reach outwards without end."""
    starts = jnp.maximum(jnp.where(taps == first, -jnp.inf, taps - 0.5) - centres, -width / 2)
    stops = jnp.minimum(jnp.where(taps == last, jnp.inf, taps + 0.5) - centres, width / 2)
    return jnp.maximum(stops - starts, 0)
