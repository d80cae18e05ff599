"""Keeps many reads in flight, for sources where each one waits on a network."""

import math
from collections.abc import Callable, Container
from concurrent.futures import Future

import numpy as np

from jaxdet_input._src.core.example import Example
from jaxdet_input._src.io.threads import ThreadPool
from jaxdet_input._src.sources.protocol import SourceAdapter

Reads = dict[int, Future[Example]]


class ReadAhead:
    """Reads further ahead than batches are decoded, since a record is far smaller than a canvas.

    Args:
        records_at: Returns the record of each row of a step, or -1.
        cached: The records that need no read.
    """

    def __init__(
        self,
        source: SourceAdapter,
        num_readers: int,
        records_at: Callable[[int], np.ndarray],
        rows: int,
        cached: Container[int],
    ) -> None:
        self._source, self._records_at, self._cached = source, records_at, cached
        self._steps_ahead = math.ceil(2 * num_readers / rows)
        self.pool = ThreadPool(num_readers, "read")
        self._next_step = 0
        self._reads: dict[int, Reads] = {}

    def take(self, step: int) -> Reads:
        """Returns a step's reads by row. Call it once per step, from one thread at a time."""
        while self._next_step <= step + self._steps_ahead:
            self._reads[self._next_step] = {
                row: self.pool.submit(self._source.__getitem__, index)
                for row, index in enumerate(self._records_at(self._next_step).tolist())
                if index >= 0 and index not in self._cached
            }
            self._next_step += 1
        return self._reads.pop(step)
