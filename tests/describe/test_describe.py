"""`describe` on Grain's datasets and loaders, and on our streams."""

import functools
import json
import sys

import grain
import numpy as np
import pytest
from grain import experimental
from grain.samplers import IndexSampler, SequentialSampler

import jaxdet_input as jdi

SHARD = grain.sharding.ShardOptions(1, 4)
WORKERS = grain.MultiprocessingOptions(num_workers=3)
MISTAKES = ("smaller than the data", "after a repeat", "after a batch", "fixed shard")
SMALL, REPEAT, BATCH, FIXED = MISTAKES


class Unreadable:
    def __len__(self):
        return 100

    def __getitem__(self, index):
        raise AssertionError("describe must not read.")


class Double(grain.transforms.Map):
    def map(self, element):
        return 2 * element


class Odd(grain.transforms.Filter):
    def filter(self, element):
        return element % 2


class Mystery(grain.IterDataset):
    def __iter__(self):
        raise AssertionError("describe must not iterate.")


DATA = grain.MapDataset.source(Unreadable())
STREAM = DATA.to_iter_dataset()


def loader(sampler, *operations, **options):
    return grain.DataLoader(
        data_source=Unreadable(), sampler=sampler, operations=operations, **options
    )


def buffered(dataset, size, **options):
    return jdi.shuffle_buffer(dataset, size, seed=0, **options)


def queued(dataset, **options):
    return jdi.shuffle_batch(dataset, batch_size=8, capacity=50, min_after_dequeue=9, **options)


def names(description):
    return [stage.name for stage in description.stages]


# A dataset; whether it is shuffled and repeated, and its batch size; its mistakes.
CASES = {
    "plain": (DATA, (False, False, None), []),
    "as it should be": (DATA.shuffle(0).repeat().batch(8), (True, True, 8), []),
    "one epoch": (DATA.repeat(1).shuffle(0), (True, False, None), []),
    "after a repeat": (DATA.repeat(3).shuffle(0), (True, True, None), [REPEAT]),
    "after a batch": (DATA.batch(4).shuffle(0), (True, False, 4), [BATCH]),
    "in a shard": (DATA[1::4].shuffle(0), (True, False, None), [FIXED]),
    "in a split": (DATA[:80].shuffle(0), (True, False, None), []),
    "in a changing shard": (buffered(DATA.shuffle(0)[1::4], 25), (True, False, None), []),
    "small buffer": (buffered(STREAM, 99), (True, False, None), [SMALL]),
    "whole buffer": (buffered(STREAM.map(abs), 100), (True, False, None), []),
    "buffer of 1": (buffered(DATA, 1), (False, False, None), [SMALL]),
    "buffer of an epoch": (buffered(DATA.repeat(), 100), (True, True, None), [REPEAT]),
    "all wrong": (buffered(DATA[::2].repeat().batch(5), 9), (True, True, 5), MISTAKES),
    "size unknown": (buffered(DATA.filter(bool), 50), (True, False, None), []),
    "window": (
        experimental.WindowShuffleIterDataset(STREAM, window_size=10, seed=0),
        (True, False, None),
        [SMALL],
    ),
    "stream repeated": (
        experimental.RepeatIterDataset(buffered(DATA, 100)).batch(2),
        (True, True, 2),
        [],
    ),
    "queue": (queued(DATA), (True, False, 8), [SMALL]),
    "queue of chunks": (queued(DATA.batch(4), enqueue_many=True), (True, False, 8), []),
    "mix": (
        grain.MapDataset.mix([DATA.repeat(2).shuffle(0), DATA]).batch(2),
        (True, True, 2),
        [REPEAT],
    ),
    "dataset as a source": (grain.MapDataset.source(DATA.shuffle(0)), (True, False, None), []),
    "workers": (buffered(DATA, 100).batch(4).mp_prefetch(), (True, False, 4), []),
    "repeat in workers": (
        experimental.RepeatIterDataset(buffered(DATA, 100)).mp_prefetch(),
        (True, True, None),
        [],
    ),
    "repeat after workers": (
        experimental.RepeatIterDataset(buffered(DATA, 100).mp_prefetch(WORKERS)),
        (True, True, None),
        ["every epoch has the same order"],
    ),
    "unknown": (Mystery(STREAM), (None, None, None), []),
    "unknown after a shuffle": (Mystery(DATA.shuffle(0)).batch(2), (True, None, 2), []),
    "interleaved": (
        experimental.InterleaveIterDataset([buffered(DATA, 5), STREAM], cycle_length=2),
        (True, False, None),
        [SMALL],
    ),
    "interleaved lazily": (
        experimental.InterleaveIterDataset(DATA.map(Mystery), cycle_length=2),
        (None, None, None),
        [],
    ),
    "IndexSampler": (
        loader(IndexSampler(100, shuffle=True, seed=0), grain.transforms.Batch(4)),
        (True, True, 4),
        [],
    ),
    "IndexSampler in order": (loader(IndexSampler(100, num_epochs=1)), (False, False, None), []),
    "IndexSampler in a shard": (
        loader(IndexSampler(100, SHARD, shuffle=True, num_epochs=2, seed=0)),
        (True, True, None),
        [FIXED],
    ),
    "EpochSampler": (loader(jdi.EpochSampler(100), shard_options=SHARD), (True, True, None), []),
    "EpochSampler in order": (
        loader(jdi.EpochSampler(100, shuffle=False, num_epochs=1)),
        (False, False, None),
        [],
    ),
    "SequentialSampler": (loader(SequentialSampler(100)), (False, False, None), []),
    "unknown sampler": (loader(Unreadable(), shard_options=SHARD), (None, None, None), []),
}


@pytest.mark.parametrize("name", CASES)
def test_the_answers_and_the_warnings(name):
    dataset, answers, mistakes = CASES[name]
    found = jdi.describe(dataset)
    assert (found.shuffled, found.repeated, found.batch_size) == answers
    assert len(found.warnings) == len(mistakes)
    for warning, mistake in zip(found.warnings, mistakes, strict=True):
        assert mistake in warning
        assert warning in str(found)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False)) == found.to_dict()


def test_stages_come_in_order_with_their_arguments():
    dataset = DATA.seed(3).shuffle(7).map(Double()).random_map(functools.partial(pow), seed=5)
    dataset = dataset.repeat(2).filter(Odd()).filter(bool).to_iter_dataset(grain.ReadOptions(2, 6))
    dataset = queued(buffered(dataset, 10), shapes=[2]).mp_prefetch(WORKERS)
    assert [str(stage) for stage in jdi.describe(dataset).stages] == [
        "source(type='Unreadable')",
        "seed(seed=3)",
        "shuffle(seed=7)",
        "map(transform='Double')",
        "random_map(transform='pow', seed=5)",
        "repeat(num_epochs=2, reseed_each_epoch=True)",
        "filter(transform='Odd')",
        "filter(transform='bool')",
        "to_iter_dataset(num_threads=2, prefetch_buffer_size=6)",
        "shuffle_buffer(buffer_size=10, seed=0, reshuffle_each_iteration=True)",
        "shuffle_batch(batch_size=8, capacity=50, min_after_dequeue=9, seed=0, enqueue_many=False, "
        "num_threads=1, shapes=[[2]], allow_smaller_final_batch=False)",
        "mp_prefetch(num_workers=3, per_worker_buffer_size=1)",
    ]


def test_a_loaders_stages():
    sampler = IndexSampler(100, SHARD, shuffle=True, num_epochs=2, seed=5)
    found = jdi.describe(loader(sampler, Double(), Odd(), reversed, worker_count=2))
    assert [str(stage) for stage in found.stages[1:]] == [
        "shard(num_shards=4, index=1)",
        "shuffle(sampler='IndexSampler', seed=5)",
        "repeat(num_epochs=2)",
        "map(transform='Double')",
        "filter(transform='Odd')",
        "unknown(type='reversed')",
        "mp_prefetch(num_workers=2)",
    ]


NUMBERS = grain.MapDataset.range(23)


@pytest.mark.parametrize(
    "dataset",
    [
        NUMBERS[2::3].repeat(2).batch(4),
        buffered(NUMBERS, 4).batch(5),
        experimental.RepeatIterDataset(buffered(NUMBERS, 4), 2).batch(5, drop_remainder=True),
        experimental.LimitIterDataset(NUMBERS.repeat().to_iter_dataset(), 7),
        experimental.InterleaveIterDataset([NUMBERS, NUMBERS[:3]], cycle_length=2),
        queued(NUMBERS),
        queued(NUMBERS, allow_smaller_final_batch=True),
        grain.DataLoader(
            data_source=range(23),
            sampler=jdi.EpochSampler(23, num_epochs=3),
            shard_options=SHARD,
            operations=[grain.transforms.Batch(2)],
        ),
        grain.DataLoader(data_source=range(23), sampler=IndexSampler(23, SHARD, num_epochs=3)),
    ],
)
def test_a_stated_size_is_the_real_one(dataset):
    assert jdi.describe(dataset).stages[-1].size == sum(1 for _ in dataset)


def test_the_number_of_batches_that_workers_cut_is_not_stated():
    assert jdi.describe(STREAM.map(abs).mp_prefetch(WORKERS)).stages[-1].size == 100
    # Each of the three has a short batch, which makes 15 and not 13.
    assert jdi.describe(STREAM.batch(8).mp_prefetch(WORKERS)).stages[-1].size is None


def test_joined_datasets_keep_their_own_stages():
    found = jdi.describe(grain.MapDataset.mix([DATA.shuffle(0), *[NUMBERS] * 5], [2] + [1] * 5))
    (mix,) = found.stages
    assert mix.arguments["weights"][0] == 2 * mix.arguments["weights"][1]
    assert [stage.name for stage in mix.inputs[0]] == ["source", "shuffle"]
    assert "2. shuffle(seed=0)" in str(found)
    assert "and 2 more" in str(found)


def test_a_subclass_is_unknown_whatever_its_name():
    class ShuffleMapDataset(type(DATA.shuffle(0))):
        pass

    found = jdi.describe(ShuffleMapDataset(DATA, seed=0).batch(2))
    assert names(found) == ["source", "unknown", "batch"]
    assert "unknown(type='ShuffleMapDataset')" in str(found)
    assert "shuffled: unknown" in str(found)


def test_describing_does_not_use_up_a_pass():
    stream = buffered(NUMBERS, 9)
    jdi.describe(stream)
    assert list(stream) == list(buffered(NUMBERS, 9))


def test_an_object_may_describe_itself():
    stages = (
        jdi.Stage("read", {"dtype": np.float32}, size=sys.maxsize, runs_on="host"),
        jdi.Stage("resize", {"to": np.array([4, 4])}, shapes={"image": "float32[2,4,4,3]"}),
    )
    facts = {"steps_per_epoch": np.int64(1200), "ignored_fields": ("a", "b")}
    own = jdi.Description(shuffled=True, repeated=False, batch_size=2, stages=stages, facts=facts)

    class Describing:
        def describe(self):
            return own

    assert jdi.describe(Describing()) is own
    assert str(own).splitlines()[3:] == [
        "steps per epoch: 1,200",
        "ignored fields: a, b",
        "stages:",
        "  1. read(dtype='float32')  [on the host, endless]",
        "  2. resize(to=[4, 4])  [size unknown]",
        "     -> image: float32[2,4,4,3]",
    ]
    assert json.loads(json.dumps(own.to_dict()))["stages"][0]["size"] == "endless"


@pytest.mark.parametrize("thing", [[1, 2], None, iter(NUMBERS)])
def test_anything_else_is_refused(thing, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)  # An import would fail.
    with pytest.raises(jdi.ConfigError, match=type(thing).__name__):
        jdi.describe(thing)
