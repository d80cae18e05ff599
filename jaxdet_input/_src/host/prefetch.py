"""Loads this host's rows of each batch ahead of time, through a Grain dataset.

Grain runs the tasks on our own pool of daemon threads, since Python does not exit while a thread of
a `ThreadPoolExecutor` hangs in a read.
"""

import atexit
import os
import sys
import weakref
from concurrent.futures import CancelledError

import grain

from jaxdet_input._src.core.internals import use_executor
from jaxdet_input._src.host.tasks import Loaded, Tasks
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

    def take(self) -> Loaded | None:
        """Returns the next batch, or None if a stream has ended. After an error, only close it."""
        found = [each for _ in range(self._tasks.per_batch) for each in next(self._results)]
        if not found and self._tasks.cancelled.is_set():
            raise CancelledError
        return found[0] if found else None

    def close(self) -> None:
        """Stops the threads and waits for them. Each first finishes its current row."""
        if self._has_ended:  # As at exit, when this module's globals may be gone already.
            return
        tasks = self._tasks
        tasks.cancelled.set()
        self._pool.shutdown(wait=False)
        if tasks.workers:
            tasks.workers.close()
        if tasks.stream:
            tasks.stream.cancel()
        readers = [each.pool for each in (tasks.read_ahead, tasks.stream) if each]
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
