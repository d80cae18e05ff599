"""Pipelines on sources that have no random access."""

import dataclasses
import itertools
import json
import threading
import time
import weakref

import grain
import numpy as np
import pytest
from helpers import FIXTURES, NAMES, assert_same, examples, over, painted, small_pipeline, take
from streaming import raws, records_of, state_after, stream_of, write_compressed

import jaxdet_input as jdi
from jaxdet_input import ops

FIXED = ops.FixedShapeResizer(8, 8)


class Generated(grain.IterDataset):
    """A user's own stream, which knows how many of its examples are alive."""

    def __init__(self, length=10**9, make=painted):
        super().__init__()
        self.length, self.make, self.alive, self.most = length, make, weakref.WeakSet(), 0

    def __iter__(self):
        return Generating(self)


class Generating(grain.DatasetIterator):
    def __init__(self, dataset):
        super().__init__()
        self.dataset, self.index = dataset, 0

    def __next__(self):
        dataset = self.dataset
        if self.index == dataset.length:
            raise StopIteration
        dataset.alive.add(example := dataset.make(self.index))
        dataset.most, self.index = max(dataset.most, len(dataset.alive)), self.index + 1
        return example

    def get_state(self):
        return {"index": self.index}

    def set_state(self, state):
        self.index = state["index"]


def boxes_of(batches):
    return [row.tobytes() for raw in batches for row in raw.objects["boxes"][raw.example_mask, :3]]


@pytest.mark.parametrize("remainder", ["pad", "drop"])
@pytest.mark.parametrize("more", [{}, {"sample_1_of_n_examples": 3}, {"num_workers": 1}])
def test_a_stream_gives_the_batches_of_the_same_list(remainder, more):
    options = {"shuffle": False, "num_epochs": 3, "remainder": remainder}
    listed = small_pipeline(**options | more | {"num_workers": 0})
    assert_same(raws(small_pipeline(stream_of(20), **options | more)), raws(listed))


def test_the_devices_get_the_same_batches_in_every_layout():
    augment = [ops.Schedule([ops.RandomHorizontalFlip()], start_position=8)]
    listed = small_pipeline(shuffle=False, augment=augment, num_epochs=1)
    streamed = dataclasses.replace(listed, source=stream_of(20))
    assert_same(take(streamed.to_iter_dataset(), None), take(listed, None))
    assert_same(streamed.batch_at(0), listed.batch_at(0))
    for layout in ({"layout": "pmap"}, {"microbatches": 2}):
        both = [each.iterate(over(2), transform=False, **layout) for each in (streamed, listed)]
        assert_same(*(take(each, None) for each in both))


def test_a_shuffle_buffer_has_its_own_orders_in_every_iterator():
    passes = jdi.shuffle_buffer(examples(16), 5, seed=2)
    expected = [example.boxes.tobytes() for _ in range(3) for example in passes]
    pipeline = small_pipeline(passes, num_epochs=3)
    assert boxes_of(raws(pipeline)) == boxes_of(raws(pipeline)) == expected
    assert passes.next_epoch == 3


def test_the_pipelines_buffer_gives_each_record_once_in_each_epoch():
    pipeline = small_pipeline(stream_of(20), shuffle_buffer_size=4, num_epochs=2)
    first, second = np.reshape(records_of(pipeline), (2, 20)).tolist()
    assert sorted(first) == sorted(second) == list(range(20))
    assert first != second and all(index < place + 4 for place, index in enumerate(first))
    assert records_of(dataclasses.replace(pipeline, seed=1))[:20] != first
    assert records_of(dataclasses.replace(pipeline, shuffle=False))[:20] == sorted(first)


def sources(folder):
    shards = [stream_of(examples(20)[start::3]) for start in range(3)]
    interleaved = grain.experimental.InterleaveIterDataset(shards, cycle_length=2)
    shuffled = jdi.shuffle_buffer(Generated(20), 6, seed=1).filter(
        lambda each: each.image.shape[0] % 5
    )
    return {
        "compressed": jdi.open_source(write_compressed(folder)),
        "shuffled": shuffled,
        "interleaved": interleaved,
        "endless": grain.experimental.RepeatIterDataset(shuffled),
    }


@pytest.mark.parametrize("name", ["compressed", "shuffled", "interleaved", "endless"])
def test_a_run_resumes_from_every_step(name, tmp_path):
    def build(**more):
        return small_pipeline(sources(tmp_path)[name], shuffle_buffer_size=5, num_epochs=2, **more)

    with build(batch_size=3).host_batches(over(1)) as batches:
        states, expected = [json.dumps(batches.get_state())], []
        for raw in itertools.islice(batches, 15):
            expected.append(raw)
            states.append(json.dumps(batches.get_state()))
    resumed = build(batch_size=3, num_threads=1, prefetch=1)
    for step, state in enumerate(states):
        assert_same(raws(resumed, 15 - step, json.loads(state)), expected[step:])
    assert boxes_of(raws(build(batch_size=6), 3, json.loads(states[1]))) == boxes_of(expected[1:7])


def test_the_stored_state_resumes_with_its_batches():
    stored = json.loads((FIXTURES / "v3/states.json").read_text())
    pipeline = small_pipeline(jdi.open_source(FIXTURES / "v3"), shuffle_buffer_size=5)
    assert (state := stored["state"])["stream"] == state_after(pipeline, 3)["stream"]
    assert [raw.record_index.tolist() for raw in raws(pipeline, 3, state)] == stored["next_records"]


def test_the_end_is_found_by_reading_and_a_longer_run_goes_on_from_it():
    pipeline = small_pipeline(stream_of(20), shuffle=False, num_epochs=1)
    with pipeline.host_batches() as batches:
        assert (len(list(batches)), batches.position, batches.epoch) == (3, 20, 1)
        assert next(batches, None) is None
        end = batches.get_state()
        batches.set_state(state_after(pipeline, 2))
        assert next(batches).record_index.tolist() == [16, 17, 18, 19, -1, -1, -1, -1]
    assert not raws(pipeline, None, end)
    assert raws(dataclasses.replace(pipeline, num_epochs=2), 1, end)[0].record_index[0] == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shuffle_buffer_size": 5}, "buffer of 4 with seed 0' and is now"),
        ({"source": stream_of(examples(21)[1:])}, "fingerprint of the data"),
        ({"source": examples(20)}, "the order was 'in sequence"),
        ({"source": Generated(20)}, "does not fit the stream"),
    ],
)
def test_a_state_of_another_stream_is_refused(change, message):
    pipeline = small_pipeline(stream_of(20), shuffle_buffer_size=4)
    with pytest.raises(jdi.StateError, match=message):
        raws(dataclasses.replace(pipeline, **change), 1, state_after(pipeline, 1))
    with pytest.raises(jdi.StateError, match="stream is malformed"):
        raws(pipeline, 1, state_after(pipeline, 1) | {"stream": None})


def test_after_an_error_of_the_stream_the_same_batch_comes():
    failures = [OSError("lost")]

    def flaky(index):
        if index == 90 and failures:
            raise failures.pop()
        return painted(index)

    expected = raws(small_pipeline(Generated(), shuffle_buffer_size=4), 14)
    with small_pipeline(Generated(make=flaky), shuffle_buffer_size=4).host_batches(
        over(1)
    ) as batches:
        found = take(batches, 10)
        with pytest.raises(OSError, match="lost"):
            next(batches)
        assert_same(found + take(batches, 4), expected)


def test_no_more_is_held_than_the_buffer_and_the_batches_under_way():
    stream = Generated()
    pipeline = small_pipeline(jdi.shuffle_buffer(stream, 30, seed=0), batch_size=4, prefetch=1)
    assert len(raws(pipeline, 100)) == 100
    assert 30 <= stream.most <= 30 + 4 * 4
    assert not stream.alive


def test_closing_does_not_wait_for_the_buffer_to_fill(caplog):
    before, stream = set(threading.enumerate()), Generated(make=lambda _: painted(0, (8, 8)))
    with small_pipeline(stream, shuffle_buffer_size=10**8).host_batches() as batches:
        batches.start_prefetch()
        while len(stream.alive) < 100:
            time.sleep(0.01)
    assert set(threading.enumerate()) <= before and "threads behind" not in caplog.text


def test_a_stream_that_gives_its_data_only_once_is_not_repeated_forever():
    stream = Generated(8)
    with small_pipeline(stream, shuffle=False).host_batches() as batches:
        stream.length = 0
        with pytest.raises(jdi.DataError, match="no example in epoch 0"):
            next(batches)
    with pytest.raises(jdi.DataError, match="has no examples"):
        raws(small_pipeline(stream), 1)
    with pytest.raises(jdi.ConfigError, match="returned a int"):
        raws(small_pipeline(stream_of([1, 2])), 1)


def test_bad_examples_are_named_or_skipped_up_to_the_limit():
    def bad_from(first, step):
        return Generated(
            make=lambda n: jdi.Example(b"?") if n in range(first, 999, step) else painted(n)
        )

    with pytest.raises(jdi.DataError, match=r"^example 3 of the stream"):
        raws(small_pipeline(bad_from(3, 10), shuffle=False), 1)
    with small_pipeline(bad_from(3, 10), shuffle=False, on_error="skip").host_batches() as batches:
        take(batches, 25)
        assert batches.counts["skipped_records"] == 20
    with pytest.raises(jdi.DataError, match=r"records are bad, but max_skipped_share is 0.25"):
        raws(small_pipeline(bad_from(100, 1), shuffle=False, on_error="skip"), 50)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("buckets", lambda s: small_pipeline(s, buckets=4)),
        ("cache_mb", lambda s: small_pipeline(s, cache_mb=4)),
        ("sampler", lambda s: small_pipeline(s, sampler=jdi.EpochSampler(20))),
        ("Mosaic", lambda s: small_pipeline(s, augment=[ops.Maybe([ops.Mosaic(size=16)], 0.5)])),
        ("Schedule", lambda s: small_pipeline(s, augment=[ops.Schedule([], stop_epoch=2)])),
        ("stop_epoch", lambda s: small_pipeline(s, resize=ops.MultiScale([FIXED], stop_epoch=1))),
        ("steps_per_epoch", lambda s: small_pipeline(s).steps_per_epoch),
        ("epoch", lambda s: small_pipeline(s).epoch(0)),
        ("batch_at", lambda s: small_pipeline(s).batch_at(1)),
        ("mix", lambda s: jdi.mix([s, examples(2)])),
        ("split", lambda s: jdi.split(s, {"train": 1})),
        ("select", lambda s: jdi.select(s, bool)),
        ("drop_empty", jdi.drop_empty),
        ("repeat_rare", jdi.repeat_rare),
    ],
)
def test_what_needs_random_access_is_refused_by_name(name, use):
    with pytest.raises(jdi.ConfigError, match=f"{name}.* needs random access"):
        use(stream_of(20))


def test_describe_says_that_the_shuffle_is_not_exact():
    source = jdi.shuffle_buffer(jdi.mix([examples(20)], label_map=NAMES), 5, seed=0)
    pipeline = small_pipeline(source, num_epochs=2, augment=[ops.SSDRandomCrop()])
    described = pipeline.describe()
    assert described.shuffled and described.repeated and "not exact" in described.warnings[0]
    assert (described.facts["classes"], described.facts["random_access"]) == (3, False)
    sizes = {stage.name: stage.size for stage in described.stages}
    assert (sizes["shuffle_buffer"], sizes["repeat"], sizes["batch"]) == (20, 40, 5)
    json.dumps(described.to_dict())
    in_order = small_pipeline(Generated(), shuffle=False, num_epochs=1).describe()
    assert (in_order.warnings, in_order.stages[-1].size) == ((), None)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (stream_of(20), "shuffle=True does not shuffle an IterDataset"),
        (grain.MapDataset.source(examples(20)).shuffle(0).to_iter_dataset(), "the same order"),
        (stream_of(20).random_map(lambda each, _: each, seed=0), "Move it to host_ops"),
    ],
)
def test_a_stream_that_does_less_than_it_seems_to_is_reported(source, message, caplog):
    raws(pipeline := small_pipeline(source), 1)
    assert message in caplog.text and message in str(pipeline.describe())


def test_a_shuffle_within_an_interleave_is_refused_unless_it_has_one_order():
    def interleaved(**options):
        shards = [jdi.shuffle_buffer(examples(4), 2, seed=seed, **options) for seed in range(3)]
        return grain.experimental.InterleaveIterDataset(shards, cycle_length=2)

    with pytest.raises(jdi.ConfigError, match="Shuffle after the interleave"):
        small_pipeline(interleaved())
    pipeline = small_pipeline(interleaved(reshuffle_each_iteration=False))
    assert_same(raws(pipeline, 3, state_after(pipeline, 2)), raws(pipeline, 5)[2:])


def test_weights_that_a_stream_loses_are_reported():
    mixed = jdi.mix([examples(4), examples(2)], [1, 9])
    with pytest.warns(UserWarning, match="weights or repeats, which loses those"):
        small_pipeline(jdi.shuffle_buffer(mixed, 4, seed=0))
