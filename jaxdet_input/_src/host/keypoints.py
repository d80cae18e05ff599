"""Checks an example's keypoints, and arranges them as the pipeline expects."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.example import (
    Example,
    as_array,
    checked_field,
    known_depths,
    required_field,
)


def stored_keypoints(example: Example) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns the points `[n, K, 2]`, zero where not labelled, and which are labelled."""
    stored = unchecked_keypoints(example)
    for _, message in points_in_pixels(stored[0]) if stored else ():
        raise DataError(message)
    return stored


def unchecked_keypoints(example: Example) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns what `stored_keypoints` does, and checks only the shapes."""
    stored, rows = required_field(example, "keypoints"), len(example.boxes)
    points = as_array("keypoints", () if stored is None else stored, np.float32)
    if not points.size:
        return None
    if points.ndim != 3 or points.shape[::2] != (rows, 2):
        raise DataError(f"keypoints must have shape [{rows}, K, 2], but has {list(points.shape)}.")
    labelled = ~np.isnan(points).any(-1)
    if example.keypoint_visibility is not None:
        visibility = as_array("keypoint_visibility", example.keypoint_visibility, np.float32)
        if visibility.shape != labelled.shape:
            raise DataError(
                f"keypoint_visibility has shape {list(visibility.shape)}, but keypoints has "
                f"{list(points.shape)}."
            )
        labelled &= visibility > 0
    return np.where(labelled[..., None], points, 0), labelled


def points_in_pixels(points: np.ndarray) -> Iterator[tuple[int, str]]:
    """Yields each object that has a point far outside the image, with a message."""
    is_far = (np.abs(points) > 2).any(-1)
    for row in np.flatnonzero(is_far.any(1)).tolist():
        y, x = points[row, column := is_far[row].argmax()]
        message = (
            f"keypoint {column} of object {row}, (y, x) = ({y:g}, {x:g}), looks like pixels. "
            "Divide by the image's height and width to get fractions."
        )
        yield row, message


def keypoints_of(
    example: Example, count: int, names: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `count` keypoints per object, matched by name if both sides have names."""
    if (stored := stored_keypoints(example)) is None:
        shape = len(example.boxes), count
        return np.zeros((*shape, 2), np.float32), np.zeros(shape, bool)
    points, labelled = (_arranged(each, example, count, names) for each in stored)
    return points, labelled


def depths_of(example: Example, count: int, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Returns the depths of those keypoints and their weights by field name, if there are any."""
    stored = unchecked_keypoints(example)
    shape = stored[1].shape if stored else (len(example.boxes), 0)
    depths = checked_field(example, "keypoint_depths", np.float32, shape)
    if depths is None or not stored:
        return {}
    depths, weights = (_arranged(v, example, count, names) for v in known_depths(example, depths))
    return {"keypoint_depths": depths, "keypoint_depth_weights": weights}


def _arranged(values: np.ndarray, example: Example, count: int, names: tuple[str, ...]) -> Any:
    """Puts the columns of `[n, K, ...]` in the order of `names`, with zeros for those it lacks."""
    own_names, own_count = list(example.keypoint_names), values.shape[1]
    if names and len(own_names) == own_count and tuple(own_names) != names:
        firsts = {name: own for own, name in reversed(list(enumerate(own_names)))}
        columns = [column for column, name in enumerate(names) if name in firsts]
        arranged = np.zeros((len(values), count, *values.shape[2:]), values.dtype)
        arranged[:, columns] = values[:, [firsts[names[column]] for column in columns]]
        return arranged
    if own_count != count:
        which = f" ({listing(own_names, 4)})" if own_names else ""
        raise DataError(f"each object has {own_count} keypoints{which}, but {count} are expected.")
    return values
