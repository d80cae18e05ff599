"""Splits the loading of a span's batches into numbered tasks of a few rows."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable

import numpy as np

from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.host.cache import RowCache
from jaxdet_input._src.host.loader import Job, Loader
from jaxdet_input._src.host.memory import CanvasPool
from jaxdet_input._src.host.partners import Partners
from jaxdet_input._src.host.read_ahead import ReadAhead, Reads
from jaxdet_input._src.host.repairs import RepairCounts
from jaxdet_input._src.host.row_arrays import RowArrays
from jaxdet_input._src.host.workers import Workers
from jaxdet_input._src.sampling.order import Span

# More rows in a task save Python time; fewer spread a batch over more threads.
_MAX_ROWS_PER_TASK = 16

Send = Callable[[RawBatch], RawBatch]


@dataclasses.dataclass
class _OpenBatch:
    rows: RowArrays
    jobs: list[Job]
    reads: Reads
    tasks_left: int


class Tasks:
    """Runs numbered tasks in any order, each filling its own rows of a shared batch."""

    def __init__(
        self, loader: Loader, cache: RowCache | None, rows: np.ndarray, send: Send, span: Span
    ) -> None:
        self._loader, self._send, self._cache = loader, send, cache
        count, options = len(rows) * len(loader.partners.blocks), loader.options
        workers = options.num_workers if span.steps > 1 else 0  # They take seconds to start.
        # Workers cannot read ahead, so more tasks are under way while they wait for a network.
        self.concurrency = max(options.num_threads, workers, options.num_readers if workers else 0)
        # Two tasks for each thread, so that none waits for a slow one before it.
        self._size = min(
            math.ceil(count * options.prefetch / (2 * self.concurrency)), count, _MAX_ROWS_PER_TASK
        )
        self.per_batch = math.ceil(count / self._size)
        self.cancelled = threading.Event()
        self.threads: set[int] = set()
        self._pool = CanvasPool((count, *loader.row_format.canvas, 3), spare=2)
        self._lock = threading.Lock()
        self._draws = _Draws(loader.partners, span, rows)
        self._open: dict[int, _OpenBatch] = {}
        self.read_ahead = self.workers = None
        if workers:
            self.workers = Workers(loader, workers, self.concurrency, self._size)
        elif options.num_readers:
            self.read_ahead = ReadAhead(
                loader.source, options.num_readers, self._draws.records, count, self._cache or ()
            )

    def run(self, task: int) -> list[tuple[RawBatch, RepairCounts]]:
        """Returns `[batch]` if this task completes it, or else `[]`. Grain would skip a None."""
        self.threads.add(threading.get_ident())
        step, part = divmod(int(task), self.per_batch)
        with self._lock:
            if step not in self._open:
                self._open[step] = self._start_batch(step)
            batch = self._open[step]
        self._load(batch, batch.jobs[part * self._size : (part + 1) * self._size])
        with self._lock:
            batch.tasks_left -= 1
            if batch.tasks_left or self.cancelled.is_set():
                return []
            del self._open[step]
        raw = self._loader.partners.attach_inputs(batch.rows.raw, self._draws.positions(step))
        return [(self._send(raw), self._loader.repairs(batch.rows.raw, batch.jobs))]

    def _load(self, batch: _OpenBatch, jobs: list[Job]) -> None:
        rows = batch.rows
        missing = self._cache.restore(rows, jobs) if self._cache else jobs
        if self.workers:
            self.workers.fill(rows, missing)
        else:
            self._loader.fill(rows.raw, missing, batch.reads, self.cancelled)
        if self._cache:
            self._cache.store(rows, missing)
        self._loader.resolve_errors(rows.raw, jobs)

    def _start_batch(self, step: int) -> _OpenBatch:
        canvases = self._pool.take()
        raw = self._loader.row_format.blank(len(canvases), canvases)
        raw.record_index[:], raw.key[:] = self._draws.records(step), self._draws.keys(step)
        reads = self.read_ahead.take(step) if self.read_ahead else {}
        return _OpenBatch(RowArrays(raw), self._loader.jobs(raw), reads, self.per_batch)


class _Draws:
    """Finds the records and keys of a host's rows and partners, for many steps at a time."""

    def __init__(self, partners: Partners, span: Span, rows: np.ndarray) -> None:
        self._span, self._rows = span, rows
        self._steps = steps = max(partners.order.lookahead // len(rows), 1)

        @functools.lru_cache(maxsize=4)
        def group(number: int) -> tuple[np.ndarray, np.ndarray]:
            positions = self.positions(number * steps + np.arange(steps)[:, None])
            return partners.draw(positions, span.stop)

        self._group = group

    def positions(self, step: int | np.ndarray) -> np.ndarray:
        return self._span.start + step * self._span.batch_size + self._rows

    def records(self, step: int) -> np.ndarray:
        """Returns each row's record, which is -1 past the end of the span."""
        return self._group(step // self._steps)[0][step % self._steps]

    def keys(self, step: int) -> np.ndarray:
        return self._group(step // self._steps)[1][step % self._steps]
