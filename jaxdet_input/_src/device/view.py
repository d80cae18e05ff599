"""Where the pixels of a picture are found on its canvas.

Geometric ops change only this map. Pairs are `(y, x)`, and coordinates are pixel indices: 0 is
the centre of the first pixel.
"""

import dataclasses
from typing import Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float

Pair = Float[Array, "2"]


@struct.dataclass
class View:
    """Pixel `i` of the picture is the canvas at `clip(offset + scale * i, low, high)`.

    Attributes:
        low: With `high`, the part of the canvas that interpolation may reach.
        start: With `stop`, the part of the picture that is not `fill`, if `padded`.
        resampled: Whether the map already holds a resize.
    """

    scale: Pair
    offset: Pair
    low: Pair
    high: Pair
    start: Pair
    stop: Pair
    fill: Float[Array, " channels"]
    resampled: bool = struct.field(pytree_node=False, default=False)
    padded: bool = struct.field(pytree_node=False, default=False)
    antialias: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def of(cls, size: Pair, on_canvas: Pair, channels: int) -> Self:
        """A picture of `size` whose pixels cover the top left `on_canvas` of the canvas."""
        scale, zero = ratio(on_canvas, size), jnp.zeros_like(size)
        fill = jnp.zeros(channels, jnp.float32)
        return cls(scale, (scale - 1) / 2, zero, on_canvas - 1, zero, size, fill)

    def flipped(self, size: Pair, axes: Bool[Array, "2"]) -> Self:
        """Mirrors a picture of `size` along `axes`."""
        return dataclasses.replace(
            self,
            scale=jnp.where(axes, -self.scale, self.scale),
            offset=jnp.where(axes, self.offset + self.scale * (size - 1), self.offset),
            start=jnp.where(axes, size - self.stop, self.start),
            stop=jnp.where(axes, size - self.start, self.stop),
        )

    def shifted(self, origin: Pair) -> Self:
        """Makes pixel `origin` the top left one."""
        return dataclasses.replace(
            self,
            offset=self.offset + self.scale * origin,
            start=self.start - origin,
            stop=self.stop - origin,
        )

    def surrounded(self, size: Pair, fill: Float[Array, " channels"]) -> Self:
        """Puts `fill` all round a picture of `size`."""
        start = jnp.zeros_like(size)
        return dataclasses.replace(self, start=start, stop=size, fill=fill, padded=True)

    def resized(self, size: Pair, to: Pair, *, half_pixel_centers: bool, antialias: bool) -> Self:
        """Stretches a picture of `size`. Its edge pixels repeat, so nothing cropped shows."""
        step = ratio(size, to)
        shift = (step - 1) / 2 if half_pixel_centers else jnp.zeros_like(step)
        first = jnp.clip(self.offset, self.low, self.high)
        last = jnp.clip(self.offset + self.scale * (size - 1), self.low, self.high)
        return dataclasses.replace(
            self,
            scale=self.scale * step,
            offset=self.offset + self.scale * shift,
            low=jnp.minimum(first, last),
            high=jnp.maximum(first, last),
            start=(self.start - shift - 0.5) / step + 0.5,
            stop=(self.stop - shift - 0.5) / step + 0.5,
            resampled=True,
            antialias=antialias or self.antialias,
        )


def ratio(numerator: Array, denominator: Array) -> Array:
    """A quotient that is exactly 1 for equal sizes, which an accelerator's division is not."""
    return jnp.where(numerator == denominator, 1, numerator / denominator)
