"""Ops that pad the image."""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdet_input._src.core.arguments import Count, Natural
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.ops.base import GeometricOp
from jaxdet_input._src.ops.draws import uniform, whole_between
from jaxdet_input._src.scene.picture import Shape
from jaxdet_input._src.scene.scene import Scene

__all__ = ["PadToSize", "RandomAbsolutePadImage", "RandomPadImage"]


class RandomPadImage(GeometricOp):
    """Places the image at a random place on a larger one of a random size.

    The image is never cut, so a side that exceeds its maximum stays as it is.

    Args:
        min_image_height: The smallest padded height, in pixels. The image's own height counts if it
            is larger.
        min_image_width: The smallest padded width, in pixels. The image's own width counts if it is
            larger.
        max_image_height: The value that the padded height stays below. None means twice the image's
            height.
        max_image_width: The value that the padded width stays below. None means twice the image's
            width. Set both maxima, or neither.
        pad_color: The padding's colour, as red, green and blue from 0 to 255. If it is empty, the
            image's mean colour is used.

    Examples:
        >>> augment = [ops.RandomPadImage(max_image_height=800, max_image_width=800)]
    """

    min_image_height: Natural = 0
    min_image_width: Natural = 0
    max_image_height: Natural | None = None
    max_image_width: Natural | None = None
    pad_color: tuple[float, ...] = ()

    def validate(self) -> None:
        check_color(self, "pad_color")
        if (self.max_image_height is None) != (self.max_image_width is None):
            raise ConfigError("set both max_image_height and max_image_width, or neither.")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        most, bound = 2 * floats(scene.size), scale_bound(scene.bound, (2, 2))
        if self.max_image_height is not None and self.max_image_width is not None:
            height, width = self.max_image_height, self.max_image_width
            most = floats((height, width))
            bound = max(scene.bound[0], height), max(scene.bound[1], width)
        least = floats((self.min_image_height, self.min_image_width))
        return pad_at_random(uniform(key, 2, 2), scene, least, most, bound, self.pad_color or None)


class RandomAbsolutePadImage(GeometricOp):
    """Adds a random number of rows and of columns, split at random between the two sides.

    Args:
        max_height_padding: The value that the number of added rows stays below.
        max_width_padding: The value that the number of added columns stays below.
        pad_color: The padding's colour, as red, green and blue from 0 to 255. If it is empty, the
            image's mean colour is used.

    Examples:
        Add a black border of fewer than 200 rows and 200 columns:

        >>> augment = [ops.RandomAbsolutePadImage(200, 200, pad_color=(0, 0, 0))]
    """

    max_height_padding: Natural = 0
    max_width_padding: Natural = 0
    pad_color: tuple[float, ...] = ()

    def validate(self) -> None:
        check_color(self, "pad_color")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        size, added = floats(scene.size), (self.max_height_padding, self.max_width_padding)
        bound = scene.bound[0] + added[0], scene.bound[1] + added[1]
        most = size + floats(added)
        return pad_at_random(uniform(key, 2, 2), scene, size, most, bound, self.pad_color or None)


class PadToSize(GeometricOp):
    """Pads the bottom and the right to one size for the ops that follow, and cuts any excess.

    Unlike a resizer's padding, this padding counts as a part of the image.

    Args:
        height: The result's height, in pixels.
        width: The result's width, in pixels.
        pad_color: The padding's colour, as red, green and blue from 0 to 255. If it is empty, the
            padding is black.

    Examples:
        Fit the image into a grey square:

        >>> fit = ops.RandomShortestSize([640], max_size=640)
        >>> augment = [fit, ops.PadToSize(640, 640, pad_color=114)]
    """

    height: Count
    width: Count
    pad_color: tuple[float, ...] = ()

    def validate(self) -> None:
        check_color(self, "pad_color")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        size = self.height, self.width
        return scene.crop((0, 0), size, bound=size).pad(size, fill=self.pad_color or 0.0)


def pad_at_random(
    draws: Float[Array, "2 2"], scene: Scene, least: Array, most: Array, bound: Shape, fill: Any
) -> Scene:
    """Pads to a random size in `[least, most)`, with the mean colour if `fill` is None."""
    size = floats(scene.size)
    most = jnp.maximum(most, size)
    padded = whole_between(draws[0], jnp.clip(least, size, most), most)
    start = whole_between(draws[1], 0, padded - size)
    fill = scene._mean_fill() if fill is None else fill
    return scene.pad(padded, start=start, fill=fill, bound=bound)


def scale_bound(bound: Shape, factors: tuple[float, ...]) -> Shape:
    """Multiplies a bound's height and width by `factors`, but never shrinks it."""
    height, width = (math.ceil(n * max(by, 1)) for n, by in zip(bound, factors, strict=True))
    return height, width


def check_color(op: Any, name: str) -> None:
    """Rejects two values. One is for a grey image, and over three for additional channels."""
    if len(color := getattr(op, name)) == 2:
        raise ConfigError(f"{name} needs 3 values, but is {color}.")
