"""TFRecord files under gzip or zlib, which can only be read from start to end."""

import io
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.files import File, read_range
from jaxdet_input._src.sources.formats.records import tfrecord

_STARTS = {
    "gzip": (b"\x1f\x8b\x08",),
    "zlib": (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"),
}
_EITHER_HEADER = zlib.MAX_WBITS | 32
_BLOCK = 2**20


class CompressedError(DataError):
    """A compressed file was opened for random access."""


def compression_of(start: bytes) -> str | None:
    """Returns `"gzip"`, `"zlib"` or None, given a file's first 16 bytes."""
    if tfrecord.parse_length(start) is not None:  # A length can look like either header.
        return None
    return next((kind for kind, starts in _STARTS.items() if start.startswith(starts)), None)


def stream(path: File, advance: Callable[[int], object]) -> Iterator[tfrecord.Streamed]:
    """Yields the records in order, and tells `advance` of the compressed bytes read."""
    unpacked = io.BufferedReader(_Decompressor(path, advance))

    def read(length: int) -> bytes:
        """Reads in blocks, so that a length field takes no memory that the data does not fill."""
        blocks = (unpacked.read(min(left, _BLOCK)) for left in range(length, 0, -_BLOCK))
        return b"".join(itertools.takewhile(bool, blocks))

    return tfrecord.stream(path, read)


class _Decompressor(io.RawIOBase):
    """Unpacks no more than is asked for. The `gzip` module has no such reader for zlib."""

    def __init__(self, path: File, advance: Callable[[int], object]) -> None:
        self._path, self._advance, self._position = path, advance, 0
        self._inflater = zlib.decompressobj(_EITHER_HEADER)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            inflater = self._inflater
            packed = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            packed = packed or self._block()
            if inflater.eof:
                if not packed:
                    return 0
                # Files joined with `cat` hold one stream after another.
                inflater = self._inflater = zlib.decompressobj(_EITHER_HEADER)
            try:
                data = inflater.decompress(packed, min(len(buffer), _BLOCK))
            except zlib.error as error:
                raise DataError(
                    f"the compressed data is corrupt ({error}). Copy the file again."
                ) from None
            if data:
                buffer[: len(data)] = data
                return len(data)
            if not packed and not inflater.eof:
                raise DataError(
                    "the compressed file is truncated. The copy was cut short, or the writer was "
                    "not closed."
                )

    def _block(self) -> bytes:
        block = read_range(self._path, self._position, self._position + _BLOCK)
        self._position += len(block)
        self._advance(len(block))
        return block
