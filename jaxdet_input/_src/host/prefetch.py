"""Loads this host's rows of each batch ahead of time, through a Grain dataset."""

import atexit
import os
import sys
import weakref

import grain

from jaxdet_input._src.core.internals import use_executor
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.host.repairs import RepairCounts
from jaxdet_input._src.host.tasks import Tasks
from jaxdet_input._src.io.threads import ThreadPool, end_pools


class Prefetcher:
    """Yields the batches of a span in order.

    An element of the Grain dataset is a task of a few rows, so that all threads share a batch
    and the memory does not grow with their number. The thread that ends a batch sends it.
    """

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        dataset = grain.MapDataset.range(min(tasks.total, sys.maxsize))
        # Grain counts the task that is being waited for apart from those in its buffer.
        options = grain.ReadOptions(min(tasks.concurrency, tasks.ahead), tasks.ahead)
        self._results = iter(dataset.map(tasks.run).to_iter_dataset(options))
        self._pool = ThreadPool(options.num_threads, "load")
        use_executor(self._results, self._pool)
        self._has_ended = False
        _RUNNING.add(self)
        self._results.start_prefetch()

    def take(self) -> tuple[RawBatch, RepairCounts]:
        """Returns the next batch. After an error, the prefetcher can only be closed."""
        (batch,) = [each for _ in range(self._tasks.per_batch) for each in next(self._results)]
        return batch

    def close(self) -> None:
        """Stops the threads and waits for them. Each first finishes its current row."""
        if self._has_ended:  # As at exit, when this module's globals may be gone already.
            return
        tasks = self._tasks
        tasks.cancelled.set()
        self._pool.shutdown(wait=False)
        if tasks.workers:
            tasks.workers.close()
        readers = [tasks.read_ahead.pool] if tasks.read_ahead else []
        self._has_ended = end_pools([self._pool, tasks.draws.pool, *readers])


_RUNNING: weakref.WeakSet[Prefetcher] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for prefetcher in list(_RUNNING):
        prefetcher.close()


def _disown_all() -> None:
    """Keeps a forked child from killing its parent's workers, or from waiting for its threads."""
    for prefetcher in _RUNNING:
        prefetcher._has_ended = True


os.register_at_fork(after_in_child=_disown_all)
