"""Ops that add noise and patches. They affect additional channels too."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdet_input._src.core.arguments import Count, Fraction, Natural, NonNegative, check_order
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.ops.base import ColorOp
from jaxdet_input._src.ops.draws import between, uniform, whole_between
from jaxdet_input._src.scene.render import within
from jaxdet_input._src.scene.scene import Scene
from jaxdet_input._src.scene.view import ratio

__all__ = ["RandomBlackPatches", "RandomPatchGaussian", "RandomPixelValueScale"]


class RandomPixelValueScale(ColorOp):
    """Multiplies each channel of each pixel by a random factor of its own.

    Additional channels are changed too.

    Args:
        minval: The smallest factor.
        maxval: The largest factor.

    Examples:
        Add noise of up to 10% of each value:

        >>> augment = [ops.RandomPixelValueScale(minval=0.9, maxval=1.1)]
    """

    minval: float = 0.9
    maxval: float = 1.1

    def validate(self) -> None:
        check_order(self, "minval", "maxval")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        def paint(canvas: Array, extent: Array) -> Array:
            factors = uniform(key, *canvas.shape, low=self.minval, high=self.maxval)
            return (canvas * factors).clip(0, 255)

        return scene.repaint(paint, all_channels=True)


class RandomBlackPatches(ColorOp):
    """Blacks out squares at random places. The objects under them stay.

    Args:
        max_black_patches: The largest number of squares.
        probability: The probability that each of those squares is drawn.
        size_to_image_ratio: A square's side, as a share of the image's shorter side.

    Unlike TFOD:
        It works on a grey image, and with additional channels, which it blacks out too.

    Examples:
        Black out up to four squares, and two on average:

        >>> augment = [ops.RandomBlackPatches(max_black_patches=4, size_to_image_ratio=0.2)]
    """

    max_black_patches: Natural = 10
    probability: Fraction = 0.5
    size_to_image_ratio: Fraction = 0.1

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        draws, size = uniform(key, self.max_black_patches, 3), floats(scene.size)
        side = jnp.floor(size.min() * self.size_to_image_ratio)
        starts = jnp.floor(draws[:, 1:] * (1 - self.size_to_image_ratio) * size[None])
        stops = starts + jnp.where(draws[:, :1] < self.probability, side, 0)

        def paint(canvas: Array, extent: Array) -> Array:
            scale, shape = ratio(extent, size)[None], canvas.shape[:2]
            squares = jax.vmap(within, (0, 0, None))(starts * scale, stops * scale, shape)
            return jnp.where(squares.any(0), 0, canvas)

        return scene.repaint(paint, all_channels=True)


class RandomPatchGaussian(ColorOp):
    """Adds Gaussian noise in a square around a random pixel (Lopes et al., 2019).

    Additional channels get noise too.

    Args:
        min_patch_size: The square's smallest side, in pixels.
        max_patch_size: The value that the side stays below, unless the two bounds are equal.
        min_gaussian_stddev: The noise's smallest standard deviation, as a share of 255.
        max_gaussian_stddev: The noise's largest standard deviation, as a share of 255.
        random_coef: The probability of leaving the image as it is.

    Examples:
        >>> augment = [ops.RandomPatchGaussian(max_patch_size=100, max_gaussian_stddev=0.3)]
    """

    min_patch_size: Count = 1
    max_patch_size: Count = 250
    min_gaussian_stddev: NonNegative = 0.0
    max_gaussian_stddev: NonNegative = 1.0
    random_coef: Fraction = 0.0

    def validate(self) -> None:
        check_order(self, "min_patch_size", "max_patch_size")
        check_order(self, "min_gaussian_stddev", "max_gaussian_stddev")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        for_patch, for_noise = jax.random.split(key)
        draws, size = uniform(for_patch, 5), floats(scene.size)
        side = whole_between(draws[0], self.min_patch_size, self.max_patch_size)
        side = jnp.where(draws[1] < self.random_coef, 0, side)
        spread = 255 * between(draws[2], self.min_gaussian_stddev, self.max_gaussian_stddev)
        start = jnp.floor(draws[3:] * size) - jnp.floor(side / 2)

        def paint(canvas: Array, extent: Array) -> Array:
            scale = ratio(extent, size)
            patch = within(start * scale, (start + side) * scale, canvas.shape[:2])
            noise = spread * jax.random.normal(for_noise, canvas.shape, jnp.float32)
            return jnp.where(patch, (canvas + noise).clip(0, 255), canvas)

        return scene.repaint(paint, all_channels=True)
