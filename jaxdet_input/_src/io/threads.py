"""Runs work on a pool of threads."""

import collections
import functools
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")

_HELD_BYTES = 128 * 2**20


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ahead(
    work: Callable[[S], T], items: Iterable[S], threads: int, held: Callable[[S], int] = lambda _: 0
) -> Generator[T, None, None]:
    """Yields `work(item)` in order, computing a few ahead. Closing it ends the threads.

    `held` returns the bytes that an item keeps in memory, so that fewer large ones are in flight.
    """
    queue: collections.deque[tuple[Future[T], int]] = collections.deque()
    pool = ThreadPoolExecutor(threads, "jaxdet-input-ahead")
    try:
        for item in items:
            queue.append((pool.submit(work, item), held(item)))
            while len(queue) > 2 * threads or sum(size for _, size in queue) > _HELD_BYTES:
                yield queue.popleft()[0].result()
        yield from (future.result() for future, _ in queue)
    finally:
        pool.shutdown(cancel_futures=True)


def deferred(
    work: Callable[[S], T], items: Iterable[S], threads: int
) -> Iterator[tuple[S, Callable[[], T]]]:
    """Yields each item with a function that returns its result, or raises its error."""
    items = iter(items)
    if not threads:
        yield from ((item, functools.partial(work, item)) for item in items)
        return
    with ThreadPoolExecutor(threads) as pool:
        while chunk := list(itertools.islice(items, threads)):
            yield from [(item, pool.submit(work, item).result) for item in chunk]
