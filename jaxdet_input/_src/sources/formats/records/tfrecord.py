"""The TFRecord container: framing, checksums, and random access through offsets.

A record is its length (8 bytes), the length's checksum (4), the data, and the data's checksum (4).
"""

import array
import dataclasses
import functools
import hashlib
import itertools
import struct
from collections.abc import Callable, Iterator
from typing import TypeVar

import google_crc32c
import numpy as np

from jaxdet_input._src.core.errors import DataError, FileAccessError
from jaxdet_input._src.core.limits import check_record_size
from jaxdet_input._src.io.files import File, forward_reader, read_range, stamp_of

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_FRAMING = _HEADER.size + _FOOTER.size

_Data = TypeVar("_Data", bytes, np.ndarray)
# A record's place, its length, and a function that checks and returns its data.
Streamed = tuple[str, int, Callable[[], bytes]]


def _checksum(data: bytes | np.ndarray) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(data: bytes) -> bytes:
    """Adds the length and the checksums with which a record is written to a file."""
    header = _HEADER.pack(len(data), _checksum(struct.pack("<Q", len(data))))
    return header + data + _FOOTER.pack(_checksum(data))


def parse_length(header: bytes) -> int | None:
    """Returns the length in a record's header, or None if the header fails its checksum."""
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack_from(header)
    return length if checksum == _checksum(header[:8]) else None


@dataclasses.dataclass(frozen=True, eq=False)
class TFRecordShard:
    """One file. It is opened for each read, so any number of shards holds no descriptor."""

    path: File
    offsets: np.ndarray  # Where each record starts, and then the size of the file.
    digest: bytes  # A hash of all the records' checksums, which identifies the content.
    was_scanned: bool = False  # Whether the offsets were found just now, not in an index.

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def locate(self, index: int) -> str:
        return _locate(self.path, index, self.offsets[index])

    def read(self, index: int) -> memoryview:
        """Reads and checks one record. Returns a view, since a copy would hold the GIL."""
        start, stop = self.offsets[index : index + 2].tolist()
        record = read_range(self.path, start, stop)
        if len(record) < stop - start or parse_length(record) != len(record) - _FRAMING:
            raise FileAccessError(
                f"{self.locate(index)}: the file was changed or damaged after it was indexed. "
                "Open the source again."
            )
        data = np.frombuffer(record, np.uint8)[_HEADER.size : -_FOOTER.size]
        return _checked(data, record[-_FOOTER.size :]).data


def scan(path: File, advance: Callable[[int], object]) -> TFRecordShard:
    """Finds the records by reading only their framing. Tells `advance` of the bytes passed."""
    offsets, digest = array.array("q", [0]), hashlib.sha256()
    size = stamp_of(path)[0]
    with forward_reader(path) as read:
        header = read(0, _HEADER.size)
        while (start := offsets[-1]) < size:
            try:
                length = _length(header)
                if start + length + _FRAMING > size:
                    raise _truncated(size - start)
            except DataError as error:
                raise DataError(f"{_locate(path, len(offsets) - 1, start)}: {error}") from None
            offsets.append(start + length + _FRAMING)
            between = read(offsets[-1] - _FOOTER.size, _FRAMING)
            digest.update(between[: _FOOTER.size])
            header = between[_FOOTER.size :]
            advance(length + _FRAMING)
    return TFRecordShard(path, np.array(offsets, np.int64), digest.digest(), was_scanned=True)


def stream(path: File, read: Callable[[int], bytes]) -> Iterator[Streamed]:
    """Yields the records of a file without random access, whose next bytes `read` returns."""
    offset = 0
    for index in itertools.count():
        place = _locate(path, index, offset)
        try:
            if not (header := read(_HEADER.size)):
                return
            data, footer = read(_length(header)), read(_FOOTER.size)
            if len(footer) < _FOOTER.size:
                raise _truncated(len(header) + len(data) + len(footer))
        except DataError as error:
            raise type(error)(f"{place}: {error}") from None
        yield place, len(data), functools.partial(_checked, data, footer)
        offset += len(data) + _FRAMING


def _length(header: bytes) -> int:
    if len(header) < _HEADER.size:
        raise _truncated(len(header))
    if (length := parse_length(header)) is None:
        raise DataError(
            "the length field is corrupt: it fails its CRC checksum. Copy the file again."
        )
    check_record_size(length)
    return length


def _checked(data: _Data, footer: bytes) -> _Data:
    if _FOOTER.pack(_checksum(data)) != footer:
        raise DataError("the data is corrupt: it fails its CRC checksum. Copy the file again.")
    return data


def _truncated(remaining: int) -> DataError:
    return DataError(
        f"the file is truncated: it ends {remaining} bytes into this record. "
        "The copy was cut short, or the writer was not closed."
    )


def _locate(path: File, index: int, offset: int) -> str:
    return f"{path}, record {index} (byte offset {offset})"
