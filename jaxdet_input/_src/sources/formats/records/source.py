"""A source over shards of `tf.Example` records."""

import bisect
import functools
import hashlib
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol, SupportsIndex, TypeVar

import numpy as np

from jaxdet_input._src.core.errors import DataError, FileAccessError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.io.files import for_each
from jaxdet_input._src.io.images import Exif
from jaxdet_input._src.io.remote import RemotePath
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.base import FileSource
from jaxdet_input._src.sources.formats.records import tf_example
from jaxdet_input._src.sources.formats.records.array_record import ArrayRecordShard
from jaxdet_input._src.sources.formats.records.converted import sizes_beside
from jaxdet_input._src.sources.formats.records.tf_features import Features, Record
from jaxdet_input._src.sources.formats.records.tfrecord import TFRecordShard

T = TypeVar("T")
Shard = TFRecordShard | ArrayRecordShard

_FINGERPRINT_RECORDS = 256  # Saved states of ArrayRecord data depend on it.


class Parser(Protocol):
    """Parses the records of one layout of keys, such as TFOD's or TFDS's."""

    @property
    def exif(self) -> Exif: ...

    @property
    def class_table(self) -> list[int] | None: ...

    def source_id(self, record: Record) -> str: ...

    def example(self, record: Record, fields: Collection[str]) -> Example: ...


class RecordSource(FileSource):
    """Reads a record when its example is asked for. By default it has TFOD's keys.

    Args:
        ranges: The records to take of each shard, if not all.
    """

    def __init__(
        self,
        shards: Sequence[Shard],
        label_map: LabelMap | None,
        parser: Parser | None = None,
        ranges: Sequence[range] = (),
    ) -> None:
        super().__init__(label_map)
        self._parser = parser or tf_example.TfodParser(label_map)
        self._shards, self._ranges = tuple(shards), tuple(ranges)
        self._starts = [0, *itertools.accumulate(map(len, ranges or shards))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: SupportsIndex) -> Example:
        return self._parse(index, lambda record: self._parser.example(record, self._fields))

    @property
    def is_remote(self) -> bool:
        return any(isinstance(shard.path, RemotePath) for shard in self._shards)

    def locate(self, index: SupportsIndex) -> str:
        shard, within = self._find(index)
        return shard.locate(within)

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(b"".join(shard.digest for shard in self._shards))
        digest.update("".join(map(str, self._ranges)).encode())
        places = (self._find(index) for index in spread(len(self), _FINGERPRINT_RECORDS))
        sample = [place for place in places if isinstance(place[0], ArrayRecordShard)]
        digest.update(b"".join(for_each(_hash_of, sample, at_once=self.is_remote)))
        return digest.hexdigest()[:16]

    @property
    def _stamps(self) -> list[Any]:
        """Stamps the ArrayRecord files, since the fingerprint covers only a sample of those."""
        return [shard.stamp for shard in self._shards if isinstance(shard, ArrayRecordShard)]

    def _cache_key(self) -> Any:
        return self._parser.exif, self._stamps

    def _class_table(self) -> list[int] | None:
        return self._parser.class_table

    def _content_key(self) -> Any:
        return self._parser.exif

    def _stated_sizes(self) -> np.ndarray | None:
        if self._parser.exif == "apply":  # It may turn images that the conversion did not.
            return None
        return sizes_beside([shard.path for shard in self._shards], len(self))

    def _class_texts(self, index: int) -> Sequence[bytes]:
        """Returns the class names that a record stores beside its class ids."""
        return self._parse(index, lambda record: Features(record).texts(tf_example.TEXT))

    def _image_file(self, index: int) -> str:
        return self._parse(
            index, lambda record: tf_example.first_id(Features(record), tf_example.FILENAME)
        )

    def _source_id(self, index: int) -> str:
        return self._parse(index, self._parser.source_id)

    def _find(self, index: SupportsIndex) -> tuple[Shard, int]:
        index = self._in_range(index)
        shard = bisect.bisect_right(self._starts, index) - 1
        first = self._ranges[shard].start if self._ranges else 0
        return self._shards[shard], first + index - self._starts[shard]

    def _parse(self, index: SupportsIndex, parse: Callable[[Record], T]) -> T:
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
