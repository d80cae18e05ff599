"""Reads a file from its start to its end, and unpacks gzip or zlib on the way."""

import io
import itertools
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxdet_input._src.core.errors import DataError, changed, reading
from jaxdet_input._src.io.files import File, Stamp, read_stamped, stamp_of
from jaxdet_input._src.io.progress import Advance, unreported

GZIP_START = b"\x1f\x8b\x08"

_EITHER_HEADER = zlib.MAX_WBITS | 32
_BLOCK, _REMOTE_BLOCK = 2**18, 2**21


def unpacking_reader(
    path: File,
    is_packed: Callable[[bytes], object],
    advance: Advance = unreported,
    stamp: Stamp | None = None,
) -> Callable[[int], bytes]:
    """Returns a function that reads so many of the next bytes, or those that are left.

    Args:
        is_packed: Tells from the first 16 bytes whether to unpack the file.
        advance: Is told of the bytes read from the file.
        stamp: The size and the modification time that the file must keep.
    """
    blocks = _blocks(path, advance, stamp)
    first = next(blocks, b"")
    blocks = itertools.chain([first], blocks)
    unpacked = io.BufferedReader(_Joined(_inflated(blocks) if is_packed(first[:16]) else blocks))

    def read(length: int) -> bytes:
        """Reads in blocks, so that a length field takes no memory that the data does not fill."""
        blocks = (unpacked.read(min(left, _BLOCK)) for left in range(length, 0, -_BLOCK))
        return b"".join(itertools.takewhile(bool, blocks))

    return read


def _blocks(path: File, advance: Advance, stamp: Stamp | None) -> Iterator[bytes]:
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


class _Joined(io.RawIOBase):
    """Reads from one piece after the other."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = filter(None, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
