"""TFOD's published configs and real records, where `../shared` has them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import IS_THOROUGH, SHARED, needs_shared, over, slow, take

import jaxdet_input as jdi

pytestmark = needs_shared

DATA = SHARED / "data"
COCO = {"input": DATA / "tfrecord/coco_train.record-*"}
COCO["label_map"] = DATA / "label_maps/mscoco_label_map.pbtxt"


def test_an_unedited_config_trains_on_coco():
    pipeline = jdi.Pipeline.from_config(DATA / "configs/ssd_mobilenet_v2_oid_v4.config", **COCO)
    batches = take(pipeline, 3)
    assert (batches[0].image.shape, batches[0].classes.shape) == ((24, 300, 300, 3), (24, 100, 601))
    assert sorted(np.concatenate([b.record_index for b in batches])[:50]) == list(range(50))


def published(split):
    """The pipeline of each published config, on COCO's records, which have no context."""
    source = jdi.open_source(COCO["input"], label_map=COCO["label_map"])
    paths = sorted((DATA / "configs").iterdir())
    return [jdi.Pipeline.from_config(path, split, source=source, num_classes=90) for path in paths]


@pytest.mark.parametrize("split", ["train", "eval"])
def test_all_published_configs_load(split):
    contexts = [pipeline.context_features for pipeline in published(split)]
    assert (len(contexts), [*filter(None, contexts)]) == (104, [(2000, 2057)] * 2)


@slow
@pytest.mark.parametrize("split", ["train", "eval"])
def test_each_distinct_published_recipe_yields_a_batch(split, optimised):
    pipelines = [replace(each, context_features=None) for each in published(split)]
    for pipeline in {each._recipe.text: each for each in pipelines}.values():
        batch = replace(pipeline, batch_size=1).batch_at(0, over(1))
        assert np.isfinite(batch.image.astype(np.float32)).all()
        assert (batch.masks is not None and batch.masks.any()) == pipeline.masks
        assert (batch.keypoints is not None) == bool(pipeline.keypoints)


def test_eval_matches_what_tfod_gave_for_its_published_configs(optimised):
    batches, by_config = {}, list(json.loads((SHARED / "tfod/expected.json").read_text()).items())
    assert len(by_config) == 101
    for name, rows in by_config[:: 1 if IS_THOROUGH else 17]:
        overrides = {"sample_1_of_n_examples": 1, "num_classes": 90, "shuffle": False}
        overrides |= {"masks": False, "keypoints": False, "retain_original_image": False}
        pipeline = jdi.Pipeline.from_config(DATA / "configs" / name, "eval", **COCO, **overrides)
        recipe = pipeline.resize, pipeline.normalize, pipeline.pad_after_normalize
        if recipe not in batches:
            batch = take(replace(pipeline, batch_size=3).iterate(over(1)), 1)[0]
            means = [
                image[:height, :width].mean((0, 1), float)
                for image, (height, width) in zip(batch.image, batch.true_shape, strict=True)
            ]
            batches[recipe] = replace(batch, image=batch.image[:, -1, -1].copy()), means
        batch, means = batches[recipe]
        for row, expected in enumerate(rows):
            assert batch.true_shape[row].tolist() == expected["true_shape"], name
            assert batch.valid[row].sum() == expected["num_boxes"], name
            np.testing.assert_allclose(
                means[row], expected["channel_means"], atol=2e-4, err_msg=name
            )
            static = np.tile(
                np.divide(pipeline.resize.output_shape, expected["image_shape"][:2]), 2
            )
            boxes = batch.boxes[row, :2] * static
            np.testing.assert_allclose(boxes, expected["first_boxes"], atol=1e-5, err_msg=name)
            if (static == 1).all():
                corner = expected["bottom_right_pixel"]
                np.testing.assert_allclose(batch.image[row], corner, atol=0.01, err_msg=name)


@pytest.mark.parametrize(
    ("records", "labels"),
    [
        ("raccoon.record", "raccoon_label_map.pbtxt"),
        ("pets_examples.record", "pet_label_map.pbtxt"),
    ],
)
def test_users_records_stream(records, labels):
    source = jdi.open_source(DATA / "tfrecord" / records, label_map=DATA / "label_maps" / labels)
    resize = jdi.ops.FixedShapeResizer(32, 32)
    batches = take(jdi.Pipeline(source, batch_size=8, resize=resize, num_epochs=1), 999)
    assert sum(batch.valid.any(1).sum() for batch in batches) == len(source)


def test_every_label_map_reads():
    for path in (DATA / "label_maps").iterdir():
        assert any(jdi.open_source(COCO["input"], label_map=path).label_map.names)
