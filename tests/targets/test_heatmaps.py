"""CenterNet's targets. `test_tfod_targets.py` compares their values with TFOD's."""

import dataclasses

import jax
import numpy as np
import pytest
from helpers import over, small_pipeline

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input.targets import CenterHeatmaps


@pytest.fixture(scope="module")
def batch():
    """A picture of 50 x 30 in 50 x 50: a crowd and an object of one class, and one of another."""
    boxes = np.array([[0, 0, 22, 30], [4, 4, 12, 14], [30, 10, 50, 29]]) / [50, 30, 50, 30]
    points = np.full((3, 2, 2), np.nan)
    points[1, 0], points[2] = (5 / 50, 6 / 30), [(1, 1), (0.7, 0.5)]
    image = np.zeros((50, 30, 3), np.uint8)
    return jdi.Pipeline(
        [jdi.Example(image, boxes, [0, 0, 1], is_crowd=[1, 0, 0], keypoints=points)],
        **{"batch_size": 1, "resize": ops.KeepAspectRatioResizer(50, 50), "max_boxes": 4},
        **{"num_classes": 2, "box_format": "xywh", "box_units": "true"},
        keypoints=jdi.Keypoints(weights=(1, 3)),
    ).batch_at(0, over(1))


def first_row(function, batch):
    return jax.tree.map(lambda values: np.asarray(values)[0], jax.jit(function)(batch))


def test_each_object_has_a_peak_an_offset_and_a_size_in_cells(batch):
    found = first_row(CenterHeatmaps(), batch)
    assert found.heatmaps.shape == (13, 13, 2)
    np.testing.assert_allclose(
        found.indices + found.offsets, [[0, 0], [2, 2.25], [10, 4.875], [0, 0]], atol=1e-5
    )
    np.testing.assert_allclose(found.sizes, [[0, 0], [2, 2.5], [5, 4.75], [0, 0]], atol=1e-5)
    assert np.argwhere(found.heatmaps == 1).tolist() == [
        [*found.indices[1], 0],
        [*found.indices[2], 1],
    ]
    assert found.weights.tolist() == [0, 1, 1, 0]


def test_the_mask_leaves_out_padding_masked_rows_and_a_crowds_own_class(batch):
    found, expected = first_row(CenterHeatmaps(), batch), np.zeros((13, 13, 2), bool)
    expected[:, :8], expected[:6, :, 0] = True, False
    expected[(*found.indices[1], 0)] = True
    np.testing.assert_array_equal(found.heatmap_mask, expected)
    drawn = first_row(CenterHeatmaps(ignore_crowds=False), batch)
    assert drawn.heatmap_mask[:, :8].all() and (drawn.heatmaps == 1).sum() == 3
    masked = dataclasses.replace(batch, example_mask=~batch.example_mask)
    assert not any(each.any() for each in jax.tree.leaves(first_row(CenterHeatmaps(), masked)))


def test_keypoints_have_peaks_and_an_object_that_lacks_one_is_masked(batch):
    found = first_row(CenterHeatmaps(), batch)
    assert np.argwhere(found.keypoint_heatmaps == 1).tolist() == [[1, 1, 0], [8, 3, 1], [12, 7, 0]]
    assert found.keypoint_weights.tolist() == [[0, 0], [1, 0], [1, 3], [0, 0]]
    points = found.keypoint_indices + found.keypoint_offsets
    np.testing.assert_allclose(points[2], [[12.5, 7.5], [8.75, 3.75]], atol=1e-5)
    np.testing.assert_allclose(found.indices[2] + found.keypoint_displacements[2], points[2])
    assert found.keypoint_mask[8:, :8].all() and not found.keypoint_mask[3, 6].any()


def test_a_peak_counts_within_a_crowd_or_an_object_that_lacks_the_keypoint(batch):
    light = dataclasses.replace(batch, weights=batch.weights / 2)
    found = first_row(CenterHeatmaps(), light)
    assert found.heatmap_mask[(*found.indices[1], 0)]
    assert np.argwhere(found.keypoint_mask[:5]).tolist() == [[1, 1, 0]]
    assert not first_row(CenterHeatmaps(mask_keypoint_peaks=True), light).keypoint_mask[:5].any()


def test_decoding_gives_the_objects_in_the_batchs_convention(batch):
    function = CenterHeatmaps(stride=8)
    found = jax.jit(function)(batch)
    boxes = function.decode(found.indices, found.offsets, found.sizes, batch)
    np.testing.assert_allclose(boxes[0, 1:3], batch.boxes[0, 1:3], atol=1e-6)


def test_what_heatmaps_need_is_named(batch):
    with pytest.raises(jdi.ConfigError, match="keypoint_stds has 3 entries, but there are 2"):
        CenterHeatmaps(keypoint_stds=(1, 2, 3))(batch)
    with pytest.raises(jdi.ConfigError, match="CenterHeatmaps needs num_classes"):
        small_pipeline(targets=CenterHeatmaps())
    with pytest.raises(jdi.ConfigError, match="merge_multiple_boxes would lose"):
        small_pipeline(targets=CenterHeatmaps(), num_classes=3, merge_multiple_boxes=True)
