"""Loads this host's rows of each batch ahead of time, on Grain's threads."""

import sys
import threading
import weakref

import grain

from jaxdet_input._src.core.internals import end_threads
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.host.repairs import RepairCounts
from jaxdet_input._src.host.tasks import Tasks


class Prefetcher:
    """Yields the batches of a span in order.

    An element of the Grain dataset is a task of a few rows, so that all threads share a batch
    and the memory does not grow with their number. The thread that ends a batch sends it.
    """

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        dataset = grain.MapDataset.range(min(tasks.total, sys.maxsize))
        # Grain counts the task that is being waited for apart from those in its buffer.
        ahead = tasks.ahead
        threads = grain.ReadOptions(min(tasks.concurrency, ahead), prefetch_buffer_size=ahead)
        self._results = iter(dataset.map(tasks.run).to_iter_dataset(threads))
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
        self._tasks.cancelled.set()
        self._results.close()
        if self._tasks.workers:
            self._tasks.workers.close()
        # The garbage collector may call us on one of the threads, which cannot wait for itself.
        wait = threading.get_ident() not in self._tasks.threads
        if self._tasks.read_ahead:
            wait = wait and not self._tasks.read_ahead.is_own_thread()
            self._tasks.read_ahead.close(wait=wait)
        end_threads(self._results, wait=wait)
        self._tasks.draws.close(wait=wait)
        self._has_ended = wait


_RUNNING: weakref.WeakSet[Prefetcher] = weakref.WeakSet()


def _close_all() -> None:
    for prefetcher in list(_RUNNING):
        prefetcher.close()


# Before `atexit` handlers run, `concurrent.futures` finishes all queued work from a hook of this
# kind. Ours is registered later, so it runs first.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]
