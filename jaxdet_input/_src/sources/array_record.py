"""The ArrayRecord container."""

import dataclasses
import functools
import hashlib
import resource
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from array_record.python.array_record_module import ArrayRecordReader

from jaxdet_input._src.errors import DataError, FileAccessError, reading

SIGNATURE = bytes.fromhex("83af70d10d884a3f")


class _Readers:
    """Keeps the most recently used files open, since opening one reads its whole index.

    A reader that falls out of the cache closes when the last read from it ends.
    """

    def __init__(self) -> None:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.get = functools.lru_cache(maxsize=min(max(descriptors // 8, 4), 1024))(_open)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Readers, ()


def _open(path: Path) -> Any:
    with reading(path):
        path.open("rb").close()  # ArrayRecord has one error type for absent and damaged files.
    try:
        reader = ArrayRecordReader(
            str(path), "readahead_buffer_size:0,max_parallelism:0", file_reader_buffer_size=32768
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
    """One file."""

    path: Path
    num_records: int
    readers: _Readers

    def __len__(self) -> int:
        return self.num_records

    def locate(self, index: int) -> str:
        """Where a record is, for messages."""
        return f"{self.path}, record {index}"

    def read(self, index: int) -> bytes:
        """One record's data, which ArrayRecord checks against its hash."""
        try:
            return self.readers.get(self.path).read([index])[0]
        except RuntimeError as error:
            self.readers.get.cache_clear()  # A reader that has failed stays failed.
            raise DataError(f"the data is corrupt ({error}). Copy the file again.") from None

    @functools.cached_property
    def digest(self) -> bytes:
        """Identifies the content by the file's size and its two ends.

        The end holds the index, with the size of every record.
        """
        with reading(self.path), self.path.open("rb") as file:
            size = file.seek(0, 2)
            digest = hashlib.sha256(str(size).encode())
            # The last 64 KiB block holds only the postscript; the index comes before it.
            for start, length in ((0, 2**16), (max(size - 3 * 2**16, 0), 3 * 2**16)):
                file.seek(start)
                digest.update(file.read(length))
        return digest.digest()


def open_array_records(paths: Sequence[Path]) -> list[ArrayRecordShard]:
    """Opens shards, which share a bounded number of descriptors."""
    readers = _Readers()
    return [ArrayRecordShard(path, readers.get(path).num_records(), readers) for path in paths]
