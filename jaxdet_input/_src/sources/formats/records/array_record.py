"""The ArrayRecord container."""

import dataclasses
import functools
import resource
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from array_record.python.array_record_module import ArrayRecordReader

from jaxdet_input._src.core.errors import DataError, FileAccessError
from jaxdet_input._src.io.files import File, for_each, read_range, stamp_of

_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"  # For random access.
_REMOTE_SECONDS = 120.0

SIGNATURE = bytes.fromhex("83af70d10d884a3f")


class _ReaderCache:
    """Keeps the most recently used files open, since opening one reads its whole index.

    A reader that falls out of the cache closes when the last read from it ends.
    """

    def __init__(self) -> None:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.get = functools.lru_cache(maxsize=min(max(descriptors // 8, 4), 1024))(_open)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ReaderCache, ()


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


def _open(path: File) -> Any:
    read_range(path, 0, 1)  # ArrayRecord has one error type for absent and damaged files.
    try:
        reader = _with_timeout(
            path, lambda: ArrayRecordReader(str(path), _OPTIONS, file_reader_buffer_size=32768)
        )
        if not reader.ok():
            reader.close()  # Raises the cause.
    except RuntimeError as error:
        raise FileAccessError(
            f"{path} is truncated or corrupt, or its writer was not closed: {error}"
        ) from None
    return reader


@dataclasses.dataclass(frozen=True, eq=False)
class ArrayRecordShard:
    """One file. Its digest is only its size, since ArrayRecord does not expose its hashes."""

    path: File
    num_records: int
    digest: bytes
    readers: _ReaderCache

    def __len__(self) -> int:
        return self.num_records

    def locate(self, index: int) -> str:
        return f"{self.path}, record {index}"

    def read(self, index: int) -> bytes:
        """Reads one record's data, which ArrayRecord checks against its hash."""
        try:
            reader = self.readers.get(self.path)
            return _with_timeout(self.path, lambda: reader.read([index])[0])
        except RuntimeError as error:
            self.readers.get.cache_clear()  # A reader that has failed stays failed.
            if isinstance(self.path, Path) or "hash mismatch" in str(error):
                raise DataError(f"the data is corrupt ({error}). Copy the file again.") from None
            raise FileAccessError(f"Cannot read {self.locate(index)}: {error}") from None


def open_array_records(paths: Sequence[File]) -> list[ArrayRecordShard]:
    """Opens shards, which share a bounded number of descriptors."""
    readers = _ReaderCache()

    def open_one(path: File) -> ArrayRecordShard:
        count = readers.get(path).num_records()
        return ArrayRecordShard(path, count, f"{count}:{stamp_of(path)[0]};".encode(), readers)

    return for_each(open_one, paths)
