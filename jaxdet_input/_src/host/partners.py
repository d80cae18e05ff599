"""Draws what ops need from the host: each row's partners, and which epoch windows it lies in.

A partner is another example that an op mixes in. The batch's own rows are loaded first, then a
block of as many rows for each partner. Batches depend on these draws, which must never change.
"""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.ops.host_inputs import HostInput, Partner, Side, Window
from jaxdet_input._src.sampling.hashing import derive, example_keys, key_data, root_key
from jaxdet_input._src.sampling.mixed_order import MixedOrder
from jaxdet_input._src.sampling.stream_order import AnyOrder

_REDRAWS = 16


@dataclasses.dataclass(frozen=True)
class Partners:
    """Draws records as a pure function of the seed and the position."""

    host_inputs: tuple[HostInput, ...]
    order: AnyOrder
    seed: int

    @functools.cached_property
    def blocks(self) -> tuple[Partner | None, ...]:
        """Returns the partner of each block of rows, with None for the batch's own."""
        return None, *(each for each in self.host_inputs if isinstance(each, Partner))

    @functools.cached_property
    def phases(self) -> np.ndarray:
        """Returns the first position of each stretch of the stream in which no window changes."""
        windows = (each for each in self.host_inputs if isinstance(each, Window))
        edges = {edge for window in windows for edge in window.edges(self.order.epoch_length)}
        return np.array(sorted({0, *(edge for edge in edges if edge < sys.maxsize)}))

    def flags(self, positions: np.ndarray) -> list[np.ndarray | None]:
        """Tells for each host input that is a window whether it holds at these positions."""
        length = self.order.epoch_length
        return [
            each.holds(positions, length) if isinstance(each, Window) else None
            for each in self.host_inputs
        ]

    def sides(self, positions: np.ndarray) -> tuple[bool | None, ...]:
        """Returns `Form.sides` for the batch at these positions."""

        def side(window: Window) -> bool | None:
            holds = window.holds(positions, self.order.epoch_length)
            return bool(holds[0]) if (holds == holds[0]).all() else None

        def of_partner(partner: Partner) -> bool | None:
            return False if False in map(side, partner.windows) else None

        return tuple(
            of_partner(each) if isinstance(each, Partner) else side(each)
            for each in self.host_inputs
        )

    def sent_blocks(self, sides: tuple[bool | None, ...]) -> list[bool]:
        """Tells for each block whether a batch with these sides has it."""
        pairs = zip(self.host_inputs, sides, strict=True)
        return [True, *(side is None for each, side in pairs if isinstance(each, Partner))]

    def draw(
        self,
        positions: np.ndarray,
        stop: int,
        are_used: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns all blocks' records and keys at `[steps, rows]` positions. -1 is a blank row.

        Args:
            are_used: Tells from rows' keys which of their partners the ops will use.
        """
        records = np.full((len(self.blocks), *positions.shape), -1)
        keys = np.zeros((*records.shape, 2), np.uint32)
        live = positions < stop
        records[0, live] = self.order.records(positions[live])
        keys[0] = example_keys(self.seed, positions)
        used = are_used(keys[0].reshape(-1, 2)) if are_used else None
        for block, partner in enumerate(filter(None, self.blocks), 1):
            active = [each.holds(positions, self.order.epoch_length) for each in partner.windows]
            wanted = np.all([live, *active], 0)
            if used is not None:
                wanted &= used[:, block - 1].reshape(wanted.shape)
            words = derive(root_key(self.seed, f"partner {partner.name}"), positions[wanted])
            records[block, wanted] = self._records(words)
            keys[block, wanted] = key_data(words)
        return np.concatenate(list(records), 1), np.concatenate(list(keys), 1)

    def visits(self, positions: np.ndarray) -> list[int]:
        """Returns for all blocks a number that differs each time that a row's record comes.

        Where each epoch has each record once, that of the batch's own rows is the epoch.
        """
        is_uneven = isinstance(self.order, MixedOrder) and not self.order.is_even
        own = positions if is_uneven else positions // self.order.epoch_length
        keys = (root_key(block, "visit") for block in range(1, len(self.blocks)))
        return own.tolist() + [word for key in keys for word in derive(key, positions).tolist()]

    def redraws(self, key: np.ndarray) -> list[int]:
        """Returns the records to try, in order, in place of a partner without objects."""
        high, low = key.astype(np.uint64)[:, None]
        return self._records(derive(high << 32 | low, np.arange(_REDRAWS))).tolist()

    def attach_inputs(
        self, raw: RawBatch, positions: np.ndarray, sides: tuple[bool | None, ...] = ()
    ) -> RawBatch:
        """Returns the first block with the others as its `inputs`, without copying an array.

        Without `sides`, every input is sent.
        """
        if not self.host_inputs:
            return raw
        rows = len(positions)
        blocks = (
            jax.tree.map(lambda array, start=start: array[start : start + rows], raw)
            for start in range(0, len(raw.key), rows)
        )
        own, inputs = next(blocks), list[Any]()
        for flags, side in itertools.zip_longest(self.flags(positions), sides):
            if flags is None:
                partner = next(blocks)
                inputs.append(partner if side is None else None)
            else:
                inputs.append(flags if side is None else Side(side))
        return dataclasses.replace(own, inputs=tuple(inputs))

    def _records(self, words: np.ndarray) -> np.ndarray:
        """Picks records at random stream positions, so that mixing and rebalancing apply."""
        if isinstance(self.order, MixedOrder):  # An epoch may hold only a part of a source.
            return self.order.records((words >> 16).astype(np.int64))
        length = np.uint64(min(self.order.epoch_length, self.order.length))
        return self.order.records((words % length).astype(np.int64))
