"""The colour ops of torchvision, YOLOX and Ultralytics, which differ from TensorFlow's."""

import itertools
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdet_input._src.core.arguments import Fraction, Natural, NonNegative, check_order
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.ops.base import ColorOp
from jaxdet_input._src.ops.color import Pixels, hue_of, scale_saturation, turn_hue, value_and_chroma
from jaxdet_input._src.ops.draws import between, uniform
from jaxdet_input._src.scene.picture import to_gray
from jaxdet_input._src.scene.scene import Scene

__all__ = ["RandomHSVGains", "RandomHSVJitter", "RandomPhotometricDistort"]

_ORDERS = np.array(list(itertools.permutations(range(3))), np.int32)
# Less chroma than this is grey in eight bits. No common resize lands exactly on it.
_MIN_CHROMA = 0.37


class RandomPhotometricDistort(ColorOp):
    """Changes brightness, contrast, saturation, hue and the channels' order, as torchvision does.

    Contrast comes before or after saturation and hue, with equal odds.

    Args:
        probability: The probability of each of the five changes, drawn independently.
        min_brightness: The smallest factor on red, green and blue.
        max_brightness: The largest factor on red, green and blue.
        min_contrast: The smallest factor on each pixel's distance from the image's mean grey.
        max_contrast: The largest factor on that distance.
        min_saturation: The smallest factor on each pixel's distance from its own grey.
        max_saturation: The largest factor on that distance.
        max_hue: The largest change of hue either way, as a share of the full circle.

    Examples:
        >>> augment = [ops.RandomPhotometricDistort(probability=0.8, max_hue=0.1)]
    """

    probability: Fraction = 0.5
    min_brightness: NonNegative = 0.875
    max_brightness: NonNegative = 1.125
    min_contrast: NonNegative = 0.5
    max_contrast: NonNegative = 1.5
    min_saturation: NonNegative = 0.5
    max_saturation: NonNegative = 1.5
    max_hue: Fraction = 0.05

    def validate(self) -> None:
        for name in ("brightness", "contrast", "saturation"):
            check_order(self, f"min_{name}", f"max_{name}")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        for_chance, for_amount = uniform(key, 2, 6)
        chosen, contrast_is_first = for_chance < self.probability, for_chance[5] < 0.5
        low = floats((self.min_brightness, self.min_contrast, self.min_saturation, -self.max_hue))
        high = floats((self.max_brightness, self.max_contrast, self.max_saturation, self.max_hue))
        brightness, contrast, saturation, hue = jnp.where(
            chosen[:4], between(for_amount[:4], low, high), floats((1, 1, 1, 0))
        )
        pick = jnp.where(chosen[4], for_amount[4] * len(_ORDERS), 0).astype(jnp.int32)
        order = jnp.take(_ORDERS, pick, 0, mode="clip")

        scene = scene.recolor(lambda pixels: (pixels * brightness).clip(0, 255))
        scene = _contrast(scene, jnp.where(contrast_is_first, contrast, 1))
        scene = scene.recolor(lambda p: turn_hue(_scale_from(to_gray(p), p, saturation), hue))
        scene = _contrast(scene, jnp.where(contrast_is_first, 1, contrast))
        return scene.recolor(lambda pixels: _reorder_channels(pixels, order))


class RandomHSVJitter(ColorOp):
    """Adds random whole numbers to hue, saturation and value, as YOLOX does.

    The units are those of OpenCV's 8-bit HSV. As in OpenCV, grey has the hue of red, so that more
    saturation tints it.

    Args:
        max_hue: The value that the change of hue stays below either way, on a circle of 180.
        max_saturation: The value that the change of saturation stays below either way, on a scale
            from 0 to 255.
        max_value: The value that the change of HSV's value stays below either way, on a scale from
            0 to 255.
        probability: The probability of each of the three changes, drawn independently.

    Examples:
        Use twice the ranges of YOLOX:

        >>> augment = [ops.RandomHSVJitter(max_hue=10, max_saturation=60, max_value=60)]
    """

    max_hue: Natural = 5
    max_saturation: Natural = 30
    max_value: Natural = 30
    probability: Fraction = 0.5

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        for_chance, for_amount = uniform(key, 2, 3)
        most = floats((self.max_hue, self.max_saturation, self.max_value))
        amounts = jnp.trunc(between(for_amount, -most, most))
        shifts = jnp.where(for_chance < self.probability, amounts, 0)
        return scene.recolor(lambda pixels: shift_hsv(pixels, shifts))


class RandomHSVGains(ColorOp):
    """Multiplies hue, saturation and value by random factors, as Ultralytics' YOLO models do.

    Grey stays grey. The saturation stops at 1, and the value at 255.

    Args:
        max_hue: How far the factor on the hue may lie from 1. The hue is counted from red.
        max_saturation: How far the factor on the saturation may lie from 1.
        max_value: How far the factor on the value may lie from 1.
        hue_mode: `"FACTOR"` multiplies the hue. `"SHIFT"` turns all hues alike instead, by up to
            `max_hue` of the full circle, which is what Ultralytics 8.4 does.

    Examples:
        Ultralytics' `hsv_h: 0.015`, `hsv_s: 0.7` and `hsv_v: 0.4`:

        >>> augment = [ops.RandomHSVGains(0.015, 0.7, 0.4, hue_mode="SHIFT")]
    """

    max_hue: Fraction = 0.015
    max_saturation: Fraction = 0.7
    max_value: Fraction = 0.4
    hue_mode: Literal["FACTOR", "SHIFT"] = "FACTOR"

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        most = floats((self.max_hue, self.max_saturation, self.max_value))
        changes = between(uniform(key, 3), -most, most)
        return scene.recolor(lambda pixels: self._changed(pixels, changes))

    def _changed(self, pixels: Pixels, changes: Float[Array, "3"]) -> Pixels:
        turn = changes[0] * hue_of(pixels) if self.hue_mode == "FACTOR" else changes[0]
        value, _ = value_and_chroma(pixels)
        gain = jnp.minimum(1 + changes[2], 255 / jnp.maximum(value, 1))
        return (gain * scale_saturation(turn_hue(pixels, turn), 1 + changes[1])).clip(0, 255)


def shift_hsv(pixels: Pixels, shifts: Float[Array, "3"]) -> Pixels:
    """Adds to hue, saturation and value, in the units of OpenCV's eight-bit HSV."""
    value, chroma = value_and_chroma(pixels)
    is_gray = chroma < _MIN_CHROMA
    pure = jnp.where(is_gray, floats([[[1, 0, 0]]]), 1 - (value - pixels) / chroma)
    saturation = jnp.where(is_gray, 0, chroma / jnp.maximum(value, chroma)) + shifts[1] / 255
    fall = saturation.clip(0, 1) * (1 - turn_hue(pure, shifts[0] / 180))
    return ((value + shifts[2]).clip(0, 255) * (1 - fall)).clip(0, 255)


def _scale_from(gray: Array, pixels: Pixels, factor: Array) -> Pixels:
    return (gray + (pixels - gray) * factor).clip(0, 255)


def _contrast(scene: Scene, factor: Array) -> Scene:
    mean = to_gray(scene.mean_color()[None, None])
    return scene.recolor(lambda pixels: _scale_from(mean, pixels, factor))


def _reorder_channels(pixels: Pixels, order: Array) -> Pixels:
    """Reorders with `where`, which fuses with the steps before it as a gather would not."""
    red, green, blue = jnp.split(pixels, 3, -1)
    source = order[None, None]
    return jnp.where(source == 0, red, jnp.where(source == 1, green, blue))
