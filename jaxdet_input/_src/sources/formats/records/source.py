"""A source over shards of `tf.Example` records."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError, FileAccessError
from jaxdet_input._src.io.files import for_each
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.formats.records import tf_example
from jaxdet_input._src.sources.formats.records.array_record import ArrayRecordShard
from jaxdet_input._src.sources.formats.records.converted import sizes_beside
from jaxdet_input._src.sources.formats.records.tf_features import Features
from jaxdet_input._src.sources.sharded import Shard, ShardedSource

_FINGERPRINT_RECORDS = 256  # Saved states of ArrayRecord data depend on it.


class RecordSource(ShardedSource):
    """The examples of TFRecord and ArrayRecord files."""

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
