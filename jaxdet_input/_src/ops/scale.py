"""Ops that change the image's size during augmentation."""

import math
from typing import Any, get_args

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxdet_input._src.core.arguments import Count, Fraction, Positive, check_order
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.ops.base import GeometricOp
from jaxdet_input._src.ops.draws import between, uniform, whole_between
from jaxdet_input._src.scene.scene import Scene
from jaxdet_input._src.scene.select import select
from jaxdet_input._src.scene.view import Method, Sampling, ratio

__all__ = [
    "RandomDownscaleToTargetPixels",
    "RandomImageScale",
    "RandomResizeMethod",
    "RandomScaleCrop",
    "RandomScaleCropAndPadToSquare",
    "ResizeImage",
]


class RandomScaleCrop(GeometricOp):
    """Scales the image at random, and crops it to at most a square: large-scale jitter.

    The aspect ratio stays, and the crop's place is drawn uniformly for each axis. The op does not
    pad, so after a resizer that only pads, `Batch.true_shape` tells the image from the padding.

    Args:
        output_size: The side of the square, in pixels.
        scale_min: The smallest length of the scaled image's longer side, as a multiple of
            `output_size`.
        scale_max: The largest length of that side, as a multiple of `output_size`.
        half_pixel_centers: Whether to sample with half-pixel centres. False samples as TFOD does,
            and is what a TFOD config sets.
        antialias: Whether to average over all the pixels that a shrunk pixel covers.

    Examples:
        >>> augment = [ops.RandomScaleCrop(output_size=1024, scale_min=0.1, scale_max=2)]
        >>> resize = ops.IdentityResizer(max_size=1024)
    """

    _cuts_pixels = False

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
        draws = uniform(key, 3)
        side = self.output_size
        longer_side = between(draws[0], self.scale_min, self.scale_max) * side
        size = floats(scene.size)
        scaled = jnp.maximum(jnp.floor(longer_side * ratio(size, size.max())), 1)
        largest = math.ceil(self.scale_max * side)
        align: Any = "edges" if self.half_pixel_centers else "first"
        sampling = Sampling("BILINEAR", align, self.antialias, round_masks=True)
        scene = scene._resized(scaled, (largest, largest), sampling)
        start = jnp.floor(draws[1:] * jnp.maximum(scaled - side, 0))
        return scene.crop(start, (side, side), bound=(side, side))


class RandomScaleCropAndPadToSquare(RandomScaleCrop):
    """Runs `RandomScaleCrop`, and then pads to the square with black, as in EfficientDet.

    The padding lies at the bottom and the right, and counts as a part of the image.

    Args:
        output_size: The side of the square, in pixels.
        scale_min: The smallest length of the scaled image's longer side, as a multiple of
            `output_size`.
        scale_max: The largest length of that side, as a multiple of `output_size`.
        half_pixel_centers: Whether to sample with half-pixel centres. False samples as TFOD does,
            and is what a TFOD config sets.
        antialias: Whether to average over all the pixels that a shrunk pixel covers.

    Unlike TFOD:
        Masks stay boolean, where TFOD blurs their edges. Keypoints that are cut off become
        invisible, and scores are dropped with their boxes.

    Examples:
        >>> augment = [ops.RandomScaleCropAndPadToSquare(output_size=640)]
        >>> resize = ops.FixedShapeResizer(640, 640)
    """

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return super().apply(key, scene).pad((self.output_size, self.output_size))


class RandomImageScale(GeometricOp):
    """Scales both sides by the same random factor.

    A resizer that scales every image to one size undoes this, so follow the op with a crop, or with
    a resizer that only pads.

    Args:
        min_scale_ratio: The smallest factor.
        max_scale_ratio: The largest factor.
        half_pixel_centers: Whether to sample with half-pixel centres. False aligns the corner
            pixels as TFOD does, and is what a TFOD config sets.

    Unlike TFOD:
        Masks are scaled along their height and width, not their number and height.

    Examples:
        >>> augment = [ops.RandomImageScale(min_scale_ratio=0.8, max_scale_ratio=1.25)]
        >>> resize = ops.IdentityResizer(max_size=800)
    """

    min_scale_ratio: Positive = 0.5
    max_scale_ratio: Positive = 2.0
    half_pixel_centers: bool = True

    def validate(self) -> None:
        check_order(self, "min_scale_ratio", "max_scale_ratio")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        factor = uniform(key, low=self.min_scale_ratio, high=self.max_scale_ratio)
        height, width = (math.ceil(side * self.max_scale_ratio) for side in scene.bound)
        scaled = jnp.maximum(jnp.floor(floats(scene.size) * factor), 1)
        sampling = Sampling(align="edges" if self.half_pixel_centers else "corners")
        return scene._resized(scaled, (height, width), sampling)


class RandomDownscaleToTargetPixels(GeometricOp):
    """Shrinks the image to a random number of pixels, if it has more.

    The aspect ratio stays.

    Args:
        min_target_pixels: The smallest number of pixels, which is height times width.
        max_target_pixels: The largest number of pixels. TFOD's proto declares a default of 500,000,
            but TFOD uses the default given here.
        random_coef: The probability of leaving the image as it is.
        half_pixel_centers: Whether to sample with half-pixel centres. False samples as TFOD does,
            and is what a TFOD config sets.

    Examples:
        Imitate a camera of 0.1 to 0.3 megapixels for half of the images:

        >>> augment = [ops.RandomDownscaleToTargetPixels(100_000, 300_000, random_coef=0.5)]
    """

    min_target_pixels: Count = 300_000
    max_target_pixels: Count = 800_000
    random_coef: Fraction = 0.0
    half_pixel_centers: bool = True

    def validate(self) -> None:
        check_order(self, "min_target_pixels", "max_target_pixels")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        for_skip, for_pixels = uniform(key, 2)
        size = floats(scene.size)
        pixels = whole_between(for_pixels, self.min_target_pixels, self.max_target_pixels)
        shrunk = jnp.clip(jnp.floor(jnp.sqrt(ratio(pixels, size.prod())) * size), 1, size)
        size = jnp.where(for_skip < self.random_coef, size, shrunk)
        return scene.resize(size, bound=scene.bound, half_pixel_centers=self.half_pixel_centers)


class ResizeImage(GeometricOp):
    """Stretches the image to one size, for the ops that follow.

    It goes in `augment`, where a resizer cannot. The pipeline's resizer still sets the output's
    shape.

    Args:
        new_height: The result's height, in pixels.
        new_width: The result's width, in pixels.
        method: The interpolation: `"BILINEAR"`, `"NEAREST_NEIGHBOR"`, `"BICUBIC"` or `"AREA"`.
        half_pixel_centers: Whether to sample with half-pixel centres. False samples as TFOD does,
            and is what a TFOD config sets.
        antialias: Whether to average over all the pixels that a shrunk pixel covers.

    Examples:
        Resize first, so that a size in pixels means the same for every image:

        >>> augment = [ops.ResizeImage(640, 640), ops.DropSmallBoxes(min_size=4)]
    """

    _cuts_pixels = False

    new_height: Count
    new_width: Count
    method: Method = "BILINEAR"
    half_pixel_centers: bool = True
    antialias: bool = False

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return scene.resize(
            (self.new_height, self.new_width),
            half_pixel_centers=self.half_pixel_centers,
            antialias=self.antialias,
            method=self.method,
        )


class RandomResizeMethod(GeometricOp):
    """Stretches the image to one size, by a random one of the four methods of `ResizeImage`.

    Args:
        target_height: The result's height, in pixels.
        target_width: The result's width, in pixels.
        half_pixel_centers: Whether to sample with half-pixel centres. False samples as TFOD does,
            and is what a TFOD config sets.

    Unlike TFOD:
        Masks are resized too.

    Examples:
        >>> augment = [ops.RandomResizeMethod(target_height=320, target_width=480)]
        >>> resize = ops.FixedShapeResizer(320, 480)
    """

    _cuts_pixels = False

    target_height: Count
    target_width: Count
    half_pixel_centers: bool = True

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        size, methods = (self.target_height, self.target_width), get_args(Method)
        resized = [
            scene.resize(size, half_pixel_centers=self.half_pixel_centers, method=method)
            for method in methods
        ]
        return select((uniform(key) * len(methods)).astype(jnp.int32), resized)
