"""Imports pyarrow when a format first needs it, and opens files for it."""

import importlib
import io
from pathlib import Path
from typing import IO, Any

from jaxdet_input._src.core.errors import ConfigError, reading
from jaxdet_input._src.io.files import File, read_range, stamp_of

_REMOTE_BLOCK = 2**16


def pyarrow(*modules: str) -> Any:
    """Returns the package, with these of its modules imported."""
    try:
        for module in modules:
            importlib.import_module(f"pyarrow.{module}")
        return importlib.import_module("pyarrow")
    except ImportError:
        raise ConfigError(
            "Parquet and Open Images need pyarrow. Install the extra: pip install '.[arrow]'"
        ) from None


def open_binary(file: File) -> IO[bytes]:
    """Opens a local or a remote file to read and seek in."""
    with reading(file):
        if isinstance(file, Path):
            return file.open("rb")
        return io.BufferedReader(_Ranges(file), _REMOTE_BLOCK)


class _Ranges(io.RawIOBase):
    """Makes a request for each read."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, stamp_of(self._file)[0])[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        content = read_range(self._file, self._position, self._position + len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
