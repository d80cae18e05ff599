"""Finds the whole images behind a source of tiles, and the place of each tile in its image."""

import dataclasses
from typing import Any

import numpy as np

from jaxdet_input._src.io.images import Size
from jaxdet_input._src.io.lazy import Window
from jaxdet_input._src.sources.derived.part import ClassScan, Part
from jaxdet_input._src.sources.derived.source import DerivedSource, parts_of
from jaxdet_input._src.sources.protocol import SourceAdapter
from jaxdet_input._src.sources.tiles.source import TiledSource


class Tiles:
    """A source that is, or is derived from, tiles. In a mix, other records are their own images.

    Attributes:
        records: The source of the batches.
        images: That of the whole images.
        image_of: For each record, its index in `images`.
    """

    def __init__(self, records: SourceAdapter) -> None:
        self.records, self._parts = records, parts_of(records)
        whole = {part: _whole(part) for part in self._parts}
        source: Any = records.source
        if isinstance(source, DerivedSource):
            self.images = SourceAdapter(source._map_parts(lambda part: whole[part][0]))
        else:
            self.images = source._images
        starts = np.cumsum([0, *(len(whole[part][0]) for part in self._parts)])
        pairs = zip(self._parts, starts, strict=False)
        self.image_of = np.concatenate([start + whole[part][1] for part, start in pairs])
        self._starts = np.cumsum([0, *map(len, self._parts)])

    def place(self, record: int) -> tuple[Window, Size] | None:
        """Returns a tile's window and its image's size, or None for a record that is no tile."""
        number = int(np.searchsorted(self._starts, record, "right")) - 1
        if not isinstance(tiles := (part := self._parts[number]).source.source, TiledSource):
            return None
        image, _, window = tiles._find(part._stored(record - int(self._starts[number])))
        return window, tiles._size_of(image)


def _whole(part: Part) -> tuple[Part, np.ndarray]:
    """Returns a part's images, and the index among them of each of its records."""
    if not isinstance(tiles := part.source.source, TiledSource):
        return part, np.arange(len(part))
    kept, indices = None, tiles.origins[:, 0]
    if part.kept is not None:
        kept, indices = np.unique(indices[part.kept], return_inverse=True)
    changes: dict[str, Any] = {"source": tiles._images, "scan": ClassScan(tiles._images)}
    return dataclasses.replace(part, kept=kept, factors=None, **changes), indices
