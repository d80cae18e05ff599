"""Reads COCO's panoptic annotations: for each image, a PNG of ids and a list of segments."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import msgspec

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.label_map import ClassId
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.box_formats import BoxFormat, to_corners
from jaxdet_input._src.sources.folders import Folders, join, parent, stem
from jaxdet_input._src.sources.formats.coco.schema import Document, as_dict, id_key
from jaxdet_input._src.sources.map_files import MapList, Segment
from jaxdet_input._src.sources.table import CROWD, Table

_SAMPLE_SIZE = 32


class _Segment(msgspec.Struct, gc=False):
    id: int
    category_id: int | float | str
    bbox: Any = None
    iscrowd: bool | int | None = None
    area: float | None = None


class _Entry(msgspec.Struct, gc=False):
    file_name: str
    segments_info: list[_Segment]


_ENTRY = msgspec.json.Decoder(_Entry, strict=False)


def map_folder(folders: Folders, file: str, document: Document) -> str:
    """Returns the folder of the PNGs, which is named as the JSON file, beside or above it."""
    entries = document.annotations
    names = [str(as_dict(entries[i]).get("file_name")) for i in spread(len(entries), _SAMPLE_SIZE)]
    places = [f"{base}/{stem(file)}" for base in (parent(file), parent(parent(file)))]
    has_maps = (p for p in places if any(folders.is_file(join(p, name)) for name in names))
    return next(has_maps, places[0])


@dataclasses.dataclass
class PanopticReader:
    """Adds the segments of things to a table as objects, and all segments to the maps."""

    table: Table
    maps: MapList
    labels: Mapping[ClassId, int]
    folder: str
    box_format: BoxFormat

    def add(self, document: Document, records: Mapping[ClassId, int]) -> list[ClassId]:
        """Adds a file's annotations. Returns the image ids among them that `records` lacks."""
        stuff = {id_key(c.id) for c in document.categories if c.isthing in (0, "0", "false")}
        orphans, seen = [], set()
        for stored in document.annotations:
            image_id = id_key(as_dict(stored).get("image_id"))
            if (record := records.get(image_id)) is None:
                orphans.append(image_id)
                continue
            try:
                if record in seen:
                    raise DataError("it has several panoptic annotations. Keep one.")
                seen.add(record)
                entry = _parsed(stored)
                segments = [self._add_segment(record, s, stuff) for s in entry.segments_info]
                self.maps.add_panoptic(record, join(self.folder, entry.file_name), segments)
            except DataError as error:
                self.table.add_error(record, str(error))
        return orphans

    def _add_segment(self, record: int, segment: _Segment, stuff: set[ClassId]) -> Segment:
        """Adds a thing to the table. The pixels of a segment of no known class are ignored."""
        category, name = id_key(segment.category_id), f"segment {segment.id}"
        if (label := self.labels.get(category)) is None:
            cause = f"{name} has the category_id {segment.category_id!r}, which `categories` lacks."
            self.table.add_bad_object(record, cause, category)
            return segment.id, -1, False
        if category in stuff:
            return segment.id, label, False
        try:
            values = msgspec.convert(segment.bbox, tuple[float, float, float, float], strict=False)
        except ValueError:
            cause = f"{name} has a bbox that must be four numbers, but is {segment.bbox!r:.80}."
            self.table.add_bad_object(record, cause)
            return segment.id, label, False
        box, flags = to_corners(values, self.box_format), CROWD if segment.iscrowd else 0
        area = math.nan if segment.area is None else segment.area
        self.table.add_object(record, label, box, self.box_format, flags, area)
        return segment.id, label, True


def _parsed(stored: msgspec.Raw) -> _Entry:
    try:
        entry = _ENTRY.decode(stored)
    except ValueError as error:
        raise DataError(f"its panoptic annotation is unreadable: {error}.") from None
    ids = [segment.id for segment in entry.segments_info]
    if len({*ids}) < len(ids) or not all(0 <= id_ < 2**31 for id_ in ids):
        raise DataError(f"each segment needs its own id, from 0, but the ids are {ids!s:.200}.")
    return entry
