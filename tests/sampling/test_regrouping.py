"""The choice of shapes, and the regrouping of a window."""

import itertools

import numpy as np
import pytest

from jaxdet_input._src.sampling.buckets import Windows, choose_shapes, holds, regroup

KEY = np.array([1], np.uint64)


def pixels(shapes, sizes):
    return np.where(holds(shapes, sizes), shapes.prod(1), np.inf).min(1).sum()


def test_the_chosen_shapes_are_nearly_the_best():
    sizes = np.random.default_rng(0).integers(1, 49, (300, 2))
    grid = list(itertools.product(range(8, 49, 8), repeat=2))
    trios = itertools.combinations(grid, 3)
    best = min(pixels(np.array([*trio, (48, 48)]), sizes) for trio in trios)
    assert pixels(choose_shapes(sizes, 4, 8, (48, 48)), sizes) <= 1.02 * best


def test_no_shape_is_chosen_that_saves_nothing_or_exceeds_the_largest():
    assert choose_shapes(np.array([[9, 43]]), 8, 8, (45, 45)).tolist() == [[16, 45], [45, 45]]
    assert choose_shapes(np.array([[45, 45]]), 8, 8, (45, 45)).tolist() == [[45, 45]]


def test_any_side_may_be_a_shapes():
    sizes = np.random.default_rng(0).integers(1, 2000, (8192, 2))
    shapes = choose_shapes(sizes, 8, 1, (2000, 2000))
    assert (len(shapes), pixels(shapes, sizes) < 0.55 * 8192 * 2000**2) == (8, True)


@pytest.mark.parametrize("rows", [1, 7, 8, 100, 256])
def test_regrouping_is_a_permutation_into_the_smallest_shapes(rows):
    sizes = np.random.default_rng(rows).integers(1, 49, (rows, 2))
    fits = holds(choose_shapes(sizes, 5, 8, (48, 48)), sizes)
    batches, shapes = regroup(fits, 8, KEY)
    assert sorted(np.concatenate(batches)) == list(range(rows))
    assert all(len(batch) == 8 for batch in batches[:-1])
    assert shapes == [fits[batch].all(0).tolist().index(True) for batch in batches]


def test_the_rows_that_move_up_are_those_that_need_not_move_far():
    shapes = np.array([[2, 2], [1, 5], [9, 9]])
    sizes = np.array([[2, 2], [1, 1], [2, 2], [1, 5]])
    batches, chosen = regroup(holds(shapes, sizes), 2, KEY)
    assert dict(zip(chosen, map(list, batches), strict=True)) == {0: [0, 2], 1: [1, 3]}


def test_the_last_window_ends_with_the_stream():
    assert Windows(3, 50, 4, 5, drop_remainder=False).around(44) == range(43, 50)
    assert Windows(3, 50, 4, 5, drop_remainder=True).around(44) == range(43, 47)
