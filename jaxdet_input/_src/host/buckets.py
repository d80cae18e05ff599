"""Works out which positions form each batch of a window, and in which shape, before any is read.

Every host does so alone, from the table of stored sizes and the ops' own size arithmetic.

A bucket's canvas holds every sampled image that could land in it. Cutting it further would move
rows to larger shapes, and output pixels cost far more than input bytes.
"""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxdet_input._src.core.errors import ConfigError, listing
from jaxdet_input._src.host.options import ShapeOptions
from jaxdet_input._src.host.partners import Partners
from jaxdet_input._src.host.sample import CANVAS_MULTIPLE
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.ops.sizes import OutputSizes
from jaxdet_input._src.sampling.buckets import by_area, choose_shapes, holds, regroup
from jaxdet_input._src.sampling.hashing import derive, example_keys, root_key, spread
from jaxdet_input._src.sampling.mixed_order import MixedOrder
from jaxdet_input._src.sources.derived.tables import image_sizes
from jaxdet_input._src.sources.protocol import SourceAdapter

_SAMPLE_ROWS = 8192
_DRAWS_OF_EXTREMES = 256


class WindowPlan(NamedTuple):
    """The batches of one window. Each array has the steps on its first axis."""

    positions: np.ndarray  # A partial batch is filled up with the positions that follow the window.
    buckets: list[int]  # The number of each batch's shape.
    sizes: np.ndarray  # Each row's `true_shape`, if its shape holds that. Zeros for no picture.

    @property
    def digest(self) -> str:
        return _digest(self.positions)


def with_largest(listed: np.ndarray) -> np.ndarray:
    """Returns the listed shapes and one that holds them all, smallest first."""
    return by_area(np.array([*listed, listed.max(0)]))


class BucketPlanner:
    """Holds a pipeline's shapes, and plans its windows.

    Attributes:
        stored: Each record's stored size.
        shapes: The output's heights and widths, smallest first. The last holds all the others.
        canvases: For each shape, the part of the canvas that is sent.
    """

    def __init__(
        self,
        options: ShapeOptions,
        sizes: OutputSizes,
        source: SourceAdapter,
        partners: Partners,
        canvas: Size,
    ) -> None:
        buckets, (largest,) = options.buckets, sizes.shapes
        assert buckets
        if sizes.needs_content:
            raise ConfigError(
                f"buckets must know each image's size before it is read, but with "
                f"{listing(sizes.ops_that_need_content()) or 'these ops'} the size depends on the "
                "boxes or the pixels. Take the op out, use one such as RandomSizeCrop, which "
                "ignores them, or leave out buckets."
            )
        self._sizes, self._partners, self._canvas = sizes, partners, canvas
        self._batch_size, self.stored = options.batch_size, image_sizes(source)
        records = self._sample()
        count = np.arange(len(records))
        # The keys are not the seed's, and every phase counts alike, so that neither another seed
        # nor a longer run changes the shapes.
        phases = partners.phases[count % len(partners.phases)]
        found = self._sizes_of(records, example_keys(0, count), phases)
        if isinstance(buckets.shapes, int):
            multiple = math.lcm(buckets.multiple, getattr(options.resize, "multiple", 1))
            usual = found[:_SAMPLE_ROWS].clip(1)
            self.shapes = choose_shapes(usual, buckets.shapes, multiple, largest)
        else:
            listed = np.array(buckets.shapes)
            for row in np.flatnonzero(~holds(listed, found).any(1))[:1]:
                raise ConfigError(
                    f"No shape of buckets holds {source.locate(int(records[row]))}, which the ops "
                    f"can bring to (height, width) = {tuple(found[row].tolist())}. The shapes are "
                    f"{listing(buckets.shapes)}. Add a larger one: {largest} holds any image."
                )
            self.shapes = with_largest(listed)
        needs = self._on_canvas(records)[:, None] * holds(self.shapes, found)[..., None]
        rounded = -(-needs.max(0).clip(1) // CANVAS_MULTIPLE) * CANVAS_MULTIPLE
        self.canvases = np.minimum([*rounded[:-1], canvas], canvas)
        self.window_steps = buckets.window if len(self.shapes) > 1 else 1
        self.fingerprint = _digest(self.stored, found, self.shapes, self.canvases)
        self.plan = functools.lru_cache(maxsize=4)(self._plan)

    def _plan(self, window: range) -> WindowPlan:
        count, seed = len(window), self._partners.seed
        positions = window.start + np.arange(count + -count % self._batch_size)
        own = positions[:count]
        records = self._partners.order.records(own)
        sizes = self._sizes_of(records, example_keys(seed, own), own)
        fits = holds(self.shapes, sizes) & holds(self.canvases, self._on_canvas(records))
        batches, buckets = regroup(
            fits, self._batch_size, derive(root_key(seed, "buckets"), own[:1])
        )
        rows = np.concatenate([*batches, np.arange(count, len(positions))])
        rows = rows.reshape(-1, self._batch_size)
        sizes = np.pad(sizes, [(0, len(positions) - count), (0, 0)])
        return WindowPlan(positions[rows], buckets, sizes[rows])

    def _sample(self) -> np.ndarray:
        """Returns records in the shares of the stream, and then those of extreme size or aspect."""
        order = self._partners.order
        records: Callable[[np.ndarray], np.ndarray]
        if isinstance(order, MixedOrder):  # With one seed for all.
            size, records = order.epoch_length, dataclasses.replace(order, seed=0).records
        else:
            ((size, records),) = order.pools
        usual = records(np.fromiter(spread(size, _SAMPLE_ROWS), np.int64))
        usual = np.resize(np.sort(usual), _SAMPLE_ROWS)
        extremes = []
        for pool in order.pools:
            # Another sampler is asked for one position at a time, so its sample must do.
            drawn = pool.records(np.arange(pool.size)) if order.lookahead > 1 else usual
            heights, widths = self.stored[drawn].clip(1).T
            ranks = heights, widths, heights / widths, widths / heights
            extremes += [drawn[rank.argmax()] for rank in ranks]
        return np.concatenate([usual, np.repeat(np.unique(extremes), _DRAWS_OF_EXTREMES)])

    def _sizes_of(self, records: np.ndarray, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        stored = self.stored[records]
        sizes = self._sizes.at(keys, stored.clip(1), self._partners.flags(positions))[:, 0]
        return np.where(stored > 0, sizes, 0)  # A bad record shows nothing, so it fits anywhere.

    def _on_canvas(self, records: np.ndarray) -> np.ndarray:
        """Returns the most of the canvas that each record's image may cover."""
        return self.stored[records].clip(1, self._canvas)


def _digest(*arrays: np.ndarray) -> str:
    content = b"".join(array.astype("<i8").tobytes() for array in arrays)
    return hashlib.sha256(content).hexdigest()[:16]
