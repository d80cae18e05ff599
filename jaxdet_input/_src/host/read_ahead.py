"""Keeps many reads in flight, for sources where each one waits on a network."""

import math
import threading
from collections.abc import Callable, Container
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from jaxdet_input._src.core.example import Example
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
        self._threads: set[int] = set()
        self._pool = ThreadPoolExecutor(
            num_readers,
            "jaxdet-input-read",
            initializer=lambda seen: seen.add(threading.get_ident()),
            initargs=(self._threads,),
        )
        self._next_step = 0
        self._reads: dict[int, Reads] = {}

    def take(self, step: int) -> Reads:
        """Returns a step's reads by row. Call it once per step, from one thread at a time."""
        while self._next_step <= step + self._steps_ahead:
            self._reads[self._next_step] = {
                row: self._pool.submit(self._source.__getitem__, index)
                for row, index in enumerate(self._records_at(self._next_step).tolist())
                if index >= 0 and index not in self._cached
            }
            self._next_step += 1
        return self._reads.pop(step)

    def close(self, *, wait: bool) -> None:
        """Cancels the reads that have not begun."""
        self._pool.shutdown(wait=wait, cancel_futures=True)

    def is_own_thread(self) -> bool:
        """Tells whether this is a reader thread, as it can be during garbage collection."""
        return threading.get_ident() in self._threads
