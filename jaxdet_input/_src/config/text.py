"""Reads the text of a config or a label map."""

from pathlib import Path

from jaxdet_input._src.errors import ConfigError


def read_text(path: Path) -> str:
    """UTF-8, with or without a byte-order mark, and with any line endings."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path}, line {line}: this is not UTF-8 text. If it is the right file, save it again "
            "as UTF-8."
        ) from None
