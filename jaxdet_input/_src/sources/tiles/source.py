"""`tile`, and the source that it returns."""

import copy
import functools
import hashlib
import operator
from collections.abc import Collection, Sequence
from typing import Any, Self, SupportsIndex

import numpy as np
import numpy.typing as npt
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxdet_input._src.core.batch import Batch, in_whole_images
from jaxdet_input._src.core.boxes import BoxFormat
from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.fields import OPTIONAL_FIELDS
from jaxdet_input._src.core.limits import for_tiles
from jaxdet_input._src.core.messages import printable, warn
from jaxdet_input._src.describe.description import Stage
from jaxdet_input._src.io.images import Size, stored_size
from jaxdet_input._src.io.lazy import Window
from jaxdet_input._src.io.parts import Once, RecentImages
from jaxdet_input._src.sources.accept import as_source
from jaxdet_input._src.sources.derived.source import DerivedSource, parts_of
from jaxdet_input._src.sources.derived.table_scan import TableScan
from jaxdet_input._src.sources.derived.tables import image_sizes
from jaxdet_input._src.sources.protocol import (
    FIRST_VISIT,
    FullSource,
    Source,
    SourceAdapter,
    Visit,
    is_sequential,
    needs_random_access,
)
from jaxdet_input._src.sources.stages import source_stages
from jaxdet_input._src.sources.tiles.cutting import cut_tile, tile_id
from jaxdet_input._src.sources.tiles.grid import Tiling
from jaxdet_input._src.sources.tiles.layers import decoded
from jaxdet_input._src.sources.tiles.objects import ObjectsOnGrid, TileObjects


class TiledSource(FullSource):
    """The tiles of each image of a source, row by row. Thread-safe and picklable.

    An image that cannot be measured has one tile, which raises its error.

    Attributes:
        label_map: That of the source.
    """

    def __init__(self, source: Source, tiling: Tiling) -> None:
        self._images, self._tiling = SourceAdapter(source), tiling
        self.label_map, self.faults = self._images.label_map, self._images.faults
        self.decisions: Sequence[str] = getattr(source, "decisions", ())
        with for_tiles():
            self._sizes = image_sizes(self._images).astype(np.int64)
        self._starts = np.append(0, tiling.counts(self._sizes).prod(1).cumsum())
        if self._starts[-1] >= 2**31:
            raise ConfigError(
                f"There would be {self._starts[-1]:,} tiles, over the limit of {2**31 - 1:,} "
                "records. Raise size, or lower overlap."
            )
        self._kept: np.ndarray | None = None  # The numbers of the tiles that stay. None is all.
        self._recent, self._is_lazy = RecentImages(), False
        if not tiling.keep_empty:
            self._kept = self._with_objects()

    def __len__(self) -> int:
        return int(self._starts[-1]) if self._kept is None else len(self._kept)

    def __getitem__(self, index: SupportsIndex) -> Example:
        return self._visit(range(len(self))[operator.index(index)], FIRST_VISIT)

    def __repr__(self) -> str:
        # A stock Grain DataLoader compares this text when it restores, so it holds no path.
        return f"TiledSource(num_records={len(self)}, fingerprint={self.fingerprint!r})"

    @property
    def origins(self) -> np.ndarray:
        """The origin of each tile, as `[len(self), 3]`: its image's index, and its top and left."""
        return self._origins

    def to_original(self, batch: Batch, boxes: ArrayLike, *, format: BoxFormat = "xyxy") -> Array:
        """Maps boxes to pixels of the whole images, where `Batch.to_original` stops at the tiles.

        Args:
            batch: One of a pipeline on this very source. For a subset or a mix, see `untile`.
            boxes: `[B, n, 4]`, in the pipeline's `box_format` and `box_units`.
            format: The format of the result.

        Returns:
            `[B, n, 4]` float32.

        Raises:
            ConfigError: As for `Batch.to_original`.
        """
        return in_whole_images(batch, self._places).to_original(boxes, format=format)

    def source_ids(self, indices: npt.ArrayLike) -> list[str]:
        """Returns ids like `"image@top,left"` for `batch.record_index`, with `""` for padding."""
        image_id, flat = functools.cache(self._images.source_id), np.ravel(indices).tolist()
        found = (None if index == -1 else self._find(index) for index in flat)
        with for_tiles():
            return [tile_id(image_id(each[0]), each[2]) if each else "" for each in found]

    def locate(self, index: SupportsIndex) -> str:
        """Names the record that a tile is cut from, and the tile's place."""
        image, _, window = self._find(operator.index(index))
        place = f", the tile at top {window.top}, left {window.left}"
        return self._images.locate(image) + place * (window.height > 0)

    @functools.cached_property
    def fingerprint(self) -> Any:
        """Identifies the images and how they are cut, if the source has a fingerprint."""
        found = [part.fingerprint and part.identity(part.fingerprint) for part in self._parts]
        if None in found:
            return None
        return hashlib.sha256(ascii(found).encode() + self._kept_key()).hexdigest()[:16]

    @property
    def is_remote(self) -> bool:
        """Tells whether reads go over the network."""
        return self._images.is_remote

    def _visit(self, index: int, visit: Visit) -> Example:
        image, number, window = self._find(index)
        try:
            example, objects, once = self._read(image, number, visit)
            tile = cut_tile(example, self._size_of(image), window, objects, once)
            return tile if self._is_lazy else decoded(tile)
        except DataError as error:
            cause = str(error).removeprefix(printable(f"{self._images.locate(image)}: "))
            raise type(error)(f"{self.locate(index)}: {cause}") from None

    def _read(self, image: int, number: int, visit: Visit) -> tuple[Example, TileObjects, Once]:
        size, tiling = self._size_of(image), self._tiling
        key = image, visit if self._is_drawn else None
        once = functools.partial(self._recent.once, key, max(size[0], 0) * size[1])

        def read() -> tuple[Example, ObjectsOnGrid]:
            with for_tiles():
                own = stored_size((example := self._images.read(image, visit)).image)
            if own != size:
                raise DataError(
                    f"the image has {own[1]} x {own[0]} pixels, but its tiles were laid out for "
                    f"{size[1]} x {size[0]}. Correct the size in its annotation or, if the image "
                    "was changed, call tile again without the .sizes file in the cache."
                )
            return example, ObjectsOnGrid(example, size, tiling.grid(size), tiling.min_visible)

        example, objects = once("example", read)
        return example, objects.of_tile(number), once

    def _with_objects(self) -> np.ndarray:
        """Reads all annotations, and returns the tiles that have an object or cannot be read."""
        plain = self._with_fields(())

        def count(index: int) -> tuple[int, int]:
            objects = plain._read(*plain._find(index)[:2], FIRST_VISIT)[1]
            return len(objects.indices), len(objects.lost)

        table = TableScan(SourceAdapter(plain), "tiles", count, columns=2).complete(None)
        if lost := table[table[:, 0] == 0, 1].sum():
            first = np.flatnonzero((table[:, 0] == 0) & (table[:, 1] > 0))[0]
            warn(
                f"Left out {lost:,} objects of which no tile shows min_visible, such as one in "
                f"{self.locate(first)}. Lower that, or raise size.",
                stacklevel=4,
            )
        if not len(kept := np.flatnonzero(table[:, 0])):
            raise DataError(f"keep_empty=False leaves none of {len(table):,} tiles.")
        return kept

    def _find(self, index: int) -> tuple[int, int, Window]:
        """Returns a tile's image, its number there, and its window."""
        index = range(len(self))[index] if self._kept is None else int(self._kept[index])
        image = int(np.searchsorted(self._starts, index, "right")) - 1
        number = index - int(self._starts[image])
        return image, number, self._tiling.window(self._size_of(image), number)

    def _size_of(self, image: int) -> Size:
        height, width = self._sizes[image].tolist()
        return height, width

    @functools.cached_property
    def _origins(self) -> np.ndarray:
        indices = np.arange(len(self)) if self._kept is None else self._kept
        images = np.searchsorted(self._starts, indices, "right") - 1
        starts = self._tiling.starts(self._sizes[images], indices - self._starts[images])
        origins = np.column_stack([images, starts]).astype(np.int32)
        origins.flags.writeable = False
        return origins

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """Returns each tile's top and left, and its image's height and width."""
        return np.hstack([self.origins[:, 1:], self._sizes[self.origins[:, 0]]], dtype=np.int32)

    @functools.cached_property
    def _is_drawn(self) -> bool:
        return self._images.is_random()

    @property
    def _parts(self) -> list[Any]:
        return parts_of(self._images)

    def _with_fields(self, fields: Collection[str]) -> Self:
        """Returns a source whose tiles are decoded only when their pixels are used."""
        narrow = copy.copy(self)
        # Which tile has an object depends on its rotated box.
        narrow._images = self._images.with_fields({*fields, "rotated_boxes"})
        narrow._recent, narrow._is_lazy = RecentImages(), True
        return narrow

    def _watch(self, is_on: bool) -> None:
        self._recent.clear()
        self._images.watch(is_on)

    def _stages(self) -> list[Stage]:
        own = Stage("tile", vars(self._tiling), size=len(self))
        return [*source_stages(self._images.source), own]

    def _kept_key(self) -> bytes:
        """Saved states depend on it."""
        arguments = ascii([*vars(self._tiling).values()]).encode()
        return self._images.kept_key() + arguments + self._sizes.astype("<i8").tobytes()

    def _class_table(self) -> list[int] | None:
        return self._images.class_table()

    def _content_key(self) -> Any:
        with for_tiles():
            return [part.source.content_key() for part in self._parts]

    def _cache_key(self) -> Any:
        return [part.source.cache_key() for part in self._parts]

    def _has_inherited_names(self) -> bool:
        return self._images.has_inherited_names()

    def _is_random(self) -> bool:
        return self._is_drawn

    def _image_size(self, index: int) -> Size:
        if (window := self._find(index)[2]).height < 0:
            self[index]  # It raises the image's error.
        return window.size

    def _stated_sizes(self) -> np.ndarray:
        return np.minimum(self._sizes[self.origins[:, 0]], self._tiling.size)

    def _image_file(self, index: int) -> str:
        return self._images.image_file(self._find(index)[0])


def tile(
    source: Source,
    size: int | tuple[int, int],
    overlap: float = 0.2,
    *,
    min_visible: float = 0.1,
    keep_empty: bool = True,
) -> TiledSource:
    """Cuts each image into overlapping tiles at full resolution, with all its annotations.

    Use it for images that are far larger than the model's input, whose small objects a resize would
    lose. The result is a source like any other, so the shuffle is exact over the tiles and a run
    resumes. The tiles cover each image, and the last ones are moved inward to end at its edge.
    Their number follows from the images' sizes, so no image is decoded here.

    Call `split` before `tile`, or overlapping tiles land in both parts. Call `repeat_rare` and a
    `mix` with weights after it. `untile` maps predictions back to the whole images, and
    `evaluation.CocoEvaluator` scores them there.

    **For training, `convert` the tiles.** A shuffled tile costs the decoding of its whole image, so
    an epoch decodes an image of 100 tiles 100 times. `Pipeline.describe` reports that number as
    `decodes_per_image`, and warns from 4 on. `jdi.convert(jdi.tile(...), folder)` decodes each
    image once. Tiles that are read in order, as in evaluation, need no conversion, because each
    process keeps the last images decoded: up to 134 million pixels, and always at least one image.

    **What a tile holds.**

    | Annotation | In a tile |
    |---|---|
    | Boxes | Are cut to the tile. `area` shrinks with the share that shows |
    | Rotated boxes | Stay whole. One that reaches out by more than a tile's side is shortened |
    | Masks, segmentation maps, additional channels | Are cut with the pixels |
    | Keypoints | Are hidden where they lie outside |
    | DensePose points | Are left out where they lie outside |
    | Labels of the whole image, context, extras | Are copied |

    A tile's `source_id` is its image's, followed by its top and left, as in `P0706@409,818`. Its
    image extra `tile_window` holds six numbers: the tile's top, left, height and width, and the
    image's height and width. `convert` keeps that extra.

    Extras that a pipeline declares as `Points` still refer to the whole image in the source. The
    pipeline moves and hides them as it reads the tile, before `host_ops`.

    An object of which no tile shows `min_visible` is left out, and counted as one of the
    `unreadable_objects`. A bad box, or an image whose size cannot be read, is refused or counted
    just as it would be without tiles.

    Args:
        source: A source with random access. Compressed records must be converted first.
        size: A tile's side in pixels, or its `(height, width)`. A smaller image is one tile, and is
            not padded.
        overlap: The share of its side that a tile has in common with the next, at least 0 and below
            1. It is rounded up to whole pixels. An object that is smaller than the overlap lies
            whole in some tile.
        min_visible: The share of its box, or of its rotated box, that an object needs in a tile to
            be one of that tile's objects.
        keep_empty: Whether tiles without objects are kept. If not, all annotations are read once to
            find them, and the result is cached.

    Returns:
        A source of the tiles, image by image and row by row. Indexing it gives an `Example` whose
        image is an array. It also has these members.

        - `origins` is an int32 array `[tiles, 3]` with each tile's image, as an index of `source`,
          and the tile's top and left there.
        - `to_original(batch, boxes, format="xyxy")` maps boxes `[B, n, 4]` to the pixels of the
          whole images. It is short for `untile(tiles, batch).to_original(boxes)`, and holds only
          for a pipeline on this very source, not on a subset or a mix of it.
        - `source_ids(indices)` gives the tiles' ids as a flat list, with `""` for padding.
        - `locate(index)` names the record that a tile is cut from, and the tile's place.
        - `label_map` is that of `source`.

    Raises:
        ConfigError: If an argument is invalid, or the source has no random access, or has weights
            or repeats. Also if `keep_empty` is false and the source's examples are drawn at random,
            as the frames of sequences can be.
        DataError: If no tile is left, or a file cannot be read.

    Examples:
        >>> box = np.array([[150, 210, 180, 250]]) / [300, 600, 300, 600]
        >>> images = [jdi.Example(np.zeros((300, 600, 3), np.uint8), box, [0], source_id="field")]
        >>> tiles = jdi.tile(images, 256, overlap=0.25)
        >>> tiles.origins.tolist()
        [[0, 0, 0], [0, 0, 192], [0, 0, 344], [0, 44, 0], [0, 44, 192], [0, 44, 344]]
        >>> [len(each.boxes) for each in tiles]
        [1, 1, 0, 1, 1, 0]
        >>> tiles[1].source_id, (tiles[1].boxes * 256).round().tolist()
        ('field@0,192', [[150.0, 18.0, 180.0, 58.0]])
    """
    tiling = Tiling(size, overlap, min_visible, keep_empty)
    if is_sequential(source):
        raise needs_random_access("tile")
    source = as_source(source)
    if isinstance(source, DerivedSource) and source._has_weights:
        raise ConfigError(
            "The source has weights or repeats, which its tiles would lose. Call tile first, and "
            "mix or repeat_rare after it."
        )
    if not tiling.keep_empty and SourceAdapter(source).is_random():
        raise ConfigError(
            "keep_empty=False needs a source that is the same on each visit. Open sequences with "
            "frames='all'."
        )
    return TiledSource(source, tiling)


def tiled_parts(source: SourceAdapter) -> list[TiledSource]:
    """Returns the sources of tiles that a source is, or is derived from."""
    found = (part.source.source for part in parts_of(source))
    return [each for each in found if isinstance(each, TiledSource)]


def undecoded(source: SourceAdapter) -> SourceAdapter:
    """Returns the source with all its fields, but with tiles that are decoded only when used."""
    return source.with_fields(OPTIONAL_FIELDS) if tiled_parts(source) else source
