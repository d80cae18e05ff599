"""Examples that show their rotated boxes and their classes in their pixels."""

import dataclasses

import numpy as np
from helpers import encode

import jaxdet_input as jdi

SIZE = (60, 80)
NAMES = ("red", "green", "blue", "dark")
DARK = 3  # The class of the background.


def corners_of(cx, cy, width, height, angle):
    """`(y, x)` in pixels. The angle is clockwise on the screen."""
    halves = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j])
    points = (
        cx + 1j * cy + (halves.real * width + 1j * halves.imag * height) / 2 * np.exp(1j * angle)
    )
    return np.stack([points.imag, points.real], -1)


def depth_in(rectangle, shape):
    """How far each pixel's centre lies inside a rotated box. It is negative outside."""
    cx, cy, width, height, angle = rectangle
    y, x = np.indices(shape) + 0.5
    turned = (x - cx + 1j * (y - cy)) * np.exp(-1j * angle)
    return np.minimum(width / 2 - np.abs(turned.real), height / 2 - np.abs(turned.imag))


def rectangles(index, size=SIZE):
    """Three rotated boxes `(cx, cy, w, h, angle)`, apart from one another."""
    rng, unit = np.random.default_rng(index), min(size)
    centres = np.array([[0.25, 0.28], [0.75, 0.28], [0.5, 0.73]]) * size[::-1]
    sides = rng.uniform((0.33, 0.14), (0.4, 0.2), (3, 2)) * unit
    return np.column_stack([centres, sides, rng.uniform(-np.pi / 2, np.pi / 2, 3)])


def turned(index, size=SIZE, **fields):
    """Object `k` is a rotated rectangle that is 255 in channel `k`, and has that class."""
    boxes = rectangles(index, size)
    inside = np.stack([depth_in(box, size) > 0 for box in boxes], -1)
    example = jdi.Example(
        inside * np.uint8(255),
        labels=[0, 1, 2],
        rotated_boxes=np.array([corners_of(*box) / size for box in boxes]),
        segmentation=np.where(inside.any(-1), inside.argmax(-1), DARK),
        masks=np.moveaxis(inside, -1, 0),
        source_id=f"image-{index}",
    )
    return dataclasses.replace(example, **fields)


def with_everything(index, size=SIZE):
    """An encoded example with every kind of annotation."""
    rng, example = np.random.default_rng(index), turned(index, size)
    on_bodies = [np.column_stack([rng.random((n, 4)), rng.integers(0, 24, n)]) for n in (2, 0, 4)]
    return dataclasses.replace(
        example,
        image=encode(example.image),
        keypoints=rng.random((3, 2, 2)),
        keypoint_names=("left_end", "right_end"),
        keypoint_depths=rng.normal(size=(3, 2)),
        keypoint_depth_weights=[[1, 0.5], [0, 2], [1, 1]],
        track_ids=[index, 7, -1],
        dense_pose=on_bodies,
        context_features=rng.normal(size=(index % 3, 4)),
        object_extras={"ends": rng.random((3, 2, 2)), "words": ["a", "", "é"]},
        image_extras={"sun": rng.random((1, 2)), "caption": f"Image {index}", "tags": ["one"]},
    )


EVERYTHING = {
    **dict.fromkeys(("rotated_boxes", "segmentation", "masks", "keypoints"), True),
    **dict.fromkeys(("track_ids", "keypoint_depths"), True),
    "dense_pose": jdi.DensePose(4),
    "context_features": (2, 4),
    "extras": {"ends": jdi.Points(2), "sun": jdi.Points(1)},
}
