"""The base class of sources that can only be read in sequence. Importing it imports Grain."""

import abc
import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Protocol

import grain

from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.fields import OPTIONAL_FIELDS
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.describe.description import Stage
from jaxdet_input._src.streams.stream import iterate_pass

# A record's `record_index`, and its content, which only the host that decodes it parses.
Record = tuple[int, Any]


class RecordParser(Protocol):
    """The part of a sequential source that threads and workers use. It holds no stream."""

    def parse(self, index: int, content: Any) -> Example:
        """Returns a record's example. A `DataError` begins with the record's place."""

    def locate(self, index: int) -> str: ...


class SequentialSource(grain.IterDataset[Example]):
    """One pass over some examples, as a Grain dataset.

    Attributes:
        label_map: The class names, or None.
    """

    label_map: LabelMap | None = None
    faults: Sequence[str] = ()
    _default_buffer_size: int | None = None  # Of a pipeline that shuffles.

    @abc.abstractmethod
    def _records(self, seed: int | None, epoch: int) -> grain.IterDataset[Record]:
        """Returns a pass. With a seed, it may mix the records as far as it can without a buffer."""

    @abc.abstractmethod
    def _with_fields(self, fields: Collection[str]) -> RecordParser:
        """Returns a parser that need read only these of the `OPTIONAL_FIELDS`."""

    @abc.abstractmethod
    def _stages(self) -> list[Stage]: ...

    def locate(self, index: int) -> str:
        """Names the record that has this `record_index`."""
        return self._with_fields(()).locate(index)

    def _head(self, count: int) -> Iterator[tuple[int, Callable[[], Example]]]:
        """Yields the same first records every time, each with a function that parses it."""
        parser = self._with_fields(OPTIONAL_FIELDS)
        with contextlib.closing(iterate_pass(self._records(0, 0), 0)) as records:
            for index, content in itertools.islice(records, count):
                yield index, functools.partial(parser.parse, index, content)
