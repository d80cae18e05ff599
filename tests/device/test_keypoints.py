"""Keypoints: their stored forms, names, mirror images and units."""

import dataclasses

import numpy as np
import pytest
from every_op import OPS
from helpers import NAMES, over, record, small_pipeline, take, write_tfrecord

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.tools.contract.paint import annotated, pipeline_with

EXAMPLE = annotated(0)
POINTS = np.array(EXAMPLE.keypoints, np.float32)
NAMELESS = dataclasses.replace(EXAMPLE, keypoint_names=())


def loaded(source, keypoints=True):
    pipeline = small_pipeline(source, keypoints=keypoints, shuffle=False)
    objects = next(pipeline.host_batches()).objects
    return objects["keypoints"][:, :3], objects["keypoint_visibility"][:, :3]


def source_of(tmp_path, label_map=None, **features):
    stored = {f"object__keypoint__{name}": values for name, values in features.items()}
    path = write_tfrecord(tmp_path / "a.record", [record(**stored)])
    return jdi.open_source(path, label_map=label_map)


def test_hidden_keypoints_count_and_unlabelled_ones_do_not():
    points = POINTS.copy()
    points[2, 2] = np.nan
    example = dataclasses.replace(EXAMPLE, keypoints=points, keypoint_visibility=[[0, 1, 2]] * 3)
    found, visible = loaded([example, dataclasses.replace(NAMELESS, keypoints=None)])
    assert visible[0].tolist() == [[False, True, True]] * 2 + [[False, True, False]]
    np.testing.assert_array_equal(found[0], POINTS * visible[0, ..., None])
    assert not visible[1].any()


def test_names_pick_and_order_keypoints(caplog):
    found, visible = loaded([EXAMPLE], jdi.Keypoints(names=["right_arm", "tail", "corner"]))
    np.testing.assert_array_equal(found[0][:, [0, 2]], POINTS[:, [2, 0]])
    assert visible[0].tolist() == [[True, False, True]] * 3
    assert "No sampled record has the keypoints tail," in caplog.text


def test_objects_that_name_different_keypoints_are_placed_by_the_label_map(tmp_path):
    label_map = jdi.LabelMap(NAMES, keypoint_names=("beak", "nose", "tail"))
    texts = [b"nose", b"tail", b"tail", b"beak", b"nose", b"horn"]
    values = [0.125, 0.25, 0.375, 0.5, 0.625, 0.75]
    source = source_of(tmp_path, label_map, y=values, x=values, text=texts)
    found, _ = loaded(source, jdi.Keypoints(count=4, from_label_map=True))
    assert (found[0, ..., 0] * 8).tolist() == [[0, 1, 2, 0], [4, 0, 3, 0], [0, 5, 0, 0]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"keypoints": POINTS * 64}, "keypoint 0 of object 0.*looks like pixels"),
        ({"keypoints": POINTS[:2]}, r"shape \[3, K, 2\], but has \[2, 3, 2\]"),
        ({"keypoints": POINTS[:, :2]}, "has 2 keypoints, but 3 are expected"),
        ({"keypoint_visibility": [1, 1, 1]}, r"keypoint_visibility has shape \[3\]"),
    ],
)
def test_bad_keypoints_are_named(changes, message):
    with pytest.raises(jdi.DataError, match=f"record 1 .*{message}"):
        loaded([NAMELESS, dataclasses.replace(NAMELESS, **changes)])


def test_a_records_faulty_keypoints_do_not_stop_its_boxes(tmp_path):
    source = source_of(tmp_path, y=[0.5] * 4, x=[0.5] * 4)
    with pytest.raises(jdi.DataError, match="4 values, which do not divide among 3 objects"):
        loaded(source, jdi.Keypoints(2))
    assert len(source[0].boxes) == 3


def test_data_without_keypoints_needs_a_count():
    with pytest.raises(jdi.DataError, match=r"Keypoints\(count=17\)"):
        loaded(None)
    assert loaded(None, jdi.Keypoints(5))[1].shape == (8, 3, 5)


@pytest.mark.parametrize(
    ("example", "permutation"), [(EXAMPLE, ()), (NAMELESS, (0, 2, 1))], ids=["names", "given"]
)
def test_a_mirror_swaps_left_and_right_but_not_the_weights(example, permutation):
    example = dataclasses.replace(example, keypoint_visibility=[[2, 2, 0]] * 3)
    pipeline = small_pipeline(
        [example],
        augment=[ops.RandomVerticalFlip(1, permutation)],
        keypoints=jdi.Keypoints(weights=[1, 2, 3]),
    )
    batch = pipeline.batch_at(0, over(1))
    np.testing.assert_allclose(
        batch.keypoints[0, :3, 2], POINTS[:, 1] * [-1, 1] + [1, 0], atol=1e-6
    )
    assert batch.keypoint_weights[0].tolist() == [[1, 0, 3]] * 3 + [[0, 0, 0]]


@pytest.mark.parametrize(
    ("permutation", "message"),
    [((), r"keypoint_flip_permutation.*\[0, 1, 2\]"), ((1, 0), "each number from 0 to 2 once")],
)
def test_a_mirror_needs_the_pairs(permutation, message):
    flip = ops.RandomHorizontalFlip(keypoint_flip_permutation=permutation)
    with pytest.raises(jdi.ConfigError, match=message):
        small_pipeline([NAMELESS], augment=[flip], keypoints=True).batch_at(0)


@pytest.mark.parametrize(
    ("box_format", "box_units", "last"),
    [("yxyx", "padded", "scale_boxes_to_pixel_coordinates"), ("cxcywh", "true", "adjust_gamma")],
)
def test_keypoints_go_back_to_the_stored_image_unless_cropped_away(box_format, box_units, last):
    steps = OPS["random_rotation90"], ops.RandomCropImage(0.1, max_area=0.4), OPS[last]
    resize = ops.KeepAspectRatioResizer(16, 32)
    form = {"box_format": box_format, "box_units": box_units, "masks": False}
    (batch,) = take(pipeline_with(*steps, resize, source=[EXAMPLE], **form).iterate(over(1)), 1)
    stored = POINTS[batch.labels] * EXAMPLE.image.shape[:2]
    windows = np.asarray(batch.to_original(batch.boxes, format="yxyx"))[:, :, None]
    inside = ((windows[..., :2] <= stored + 1e-3) & (stored <= windows[..., 2:] + 1e-3)).all(-1)
    visible = batch.keypoint_visibility
    np.testing.assert_array_equal(visible[batch.valid], inside[batch.valid])
    assert 0 < visible[batch.valid].mean() < 1
    found = np.asarray(batch.keypoints_to_original(batch.keypoints))
    np.testing.assert_allclose(found[visible], stored[visible][:, ::-1], atol=1e-3)
