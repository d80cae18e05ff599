"""TFOD's rarer fields, beside what real TFOD gave for `tfod/fields_cases.py`."""

import os
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SHARED, needs_shared, over
from scipy.io import savemat
from tfod import cases, fields_cases

import jaxdet_input as jdi

CASES = fields_cases.all_cases(cases)
SERENGETI = {
    "path": SHARED / "data/configs/context_rcnn_resnet101_snapshot_serengeti.config",
    "input": SHARED / "data/tfrecord/snapshot_serengeti_sequence_examples.record",
    "label_map": SHARED / "data/label_maps/snapshot_serengeti_label_map.pbtxt",
}


def pipeline_of(name, folder, change=("", ""), **overrides):
    text, split, count = CASES[name]
    (folder / "pipeline.config").write_text(text.replace(*change))
    return jdi.Pipeline.from_config(
        folder / "pipeline.config", split, batch_size=count, **overrides
    )


def as_tfod(pipeline, rows):
    features, labels = pipeline.batch_at(0, over(1)).as_tfod()
    return {key: values[:rows] for key, values in jax.device_get(features | labels).items()}


def assert_equals_tfod(ours, theirs):
    # TFOD's area is zero if the record has none, and its hash is of the id.
    for key in theirs.keys() - {"hash", "image_shape", "groundtruth_area"}:
        assert ours[key].shape == theirs[key].shape, key
        tolerance = {"image": 0.02, "original_image": 1}.get(key, 1e-6)
        found = ours[key].astype(np.float32)
        np.testing.assert_allclose(found, theirs[key], atol=tolerance, rtol=1e-6, err_msg=key)


@pytest.mark.parametrize("name", CASES)
def test_a_case_gives_what_tfod_gave(name, tmp_path):
    savemat(table := tmp_path / "table.mat", fields_cases.symmetry_tables())
    overrides = {"dense_pose": jdi.DensePose(symmetry=table)} if "flipped" in name else {}
    ours = as_tfod(pipeline_of(name, tmp_path, **overrides), CASES[name][2])
    stored = np.load(cases.HERE / "reference/fields.npz")
    theirs = {k.partition(".")[2]: stored[k] for k in stored if k.startswith(f"{name}.")}
    assert {"context_features", "groundtruth_dp_surface_coords"} & theirs.keys()
    if "bodies" in name:  # TFOD flips an object's padding along with its points.
        is_point = np.arange(336) < theirs["groundtruth_dp_num_points"][..., None]
        theirs["groundtruth_dp_part_ids"] *= is_point
        theirs["groundtruth_dp_surface_coords"] *= is_point[..., None]
    assert_equals_tfod(ours, theirs)


def test_flipping_dense_pose_needs_the_table(tmp_path):
    with pytest.raises(jdi.ConfigError, match=r"DensePose\(symmetry="):
        pipeline_of("flipped_bodies", tmp_path).batch_at(0, over(1))
    savemat(other := tmp_path / "other.mat", {"U_transforms": np.eye(2)})
    (text := tmp_path / "text.mat").write_text("Not found")
    for path in (other, text):
        with pytest.raises(jdi.ConfigError, match=f"{path.name} is not DensePose's table"):
            pipeline_of("bodies", tmp_path, dense_pose=jdi.DensePose(symmetry=path)).describe()


def test_a_crop_moves_the_points_that_are_left_to_the_front(tmp_path):
    class LeftHalf(jdi.ops.GeometricOp):
        def apply(self, key, scene):
            return scene.crop((0, 0), (17, 14))

    pipeline = pipeline_of(
        "bodies", tmp_path, augment=[LeftHalf()], resize=jdi.ops.FixedShapeResizer(8, 8)
    )
    stored, ours = pipeline.source[0].dense_pose[0], as_tfod(pipeline, 1)
    left = stored[stored[:, 1] <= 0.5]
    assert 0 < ours["groundtruth_dp_num_points"][0, 0] == len(left) < len(stored)
    found = ours["groundtruth_dp_surface_coords"][0, 0]
    np.testing.assert_allclose(found[: len(left)], left[:, :4] * [1, 2, 1, 1], atol=1e-6)
    assert not found[len(left) :].any()


def test_context_has_the_images_type_and_a_surplus_is_counted(tmp_path):
    pipeline = pipeline_of("context", tmp_path, ("features: 4", "features: 3"), dtype="bfloat16")
    with pipeline.iterate(over(1)) as batches:
        batch = next(batches)
        assert batches.counts["truncated_context"] == 1
    assert batch.context_features.dtype == jnp.bfloat16
    assert batch.num_context_features.tolist() == [3, 2, 3]
    assert [f.kind for f in jdi.check(pipeline).findings] == ["truncated_context"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("context", ("length: 5", "length: 6"), r"record 0.*shape \[4, 5\], but \[count, 6\]"),
        ("context", ("bodies", "pictures"), "record 0.*it has no context features"),
        ("one_frame", ("frame_index: 1", "frame_index: 2"), "record 1.*no frame 2"),
    ],
)
def test_records_that_do_not_fit_the_config_are_named(name, change, message, tmp_path):
    with pytest.raises(jdi.DataError, match=message):
        next(pipeline_of(name, tmp_path, change).host_batches(over(1)))


def test_frame_index_is_ignored_where_tfod_ignores_it(tmp_path):
    def ignored(name):
        return " ".join(pipeline_of(name, tmp_path)._origin["ignored_fields"])

    assert "frame_index" in ignored("every_frame")
    assert "frame_index" not in ignored("one_frame")
    assert "context_config" not in ignored("one_frame")


@needs_shared
def test_snapshot_serengeti_has_every_frame_in_eval():
    pipeline = jdi.Pipeline.from_config(**SERENGETI, split="eval", context_features=(20, 2057))
    batches = [jax.device_get(batch) for batch in pipeline.epoch(0, over(1))]
    labels = np.concatenate([batch.labels[batch.valid] for batch in batches])
    assert (len(pipeline.source), labels.tolist()) == (10, [10, 6, 6, 8, 28, 10])
    assert batches[0].num_context_features.tolist() == [16] * 8


@needs_shared
@pytest.mark.skipif("TFOD_PYTHON" not in os.environ, reason="runs with `make test-tfod`")
def test_snapshot_serengeti_gives_what_tfod_gives(tmp_path):
    config, records, label_map = SERENGETI.values()
    command = [os.environ["TFOD_PYTHON"], SHARED / "tfod/run.py", "dump", config, "--split", "eval"]
    command += ["--input", records, "--label-map", label_map, "--out", tmp_path / "out.npz"]
    subprocess.run(command, check=True)
    pipeline = jdi.Pipeline.from_config(**SERENGETI, split="eval", batch_size=10)
    assert_equals_tfod(as_tfod(pipeline, 10), dict(np.load(tmp_path / "out.npz")))
