import collections
import itertools
import pickle
import sys

import grain
import numpy as np
import pytest
from scipy import stats

import jaxdet_input as jdi
from jaxdet_input._src.sampling.hashing import example_keys
from jaxdet_input._src.sampling.sampler import record_keys


def epochs_of(size, epochs, first=0, seed=0):
    positions = np.arange(first * size, (first + epochs) * size)
    return record_keys(jdi.EpochSampler(size, seed=seed), positions).reshape(epochs, size)


@pytest.mark.parametrize("size", [1, 2, 3, 7, 64, 1000, 65_537, 262_145])
def test_each_epoch_is_a_permutation(size):
    for order in [*epochs_of(size, 2), *epochs_of(size, 1, first=10**12 // size)]:
        np.testing.assert_array_equal(np.sort(order), np.arange(size))


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_all_orders_are_equally_likely_across_epochs(size):
    counts = collections.Counter(map(tuple, epochs_of(size, 24_000).tolist()))
    orders = itertools.permutations(range(size))
    assert stats.chisquare([counts[order] for order in orders]).pvalue > 1e-3


def test_all_orders_are_equally_likely_across_seeds():
    counts = collections.Counter(tuple(epochs_of(4, 1, seed=seed)[0]) for seed in range(1200))
    assert len(counts) == 24
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3


def test_neighbours_epochs_and_seeds_are_unrelated():
    size = 118_287
    first, second = epochs_of(size, 2)
    (next_seed,) = epochs_of(size, 1, seed=1)
    pairs = [
        (first[:-1], first[1:]),
        (first, np.arange(size)),
        (first, second),
        (second, next_seed),
    ]
    for a, b in pairs:
        assert abs(np.corrcoef(a, b)[0, 1]) < 4 / np.sqrt(size)


def test_a_huge_dataset_needs_no_memory():
    sampler = jdi.EpochSampler(10**15)
    keys = [sampler[position].record_key for position in range(10**18, 10**18 + 1000)]
    assert len(set(keys)) == 1000
    assert stats.kstest(np.array(keys) / 10**15, "uniform").pvalue > 1e-3


def test_the_order_and_the_keys_are_pinned():
    # Saved states mean these values. If this fails, resumed runs would change their data.
    assert epochs_of(10, 2).tolist() == [
        [5, 0, 3, 7, 8, 6, 1, 2, 9, 4],
        [1, 0, 2, 8, 6, 7, 3, 5, 9, 4],
    ]
    assert [jdi.EpochSampler(118_287, seed=7)[p].record_key for p in (0, 1, 10**12)] == [
        5493,
        8360,
        18559,
    ]
    assert example_keys(7, np.array([0, 10**12])).tolist() == [
        [3310765695, 3175160192],
        [2587246226, 3551100298],
    ]


def test_keys_differ_beyond_32_bits():
    keys = example_keys(0, np.array([5, 5 + 2**31, 5 + 2**32, 5 + 2**40]))
    assert len({tuple(key) for key in keys.tolist()}) == 4


def test_length_and_bounds():
    finite = jdi.EpochSampler(5, shuffle=False, num_epochs=2)
    assert [metadata.record_key for metadata in finite] == [0, 1, 2, 3, 4] * 2
    assert (len(finite), len(jdi.EpochSampler(5))) == (10, sys.maxsize)
    assert pickle.loads(pickle.dumps(finite)) == finite
    with pytest.raises(IndexError):
        finite[-1]


@pytest.mark.parametrize("arguments", [{"num_records": 0}, {"num_epochs": 0}, {"seed": None}])
def test_bad_arguments_are_named(arguments):
    with pytest.raises(jdi.ConfigError, match=next(iter(arguments))):
        jdi.EpochSampler(**{"num_records": 3} | arguments)


def test_it_drives_and_resumes_a_stock_data_loader():
    class AddNoise(grain.transforms.RandomMap):
        def random_map(self, element, rng):
            return element + rng.random()

    def loader():
        return iter(
            grain.DataLoader(
                data_source=grain.sources.RangeDataSource(0, 9, 1),
                sampler=jdi.EpochSampler(9, seed=3, num_epochs=2),
                operations=[AddNoise()],
            )
        )

    values = list(loader())
    assert [int(value) for value in values] == epochs_of(9, 2, seed=3).ravel().tolist()
    assert len({value % 1 for value in values}) == 18
    first, second = loader(), loader()
    next(first)
    second.set_state(first.get_state())
    assert list(second) == values[1:]
