"""Loads this host's rows of each batch ahead of time, on Grain's threads."""

import dataclasses
import functools
import math
import sys
import threading
import weakref
from collections.abc import Callable

import grain
import numpy as np

from jaxdet_input._src.host.cache import RowCache
from jaxdet_input._src.host.loader import Loader
from jaxdet_input._src.host.memory import CanvasPool, keep_freed_records
from jaxdet_input._src.host.read_ahead import ReadAhead, Reads
from jaxdet_input._src.host.tally import Tally
from jaxdet_input._src.host.workers import Workers
from jaxdet_input._src.raw_batch import RawBatch
from jaxdet_input._src.sampling.order import Span

# More rows in a task save Python time; fewer spread a batch over more threads.
_MOST_ROWS_PER_TASK = 16


class Prefetcher:
    """Yields the batches of a span in order, and works on at most `depth` of them in advance.

    An element of the Grain dataset is a task of a few rows, so that all threads share a batch
    and the memory does not grow with their number. The thread that ends a batch sends it.
    """

    def __init__(
        self,
        loader: Loader,
        span: Span,
        rows: np.ndarray,
        send: Callable[[RawBatch], RawBatch],
        depth: int,
        cache: RowCache | None,
        num_workers: int,
    ) -> None:
        keep_freed_records()
        self._tasks = _Tasks(loader, span, rows, send, cache, num_workers)
        dataset = grain.MapDataset.range(min(span.steps * self._tasks.per_batch, sys.maxsize))
        # Grain counts the task that is being waited for apart from those in its buffer.
        ahead = depth * self._tasks.per_batch
        options = grain.ReadOptions(min(self._tasks.at_once, ahead), prefetch_buffer_size=ahead)
        self._results = iter(dataset.map(self._tasks.run).to_iter_dataset(options))
        _RUNNING.add(self)
        self._results.start_prefetch()

    def take(self) -> tuple[RawBatch, Tally]:
        """The next batch. After an error, the prefetcher is good only for closing."""
        total, batches = Tally(), []
        for _ in range(self._tasks.per_batch):
            result = next(self._results)
            total.merge(result.tally)
            batches += [] if result.batch is None else [result.batch]
        (batch,) = batches
        return batch, total

    def close(self) -> None:
        """Returns when every thread has ended, which each does after its current row."""
        self._tasks.cancelled.set()
        self._results.close()
        if self._tasks.workers:
            self._tasks.workers.close()
        # The garbage collector may call us on one of the threads, which cannot wait for itself.
        wait = threading.get_ident() not in self._tasks.threads
        if self._tasks.read_ahead:
            wait = wait and not self._tasks.read_ahead.is_own_thread()
            self._tasks.read_ahead.close(wait=wait)
        if executor := getattr(self._results, "_executor", None):  # Grain's `close` never waits.
            executor.shutdown(wait=wait)


_RUNNING: weakref.WeakSet[Prefetcher] = weakref.WeakSet()


def _close_all() -> None:
    for prefetcher in list(_RUNNING):
        prefetcher.close()


# Before `atexit` handlers run, `concurrent.futures` finishes all queued work from a hook of this
# kind. Ours is registered later, so it runs first.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]


@dataclasses.dataclass
class _Result:
    tally: Tally
    batch: RawBatch | None = None


@dataclasses.dataclass
class _OpenBatch:
    raw: RawBatch
    reads: Reads
    tasks_left: int


class _Tasks:
    """Runs numbered tasks in any order, each filling its own rows of a shared batch."""

    def __init__(
        self,
        loader: Loader,
        span: Span,
        rows: np.ndarray,
        send: Callable[[RawBatch], RawBatch],
        cache: RowCache | None,
        num_workers: int,
    ) -> None:
        self._loader, self._send, self._cache = loader, send, cache
        # Workers cannot read ahead, so more tasks are under way while they wait for a network.
        self.at_once = max(loader.num_threads, num_workers, num_workers and loader.num_readers)
        self._count = len(rows) * len(loader.partners.blocks)
        self._size = min(math.ceil(len(rows) / self.at_once), _MOST_ROWS_PER_TASK)
        self.per_batch = math.ceil(self._count / self._size)
        self.cancelled = threading.Event()
        self.threads: set[int] = set()
        self._pool = CanvasPool((self._count, *loader.row_format.canvas, 3), spare=2)
        self._lock = threading.Lock()
        self._draws = _Draws(loader, span, rows)
        self._open: dict[int, _OpenBatch] = {}
        self.read_ahead = self.workers = None
        if num_workers:
            self.workers = Workers(loader, num_workers, self.at_once, self._size)
        elif loader.num_readers:
            self.read_ahead = ReadAhead(
                loader.source, loader.num_readers, self._draws.records, self._count, cache or ()
            )

    def run(self, task: int) -> _Result:
        self.threads.add(threading.get_ident())
        step, part = divmod(int(task), self.per_batch)
        with self._lock:
            if step not in self._open:
                self._open[step] = self._start_batch(step)
            batch = self._open[step]
        rows = range(self._count)[part * self._size :][: self._size]
        result = _Result(self._load(batch, rows))
        with self._lock:
            batch.tasks_left -= 1
            if batch.tasks_left or self.cancelled.is_set():
                return result
            del self._open[step]
        result.batch = self._send(
            self._loader.partners.folded(batch.raw, self._draws.positions(step))
        )
        return result

    def _load(self, batch: _OpenBatch, rows: range) -> Tally:
        jobs = self._loader.jobs(batch.raw, rows)
        missing = self._cache.restore(batch.raw, jobs) if self._cache else jobs
        if self.workers:
            self.workers.fill(batch.raw, missing)
        else:
            self._loader.fill(batch.raw, missing, batch.reads, self.cancelled)
        if self._cache:
            self._cache.keep(batch.raw, missing)
        return self._loader.settle(batch.raw, jobs)

    def _start_batch(self, step: int) -> _OpenBatch:
        raw = self._loader.row_format.blank(self._pool.take())
        raw.record_index[:], raw.key[:] = self._draws.records(step), self._draws.keys(step)
        reads = self.read_ahead.take(step) if self.read_ahead else {}
        return _OpenBatch(raw, reads, self.per_batch)


class _Draws:
    """The records and keys of a host's rows and their partners, found for many steps at a time."""

    def __init__(self, loader: Loader, span: Span, rows: np.ndarray) -> None:
        self._span, self._rows = span, rows
        self._steps = steps = max(loader.partners.order.lookahead // len(rows), 1)

        @functools.lru_cache(maxsize=4)
        def group(number: int) -> tuple[np.ndarray, np.ndarray]:
            positions = self.positions(number * steps + np.arange(steps)[:, None])
            return loader.partners.draw(positions, span.stop)

        self._group = group

    def positions(self, step: int | np.ndarray) -> np.ndarray:
        return self._span.start + step * self._span.batch_size + self._rows

    def records(self, step: int) -> np.ndarray:
        """Past the end of the span, the record is -1."""
        return self._group(step // self._steps)[0][step % self._steps]

    def keys(self, step: int) -> np.ndarray:
        return self._group(step // self._steps)[1][step % self._steps]
