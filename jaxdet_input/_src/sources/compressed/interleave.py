"""Reads several files of records in turns, with a state that is a few numbers.

Grain's interleave would do, but saved states would then hold its own, which no release promises to
keep. Saved states depend on the order here, which must never change.
"""

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import grain

from jaxdet_input._src.core.errors import DataError, StateError
from jaxdet_input._src.core.internals import check_open
from jaxdet_input._src.core.states import whole_number
from jaxdet_input._src.io.threads import ThreadPool
from jaxdet_input._src.sources.compressed.files import Cursor, PackedFile
from jaxdet_input._src.sources.sequential import Record

_CHUNK_BYTES = 2**18  # How much of a file is unpacked ahead, unless one record is larger.


def record_index(file: int, record: int, num_files: int) -> int:
    """Numbers a record of a file among those of all files, without knowing any file's length."""
    if (index := record * num_files + file) >= 2**31:
        raise DataError(
            f"Record {record:,} of one of {num_files:,} compressed files cannot be numbered in 31 "
            "bits. Convert the data, or make the files alike in size."
        )
    return index


def file_and_record(index: int, num_files: int) -> tuple[int, int]:
    """Undoes `record_index`."""
    return index % num_files, index // num_files


class InterleavedFiles(grain.IterDataset[Record]):
    """Takes a record from each of `cycle` open files in turn. A new file replaces an ended one."""

    def __init__(self, files: Sequence[PackedFile], order: Sequence[int], cycle: int) -> None:
        super().__init__()
        self._files, self._order, self._cycle = files, order, cycle

    def __iter__(self) -> grain.DatasetIterator[Record]:
        return _Iterator(self._files, self._order, self._cycle)


class _Iterator(grain.DatasetIterator[Record]):
    _open: collections.deque["_OpenFile"]  # The one whose turn it is comes first.
    _opened: int
    _has_started: bool

    def __init__(self, files: Sequence[PackedFile], order: Sequence[int], cycle: int) -> None:
        super().__init__()
        self._files, self._order, self._pool = files, order, ThreadPool(cycle, "unpack")
        self.set_state({"opened": len(order[:cycle]), "open": [[k, 0] for k in order[:cycle]]})

    def __next__(self) -> Record:
        check_open(self)
        if not self._has_started:
            self._has_started = True
            for each in self._open:
                each.start()
        while self._open:
            file = self._open[0]
            index, content = record_index(file.number, file.taken, len(self._files)), file.take()
            if content is not None:
                self._open.rotate(-1)
                return index, content
            self._open.popleft()
            if self._opened < len(self._order):
                self._open.append(self._file(self._order[self._opened], 0))
                self._open[-1].start()
                self._opened += 1
        raise StopIteration

    def get_state(self) -> dict[str, Any]:
        """Returns how many files were begun, and each open one with the records taken from it."""
        return {"opened": self._opened, "open": [[each.number, each.taken] for each in self._open]}

    def set_state(self, state: Mapping[str, Any]) -> None:
        opened = whole_number("number of files", state["opened"])
        places = [(whole_number("file", k), whole_number("record", n)) for k, n in state["open"]]
        if opened > len(self._order) or any(k >= len(self._files) for k, _ in places):
            raise StateError(f"The state is of more files than the {len(self._files)} here.")
        self._opened, self._has_started = opened, False
        self._open = collections.deque(self._file(*place) for place in places)

    def close(self) -> None:
        super().close()
        self._pool.shutdown(wait=False)

    def _file(self, number: int, taken: int) -> "_OpenFile":
        return _OpenFile(Cursor(self._files[number]), self._pool, number, taken)


class _OpenFile:
    """Gives a file's records from number `taken` on, and unpacks the next few on a thread."""

    def __init__(self, cursor: Cursor, pool: ThreadPool, number: int, taken: int) -> None:
        self.number, self.taken = number, taken
        self._submit = functools.partial(pool.submit, _chunk, cursor)
        self._ready: collections.deque[Any] = collections.deque()
        self._coming: Future[list[Any]] | None = None

    def start(self) -> None:
        self._coming = self._coming or self._submit(self.taken + len(self._ready))

    def take(self) -> Callable[[], Any] | None:
        """Returns a function that checks and gives the next record, or None after the last."""
        if not self._ready:
            self.start()
            assert self._coming
            coming, self._coming = self._coming, None
            self._ready.extend(coming.result())
            if callable(self._ready[-1]):
                self.start()
        if isinstance(content := self._ready.popleft(), DataError):
            raise content
        self.taken += content is not None
        return content


def _chunk(cursor: Cursor, first: int) -> list[Any]:
    """Reads a few records. The list ends with None at the file's end, or with its damage."""
    found, size = list[Any](), 0
    while size < _CHUNK_BYTES:
        try:
            record = cursor.read(first + len(found))
        except DataError as error:
            return [*found, error]
        if record is None:
            return [*found, None]
        found.append(record[2])
        size += record[1] + 256  # With the objects that hold it.
    return found
