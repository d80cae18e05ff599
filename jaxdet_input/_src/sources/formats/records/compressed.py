"""TFRecord files under gzip or zlib, which can only be read from start to end."""

import io
import itertools
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxdet_input._src.core.errors import DataError, changed, reading
from jaxdet_input._src.io.files import File, Stamp, read_stamped, stamp_of
from jaxdet_input._src.sources.formats.records import tfrecord

_STARTS = {
    "gzip": (b"\x1f\x8b\x08",),
    "zlib": (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"),
}
_EITHER_HEADER = zlib.MAX_WBITS | 32
_BLOCK, _REMOTE_BLOCK = 2**18, 2**21


class CompressedError(DataError, TypeError):
    """A compressed file was used for random access. `list` expects a `TypeError` of `len`."""


def compression_of(start: bytes) -> str | None:
    """Returns `"gzip"`, `"zlib"` or None, given a file's first 16 bytes."""
    if tfrecord.parse_length(start) is not None:  # A length can look like either header.
        return None
    return next((kind for kind, starts in _STARTS.items() if start.startswith(starts)), None)


def stream(
    path: File, advance: Callable[[int], object] = int, stamp: Stamp | None = None
) -> Iterator[tfrecord.Streamed]:
    """Yields the records of a compressed or a plain file in order.

    Args:
        advance: Is told of the bytes read from the file.
        stamp: The size and the modification time that the file must keep.
    """
    blocks = _blocks(path, advance, stamp)
    unpacked = io.BufferedReader(_Unpacker(blocks))

    def read(length: int) -> bytes:
        """Reads in blocks, so that a length field takes no memory that the data does not fill."""
        blocks = (unpacked.read(min(left, _BLOCK)) for left in range(length, 0, -_BLOCK))
        return b"".join(itertools.takewhile(bool, blocks))

    return tfrecord.stream(path, read)


def _blocks(path: File, advance: Callable[[int], object], stamp: Stamp | None) -> Iterator[bytes]:
    size, step = (stamp or stamp_of(path))[0], _BLOCK if isinstance(path, Path) else _REMOTE_BLOCK
    for start in range(0, size, step):
        with reading(path):
            block, found = read_stamped(path, start, min(start + step, size))
        if stamp and found[:2] != stamp[:2]:
            raise changed(path)
        advance(len(block))
        yield block


def _inflated(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Unpacks a little at a time. The `gzip` module has no such reader for zlib."""
    inflater = zlib.decompressobj(_EITHER_HEADER)
    for packed in blocks:
        while packed:
            if inflater.eof:  # Files joined with `cat` hold one stream after another.
                inflater = zlib.decompressobj(_EITHER_HEADER)
            try:
                yield inflater.decompress(packed, 2 * _BLOCK)
            except zlib.error as error:
                raise DataError(
                    f"the compressed data is corrupt ({error}). Copy the file again."
                ) from None
            packed = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    yield inflater.flush()
    if not inflater.eof:
        raise DataError(
            "the compressed file is truncated. The copy was cut short, or the writer was not "
            "closed."
        )


class _Unpacker(io.RawIOBase):
    """Reads from a file's blocks, which it unpacks if they begin like a compressed file."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        first = next(blocks, b"")
        blocks = itertools.chain([first], blocks)
        self._pieces = filter(None, _inflated(blocks) if compression_of(first[:16]) else blocks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


class Cursor:
    """Reads a file's records by number. Going back means unpacking it from its start again."""

    def __init__(self, path: File, stamp: Stamp) -> None:
        self._path, self._stamp = path, stamp
        self._records: Iterator[tfrecord.Streamed] | None = None
        self._next = 0

    def read(self, number: int) -> tfrecord.Streamed | None:
        """Returns a record, or None past the last."""
        records, self._records = self._records, None  # An error leaves none.
        if records is None or number < self._next:
            records, self._next = stream(self._path, stamp=self._stamp), 0
        record = next(itertools.islice(records, number - self._next, None), None)
        self._records, self._next = record and records, number + 1
        return record
