"""Reads the segmentation maps that lie beside a dataset's images, panoptic ones included."""

import copy
import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np

from jaxdet_input._src.core.errors import DataError, FileAccessError, listing
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import Relabeling
from jaxdet_input._src.io import maps
from jaxdet_input._src.io.maps import StoredMap
from jaxdet_input._src.io.masks import StoredMasks
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.columns import BytesList, StringList
from jaxdet_input._src.sources.folders import Folders
from jaxdet_input._src.sources.image_files import IMAGES_IN_STATE, ImageFiles

Segment = tuple[int, int, bool]  # Its id, its class, and whether it is one of the table's objects.
Palette = dict[int, int]  # The class of each colour, which is one number, as in `maps.Runs`.


@dataclasses.dataclass
class MapList:
    """The maps that a reader has found, for those records that have one."""

    records: list[int] = dataclasses.field(default_factory=list)
    files: StringList = dataclasses.field(default_factory=StringList)
    segments: BytesList = dataclasses.field(default_factory=BytesList)
    palettes: list[Palette | None] = dataclasses.field(default_factory=list)

    def add_classes(self, record: int, file: str, palette: Palette) -> None:
        """Adds a map that has a class in each pixel, in a numbering of its own."""
        self._add(record, file, (), palette)

    def add_panoptic(self, record: int, file: str, segments: Sequence[Segment]) -> None:
        """Adds a map that has a segment's id in each pixel. Objects keep the table's order."""
        self._add(record, file, segments, None)

    def _add(self, record: int, file: str, segments: Sequence[Segment], palette: Any) -> None:
        self.records.append(record)
        self.files.append(file)
        self.segments.append(np.array(segments, np.int64).tobytes())
        self.palettes.append(palette)


class MapFiles:
    """Adds their maps to examples, and to those of panoptic data their objects' masks."""

    def __init__(self, found: MapList, relabeling: Relabeling, folders: Folders) -> None:
        self._found, self._relabeling = found, relabeling
        self._places = {record: place for place, record in enumerate(found.records)}
        self.files = ImageFiles.of(found.files, folders)

    def unwatched(self) -> Self:
        """Returns a copy that notices changes to the files for itself."""
        other = copy.copy(self)
        other.files = dataclasses.replace(self.files)
        return other

    def are_read(self, fields: Collection[str]) -> bool:
        """Tells whether any of these optional fields needs a map."""
        return "segmentation" in fields or ("masks" in fields and None in self._found.palettes)

    def content_key(self) -> list[Any]:
        """Identifies the maps by their segments and a sample of the files."""
        count = len(self._places)
        sample = self.files.checksums(spread(count, IMAGES_IN_STATE))
        return [count, self._found.segments.checksum(range(count)), sample]

    def added_to(self, example: Example, record: int, fields: Collection[str]) -> Example:
        """Reads a record's map if one of these optional fields needs it."""
        if (place := self._places.get(record)) is None or not (given := self._given(place, fields)):
            return example
        name, palette = self._found.files[place], self._found.palettes[place]
        try:
            content = self.files.read(place)
        except FileAccessError:
            raise
        except DataError:
            faults = dict.fromkeys(given, f"its segmentation map, {name}, is missing.")
            return dataclasses.replace(example, faults={**example.faults, **faults})
        if palette is not None:
            decode = functools.partial(_classes, content, name, palette)
            own = StoredMap(decode, maps.highest_value(content), has_labels=False)
            return dataclasses.replace(example, segmentation=own)
        ids, classes, are_objects = (
            np.frombuffer(self._found.segments[place], np.int64).reshape(-1, 3).T
        )
        image = _Panoptic(content, name, ids)
        masks = [functools.partial(image.mask, k) for k in np.flatnonzero(are_objects).tolist()]
        labels = np.append(self._relabeling.table, -1)[classes]
        found: dict[str, Any] = {
            "masks": StoredMasks(masks, example.image),
            "segmentation": StoredMap(
                functools.partial(image.classes, labels), labels.max(initial=0) + 1
            ),
        }
        return dataclasses.replace(example, **{field: found[field] for field in given})

    def _given(self, place: int, fields: Collection[str]) -> list[str]:
        """Returns those of the fields that a map gives."""
        is_panoptic = self._found.palettes[place] is None
        return [name for name in ("segmentation", "masks")[: 1 + is_panoptic] if name in fields]


@dataclasses.dataclass
class _Panoptic:
    """A PNG of segment ids, which is decoded once for the map and all the masks."""

    content: bytes
    name: str
    ids: np.ndarray
    _places: maps.Runs | None = None

    def classes(self, labels: np.ndarray) -> np.ndarray:
        """Returns the map, given each segment's label."""
        return self._decoded().looked_up(np.append(labels, -1).astype(np.int32))

    def mask(self, place: int) -> np.ndarray:
        return self._decoded().looked_up(np.arange(len(self.ids) + 1) == place)

    def _decoded(self) -> maps.Runs:
        """Returns each pixel's place among the ids. Unless a segment has it, the id 0 is last."""
        if self._places is None:
            runs = maps.Runs.of(_values(self.content, self.name, by_index=False))
            self._places = runs.places_in(np.append(self.ids, 0), self._explain)
        return self._places

    def _explain(self, ids: list[int]) -> str:
        return f"{self.name} has segment ids that segments_info lacks: {listing(ids, 5)}."


def _classes(content: bytes, name: str, palette: Palette) -> np.ndarray:
    def explain(numbers: list[int]) -> str:
        colours = (str((n & 255, n >> 8 & 255, n >> 16)) for n in numbers)
        return (
            f"{name} has colours that stand for no class: {listing(colours, 3)}. List each in "
            "labelmap.txt, or save the map with a palette."
        )

    if (values := _values(content, name)).ndim == 2:
        return maps.without_highest(values)
    colours, classes = np.array([*palette.items()], np.int32).T
    return maps.Runs.of(values).places_in(colours, explain).looked_up(classes)


def _values(content: bytes, name: str, *, by_index: bool = True) -> np.ndarray:
    try:
        return maps.decode_values(content, by_index=by_index)
    except DataError as error:
        raise DataError(f"{name}: {error}") from None
