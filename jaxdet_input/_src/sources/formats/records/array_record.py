"""The ArrayRecord container."""

import dataclasses
import os
import resource
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from array_record.python.array_record_module import ArrayRecordReader

from jaxdet_input._src.core.errors import DataError, FileAccessError, changed, reading
from jaxdet_input._src.core.limits import MAX_OPEN_READERS
from jaxdet_input._src.io.files import File, Stamp, for_each, read_stamped, restamped, stamp_of

_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"  # For random access.
_REMOTE_SECONDS = 120.0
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

    def __len__(self) -> int:
        return self.num_records

    @property
    def digest(self) -> bytes:
        return f"{self.num_records}:{self.stamp[0]};".encode()

    def locate(self, index: int) -> str:
        return f"{self.path}, record {index}"

    def read(self, index: int) -> bytes:
        """Reads one record's data, which ArrayRecord checks against its hash."""
        is_local = isinstance(self.path, Path)
        try:
            reader = self._reader()
            record = _with_timeout(self.path, lambda: reader.read([index])[0])
        except RuntimeError as error:
            _READERS.drop(self)  # A reader that has failed stays failed.
            self._check_unchanged()
            if "hash mismatch" in str(error) or (is_local and _SYSTEM_ERROR not in str(error)):
                raise DataError(f"the data is corrupt ({error}). Copy the file again.") from None
            raise FileAccessError(f"Cannot read {self.locate(index)}: {error}") from None
        if is_local:  # A remote reader asks for its own generation.
            self._check_unchanged()
        return record

    def _reader(self) -> Any:
        if (reader := _READERS.get(self)) is None:
            self._check_unchanged()
            _READERS.put(self, reader := _open(self.path, self.stamp))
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
        reader = _open(path, stamp)
        _READERS.put(shard := ArrayRecordShard(path, reader.num_records(), stamp, start), reader)
        return shard

    return for_each(open_one, paths)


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


def _with_timeout(path: File, call: Callable[[], Any]) -> Any:
    """Limits the time of a remote call, since ArrayRecord's client cannot limit its retries."""
    if isinstance(path, Path):
        return call()
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return future.result(_REMOTE_SECONDS)
    except TimeoutError:
        raise FileAccessError(f"Cannot read {path}: no answer in {_REMOTE_SECONDS:g} s.") from None


def _open(path: File, stamp: Stamp) -> Any:
    name = str(path) if isinstance(path, Path) or not stamp[1] else f"{path}#{stamp[1]}"
    try:
        reader = _with_timeout(
            path, lambda: ArrayRecordReader(name, _OPTIONS, file_reader_buffer_size=32768)
        )
        if not reader.ok():
            reader.close()  # Raises the cause.
    except RuntimeError as error:
        if _SYSTEM_ERROR in str(error):
            raise FileAccessError(f"Cannot read {path}: {error}") from None
        raise FileAccessError(
            f"{path} is truncated or corrupt, or its writer was not closed: {error}"
        ) from None
    return reader
