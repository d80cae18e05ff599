"""Ops against what real torchvision and OpenCV gave, in `torchvision_reference/`."""

import dataclasses

import jax
import numpy as np
import pytest
from helpers import ROOT
from scenes import pixels_of, scene_with
from scipy import ndimage
from torchvision_reference import inputs

from jaxdet_input import ops
from jaxdet_input._src.ops.photometric import shift_hsv

FIGURES = dict(np.load(ROOT / "tests/torchvision_reference/figures.npz"))
DRAWS = 4000
# A Kolmogorov-Smirnov distance. Of 171 pairs of equal distributions, one passes it 1 time in 700.
LIMIT = 0.06
# Each op, and an argument that must be found wrong.
CASES = {
    "iou_crop": (ops.RandomIoUCrop(), {"max_aspect_ratio": 1.5}),
    "strict_iou_crop": (
        ops.RandomIoUCrop(thresholds=(0.3, 0.7), attempts=10),
        {"attempts": 100},
    ),
    "zoom_out": (ops.RandomZoomOut(), {"max_ratio": 3.4}),
    "shortest_size": (ops.RandomShortestSize((30, 45, 75, 120), 120), {"max_size": None}),
    "size_crop": (ops.RandomSizeCrop(30, 70), {"max_size": 65}),
    "affine": (
        ops.RandomAffine(30, 0.5, 1.5, max_shear_x=25, max_shear_y=10, max_translation=0.2),
        {"max_rotation": 15},
    ),
    "photometric": (
        ops.RandomPhotometricDistort(),
        {"max_hue": 0.1},
    ),
}


def on_ramps():
    return scene_with(inputs.ramps(), inputs.BOXES / np.tile(inputs.SIZE, 2))


def sample(op):
    """In the layout and the unit of the reference."""
    is_colour = isinstance(op, ops.ColorOp)
    scene = scene_with(inputs.SWATCHES) if is_colour else on_ramps()

    def draw(key):
        after = op.apply(key, scene)
        return after._picture.canvas if is_colour else (after.size, after.boxes, after.valid)

    found = jax.device_get(jax.lax.map(draw, jax.random.split(jax.random.key(0), DRAWS)))
    if not is_colour:
        size, boxes, valid = found
        boxes = (boxes * valid[..., None])[:, :3] * np.tile(size, 2)[:, None]
        found = np.column_stack([size, boxes.reshape(DRAWS, -1)])
    return np.round(8 * found.reshape(DRAWS, -1)).astype(int).T


def distance(op, name):
    """The largest over all figures and their differences, which tell how they vary together."""

    def with_differences(figures):
        first, second = np.triu_indices(len(figures), 1)
        return np.concatenate([figures, figures[first] - figures[second]])

    def cumulative(values):
        return np.bincount(values + 4096, minlength=8192).cumsum() / len(values)

    pairs = zip(with_differences(sample(op)), with_differences(FIGURES[name]), strict=True)
    return max(np.abs(cumulative(found) - cumulative(expected)).max() for found, expected in pairs)


@pytest.mark.parametrize("name", CASES)
def test_the_distribution_is_torchvisions(name):
    op, wrong = CASES[name]
    right, off = distance(op, name), distance(dataclasses.replace(op, **wrong), name)
    assert right < LIMIT < off


def affine_at(index, style, output=inputs.SIZE):
    op = ops.RandomAffine(30, 0.5, 1.5, 20, 20, 0.2, style=style)
    low, high = np.array([[-30, -20, -20, -0.2, -0.2, 0.5], [30, 20, 20, 0.2, 0.2, 1.5]])
    draws = (inputs.AFFINE_DRAWS[index] - low) / (high - low)
    matrix = jax.jit(op._matrix)(*map(np.float32, (draws, inputs.SIZE, output)))
    return np.asarray(matrix), jax.jit(ops.Scene.warp, static_argnums=2)(on_ramps(), matrix, output)


def difference_inside(scene, expected):
    """Off the edge, which each library blends with the fill in its own way."""
    inside = ndimage.binary_erosion(expected[..., 2] == 200, iterations=2)
    assert inside.sum() > 500
    return np.abs(pixels_of(scene) - expected)[inside].max()


@pytest.mark.parametrize("index", range(len(inputs.AFFINE_DRAWS)))
def test_a_given_affine_map_is_torchvisions(index):
    _, scene = affine_at(index, "TORCHVISION")
    boxes = np.asarray(scene.boxes)[:3] * np.tile(inputs.SIZE, 2)
    np.testing.assert_allclose(boxes, FIGURES["affine_boxes"][index], atol=1e-3)
    assert difference_inside(scene, FIGURES["affine_pixels"][index]) < 0.51
    assert difference_inside(affine_at(index, "YOLOX")[1], FIGURES["affine_pixels"][index]) > 20


@pytest.mark.parametrize("index", range(len(inputs.AFFINE_DRAWS)))
def test_a_given_yolox_map_is_opencvs(index):
    matrix, scene = affine_at(index, "YOLOX", inputs.YOLOX_OUTPUT)
    np.testing.assert_allclose(matrix[::-1, [1, 0, 2]], FIGURES["yolox_matrices"][index], atol=1e-5)
    # YOLOX turns boxes about the first pixel's corner and pixels about its centre. Here both use
    # the corner, which is less than a pixel, or 4 levels, apart.
    assert difference_inside(scene, FIGURES["yolox_pixels"][index]) < 4


def test_a_given_hsv_shift_is_opencvs():
    def errors(shifts, expected):
        found = jax.jit(shift_hsv)(np.float32(inputs.colours()), np.float32(shifts))
        return np.abs(np.asarray(found) - expected)

    for shifts, expected in zip(inputs.HSV_SHIFTS, FIGURES["hsv"], strict=True):
        # OpenCV rounds the hue to two degrees, and half of that is up to 4.25 levels.
        assert errors(shifts, expected).max() < 5.5
        assert errors(shifts, expected).mean() < 1
        assert errors(np.multiply(shifts, 0.5), expected).mean() > 2
