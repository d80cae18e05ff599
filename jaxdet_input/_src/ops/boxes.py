"""Ops that change only the boxes."""

import dataclasses
from typing import Literal

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxdet_input._src.core.arguments import AtLeastOne, Fraction, NonNegative
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.ops.base import Op
from jaxdet_input._src.ops.draws import uniform
from jaxdet_input._src.scene.scene import Scene

__all__ = ["DropCutBoxes", "DropSmallBoxes", "RandomJitterBoxes", "ScaleBoxesToPixelCoordinates"]


class DropCutBoxes(Op):
    """Drops the objects of which earlier crops, warps and mosaics have left too little.

    Args:
        min_visible: The share of its box's area that an object needs in view, after all those ops
            together. In a pipeline with rotated boxes, it is the share of the rotated box.

    Examples:
        Drop the objects that the edge of a mosaic has cut to less than a quarter:

        >>> augment = [ops.Mosaic(size=640), ops.DropCutBoxes(min_visible=0.25)]
    """

    min_visible: Fraction = 0.1

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        # The slack keeps rounding from dropping a box that lies wholly inside.
        return scene.keep(scene.visible_share * (1 + 1e-4) >= self.min_visible)


class DropSmallBoxes(Op):
    """Drops the objects whose box is too small or too thin, such as slivers left by a crop.

    Args:
        min_size: The length that both sides must exceed, in pixels of the image as it is at this
            op. The pipeline's resizer comes later, and does not count.
        max_aspect_ratio: The value that the longer side over the shorter must stay below. None sets
            no limit.

    Examples:
        >>> augment = [ops.RandomSizeCrop(), ops.DropSmallBoxes(min_size=2, max_aspect_ratio=20)]
    """

    min_size: NonNegative = 1.0
    max_aspect_ratio: AtLeastOne | None = None

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        sides = (scene.boxes[:, 2:] - scene.boxes[:, :2]) * floats(scene.size)[None]
        if self.max_aspect_ratio is not None:
            scene = scene.keep(sides.max(1) < self.max_aspect_ratio * sides.min(1))
        return scene.keep((sides > self.min_size).all(1))


class RandomJitterBoxes(Op):
    """Moves each side of each box by a small random amount, within the image.

    Pixels, masks and keypoints stay where they are. A rotated box is stretched as its upright box
    is.

    Args:
        ratio: The largest change in a side's distance from the box's centre, as a share of that
            distance.
        jitter_mode: Which way the sides move. `"DEFAULT"` moves them either way, `"EXPAND"`
            outwards and `"SHRINK"` inwards. `"EXPAND_SYMMETRIC"` and `"SHRINK_SYMMETRIC"` keep the
            box's centre. `"EXPAND_SYMMETRIC_XY"` and `"SHRINK_SYMMETRIC_XY"` keep its aspect ratio
            too.

    Unlike TFOD:
        A box that is left without area is dropped.

    Examples:
        Make each box up to 20% higher and wider:

        >>> augment = [ops.RandomJitterBoxes(ratio=0.2, jitter_mode="EXPAND")]
    """

    ratio: NonNegative = 0.05
    jitter_mode: Literal[
        "DEFAULT",
        "EXPAND",
        "SHRINK",
        "EXPAND_SYMMETRIC",
        "SHRINK_SYMMETRIC",
        "EXPAND_SYMMETRIC_XY",
        "SHRINK_SYMMETRIC_XY",
    ] = "DEFAULT"

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        mode, starts, stops = self.jitter_mode, scene.boxes[:, :2], scene.boxes[:, 2:]
        centres, halves = (starts + stops) / 2, jnp.maximum((stops - starts) / 2, 1e-9)
        low = 1 if mode.startswith("EXPAND") else 1 - self.ratio
        high = 1 if mode.startswith("SHRINK") else 1 + self.ratio
        before, after = uniform(key, len(starts), 2, 2, low=low, high=high).swapaxes(0, 1)
        if "SYMMETRIC" in mode:
            room = jnp.abs(jnp.minimum(centres, 1 - centres) / halves)
            if mode.endswith("XY"):
                before, room = before[:, :1], room.min(1, keepdims=True)
            before = after = jnp.minimum(before, room)
        boxes = jnp.concatenate([centres - halves * before, centres + halves * after], 1)
        return scene.with_boxes(boxes.clip(0, 1))


class ScaleBoxesToPixelCoordinates(Op):
    """Multiplies the output's coordinates by the size that the image has at this op.

    This op is here for TFOD configs. The size that it uses is the one before the resizer, so for
    boxes in pixels of the output, use `Pipeline(box_units="pixels")` instead.

    Raises:
        ConfigError: When the pipeline runs, if the op applies to only some examples, as within
            `Maybe`.

    Unlike TFOD:
        Later ops still move boxes and keypoints correctly, since the multiplication comes last.

    Examples:
        >>> augment = [ops.ResizeImage(300, 300), ops.ScaleBoxesToPixelCoordinates()]
    """

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return dataclasses.replace(scene, _box_scale=floats(scene.size))
