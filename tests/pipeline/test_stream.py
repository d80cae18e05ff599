"""Guarantees 1, 2 and 4: which records and draws a stream holds."""

import collections
import dataclasses
import pickle
import threading

import grain
import jax
import numpy as np
import pytest
from helpers import (
    AUGMENT,
    assert_close,
    assert_same,
    examples,
    on_1_and_8_devices,
    over,
    painted,
    small_pipeline,
    take,
)
from scipy import stats

import jaxdet_input as jdi
from jaxdet_input import ops

pytestmark = pytest.mark.xdist_group("stream")

PIPELINE = small_pipeline(augment=AUGMENT)
DOT = jdi.Example(np.zeros((1, 1, 3), np.uint8))
TINY = {"resize": ops.FixedShapeResizer(1, 1), "canvas": (1, 1), "max_boxes": 1}
TINY |= {"max_input_boxes": 1, "num_threads": 1}


def records(batches):
    return np.concatenate([np.asarray(b.record_index)[np.asarray(b.example_mask)] for b in batches])


@on_1_and_8_devices
@pytest.mark.parametrize("size", [1, 2, 3, 20])
def test_each_record_comes_once_per_epoch(size, devices):
    pipeline = jdi.Pipeline([DOT] * size, batch_size=8, num_epochs=5, **TINY)
    orders = records(pipeline.iterate(over(devices))).reshape(5, size)
    np.testing.assert_array_equal(np.sort(orders), np.tile(np.arange(size), (5, 1)))
    assert size < 20 or (orders[0] != orders[1]).mean() > 0.5


def test_each_record_comes_once_at_a_size_where_grain_loses_one():
    pipeline = jdi.Pipeline([DOT] * 65_537, batch_size=4096, num_epochs=1, **TINY)
    np.testing.assert_array_equal(np.sort(records(pipeline.iterate(over(8)))), np.arange(65_537))


@on_1_and_8_devices
def test_all_orders_of_four_records_are_equally_likely(devices):
    pipeline = jdi.Pipeline([DOT] * 4, batch_size=4096, num_epochs=4096, **TINY)
    counts = collections.Counter(
        map(tuple, records(pipeline.iterate(over(devices))).reshape(-1, 4))
    )
    assert len(counts) == 24
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3


def test_a_step_holds_the_samplers_positions_in_row_order():
    sampler = jdi.EpochSampler(20)
    assert records(take(PIPELINE, 6)).tolist() == [sampler[p].record_key for p in range(48)]


@on_1_and_8_devices
def test_threads_and_prefetch_change_nothing(devices):
    expected = take(PIPELINE.iterate(over(devices)), 6)
    for threads, prefetch in [(1, 1), (3, 2), (16, 5)]:
        pipeline = dataclasses.replace(PIPELINE, num_threads=threads, prefetch=prefetch)
        assert_same(take(pipeline.iterate(over(devices)), 6), expected)


def test_devices_and_batch_size_change_nothing():
    expected = take(PIPELINE.iterate(over(1)), 4)
    assert_close(take(PIPELINE.iterate(over(8)), 4), expected)
    (large,) = take(dataclasses.replace(PIPELINE, batch_size=32), 1)
    assert_close(large, jax.tree.map(lambda *rows: np.concatenate(rows), *expected))


def test_each_example_has_its_own_draws():
    pipeline = small_pipeline([painted(0)], augment=[ops.RandomCropImage(min_object_covered=0)])
    batches = take(pipeline, 3) + take(dataclasses.replace(pipeline, seed=1), 1)
    assert len({row.tobytes() for batch in batches for row in batch._to_stored}) == 32
    assert len({row.tobytes() for batch in batches for row in batch.key}) == 32


def test_adding_an_op_leaves_the_other_draws():
    never = ops.RandomCropImage(random_coef=1.0)
    assert_close(take(small_pipeline(augment=[never, *AUGMENT]), 2), take(PIPELINE, 2))


def test_an_op_used_twice_draws_twice():
    (twice,) = take(small_pipeline(augment=[ops.RandomHorizontalFlip()] * 2, batch_size=32), 1)
    assert 4 < (twice._to_stored[:, 1, 1] < 0).sum() < 28


@on_1_and_8_devices
def test_a_whole_run_over_mixed_sizes_compiles_once(devices):
    source = [painted(i, size) for i, size in enumerate([(8, 90), (200, 31), (64, 64), (9, 9)] * 5)]
    pipeline = small_pipeline(source, augment=AUGMENT, num_epochs=3, canvas=(96, 96))
    compiled = []

    def listen(event, seconds, **_):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        with pipeline.iterate(over(devices)) as batches:
            start = batches.get_state()
            assert len(list(batches)) == 8  # The last is padded.
            batches.set_state(start)
            next(batches)
        list(pipeline.epoch(1, over(devices)))
        pipeline.batch_at(5, over(devices))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(compiled) == 1


def test_a_finite_stream_pads_or_drops_its_last_batch():
    *_, last = padded = take(small_pipeline(num_epochs=1), 99)
    assert len(padded) == 3
    assert last.example_mask.tolist() == [True] * 4 + [False] * 4
    assert (last.record_index[4:] == -1).all()
    assert not last.valid[4:].any()
    assert not last.image[4:].any()
    dropping = small_pipeline(num_epochs=1, remainder="drop")
    assert_same(take(dropping, 99), padded[:2])
    with pytest.warns(UserWarning, match="no batch"):
        assert not list(dataclasses.replace(dropping, batch_size=24))
    assert (dropping.steps_per_epoch, PIPELINE.steps_per_epoch) == (2, 3)


def test_an_epoch_alone_has_that_epochs_order_and_draws():
    alone = take(PIPELINE.epoch(1), 99)
    assert len(alone) == PIPELINE.steps_per_epoch
    assert sorted(records(alone)) == list(range(20))
    assert_same(alone[1], PIPELINE.batch_at(position=28))
    with pytest.raises(jdi.ConfigError, match=r"no epoch 2.*ends with epoch 1"):
        small_pipeline(num_epochs=2).epoch(2)


def test_batch_at_rebuilds_any_step():
    for step, batch in enumerate(take(PIPELINE, 4)):
        assert_same(PIPELINE.batch_at(jax.numpy.array(step) if step else step), batch)
    with pytest.raises(jdi.ConfigError, match="3 steps"):
        small_pipeline(num_epochs=1).batch_at(3)
    with pytest.raises(jdi.ConfigError, match="either"):
        PIPELINE.batch_at(1, position=8)


def test_the_two_halves_make_the_whole():
    expected = take(PIPELINE, 6)
    kept = take(PIPELINE.host_batches(), 6)  # Later batches must not reuse the memory of these.
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(kept))
    assert_same([PIPELINE.transform(raw) for raw in kept], take(PIPELINE.iterate(over(1)), 6))
    assert_same(PIPELINE.transform(next(PIPELINE.iterate(transform=False))), expected[0])


def test_a_reused_canvas_shows_nothing_of_earlier_images():
    pipeline = small_pipeline(num_epochs=5)
    for raw in pipeline.host_batches():
        for canvas, index in zip(raw.image, raw.record_index, strict=True):
            assert canvas.sum() == (pipeline.source[index].image.sum() if index >= 0 else 0)


def test_one_of_n_examples():
    pipeline = small_pipeline(sample_1_of_n_examples=3, num_epochs=1)
    assert sorted(records(pipeline)) == list(range(0, 20, 3))


def test_any_grain_sampler_serves():
    sampler = grain.samplers.IndexSampler(20, shuffle=True, seed=5, num_epochs=2)
    expected = [sampler[position].record_key for position in range(40)]
    assert records(small_pipeline(sampler=sampler)).tolist() == expected

    class WithoutLength:
        def __getitem__(self, position):
            return sampler[position]

    assert records(small_pipeline(sampler=WithoutLength())).tolist() == expected


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (grain.samplers.IndexSampler(20, grain.sharding.ShardOptions(0, 2)), "sharded 2 ways"),
        (grain.samplers.IndexSampler(21), "made for 21 records"),
    ],
)
def test_unfit_samplers_are_refused(sampler, message):
    with pytest.raises(jdi.ConfigError, match=message):
        small_pipeline(sampler=sampler)


def test_a_pipeline_is_an_inert_immutable_description():
    class Untouchable(list):
        def __getitem__(self, index):
            raise AssertionError

    before = threading.enumerate()
    pipeline = small_pipeline(Untouchable(examples(3)), augment=AUGMENT)
    assert threading.enumerate() == before
    with pytest.raises(dataclasses.FrozenInstanceError):
        pipeline.seed = 1
    expected = take(PIPELINE, 1)
    assert_same(take(pickle.loads(pickle.dumps(PIPELINE)), 1), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"batch_size": 8.5}, "batch_size must be an integer"),
        ({"resize": (300, 300)}, "resize must be an instance of Resizer"),
        ({"augment": [ops.SSDRandomCrop]}, "augment must be an instance of Op"),
        ({"augment": [ops.FixedShapeResizer()]}, "goes in `resize`"),
        ({"remainder": "keep"}, "'pad' or 'drop'"),
        ({"dtype": np.uint8}, "dtype must be"),
        ({"one_hot": True}, "needs num_classes"),
        ({"canvas": 640}, "canvas must be a list of 2"),
        ({"max_input_boxes": 2}, "at least max_boxes"),
        ({"source": "train.tfrecord"}, "open_source"),
        ({"extras": {"id": jax.ShapeDtypeStruct((), np.int64)}}, "32 bits"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(jdi.ConfigError, match=message):
        small_pipeline(**arguments)
