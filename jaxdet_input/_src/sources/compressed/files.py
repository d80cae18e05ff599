"""Files that can only be read from start to end."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.files import File

# A record's place, its length, and a function that checks and returns its data.
Streamed = tuple[str, int, Callable[[], Any]]


class CompressedError(DataError, TypeError):
    """A compressed file was used for random access. `list` expects a `TypeError` of `len`."""


class PackedFile(NamedTuple):
    """A file, and a picklable function that yields its records in order."""

    path: File
    records: Callable[[], Iterator[Streamed]]
    unit: str = "record"  # What messages call one.

    def locate(self, index: int) -> str:
        return f"{self.path}, {self.unit} {index}"


class Cursor:
    """Reads a file's records by number. Going back means unpacking it from its start again."""

    def __init__(self, file: PackedFile) -> None:
        self._file = file
        self._records: Iterator[Streamed] | None = None
        self._next = 0

    def read(self, number: int) -> Streamed | None:
        """Returns a record, or None past the last."""
        records, self._records = self._records, None  # An error leaves none.
        if records is None or number < self._next:
            records, self._next = self._file.records(), 0
        record = next(itertools.islice(records, number - self._next, None), None)
        self._records, self._next = record and records, number + 1
        return record
