"""Chooses how many object slots and tiles of masks are sent for each row."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable

import jax
import numpy as np

from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.raw_batch import TILE, TILE_BYTES
from jaxdet_input._src.host.layers import write_masks
from jaxdet_input._src.host.mask_tiles import cut_into_tiles
from jaxdet_input._src.host.packing import Room, blank_tiles, used_planes
from jaxdet_input._src.host.rows import RowFormat
from jaxdet_input._src.host.sample import DataSample
from jaxdet_input._src.io.images import size_on, stored_size
from jaxdet_input._src.io.threads import usable_cores
from jaxdet_input._src.sources.derived.scan import read_each
from jaxdet_input._src.sources.derived.tables import object_counts
from jaxdet_input._src.sources.protocol import SourceAdapter

_LEAST_SLOTS = 128
_LEAST_TILES = 4096  # Half a MiB, so that on a small canvas any masks fit.
_TILES_PER_SLOT = 4  # What a small object touches.
_TILES_PER_PLACE = 8
_CROWDS_MEASURED = 4


@dataclasses.dataclass(frozen=True, eq=False)
class Rooms:
    """The room for ordinary records, and that for the few with far more objects.

    Attributes:
        counts: Each record's number of objects, if they were counted.
    """

    ordinary: Room
    crowded: Room
    counts: np.ndarray | None = None

    def of_objects(self, count: int) -> Room:
        return self.crowded if count > self.ordinary.slots else self.ordinary


def choose_rooms(
    source: SourceAdapter, rows: RowFormat, sample: DataSample | None, can_count: bool
) -> Rooms:
    """Gives crowded records a room of their own, if that halves the bytes of the others.

    Args:
        sample: None if the pipeline needs none, since all its sizes are given.
        can_count: Whether a record's number of objects can be known before it is loaded.
    """
    counts = np.array(sample.object_counts if sample else [0])
    needs = _tiles_of(source, rows, sample.map) if sample else np.zeros(1, int)
    needs = np.broadcast_to(needs, counts.shape)
    usual = int(np.quantile(counts, 0.9, method="lower"))
    slots = min(rows.slots, max(_LEAST_SLOTS, 8 * math.ceil(2 * usual / 8)))

    def tiles_for(slots: int, needs: np.ndarray) -> int:
        # Large objects need tiles by the canvas, and small ones by their number.
        likely = _TILES_PER_PLACE * _places(rows) + _TILES_PER_SLOT * slots
        return max(_LEAST_TILES, likely, 2 * int(needs.max(initial=0)))

    tiles = tiles_for(slots, needs[counts <= slots])
    ordinary, whole = (
        _room(rows, slots, tiles),
        _room(rows, rows.slots, tiles_for(rows.slots, needs)),
    )
    # Counting may read every record. For boxes alone, only a crowd in the sample is worth that.
    is_worth_it = _bytes(rows, whole) > 2 * _bytes(rows, ordinary)
    is_worth_it &= bool(whole.tiles or counts.max() > slots)
    if not is_worth_it or not can_count:
        return Rooms(whole, whole)
    every = object_counts(source)
    if not len(crowded := np.flatnonzero(every > slots)):
        return Rooms(ordinary, ordinary, every)
    fullest = crowded[np.argsort(-every[crowded], kind="stable")[:_CROWDS_MEASURED]]
    most = min(rows.slots, 8 * math.ceil(every.max() / 8))

    def map_fullest(work: Callable[[Example], int], threads: int) -> Iterable[int | None]:
        return read_each(lambda index: work(source[index]), fullest.tolist(), threads)

    needed = max(needs.max(), _tiles_of(source, rows, map_fullest).max())
    return Rooms(ordinary, _room(rows, most, max(tiles, 2 * needed)), every)


def tiles_needed(rows: RowFormat, example: Example) -> int:
    """Decodes an example's masks, but not its image, and counts the tiles that are not empty."""
    raw = rows.blank(1)
    if not len(kept := rows.write_objects(example, raw, 0, collections.Counter())):
        return 0
    raw.true_shape[0] = size = size_on(rows.canvas, stored_size(example.image))
    write_masks(raw.planes["masks"][0], example, kept, size)
    return len(cut_into_tiles(used_planes(raw, 0))[1])


def _places(rows: RowFormat) -> int:
    """Returns the number of tiles that cover the canvas."""
    return math.prod(math.ceil(side / TILE) for side in rows.canvas)


def all_tiles(rows: RowFormat, slots: int) -> int:
    """Returns the number of tiles that hold any masks, with the empty one."""
    return slots * _places(rows) + 1


def _tiles_of(
    source: SourceAdapter, rows: RowFormat, map_records: Callable[..., Iterable[int | None]]
) -> np.ndarray:
    """Returns the tiles that some records need, or one zero where that would change no room."""
    is_chosen = "masks" in rows.options.optional_fields and not rows.options.mask_buffer_kb
    if not is_chosen or all_tiles(rows, rows.slots) <= _LEAST_TILES:
        return np.zeros(1, int)
    threads = max(source.default_readers, usable_cores())
    found = map_records(functools.partial(tiles_needed, rows), threads)
    return np.array([tiles or 0 for tiles in found])


def _room(rows: RowFormat, slots: int, tiles: int) -> Room:
    if "masks" not in rows.options.optional_fields:
        return Room(slots, 0)
    if given := rows.options.mask_buffer_kb:
        tiles = given * 1024 // TILE_BYTES
    return Room(slots, min(int(tiles), all_tiles(rows, slots)))


def _bytes(rows: RowFormat, room: Room) -> int:
    raw = dataclasses.replace(rows, slots=room.slots).blank(1)
    raw.planes.pop("masks", None)
    return sum(leaf.nbytes for leaf in jax.tree.leaves([raw, blank_tiles(1, room, rows.canvas)]))
