"""The resumable iterator of batches that `Pipeline` returns."""

import asyncio
import dataclasses
import json
import os
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar

import grain
import jax

from jaxdet_input._src.core.errors import StateError
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.host.prefetch import Prefetcher
from jaxdet_input._src.host.repairs import KINDS, RepairReporter
from jaxdet_input._src.pipeline.state import States
from jaxdet_input._src.pipeline.truncation import TruncationReporter
from jaxdet_input._src.sampling.order import Span

T = TypeVar("T")

STATE_FILE = "metadata"  # As `ocp.args.JsonSave` names it, so that either reads the other's.


class BatchIterator(grain.DatasetIterator[T]):
    """A resumable iterator of batches, and a context manager. `Pipeline` makes it.

    Its threads start with the first batch, and end on `close`, at the end of the data, on any
    error, and when the iterator is dropped. After an error the position is unchanged, and `next`
    tries the same batch again. Threads may share it, and each batch then goes to one of them. It
    does not work in a process that was forked from the one that made it.
    """

    def __init__(
        self,
        span: Span,
        states: States,
        prefetch: Callable[[Span], Prefetcher],
        finish: Callable[[RawBatch], T],
        reporter: RepairReporter,
        truncation: TruncationReporter,
        agree: Callable[[Span], None] | None,
        *,
        epoch_length: int,
        is_one_epoch: bool = False,
        agreeing_thread: int | None = None,
    ) -> None:
        super().__init__()
        self._prefetcher: Prefetcher | None = None
        self._span, self._states, self._reporter = span, states, reporter
        self._prefetch, self._finish, self._truncation = prefetch, finish, truncation
        self._agree, self._has_agreed = agree, False
        self._epoch_length, self._is_one_epoch = epoch_length, is_one_epoch
        self._seconds_waited = 0.0
        self._remaining = span  # Replaced whole, so that `get_state` needs no lock.
        self._is_closed = False
        self._process, self._lock = os.getpid(), threading.RLock()
        self._agreeing_thread = agreeing_thread
        self._agree_early()

    def __next__(self) -> T:
        with self._own_lock():
            try:
                return self._next_batch()
            except BaseException as error:
                self._stop()
                if self._is_closed and isinstance(error, Exception):  # Perhaps by another thread.
                    raise ValueError("The iterator is closed.") from None
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object = None, *exception: object) -> None:
        self.close()
        if kind is None and os.getpid() == self._process:
            with self._lock:
                self._truncation.check(wait=True)

    def __repr__(self) -> str:
        return f"BatchIterator(position={self.position}, batch_size={self._span.batch_size})"

    @property
    def position(self) -> int:
        """Returns the number of examples before the next batch, over all hosts."""
        return self._remaining.start

    @property
    def epoch(self) -> int:
        """Returns the number of completed epochs, which is the next batch's epoch from 0.

        A sequential source shows that an epoch is complete only with the batch after it.
        """
        point = self._remaining.point
        return point.epoch if point else self.position // self._epoch_length

    @property
    def seconds_waited(self) -> float:
        """Returns the total time that `next` has waited for this host to read and decode.

        It leaves out compiling, and the device half, which runs on after `next` returns. If it
        grows by a fair part of each step, the input is what limits the training.
        """
        return self._seconds_waited

    @property
    def counts(self) -> dict[str, int]:
        """Counts by kind what this host changed or left out in this iterator's batches."""
        return {kind: self._reporter.total.counts[kind] for kind in KINDS}

    def get_state(self) -> dict[str, Any]:
        """Returns a small JSON dict, the same on every host. Prefetched batches do not count."""
        return self._states.write(self._remaining)

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Continues where `state` was saved, in constant time if the source has random access.

        Args:
            state: A result of `get_state`, from any host.

        Raises:
            StateError: If it is malformed, was saved with other data, another seed or another
                order, or lies outside the epoch of an iterator from `Pipeline.epoch`. With buckets,
                also if it was saved inside a window whose batches would now differ.
        """
        remaining = self._states.read(state, self._span)
        position = remaining.start
        if self._is_one_epoch and not self._span.start <= position <= self._span.stop:
            length = self._span.stop - self._span.start
            raise StateError(
                f"The state is in epoch {position // length} (position {position}), but this "
                f"iterator covers epoch {self._span.start // length} alone."
            )
        with self._own_lock():
            self._stop()
            self._remaining, self._has_agreed = remaining, False
            self._agree_early()

    async def save(self, directory: Any) -> Awaitable[None]:
        """Saves the state for Orbax's v1 interface, in one file rather than one per process."""
        state = json.dumps(self.get_state())

        async def write() -> None:
            folder = await directory.await_creation()
            if jax.process_index() == 0:
                await asyncio.to_thread((folder / STATE_FILE).write_text, state)

        return write()

    async def load(self, directory: Any) -> Awaitable[None]:
        """Restores the state that `save` wrote to `directory`, for Orbax's v1 interface."""

        async def read() -> None:
            self.set_state(json.loads(await asyncio.to_thread((directory / STATE_FILE).read_text)))

        return read()

    def start_prefetch(self) -> None:
        """Starts loading before the first `next`, for instance while the model compiles.

        Raises:
            ValueError: If the iterator is closed.
            RuntimeError: If this process was forked from the one that made it.
        """
        with self._own_lock():
            if self._prefetcher is None and self._remaining.steps and not self._is_closed:
                self._prefetcher = self._prefetch(self._remaining)
            if self._is_closed:  # `close` takes no lock, so that it can end a `next` that hangs.
                self._stop()
                raise ValueError("The iterator is closed.")

    def close(self) -> None:
        """Ends the threads, and gives up on any whose read hangs. `get_state` still works."""
        self._is_closed = True
        self._stop()

    def _own_lock(self) -> AbstractContextManager[Any]:
        """Returns the lock, or raises in a forked child, where a lost thread may hold it."""
        if os.getpid() != self._process:
            raise RuntimeError(
                "This iterator was made before a fork, and neither its threads nor JAX's run in a "
                "forked child. Start processes with 'spawn', and make the iterator in each."
            )
        return self._lock

    def _agree_early(self) -> None:
        """Lets the hosts agree now, if Grain may call `next` from a thread of its own.

        A collective on such a thread could meet the trainer's in another order on each host.
        """
        if self._agree and self._agreeing_thread is not None:
            if threading.get_ident() == self._agreeing_thread:
                self._agree(self._remaining)
            self._has_agreed = True

    def _next_batch(self) -> T:
        self.start_prefetch()
        prefetcher = self._prefetcher
        if self._agree and not self._has_agreed:
            self._agree(self._remaining)
            self._has_agreed = True
        span, start = self._remaining, time.perf_counter()
        loaded = prefetcher.take() if prefetcher and span.steps else None
        self._seconds_waited += time.perf_counter() - start
        if loaded is None:
            self._remaining = dataclasses.replace(span, stop=min(span.start, span.stop))
            self._truncation.check(wait=True)
            raise StopIteration
        # On the caller's thread, because all hosts must launch programs in the same order.
        batch = self._finish(loaded.raw)
        self._reporter.report(loaded.repairs)
        self._truncation.add(batch, loaded.repairs.most_joined)
        examples, point = loaded.progress or (span.batch_size, None)
        position = min(span.start + examples, span.stop)
        self._remaining = dataclasses.replace(span, start=position, point=point)
        return batch

    def _stop(self) -> None:
        prefetcher, self._prefetcher = self._prefetcher, None
        if prefetcher is not None:
            prefetcher.close()
