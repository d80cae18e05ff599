"""Draws an example as it is stored, as far as it can be drawn."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example, dense_pose_of
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.host.deep import write_deep
from jaxdet_input._src.host.extras import names_of_points
from jaxdet_input._src.host.keypoints import stored_keypoints
from jaxdet_input._src.host.layers import map_of, masks_of
from jaxdet_input._src.host.options import Extras
from jaxdet_input._src.host.rotated import with_rotated_boxes
from jaxdet_input._src.io.images import decode_into, fitted_size, stored_size
from jaxdet_input._src.io.maps import StoredMap, resized_map
from jaxdet_input._src.io.pixel_range import PixelRange
from jaxdet_input._src.sources.derived.source import DerivedSource
from jaxdet_input._src.sources.formats.records.source import RecordSource
from jaxdet_input._src.sources.protocol import FIRST_VISIT, SourceAdapter, Visit
from jaxdet_input._src.sources.tiles.cutting import with_points_in_tile
from jaxdet_input._src.sources.writer.classes import ClassUse
from jaxdet_input._src.tools.preview.drawing import USUAL_LOOK, Look, draw
from jaxdet_input._src.tools.preview.rows import without_nan

# The optional fields that show in a picture. `Pipeline` and `Example` have these names too.
DRAWN_FIELDS = ("masks", "keypoints", "rotated_boxes", "segmentation", "dense_pose")
_RED = (255, 80, 70)


def stored_example(source: SourceAdapter, index: int, visit: Visit = FIRST_VISIT) -> Example:
    """Reads a record, from compressed files too."""
    return source.source._example(index) if source.is_sequential else source.read(index, visit)


def stored_names(source: SourceAdapter, indices: Iterable[int]) -> LabelMap | None:
    """Builds a label map from the class names that these records store beside their ids."""
    classes, records = ClassUse(), source.with_fields(()).source
    if isinstance(records, DerivedSource) and len(records._parts) == 1:
        (part,) = records._parts
        return stored_names(part.source, map(part._stored, indices))
    if isinstance(records, RecordSource):
        for index in indices:
            with contextlib.suppress(DataError):
                classes.add(records[index], records._class_texts(index))
    return classes.label_map()


def draw_stored(
    example: Example,
    label_map: LabelMap | None,
    fields: Collection[str],
    *,
    extras: Extras | None = None,
    marked: Collection[int] = (),
    look: Look = USUAL_LOOK,
    pixel_range: PixelRange | None = None,
) -> Image.Image:
    """Draws an example with these fields unless faulty, or only its `marked` objects, in red."""
    size = stored_size(example.image)
    shape = *fitted_size(size, (2 * look.side,) * 2), 3
    if pixel_range:
        (height, width), _ = write_deep(
            levels := np.empty(shape, np.uint16), None, example, pixel_range
        )
        pixels = levels * (255 / pixel_range.white)
    else:
        height, width = decode_into(pixels := np.empty(shape, np.uint8), example.image, size)
    names, labels = list(label_map.names if label_map else ()), example.labels.copy()
    for index, name in zip(np.flatnonzero(labels == -1), example.unknown_names, strict=False):
        labels[index] = len(names)
        names.append(f"{name}?")
    shown = [index for index in range(len(labels)) if index in marked or not marked]
    in_pixels = (example.boxes > 2).any(1, keepdims=True)  # Shown where they were meant to be.
    further: dict[str, Any] = {}
    for field in filter(fields.__contains__, DRAWN_FIELDS):
        with contextlib.suppress(DataError):
            further |= _drawn(example, field, shown)
    further["points"] = without_nan(
        [*further.get("points", ()), *_own_points(example, extras or {})]
    )
    if "segmentation" in further and StoredMap.of(example.segmentation).has_labels:
        further["map_names"] = names
    return draw(
        pixels[:height, :width],
        np.where(in_pixels, example.boxes / np.tile(size, 2), example.boxes)[shown],
        labels[shown],
        names=names,
        keypoint_names=example.keypoint_names or (label_map.keypoint_names if label_map else ()),
        colours=[_RED] * len(shown) if marked else None,
        **look._asdict() | further,
    )


def _drawn(example: Example, field: str, shown: list[int]) -> dict[str, Any]:
    """Returns one of `DRAWN_FIELDS` as arguments of `draw`."""
    if field == "masks":
        return {"masks": _masks(example, shown)}
    if field == "keypoints" and (stored := stored_keypoints(example)):
        return {"keypoints": np.where(stored[1][..., None], stored[0], np.nan)[shown]}
    if field == "rotated_boxes":
        return {"corners": np.nan_to_num(with_rotated_boxes(example).rotated_boxes[shown])}
    if field == "segmentation" and (own := map_of(example)) is not None:
        size = stored_size(example.image)
        return {"segmentation": resized_map(np.asarray(own), size, size)}
    if field == "dense_pose" and (points := dense_pose_of(example)):
        return {"points": [points[index][:, :2] for index in shown]}
    return {}


def _own_points(example: Example, extras: Extras) -> Iterator[np.ndarray]:
    example = with_points_in_tile(example, names := names_of_points(extras))
    stored = {**example.image_extras, **example.object_extras}
    for name in stored.keys() & names:
        with contextlib.suppress(TypeError, ValueError):
            yield np.asarray(stored[name], float).reshape(-1, 2)


def _masks(example: Example, shown: list[int]) -> Iterator[np.ndarray | None]:
    with contextlib.suppress(DataError):
        masks = masks_of(example)
        for index in shown:
            try:
                yield None if masks.items[index] is None else masks[index]
            except DataError:
                yield None
