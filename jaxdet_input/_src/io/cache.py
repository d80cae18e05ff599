"""The cache folder, and the checksum at the end of its files."""

import os
import zlib
from pathlib import Path

from jaxdet_input._src.core.messages import warn
from jaxdet_input._src.io.files import File, as_file


def cache_folder() -> File:
    """Returns the cache folder. It is never beside the data, where globs would match its files."""
    if chosen := os.environ.get("JAXDET_INPUT_CACHE"):
        return as_file(chosen)
    return _default_folder()


def local_cache_folder() -> Path:
    """Returns the cache folder, or the default one if that is in Cloud Storage."""
    return folder if isinstance(folder := cache_folder(), Path) else _default_folder()


def _default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxdet_input"


def with_checksum(*pieces: bytes | memoryview) -> bytes:
    """Joins the pieces, and appends their CRC-32, little-endian."""
    crc = 0
    for piece in pieces:
        crc = zlib.crc32(piece, crc)
    return b"".join([*pieces, crc.to_bytes(4, "little")])


def strip_checksum(content: bytes) -> memoryview:
    """Returns the content without its checksum, or no bytes if it is damaged."""
    body = memoryview(content)[:-4]
    return body if zlib.crc32(body).to_bytes(4, "little") == content[-4:] else body[:0]


def warn_not_cached(what: str, error: OSError) -> None:
    warn(
        f"Cannot keep {what} in {cache_folder()} ({error.strerror or error}), so every run will "
        "read the data for it again. Set JAXDET_INPUT_CACHE to a folder that can be written.",
        stacklevel=3,
    )
