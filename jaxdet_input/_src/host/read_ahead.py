"""Keeps many reads in flight, for sources where each one waits on a network.

It reads further ahead than batches are decoded, since a record is far smaller than a canvas.
"""

import math
from collections.abc import Callable, Container

from jaxdet_input._src.host.loader import Job, Loader, Reads
from jaxdet_input._src.io.threads import ThreadPool


class ReadAhead:
    """Reads further ahead than batches are decoded, since a record is far smaller than a canvas.

    Args:
        jobs_at: Returns the jobs of a step.
        cached: The records that need no read.
    """

    def __init__(
        self, loader: Loader, jobs_at: Callable[[int], list[Job]], rows: int, cached: Container[int]
    ) -> None:
        self._read, self._jobs_at, self._cached = loader.read, jobs_at, cached
        self._steps_ahead = math.ceil(2 * loader.options.num_readers / rows)
        self.pool = ThreadPool(loader.options.num_readers, "read")
        self._next_step = 0
        self._reads: dict[int, Reads] = {}

    def take(self, step: int) -> Reads:
        """Returns a step's reads by row. Call it once per step, from one thread at a time."""
        while self._next_step <= step + self._steps_ahead:
            self._reads[self._next_step] = {
                job.row: self.pool.submit(self._read, job)
                for job in self._jobs_at(self._next_step)
                if job.index >= 0 and job.index not in self._cached
            }
            self._next_step += 1
        return self._reads.pop(step)
