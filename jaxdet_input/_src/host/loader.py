"""Loads this host's rows of each batch ahead of time, on Grain's threads."""

import dataclasses
import math
import sys
import threading
from collections.abc import Callable

import grain
import numpy as np

from jaxdet_input._src.errors import DataError, FileAccessError
from jaxdet_input._src.example import Source
from jaxdet_input._src.host.rows import RowFormat
from jaxdet_input._src.host.survey import fetch, locate
from jaxdet_input._src.host.tally import Tally
from jaxdet_input._src.raw_batch import RawBatch
from jaxdet_input._src.sampling.hashing import example_keys
from jaxdet_input._src.sampling.order import Order, Span

# More rows in a task save Python time; fewer spread a batch over more threads.
_MOST_ROWS_PER_TASK = 8


@dataclasses.dataclass(frozen=True)
class Loader:
    """Turns positions into raw rows. It has no state."""

    source: Source
    order: Order
    seed: int
    row_format: RowFormat
    skip_errors: bool
    num_threads: int

    def start_batch(self, start: int, stop: int, rows: np.ndarray) -> RawBatch:
        """A blank batch, with the keys, and the record of each position before `stop`."""
        raw = self.row_format.blank(len(rows))
        is_live = rows < stop - start
        raw.key[:] = example_keys(self.seed, start + rows)
        raw.record_index[is_live] = self.order.records(start + rows[is_live])
        return raw

    def load_row(self, raw: RawBatch, row: int, tally: Tally) -> None:
        """Reads, checks and decodes the record that the row names."""
        index = int(raw.record_index[row])
        if index < 0:
            return
        try:
            example = fetch(self.source, index)
            where = locate(self.source, index, example)
            try:
                counts = self.row_format.write(example, raw, row)
            except DataError as error:
                raise DataError(f"{where}: {error}") from None
        except DataError as error:
            if not self.skip_errors or isinstance(error, FileAccessError):
                raise
            tally.add("skipped_records", 1, str(error))
            return
        for kind, count in counts.items():
            tally.add(kind, count, where)
        objects = int(np.count_nonzero(raw.objects.valid[row]) + raw.num_truncated[row])
        tally.fullest = max(tally.fullest, (objects, where))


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
        self._tasks.cancelled = True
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
        self.cancelled = False
        self.threads: set[int] = set()
        self._lock = threading.Lock()
        self._open: dict[int, RawBatch] = {}
        self._tasks_left: dict[int, int] = {}

    def run(self, task: int) -> _Result:
        self.threads.add(threading.get_ident())
        step, part = divmod(int(task), self.per_batch)
        with self._lock:
            if step not in self._open:
                start = self._span.start + step * self._span.batch_size
                self._open[step] = self._loader.start_batch(start, self._span.stop, self._rows)
                self._tasks_left[step] = self.per_batch
            raw = self._open[step]
        result = _Result(Tally())
        for row in range(len(self._rows))[part * self._size :][: self._size]:
            if self.cancelled:
                return result
            self._loader.load_row(raw, row, result.tally)
        with self._lock:
            self._tasks_left[step] -= 1
            if self._tasks_left[step]:
                return result
            del self._open[step], self._tasks_left[step]
        result.batch = self._send(raw)
        return result
