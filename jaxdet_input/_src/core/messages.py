"""Warnings and logs. Each is one plain line, whatever the names and paths in it hold."""

import contextlib
import logging
import threading
import warnings
from collections.abc import Iterator

LOG = logging.getLogger("jaxdet_input")
_THREAD = threading.local()


def printable(text: str) -> str:
    r"""Escapes characters that would break a line, control a terminal, or be invisible on a page.

    >>> print(printable("café\x1b[2J\n"))
    café\x1b[2J\n
    """
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def warn(message: str, stacklevel: int) -> None:
    """Issues a `UserWarning`. `stacklevel` counts as if the caller called `warnings.warn`."""
    warnings.warn(printable(message), stacklevel=stacklevel + 1)  # noqa: TID251


@contextlib.contextmanager
def muted(name: str) -> Iterator[None]:
    """Drops what a decoder logs on this thread. Our error says it too, and names the record."""
    logging.getLogger(name).addFilter(_is_not_muted)
    before, _THREAD.is_muted = getattr(_THREAD, "is_muted", False), True
    try:
        yield
    finally:
        _THREAD.is_muted = before


def _is_not_muted(record: logging.LogRecord) -> bool:
    return not getattr(_THREAD, "is_muted", False)


def _escape(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


LOG.addFilter(_escape)
