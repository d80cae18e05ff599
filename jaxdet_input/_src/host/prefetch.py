"""Loads this host's rows of each batch ahead of time, on Grain's threads."""

import dataclasses
import functools
import math
import sys
import threading
from collections.abc import Callable

import grain
import numpy as np

from jaxdet_input._src.host.loader import Loader
from jaxdet_input._src.host.memory import CanvasPool
from jaxdet_input._src.host.tally import Tally
from jaxdet_input._src.raw_batch import RawBatch
from jaxdet_input._src.sampling.hashing import example_keys
from jaxdet_input._src.sampling.order import Span

# More rows in a task save Python time; fewer spread a batch over more threads.
_MOST_ROWS_PER_TASK = 8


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
    ) -> None:
        self._tasks = _Tasks(loader, span, rows, send)
        dataset = grain.MapDataset.range(min(span.steps * self._tasks.per_batch, sys.maxsize))
        # Grain counts the task that is being waited for apart from those in its buffer.
        ahead = depth * self._tasks.per_batch
        options = grain.ReadOptions(min(loader.num_threads, ahead), prefetch_buffer_size=ahead)
        self._results = iter(dataset.map(self._tasks.run).to_iter_dataset(options))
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
        # Grain's `close` does not wait. The garbage collector may call us on one of its threads.
        executor = getattr(self._results, "_executor", None)
        if executor is not None and threading.get_ident() not in self._tasks.threads:
            executor.shutdown(wait=True)


@dataclasses.dataclass
class _Result:
    tally: Tally
    batch: RawBatch | None = None


class _Tasks:
    """Runs numbered tasks in any order, each filling its own rows of a shared batch."""

    def __init__(
        self, loader: Loader, span: Span, rows: np.ndarray, send: Callable[[RawBatch], RawBatch]
    ) -> None:
        self._loader, self._span, self._rows, self._send = loader, span, rows, send
        self._size = min(math.ceil(len(rows) / loader.num_threads), _MOST_ROWS_PER_TASK)
        self.per_batch = math.ceil(len(rows) / self._size)
        self.cancelled = threading.Event()
        self.threads: set[int] = set()
        self._pool = CanvasPool((len(rows), *loader.row_format.canvas, 3), spare=2)
        self._lock = threading.Lock()
        self._group = max(loader.order.lookahead // len(rows), 1)
        self._draw = functools.lru_cache(maxsize=2)(functools.partial(_draw, loader, span, rows))
        self._open: dict[int, RawBatch] = {}
        self._tasks_left: dict[int, int] = {}

    def run(self, task: int) -> _Result:
        self.threads.add(threading.get_ident())
        step, part = divmod(int(task), self.per_batch)
        with self._lock:
            if step not in self._open:
                self._open[step] = self._start_batch(step)
                self._tasks_left[step] = self.per_batch
            raw = self._open[step]
        rows = range(len(self._rows))[part * self._size :][: self._size]
        result = _Result(self._loader.load_rows(raw, rows, self.cancelled))
        if self.cancelled.is_set():
            return result
        with self._lock:
            self._tasks_left[step] -= 1
            if self._tasks_left[step]:
                return result
            del self._open[step], self._tasks_left[step]
        result.batch = self._send(raw)
        return result

    def _start_batch(self, step: int) -> RawBatch:
        within = step % self._group
        records, keys = self._draw(step - within, self._group)
        raw = self._loader.row_format.blank(self._pool.take())
        raw.record_index[:], raw.key[:] = records[within], keys[within]
        return raw


def _draw(
    loader: Loader, span: Span, rows: np.ndarray, step: int, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """The record and the key of these rows in several steps. Past the end, the record is -1."""
    positions = span.start + np.add.outer(np.arange(step, step + steps) * span.batch_size, rows)
    records = np.full(positions.shape, -1)
    records[positions < span.stop] = loader.order.records(positions[positions < span.stop])
    return records, example_keys(loader.seed, positions)
