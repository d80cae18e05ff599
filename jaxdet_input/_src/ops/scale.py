"""Scale jitter."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxdet_input._src.arguments import Count, Positive, check_order
from jaxdet_input._src.device.view import ratio
from jaxdet_input._src.ops.base import GeometricOp
from jaxdet_input._src.ops.scene import Scene

__all__ = ["RandomScaleCropAndPadToSquare"]


class RandomScaleCropAndPadToSquare(GeometricOp):
    """Scales the image at random, then crops and pads it to a square, as EfficientDet does.

    The crop's place is uniform. Padding is black, at the bottom and the right.

    >>> RandomScaleCropAndPadToSquare(output_size=640).scale_max
    2.0

    Attributes:
        output_size: The side of the square.
        scale_min: With `scale_max`, the range of the image's longer side over `output_size`.
        half_pixel_centers: False samples as TFOD does, and is what a TFOD config sets.
        antialias: Whether to average over all the pixels that a shrunk pixel covers.
    """

    output_size: Count = 512
    scale_min: Positive = 0.1
    scale_max: Positive = 2.0
    half_pixel_centers: bool = True
    antialias: bool = False

    def validate(self) -> None:
        check_order(self, "scale_min", "scale_max")

    @property
    def zoom(self) -> float:
        return max(self.scale_max, 1.0)

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        draws = jax.random.uniform(key, (3,), jnp.float32)
        side = self.output_size
        longer_side = (self.scale_min + draws[0] * (self.scale_max - self.scale_min)) * side
        size = jnp.asarray(scene.size, jnp.float32)
        scaled = jnp.maximum(jnp.floor(longer_side * ratio(size, size.max())), 1)
        largest = math.ceil(self.scale_max * side)
        scene = scene.resize(
            scaled,
            bound=(largest, largest),
            half_pixel_centers=self.half_pixel_centers,
            antialias=self.antialias,
        )
        start = jnp.floor(draws[1:] * jnp.maximum(scaled - side, 0))
        return scene.crop(start, (side, side)).pad((side, side))
