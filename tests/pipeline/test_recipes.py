"""The standard recipes, in Python and as YAML."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from helpers import ARGUMENTS, ROOT, assert_close, assert_same, over, slow, take

import jaxdet_input as jdi
from jaxdet_input import ops, recipes
from jaxdet_input._src.tools.contract.paint import annotated, assert_on_the_paint, pipeline_with

SOURCE = [annotated(index) for index in range(12)]
SIDES = {"ssd": 300, "retinanet": 1344, "efficientdet": 512, "detr": 1333, "yolox": 640}


@pytest.mark.parametrize("split", ["train", "eval"])
@pytest.mark.parametrize("name", recipes.__all__)
def test_the_yaml_is_the_recipe(name, split):
    found = jdi.Pipeline.from_config(ROOT / f"configs/{name}.yaml", split, source=SOURCE)
    expected = jdi.Pipeline(SOURCE, batch_size=found.batch_size, **getattr(recipes, name)(split))
    assert [getattr(found, key) for key in ARGUMENTS] == [getattr(expected, k) for k in ARGUMENTS]
    assert found.resize.output_shape == (SIDES.get(name, 1024),) * 2
    assert bool(found.augment) == found.shuffle == (split == "train")
    assert found.drop_crowd == (split == "train" or name == "detr")


def test_detr_gets_centred_boxes_of_the_unpadded_image_and_a_pixel_mask(optimised):
    example = dataclasses.replace(annotated(0, (60, 80)), is_crowd=[0, 1, 0])
    pipeline = jdi.Pipeline([example], batch_size=6, **recipes.detr() | {"normalize": None})
    batch = jax.device_get(pipeline.batch_at(0, over(1)))
    assert set(batch.true_shape.min(1)) <= set(range(480, 801, 32))
    assert 0 < (np.abs(batch.true_shape[:, 1] / batch.true_shape[:, 0] - 4 / 3) < 0.01).sum() < 6
    assert set(batch.labels[batch.valid]) == {0, 2}
    for row, (height, width) in enumerate(batch.true_shape):
        expected = np.pad(np.ones((height, width), bool), [(0, 1333 - height), (0, 1333 - width)])
        np.testing.assert_array_equal(batch.pixel_mask[row], expected)
        for (x, y, w, h), label in zip(batch.boxes[row], batch.labels[row], strict=True):
            if label >= 0:
                paint = np.argwhere(batch.image[row, ..., label] > 127) / (height, width)
                assert (np.abs(paint - (y, x)) <= np.array([h, w]) / 2 + 0.01).all()


@pytest.mark.parametrize("name", ["yolox", "copy_paste"])
def test_the_same_batches_on_any_devices_and_after_any_resume(name):
    """YOLOX switches at position 12, within its second batch."""
    options = {"num_epochs": 3, "final_epochs": 2} if name == "yolox" else {}
    arguments = getattr(recipes, name)(size=32, **options) | {"max_boxes": 16, "num_epochs": 3}
    pipeline = jdi.Pipeline(SOURCE, batch_size=8, max_input_boxes=16, **arguments)
    expected, states = [], []
    with pipeline.iterate(over(1)) as batches:
        for _ in range(4):
            states.append(json.dumps(batches.get_state()))
            expected += take(batches, 1)
    counts = np.concatenate([batch.valid.sum(1) for batch in expected])
    assert counts[:12].max() > 3
    assert name != "yolox" or (counts[12:] == 3).all()
    for step, state in enumerate(states):
        for devices, compare in ((1, assert_same), (8, assert_close)):
            with pipeline.iterate(over(devices)) as batches:
                batches.set_state(json.loads(state))
                compare(take(batches, 4 - step), expected[step:])


@slow
def test_yolox_keeps_annotations_on_the_paint():
    (schedule, _, *rest) = recipes.yolox(size=64)["augment"]
    mosaic, affine, mix_up = schedule.ops
    fit, pad, *others = mix_up.partner_ops
    black = {"pad_color": (0,)}  # Grey would pass for paint.
    steps = (
        dataclasses.replace(mosaic, **black),
        dataclasses.replace(affine, min_scale=0.6, **black),
        ops.MixUp(partner_ops=[fit, dataclasses.replace(pad, **black), *others]),
    )
    pipeline = pipeline_with(*steps, *rest, max_boxes=16, max_input_boxes=16)
    batches = take(pipeline.iterate(over(1)), 2)
    assert sum(assert_on_the_paint(b, tight=False, blur=2, mixed=True) for b in batches) > 64
