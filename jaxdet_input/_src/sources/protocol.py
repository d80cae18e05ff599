"""Any object with `__len__` and a `__getitem__` that returns an `Example` is a source.

So a list of examples is one, and so is a Grain dataset of them. `__getitem__` must be thread-safe,
because a pipeline calls it from several threads at once. Raise a `DataError` for a bad record, so
that `on_error="skip"` can skip it.

A source may also have any of the following members.

- **`label_map`** is a `LabelMap` with the class names. It gives a pipeline its `num_classes`, lets
  `mix` match classes, and names them in messages. Without it, classes are only numbers.
- **`fingerprint`** is a text that identifies the content in saved states. Without it, a hash of 64
  sampled records does that.
- **`locate(index)`** returns the name of a record for messages. The source's own errors must then
  begin with that name. Without it, a record is called `record 7 of the source`.
- **`source_ids(indices)`** returns a list of the records' image ids without reading the records.
  Without it, each example is read for its `source_id`.
- **`image_sizes`** is an array `[n, 2]` of each image's height and width, which `Buckets` needs.
  Without it, every record is read for its size.
- **`is_remote`**, if true, makes a pipeline keep 64 reads in flight by default.

Examples:
    >>> class Squares:
    ...     label_map = jdi.LabelMap(("square",))
    ...     fingerprint = "squares, version 1"
    ...
    ...     def __len__(self):
    ...         return 20
    ...
    ...     def __getitem__(self, index):
    ...         image = np.zeros((64, 64, 3), np.uint8)
    ...         image[16:48, index : index + 32] = 255
    ...         box = np.array([16, index, 48, index + 32]) / 64
    ...         return jdi.Example(image, [box], [0], source_id=f"square-{index}")
    >>> pipeline = jdi.Pipeline(Squares(), batch_size=8, resize=ops.FixedShapeResizer(64, 64))
    >>> pipeline.batch_at(0).labels[0, :3].tolist()
    [0, -1, -1]
"""

import abc
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import numpy.typing as npt

from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.core.example import Example, as_array
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.messages import printable
from jaxdet_input._src.io.images import Size, stored_size

T = TypeVar("T")

_REMOTE_READERS = 64


class Visit(NamedTuple):
    """Picks the draws of a source whose examples differ from one read to the next."""

    number: int = 0  # It differs each time that the record comes.
    seed: int = 0  # The pipeline's.


FIRST_VISIT = Visit()  # What indexing gives.


class Source(Protocol):
    """Random access to examples. It is called from several threads at once."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def __getitem__(self, index: int, /) -> Example: ...


class FullSource(Source, Protocol):
    """All that a source may offer. A user's own may have any of the public members, or none."""

    label_map: LabelMap | None
    faults: Sequence[str]  # What is wrong with the dataset but belongs to no record.

    @property
    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Identifies the content, wherever the files lie and whatever they are called."""

    @property
    @abc.abstractmethod
    def is_remote(self) -> bool:
        """Tells whether reads go over the network."""

    @abc.abstractmethod
    def locate(self, index: int) -> str:
        """Names the file that holds a record, and its place there. Errors must begin with this."""

    @abc.abstractmethod
    def source_ids(self, indices: npt.ArrayLike) -> list[str]:
        """Returns the image ids of `batch.record_index` as a flat list, with `""` for padding."""

    def _with_fields(self, fields: Collection[str]) -> Self:
        """Returns a source that need read only these of the `OPTIONAL_FIELDS`."""
        return self

    def _watch(self, is_on: bool) -> None:
        """Starts or stops refusing files that change, where the fingerprint does not cover them.

        It is called only on a result of `_with_fields`.
        """
        return

    def _class_table(self) -> list[int] | None:
        """Returns the label of each of the dataset's own classes, if it has a numbering."""
        return None

    def _content_key(self) -> Any:
        """Returns what else decides the examples, and is neither a path nor in the fingerprint."""
        return None

    def _kept_key(self) -> bytes:
        """Identifies which records a filter kept, for a source that has no fingerprint."""
        return b""

    def _has_inherited_names(self) -> bool:
        """Tells whether the label map was taken from within a Grain dataset, and not given."""
        return False

    def _is_random(self) -> bool:
        """Tells whether a record's example differs from visit to visit."""
        return False

    def _visit(self, index: int, visit: Visit) -> Example:
        """Returns a record's example with the draws of a visit."""
        return self[index]

    def _labels(self, index: int) -> np.ndarray:
        """Returns a record's labels, with -1 for an unknown class, as cheaply as it can."""
        return _checked_labels(self[index])

    def _labels_without_crowds(self, index: int) -> np.ndarray:
        """Returns those of `_labels` whose objects are no crowds."""
        labels = _checked_labels(example := self[index])
        return labels if example.is_crowd is None else labels[~example.is_crowd]

    def _image_size(self, index: int) -> Size:
        """Returns the stored height and width of a record's image, without decoding it."""
        return stored_size(self[index].image)

    def _image_file(self, index: int) -> str:
        """Returns the path or the name of a record's image, or nothing if it has none."""
        return ""

    def _written_box(self, index: int, number: int) -> tuple[str, bool]:
        """Returns an object's box as its file has it, if known, and whether that is in pixels."""
        return "", False

    def _quoted_ids(self) -> Collection[str]:
        """Tells whether the file has the ids of `"images"` or of `"classes"` as text."""
        return ()

    def _declared_size(self, index: int) -> Size | None:
        """Returns the image's size by its annotations. The file may have been shrunk since."""
        return None

    def _stated_sizes(self) -> np.ndarray | None:
        """Returns the sizes `[n, 2]` that are known without reading a record, 0 where one is not.

        A user's source gives them in an attribute `image_sizes`.
        """
        return None

    def _cache_key(self) -> Any:
        """Returns what decides a record's labels and its image's size, besides the fingerprint."""
        return None


class SourceAdapter:
    """Wraps any source, and gives a default for each member of `FullSource` that it lacks.

    The private members are looked up on the source's class, so that a user's wrapper which
    forwards attributes is not bypassed.
    """

    def __init__(self, source: Source) -> None:
        self.source: Any = source
        label_map = getattr(source, "label_map", None)
        self.label_map = label_map if isinstance(label_map, LabelMap) else None
        self.faults: Sequence[str] = getattr(source, "faults", ())
        self.is_remote: bool = getattr(source, "is_remote", False)
        self.is_sequential = is_sequential(source)
        self.default_readers = _REMOTE_READERS if self.is_remote else 0

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> Example:
        return self.read(index)

    def read(self, index: int, visit: Visit = FIRST_VISIT) -> Example:
        """Reads an example, with errors that say which record it was."""
        try:
            if visit != FIRST_VISIT and hasattr(type(self.source), "_visit"):
                example = self.source._visit(index, visit)
            else:
                example = self.source[index]
        except DataError as error:
            if hasattr(self.source, "locate"):
                raise
            raise type(error)(f"{self.locate(index)}: {error}") from error
        except StopIteration as error:  # It would pass for the end of the stream.
            raise RuntimeError(f"{printable(self.locate(index))} raised StopIteration.") from error
        except Exception as error:
            error.add_note(f"Raised by {printable(self.locate(index))}.")
            raise
        if not isinstance(example, Example):
            raise not_an_example(example)
        return example

    @property
    def fingerprint(self) -> str | None:
        return getattr(self.source, "fingerprint", None)

    def locate(self, index: int, source_id: str = "") -> str:
        """Names a record for messages, with its image's id if that is known."""
        place = getattr(self.source, "locate", "record {} of the source".format)(index)
        if not source_id or place.endswith(f"image id {source_id}"):
            return place
        return f"{place}, image {source_id!r}"

    def source_id(self, index: int) -> str:
        if hasattr(self.source, "source_ids"):
            return self.source.source_ids([index])[0]
        return self[index].source_id

    def with_fields(self, fields: Collection[str]) -> "SourceAdapter":
        narrow = getattr(type(self.source), "_with_fields", None)
        return SourceAdapter(narrow(self.source, fields)) if narrow else self

    def watch(self, is_on: bool) -> None:
        self._own_or_default(FullSource._watch, is_on)

    def class_table(self) -> list[int] | None:
        return self._own_or_default(FullSource._class_table)

    def content_key(self) -> Any:
        return self._own_or_default(FullSource._content_key)

    def kept_key(self) -> bytes:
        return self._own_or_default(FullSource._kept_key)

    def has_inherited_names(self) -> bool:
        return self._own_or_default(FullSource._has_inherited_names)

    def is_random(self) -> bool:
        return self._own_or_default(FullSource._is_random)

    def labels(self, index: int) -> np.ndarray:
        return self._own_or_default(FullSource._labels, index)

    def labels_without_crowds(self, index: int) -> np.ndarray:
        return self._own_or_default(FullSource._labels_without_crowds, index)

    def image_size(self, index: int) -> Size:
        return self._own_or_default(FullSource._image_size, index)

    def image_file(self, index: int) -> str:
        return self._own_or_default(FullSource._image_file, index)

    def image_prefix(self, index: int, source_id: str) -> str:
        """Returns what goes before an `ImageError`: the image's file, unless its id has told."""
        file = self.image_file(index)
        return "" if file in ("", source_id) else f"{file}: "

    def written_box(self, index: int, number: int) -> tuple[str, bool]:
        return self._own_or_default(FullSource._written_box, index, number)

    def quoted_ids(self) -> Collection[str]:
        return self._own_or_default(FullSource._quoted_ids)

    def declared_size(self, index: int) -> Size | None:
        return self._own_or_default(FullSource._declared_size, index)

    def stated_sizes(self) -> np.ndarray | None:
        if (sizes := getattr(self.source, "image_sizes", None)) is not None:
            return as_array("image_sizes", sizes, np.int64)
        return self._own_or_default(FullSource._stated_sizes)

    def cache_key(self) -> Any:
        return classes_key(self.label_map), self._own_or_default(FullSource._cache_key)

    def _own_or_default(self, default: Callable[..., T], *arguments: int) -> T:
        own = getattr(type(self.source), default.__name__, None)
        return own(self.source, *arguments) if own else default(self, *arguments)


def _checked_labels(example: Example) -> np.ndarray:
    lowest = -1 if example.unknown_names else 0
    if not all(lowest <= label < 2**31 for label in example.labels.tolist()):
        raise DataError("a label is out of range.")
    return example.labels


def classes_key(label_map: LabelMap | None) -> Any:
    """Returns what of a label map decides the labels. The names of cache files depend on it."""
    return label_map and (label_map.names, sorted(label_map.aliases.items()))


def not_an_example(found: Any) -> ConfigError:
    """Returns the error for a source that gave something else."""
    hints = {
        dict: " Map it to one. For a tfds.data_source, open_source(data_source) does that.",
        type(None): " To leave records out, use Grain's filter or jdi.select.",
    }
    return ConfigError(
        f"A source must return jaxdet_input.Example, but returned a {type(found).__name__}."
        + hints.get(type(found), "")
    )


def is_sequential(source: Any) -> bool:
    """Tells whether a source is a stream. If Grain has not been imported, none can exist."""
    return "grain" in sys.modules and isinstance(source, sys.modules["grain"].IterDataset)


def needs_random_access(what: str, otherwise: str = "") -> ConfigError:
    """Returns the error for something that a stream cannot do."""
    sentences = (
        f"{what} needs random access, but the source can only be read in sequence.",
        otherwise,
        "For random access, pass a MapDataset, or unpack files with `jaxdet-input convert`.",
    )
    return ConfigError(" ".join(filter(None, sentences)))


def check_source(source: Any) -> None:
    """Raises if `source` is not a source, is empty, or has too many records."""
    is_indexable = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    if isinstance(source, str | bytes) or not is_indexable:
        raise ConfigError(
            f"source must come from open_source(), be a Grain dataset, or have __len__ and "
            f"__getitem__, but is {source!r:.200}."
        )
    if not 0 < len(source) < 2**31:
        hint = " Leave out repeat(), since a pipeline repeats." if len(source) > 2**40 else ""
        raise DataError(f"A source needs 1 to 2^31 - 1 records, but has {len(source)}.{hint}")
