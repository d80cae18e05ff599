"""A pipeline's batches within Grain."""

import itertools
import pickle
import threading

import grain
import jax
import orbax.checkpoint as ocp
import pytest
from bucketing import bucketed
from helpers import assert_same, over, small_pipeline, take

import jaxdet_input as jdi
from jaxdet_input._src.pipeline.agreement import warning_off_thread

pytestmark = pytest.mark.xdist_group("iter_dataset")

Prefetch = grain.experimental.ThreadPrefetchIterDataset


@pytest.fixture(scope="module")
def pipeline():
    return small_pipeline(num_epochs=2)


@pytest.fixture(scope="module")
def expected(pipeline):
    return take(pipeline.iterate(), None)


def further(pipeline):
    numbered = pipeline.to_iter_dataset().map_with_index(lambda step, batch: (step, batch))
    return Prefetch(numbered, prefetch_buffer_size=2)


def test_the_dataset_yields_what_iterate_does(pipeline, expected):
    dataset = pipeline.to_iter_dataset()
    assert isinstance(dataset, grain.IterDataset)
    assert_same([take(dataset, None), take(dataset, None)], [expected] * 2)
    assert_same(take(further(pipeline), None), list(enumerate(expected)))
    twice = grain.experimental.RepeatIterDataset(dataset, 2)
    assert_same(take(twice, None), expected * 2)
    for options in ({"layout": "pmap"}, {"microbatches": 2}):
        found = take(pipeline.to_iter_dataset(over(2), transform=False, **options), 1)
        assert_same(found, take(pipeline.iterate(over(2), transform=False, **options), 1))


def test_it_passes_grains_own_check_of_checkpoints(pipeline):
    indices = further(pipeline).map(lambda pair: (pair[0], pair[1].record_index.tolist()))
    grain.experimental.assert_equal_output_after_checkpoint(indices)
    assert len(list(indices)) == 5


@pytest.mark.parametrize(
    ("save", "restore"),
    [
        (grain.checkpoint.CheckpointSave, grain.checkpoint.CheckpointRestore),
        (jdi.checkpoint.IteratorSave, jdi.checkpoint.IteratorRestore),
    ],
)
def test_orbax_keeps_the_state_of_the_last_stage(save, restore, pipeline, expected, tmp_path):
    first, second = iter(further(pipeline)), iter(further(pipeline))
    take(first, 2)
    with ocp.CheckpointManager(tmp_path) as manager:
        manager.save(2, args=ocp.args.Composite(data=save(first)))
        manager.wait_until_finished()
        manager.restore(2, args=ocp.args.Composite(data=restore(second)))
    first.close()
    assert_same(take(second, None), list(enumerate(expected))[2:])


def test_closing_the_last_stage_ends_every_thread():
    before = set(threading.enumerate())
    batches = iter(
        Prefetch(small_pipeline().to_iter_dataset(transform=False), prefetch_buffer_size=1)
    )
    next(batches)
    batches.close()
    assert set(threading.enumerate()) <= before


def test_the_mesh_is_the_one_that_was_set_when_the_dataset_was_made(pipeline):
    with jax.set_mesh(over(2).mesh):
        dataset = pipeline.to_iter_dataset(transform=False)
    (raw,) = itertools.islice(Prefetch(dataset, prefetch_buffer_size=1), 1)
    assert len(raw.image.devices()) == 2


def test_grain_knows_the_shapes_and_describe_the_stages(pipeline):
    assert grain.experimental.get_element_spec(pipeline.to_iter_dataset()) == pipeline.specs()[0]
    with pytest.raises(jdi.ConfigError, match="several shapes"):
        grain.experimental.get_element_spec(bucketed().to_iter_dataset(transform=False))
    described = jdi.describe(further(pipeline))
    assert (described.shuffled, described.repeated, described.batch_size) == (True, True, 8)
    names = [stage.name for stage in described.stages]
    assert (names[0], *names[-3:]) == ("source", "targets", "map_with_index", "thread_prefetch")


def test_what_cannot_work_is_refused_at_once(pipeline):
    with pytest.raises(jdi.ConfigError, match=r"Pass pipeline\.to_iter_dataset"):
        Prefetch(small_pipeline(), prefetch_buffer_size=2)
    with pytest.raises(jdi.ConfigError, match="does not divide"):
        pipeline.to_iter_dataset(over(3))
    with pytest.raises(jdi.ConfigError, match="num_workers"):
        pickle.dumps(pipeline.to_iter_dataset())
    for workers in (1, 2):
        with pytest.raises(jdi.ConfigError, match="num_workers"):
            next(
                iter(pipeline.to_iter_dataset().mp_prefetch(grain.MultiprocessingOptions(workers)))
            )


def test_a_program_that_a_pod_launches_from_another_thread_is_logged_once(caplog):
    assert warning_off_thread(abs, threading.get_ident())(-1) == 1
    assert not caplog.messages
    assert list(map(warning_off_thread(abs, 1), [-1, -2])) == [1, 2]
    assert ["transform=False" in message for message in caplog.messages] == [True]
