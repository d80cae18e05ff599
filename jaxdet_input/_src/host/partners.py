"""Draws what ops need from the host: each row's partners, and which epoch windows it lies in.

A partner is another example that an op mixes in. The batch's own rows are loaded first, then a
block of as many rows for each partner. Batches depend on these draws, which must never change.
"""

import dataclasses
import functools

import jax
import numpy as np

from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.ops.host_inputs import HostInput, Partner
from jaxdet_input._src.sampling.hashing import derive, example_keys, key_data, root_key
from jaxdet_input._src.sampling.mixed_order import MixedOrder
from jaxdet_input._src.sampling.order import Order

_REDRAWS = 16


@dataclasses.dataclass(frozen=True)
class Partners:
    """Draws records as a pure function of the seed and the position."""

    host_inputs: tuple[HostInput, ...]
    order: Order | MixedOrder
    seed: int

    @functools.cached_property
    def blocks(self) -> tuple[Partner | None, ...]:
        """Returns the partner of each block of rows, with None for the batch's own."""
        return None, *(each for each in self.host_inputs if isinstance(each, Partner))

    def draw(self, positions: np.ndarray, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns all blocks' records and keys at `[steps, rows]` positions. -1 is a blank row."""
        records = np.full((len(self.blocks), *positions.shape), -1)
        keys = np.zeros((*records.shape, 2), np.uint32)
        live = positions < stop
        records[0, live] = self.order.records(positions[live])
        keys[0] = example_keys(self.seed, positions)
        for block, partner in enumerate(filter(None, self.blocks), 1):
            active = [each.holds(positions, self.order.epoch_length) for each in partner.windows]
            wanted = np.all([live, *active], 0)
            words = derive(root_key(self.seed, f"partner {partner.name}"), positions[wanted])
            records[block, wanted] = self._records(words)
            keys[block, wanted] = key_data(words)
        return np.concatenate(list(records), 1), np.concatenate(list(keys), 1)

    def redraws(self, key: np.ndarray) -> list[int]:
        """Returns the records to try, in order, in place of a partner without objects."""
        high, low = key.astype(np.uint64)[:, None]
        return self._records(derive(high << 32 | low, np.arange(_REDRAWS))).tolist()

    def attach_inputs(self, raw: RawBatch, positions: np.ndarray) -> RawBatch:
        """Returns the first block with the others as its `inputs`, without copying an array."""
        if not self.host_inputs:
            return raw
        rows = len(positions)
        blocks = (
            jax.tree.map(lambda array, start=start: array[start : start + rows], raw)
            for start in range(0, len(raw.key), rows)
        )
        own = next(blocks)
        inputs = tuple(
            next(blocks)
            if isinstance(host_input, Partner)
            else host_input.holds(positions, self.order.epoch_length)
            for host_input in self.host_inputs
        )
        return dataclasses.replace(own, inputs=inputs)

    def _records(self, words: np.ndarray) -> np.ndarray:
        """Picks records at random stream positions, so that mixing and rebalancing apply."""
        if isinstance(self.order, MixedOrder):  # An epoch may hold only a part of a source.
            return self.order.records((words >> 16).astype(np.int64))
        length = np.uint64(min(self.order.epoch_length, self.order.length))
        return self.order.records((words % length).astype(np.int64))
