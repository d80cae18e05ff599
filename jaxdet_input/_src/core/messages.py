"""Warnings and logs. Each is one plain line, whatever the names and paths in it hold."""

import logging
import warnings

LOG = logging.getLogger("jaxdet_input")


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


def _escape(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


LOG.addFilter(_escape)
