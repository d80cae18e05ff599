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
    """Crops as `RandomCropImage` does, with its arguments, then pads as `RandomPadImage` does.

    >>> RandomCropPadImage(max_padded_size_ratio=[1.5, 1.5]).min_padded_size_ratio
    (1.0, 1.0)

    Attributes:
        min_padded_size_ratio: With `max_padded_size_ratio`, the range of the padded height and
            width, over those before the crop.
        pad_color: Red, green and blue from 0 to 255; by default the crop's mean.

    Unlike TFOD:
        Masks and keypoints move with the image.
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
    """One choice of `SSDRandomCropPad`, with arguments as in `RandomCropPadImage`."""

    _: dataclasses.KW_ONLY
    min_padded_size_ratio: _Ratios = (1.0, 1.0)
    max_padded_size_ratio: _Ratios = (2.0, 2.0)
    pad_color_r: float = 0.0
    pad_color_g: float = 0.0
    pad_color_b: float = 0.0


class SSDRandomCropPad(GeometricOp):
    """Runs `RandomCropPadImage` with one of several sets of arguments, picked uniformly.

    >>> SSDRandomCropPad()
    SSDRandomCropPad(operations=())

    Attributes:
        operations: The choices. The default is the last six of `SSDRandomCrop`, each padded to up
            to twice the image's size with the crop's mean.

    Unlike TFOD:
        Masks and keypoints move with the image.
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
    """One choice of `SSDRandomCropPadFixedAspectRatio`, with arguments as in `RandomCropImage`."""


class SSDRandomCropPadFixedAspectRatio(GeometricOp):
    """Runs `SSDRandomCrop`, then pads the bottom and the right with black to one aspect ratio.

    >>> SSDRandomCropPadFixedAspectRatio(aspect_ratio=1.5).operations
    ()

    Attributes:
        operations: The choices; by default those of `SSDRandomCrop`.
        aspect_ratio: The padded width over the padded height.
        min_padded_size_ratio: With `max_padded_size_ratio`, the range of the padded height and
            width over the crop's, as far as the shape allows.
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
