"""Keeps loaded rows, so that a record's next turn needs no read and no decode."""

import sys
import threading
from collections.abc import Sequence

import numpy as np

from jaxdet_input._src.host.loader import Job
from jaxdet_input._src.host.row_arrays import RowArrays

_BYTES_OF_A_JOB = 512  # With its counts and its place in the table.


class RowCache:
    """Takes rows until it is full, and keeps those for good. Thread-safe.

    Nothing is evicted: each epoch has every record once, in a fresh order, so the rows that were
    used last are the least likely to come next.
    """

    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes
        self._rows: dict[int, tuple[Job, list[np.ndarray]]] = {}
        self._lock = threading.Lock()

    def __contains__(self, index: object) -> bool:
        return index in self._rows

    def restore(self, rows: RowArrays, jobs: Sequence[Job]) -> list[Job]:
        """Does those of the jobs that it can, and returns the others."""
        others = []
        for job in jobs:
            done, parts = self._rows.get(job.index, (None, []))
            if done is None or (job.requires_objects and not done.has_objects):
                others.append(job)
            else:
                rows[job.row] = parts
                job.source_id, job.counts = done.source_id, done.counts
        return others

    def keep(self, rows: RowArrays, jobs: Sequence[Job]) -> None:
        """Copies the rows of those jobs that succeeded."""
        for job in jobs:
            if self._room > 0 and rows.raw.example_mask[job.row] and job.index not in self._rows:
                parts = [part.copy() for part in rows[job.row]]
                size = _BYTES_OF_A_JOB + sum(map(sys.getsizeof, parts))
                with self._lock:
                    if job.index not in self._rows:
                        self._room -= size
                        if self._room >= 0:
                            self._rows[job.index] = job, parts
