"""The arithmetic of rotated boxes."""

import numpy as np
import pytest
from kinds import corners_of, depth_in
from scipy.optimize import minimize

import jaxdet_input as jdi
from jaxdet_input._src.core import rotated

RNG = np.random.default_rng(0)
BOXES = RNG.uniform((0, 0, 40, 2, -1.57), (100, 100, 90, 39, 1.57), (40, 5)).astype(np.float32)
CORNERS = np.float32([corners_of(*box) for box in BOXES])


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [1, 2, 3, 0], [3, 2, 1, 0], [2, 1, 0, 3]])
def test_a_rectangle_comes_back_from_its_corners_in_any_order_around_it(order):
    np.testing.assert_allclose(rotated.corners_of(BOXES), CORNERS, atol=1e-4)
    np.testing.assert_allclose(rotated.nearest_rectangles(CORNERS[:, order]), BOXES, atol=1e-4)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((2, 6, 0), (6, 2, -np.pi / 2)),
        ((6, 2, np.pi / 2), (6, 2, -np.pi / 2)),
        ((6, 2, np.pi), (6, 2, 0)),
        ((4, 4, np.pi / 2), (4, 4, 0)),
        ((4, 4, 1), (4, 4, 1 - np.pi / 2)),
        ((0, 0, 0), (0, 0, 0)),
    ],
)
def test_each_rectangle_has_one_spelling(given, expected):
    found = rotated.nearest_rectangles(np.float32(corners_of(9, 7, *given))).tolist()
    np.testing.assert_allclose(found, (9, 7, *expected), atol=1e-5)
    assert -np.pi / 2 <= found[4] < np.pi / 2


def test_no_rectangle_is_nearer_to_a_parallelogram():
    for box, corners in zip(BOXES[:8], CORNERS * np.float32([0.6, 1.7]), strict=False):
        best = minimize(lambda x, c=corners: ((corners_of(*x) - c) ** 2).sum(), box.astype(float))
        ours = corners_of(*rotated.nearest_rectangles(corners).tolist())
        distance = min(((np.roll(ours, k, 0) - corners) ** 2).sum() for k in range(4))
        assert distance <= best.fun * 1.001 + 1e-3


def test_the_area_in_a_window_is_that_of_its_pixels():
    windows = np.sort(RNG.integers(0, 100, (40, 2, 2)), 1).reshape(-1, 4)
    found = rotated.area_within(CORNERS, np.float32(windows))
    fine = [(depth_in(box * [8, 8, 8, 8, 1], (800, 800)) > 0) for box in BOXES]
    pixels = [
        each[y0:y1, x0:x1].sum() / 64
        for each, (y0, x0, y1, x1) in zip(fine, 8 * windows, strict=True)
    ]
    assert 10 < np.count_nonzero(pixels) < 40
    np.testing.assert_allclose(found, pixels, atol=1.5)
    upright = np.float32([corners_of(5, 5, 6, 4, 0)])
    assert rotated.area_within(upright, np.float32([[0, 4, 6, 20]])).tolist() == [12]


def test_an_example_takes_its_boxes_from_its_rotated_ones():
    diamond = [[0.5, 0.125], [0.25, 0.5], [0.5, 0.875], [0.75, 0.5]]
    example = jdi.Example(b"", labels=[0], rotated_boxes=[diamond])
    assert example.boxes.tolist() == [[0.25, 0.125, 0.75, 0.875]]
    with pytest.raises(jdi.DataError, match=r"rotated_boxes has shape \[1, 5\].*\[1, 4, 2\]"):
        jdi.Example(b"", labels=[0], rotated_boxes=[[1, 2, 3, 4, 5]])
