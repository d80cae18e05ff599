"""The promise itself, on seeded random cases: a resumed run equals an unbroken one.

Set JAXDET_INPUT_DAMAGE=20 for twenty times as many cases.
"""

import collections
import dataclasses
import json
import os
import random
from unittest import mock

import jax
import numpy as np
import pytest
from bucketing import bucketed
from helpers import AUGMENT, assert_close, assert_same, over, small_pipeline, take

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.host import placement

MORE = int(os.environ.get("JAXDET_INPUT_DAMAGE", 1))
STEPS = 7


@dataclasses.dataclass
class Numbered:
    """Any number of records that show their index. One in 13 is bad if `has_faults`."""

    size: int
    has_faults: bool = False

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if self.has_faults and index % 13 == 5:
            raise jdi.DataError("worn")
        pixels = np.full((4 + index % 5, 6, 3), index % 256, np.uint8)
        return jdi.Example(pixels, [[0, 0, 1, 1]] * (index % 3), [index % 7] * (index % 3))


def on_a_pod(rng, pipeline, state, steps):
    """Runs each host of a random pod in turn. Returns the global batches, and the one state."""
    size = pipeline.batch_size
    hosts = rng.choice([n for n in (1, 2, 3, 4) if size % n == 0])
    devices = rng.choice([n for n in (1, 2, 4) if size // hosts % n == 0])
    rows, shares, states = size // hosts // devices, [], []
    for host in range(hosts):
        starts = {device: (host * devices + device) * rows for device in range(devices)}
        with (
            mock.patch.object(placement, "_first_rows", return_value=starts),
            mock.patch.object(placement, "_count_parts", return_value=hosts * devices),
            pipeline.host_batches() as batches,
        ):
            batches.set_state(state or batches.get_state())
            shares.append(take(batches, steps))
            states.append(json.loads(json.dumps(batches.get_state())))
    assert states == states[:1] * hosts
    joined = [
        jax.tree.map(lambda *x: np.concatenate(x), *each) for each in zip(*shares, strict=True)
    ]
    return joined, states[0]


def with_other_loading(rng, pipeline, **changes):
    choices = {"num_threads": [1, 3], "prefetch": [1, 3], "num_readers": [0, 2], "cache_mb": [0, 1]}
    return dataclasses.replace(
        pipeline, **{k: rng.choice(v) for k, v in choices.items()}, **changes
    )


def random_pipeline(rng):
    sizes = [rng.randint(1, 12), rng.randint(1, 90), 65_537, 2**31 - 1]
    source = Numbered(rng.choices(sizes, [3, 5, 1, 1])[0], has_faults=rng.random() < 0.3)
    shuffle = rng.random() < 0.8
    if source.size < 100 and rng.random() < 0.3:
        weights = [rng.randint(1, 5), rng.randint(1, 5)] if shuffle else None
        source = jdi.mix([source, Numbered(rng.randint(1, 20))], weights)
    return small_pipeline(
        source,
        batch_size=rng.choice([1, 2, 3, 4, 6, 8, 12, 24]),
        seed=rng.randrange(2**31),
        shuffle=shuffle,
        num_epochs=rng.choice([None, None, 1, 3]),
        remainder=rng.choice(["pad", "drop"]),
        sample_1_of_n_examples=rng.choice([1, 1, 1, 3]),
        augment=rng.choice([[], [], [ops.MixUp()], [ops.Schedule(ops.Mosaic(8), stop_position=9)]]),
        on_error="skip",
        max_skipped_share=1,
        max_boxes=8,
        canvas=(8, 8),
    )


def rows_of(raws):
    """What each position holds, whatever batch it came in."""
    return [
        (int(raw.record_index[row]), raw.key[row].tolist(), raw.image[row].tobytes())
        for raw in raws
        for row in np.flatnonzero(raw.record_index >= 0)
    ]


@pytest.mark.filterwarnings("ignore:There is no batch")
@pytest.mark.parametrize("seed", range(40 * MORE))
def test_a_run_that_stops_anywhere_and_resumes_on_any_pod(seed):
    rng = random.Random(seed)
    pipeline = random_pipeline(rng)
    with pipeline.host_batches(over(1)) as batches:
        if pipeline.num_epochs is None and rng.random() < 0.3:
            batches.set_state(batches.get_state() | {"position": rng.randrange(10**12)})
        start, unbroken, end = batches.get_state(), take(batches, STEPS), batches.get_state()

    stops, state, pieces = sorted(rng.choices(range(STEPS + 1), k=2)), start, []
    for steps in np.diff([0, *stops, STEPS]).tolist():
        piece, state = on_a_pod(rng, with_other_loading(rng, pipeline), state, steps)
        pieces += piece
    assert len(pieces) == len(unbroken) and state == end
    assert_same(pieces, unbroken)

    first, state = on_a_pod(rng, pipeline, start, stops[0])
    resized = with_other_loading(rng, pipeline, batch_size=rng.choice([2, 5, 12]), remainder="pad")
    found, expected = rows_of(first + on_a_pod(rng, resized, state, 4)[0]), rows_of(unbroken)
    assert found[: len(expected)] == expected[: len(found)]


@pytest.mark.parametrize("seed", range(10 * MORE))
def test_each_epoch_has_each_record_once_however_often_it_is_interrupted(seed):
    rng = random.Random(seed)
    size, state, seen = rng.randint(1, 50), None, []
    pipeline = small_pipeline(Numbered(size), seed=seed, num_epochs=2, canvas=(8, 8))
    while not state or state["position"] < 2 * size:
        changed = with_other_loading(rng, pipeline, batch_size=rng.choice([3, 4, 8, 12]))
        piece, state = on_a_pod(rng, changed, state, rng.randint(1, 4))
        seen += [index for index, *_ in rows_of(piece)]
    for epoch in (seen[:size], seen[size:]):
        assert collections.Counter(epoch) == collections.Counter(range(size))


def test_with_buckets_inside_and_between_windows():
    pipeline, steps = bucketed(num_epochs=2), 16
    with pipeline.host_batches(over(1)) as batches:
        unbroken = take(batches, steps)
    for seed in range(4 * MORE):
        rng = random.Random(seed)
        first, state = on_a_pod(rng, pipeline, None, stop := rng.randint(0, steps))
        assert_same(first + on_a_pod(rng, pipeline, state, steps - stop)[0], unbroken)


def test_augmented_batches_on_other_devices():
    pipeline = small_pipeline(augment=AUGMENT, num_epochs=3)
    unbroken = take(pipeline.iterate(over(8)), None)
    for seed in range(4 * MORE):
        rng = random.Random(seed)
        _, state = on_a_pod(rng, pipeline, None, stop := rng.randrange(len(unbroken)))
        with pipeline.iterate(over(rng.choice([1, 8]))) as batches:
            batches.set_state(state)
            assert_close(take(batches, None), unbroken[stop:])
