"""Fails when JAX, Grain or `datasets` changes a private part that the library uses."""

import json
import threading

import datasets
import grain
import jax
import numpy as np
import pytest
from helpers import python

import jaxdet_input as jdi
from jaxdet_input._src.core import internals
from jaxdet_input._src.io.threads import ThreadPool

NUMBERS = grain.MapDataset.range(8)


def test_one_host_alone_has_no_store():
    assert internals.key_value_store() == (None, 0, 1)


def test_the_store_of_jax_distributed_holds_bytes():
    script = """
import jax, portpicker
from jaxdet_input._src.core.internals import key_value_store
address = f"127.0.0.1:{portpicker.pick_unused_port()}"
jax.distributed.initialize(
    address, 1, 0, cluster_detection_method="deactivate", coordinator_bind_address=address
)
store, *place = key_value_store()
store.key_value_set_bytes("key", b"value")
print(store.blocking_key_value_get_bytes("key", 1000), place)
"""
    assert python("-c", script).stdout.strip() == "b'value' [0, 1]"


def test_dead_code_goes_with_its_arguments_and_its_prints(capsys):
    def double(used, unused):
        jax.debug.print("{}", unused + 1)
        return 2 * used

    pruned, is_kept = internals.without_dead_code(jax.make_jaxpr(double)(3, 4))
    assert is_kept == [True, False]
    assert jax.extend.core.jaxpr_as_fun(pruned)(3) == [6]
    jax.effects_barrier()
    assert not capsys.readouterr().out


def test_an_iterator_runs_on_the_threads_that_it_is_given():
    names = NUMBERS.map(lambda _: threading.current_thread().name)
    iterator = iter(names.to_iter_dataset(grain.ReadOptions(2, 2)))
    with ThreadPool(2, "ours") as pool:
        internals.use_executor(iterator, pool)
        assert list(iterator) == ["jaxdet-input-ours"] * 8


def test_a_closed_iterator_is_known_to_be():
    iterator = iter(NUMBERS.to_iter_dataset())
    internals.check_open(iterator)
    iterator.close()
    with pytest.raises(ValueError, match="closed"):
        internals.check_open(iterator)


def test_a_sampler_and_a_loader_show_their_arguments():
    shards, batch = grain.sharding.ShardOptions(1, 2), grain.transforms.Batch(2)
    sampler = grain.samplers.IndexSampler(8, shards, shuffle=True, num_epochs=3, seed=5)
    assert internals.sampler_facts(sampler) == (8, shards, True, 5, 3)
    source = list(range(8))
    loader = grain.DataLoader(data_source=source, sampler=sampler, operations=[batch])
    assert internals.loader_parts(loader) == [source, sampler, shards, [batch]]


def test_a_loader_needs_no_shard_options_for_our_sampler():
    sampler = jdi.EpochSampler(4, shuffle=False, num_epochs=1)
    assert list(grain.DataLoader(data_source=[5, 6, 7, 8], sampler=sampler)) == [5, 6, 7, 8]


def test_a_dataset_shows_its_call_and_its_content():
    assert internals.dataset_call(NUMBERS.shuffle(seed=3)) == ("shuffle", {"seed": 3})
    source = [1, 2]
    assert internals.dataset_content(grain.MapDataset.source(source)) is source
    inner = [NUMBERS, NUMBERS]
    assert (
        internals.dataset_content(grain.experimental.InterleaveIterDataset(inner, cycle_length=2))
        == inner
    )


def test_the_element_spec_passes_through_a_shuffle_buffer():
    spec = grain.experimental.get_element_spec(jdi.shuffle_buffer(NUMBERS, 2, seed=0))
    assert spec == grain.experimental.get_element_spec(NUMBERS)
    assert np.dtype(spec.dtype).kind == "i"


def test_a_used_up_interleave_rewinds_to_the_same_states():
    iterator = iter(
        grain.experimental.InterleaveIterDataset([NUMBERS[:1], NUMBERS[1:]], cycle_length=2)
    )
    start = json.dumps(iterator.get_state())
    first = [(number, json.dumps(iterator.get_state())) for number in iterator]
    internals.rewind(iterator, json.loads(start))
    for number, state in first:
        assert next(iterator) == number
        assert json.loads(state)["exhausted"] == iterator.get_state()["exhausted"]


def test_a_new_pass_of_grains_repeat_is_told_from_a_restore():
    once = jdi.shuffle_buffer(NUMBERS, 8, seed=0)
    twice = list(grain.experimental.RepeatIterDataset(once, 2))
    assert sorted(twice[:8]) == sorted(twice[8:])
    assert twice[:8] != twice[8:]
    assert internals.repeat_step() is None


def test_a_dataset_shows_what_it_reads_and_what_it_calls():
    assert internals.dataset_input(NUMBERS[2:], 1) == (NUMBERS, 3)
    assert internals.dataset_input(NUMBERS, 1) is None
    shuffled = NUMBERS.shuffle(seed=1)
    assert NUMBERS[internals.dataset_input(shuffled, 11)[1]] == shuffled[11]
    for dataset in (
        NUMBERS.map(str),
        NUMBERS.map_with_index(pow),
        NUMBERS.filter(lambda number: number > 5),
        NUMBERS.random_map(lambda number, rng: number + rng.random(), seed=2),
    ):
        assert internals.dataset_kind(dataset) in internals.FUNCTION_KINDS
        assert [internals.dataset_result(dataset, n, n) for n in (3, 7)] == [dataset[3], dataset[7]]
    stream = NUMBERS.to_iter_dataset().random_map(lambda _, rng: rng.random(), seed=2)
    assert internals.dataset_result(stream, 3, 3) == list(stream)[3]


def test_a_dataset_tells_its_selection_and_its_version():
    whole = datasets.Dataset.from_dict({"n": range(5)})
    part = whole.shuffle(seed=0).select([3, 0])
    assert internals.selection_of(whole) is None
    assert internals.selection_of(part).tolist() == part.to_dict()["n"]
    assert internals.version_of(whole) != internals.version_of(part)
