"""Makes an `Example` of an image and its rows in a table."""

import dataclasses
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import Relabeling
from jaxdet_input._src.core.rotated import upright_hulls
from jaxdet_input._src.io.images import (
    Exif,
    Size,
    exif_orientation,
    oriented,
    same_aspect,
    stored_size,
)
from jaxdet_input._src.sources.box_formats import BOX_FORMATS, BoxFormat, box_text, from_corners
from jaxdet_input._src.sources.table import CROWD, DIFFICULT, GROUP_OF, Annotations
from jaxdet_input._src.sources.table_shapes import TableShapes
from jaxdet_input._src.sources.texts import as_columns


class Picture(NamedTuple):
    """An encoded image, its size, and the size that its coordinates refer to."""

    image: bytes
    size: Size
    frame: Size


@dataclasses.dataclass
class TableExamples:
    """Its methods take the number of a record in the table, and the rows of its objects."""

    found: dataclasses.InitVar[Annotations]
    relabeling: Relabeling
    exif: Exif

    def __post_init__(self, found: Annotations) -> None:
        self._table, self._applies_exif = found.table, found.applies_exif
        self._shapes = TableShapes(found)

    def picture(self, record: int, content: bytes) -> Picture:
        """Turns an image as it was annotated, and tests its size against the declared one."""
        name, declared = self._table.files[record], self._table.declared_size(record)
        try:
            image = oriented(content, self.exif, lambda: declared, self._applies_exif)
            size = stored_size(image)
        except DataError as error:
            raise DataError(f"{name}: {error}") from None
        if not self._table.in_pixels:
            return Picture(image, size, (1, 1))
        if declared is None or same_aspect(declared, size):
            return Picture(image, size, declared or size)
        if same_aspect(declared[::-1], size) and exif_orientation(image) >= 5:
            return Picture(image, size, declared[::-1])  # `exif` overrules the declared size.
        raise DataError(
            f"the annotation is for {declared[1]} x {declared[0]} pixels, but {name} has "
            f"{size[1]} x {size[0]}. If the image was cut, stretched or turned, use the original. "
            "If the boxes fit it, correct the declared size or set it to 0."
        )

    def labels(self, rows: np.ndarray) -> np.ndarray:
        """Returns the objects' labels. An unknown class is -1."""
        return self.relabeling.objects(np.asarray(self._table.classes)[rows])[0]

    def written_box(self, row: int) -> tuple[str, bool]:
        """Returns a box as its file has it, and whether that is in pixels."""
        table = self._table
        corners, code = table.boxes[4 * row : 4 * row + 4], table.formats[row]
        format: BoxFormat = BOX_FORMATS[code] if code >= 0 else "xyxy"
        text = box_text(from_corners(corners, format), format)
        return text if code >= 0 else f"around its shape {text}", table.in_pixels

    def example(
        self,
        record: int,
        rows: np.ndarray,
        picture: Picture,
        fields: Collection[str],
        causes: Iterable[str],
    ) -> Example:
        """Returns the example with these optional fields. `causes` are of the objects left out."""
        table, (image, size, frame) = self._table, picture
        taken = slice(None) if len(table) == 1 else rows  # A view costs less, for a row's table.
        boxes = np.frombuffer(table.boxes).reshape(-1, 4)[taken]
        if table.in_pixels and boxes.size and 0 < boxes.max() < 1.1 and (boxes % 1).any():
            raise DataError("the boxes look like fractions of the image, but should be pixels.")
        with np.errstate(over="ignore", invalid="ignore"):  # The pipeline refuses what overflows.
            boxes = (boxes / (frame * 2)).astype(np.float32)
            if table.clips_hulls:
                hulls = upright_hulls(self._shapes.corners(rows, frame))
                boxes = np.where(np.isnan(hulls), boxes, hulls)
            scale = size[0] * size[1] / (frame[0] * frame[1])
            areas = np.frombuffer(table.areas, np.float32)[taken] * scale
            if count := np.count_nonzero(unstated := np.isnan(areas)):
                inside = boxes[unstated].clip(0, 1)
                areas[unstated] = ((inside[:, 2:] - inside[:, :2]) * size).prod(1)
        labels, unknown = self.relabeling.objects(np.frombuffer(table.classes, np.intc)[taken])
        flags = np.frombuffer(table.flags, np.uint8)[taken]

        optional: dict[str, Any] = {"faults": {}}
        left_out = [*causes]
        readers: dict[str, Callable[[], dict[str, Any]]] = {
            "masks": lambda: self._shapes.masks(rows, image, size, frame, left_out),
            "keypoints": lambda: self._shapes.keypoints(rows, frame, left_out),
            "image_labels": lambda: self._image_labels(record),
            "rotated_boxes": lambda: self._shapes.rotated_boxes(rows, frame),
            "extras": lambda: self._texts(record, rows),
        }
        for name in filter(fields.__contains__, readers):
            try:
                optional |= readers[name]()
            except DataError as error:
                optional["faults"][name] = str(error)
        return Example(
            image,
            boxes,
            labels,
            source_id=table.source_ids[record],
            is_crowd=flags & CROWD,
            difficult=flags & DIFFICULT,
            group_of=groups if np.count_nonzero(groups := flags & GROUP_OF) else None,
            area=None if 0 < count == len(rows) else areas,
            unknown_names=unknown,
            left_out=tuple(left_out),
            **optional,
        )

    def _texts(self, record: int, rows: np.ndarray) -> dict[str, Any]:
        of_objects, of_images = self._table.object_texts, self._table.image_texts
        if not of_objects.names and not of_images.names:
            return {}
        objects = [of_objects.get(row) for row in rows.tolist()]
        return {
            "object_extras": as_columns(objects, [*of_objects.names]),
            "image_extras": dict.fromkeys(of_images.names, "") | of_images.get(record),
        }

    def _image_labels(self, record: int) -> dict[str, Any]:
        table = self._table
        columns = {"negative_labels": table.negative, "not_exhaustive_labels": table.not_exhaustive}
        return {
            name: self.relabeling.known(np.frombuffer(stored, np.intc))
            for name, column in columns.items()
            if (stored := column[record])
        }
