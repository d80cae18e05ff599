"""What both shuffled streams share: the Grain dataset, and an iterator that restores exactly."""

import abc
import contextvars
import threading
from collections.abc import Mapping
from typing import Any

import grain

from jaxdet_input._src.core.errors import ConfigError, StateError
from jaxdet_input._src.core.internals import check_open, repeat_step, rewind
from jaxdet_input._src.streams.buffer import BLANK, Buffer, Mark, Policy, SplitFn
from jaxdet_input._src.streams.state import from_state, to_state

_PASS: contextvars.ContextVar[int | None] = contextvars.ContextVar("pass", default=None)


def iterate_pass(dataset: grain.IterDataset[Any], number: int) -> grain.DatasetIterator[Any]:
    """Returns an iterator in which each shuffle has the order of this pass.

    It neither reads nor advances the shuffles' own counts of passes.
    """
    token = _PASS.set(number)
    try:
        return iter(dataset)
    finally:
        _PASS.reset(token)


class ShuffledStream(grain.IterDataset[Any]):
    """A dataset whose elements are made of rows drawn from a buffer."""

    def __init__(self, dataset: Any, policy: Policy, num_threads: int = 1) -> None:
        super().__init__(_as_stream(dataset, num_threads))
        self.policy = policy
        self.next_epoch = 0

    def __iter__(self) -> grain.DatasetIterator[Any]:
        return _ShuffledIterator(self, iter(self.parents[0]))

    @abc.abstractmethod
    def splitter(self) -> SplitFn:
        """Returns the function that splits an element into rows."""

    @abc.abstractmethod
    def join(self, rows: list[Any]) -> Any:
        """Combines rows into one element, or raises `StopIteration` if they are too few."""


class _ShuffledIterator(grain.DatasetIterator[Any]):
    """Takes its epoch when first used, and uses it up only when advanced.

    Grain makes iterators just to ask for their state, and those must not change any order.
    """

    def __init__(self, stream: ShuffledStream, elements: grain.DatasetIterator[Any]) -> None:
        super().__init__(elements)
        self._stream, self._policy, self._split = stream, stream.policy, stream.splitter()
        self._elements = elements
        self._buffer: Buffer | None = None
        self._epoch = self._position = 0
        self._given_epoch = _PASS.get()
        self._advanced = False
        self._lock = threading.RLock()

    def __next__(self) -> Any:
        with self._lock:
            return self._next_element()

    def _next_element(self) -> Any:
        check_open(self)
        buffer = self._get_buffer()
        if not self._advanced and self._given_epoch is None:
            self._advanced = True
            self._stream.next_epoch = self._epoch + self._policy.reshuffle_each_iteration
        mark = buffer.mark
        try:
            while buffer.drawn < self._position and buffer.take(1):
                pass
            caught_up = buffer.drawn == self._position
            rows = buffer.take(self._policy.batch_size)
            if not caught_up or any(row is BLANK for row in rows):
                raise StateError(
                    f"The input no longer leads to position {self._position} of the restored "
                    "state. Resume with the data that it was saved with."
                )
        except BaseException:
            # Grain's iterators would pass over the element that failed.
            self._seek(self._epoch, self._position, mark)
            raise
        self._position = buffer.drawn
        return self._stream.join(rows)

    def __str__(self) -> str:
        return str(self._stream)

    def get_state(self) -> dict[str, Any]:
        with self._lock:
            mark = self._get_buffer().mark
            return to_state(self._policy, self._epoch, self._position, mark)

    def set_state(self, state: Mapping[str, Any]) -> None:
        epoch, position, mark = from_state(self._policy, state)
        if self._policy.reshuffle_each_iteration and (step := repeat_step()) is not None:
            # The repeat's first state may be of any pass, if the repeat was itself restored.
            epoch = self._epoch + step
        with self._lock:
            self._seek(epoch, position, mark)

    def _get_buffer(self) -> Buffer:
        if self._buffer is None:
            if self._given_epoch is None:
                self._epoch = self._stream.next_epoch
            elif self._policy.reshuffle_each_iteration:
                self._epoch = self._given_epoch
            self._buffer = Buffer(self._elements, self._split, self._policy, self._epoch)
        return self._buffer

    def _seek(self, epoch: int, position: int, mark: Mark) -> None:
        """Moves without reading. The buffer catches up with `position` at the next element."""
        rewind(self._elements, mark.input)
        self._buffer = Buffer(
            self._elements, self._split, self._policy, epoch, mark.read, mark.drawn
        )
        self._epoch, self._position, self._advanced = epoch, position, False


def _as_stream(dataset: Any, num_threads: int) -> grain.IterDataset[Any]:
    if isinstance(dataset, grain.IterDataset):
        return dataset
    if not isinstance(dataset, grain.MapDataset):
        is_source = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if not is_source or isinstance(dataset, str | bytes | Mapping):
            raise ConfigError(
                "dataset must be a Grain IterDataset, a MapDataset or a sequence, but is of type "
                f"{type(dataset).__name__}. To be restored, a stream needs Grain's get_state() "
                "and set_state(): wrap it in a grain.IterDataset."
            )
        dataset = grain.MapDataset.source(dataset)
    # Grain's default would hold 500 elements besides the buffer.
    threads = num_threads if num_threads > 1 else 0
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    return dataset.to_iter_dataset(options)
