"""Where the pixels of a picture are found on its canvas.

Geometric ops change only this map. Pairs are `(y, x)`, and coordinates are pixel indices: 0 is
the centre of the first pixel.
"""

import dataclasses
from typing import Any, Literal, Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float

Pair = Float[Array, "2"]
Method = Literal["BILINEAR", "NEAREST_NEIGHBOR", "BICUBIC", "AREA"]

_FAR = 1e7
# Settles the ties that whole ratios give, alike on every platform.
MARGIN = 2e-4


@dataclasses.dataclass(frozen=True)
class Sampling:
    """How a resize reads its source.

    Attributes:
        align: What coincides before and after: the picture's edges (half-pixel centres), the
            centres of its first pixels (TensorFlow 1's default), or those of first and last.
        round_masks: Whether masks take the pixel nearest to where the picture is read. Otherwise
            they take that of `NEAREST_NEIGHBOR`, which with `"first"` is the one before.
        over_fill: Whether antialiasing averages over padding too, which came before the resize.
    """

    method: Method = "BILINEAR"
    align: Literal["edges", "first", "corners"] = "edges"
    antialias: bool = False
    round_masks: bool = False
    over_fill: bool = False

    @property
    def is_plain_bilinear(self) -> bool:
        """Tells whether each pixel blends its two neighbours, and nothing else."""
        return self.method == "BILINEAR" and not self.antialias


@struct.dataclass
class View:
    """Maps pixel `i` of the picture to `clip(offset + scale * i, low, high)` on the canvas.

    Attributes:
        low: With `high`, the part of the canvas that interpolation may reach.
        outer_low: With `outer_high`, the same with the padding that came before a resize. It may
            lie beyond the canvas.
        start: With `stop`, the part of the picture that holds no `fill`, if `padded`.
        ramp: Outside that part, by how much each pixel has more of `fill` than the one before.
        direction: 1 or -1: which way along the canvas the picture ran when it was resized.
        moved: False as long as the picture is just the top left of the canvas.
        resampled: Whether the map already holds a resize, which is by `sampling`.
    """

    scale: Pair
    offset: Pair
    low: Pair
    high: Pair
    outer_low: Pair
    outer_high: Pair
    start: Pair
    stop: Pair
    ramp: Pair
    fill: Float[Array, " channels"]
    direction: Pair
    moved: bool = struct.field(pytree_node=False, default=False)
    resampled: bool = struct.field(pytree_node=False, default=False)
    padded: bool = struct.field(pytree_node=False, default=False)
    sampling: Sampling = struct.field(pytree_node=False, default=Sampling())

    @classmethod
    def of(cls, size: Pair, on_canvas: Pair, channels: int) -> Self:
        """Returns the view of a picture of `size` that covers the canvas's top left `on_canvas`."""
        scale, zero, one = ratio(on_canvas, size), jnp.zeros_like(size), jnp.ones_like(size)
        fill, reach = jnp.zeros(channels, jnp.float32), (zero, on_canvas - 1)
        return cls(scale, (scale - 1) / 2, *reach, *reach, zero, size, one, fill, one)

    def flipped(self, size: Pair, axes: Bool[Array, "2"]) -> Self:
        """Mirrors a picture of `size` along `axes`."""
        return dataclasses.replace(
            self,
            scale=jnp.where(axes, -self.scale, self.scale),
            offset=jnp.where(axes, self.offset + self.scale * (size - 1), self.offset),
            start=jnp.where(axes, size - self.stop, self.start),
            stop=jnp.where(axes, size - self.start, self.stop),
            moved=True,
        )

    def shifted(self, origin: Pair) -> Self:
        """Makes pixel `origin` the top left one."""
        return dataclasses.replace(
            self,
            offset=self.offset + self.scale * origin,
            start=self.start - origin,
            stop=self.stop - origin,
            moved=True,
        )

    def surrounded(self, size: Pair, fill: Float[Array, " channels"]) -> Self:
        """Puts `fill` all round a picture of `size`."""
        start, ramp = jnp.zeros_like(size), jnp.ones_like(size)
        return dataclasses.replace(
            self, start=start, stop=size, ramp=ramp, fill=fill, moved=True, padded=True
        )

    def transposed(self, when: Array) -> Self:
        """Swaps the axes, for a canvas that had its own swapped."""
        names = [field.name for field in dataclasses.fields(self) if field.type is Pair]
        pairs: dict[str, Any] = {name: swapped(getattr(self, name), when) for name in names}
        return dataclasses.replace(self, **pairs)

    def resized(self, size: Pair, to: Pair, sampling: Sampling) -> Self:
        """Stretches a picture of `size`. Its edge pixels repeat, so nothing cropped shows."""
        step = ratio(size, to)
        if sampling.align == "corners":
            step = jnp.where(to > 1, ratio(size - 1, jnp.maximum(to - 1, 1)), step)
        shift = (step - 1) / 2 if sampling.align == "edges" else jnp.zeros_like(step)
        start, stop = self.start.clip(0, size), self.stop.clip(0, size)
        first = jnp.clip(self.offset + self.scale * start, self.low, self.high)
        last = jnp.clip(self.offset + self.scale * (stop - 1), self.low, self.high)
        # Where the picture's edge is not padding, nothing blends with the fill.
        is_padding = jnp.stack([start > 0, stop < size]) | (start >= stop)[None]
        edges = jnp.stack([self.offset, self.offset + self.scale * (size - 1)])
        outer = jnp.where(is_padding, edges, jnp.stack([first, last]))
        start = jnp.where(start < stop, jnp.where(start > 0, start, -_FAR), _FAR)
        return dataclasses.replace(
            self,
            low=jnp.minimum(first, last),
            high=jnp.maximum(first, last),
            outer_low=outer.min(0),
            outer_high=outer.max(0),
            start=start,
            stop=jnp.where(stop < size, stop, _FAR),
            direction=jnp.sign(self.scale),
            sampling=dataclasses.replace(sampling, over_fill=self.padded and sampling.antialias),
        )._read_at(step, shift)

    def thinned(self, size: Pair, to: Pair) -> Self:
        """Reads the same picture at fewer points."""
        step = ratio(size, to)
        return self._read_at(step, (step - 1) / 2)

    def _read_at(self, step: Pair, shift: Pair) -> Self:
        """Makes `shift + step * i` pixel `i`."""
        nonzero = jnp.maximum(step, 1e-6)
        return dataclasses.replace(
            self,
            scale=self.scale * step,
            offset=self.offset + self.scale * shift,
            start=(self.start - shift) / nonzero,
            stop=(self.stop - 1 - shift) / nonzero + 1,
            ramp=self.ramp * nonzero,
            moved=True,
            resampled=True,
        )

    def depths(self, axis: int, pixels: Array) -> tuple[Array, Array]:
        """Returns how far pixels lie inside the padding's two edges: -1 is all fill, 0 none."""
        ramp = self.ramp[axis]
        return (pixels - self.start[axis]) * ramp, (self.stop[axis] - 1 - pixels) * ramp

    def position(self, axis: int, pixels: Array) -> Array:
        """Returns where these pixels of the picture lie on the canvas, before clipping."""
        return self.offset[axis] + self.scale[axis] * pixels

    def lag(self, axis: int) -> Array:
        """Returns how far the centre of what a pixel covers lies beyond its `position`."""
        if self.sampling.align == "edges":
            return jnp.float32(0)
        return self.direction[axis] * (jnp.abs(self.scale[axis]) - 1) / 2

    def nearest(self, axis: int, positions: Array, *, rounding: bool) -> Array:
        """Returns whole pixels of the canvas: without `rounding`, those at or before."""
        direction = self.direction[axis]
        whole = direction * jnp.floor(direction * positions + (0.5 * rounding + MARGIN))
        return jnp.clip(whole, jnp.round(self.low[axis]), jnp.round(self.high[axis]))


def swapped(pairs: Array, when: Array) -> Array:
    """Swaps `(y, x)` on the last axis."""
    return jnp.where(when, jnp.flip(pairs, -1), pairs)


def ratio(numerator: Array, denominator: Array) -> Array:
    """Divides, and gives exactly 1 for equal sizes, which an accelerator's division does not."""
    return jnp.where(numerator == denominator, 1, numerator / denominator)
