"""Random crops followed by padding, which also make objects smaller."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxdet_input._src.core.arguments import NonNegative, Positive
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.ops import crop
from jaxdet_input._src.ops.base import GeometricOp
from jaxdet_input._src.ops.crop import RandomCropImage, SSDRandomCrop, SSDRandomCropOperation
from jaxdet_input._src.ops.draws import between, uniform
from jaxdet_input._src.ops.pad import check_color, pad_at_random, scale_bound
from jaxdet_input._src.scene.scene import Scene

__all__ = [
    "RandomCropPadImage",
    "SSDRandomCropPad",
    "SSDRandomCropPadFixedAspectRatio",
    "SSDRandomCropPadFixedAspectRatioOperation",
    "SSDRandomCropPadOperation",
]

_Ratios = tuple[NonNegative, NonNegative]


class RandomCropPadImage(RandomCropImage):
    """Crops as `RandomCropImage` does, and then pads as `RandomPadImage` does.

    Args:
        min_object_covered: The share of its area that at least one box must have in the crop.
        min_aspect_ratio: The smallest width over height of the crop.
        max_aspect_ratio: The largest width over height of the crop.
        min_area: The smallest area of the crop, as a share of the image's.
        max_area: The largest area of the crop, as a share of the image's.
        overlap_thresh: The share of its box that an object needs in the crop to stay.
        clip_boxes: Whether to cut the remaining boxes to the crop, and hide the keypoints outside
            it.
        random_coef: The probability of not cropping. The image is padded either way.
        min_padded_size_ratio: The smallest padded height and width, as multiples of those before
            the crop.
        max_padded_size_ratio: The largest padded height and width, as multiples of those before the
            crop.
        pad_color: The padding's colour, as red, green and blue from 0 to 255. If it is empty, the
            crop's mean colour is used.

    Unlike TFOD:
        Masks and keypoints move with the image.

    Examples:
        Crop, and place the crop on an image of 1 to 1.5 times the former height and width:

        >>> augment = [ops.RandomCropPadImage(min_area=0.5, max_padded_size_ratio=(1.5, 1.5))]
    """

    min_padded_size_ratio: _Ratios = (1.0, 1.0)
    max_padded_size_ratio: _Ratios = (2.0, 2.0)
    pad_color: tuple[float, ...] = ()

    def validate(self) -> None:
        super().validate()
        check_color(self, "pad_color")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return _crop_and_pad([self], [self.pad_color] if self.pad_color else [], key, scene)


class SSDRandomCropPadOperation(SSDRandomCropOperation):
    """Holds one set of constraints and padding for `SSDRandomCropPad` to pick.

    Args:
        min_object_covered: The share of its area that at least one box must have in the crop.
        min_aspect_ratio: The smallest width over height of the crop.
        max_aspect_ratio: The largest width over height of the crop.
        min_area: The smallest area of the crop, as a share of the image's.
        max_area: The largest area of the crop, as a share of the image's.
        overlap_thresh: The share of its box that an object needs in the crop to stay.
        clip_boxes: Whether to cut the remaining boxes to the crop, and hide the keypoints outside
            it.
        random_coef: The probability of not cropping. The image is padded either way.
        min_padded_size_ratio: The smallest padded height and width, as multiples of those before
            the crop.
        max_padded_size_ratio: The largest padded height and width, as multiples of those before the
            crop.
        pad_color_r: The padding's red, from 0 to 255.
        pad_color_g: The padding's green, from 0 to 255.
        pad_color_b: The padding's blue, from 0 to 255.

    Examples:
        >>> limits = dict(min_aspect_ratio=0.5, max_aspect_ratio=2, min_area=0.3, max_area=1)
        >>> near = ops.SSDRandomCropPadOperation(max_padded_size_ratio=(1, 1), **limits)
        >>> far = ops.SSDRandomCropPadOperation(max_padded_size_ratio=(3, 3), **limits)
        >>> augment = [ops.SSDRandomCropPad([near, far])]
    """

    _: dataclasses.KW_ONLY
    min_padded_size_ratio: _Ratios = (1.0, 1.0)
    max_padded_size_ratio: _Ratios = (2.0, 2.0)
    pad_color_r: float = 0.0
    pad_color_g: float = 0.0
    pad_color_b: float = 0.0


class SSDRandomCropPad(GeometricOp):
    """Runs `RandomCropPadImage` with one of several sets of arguments, picked uniformly.

    Args:
        operations: The sets to pick from, each an `SSDRandomCropPadOperation`. If it is empty, the
            last six of `SSDRandomCrop` are used, and each pads to up to twice the image's height
            and width with the crop's mean colour.

    Unlike TFOD:
        Masks and keypoints move with the image.

    Examples:
        >>> augment = [ops.RandomHorizontalFlip(), ops.SSDRandomCropPad()]
    """

    operations: tuple[SSDRandomCropPadOperation, ...] = ()

    @property
    def zoom(self) -> float:
        return SSDRandomCrop(self.operations).zoom

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        default = [SSDRandomCropPadOperation(**vars(each)) for each in crop.SSD_OPERATIONS[1:]]
        fills = [(each.pad_color_r, each.pad_color_g, each.pad_color_b) for each in self.operations]
        return _crop_and_pad(self.operations or default, fills, key, scene)


class SSDRandomCropPadFixedAspectRatioOperation(SSDRandomCropOperation):
    """Holds one set of constraints for `SSDRandomCropPadFixedAspectRatio` to pick.

    Args:
        min_object_covered: The share of its area that at least one box must have in the crop.
        min_aspect_ratio: The smallest width over height of the crop.
        max_aspect_ratio: The largest width over height of the crop.
        min_area: The smallest area of the crop, as a share of the image's.
        max_area: The largest area of the crop, as a share of the image's.
        overlap_thresh: The share of its box that an object needs in the crop to stay.
        clip_boxes: Whether to cut the remaining boxes to the crop, and hide the keypoints outside
            it.
        random_coef: The probability of not cropping.

    Examples:
        >>> large_crop = ops.SSDRandomCropPadFixedAspectRatioOperation(
        ...     min_aspect_ratio=0.5, max_aspect_ratio=2, min_area=0.5, max_area=1
        ... )
        >>> augment = [ops.SSDRandomCropPadFixedAspectRatio([large_crop], aspect_ratio=1)]
    """


class SSDRandomCropPadFixedAspectRatio(GeometricOp):
    """Runs `SSDRandomCrop`, then pads the bottom and the right with black to one aspect ratio.

    The padded size is drawn between the two ratios, as far as `aspect_ratio` allows. The crop is
    never cut to reach it.

    Args:
        operations: The sets of constraints to pick from, each an
            `SSDRandomCropPadFixedAspectRatioOperation`. If it is empty, the seven of
            `SSDRandomCrop` are used.
        aspect_ratio: The padded width over the padded height.
        min_padded_size_ratio: The smallest padded height and width, as multiples of the crop's.
        max_padded_size_ratio: The largest padded height and width, as multiples of the crop's.

    Examples:
        Pad each crop to a square, so that a square resizer distorts nothing:

        >>> augment = [ops.SSDRandomCropPadFixedAspectRatio(aspect_ratio=1)]
        >>> resize = ops.FixedShapeResizer(300, 300)
    """

    operations: tuple[SSDRandomCropPadFixedAspectRatioOperation, ...] = ()
    aspect_ratio: Positive = 1.0
    min_padded_size_ratio: _Ratios = (1.0, 1.0)
    max_padded_size_ratio: _Ratios = (2.0, 2.0)

    @property
    def zoom(self) -> float:
        return SSDRandomCrop(self.operations).zoom

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        for_crop, for_pad = jax.random.split(key)
        scene = SSDRandomCrop(self.operations).apply(for_crop, scene)
        size, aspect = floats(scene.size), floats([1 / self.aspect_ratio, self.aspect_ratio])
        tightest = jnp.maximum(size, jnp.flip(size) * aspect)
        most = jnp.maximum(size * floats(self.max_padded_size_ratio) / tightest, 1).min()
        least = jnp.clip((size * floats(self.min_padded_size_ratio) / tightest).max(), 1, most)
        height, width = scale_bound(scene.bound, self.max_padded_size_ratio)
        bound = (
            max(height, math.ceil(scene.bound[1] / self.aspect_ratio)),
            max(width, math.ceil(scene.bound[0] * self.aspect_ratio)),
        )
        return scene.pad(jnp.round(between(uniform(for_pad), least, most) * tightest), bound=bound)


def _crop_and_pad(
    choices: Sequence[Any], fills: Sequence[tuple[float, ...]], key: PRNGKeyArray, scene: Scene
) -> Scene:
    for_crop, for_pad = jax.random.split(key)
    cropped, choice = crop.crop_by_one_of(choices, for_crop, scene)
    ratios = np.array([(c.min_padded_size_ratio, c.max_padded_size_ratio) for c in choices])
    least, most = jnp.floor(floats(ratios)[choice] * floats(scene.size)[None])
    bound = scale_bound(scene.bound, tuple(np.max(ratios, 0)[1].tolist()))
    fill = floats(fills)[choice] if fills else None
    return pad_at_random(uniform(for_pad, 2, 2), cropped, least, most, bound, fill)
