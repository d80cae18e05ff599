"""Small sources and helpers for the tests of Grain's datasets and of sequential sources."""

import gzip
import json

import grain
from helpers import examples, over, record, take

from jaxdet_input._src.sources.formats.records import tfrecord

NO_THREADS = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)


def stream_of(elements):
    elements = examples(elements) if isinstance(elements, int) else elements
    return grain.MapDataset.source(elements).to_iter_dataset(NO_THREADS)


def write_compressed(folder, sizes=(7, 9, 4), pack=gzip.compress):
    """Writes shards whose ids count from `image-0`, and returns their pattern."""
    for shard, size in enumerate(sizes):
        records = (record(sum(sizes[:shard]) + index) for index in range(size))
        content = pack(b"".join(map(tfrecord.frame, records)))
        (folder / f"train-{shard:05d}-of-{len(sizes):05d}.gz").write_bytes(content)
    return str(folder / "train-*")


def raws(pipeline, count=None, state=None):
    with pipeline.host_batches(over(1)) as batches:
        if state:
            batches.set_state(state)
        return take(batches, count)


def records_of(pipeline, count=None):
    return [index for raw in raws(pipeline, count) for index in raw.record_index.tolist()]


def state_after(pipeline, steps):
    with pipeline.host_batches(over(1)) as batches:
        take(batches, steps)
        return json.loads(json.dumps(batches.get_state()))
