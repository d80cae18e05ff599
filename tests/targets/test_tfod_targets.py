"""Compares targets with real TFOD's: recorded ones, and with `make test-tfod` on real records."""

import os
import subprocess

import jax
import numpy as np
import pytest
from helpers import ROOT, SHARED, needs_shared, over
from tfod import targets_cases as cases

import jaxdet_input as jdi
from jaxdet_input.targets import Anchors, CenterHeatmaps

TFOD = ROOT / "tests/tfod"
CONFIGS = SHARED / "data/configs"
COCO = {
    "input": SHARED / "data/tfrecord/coco_train.record-*",
    "label_map": SHARED / "data/label_maps/mscoco_label_map.pbtxt",
}


def assert_equals_tfod(function, batch, theirs):
    ours, size = batch.targets, batch.image.shape[1:3]
    if isinstance(function, CenterHeatmaps):
        if "keypoint_mask" in theirs:  # TFOD masks the padding later, in its loss.
            theirs["keypoint_mask"] &= ours.heatmap_mask[..., :1]
        for name, expected in theirs.items():
            np.testing.assert_allclose(ours[name], expected, atol=2e-5, err_msg=name)
        assert (ours.heatmaps == 1).any()
        return
    anchors = function.anchors.boxes(*size)
    kept = np.ones(len(anchors), bool)
    if function.outside == "ignore":  # TFOD drops them, and the model's outputs for them.
        kept = ((anchors >= 0) & (anchors <= size * 2)).all(1)
        assert (ours.labels[:, ~kept] == -2).all()
    elif function.outside == "clip":
        anchors = anchors.clip(0, size * 2)
    np.testing.assert_allclose(anchors[kept], theirs["anchors"], rtol=1e-6, atol=1e-4)
    matches = theirs["matches"]
    labels = np.where(matches < 0, matches, np.take_along_axis(batch.labels, matches.clip(0), 1))
    np.testing.assert_array_equal(ours.matches[:, kept], matches.clip(-1))
    np.testing.assert_array_equal(ours.labels[:, kept], labels)
    np.testing.assert_allclose(ours.offsets[:, kept], theirs["offsets"], atol=1e-4)
    np.testing.assert_array_equal(ours.weights[:, kept], theirs["weights"])
    assert (matches >= 0).sum() > 10


def config_of(name, folder, *changes):
    text = cases.CASES[name][0].replace("HERE", str(TFOD))
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (path := folder / "pipeline.config").write_text(text)
    return path


def source_of(objects):
    image = np.zeros((*objects["size"], 3), np.uint8)
    names = ("boxes", "labels", "weights", "keypoints")
    return [
        jdi.Example(image, **{name: objects[name][row, valid] for name in names})
        for row, valid in enumerate(objects["valid"])
    ]


@pytest.mark.parametrize("name", cases.CASES)
def test_the_targets_of_a_config_equal_tfods(name, tmp_path):
    pipeline = jdi.Pipeline.from_config(
        config_of(name, tmp_path),
        source=source_of(cases.objects(cases.CASES[name][1])),
        targets=True,
        **{"batch_size": 4, "shuffle": False, "max_boxes": 20, "keypoints": name == "center_net"},
    )
    recorded = np.load(TFOD / "reference/targets.npz")
    theirs = {key.split("/")[1]: recorded[key] for key in recorded if key.startswith(f"{name}/")}
    assert_equals_tfod(pipeline.targets, jax.device_get(pipeline.batch_at(0, over(1))), theirs)


@needs_shared
@pytest.mark.skipif("TFOD_PYTHON" not in os.environ, reason="runs with `make test-tfod`")
@pytest.mark.parametrize(
    "name",
    [
        "ssd_resnet50_v1_fpn_640x640_coco17_tpu-8",
        "ssd_mobilenet_v2_320x320_coco17_tpu-8",
        "ssd_mobilenet_v2_fpnlite_320x320_coco17_tpu-8",
        "ssd_efficientdet_d0_512x512_coco17_tpu-8",
        "faster_rcnn_resnet50_v1_640x640_coco17_tpu-8",
        "centernet_resnet101_v1_fpn_512x512_coco17_tpu-8",
        "centernet_resnet50_v1_fpn_512x512_kpts_coco17_tpu-8",
    ],
)
def test_the_targets_of_real_records_equal_tfods(name, tmp_path):
    text = (CONFIGS / f"{name}.config").read_text()
    points = SHARED / "data/label_maps/coco_keypoints_label_map.pbtxt"
    text = text.replace(
        'point_label_map_path: "PATH_TO_BE_CONFIGURED', f'point_label_map_path: "{points}'
    )
    (config := tmp_path / "pipeline.config").write_text(text)
    size = len(jdi.open_source(COCO["input"], label_map=COCO["label_map"]))
    pipeline = jdi.Pipeline.from_config(config, **COCO, batch_size=size, targets=True)
    batch = jax.device_get(pipeline.batch_at(0, over(1)))
    objects = {name: getattr(batch, name) for name in ("valid", "boxes", "labels", "weights")}
    if pipeline.keypoints:
        objects["keypoints"] = batch.as_tfod()[1]["groundtruth_keypoints"]
    np.savez(tmp_path / "in.npz", size=batch.image.shape[1:3], **objects)
    command = [os.environ["TFOD_PYTHON"], TFOD / "make_targets_reference.py", config]
    subprocess.run([*command, tmp_path / "in.npz", tmp_path / "out.npz"], check=True)
    assert_equals_tfod(pipeline.targets, batch, dict(np.load(tmp_path / "out.npz")))


@needs_shared
def test_the_published_configs_have_targets_unless_they_have_another_task():
    counts, refused = {}, {}
    for path in sorted(CONFIGS.glob("[!c]*.config")) + sorted(CONFIGS.glob("center*.config")):
        try:
            pipeline = jdi.Pipeline.from_config(path, source=None, targets=True)
        except jdi.ConfigError as error:
            refused[path.stem] = str(error)
            continue
        if size := getattr(pipeline.resize, "height", None):
            anchors = getattr(pipeline.targets, "anchors", None)
            counts[path.stem] = anchors and len(anchors.boxes(size, pipeline.resize.width))
    assert len(refused) == 4
    assert all("deepmac_mask_estimation are not supported" in each for each in refused.values())
    assert counts["ssd_resnet50_v1_fpn_640x640_coco17_tpu-8"] == 51_150
    assert counts["ssd_mobilenet_v1_coco"] == 1917


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("ssd", "ssd_anchor_generator", "flexible_grid_anchor_generator", "line 5: flexible_grid"),
        ("ssd", "argmax_matcher", "bipartite_matcher", "bipartite_matcher is not supported"),
        ("ssd", "faster_rcnn_box_coder", "square_box_coder", "square_box_coder is not supported"),
        ("ssd", "iou_similarity", "ioa_similarity", "ioa_similarity is not supported"),
        ("ssd", "force_match", "negatives_lower_than_unmatched: false force_match", "negatives_"),
        ("ssd", "force_match", "forced_match", "Did you mean 'force_match_for_each_row'"),
        (
            "ssd",
            "force_match",
            "matched_threshold: 0.2 force_match",
            "must not exceed positive_iou",
        ),
        ("ssd", "loss {", "use_confidences_as_targets: true loss {", "use_confidences_as_targets"),
        ("ssd", "mobilenet_v2_keras", "pnasnet", "feature maps of 'ssd_pnasnet'"),
        ("ssd", "aspect_ratios:", "num_layers: 999999999 aspect_ratios:", "at most 16"),
        ("ssd", "aspect_ratios:", "scales: 0.5 aspect_ratios:", "scales has 1 entries"),
        ("ssd", "aspect_ratios:", "height_stride: 4 aspect_ratios:", "must have as many values"),
        ("ssd", "anchor_generator { ssd", "other { ssd", "anchor_generator must hold one block"),
        ("pyramid", "aspect_ratios: [1, 2, 0.5]", "", "aspect_ratios must not be empty"),
        ("pyramid", "scales_per", "min_level: 9 scales_per", r"min_level \(9\) must not exceed"),
        ("clipped_proposals", "normalize_coordinates: false", "", "needs normalize_coordinates"),
        ("proposals", "height_offset: 4", "height_stride: 8", "first_stage_features_stride is 16"),
        ("center_net", "object_detection_task", "mask_estimation_task", "of mask_estimation_task"),
        ("center_net", "min_box_overlap_iou: 0.5", "use_labeled_classes: true", "use_labeled"),
        ("center_net", "'tail'", "'fin'", "goes by name, but the keypoints are called head, tail"),
    ],
)
def test_what_we_lack_is_named_but_only_when_targets_are_asked_for(
    name, old, new, message, tmp_path
):
    path = config_of(name, tmp_path, (old, new))
    arguments = {"source": source_of(cases.objects((8, 8))), "keypoints": True}
    assert jdi.Pipeline.from_config(path, **arguments).targets is None
    assert jdi.Pipeline.from_config(path, **arguments, targets=False).targets is None
    with pytest.raises(jdi.ConfigError, match=message):
        jdi.Pipeline.from_config(path, **arguments, targets=True)


def test_the_fields_that_targets_come_from_are_no_longer_ignored(tmp_path):
    def ignored(**more):
        source = source_of(cases.objects((8, 8)))
        pipeline = jdi.Pipeline.from_config(config_of("ssd", tmp_path), source=source, **more)
        return set(pipeline.describe().facts["ignored_fields"])

    used = ("anchor_generator", "matcher", "box_coder", "similarity_calculator")
    assert ignored() - ignored(targets=True) == {f"model.ssd.{name}" for name in used}


def test_a_first_stage_clips_for_eval_and_ignores_padding_that_tfod_would_not_add(tmp_path):
    resizer = "fixed_shape_resizer { height: 100 width: 150", "keep_aspect_ratio_resizer {"
    path = config_of("proposals", tmp_path, resizer)
    for split, outside in (("train", "ignore"), ("eval", "clip")):
        targets = jdi.Pipeline.from_config(path, split, source=None, targets=True).targets
        assert (targets.outside, targets.ignore_padding) == (outside, True)


def test_a_config_without_data_gives_the_anchors_for_serving(tmp_path):
    pipeline = jdi.Pipeline.from_config(config_of("pyramid", tmp_path), source=None, targets=True)
    assert pipeline.targets.anchors == Anchors()
    batch, anchors = pipeline.apply(np.zeros((9, 9, 3), np.uint8)), Anchors().boxes(96, 160)
    assert batch.targets is None
    boxes = pipeline.targets.decode(np.zeros((1, *anchors.shape)), batch)
    np.testing.assert_allclose(boxes[0], anchors / [96, 160, 96, 160], atol=1e-5)
