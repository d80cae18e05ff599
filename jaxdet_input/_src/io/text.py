"""Reads the text of a config or a label map."""

import io
import re
from pathlib import Path

from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.io.files import File

CURLY_QUOTE = re.compile("[\u2018\u2019\u201c\u201d\u201e]")
CURLY_CAUSE = 'curly quotes, as word processors write them. Use straight ones (")'


def in_curly_quotes(text: str) -> bool:
    """Tells whether a text begins and ends with a curly quote. A name may well have just one."""
    return len(text) > 1 and bool(CURLY_QUOTE.match(text) and CURLY_QUOTE.match(text[-1]))


def read_text(path: File, limit: int | None = None) -> str:
    """Reads UTF-8 of at most `limit` bytes, with any line endings and an optional BOM."""
    try:
        content = path.read_bytes() if limit is None else _read_at_most(path, limit)
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror or error}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path}, line {line}: this is not UTF-8 text. If it is the right file, save it again "
            "as UTF-8."
        ) from None


def _read_at_most(path: File, limit: int) -> bytes:
    if isinstance(path, Path):
        with path.open("rb") as file:
            content = file.read(limit + 1)
    else:
        content = path.read_bytes(0, limit + 1)
    if len(content) > limit:
        raise ConfigError(f"{path} is over the limit of {limit:,} bytes. Is it the right file?")
    return content
