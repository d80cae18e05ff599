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
    """Drops the objects of which the crops, warps and mosaics before it have left too little.

    >>> DropCutBoxes(min_visible=0.25)
    DropCutBoxes(min_visible=0.25)

    Attributes:
        min_visible: The share of its box's area that an object needs in view, after all those ops
            together. With rotated boxes, it is the share of those.
    """

    min_visible: Fraction = 0.1

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        # The slack keeps rounding from dropping a box that lies wholly inside.
        return scene.keep(scene.visible_share * (1 + 1e-4) >= self.min_visible)


class DropSmallBoxes(Op):
    """Drops the objects whose box is too short or too narrow, such as slivers left by a crop.

    >>> DropSmallBoxes().min_size
    1.0

    Attributes:
        min_size: The length that both sides must exceed, in pixels of the current picture.
        max_aspect_ratio: What the longer side over the shorter must stay below.
    """

    min_size: NonNegative = 1.0
    max_aspect_ratio: AtLeastOne | None = None

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        sides = (scene.boxes[:, 2:] - scene.boxes[:, :2]) * floats(scene.size)[None]
        if self.max_aspect_ratio is not None:
            scene = scene.keep(sides.max(1) < self.max_aspect_ratio * sides.min(1))
        return scene.keep((sides > self.min_size).all(1))


class RandomJitterBoxes(Op):
    """Moves each side of each box a little, within the image. Masks and keypoints stay.

    A rotated box is stretched as its upright one is.

    >>> RandomJitterBoxes(ratio=0.2, jitter_mode="EXPAND")
    RandomJitterBoxes(ratio=0.2, jitter_mode='EXPAND')

    Attributes:
        ratio: The most by which a side's distance from the centre changes, as a share of it.
        jitter_mode: `"DEFAULT"` moves sides either way, `"EXPAND"` outwards, `"SHRINK"` inwards.
            With `_SYMMETRIC` added the centre stays, and with `_SYMMETRIC_XY` the shape too.

    Unlike TFOD:
        A box that is left without area is dropped.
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
    """Multiplies the coordinates of the output by the size that the image has at this point.

    That is not its size after the resizer. For that, use `Pipeline(box_units="pixels")` instead.

    >>> ScaleBoxesToPixelCoordinates()
    ScaleBoxesToPixelCoordinates()

    Unlike TFOD:
        Later ops still move boxes and keypoints correctly, since the product is taken last.
    """

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return dataclasses.replace(scene, _box_scale=floats(scene.size))
