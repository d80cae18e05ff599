"""Reads a sequential source batch by batch, and keeps this host's rows."""

import contextlib
import copy
import itertools
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np

from jaxdet_input._src.core.errors import DataError, StateError
from jaxdet_input._src.io.threads import ThreadPool
from jaxdet_input._src.sampling.order import Span, StreamPoint
from jaxdet_input._src.sampling.stream_order import StreamOrder
from jaxdet_input._src.sources.sequential import Record, SequentialSource
from jaxdet_input._src.streams.shuffle_buffer import shuffle_buffer
from jaxdet_input._src.streams.stream import iterate_pass


class Progress(NamedTuple):
    """How many examples a global batch has, and where the stream stands after it."""

    examples: int
    point: StreamPoint


class StreamStep(NamedTuple):
    records: list[Record | None]  # For each of this host's rows. None is padding.
    progress: Progress


class StreamReader:
    """Reads on a thread of its own, one step further than any task has asked for.

    Every host reads all records, since each must know where the stream stands.
    """

    def __init__(
        self, source: SequentialSource, order: StreamOrder, span: Span, rows: np.ndarray
    ) -> None:
        assert span.point is not None
        self._passes, self._span, self._rows = (
            _Passes(source, order, span.point),
            span,
            rows.tolist(),
        )
        self._changed = threading.Condition()
        self._steps: dict[int, StreamStep] = {}
        self._count = self._wanted = 0
        self._has_ended = False
        self._error: BaseException | None = None
        self.pool = ThreadPool(1, "stream")
        self.pool.submit(self._run)

    def wait_for(self, step: int) -> bool:
        """Waits until a step has been read. Returns False if the stream ends before it."""
        with self._changed:
            if step >= self._wanted:
                self._wanted = step + 1
                self._changed.notify_all()
            self._changed.wait_for(lambda: step < self._count or self._has_ended)
            if step >= self._count and self._error:
                raise self._error
            return step < self._count

    def take(self, step: int) -> StreamStep:
        """Returns a step that has been read, once."""
        return self._steps.pop(step)

    def cancel(self) -> None:
        """Ends the waiting at once, and the reading after its current record."""
        self._passes.cancelled.set()
        self._end(CancelledError())

    def _run(self) -> None:
        try:
            with contextlib.closing(self._passes):
                for number in range(self._span.steps):
                    with self._changed:
                        self._changed.wait_for(
                            lambda: self._count <= self._wanted or self._has_ended
                        )
                    if self._has_ended or not (step := self._read_step()):
                        break
                    with self._changed:
                        self._steps[number], self._count = step, number + 1
                        self._changed.notify_all()
                    del step
        except BaseException as error:
            self._end(error)
        else:
            self._end(None)

    def _read_step(self) -> StreamStep | None:
        own: dict[int, Record | None] = dict.fromkeys(self._rows)
        count, size = 0, self._span.batch_size
        for count, record in enumerate(itertools.islice(self._passes, size), 1):
            if count - 1 in own:
                own[count - 1] = record
        if count < (size if self._span.drop_remainder else 1):
            return None
        return StreamStep([own[row] for row in self._rows], Progress(count, self._passes.point()))

    def _end(self, error: BaseException | None) -> None:
        with self._changed:
            self._has_ended, self._error = True, self._error or error
            self._changed.notify_all()


class _Passes(Iterator[Record]):
    """Yields the records of one pass after another. Each pass has a shuffle buffer of its own."""

    def __init__(self, source: SequentialSource, order: StreamOrder, point: StreamPoint) -> None:
        self._source, self._order, (self._epoch, self._state) = source, order, point
        self._records: Any = None
        self.cancelled = threading.Event()

    def __next__(self) -> Record:
        while self._epoch < (self._order.num_epochs or self._epoch + 1):
            is_new = self._records is None and self._state is None
            if self._records is None:
                self._open()
            if (record := next(self._records, None)) is not None:
                for _ in itertools.islice(self._records, self._order.stride - 1):
                    pass
                return record
            if is_new:
                raise DataError(
                    f"The stream has no example in epoch {self._epoch}. Each of its iterators must "
                    "give the data anew, or else set num_epochs=1."
                )
            self.close()
            self._epoch, self._state = self._epoch + 1, None
        raise StopIteration

    def point(self) -> StreamPoint:
        state = None if self._records is None else copy.deepcopy(self._records.get_state())
        return StreamPoint(self._epoch, state)

    def close(self) -> None:
        records, self._records = self._records, None
        if records is not None:
            records.close()

    def _open(self) -> None:
        order, cancelled = self._order, self.cancelled

        def unless_cancelled(record: Record) -> Record:
            if cancelled.is_set():  # Filling the buffer may take long.
                raise CancelledError
            return record

        seed = order.seed if order.buffer_size else None
        records = self._source._records(seed, self._epoch).map(unless_cancelled)
        if order.buffer_size:
            records = shuffle_buffer(records, order.buffer_size, seed=order.seed)
        self._records = iterate_pass(records, self._epoch)
        if self._state is not None:
            try:
                self._records.set_state(copy.deepcopy(self._state))
            except (LookupError, TypeError) as error:
                raise StateError(
                    f"The state does not fit the stream ({error!r:.200}). Resume with the stages "
                    "that it was saved with."
                ) from error
