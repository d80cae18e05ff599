"""Reads the text of a config or a label map."""

import io

from jaxdet_input._src.errors import ConfigError
from jaxdet_input._src.files import File


def read_text(path: File) -> str:
    """UTF-8, with or without a byte-order mark, and with any line endings."""
    try:
        return io.TextIOWrapper(io.BytesIO(path.read_bytes()), "utf-8-sig").read()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror or error}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path}, line {line}: this is not UTF-8 text. If it is the right file, save it again "
            "as UTF-8."
        ) from None
