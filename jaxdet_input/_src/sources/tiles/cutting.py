"""Makes the example of one tile from that of its image."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxdet_input._src.core.boxes import CORNERS
from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example, as_array, dense_pose_of
from jaxdet_input._src.core.fields import FIELDS
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.io.lazy import Window
from jaxdet_input._src.io.parts import Once
from jaxdet_input._src.sources.tiles.layers import layers_in
from jaxdet_input._src.sources.tiles.objects import TileObjects, usable_corners

# The image extra with a tile's top, left, height and width, and its image's height and width.
TILE_WINDOW = "tile_window"
NO_TILE_SHOWS = "no tile shows min_visible"  # How such a cause in `Example.left_out` begins.

_OF_OBJECTS = [f for f in FIELDS if f.per == "object" and f.name in Example.__dataclass_fields__]


def cut_tile(
    example: Example, size: Size, window: Window, objects: TileObjects, once: Once
) -> Example:
    """Cuts every field, and decodes nothing. What is said of the whole image is copied."""
    indices, is_cut = objects.indices, ~np.isnan(objects.shares)
    fields = layers_in(example, size, window, once, indices)
    for name, group in ((field.name, field.group or field.name) for field in _OF_OBJECTS):
        if (values := getattr(example, name)) is not None:
            fields[name] = _rows(values, indices, len(example.boxes))
            if fields[name] is None and np.size(np.asarray(values, object)):
                fields["faults"].setdefault(group, f"{name} does not have a row for each box.")
    boxes = _moved(example.boxes[indices].reshape(-1, 2, 2), size, window).reshape(-1, 4)
    fields["boxes"] = np.where(is_cut[:, None], boxes.clip(0, 1), fields["boxes"])
    if example.area is not None:
        fields["area"] = fields["area"] * np.where(is_cut, objects.shares, 1)
    with contextlib.suppress(DataError):  # A pipeline that asks for the field names its fault.
        if fields.get("keypoints") is not None:
            fields |= _keypoints(fields, size, window)
    with contextlib.suppress(DataError):
        if fields.get("rotated_boxes") is not None:
            fields |= _corners(fields, usable_corners(example)[indices], size, window)
    if example.dense_pose is not None:
        try:
            each = dense_pose_of(example)
            fields["dense_pose"] = [_dense_pose(each[i], size, window) for i in indices.tolist()]
        except DataError as error:
            fields["faults"]["dense_pose"] = str(error)
    is_first = window[:2] == (0, 0)
    return dataclasses.replace(
        example,
        source_id=tile_id(example.source_id, window),
        object_extras={
            name: _extra_rows(values, indices, len(example.boxes))
            for name, values in example.object_extras.items()
        },
        image_extras={**example.image_extras, TILE_WINDOW: _place(example, size, window)},
        unknown_names=_unknown_names(example, indices, is_first),
        left_out=(*(example.left_out if is_first else ()), *map(_lost, objects.lost.tolist())),
        **fields,
    )


def tile_id(image_id: str, window: Window) -> str:
    return image_id and f"{image_id}@{window.top},{window.left}"


def with_points_in_tile(example: Example, names: Iterable[str]) -> Example:
    """Moves the extras of these names, which are points in a tile's image, into the tile.

    Only a pipeline knows which extras are points, so tiles keep them as they were.
    """
    if not (names := [*names]) or np.shape(place := example.image_extras.get(TILE_WINDOW, ())) != (
        6,
    ):
        return example
    top, left, height, width, *size = np.asarray(place).tolist()

    def moved(extras: Mapping[str, Any]) -> dict[str, Any]:
        found = dict(extras)
        for name in found.keys() & names:
            with contextlib.suppress(TypeError, ValueError):  # It is named when it is written.
                points = np.asarray(found[name], float)
                inside = _inside(points.reshape(-1, 2), size, Window(top, left, height, width))
                found[name] = inside.reshape(points.shape)
        return found

    return dataclasses.replace(
        example,
        object_extras=moved(example.object_extras),
        image_extras=moved(example.image_extras),
    )


def _rows(values: Any, indices: np.ndarray, count: int) -> Any:
    """Returns some objects' rows, or None unless there is one for each of so many."""
    if isinstance(values, list | tuple):
        return [values[index] for index in indices.tolist()] if len(values) == count else None
    return np.asarray(values)[indices] if np.shape(values)[:1] == (count,) else None


def _extra_rows(values: Any, indices: np.ndarray, count: int) -> Any:
    """Takes an extra that is stored flat too, as in records. Any other stays as it is."""
    if (rows := _rows(values, indices, count)) is not None:
        return rows
    is_flat = isinstance(values, np.ndarray) and count and not values.size % count
    return values.reshape(count, -1)[indices].ravel() if is_flat else values


def _moved(points: np.ndarray, size: Any, window: Window) -> np.ndarray:
    return (points.astype(float) * size - window[:2]) / window.size


def _inside(points: np.ndarray, size: Any, window: Window) -> np.ndarray:
    """Moves points, and makes those outside the tile NaN. One in pixels stays, to be refused."""
    moved = _moved(points, size, window)
    is_inside = (np.abs(moved - 0.5) <= 0.5 + 0.01 / np.array(window.size)).all(-1, keepdims=True)
    is_faulty = (np.abs(points) > 2).any(-1, keepdims=True)
    return np.where(is_faulty, points, np.where(is_inside, moved.clip(0, 1), np.nan))


def _keypoints(fields: dict[str, Any], size: Size, window: Window) -> dict[str, Any]:
    points, seen = (
        as_array("keypoints", fields["keypoints"], float),
        fields.get("keypoint_visibility"),
    )
    if points.ndim != 3 or points.shape[2] != 2:
        return {}
    points = _inside(points, size, window).astype(np.float32)
    if seen is not None and np.shape(seen) == points.shape[:2]:
        seen = np.where(np.isnan(points).any(-1), 0, seen)
    return {"keypoints": points, "keypoint_visibility": seen}


def _dense_pose(points: np.ndarray, size: Size, window: Window) -> np.ndarray:
    places = _inside(points[:, :2], size, window)
    stays = np.isnan(places).any(1) == np.isnan(points[:, :2]).any(1)
    return np.concatenate([places, points[:, 2:]], 1, dtype=np.float32)[stays]


def _corners(
    fields: dict[str, Any], ordered: np.ndarray, size: Size, window: Window
) -> dict[str, Any]:
    """Moves the rotated boxes. One stays whole, unless it reaches over a tile's side beyond it."""
    stored = as_array("rotated_boxes", fields["rotated_boxes"], float)
    if stored.shape != ordered.shape:
        return {}
    corners = np.where(np.isnan(ordered), stored, _moved(stored, size, window))
    for row in np.flatnonzero(((corners <= -1) | (corners >= 2)).any((1, 2))).tolist():
        if not np.isnan(ordered[row]).any():
            corners[row] = _shortened(_moved(ordered[row], size, window))
    return {"rotated_boxes": corners.astype(np.float32)}


def _shortened(corners: np.ndarray) -> np.ndarray:
    """Shortens a rotated box along its own sides, as far as that keeps what lies in the tile."""
    first, second, third, fourth = corners
    sides = np.stack([second - first + third - fourth, fourth - first + third - second]) / 2
    centre, tile = corners.mean(0), np.array([0.0, 0, 1, 1])[CORNERS]
    along = ((tile - centre) @ np.linalg.pinv(sides)).clip(-0.5, 0.5)
    shortened = centre + np.concatenate([along.min(0), along.max(0)])[CORNERS] @ sides
    return shortened.clip(-0.99, 1.99)


def _place(example: Example, size: Size, window: Window) -> np.ndarray:
    """Returns `TILE_WINDOW`. That of a tile of a tile refers to the first image."""
    outer = np.array(example.image_extras.get(TILE_WINDOW, (0, 0, *size, *size)))
    return np.concatenate([outer[:2] + window[:2], window.size, outer[4:]])


def _unknown_names(example: Example, indices: np.ndarray, is_first: bool) -> tuple[str, ...]:
    """Returns those of these objects. The first tile has those whose objects a source left out."""
    unknown, names = np.flatnonzero(example.labels == -1).tolist(), example.unknown_names
    by_object = dict(zip(unknown, names, strict=False))
    own = [by_object[index] for index in indices.tolist() if index in by_object]
    return *own, *(names[len(unknown) :] if is_first else ())


def _lost(index: int) -> str:
    return f"{NO_TILE_SHOWS} of the image's object {index}. Lower that, or raise size."
