"""Finds what a pipeline accepts, but is often a mistake."""

from collections.abc import Iterator

import numpy as np

from jaxdet_input._src.core.example import Example
from jaxdet_input._src.io.images import Oriented, Size, exif_orientation, lacks_end_marker
from jaxdet_input._src.tools.check.rules import Rules

# A kind, a message, and the objects concerned.
Note = tuple[str, str, list[int]]

_MARGIN = 2  # Pixels by which an outline may miss its box.
_TURNS = {3: "half a turn", 6: "a quarter turn right", 8: "a quarter turn left"}


def of_image(image: bytes) -> Iterator[Note]:
    """Notes a missing end marker, and an EXIF orientation, which only some tools follow."""
    if lacks_end_marker(image):
        yield "repaired_images", "it lacks the end marker, but has all its pixels.", []
    if (orientation := exif_orientation(image)) != 1:
        done, other = ("applied", "ignore") if isinstance(image, Oriented) else ("ignored", "apply")
        message = (
            f"its EXIF orientation {orientation} ({_TURNS.get(orientation, 'mirrored')}) is "
            f"{done}. If the boxes do not fit the picture, set exif to {other!r}."
        )
        yield "rotated_images", message, []


def of_objects(example: Example, kept: np.ndarray, size: Size, rules: Rules) -> Iterator[Note]:
    """Notes repeated and tiny boxes, unnamed labels, and numbers that would spoil a loss."""
    label_map, seen = rules.checker.label_map, dict[tuple[float, ...], int]()
    names = label_map.names if label_map else ()
    labels, boxes = example.labels.tolist(), example.boxes.tolist()
    for index in kept.tolist():
        label, (top, left, bottom, right) = labels[index], boxes[index]
        first = seen.setdefault((label, top, left, bottom, right), index)
        if first != index and label >= 0 and not rules.merges_boxes:
            message = f"object {index} has the box and the class of object {first}."
            yield "duplicate_boxes", message, [first, index]
        height, width = (bottom - top) * size[0], (right - left) * size[1]
        if 0 < min(height, width) < 0.99:
            message = (
                f"box {index} has {width:.2g} x {height:.2g} pixels. Is it a stray click, or was "
                "it divided by the image's size twice?"
            )
            yield "tiny_boxes", message, [index]
        if 0 <= label < len(names) and not names[label]:
            message = (
                f"object {index} has the label {label}, which the label map does not name. Do the "
                "records number their classes in another way?"
            )
            yield "unnamed_labels", message, [index]
    for name in ("weights", "mask_weights", "area"):
        if (values := getattr(example, name)) is not None:
            for index in kept[~(np.isfinite(values) & (values >= 0))[kept]].tolist():
                message = f"{name} is {values[index]:g} for object {index}, and reaches the batch."
                yield "bad_numbers", message, [index]


def of_mask(mask: np.ndarray, box: np.ndarray, index: int) -> Iterator[Note]:
    """Notes a mask that is empty, or lies mostly outside a valid box."""
    if not (pixels := np.count_nonzero(mask)):
        yield "empty_masks", f"mask {index} has no pixel.", [index]
    elif (np.abs(box - 0.5) <= 0.6).all() and (box[2:] > box[:2]).all():
        corners = box * np.tile(mask.shape, 2) + np.repeat([-_MARGIN, _MARGIN + 1], 2)
        top, left, bottom, right = corners.clip(0).astype(int)
        if (outside := 1 - np.count_nonzero(mask[top:bottom, left:right]) / pixels) > 0.5:
            message = (
                f"{outside:.0%} of mask {index} lies outside its box. Are the masks in another "
                "order than the boxes, or inverted?"
            )
            yield "stray_masks", message, [index]


def of_keypoints(points: np.ndarray, kept: np.ndarray) -> Iterator[Note]:
    """Notes labelled points outside the image. Unlabelled points must be zeros."""
    is_outside = (np.abs(points - 0.5) > 0.51).any(-1)
    for index in kept[is_outside[kept].any(-1)].tolist():
        column = is_outside[index].argmax()
        y, x = points[index, column]
        message = (
            f"keypoint {column} of object {index}, (y, x) = ({y:g}, {x:g}), is labelled but lies "
            "outside the image. Was x swapped with y?"
        )
        yield "stray_keypoints", message, [index]
