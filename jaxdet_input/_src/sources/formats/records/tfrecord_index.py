"""The index of a TFRecord file. Version 1 holds its content digest, and the offsets as int64."""

from collections.abc import Sequence

import numpy as np

from jaxdet_input._src.io.files import File
from jaxdet_input._src.io.indexes import Index, Indexer
from jaxdet_input._src.io.progress import Advance
from jaxdet_input._src.sources.formats.records.tfrecord import TFRecordShard, scan

_DIGEST_BYTES = 32


def _content(path: File, advance: Advance) -> bytes:
    shard = scan(path, advance)
    return shard.digest + shard.offsets.astype("<i8").tobytes()


INDEXER = Indexer("Indexing TFRecords", "index", b"JDIX", _content)


def open_tfrecords(paths: Sequence[File]) -> list[TFRecordShard]:
    """Opens shards, indexing those that have no index or a stale one. A pod shares that work."""
    return list(map(shard_of, paths, INDEXER.open_on_pod(paths)))


def shard_of(path: File, index: Index) -> TFRecordShard:
    offsets = np.frombuffer(index.content, "<i8", offset=_DIGEST_BYTES)
    digest = bytes(index.content[:_DIGEST_BYTES])
    return TFRecordShard(path, offsets, digest, index.stamp, index.is_new)
