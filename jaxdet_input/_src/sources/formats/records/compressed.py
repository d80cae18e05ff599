"""TFRecord files under gzip or zlib, which can only be read from start to end."""

import contextlib
import functools
import hashlib
from collections.abc import Iterator

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.files import File, Stamp, read_range, stamp_of, stamped
from jaxdet_input._src.io.progress import Advance, unreported
from jaxdet_input._src.io.unpack import GZIP_START, unpacking_reader
from jaxdet_input._src.sources.compressed.files import PackedFile, Streamed
from jaxdet_input._src.sources.formats.records import tfrecord
from jaxdet_input._src.sources.unread_formats import refuse_unread_format

_STARTS = {"gzip": (GZIP_START,), "zlib": (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")}


def compression_of(start: bytes) -> str | None:
    """Returns `"gzip"`, `"zlib"` or None, given a file's first 16 bytes."""
    if tfrecord.parse_length(start) is not None:  # A length can look like either header.
        return None
    return next((kind for kind, starts in _STARTS.items() if start.startswith(starts)), None)


def stream(
    path: File, advance: Advance = unreported, stamp: Stamp | None = None
) -> Iterator[Streamed]:
    """Yields the records of a compressed or a plain file. See `unpacking_reader` for the rest."""
    return tfrecord.stream(path, unpacking_reader(path, compression_of, advance, stamp))


def open_packed(file: File) -> tuple[PackedFile, bytes]:
    """Returns a file, and a hash of its content, which is empty if it has no record.

    The hash is of the first record, and of the checksum with which the file ends.
    """
    size, *_ = stamp = stamp_of(file := stamped(file))
    start = read_range(file, 0, 16)
    if start and tfrecord.parse_length(start) is None:
        refuse_unread_format(str(file))
        if not compression_of(start):
            raise DataError(
                f"{file} is no TFRecord file, so it cannot be read with compressed ones."
            )
    packed = PackedFile(file, functools.partial(stream, file, stamp=stamp))
    if (first := next(packed.records(), None)) is None:
        return packed, b""
    digest = hashlib.sha256(
        read_range(file, size - (8 if compression_of(start) == "gzip" else 4), size)
    )
    with contextlib.suppress(DataError):  # It is named or skipped when its turn comes.
        digest.update(first[2]())
    return packed, digest.digest()
