"""The ArrayRecord container."""

import dataclasses
import os
import resource
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from array_record.python.array_record_module import ArrayRecordReader

from jaxdet_input._src.core.errors import DataError, FileAccessError, changed, reading
from jaxdet_input._src.core.limits import MAX_OPEN_READERS
from jaxdet_input._src.core.messages import warn
from jaxdet_input._src.io.files import File, Stamp, for_each, read_stamped, restamped, stamp_of
from jaxdet_input._src.sources.formats.records.array_record_mirror import Mirror, Piece, fetch_index

_OPTIONS = "readahead_buffer_size:0,max_parallelism:0,footer_prefetch_bytes:0"  # Random access.
_START_BYTES = 128  # These hold the hash of the first record.
_SYSTEM_ERROR = "() failed"  # As in "pread() failed: Input/output error".

SIGNATURE = bytes.fromhex("83af70d10d884a3f")


@dataclasses.dataclass(frozen=True, eq=False)
class ArrayRecordShard:
    """One file. Its digest is only its size, since ArrayRecord does not expose its hashes."""

    path: File
    num_records: int
    stamp: Stamp  # With `start`, its first bytes, as it was when it was opened.
    start: bytes
    index: tuple[Piece, ...] = dataclasses.field(repr=False)  # Of a remote file.

    def __len__(self) -> int:
        return self.num_records

    @property
    def digest(self) -> bytes:
        return f"{self.num_records}:{self.stamp[0]};".encode()

    def locate(self, index: int) -> str:
        return f"{self.path}, record {index}"

    def read(self, index: int) -> bytes:
        """Reads one record's data, which ArrayRecord checks against its hash."""
        try:
            (record,) = self._reader().read([index])
        except RuntimeError as error:
            _READERS.drop(self)  # A reader that has failed stays failed.
            self._check_unchanged()
            if "hash mismatch" in str(error) or _SYSTEM_ERROR not in str(error):
                raise DataError(f"the data is corrupt ({error}). Copy the file again.") from None
            raise FileAccessError(f"Cannot read {self.locate(index)}: {error}") from None
        if isinstance(self.path, Path):  # The answer to a request tells a remote file's stamp.
            self._check_unchanged()
        return record

    def _reader(self) -> Any:
        if (reader := _READERS.get(self)) is None:
            if isinstance(self.path, Path):
                self._check_unchanged()
            _READERS.put(self, reader := _open(self.path, self.stamp, self.index))
        return reader

    def _check_unchanged(self) -> None:
        if (stamp := stamp_of(restamped(self.path))) == self.stamp:
            return
        # A new owner, mode or hard link changes only the ctime.
        if stamp[:2] != self.stamp[:2] or _start_of(self.path)[0] != self.start:
            raise changed(self.path)


def open_array_records(paths: Sequence[File]) -> list[ArrayRecordShard]:
    """Opens shards. Those of all sources together keep a bounded number of descriptors."""

    def open_one(path: File) -> ArrayRecordShard:
        start, stamp = _start_of(path)  # ArrayRecord has one error for absent and damaged files.
        index = () if isinstance(path, Path) else fetch_index(path, stamp)
        reader = _open(path, stamp, index)
        shard = ArrayRecordShard(path, reader.num_records(), stamp, start, index)
        _READERS.put(shard, reader)
        if isinstance(reader, Mirror) and reader.group_size > 1:
            grouped.append((path, reader.group_size))
        return shard

    grouped: list[tuple[File, int]] = []
    shards = for_each(open_one, paths)
    if grouped:
        path, size = min(grouped)
        warn(
            f"{path} stores its records in groups of {size:,}, so that each read fetches a whole "
            "group. Write it with group_size:1, as `jaxdet-input convert` does.",
            stacklevel=2,
        )
    return shards


class _Readers:
    """Keeps the most recently used files open, since opening one reads its whole index.

    A reader closes when it has fallen out or its shard is gone, and the last read from it ends.
    """

    def __init__(self) -> None:
        self._open: weakref.WeakKeyDictionary[ArrayRecordShard, Any] = weakref.WeakKeyDictionary()
        self._lock = lock = threading.Lock()
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
        os.register_at_fork(after_in_child=self._open.clear)  # Two must not write to one mirror.

    def get(self, shard: ArrayRecordShard) -> Any:
        with self._lock:
            if (reader := self._open.pop(shard, None)) is not None:
                self._open[shard] = reader
            return reader

    def put(self, shard: ArrayRecordShard, reader: Any) -> None:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        with self._lock:
            self._open[shard] = reader
            while len(self._open) > min(max(descriptors // 4, 4), MAX_OPEN_READERS):
                del self._open[next(iter(self._open))]

    def drop(self, shard: ArrayRecordShard) -> None:
        with self._lock:
            self._open.pop(shard, None)


_READERS = _Readers()


def _start_of(path: File) -> tuple[bytes, Stamp]:
    with reading(path):
        return read_stamped(path, 0, _START_BYTES)


def _open_locally(name: str) -> Any:
    reader = ArrayRecordReader(name, _OPTIONS, file_reader_buffer_size=32768)
    if not reader.ok():
        reader.close()  # Raises the cause.
    return reader


def _open(path: File, stamp: Stamp, index: tuple[Piece, ...]) -> Any:
    try:
        if isinstance(path, Path):
            return _open_locally(str(path))
        return Mirror(path, stamp, index, _open_locally)
    except RuntimeError as error:
        if _SYSTEM_ERROR in str(error):
            raise FileAccessError(f"Cannot read {path}: {error}") from None
        raise FileAccessError(
            f"{path} is truncated or corrupt, or its writer was not closed: {error}"
        ) from None
