"""Finds the chunks of an ArrayRecord file, which is in the Riegeli format.

A chunk is a header of 40 bytes and a group of records. The file's last block of 64 KiB starts with
a chunk that points to the footer, and the footer is a chunk that lists all the others. A header of
24 bytes interrupts the chunks at the start of each block. Nothing here checks a hash.
"""

from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from jaxdet_input._src.io.gcs_client import lacks_gcs_extra
from jaxdet_input._src.io.protos import message_class

BLOCK = 2**16
START_BYTES = 256  # These hold any chunk's header, and all of the last block's chunk.

_BLOCK_HEADER, _CHUNK_HEADER = 24, 40
_MAGIC = 0x71930E704FDAE05E
# Entries that follow one another parse as one message, with a list for each field.
_Entries = message_class(
    """
    name: "entries.proto" syntax: "proto3"
    message_type {
      name: "Entries"
      field { name: "offset" number: 1 label: LABEL_REPEATED type: TYPE_UINT64 }
      field { name: "size_or_magic" number: 2 label: LABEL_REPEATED type: TYPE_UINT64 }
      field { name: "records" number: 3 label: LABEL_REPEATED type: TYPE_UINT64 }
    }
    """,
    "Entries",
)


def footer_offset(last_block: bytes) -> int | None:
    """Returns where the footer starts, or None if this is not the start of a file's last block."""
    if (data := _data(0, last_block))[:1] != b"\0":  # It is never compressed.
        return None
    try:
        entries = _Entries.FromString(_records(data)[1])
    except (DecodeError, IndexError):
        return None
    return entries.offset[0] if entries.offset and _MAGIC in entries.size_or_magic else None


def chunk_end(offset: int, start: bytes) -> int:
    """Returns where a chunk ends, or a few bytes more, given its first bytes."""
    size = _CHUNK_HEADER + _data_size(_without_block_headers(offset, start))
    return offset + size + (size // (BLOCK - _BLOCK_HEADER) + 2) * _BLOCK_HEADER


def chunks_in(offset: int, footer: bytes) -> tuple[np.ndarray, int]:
    """Returns the bounds of all chunks, and the records in each, from a footer at some offset."""
    first, records = _records(_data(offset, footer))
    entries = _Entries.FromString(records[first:])  # The first record describes the file.
    return np.array([*entries.offset, offset], np.int64), max(entries.records[:1], default=1)


def _data(offset: int, content: bytes) -> bytes:
    chunk = _without_block_headers(offset, content)
    return chunk[_CHUNK_HEADER:][: _data_size(chunk)]


def _data_size(chunk: bytes) -> int:
    return int.from_bytes(chunk[8:16], "little")


def _without_block_headers(offset: int, content: bytes) -> bytes:
    starts = range(-offset % BLOCK, len(content), BLOCK)
    blocks = (content[start + _BLOCK_HEADER : start + BLOCK] for start in starts)
    return b"".join([content[: starts.start], *blocks])


def _records(data: bytes) -> tuple[int, bytes]:
    """Returns the size of a chunk's first record, and all its records, joined."""
    length, rest = _varint(data[1:])
    sizes, records = (_decompressed(data[:1], part) for part in (rest[:length], rest[length:]))
    return _varint(sizes)[0], records


def _decompressed(kind: bytes, data: bytes) -> bytes:
    if kind == b"\0":
        return data
    try:
        import cramjam
    except ImportError:
        raise lacks_gcs_extra("cramjam for a compressed ArrayRecord") from None
    codecs: dict[bytes, Any] = {
        b"b": cramjam.brotli.decompress,
        b"s": cramjam.snappy.decompress_raw,
        b"z": cramjam.zstd.decompress,
    }
    return bytes(codecs[kind](_varint(data)[1]))


def _varint(data: bytes) -> tuple[int, bytes]:
    """Returns the number that some bytes start with, and the rest."""
    value = length = 0
    while data[length] & 0x80:
        value, length = value | (data[length] & 0x7F) << 7 * length, length + 1
    return value | data[length] << 7 * length, data[length + 1 :]
