"""A source over shards of `tf.Example` records."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from jaxdet_input._src.core.errors import DataError, FileAccessError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.describe.description import Stage
from jaxdet_input._src.io.files import for_each
from jaxdet_input._src.sampling.hashing import derive, root_key, spread
from jaxdet_input._src.sources.formats.records import tf_example
from jaxdet_input._src.sources.formats.records.array_record import ArrayRecordShard
from jaxdet_input._src.sources.formats.records.converted import sizes_beside
from jaxdet_input._src.sources.formats.records.tf_features import Features
from jaxdet_input._src.sources.formats.records.tf_sequence import count_frames, frame_of
from jaxdet_input._src.sources.protocol import FIRST_VISIT, Visit
from jaxdet_input._src.sources.sharded import Shard, ShardedSource

_FINGERPRINT_RECORDS = 256  # Saved states of ArrayRecord data depend on it.
_FIRST_RECORDS = 8


class RecordSource(ShardedSource):
    """The examples of TFRecord and ArrayRecord files. A sequence gives one frame on each visit."""

    def __getitem__(self, index: SupportsIndex) -> Example:
        return self._visit(index, FIRST_VISIT)

    def _visit(self, index: SupportsIndex, visit: Visit) -> Example:
        if not isinstance(parser := self._parser, tf_example.TfodParser):
            return super().__getitem__(index)
        draw = functools.partial(self._draw, index, visit)
        return self._parse(index, lambda record: parser.example(record, self._fields, draw))

    def _draw(self, index: SupportsIndex, visit: Visit) -> int:
        """Returns the number that picks a sequence's frame. Batches depend on it."""
        if not self._has_sequences:
            raise DataError(
                "the record is a tf.SequenceExample, but the first one is not. To draw a frame of "
                "those that are, pass frames='random'."
            )
        of_record = derive(root_key(visit.seed, "frame"), np.array([self._in_range(index)]))
        return int(derive(of_record, np.array([visit.number], np.uint64))[0])

    @functools.cached_property
    def _has_sequences(self) -> bool:
        """Tells by the first record that can be read whether they are `tf.SequenceExample`s."""
        is_tfod = isinstance(self._parser, tf_example.TfodParser)
        for index in range(min(len(self), _FIRST_RECORDS) if is_tfod else 0):
            try:
                return self._parse(index, lambda record: Features(record).is_sequence)
            except FileAccessError:
                raise
            except DataError:  # It is named or skipped when its turn comes.
                continue
        return False

    def _is_random(self) -> bool:
        return self._has_sequences

    def _stages(self) -> list[Stage]:
        drawn = {"frames": "random"} if self._has_sequences else {}
        return [Stage("source", {"type": type(self).__name__, **drawn}, size=len(self))]

    def _labels(self, index: int) -> np.ndarray:
        """Returns the labels of all a record's frames, so that no filter goes by one alone."""
        if not self._has_sequences:
            return super()._labels(index)

        def of_all(record: bytes) -> np.ndarray:
            features = Features(record)
            frames = (frame_of(features, number) for number in range(count_frames(features)))
            return np.concatenate([tf_example.parse(f, self.label_map, ()).labels for f in frames])

        return self._parse(index, of_all)

    def _labels_without_crowds(self, index: int) -> np.ndarray:
        return self._labels(index) if self._has_sequences else super()._labels_without_crowds(index)

    def _sample_digest(self) -> bytes:
        places = (self._find(index) for index in spread(len(self), _FINGERPRINT_RECORDS))
        sample = [place for place in places if isinstance(place[0], ArrayRecordShard)]
        return b"".join(for_each(_hash_of, sample, at_once=self.is_remote))

    @property
    def _stamps(self) -> list[Any]:
        """Stamps the ArrayRecord files, since the fingerprint covers only a sample of those."""
        return [shard.stamp for shard in self._shards if isinstance(shard, ArrayRecordShard)]

    def _cache_key(self) -> Any:
        return self._parser.exif, self._stamps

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


def _hash_of(place: tuple[Shard, int]) -> bytes:
    try:
        return hashlib.sha256(place[0].read(place[1])).digest()
    except FileAccessError:
        raise
    except DataError:
        return b"corrupt"  # It is named or skipped when its turn comes.
