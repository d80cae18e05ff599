"""The TFRecord container: framing, checksums, and random access through offsets.

A record is its length (8 bytes), the length's checksum (4), the data, and the data's checksum (4).
"""

import array
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import struct
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

import google_crc32c
import numpy as np

from jaxdet_input._src.core.errors import (
    DamagedFileError,
    DataError,
    FileAccessError,
    changed,
    reading,
)
from jaxdet_input._src.core.limits import check_record_size
from jaxdet_input._src.io.files import (
    File,
    Stamp,
    forward_reader,
    read_stamped,
    restamped,
    stamp_of,
)
from jaxdet_input._src.sources.compressed.files import Streamed

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_FRAMING = _HEADER.size + _FOOTER.size
_RESCANNING = threading.Lock()  # All threads meet a changed file at once, and one scan will do.

_Data = TypeVar("_Data", bytes, np.ndarray)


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
    stamp: Stamp  # The file's, when it was opened.
    was_scanned: bool = False  # Whether the offsets were found just now, not in an index.
    # For each other stamp that the file has had, whether it still held the same records.
    _is_same: dict[Stamp, bool] = dataclasses.field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def locate(self, index: int) -> str:
        return _locate(self.path, index, self.offsets[index])

    def read(self, index: int) -> memoryview:
        """Reads and checks one record. Returns a view, since a copy would hold the GIL."""
        start, stop = self.offsets[index : index + 2].tolist()
        with reading(self.path):
            record, stamp = read_stamped(self.path, start, stop)
        is_framed = len(record) == stop - start and parse_length(record) == len(record) - _FRAMING
        if is_framed and (stamp == self.stamp or self._has_same_records(stamp)):
            data = np.frombuffer(record, np.uint8)[_HEADER.size : -_FOOTER.size]
            try:
                return _checked(data, record[-_FOOTER.size :]).data
            except DataError:
                if stamp == self.stamp:  # Otherwise the damage may be new.
                    raise
        raise changed(f"{self.locate(index)}: the file")

    def _has_same_records(self, stamp: Stamp) -> bool:
        """Tells by the checksums whether the file was only touched, or copied over itself."""
        if stamp[0] != self.stamp[0]:
            return False
        if stamp not in self._is_same:
            with _RESCANNING:
                if stamp not in self._is_same:
                    self._is_same[stamp] = self._digest_now() == self.digest
        return self._is_same[stamp]

    def _digest_now(self) -> bytes | None:
        try:
            return scan(restamped(self.path), lambda _: None).digest
        except FileAccessError:
            raise
        except DataError:
            return None


def scan(path: File, advance: Callable[[int], object]) -> TFRecordShard:
    """Finds the records by reading only their framing. Tells `advance` of the bytes passed."""
    offsets, digest = array.array("q", [0]), hashlib.sha256()
    size, *_ = stamp = stamp_of(path)
    with forward_reader(path) as read:
        header = read(0, _HEADER.size)
        while (start := offsets[-1]) < size:
            try:
                length = _length(header)
                if start + length + _FRAMING > size:
                    raise _truncated(size - start)
            except DataError as error:
                raise DamagedFileError(
                    f"{_locate(path, len(offsets) - 1, start)}: {error}"
                ) from None
            offsets.append(start + length + _FRAMING)
            between = read(offsets[-1] - _FOOTER.size, _FRAMING)
            digest.update(between[: _FOOTER.size])
            header = between[_FOOTER.size :]
            advance(length + _FRAMING)
    return TFRecordShard(path, np.array(offsets, np.int64), digest.digest(), stamp)


def undamaged_prefix(path: File) -> TFRecordShard:
    """Returns the records before a `DamagedFileError`."""
    sizes = [0]
    with contextlib.suppress(DamagedFileError):
        scan(path, sizes.append)
    return TFRecordShard(path, np.cumsum(sizes), b"", stamp_of(path))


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
