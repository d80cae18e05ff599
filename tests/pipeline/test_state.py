"""Guarantee 3: saving and restoring."""

import dataclasses
import json
import shutil

import grain
import jax
import pytest
from helpers import (
    AUGMENT,
    FIXTURES,
    assert_close,
    assert_same,
    examples,
    on_1_and_8_devices,
    over,
    painted,
    record,
    small_pipeline,
    take,
    write_array_record,
    write_tfrecord,
)

import jaxdet_input as jdi
from jaxdet_input import ops

pytestmark = pytest.mark.xdist_group("state")

PIPELINE = small_pipeline(augment=AUGMENT, num_epochs=3)


def state_after(pipeline, steps):
    with pipeline.host_batches() as batches:
        take(batches, steps)
        return json.loads(json.dumps(batches.get_state()))


def resumed(pipeline, state, sharding=None):
    batches = pipeline.iterate(sharding)
    batches.set_state(state)
    return batches


@on_1_and_8_devices
def test_restoring_at_every_step_gives_the_remaining_batches(devices):
    with PIPELINE.iterate(over(devices)) as batches:
        states, expected = [batches.get_state()], []
        for batch in batches:
            expected.append(jax.device_get(batch))
            states.append(json.loads(json.dumps(batches.get_state())))
        assert [state["position"] for state in states] == [0, 8, 16, 24, 32, 40, 48, 56, 60]
        for step, state in enumerate(states):
            assert_same(list(resumed(PIPELINE, state, over(devices))), expected[step:])
            assert_close(list(resumed(PIPELINE, state, over(9 - devices))), expected[step:])
            batches.set_state(state)  # Also in an iterator that has run ahead.
            assert_same(take(batches, 2), expected[step : step + 2])


@on_1_and_8_devices
def test_a_restore_at_a_trillion_does_the_work_of_one_at_zero(devices, monkeypatch):
    from jaxdet_input._src.sampling import order

    class Counting(list):
        def __getitem__(self, index):
            work["reads"] += 1
            return super().__getitem__(index)

    def counting(sampler, positions, record_keys=order.record_keys):
        work["positions"] += len(positions)
        return record_keys(sampler, positions)

    monkeypatch.setattr(order, "record_keys", counting)
    found = []
    for position in (0, 10**12):
        work = {"reads": 0, "positions": 0}
        # The stream ends with this batch, so that no prefetching blurs the count.
        pipeline = small_pipeline(Counting(examples(8)), num_epochs=position // 8 + 1)
        state = pipeline.iterate().get_state() | {"position": position}
        (batch,) = resumed(pipeline, state, over(devices))
        sampler = jdi.EpochSampler(8)
        assert batch.record_index.tolist() == [sampler[position + i].record_key for i in range(8)]
        found.append(work)
    assert found[0] == found[1] == {"reads": 16, "positions": 8}  # The sample, and the batch.


def test_an_endless_stream_resumes_at_a_trillion():
    pipeline = small_pipeline()
    batches = resumed(pipeline, pipeline.iterate().get_state() | {"position": 10**12})
    assert_same(next(batches), pipeline.batch_at(10**12 // 8))
    assert batches.get_state()["position"] == 10**12 + 8


def test_another_batch_size_and_more_epochs_continue_at_the_next_record():
    state = state_after(dataclasses.replace(PIPELINE, num_epochs=1), 3)  # Ends on a padded batch.
    (batch,) = take(resumed(dataclasses.replace(PIPELINE, batch_size=16), state), 1)
    assert batch.record_index.tolist() == [
        jdi.EpochSampler(20)[p].record_key for p in range(20, 36)
    ]
    assert not list(resumed(dataclasses.replace(PIPELINE, num_epochs=1), state_after(PIPELINE, 5)))


def test_an_epochs_iterator_resumes_within_its_epoch_only():
    with PIPELINE.epoch(1) as first, PIPELINE.epoch(1) as second:
        next(first)
        second.set_state(first.get_state())
        assert_same(list(second), list(first))
        with pytest.raises(jdi.StateError, match=r"in epoch 0 .* covers epoch 1"):
            second.set_state(state_after(PIPELINE, 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 5}, "the seed was 0 and is now 5"),
        ({"source": examples(21)}, "number of records was 20 and is now 21"),
        (
            {"source": [*examples(19), painted(99)]},
            "data was '[0-9a-f]{16}' and is now '[0-9a-f]+'",
        ),
        ({"shuffle": False}, "'shuffled with seed 0' and is now 'unshuffled'"),
        ({"sample_1_of_n_examples": 2}, "1 of 2"),
        ({"sampler": grain.samplers.IndexSampler(20), "num_epochs": None}, "is now 'custom"),
    ],
)
def test_a_foreign_state_is_refused_and_changes_nothing(change, message):
    with dataclasses.replace(PIPELINE, **change).host_batches() as batches:
        next(batches)
        with pytest.raises(jdi.StateError, match=message):
            batches.set_state(state_after(PIPELINE, 2))
        assert batches.get_state()["position"] == 8


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: json.dumps(state), "Expected the dict"),
        (lambda state: {"next_index": 3}, "Expected the dict"),
        (lambda state: state | {"version": 99}, "version 99"),
        (lambda state: {"version": 1, "position": 8}, "lacks num_records"),
        (lambda state: state | {"position": -8}, "position must be"),
        (lambda state: state | {"position": 1.5}, "position must be"),
    ],
)
def test_a_damaged_state_is_refused(damage, message):
    with pytest.raises(jdi.StateError, match=message):
        resumed(PIPELINE, damage(state_after(PIPELINE, 1)))


def test_a_changed_recipe_warns_and_an_equal_one_does_not():
    def pipeline(probability):
        return small_pipeline(
            augment=[ops.RandomHorizontalFlip(probability)], normalize=lambda x: x
        )

    state = state_after(pipeline(0.5), 1)
    resumed(dataclasses.replace(pipeline(0.5), num_threads=3, on_error="skip"), state)
    with pytest.warns(UserWarning, match="recipe has changed"):
        assert resumed(pipeline(0.6), state).get_state()["position"] == 8
    with pytest.warns(UserWarning, match="recipe has changed"):
        resumed(dataclasses.replace(pipeline(0.5), normalize=lambda x: x / 255), state)


def test_a_grain_sampler_resumes_with_more_epochs_but_not_another_seed():
    def pipeline(seed, epochs):
        sampler = grain.samplers.IndexSampler(20, shuffle=True, seed=seed, num_epochs=epochs)
        return small_pipeline(sampler=sampler)

    state = state_after(pipeline(1, 1), 1)
    assert len(list(resumed(pipeline(1, 2), state))) == 4
    with pytest.raises(jdi.StateError, match="order"):
        resumed(pipeline(2, 1), state)


@pytest.mark.parametrize("write", [write_tfrecord, write_array_record])
def test_files_may_move_but_not_change(write, tmp_path):
    records = [record(index) for index in range(250)]
    state = state_after(small_pipeline(jdi.open_source(write(tmp_path / "a", records))), 1)
    assert tmp_path.name not in json.dumps(state)
    moved = shutil.copy(tmp_path / "a", tmp_path / "b")
    assert resumed(small_pipeline(jdi.open_source(moved)), state).get_state() == state
    records[141] = record(141, source_id=[b"image-114"])
    with pytest.raises(jdi.StateError, match="fingerprint of the data"):
        resumed(small_pipeline(jdi.open_source(write(tmp_path / "c", records))), state)


def test_the_version_1_fixtures_resume_with_the_same_batch():
    """A YAML config, records in both containers, and states saved with them."""
    saved = json.loads((FIXTURES / "v1/states.json").read_text())
    for name, case in saved.items():
        pipeline = jdi.Pipeline.from_config(
            FIXTURES / "v1/config.yaml", input=FIXTURES / "v1" / name
        )
        (batch,) = take(resumed(pipeline, case["state"]), 1)
        assert batch.record_index.tolist() == case["record_index"]
        assert batch.key.tolist() == case["key"]
        assert batch.boxes.ravel().tolist() == pytest.approx(case["boxes"], abs=1e-5)
