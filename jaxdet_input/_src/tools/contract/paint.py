"""Paints images whose pixels show where each annotation belongs, and checks batches of them."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from PIL import Image, ImageFilter

from jaxdet_input._src.core.example import Example
from jaxdet_input._src.ops.base import Op
from jaxdet_input._src.ops.resize import FixedShapeResizer, Resizer
from jaxdet_input._src.pipeline.pipeline import Pipeline

_MASK_WEIGHTS, _WEIGHTS = 10, 20  # Each plus the object's channel.
EXTRAS: dict[str, Any] = {"channel": jax.ShapeDtypeStruct((), np.int32)}


def annotated(index: int, size: tuple[int, int] | None = None) -> Example:
    """Paints object `k` as an L of 255 in channel `k`, with keypoints on its corner and arms."""
    rng = np.random.default_rng(index)
    shape = np.array(size or rng.integers(40, 65, 2))
    pixels = np.zeros((*shape, 3), np.uint8)
    boxes, keypoints = [], []
    for channel in range(3):
        extent = rng.integers(shape // 4, shape // 2)
        top, left = start = rng.integers(0, shape - extent + 1)
        bottom, right = start + extent
        pixels[top:bottom, left:right, channel] = 255
        pixels[top : (top + bottom) // 2, (left + right) // 2 + 1 : right, channel] = 0
        boxes.append(np.array([top, left, bottom, right]) / np.tile(shape, 2))
        keypoints.append((start + np.array([[3, 1], [1, 1], [3, 3]]) / 4 * extent) / shape)
    channels = np.arange(3)
    return Example(
        pixels,
        boxes,
        channels,
        weights=_WEIGHTS + channels,
        masks=np.moveaxis(pixels, -1, 0) > 0,
        mask_weights=_MASK_WEIGHTS + channels,
        keypoints=keypoints,
        keypoint_names=["corner", "left_arm", "right_arm"],
        object_extras={"channel": channels},
    )


def usual_examples() -> list[Example]:
    """Returns the painted examples that a pipeline has by default."""
    return [annotated(index) for index in range(20)]


def awkward_examples() -> list[Example]:
    """Returns edge cases (no objects, one pixel, one row, a speck), and one to name keypoints."""

    def grey(height: int, width: int, boxes: list[list[float]]) -> Example:
        image, zeros = np.full((height, width, 3), 90, np.uint8), [0] * len(boxes)
        masks = np.ones((len(boxes), height, width))
        return Example(image, boxes, zeros, masks=masks, object_extras={"channel": zeros})

    whole, speck = [0.0, 0.0, 1.0, 1.0], [0.5, 0.5, 0.5001, 0.5001]
    odd = grey(40, 50, []), grey(1, 1, [whole]), grey(1, 64, [whole]), grey(64, 2, [speck])
    return [*odd, annotated(0)]


def pipeline_with(*steps: Op, source: Sequence[Example] = (), **arguments: Any) -> Pipeline:
    """Builds a pipeline for `assert_on_the_paint` from ops, of which the last may be a resizer."""
    augment, resize = steps[:-1], steps[-1]
    if not isinstance(resize, Resizer):
        augment, resize = steps, FixedShapeResizer(64, 64)
    defaults: dict[str, Any] = {
        "batch_size": 8,
        "masks": True,
        "keypoints": True,
        "box_units": "pixels",
        "max_boxes": 12,
        "max_input_boxes": 12,
        "extras": EXTRAS,
    }
    examples = source or usual_examples()
    return Pipeline(examples, augment=augment, resize=resize, **defaults | arguments)


def assert_on_the_paint(
    batch: Any, *, tight: bool = True, blur: float = 1.0, mixed: bool = False
) -> int:
    """Checks every object of a batch on the host against its channel, and counts them.

    Args:
        tight: Whether a box must be the bounds of its mask. A crop may cut an arm off an L.
        blur: By how many stored pixels, or output pixels if those are larger, edges may move.
        mixed: Whether paint may be half as bright, and lie in the box of another image's object.
    """
    for field in (batch.masks, batch.keypoints, batch.keypoint_visibility, batch.mask_weights):
        require(not field[~batch.valid].any(), "an empty slot is not zero")
    slack_by_row = slacks(batch, blur)
    centres = np.moveaxis(np.indices(batch.masks.shape[-2:]), 0, -1) + 0.5
    for row, slot in np.argwhere(batch.valid):
        channel, slack = batch.extras["channel"][row, slot], slack_by_row[row]
        ids = batch.mask_weights[row, slot] - _MASK_WEIGHTS, batch.weights[row, slot] - _WEIGHTS
        require(ids == (channel, channel), "an object has another's fields")
        paint = batch.image[row, ..., channel] > (80 if mixed else 127)
        mask, box = batch.masks[row, slot], batch.boxes[row, slot]
        in_box = np.minimum(centres - box[:2], box[2:] - centres).min(-1)
        deep_paint = eroded(paint, slack) & (in_box > slack)
        require(not (eroded(mask, slack) & ~paint).any(), "a mask is off its object")
        require(mixed or not (deep_paint & ~mask).any(), "a mask misses a part of its object")
        require(not (mask & (in_box < -slack)).any(), "a box misses a part of its object")
        if tight and min(box[2:] - box[:2]) > 2 * slack:
            points = np.argwhere(mask)
            bounds = [*points.min(0), *points.max(0) + 1] if mask.any() else np.inf
            require(np.abs(box - bounds).max() <= slack, "a box is larger than its object")
        for point in batch.keypoints[row, slot][batch.keypoint_visibility[row, slot]]:
            near = np.abs(centres - point).max(-1) <= slack
            in_reach = (np.minimum(point - box[:2], box[2:] - point) >= -slack).all()
            on_paint = paint[near].any() or not eroded(mask, slack).any()
            require(in_reach and on_paint, "a keypoint is off its object")
    return int(batch.valid.sum())


def slacks(batch: Any, blur: float = 1.0) -> np.ndarray:
    """Returns how many output pixels each row's edges may move. Turned pixels reach further."""
    zooms = np.abs(np.linalg.inv(batch._to_stored[..., :2])).sum(2).max(1)
    return 0.5 + blur * np.maximum(zooms, 1)


def require(condition: Any, fault: str) -> None:
    """Asserts a condition, even under `python -O`."""
    if not condition:
        raise AssertionError(fault)


def eroded(region: np.ndarray, depth: float) -> np.ndarray:
    """Returns a region without `depth` pixels of its rim."""
    framed = Image.fromarray(np.pad(region, 1).astype(np.uint8))
    return np.asarray(framed.filter(ImageFilter.MinFilter(2 * int(depth) + 1)), bool)[1:-1, 1:-1]
