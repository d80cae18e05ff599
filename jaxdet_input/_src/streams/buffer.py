"""A shuffle buffer that can be rebuilt without saving what it holds.

Which slot a draw empties depends on the key and the draw's number, never on the content. So it is
enough to remember a *mark*: a point of the input no later than the oldest row in the buffer. A
buffer that starts there, with blanks for the rows before it, makes the same draws, and has drawn
all the blanks by the time that it has caught up.

Saved states depend on the order of the draws, which must never change.
"""

import collections
import copy
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import grain
import numpy as np

from jaxdet_input._src.sampling.hashing import derive, root_key

BLANK = object()
# Takes an element of the input and the number of its first row, and returns its rows.
SplitFn = Callable[[Any, int], Iterable[Any]]

_BLOCK = 256
# More marks would shorten a restore a little, and ask the input for its state more often.
_MARKS_PER_BUFFER = 4


@dataclasses.dataclass(frozen=True)
class Policy:
    """The settings that decide the order, besides the input and the epoch.

    The buffer is filled to `capacity` before each batch. Within a batch it is filled only as far
    as it takes to leave `min_after_dequeue` rows after a draw.
    """

    seed: int
    capacity: int
    min_after_dequeue: int = 0
    batch_size: int = 1
    enqueue_many: bool = False
    reshuffle_each_iteration: bool = False

    def fill_level(self, drawn: int) -> int:
        """Returns how many rows the next draw picks among, while the input lasts."""
        return max(self.capacity - drawn % self.batch_size, self.min_after_dequeue + 1)


@dataclasses.dataclass
class Mark:
    """A point of the input: its state, the rows read and drawn by then, and how many still wait."""

    input: Any
    read: int
    drawn: int
    waiting: int = 0


class Buffer:
    """Draws rows from an iterator that stands where `read` rows were read and `drawn` drawn."""

    def __init__(
        self,
        elements: grain.DatasetIterator[Any],
        split: SplitFn,
        policy: Policy,
        epoch: int,
        read: int = 0,
        drawn: int = 0,
    ) -> None:
        self._elements, self._split, self._policy = elements, split, policy
        self._key = derive(root_key(policy.seed, "buffer"), np.array([epoch]))
        self._hashes: list[int] = []
        self._read, self.drawn = read, drawn
        self._marks: collections.deque[Mark] = collections.deque()
        self._add_mark()
        self.mark.waiting = read - drawn
        self._slots = [(BLANK, self.mark)] * (read - drawn)
        self._arriving: collections.deque[Any] = collections.deque()
        self._input_ended = False

    @property
    def mark(self) -> Mark:
        """Returns the latest point from which this buffer can be rebuilt."""
        return self._marks[0]

    def take(self, count: int) -> list[Any]:
        """Draws the next `count` rows, or fewer at the end."""
        rows: list[Any] = []
        while len(rows) < count and self._fill():
            rows.append(self._draw())
        return rows

    def _fill(self) -> bool:
        level = self._policy.fill_level(self.drawn)
        while len(self._slots) < level and not self._input_ended:
            if self._arriving:
                self._slots.append((self._arriving.popleft(), self._marks[-1]))
                self._marks[-1].waiting += 1
                self._read += 1
            else:
                self._read_element()
        return bool(self._slots)

    def _read_element(self) -> None:
        if (self._read - self._marks[-1].read) * _MARKS_PER_BUFFER >= self._policy.capacity:
            self._add_mark()
        try:
            element = next(self._elements)
        except StopIteration:
            self._input_ended = True
        else:
            self._arriving.extend(self._split(element, self._read))

    def _add_mark(self) -> None:
        self._marks.append(Mark(copy.deepcopy(self._elements.get_state()), self._read, self.drawn))

    def _draw(self) -> Any:
        if not self._hashes:
            self._hashes = derive(self._key, self.drawn + np.arange(_BLOCK)[::-1]).tolist()
        slots, slot = self._slots, self._hashes.pop() % len(self._slots)
        slots[slot], slots[-1] = slots[-1], slots[slot]
        row, mark = slots.pop()
        self.drawn += 1
        mark.waiting -= 1
        while len(self._marks) > 1 and not self.mark.waiting:
            self._marks.popleft()
        return row
