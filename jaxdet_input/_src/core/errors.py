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
    """Raised if a data file or a record is missing, is damaged or makes no sense.

    It is a `ValueError`, whose message names the file, the record and the cause. `check` finds bad
    data before a run does. Small faults are repaired instead, and `BatchIterator.counts` lists
    those.

    **Bad records.** A record is bad if, for instance:

    - its checksum fails, its image cannot be decoded, or its lists have unequal lengths;
    - a class id is 0 or over `num_classes`;
    - a class text is not in the label map, unless the pipeline has `unknown_classes="drop"`;
    - a box is reversed, is in pixels, or lies outside by more than a tenth of the image;
    - a field that the pipeline asks for, such as the masks, is faulty.

    **Skipping.** With `Pipeline(on_error="skip")`, a bad record becomes a row whose
    `Batch.example_mask` is false and which keeps its `Batch.record_index`. These faults are errors
    all the same:

    - A file cannot be read, or has changed under the run. A rerun would give other batches.
    - A file is truncated or has a corrupt length field, which shows when it is opened. An empty
      shard only gives a warning.
    - All 64 records of the pipeline's sample are bad. If they only have no objects, that is logged.
    - No object in 4,096 records matches the label map, even with `unknown_classes="drop"`.
    - More than `max_skipped_share` of the records are bad, or of any one source of a `mix`.

    **How the share is measured.** Before the first batch, every host loads the same sample of 64
    records, or more for a low limit, and 1,024 if that looks bad. So all hosts raise the same
    error, which lists the commonest causes. In a source of more than 1,024 records, the sample must
    be over the limit by more than chance. A host that later skips more than the share loads the
    sample again, and fails alone if your own source has broken meanwhile. A bad stretch of
    otherwise good data passes.

    **Messages.** In all of the library's errors, warnings and logs, and in the `skipped.txt` of
    `convert`, line breaks and control characters in your names and paths are escaped as in a Python
    string.

    Examples:
        >>> image = np.zeros((64, 64, 3), np.uint8)
        >>> good = jdi.Example(image, boxes=[[0.25, 0.25, 0.5, 0.5]], labels=[0])
        >>> bad = jdi.Example(image, boxes=[[16, 16, 32, 32]], labels=[0])
        >>> options = {"batch_size": 8, "resize": ops.FixedShapeResizer(64, 64), "shuffle": False}
        >>> try:
        ...     jdi.Pipeline([bad] + 7 * [good], **options).batch_at(0)
        ... except jdi.DataError as error:
        ...     print(error)  # doctest: +NORMALIZE_WHITESPACE
        record 0 of the source: box 0, (ymin, xmin, ymax, xmax) = (16, 16, 32, 32), looks like
        pixels. Divide by the image's height and width to get fractions.
        >>> batch = jdi.Pipeline([bad] + 7 * [good], on_error="skip", **options).batch_at(0)
        >>> batch.example_mask.tolist()
        [False, True, True, True, True, True, True, True]
    """


class ConfigError(_Error):
    """Raised if an argument, a config or a label map is wrong.

    It is a `ValueError`. Most are raised when an op or a `Pipeline` is built. Those that depend on
    the data or the devices are raised when the pipeline is first used, as when the hosts of a pod
    have built different pipelines.

    Examples:
        >>> try:
        ...     jdi.Pipeline.from_config("demo/shapes.yaml", max_box=20)
        ... except jdi.ConfigError as error:
        ...     print(error)
        Unknown Pipeline argument 'max_box'. Did you mean 'max_boxes'?
    """


class StateError(_Error):
    """Raised if a saved state does not belong to the iterator that is to restore it.

    It is a `ValueError`, whose message says what differs and how to go on.
    `BatchIterator.set_state` lists what may change between saving and restoring. It is also raised
    if the hosts of a pod have restored different positions.

    Examples:
        >>> state = jdi.Pipeline.from_config("demo/shapes.yaml").iterate().get_state()
        >>> try:
        ...     jdi.Pipeline.from_config("demo/shapes.yaml", seed=1).iterate().set_state(state)
        ... except jdi.StateError as error:
        ...     print(error)  # doctest: +ELLIPSIS
        The state belongs to another stream: the seed was 0 and is now 1...
    """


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
