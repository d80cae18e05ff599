"""The library's errors, and helpers that build their messages."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator

from jaxdet_input._src.core.messages import printable


class _Error(ValueError):
    """Its message is one plain line, since it holds users' text and ends up in logs."""

    def __str__(self) -> str:
        return printable(super().__str__())


class DataError(_Error):
    """A data file or a record is missing, damaged or makes no sense."""


class ConfigError(_Error):
    """An argument, a config or a label map is wrong."""


class StateError(_Error):
    """An iterator state does not belong to this pipeline."""


class FileAccessError(DataError):
    """A file could not be read, or is no longer as it was when its source was opened.

    Never skipped: the fault is not the record's own, and a rerun would give other batches.
    """


class DamagedFileError(DataError):
    """A file is cut short or corrupt, so that the records from there on cannot be found."""


class ImageError(DataError):
    """Encoded bytes are no image that can be read. Whoever knows their file adds its name."""


def changed(path: object, how: str = "was changed or replaced") -> FileAccessError:
    """Returns the error for a file that is not as it was when its source was opened."""
    return FileAccessError(
        f"{path} {how} after the source was opened, so a rerun would give other batches. Put the "
        "data back as it was, or open the source again."
    )


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    """Turns the operating system's errors into ones that name `path`."""
    try:
        yield
    except OSError as error:
        raise FileAccessError(f"Cannot read {path}: {error.strerror or error}.") from error


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Puts `where` in front of the message of a `ConfigError`."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Joins the first `limit` names with commas, and counts the rest.

    >>> listing("abc", limit=2)
    'a, b and 1 more'
    """
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def unknown(kind: str, name: object, known: Iterable[str]) -> ConfigError:
    """Returns an error for a name that is not in `known`, suggesting the closest match.

    >>> print(unknown("field", "hieght", ["height", "width"]))
    Unknown field 'hieght'. Did you mean 'height'?
    """
    known = sorted(known)
    nearest = difflib.get_close_matches(str(name), known, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Known: {listing(known, 40) or 'none'}."
    return ConfigError(f"Unknown {kind} {name!r}. {hint}")
