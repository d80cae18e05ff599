"""A source over shards of `tf.Example` records."""

import bisect
import copy
import functools
import hashlib
import itertools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Self, SupportsIndex, TypeVar

import numpy as np
import numpy.typing as npt

from jaxdet_input._src.errors import DataError, FileAccessError
from jaxdet_input._src.example import OPTIONAL_FIELDS, Example, spread
from jaxdet_input._src.files import for_each
from jaxdet_input._src.label_map import LabelMap
from jaxdet_input._src.remote import RemotePath
from jaxdet_input._src.sources import tf_example
from jaxdet_input._src.sources.array_record import ArrayRecordShard
from jaxdet_input._src.sources.tfrecord import TFRecordShard

T = TypeVar("T")
Shard = TFRecordShard | ArrayRecordShard

_FINGERPRINT_RECORDS = 256  # Saved states of ArrayRecord data depend on it.


class RecordSource:
    """A Grain random-access source of `Example`s. Thread-safe and picklable.

    Attributes:
        label_map: The class names, or None.
    """

    def __init__(self, shards: Sequence[Shard], label_map: LabelMap | None) -> None:
        self.label_map = label_map
        self._shards = tuple(shards)
        self._fields: Collection[str] = OPTIONAL_FIELDS
        self._starts = [0, *itertools.accumulate(map(len, shards))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: SupportsIndex) -> Example:
        return self._parse(
            index, lambda record: tf_example.parse(record, self.label_map, self._fields)
        )

    def __repr__(self) -> str:
        # A stock Grain DataLoader compares this text when it restores, so it holds no path.
        return f"RecordSource(num_records={len(self)}, fingerprint={self.fingerprint!r})"

    def source_ids(self, indices: npt.ArrayLike) -> list[str]:
        """The image ids of `batch.record_index`, as a flat list. Padding rows give `""`."""
        return [
            "" if index == -1 else self._parse(index, tf_example.parse_source_id)
            for index in np.ravel(indices).tolist()
        ]

    @property
    def is_remote(self) -> bool:
        """Whether reads go over the network."""
        return any(isinstance(shard.path, RemotePath) for shard in self._shards)

    def locate(self, index: SupportsIndex) -> str:
        """The file that holds a record, and its place there."""
        shard, within = self._find(index)
        return shard.locate(within)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the content, wherever the files lie and whatever they are called."""
        digest = hashlib.sha256(b"".join(shard.digest for shard in self._shards))
        places = (self._find(index) for index in spread(len(self), _FINGERPRINT_RECORDS))
        sample = [place for place in places if isinstance(place[0], ArrayRecordShard)]
        digest.update(b"".join(for_each(_hash_of, sample, at_once=self.is_remote)))
        return digest.hexdigest()[:16]

    def _narrowed(self, fields: Collection[str]) -> Self:
        narrow = copy.copy(self)
        narrow._fields = fields
        return narrow

    def _find(self, index: SupportsIndex) -> tuple[Shard, int]:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no record {index} among {len(self)}.")
        index %= len(self)
        shard = bisect.bisect_right(self._starts, index) - 1
        return self._shards[shard], index - self._starts[shard]

    def _parse(self, index: SupportsIndex, parse: Callable[[bytes], T]) -> T:
        shard, within = self._find(index)
        try:
            return parse(shard.read(within))
        except FileAccessError:
            raise
        except DataError as error:
            raise DataError(f"{shard.locate(within)}: {error}") from None


def _hash_of(place: tuple[Shard, int]) -> bytes:
    try:
        return hashlib.sha256(place[0].read(place[1])).digest()
    except FileAccessError:
        raise
    except DataError:
        return b"corrupt"  # It is named or skipped when its turn comes.
