"""Colour ops. They leave additional channels alone, and clip to the range from 0 to 255."""

import dataclasses
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdet_input._src.core.arguments import Fraction, NonNegative, check_order
from jaxdet_input._src.ops.base import ColorOp
from jaxdet_input._src.ops.draws import between, chance, uniform
from jaxdet_input._src.scene.picture import to_gray
from jaxdet_input._src.scene.scene import Scene

__all__ = [
    "AdjustGamma",
    "RGBtoGray",
    "RandomAdjustBrightness",
    "RandomAdjustContrast",
    "RandomAdjustHue",
    "RandomAdjustSaturation",
    "RandomDistortColor",
    "RandomRGBtoGray",
]

Pixels = Float[Array, "height width 3"]


class RandomAdjustBrightness(ColorOp):
    """Adds the same random amount to red, green and blue.

    Args:
        max_delta: The largest change either way, as a share of 255.

    Examples:
        Add or subtract up to 32 levels:

        >>> augment = [ops.RandomAdjustBrightness(max_delta=32 / 255)]
    """

    max_delta: NonNegative = 0.2

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return _brightness(scene, uniform(key, low=-self.max_delta, high=self.max_delta))


class _ByRandomFactor(ColorOp):
    min_delta: NonNegative = 0.8
    max_delta: NonNegative = 1.25

    def validate(self) -> None:
        check_order(self, "min_delta", "max_delta")


class RandomAdjustContrast(_ByRandomFactor):
    """Multiplies each channel's distance from its mean over the image by a random factor.

    Args:
        min_delta: The smallest factor. Factors under 1 lower the contrast.
        max_delta: The largest factor.

    Examples:
        >>> augment = [ops.RandomAdjustContrast(min_delta=0.5, max_delta=1.5)]
    """

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return _contrast(scene, uniform(key, low=self.min_delta, high=self.max_delta))


class RandomAdjustHue(ColorOp):
    """Rotates the hue by a random angle.

    Args:
        max_delta: The largest change either way, as a share of the full circle.

    Examples:
        Turn the hue by up to 18 degrees:

        >>> augment = [ops.RandomAdjustHue(max_delta=18 / 360)]
    """

    max_delta: Fraction = 0.02

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return _hue(scene, uniform(key, low=-self.max_delta, high=self.max_delta))


class RandomAdjustSaturation(_ByRandomFactor):
    """Multiplies the saturation, as HSV defines it, by a random factor.

    Args:
        min_delta: The smallest factor. A factor of 0 makes the image grey.
        max_delta: The largest factor.

    Examples:
        >>> augment = [ops.RandomAdjustSaturation(min_delta=0.5, max_delta=1.5)]
    """

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return _saturation(scene, uniform(key, low=self.min_delta, high=self.max_delta))


class RandomDistortColor(ColorOp):
    """Changes brightness, saturation, hue and contrast, each by a random amount.

    The ranges are fixed, as in TFOD. Brightness changes by up to 32 levels, and hue by up to 0.2 of
    the full circle. Saturation and contrast are multiplied by 0.5 to 1.5.

    Args:
        color_ordering: The order of the changes. 0 is brightness, saturation, hue, contrast. 1 is
            brightness, contrast, saturation, hue.

    Examples:
        Pick one of the two orders for each image:

        >>> augment = [ops.OneOf([ops.RandomDistortColor(0), ops.RandomDistortColor(1)])]
    """

    color_ordering: Literal[0, 1] = 0

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        brightness, saturation, hue, contrast = uniform(key, 4)
        scene = _brightness(scene, between(brightness, -32 / 255, 32 / 255))
        if self.color_ordering == 1:
            scene = _contrast(scene, 0.5 + contrast)
        scene = _hue(_saturation(scene, 0.5 + saturation), between(hue, -0.2, 0.2))
        return scene if self.color_ordering == 1 else _contrast(scene, 0.5 + contrast)


class AdjustGamma(ColorOp):
    """Computes `gain * pixel ** gamma`, with pixels on a scale from 0 to 1.

    Nothing is drawn at random, so every image gets the same curve.

    Args:
        gamma: The exponent. Above 1 it darkens the image, and below 1 it brightens it.
        gain: The factor on the result.

    Unlike TFOD:
        A value that earlier ops made negative counts as 0, and does not become NaN.

    Examples:
        Darken a fifth of the images:

        >>> augment = [ops.Maybe(ops.AdjustGamma(gamma=2.2), probability=0.2)]
    """

    gamma: NonNegative = 1.0
    gain: float = 1.0

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        def curve(pixels: Pixels) -> Pixels:
            return (255 * self.gain * (pixels.clip(0) / 255) ** self.gamma).clip(0, 255)

        return scene.recolor(curve)


class RandomRGBtoGray(ColorOp):
    """Makes some of the images grey, keeping three equal channels.

    Its name in configs is `random_rgb_to_gray`.

    Args:
        probability: The probability of making an image grey.

    Examples:
        >>> augment = [ops.RandomRGBtoGray(probability=0.2)]
    """

    _name = "random_rgb_to_gray"

    probability: Fraction = 0.1

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        chosen = chance(key, self.probability)
        return scene.recolor(lambda pixels: jnp.where(chosen, to_gray(pixels), pixels))


class RGBtoGray(ColorOp):
    """Makes every image grey, with one channel in place of three.

    To make only some images grey, use `RandomRGBtoGray`. For grey images in evaluation too, use the
    resizer's `convert_to_grayscale`.

    Its name in configs is `rgb_to_gray`.

    Raises:
        ConfigError: When the pipeline runs, if the op applies to only some examples, as within
            `Maybe`, or to only some of the images that an op such as `Mosaic` mixes.

    Unlike TFOD:
        Any op may follow it, and additional channels stay.

    Examples:
        >>> augment = [ops.RandomHorizontalFlip(), ops.RGBtoGray()]
    """

    _name = "rgb_to_gray"

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return dataclasses.replace(scene, _picture=scene._picture.grayed())


def _brightness(scene: Scene, delta: Array) -> Scene:
    return scene.recolor(lambda pixels: (pixels + 255 * delta).clip(0, 255))


def _contrast(scene: Scene, factor: Array) -> Scene:
    mean = scene.mean_color()[None, None]
    return scene.recolor(lambda pixels: (mean + (pixels - mean) * factor).clip(0, 255))


def _hue(scene: Scene, turn: Array) -> Scene:
    return scene.recolor(lambda pixels: turn_hue(pixels, turn).clip(0, 255))


def _saturation(scene: Scene, factor: Array) -> Scene:
    return scene.recolor(lambda pixels: scale_saturation(pixels, factor).clip(0, 255))


def hue_of(pixels: Pixels) -> Array:
    """Returns the hue, which runs from 0 to 1."""
    return _sixths(pixels) / 6 % 1


def _sixths(pixels: Pixels) -> Array:
    """Returns the hue in sixths of the circle, from -1 to 5."""
    red, green, blue = jnp.split(pixels, 3, -1)
    value, chroma = value_and_chroma(pixels)
    # Not `jnp.select`, whose argmax is a pass of its own over the canvas.
    sector = jnp.where(value == red, 0, jnp.where(value == green, 2, 4)).astype(pixels.dtype)
    offset = jnp.where(
        value == red, green - blue, jnp.where(value == green, blue - red, red - green)
    )
    return sector + offset / chroma


def turn_hue(pixels: Pixels, turn: Array) -> Pixels:
    """Adds `turn` to the hue, which runs from 0 to 1."""
    value, chroma = value_and_chroma(pixels)
    # Counted from where each channel begins to fall.
    angle = _sixths(pixels) + 6 * turn + np.array([[[5, 3, 1]]], np.float32)
    angle -= 6 * jnp.floor(angle / 6)
    return value - chroma * jnp.minimum(angle, 4 - angle).clip(0, 1)


def scale_saturation(pixels: Pixels, factor: Array) -> Pixels:
    """Multiplies the saturation, which stops at 1."""
    value, chroma = value_and_chroma(pixels)
    return value - (value - pixels) * jnp.minimum(factor, value / chroma)


def value_and_chroma(pixels: Pixels) -> tuple[Array, Array]:
    """Returns HSV's value and chroma. Chroma stays above 0, so grey needs no special case."""
    red, green, blue = jnp.split(pixels, 3, -1)
    value = jnp.maximum(jnp.maximum(red, green), blue)
    return value, jnp.maximum(value - jnp.minimum(jnp.minimum(red, green), blue), 1e-9)
