"""Draws an example as it is stored, as far as it can be drawn."""

import contextlib
from collections.abc import Collection, Iterable, Iterator

import numpy as np
from PIL import Image

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.host.keypoints import stored_keypoints
from jaxdet_input._src.host.layers import masks_of
from jaxdet_input._src.io.images import decode_into, fitted_size, stored_size
from jaxdet_input._src.sources.derived.source import DerivedSource
from jaxdet_input._src.sources.formats.records.source import RecordSource
from jaxdet_input._src.sources.protocol import SourceAdapter
from jaxdet_input._src.sources.writer.classes import ClassUse
from jaxdet_input._src.tools.preview.drawing import USUAL_LOOK, Look, draw

_RED = (255, 80, 70)


def stored_example(source: SourceAdapter, index: int) -> Example:
    """Reads a record, from compressed files too."""
    return source.source._example(index) if source.is_sequential else source[index]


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
    *,
    masks: bool,
    keypoints: bool,
    marked: Collection[int] = (),
    look: Look = USUAL_LOOK,
) -> Image.Image:
    """Draws an example without faulty masks or keypoints, or only its `marked` objects, in red."""
    size = stored_size(example.image)
    pixels = np.empty((*fitted_size(size, (2 * look.side,) * 2), 3), np.uint8)
    height, width = decode_into(pixels, example.image, size)
    names, labels = list(label_map.names if label_map else ()), example.labels.copy()
    for index, name in zip(np.flatnonzero(labels == -1), example.unknown_names, strict=False):
        labels[index] = len(names)
        names.append(f"{name}?")
    shown = [index for index in range(len(labels)) if index in marked or not marked]
    in_pixels = (example.boxes > 2).any(1, keepdims=True)  # Shown where they were meant to be.
    points = None
    with contextlib.suppress(DataError):
        if keypoints and (stored := stored_keypoints(example)):
            points = np.where(stored[1][..., None], stored[0], np.nan)[shown]
    return draw(
        pixels[:height, :width],
        np.where(in_pixels, example.boxes / np.tile(size, 2), example.boxes)[shown],
        labels[shown],
        names=names,
        masks=_masks(example, shown) if masks else None,
        keypoints=points,
        keypoint_names=example.keypoint_names or (label_map.keypoint_names if label_map else ()),
        colours=[_RED] * len(shown) if marked else None,
        **look._asdict(),
    )


def _masks(example: Example, shown: list[int]) -> Iterator[np.ndarray | None]:
    with contextlib.suppress(DataError):
        masks = masks_of(example)
        for index in shown:
            try:
                yield None if masks.items[index] is None else masks[index]
            except DataError:
                yield None
