"""Runs work on a pool of threads."""

import collections
import contextlib
import contextvars
import functools
import itertools
import os
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, InvalidStateError
from typing import Any, TypeVar

from jaxdet_input._src.core import limits
from jaxdet_input._src.core.messages import LOG

S = TypeVar("S")
T = TypeVar("T")

_HELD_BYTES = 128 * 2**20


class ThreadPool(Executor):
    """A pool that can give up on a thread whose read hangs.

    Python does not exit before the threads of a `ThreadPoolExecutor` have ended, so one read from
    a dead mount would keep a run alive after Ctrl-C. These are daemon threads.
    """

    def __init__(self, size: int, name: str) -> None:
        self._size, self._name = size, f"jaxdet-input-{name}"
        self._queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._unfinished: set[Future[Any]] = set()
        self._lock = threading.RLock()  # The garbage collector may close a pool from any thread.
        self._is_closed = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Queues a call, and starts a thread for it if all are busy and the pool has room."""
        future: Future[T] = Future()
        with self._lock:
            if self._is_closed:
                raise RuntimeError("The pool of threads is closed.")
            self._unfinished.add(future)
            self._queue.put((future, functools.partial(fn, *args, **kwargs)))
            if len(self._threads) < min(len(self._unfinished), self._size):
                thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                thread.start()
                self._threads.append(thread)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Cancels the calls that have not begun, always, and waits as `end_pools` does."""
        with self._lock:
            self._is_closed = True
            self._queue.put(None)
        for future in self._unfinished.copy():
            future.cancel()
        if wait:
            end_pools([self])

    def _work(self) -> None:
        while call := self._queue.get():
            self._run(*call)
            del call  # An idle thread must not hold on to a batch.
        self._queue.put(None)

    def _run(self, future: Future[T], work: Callable[[], T]) -> None:
        with contextlib.suppress(InvalidStateError):  # The call was given up on.
            if future.set_running_or_notify_cancel():
                try:
                    result = work()
                except BaseException as error:
                    future.set_exception(error)
                else:
                    future.set_result(result)
        self._unfinished.discard(future)
        del future  # An error's traceback holds this frame, and would close a cycle.


def end_pools(pools: Iterable[ThreadPool]) -> bool:
    """Closes pools, and waits a few seconds for the calls under way. Those that go on then fail.

    Returns False, without waiting, on one of their own threads.
    """
    threads, pools = [], list(pools)
    for pool in pools:
        pool.shutdown(wait=False)
        threads += pool._threads
    if threading.current_thread() in threads:
        return False
    deadline = time.monotonic() + limits.CLOSE_SECONDS
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    if hung := sum(thread.is_alive() for thread in threads):
        LOG.warning(
            "Left %d threads behind, which were still reading or decoding after %g s.",
            hung,
            limits.CLOSE_SECONDS,
        )
        for future in [future for pool in pools for future in pool._unfinished.copy()]:
            with contextlib.suppress(InvalidStateError):
                future.set_exception(CancelledError())
    return True


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ahead(
    work: Callable[[S], T], items: Iterable[S], threads: int, held: Callable[[S], int] = lambda _: 0
) -> Generator[T, None, None]:
    """Yields `work(item)` in order, computing a few ahead. Closing it ends the threads.

    `held` returns the bytes that an item keeps in memory, so that fewer large ones are in flight.
    """
    pending: collections.deque[tuple[Future[T], int]] = collections.deque()
    with ThreadPool(threads, "ahead") as pool:
        for item in items:
            pending.append((pool.submit(work, item), held(item)))
            while len(pending) > 2 * threads or sum(size for _, size in pending) > _HELD_BYTES:
                yield pending.popleft()[0].result()
        yield from (future.result() for future, _ in pending)


def deferred(
    work: Callable[[S], T], items: Iterable[S], threads: int
) -> Iterator[tuple[S, Callable[[], T]]]:
    """Yields each item with a function that returns its result, or raises its error."""
    items = iter(items)
    if not threads:
        yield from ((item, functools.partial(work, item)) for item in items)
        return
    with ThreadPool(threads, "read") as pool:
        while chunk := list(itertools.islice(items, threads)):
            calls = [pool.submit(contextvars.copy_context().run, work, item) for item in chunk]
            yield from zip(chunk, (call.result for call in calls), strict=True)
