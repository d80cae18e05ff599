"""Crops with a given aspect ratio."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxdet_input._src.core import arguments
from jaxdet_input._src.core.arguments import Arguments, Count, Fraction, Positive, Share
from jaxdet_input._src.ops.base import GeometricOp
from jaxdet_input._src.ops.crop import SSD_OPERATIONS, SSDRandomCrop, SSDRandomCropOperation
from jaxdet_input._src.ops.draws import uniform
from jaxdet_input._src.scene.scene import Scene

__all__ = [
    "RandomCropToAspectRatio",
    "RandomSquareCropByScale",
    "SSDRandomCropFixedAspectRatio",
    "SSDRandomCropFixedAspectRatioOperation",
]


class RandomCropToAspectRatio(GeometricOp):
    """Cuts out the largest rectangle of an aspect ratio, at a random place.

    Args:
        aspect_ratio: The crop's width over its height.
        overlap_thresh: The share of its box that an object needs in the crop to stay.
        clip_boxes: Whether to cut the remaining boxes to the crop, and hide the keypoints outside
            it.

    Examples:
        Crop to a square, so that a square resizer distorts nothing:

        >>> augment = [ops.RandomCropToAspectRatio(aspect_ratio=1)]
        >>> resize = ops.FixedShapeResizer(512, 512)
    """

    aspect_ratio: Positive = 1.0
    overlap_thresh: Fraction = 0.3
    clip_boxes: bool = True

    @property
    def zoom(self) -> float:
        return 2.0  # A photo's longer side is seldom more than twice its shorter one.

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        height, width = size = jnp.asarray(scene.size, jnp.float32)
        fitting = jnp.round(jnp.stack([width / self.aspect_ratio, height * self.aspect_ratio]))
        window = jnp.clip(fitting, 1, size)
        start = jnp.floor(uniform(key, 2) * (size - window + 1))
        return scene.crop(
            start, window, min_overlap=self.overlap_thresh, clip_boxes=self.clip_boxes
        )


class SSDRandomCropFixedAspectRatioOperation(Arguments):
    """Holds one set of constraints for `SSDRandomCropFixedAspectRatio` to pick.

    Args:
        min_object_covered: The share of its area that at least one box must have in the crop.
        min_area: The smallest area of the crop, as a share of the image's.
        max_area: The largest area of the crop, as a share of the image's.
        overlap_thresh: The share of its box that an object needs in the crop to stay.
        clip_boxes: Whether to cut the remaining boxes to the crop, and hide the keypoints outside
            it.
        random_coef: The probability of not cropping.

    Examples:
        >>> close_up = ops.SSDRandomCropFixedAspectRatioOperation(
        ...     min_object_covered=0.5, min_area=0.1, max_area=0.5
        ... )
        >>> augment = [ops.SSDRandomCropFixedAspectRatio([close_up], aspect_ratio=4 / 3)]
    """

    _: dataclasses.KW_ONLY
    min_object_covered: Fraction = 0.0
    min_area: Share
    max_area: Share
    overlap_thresh: Fraction = 0.0
    clip_boxes: bool = True
    random_coef: Fraction = 0.0

    def validate(self) -> None:
        arguments.check_order(self, "min_area", "max_area")


class SSDRandomCropFixedAspectRatio(GeometricOp):
    """Crops as `SSDRandomCrop` does, but always to one aspect ratio.

    An image that the first crop leaves whole is then cut to that ratio by
    `RandomCropToAspectRatio`.

    Args:
        operations: The sets of constraints to pick from, each an
            `SSDRandomCropFixedAspectRatioOperation`. If it is empty, the seven of `SSDRandomCrop`
            are used.
        aspect_ratio: The crop's width over its height.

    Unlike TFOD:
        `aspect_ratio` applies without `operations` too. If no operation clips boxes, neither does
        the last cut.

    Examples:
        >>> augment = [ops.SSDRandomCropFixedAspectRatio(aspect_ratio=640 / 480)]
        >>> resize = ops.FixedShapeResizer(height=480, width=640)
    """

    operations: tuple[SSDRandomCropFixedAspectRatioOperation, ...] = ()
    aspect_ratio: Positive = 1.0

    @property
    def zoom(self) -> float:
        return self._crop.zoom

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        for_crop, for_shape = jax.random.split(key)
        clip_boxes = any(operation.clip_boxes for operation in self._crop.operations)
        to_shape = RandomCropToAspectRatio(self.aspect_ratio, clip_boxes=clip_boxes)
        return to_shape.apply(for_shape, self._crop.apply(for_crop, scene))

    @property
    def _crop(self) -> SSDRandomCrop:
        shape = {"min_aspect_ratio": self.aspect_ratio, "max_aspect_ratio": self.aspect_ratio}
        choices: Any = (vars(each) | shape for each in self.operations or SSD_OPERATIONS)
        return SSDRandomCrop(tuple(SSDRandomCropOperation(**choice) for choice in choices))


class RandomSquareCropByScale(GeometricOp):
    """Crops a square of a random size around a random centre, as CenterNet does.

    The square may reach beyond the image, and is black there.

    Args:
        max_border: How many pixels the centre stays from the image's edges. For a small image, the
            distance is halved until it fits.
        scale_min: The square's smallest side, as a multiple of the image's longer side.
        scale_max: The square's largest side, as a multiple of the image's longer side.
        num_scales: How many evenly spaced scales there are to pick from.

    Unlike TFOD:
        The image's last row and column stay, where TFOD blacks them out.

    Examples:
        Pick one of the scales 0.6, 0.7, and so on up to 1.3:

        >>> augment = [ops.RandomSquareCropByScale(scale_min=0.6, scale_max=1.3, num_scales=8)]
    """

    max_border: Count = 128
    scale_min: Positive = 0.6
    scale_max: Positive = 1.3
    num_scales: Count = 8

    def validate(self) -> None:
        arguments.check_order(self, "scale_min", "scale_max")

    @property
    def zoom(self) -> float:
        return max(1 / self.scale_min, 1.0)

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        draws = uniform(key, 3)
        size = jnp.asarray(scene.size, jnp.float32)
        scales = np.linspace(self.scale_min, self.scale_max, self.num_scales, dtype=np.float32)
        scale = jnp.take(scales, (draws[0] * self.num_scales).astype(jnp.int32), mode="clip")
        side = jnp.maximum(jnp.floor(scale * size.max()), 1)

        halved = self.max_border / 2.0 ** np.arange(self.max_border.bit_length() + 1)[:, None]
        halved = halved.astype(np.float32)
        border = jnp.where(2 * halved <= size[None], np.floor(halved), 0).max(0)
        start = border + jnp.floor(draws[1:] * (size - 2 * border + 1)) - jnp.floor(side / 2)

        first = jnp.clip(start, 0, size - 1)
        largest = math.ceil(self.scale_max * max(scene.bound))
        return scene.crop(first, start + side - first).pad(
            (side, side), start=jnp.maximum(first - start, 0), bound=(largest, largest)
        )
