"""Stores a few integers for each record of a source, such as its image's height and width.

Version 1, little-endian: `JDRT`, the version (uint32), the numbers of records and of columns
(int64), the values row by row (int32), and the CRC-32 of all that. A record that could not be read
has -1 in each column.
"""

import struct

import numpy as np

from jaxdet_input._src.io.cache import strip_checksum, with_checksum
from jaxdet_input._src.io.files import File

UNKNOWN = -1

_MAGIC, _VERSION = b"JDRT", 1
_HEADER = struct.Struct("<4sIqq")


def encode_table(table: np.ndarray) -> bytes:
    """Returns the content of the file for a table `[records, columns]`."""
    header = _HEADER.pack(_MAGIC, _VERSION, *table.shape)
    return with_checksum(header + table.astype("<i4").tobytes())


def decode_table(content: bytes, shape: tuple[int, ...]) -> np.ndarray | None:
    """Returns the table, or None if it is damaged, or of another version or shape."""
    body = strip_checksum(content)
    if body[: _HEADER.size] != _HEADER.pack(_MAGIC, _VERSION, *shape):
        return None
    return np.frombuffer(body, "<i4", offset=_HEADER.size).reshape(shape)


def read_table(file: File, shape: tuple[int, ...]) -> np.ndarray | None:
    """Reads a table as `decode_table` does. A missing one is None too, since it can be rebuilt."""
    try:
        return decode_table(file.read_bytes(), shape)
    except OSError:
        return None
