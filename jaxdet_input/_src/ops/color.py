"""Changes of colour. Each clips its result to 0 to 255."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdet_input._src.arguments import Fraction, NonNegative, check_order
from jaxdet_input._src.ops.base import ColorOp
from jaxdet_input._src.ops.scene import Scene

__all__ = [
    "RandomAdjustBrightness",
    "RandomAdjustContrast",
    "RandomAdjustHue",
    "RandomAdjustSaturation",
]

Pixels = Float[Array, "height width 3"]


class RandomAdjustBrightness(ColorOp):
    """Adds the same random amount to all channels.

    >>> RandomAdjustBrightness()
    RandomAdjustBrightness(max_delta=0.2)

    Attributes:
        max_delta: The most in either direction, as a share of 255.
    """

    max_delta: NonNegative = 0.2

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        delta = 255 * _uniform(key, -self.max_delta, self.max_delta)
        return scene.recolor(lambda pixels: (pixels + delta).clip(0, 255))


class _ByRandomFactor(ColorOp):
    """The arguments that contrast and saturation share."""

    min_delta: NonNegative = 0.8
    max_delta: NonNegative = 1.25

    def validate(self) -> None:
        check_order(self, "min_delta", "max_delta")


class RandomAdjustContrast(_ByRandomFactor):
    """Multiplies each channel's distance from its mean over the picture by a random factor.

    >>> RandomAdjustContrast()
    RandomAdjustContrast(min_delta=0.8, max_delta=1.25)

    Attributes:
        min_delta: With `max_delta`, the range of the factor.
    """

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        factor, mean = _uniform(key, self.min_delta, self.max_delta), scene.mean_color()[None, None]
        return scene.recolor(lambda pixels: (mean + (pixels - mean) * factor).clip(0, 255))


class RandomAdjustHue(ColorOp):
    """Turns the hue by a random angle.

    >>> RandomAdjustHue()
    RandomAdjustHue(max_delta=0.02)

    Attributes:
        max_delta: The most in either direction, as a share of the full circle.
    """

    max_delta: Fraction = 0.02

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        turn = _uniform(key, -self.max_delta, self.max_delta)
        return scene.recolor(lambda pixels: turn_hue(pixels, turn).clip(0, 255))


class RandomAdjustSaturation(_ByRandomFactor):
    """Multiplies the saturation, as HSV defines it, by a random factor.

    >>> RandomAdjustSaturation()
    RandomAdjustSaturation(min_delta=0.8, max_delta=1.25)

    Attributes:
        min_delta: With `max_delta`, the range of the factor.
    """

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        factor = _uniform(key, self.min_delta, self.max_delta)
        return scene.recolor(lambda pixels: scale_saturation(pixels, factor).clip(0, 255))


def turn_hue(pixels: Pixels, turn: Array) -> Pixels:
    """Adds `turn` to the hue, which runs from 0 to 1."""
    red, green, blue = jnp.split(pixels, 3, -1)
    value, chroma = _value_and_chroma(pixels)
    sector = jnp.select([value == red, value == green], [0.0, 2.0], 4.0).astype(pixels.dtype)
    lean = jnp.select([value == red, value == green], [green - blue, blue - red], red - green)
    # In sixths of the circle, from where each channel begins to fall.
    angle = sector + lean / chroma + 6 * turn + np.array([[[5, 3, 1]]], np.float32)
    angle -= 6 * jnp.floor(angle / 6)
    return value - chroma * jnp.minimum(angle, 4 - angle).clip(0, 1)


def scale_saturation(pixels: Pixels, factor: Array) -> Pixels:
    """Multiplies the saturation, which stops at 1."""
    value, chroma = _value_and_chroma(pixels)
    return value - (value - pixels) * jnp.minimum(factor, value / chroma)


def _value_and_chroma(pixels: Pixels) -> tuple[Array, Array]:
    """The chroma is kept above zero, so that grey needs no case of its own."""
    red, green, blue = jnp.split(pixels, 3, -1)
    value = jnp.maximum(jnp.maximum(red, green), blue)
    return value, jnp.maximum(value - jnp.minimum(jnp.minimum(red, green), blue), 1e-9)


def _uniform(key: PRNGKeyArray, low: float, high: float) -> Array:
    return jax.random.uniform(key, (), jnp.float32, low, high)
