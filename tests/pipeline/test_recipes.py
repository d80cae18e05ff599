"""The standard recipes, in Python and as YAML."""

import dataclasses
import json
import re

import jax
import numpy as np
import pytest
from helpers import ARGUMENTS, ROOT, assert_close, assert_same, over, slow, take

import jaxdet_input as jdi
from jaxdet_input import ops, recipes
from jaxdet_input._src.pipeline.pipeline import host_of, program_of
from jaxdet_input._src.tools.contract.paint import annotated, assert_on_the_paint, pipeline_with

SOURCE = [annotated(index) for index in range(12)]
SIDES = {"ssd": 300, "retinanet": 1344, "efficientdet": 512, "detr": 1333, "yolox": 640}
SIDES |= dict.fromkeys(["rt_detr", "deim", "yolo11"], 640)


@pytest.mark.parametrize("split", ["train", "eval"])
@pytest.mark.parametrize("name", recipes.__all__)
def test_the_yaml_is_the_recipe(name, split):
    found = jdi.Pipeline.from_config(ROOT / f"configs/{name}.yaml", split, source=SOURCE)
    expected = jdi.Pipeline(SOURCE, batch_size=found.batch_size, **getattr(recipes, name)(split))
    assert [getattr(found, key) for key in ARGUMENTS] == [getattr(expected, k) for k in ARGUMENTS]
    assert found.resize._choices[0].output_shape == (SIDES.get(name, 1024),) * 2
    assert bool(found.augment) == found.shuffle == (split == "train")
    assert found.drop_crowd == (split == "train" or name == "detr")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (recipes.yolo11(size=64, num_epochs=10), ["starts and stops at epoch 0."]),
        (recipes.deim(size=64, num_epochs=12), ["starts and stops at epoch 4."]),
        (recipes.yolo11(size=64) | {"num_epochs": 20}, ["switches at epoch 90, after the data"]),
        (recipes.yolo11(size=64, num_epochs=10, final_epochs=0), []),
        (recipes.yolo11(size=64) | {"num_epochs": None}, []),
    ],
)
def test_a_schedule_that_does_not_fit_the_run_is_named(arguments, expected, caplog):
    pipeline = jdi.Pipeline(SOURCE, batch_size=8, **arguments)
    pipeline.host_batches().close()
    assert len(caplog.messages) == len(expected)
    assert all(part in whole for part, whole in zip(expected, caplog.messages, strict=True))
    if "after" in caplog.text:
        assert caplog.messages[0] in pipeline.describe().warnings


@pytest.mark.parametrize("name", ["rt_detr", "deim", "yolo11"])
def test_a_size_that_is_no_side_is_named(name):
    with pytest.raises(jdi.ConfigError, match=r"^size must be"):
        getattr(recipes, name)(size=(384, 640))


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


SCHEDULES = {
    "rt_detr": ({"num_epochs": 2, "size": 64}, [False, False]),  # Its sizes stop too.
    "yolo11": ({"num_epochs": 2, "final_epochs": 1}, [True, False]),
    "deim": (
        {"num_epochs": 4, "first_epochs": 1, "final_epochs": 1, "multi_scale": False},
        [False, True, False, False],
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_run_resumes_across_each_boundary_of_a_schedule(name):
    """Epochs have 12 rows, so some boundaries lie within a batch and some between two."""
    options, has_mosaic = SCHEDULES[name]
    arguments = getattr(recipes, name)(**{"size": 32} | options) | {"max_boxes": 24}
    pipeline = jdi.Pipeline(SOURCE, batch_size=8, max_input_boxes=24, **arguments)
    expected, states = [], []
    with pipeline.iterate(over(1)) as batches:
        for _ in range(len(has_mosaic) * 12 // 8):
            states.append(json.dumps(batches.get_state()))
            expected += take(batches, 1)
    counts = np.concatenate([batch.valid.sum(1) for batch in expected]).reshape(-1, 12)
    assert (counts.max(1) > 3).tolist() == has_mosaic
    for step, state in enumerate(states):
        with pipeline.iterate(over(1)) as batches:
            batches.set_state(json.loads(state))
            assert_same(list(take(batches, 9)), expected[step:])


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_recipe_lowers_for_a_tpu_without_collectives(name):
    pipeline = jdi.Pipeline(SOURCE, batch_size=8, **getattr(recipes, name)())
    steps = host_of(pipeline).steps
    row = steps.blank(steps.fullest_form)  # It has both sides of each schedule.
    raw = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((8, *x.shape[1:]), x.dtype, sharding=over(8)), row
    )
    text = program_of(pipeline).trace(raw).lower(lowering_platforms=("tpu",)).as_text()
    assert "manual_computation" in text
    assert not re.search(
        "all_reduce|all_gather|all_to_all|collective|reduce_scatter|callback", text
    )


@pytest.mark.parametrize(("name", "stop"), [("rt_detr", 71), ("deim", 50)])
def test_each_batch_has_a_size_until_the_final_epochs(name, stop):
    resize = getattr(recipes, name)()["resize"]
    sides = sorted(each.height for each in resize.resizers)
    assert sides == [480, 512, 544, 576, 608, 640, 640, 640, 672, 704, 736, 768, 800]
    assert (resize.every, resize.stop_epoch, resize.resizers[0].height) == (1, stop, 640)


def test_yolo11_can_draw_a_size_for_each_batch():
    pipeline = jdi.Pipeline(SOURCE, batch_size=8, **recipes.yolo11(multi_scale=True))
    assert pipeline.shapes == tuple((side, side) for side in range(320, 961, 32))


@pytest.mark.parametrize(
    ("options", "edges"),
    [
        ({"num_epochs": 132, "final_epochs": 12}, (4, 64, 120)),
        ({"mosaic_epochs": 99}, (4, 50, 50)),
        ({"num_epochs": 3}, (0, 0, 0)),
    ],
)
def test_deims_parts_follow_from_its_epochs(options, edges):
    dense = recipes.deim(**options)["augment"][0]
    assert (dense.start_epoch, dense.stop_epoch, dense.otherwise[0].stop_epoch) == edges


def test_match_reference_closes_the_listed_differences():
    for name in ("ssd", "retinanet", "detr", "yolox"):
        for split in ("train", "eval"):
            assert getattr(recipes, name)(split, match_reference=True)["accurate_jpeg"]
            assert "accurate_jpeg" not in getattr(recipes, name)(split)
    yolox = recipes.yolox(match_reference=True)
    assert (yolox["augment"][0].stop_epoch, yolox["resize"].every) == (284, 10)
    assert recipes.retinanet(match_reference=True)["augment"][0].antialias
    assert recipes.retinanet("eval", match_reference=True)["resize"].antialias
    _, maybe, scale = recipes.detr(match_reference=True)["augment"]
    for op in (maybe.ops[0], scale, recipes.detr("eval", match_reference=True)["resize"]):
        assert (op.antialias, op.rounding) == (True, "DETR")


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
