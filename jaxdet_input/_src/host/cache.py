"""Caches loaded rows, so that a record is read and decoded only once.

A row is kept as it was loaded, with its annotations and masks.
"""

import copy
import sys
import threading
from collections.abc import Sequence

import numpy as np

from jaxdet_input._src.host.loader import Job
from jaxdet_input._src.host.row_arrays import RowArrays

_JOB_BYTES = 512  # With its counts and its place in the table.


class RowCache:
    """Stores rows until it is full. It is thread-safe.

    Nothing is evicted: each epoch has every record once, in a fresh order, so the rows that were
    used last are the least likely to come next.
    """

    def __init__(self, max_bytes: int) -> None:
        self._free = max_bytes
        self._rows: dict[int, tuple[Job, list[np.ndarray]]] = {}
        self._lock = threading.Lock()

    def __contains__(self, index: object) -> bool:
        return index in self._rows

    def restore(self, rows: RowArrays, jobs: Sequence[Job]) -> list[Job]:
        """Fills the rows of the jobs whose records are cached, and returns the other jobs."""
        others = []
        for job in jobs:
            cached, parts = self._rows.get(job.index, (None, []))
            if cached is None or (job.requires_objects and not cached.has_objects):
                others.append(job)
            else:
                rows[job.row] = parts
                job.source_id, job.counts, job.causes = (
                    cached.source_id,
                    cached.counts,
                    cached.causes,
                )
        return others

    def store(self, rows: RowArrays, jobs: Sequence[Job]) -> None:
        """Copies the rows of the jobs that succeeded, except those that may be only a window."""
        for job in jobs:
            if job.draw and (rows.raw.original_shape[job.row] > rows.raw.image.shape[1:3]).any():
                continue
            if self._free > 0 and rows.raw.example_mask[job.row] and job.index not in self._rows:
                parts = [part.copy() for part in rows[job.row]]
                size = _JOB_BYTES + sum(map(sys.getsizeof, parts))
                with self._lock:
                    if job.index not in self._rows:
                        self._free -= size
                        if self._free >= 0:
                            self._rows[job.index] = copy.copy(job), parts
