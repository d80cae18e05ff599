"""The cache of decoded rows saves work, and changes nothing."""

import dataclasses
import pickle
import tracemalloc

import numpy as np
import pytest
from helpers import assert_same, examples, small_pipeline, take
from loading import demanding, everything
from mixing import Named

import jaxdet_input as jdi


@pytest.mark.parametrize("arguments", [{}, {"num_readers": 3}, {"num_threads": 5}])
def test_it_changes_no_batch_count_or_state(arguments, caplog):
    expected = everything(demanding())
    assert all(expected[1][kind] for kind in ("skipped_records", "clipped_boxes", "shrunk_images"))
    said, pipeline = caplog.messages, demanding(cache_mb=8, **arguments)
    for _ in ("filling", "full"):
        caplog.clear()
        assert_same(everything(pipeline), expected)
        assert caplog.messages == said


@pytest.mark.parametrize("num_readers", [0, 4])
def test_a_later_iterator_reads_nothing(num_readers):
    source = Named(examples(16))
    pipeline = small_pipeline(source, cache_mb=1, num_epochs=2, num_readers=num_readers)
    take(pipeline.host_batches(), None)
    source.reads = 0
    assert len(take(pipeline.host_batches(), None)) == 4
    assert source.reads == 0


def test_a_full_cache_keeps_what_it_has_within_its_size():
    source = Named(jdi.Example(np.full((100, 100, 3), i, np.uint8)) for i in range(96))
    pipeline = small_pipeline(source, cache_mb=1, num_epochs=1)
    expected = take(dataclasses.replace(pipeline, cache_mb=0).host_batches(), None)
    pipeline.describe()  # Settles the shapes.
    tracemalloc.start()
    take(pipeline.host_batches(), None)
    held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/host/*.py")])
    tracemalloc.stop()
    assert 0.9 < sum(trace.size for trace in held.traces) / 2**20 <= 1
    for _ in range(2):
        source.reads = 0
        assert_same(take(pipeline.host_batches(), None), expected)
        assert 40_000 < 2**20 / (96 - source.reads) < 43_000  # Pixels, and 256 slots of 32 bytes.


def test_writing_into_a_batch_does_not_reach_the_cache():
    pipeline = small_pipeline(cache_mb=1, num_epochs=1)
    for _ in ("filling", "full"):
        for raw in pipeline.host_batches():
            raw.image[:], raw.objects["boxes"][:] = 7, 7
    assert_same(everything(pipeline), everything(small_pipeline(num_epochs=1)))


def test_it_is_described_and_not_pickled():
    pipeline = small_pipeline(cache_mb=1, num_epochs=1)
    before = len(pickle.dumps(pipeline))
    everything(pipeline)
    assert len(pickle.dumps(pipeline)) == before
    assert "cache_mb=1" in str(pipeline.describe())
