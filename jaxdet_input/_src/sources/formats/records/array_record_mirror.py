"""Reads an ArrayRecord in Cloud Storage with one ranged request for each record.

ArrayRecord's own client opens a connection for each record, and reads far ahead. So we fetch the
bytes, and put them at their place in a sparse local file, the mirror. ArrayRecord reads that, and
so still checks the hashes and decompresses.
"""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxdet_input._src.core.errors import changed, reading
from jaxdet_input._src.io.files import File, Stamp, read_stamped
from jaxdet_input._src.sources.formats.records import riegeli


class Piece(NamedTuple):
    """Some bytes of a file."""

    offset: int
    content: bytes


def fetch_index(path: File, stamp: Stamp) -> tuple[Piece, ...]:
    """Fetches the footer and what points to it. Of a damaged file, ArrayRecord will miss some."""
    if (end := stamp[0] - riegeli.BLOCK) < 0:
        return ()
    pointer = _fetch(path, stamp, end, end + riegeli.START_BYTES)
    if (offset := riegeli.footer_offset(pointer.content)) is None or offset >= end:
        return (pointer,)
    footer = _fetch(path, stamp, offset, offset + riegeli.START_BYTES)
    if (stop := min(riegeli.chunk_end(*footer), end)) > offset + riegeli.START_BYTES:
        footer = _fetch(path, stamp, offset, stop)
    return pointer, footer


class Mirror:
    """Stands in for an `ArrayRecordReader`, and raises its errors. Thread-safe.

    Args:
        index: What `fetch_index` returned, so that opening again costs no request.
        open_reader: Opens a local file with ArrayRecord.
    """

    def __init__(
        self, path: File, stamp: Stamp, index: Sequence[Piece], open_reader: Callable[[str], Any]
    ) -> None:
        self._path, self._stamp, self._lock = path, stamp, threading.Lock()
        with reading(path):
            self._file = _scratch_file()
            weakref.finalize(self, os.close, self._file)
            self._name = f"/dev/fd/{self._file}"
            os.ftruncate(self._file, stamp[0])
            self._reader = self._with(index, lambda: open_reader(self._name))
        self._bounds, self.group_size = riegeli.chunks_in(*index[-1])

    def num_records(self) -> int:
        return self._reader.num_records()

    def read(self, indices: Sequence[int]) -> list[bytes]:
        (index,) = indices
        start, stop = self._bounds[index // self.group_size :][:2].tolist()
        chunk = _fetch(self._path, self._stamp, start, stop)
        with self._lock, reading(self._path):
            return self._with([chunk], lambda: self._reader.read(indices))

    def _with(self, pieces: Sequence[Piece], call: Callable[[], Any]) -> Any:
        """Makes a call while the mirror holds these pieces, and leaves it empty."""
        try:
            for offset, content in pieces:
                if os.pwrite(self._file, content, offset) < len(content):
                    raise OSError("no room for a copy of a record")
            return call()
        except RuntimeError as error:
            raise RuntimeError(str(error).replace(self._name, self._path.name)) from None
        finally:
            os.ftruncate(self._file, 0)


def _fetch(path: File, stamp: Stamp, start: int, stop: int) -> Piece:
    with reading(path):
        content, now = read_stamped(path, start, stop)
    if now != stamp:
        raise changed(path)
    return Piece(start, content)


def _scratch_file() -> int:
    """Opens a file without a name, which on Linux stays in memory."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("array-record")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
