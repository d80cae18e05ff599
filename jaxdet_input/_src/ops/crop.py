"""Random crops that keep enough of an object, distributed as TensorFlow's are."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxdet_input._src.core import boxes as box_math
from jaxdet_input._src.core.arguments import Arguments, Fraction, Positive, Share, check_order
from jaxdet_input._src.ops.base import GeometricOp
from jaxdet_input._src.ops.draws import uniform
from jaxdet_input._src.scene.scene import Scene

__all__ = ["RandomCropImage", "SSDRandomCrop", "SSDRandomCropOperation"]

_ATTEMPTS = 100


class RandomCropImage(GeometricOp):
    """Crops to a random rectangle that covers enough of at least one object.

    The op tries 100 rectangles and takes the first that meets the constraints. If none does, the
    image stays whole. In an image without objects, the whole image counts as the one object.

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
        Keep at least three quarters of the image, wherever its objects are:

        >>> augment = [ops.RandomCropImage(min_object_covered=0, min_area=0.75)]
    """

    min_object_covered: Fraction = 1.0
    min_aspect_ratio: Positive = 0.75
    max_aspect_ratio: Positive = 1.33
    min_area: Share = 0.1
    max_area: Share = 1.0
    overlap_thresh: Fraction = 0.3
    clip_boxes: bool = True
    random_coef: Fraction = 0.0

    def validate(self) -> None:
        _check_ranges(self)

    @property
    def zoom(self) -> float:
        return _zoom([self])

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return crop_by_one_of([self], key, scene)[0]


class SSDRandomCropOperation(Arguments):
    """Holds one set of constraints for `SSDRandomCrop` to pick.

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
        Ask for either a third of some object, or all of one:

        >>> limits = dict(min_aspect_ratio=0.5, max_aspect_ratio=2, min_area=0.3, max_area=1)
        >>> loose = ops.SSDRandomCropOperation(min_object_covered=0.33, **limits)
        >>> strict = ops.SSDRandomCropOperation(min_object_covered=1, **limits)
        >>> augment = [ops.SSDRandomCrop([loose, strict])]
    """

    _: dataclasses.KW_ONLY
    min_object_covered: Fraction = 0.0
    min_aspect_ratio: Positive
    max_aspect_ratio: Positive
    min_area: Share
    max_area: Share
    overlap_thresh: Fraction = 0.0
    clip_boxes: bool = True
    random_coef: Fraction = 0.0

    def validate(self) -> None:
        _check_ranges(self)


class SSDRandomCrop(GeometricOp):
    """Crops by one of several sets of constraints, picked uniformly (Liu et al., 2016).

    This is TFOD's version of SSD's crop, in which each set works as `RandomCropImage` does.
    torchvision's version is `RandomIoUCrop`.

    By default there are TFOD's seven sets. They ask for 0, 0.1, 0.3, 0.5, 0.7, 0.9 or all of some
    object, and drop the objects of which the crop shows less. Each allows aspect ratios from 0.5 to
    2 and areas from 0.1 to 1, and leaves 15% of the images whole.

    Args:
        operations: The sets to pick from, each an `SSDRandomCropOperation`. If it is empty, TFOD's
            seven are used.

    Unlike TFOD:
        Keypoints that are cut off become invisible, and the other fields of a dropped object go
        with it. The same holds for all crops.

    Examples:
        >>> augment = [ops.RandomHorizontalFlip(), ops.SSDRandomCrop()]
    """

    operations: tuple[SSDRandomCropOperation, ...] = ()

    @property
    def zoom(self) -> float:
        return _zoom(self.operations or SSD_OPERATIONS)

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return crop_by_one_of(self.operations or SSD_OPERATIONS, key, scene)[0]


_Constraints = RandomCropImage | SSDRandomCropOperation


def _check_ranges(constraints: _Constraints) -> None:
    check_order(constraints, "min_aspect_ratio", "max_aspect_ratio")
    check_order(constraints, "min_area", "max_area")


SSD_OPERATIONS = tuple(
    SSDRandomCropOperation(
        min_object_covered=share,
        min_aspect_ratio=0.5,
        max_aspect_ratio=2.0,
        min_area=0.1,
        max_area=1.0,
        overlap_thresh=share,
        random_coef=0.15,
    )
    for share in (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
)


def _zoom(choices: Sequence[_Constraints]) -> float:
    return max(
        math.sqrt(max(choice.max_aspect_ratio, 1 / choice.min_aspect_ratio) / choice.min_area)
        for choice in choices
    )


def crop_by_one_of(
    choices: Sequence[_Constraints], key: PRNGKeyArray, scene: Scene
) -> tuple[Scene, Array]:
    """Crops by a randomly picked choice, and returns the scene and that choice's index."""
    draws = uniform(key, 1 + _ATTEMPTS, 4)
    choice = (draws[0, 0] * len(choices)).astype(jnp.int32)
    names = [field.name for field in dataclasses.fields(RandomCropImage)]
    table = np.array([[getattr(each, name) for name in names] for each in choices], np.float32)
    limits = dict(zip(names, jnp.take(table, choice, 0, mode="clip"), strict=True))
    size = jnp.asarray(scene.size, jnp.float32)
    windows, possible = _candidates(draws[1:], size, limits)
    accepted = possible & _covers_an_object(windows, scene, limits["min_object_covered"])
    window = jnp.where(accepted.any(), windows[accepted.argmax()], jnp.pad(size, (2, 0)))
    cropped = scene._settled().crop(
        window[:2],
        window[2:] - window[:2],
        min_overlap=limits["overlap_thresh"],
        clip_boxes=limits["clip_boxes"] > 0,
        when=draws[0, 1] >= limits["random_coef"],
    )
    return cropped, choice


def _candidates(
    draws: Float[Array, "n 4"], size: Float[Array, "2"], limits: dict[str, Any]
) -> tuple[Float[Array, "n 4"], Bool[Array, " n"]]:
    """Returns windows in whole pixels, and which of them keep the limits on area.

    The aspect ratio is uniform, and given that, so is the height (not the area).
    """
    for_aspect, for_height, for_top, for_left = draws.T
    rows, columns = size
    narrowest, widest = limits["min_aspect_ratio"], limits["max_aspect_ratio"]
    aspect = narrowest + for_aspect * (widest - narrowest)
    least, most = limits["min_area"] * rows * columns, limits["max_area"] * rows * columns

    def width_at(height: Array) -> Array:
        return jnp.round(height * aspect)

    full_width = jnp.floor((columns + 0.5) / aspect)
    full_width = jnp.where(width_at(full_width) > columns, full_width - 1, full_width)
    tallest = jnp.minimum(jnp.round(jnp.sqrt(most / aspect)), jnp.minimum(full_width, rows))
    shortest = jnp.minimum(jnp.round(jnp.sqrt(least / aspect)), tallest)
    height = shortest + jnp.floor(for_height * (tallest - shortest + 1))
    # Rounding may have taken the area just past a limit.
    height = jnp.where(height * width_at(height) < least, height + 1, height)
    height = jnp.where(height * width_at(height) > most, height - 1, height)
    width = width_at(height)

    top, left = jnp.floor(for_top * (rows - height)), jnp.floor(for_left * (columns - width))
    area = height * width
    possible = (least <= area) & (area <= most) & (height <= rows) & (width <= columns)
    return jnp.stack([top, left, top + height, left + width], -1), possible


def _covers_an_object(
    windows: Float[Array, "n 4"], scene: Scene, share: Array
) -> Bool[Array, " n"]:
    """Tells which windows cover `share` of some box that has area when cut to whole pixels."""
    size = jnp.asarray(scene.size, jnp.float32)
    boxes = jnp.floor(scene.boxes.clip(0, 1) * jnp.tile(size, 2)[None])
    area = box_math.area(boxes)
    needed = jnp.where(scene.valid & (area >= 1), share * area, jnp.inf)
    covered = (box_math.overlap(windows, boxes) >= needed[None]).any(1)
    return jnp.where(scene.valid.any(), covered, box_math.area(windows) >= share * size.prod())
