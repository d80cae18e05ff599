"""Recipes against what their references gave, in `recipe_reference/`."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from helpers import ROOT, SHARED, needs_shared, over, slow, take
from recipe_reference import common

import jaxdet_input as jdi
from jaxdet_input import ops, recipes

FIGURES = dict(np.load(ROOT / "tests/recipe_reference/figures.npz"))
DRAWS, BATCH = 1600, 40
LIMIT = 0.06  # A Kolmogorov-Smirnov distance.
# What rounding to bytes and to whole pixels may shift each figure by.
SLACK = {"objects": 0, "brightness": 1.5, "chroma": 1.5, "fill": 0.02}
# The recipe, and an epoch in that part of its schedule.
PARTS = {
    "rt_detr_strong": ("rt_detr", 0),
    "rt_detr_final": ("rt_detr", 500),
    "deim_mosaic": ("deim", 4),
    "yolo11_mosaic": ("yolo11", 0),
    "yolo11_final": ("yolo11", 500),
}


def drawn():
    return [
        jdi.Example(pixels, boxes[:, [1, 0, 3, 2]] / np.tile(pixels.shape[:2], 2), [0] * len(boxes))
        for pixels, boxes in common.images()
    ]


def pipeline_of(name, source, size):
    options = {"size": size, "num_epochs": 1000, "final_epochs": 500, "multi_scale": False}
    arguments = getattr(recipes, name)(**options)
    if size == common.SIZE:
        arguments |= {"max_boxes": 72, "max_input_boxes": 72}
    return jdi.Pipeline(source, batch_size=BATCH, **arguments)


def batches_of(pipeline, epoch):
    with pipeline.iterate(over(1)) as batches:
        batches.set_state(batches.get_state() | {"position": epoch * len(pipeline.source)})
        for _ in range(DRAWS // BATCH):
            yield from take(batches, 1)


def figures_of(pipeline, epoch):
    return common.quantiles(
        [
            common.measure(255 * batch.image[row], batch.boxes[row, live], batch.weights[row, live])
            for batch in batches_of(pipeline, epoch)
            for row, live in enumerate(batch.valid)
        ]
    )


def distances(found, reference):
    def distance(name):
        ours, theirs = found[name], FIGURES[f"{reference}/{name}"].astype(float)
        ahead = (
            np.searchsorted(a, a, "right") - np.searchsorted(b, a + SLACK.get(name, 0.002), "right")
            for a, b in ((ours, theirs), (theirs, ours))
        )
        return round(max(each.max() for each in ahead) / len(ours), 3)

    return {name: distance(name) for name in found}


@pytest.mark.parametrize("part", PARTS)
def test_the_distributions_are_the_references(part, optimised):
    name, epoch = PARTS[part]
    found = figures_of(pipeline_of(name, drawn(), common.SIZE), epoch)
    own = distances(found, f"drawn/{part}")
    assert max(own.values()) < LIMIT, own
    for other in PARTS.keys() - {part}:
        assert max(distances(found, f"drawn/{other}").values()) > 2 * LIMIT


def test_the_comparison_finds_a_wrong_gain_and_a_missing_filter(optimised):
    pipeline = pipeline_of("yolo11", drawn(), common.SIZE)
    wrong = [pipeline.augment[0], ops.RandomHSVGains(max_value=0.2), pipeline.augment[-1]]
    found = figures_of(dataclasses.replace(pipeline, augment=wrong), 0)
    found = distances(found, "drawn/yolo11_mosaic")
    assert min(found["brightness"], found["objects"]) > LIMIT, found


@functools.cache
def coco():
    return jdi.open_source(SHARED / "data/coco/annotations/instances_train2017.json")


@slow
@needs_shared
@pytest.mark.parametrize("part", PARTS)
def test_the_distributions_on_coco_are_the_references(part, optimised):
    name, epoch = PARTS[part]
    own = distances(figures_of(pipeline_of(name, coco(), 640), epoch), f"coco/{part}")
    print(part, own)
    assert max(own.values()) < LIMIT, own


def test_yolo11_leaves_no_slivers():
    """Each object is a square of a quarter of the image, so its box tells how much was cut."""
    boxes = [[y, x, y + 0.25, x + 0.25] for y in (0, 0.4, 0.75) for x in (0, 0.4, 0.75)]
    source = [jdi.Example(np.zeros((96, 96, 3), np.uint8), boxes, [0] * 9)] * BATCH
    pipeline = pipeline_of("yolo11", source, common.SIZE)

    def share_of_slivers(pipeline):
        batch = jax.device_get(pipeline.batch_at(0, over(1)))
        stored = np.asarray(batch.to_original(batch.boxes, format="xywh"))[batch.valid]
        return (stored[:, 2:].prod(1) < 0.099 * 24**2).mean()

    assert share_of_slivers(pipeline) == 0
    assert share_of_slivers(dataclasses.replace(pipeline, augment=pipeline.augment[:1])) > 0.03


def test_given_hsv_gains_are_ultralytics():
    def errors(op, draws, pixels, expected):
        changes = np.float32(draws) * np.float32(common.HSV_LIMITS)
        return np.abs(np.asarray(jax.jit(op._changed)(np.float32(pixels), changes)) - expected)

    op = ops.RandomHSVGains(hue_mode="SHIFT")
    for draws, pair in zip(common.HSV_DRAWS, FIGURES["hsv"], strict=True):
        # OpenCV rounds the hue to two degrees, and half of that is up to 4.25 levels.
        assert errors(op, draws, *pair).max() < 7
        assert errors(op, draws, *pair).mean() < 1.2
        assert errors(op, np.multiply(draws, 0.5), *pair).mean() > 4


@pytest.mark.parametrize("number", range(len(common.LETTERBOXES)))
def test_the_letterbox_is_ultralytics(number):
    stored, output = common.LETTERBOXES[number]
    pipeline = jdi.Pipeline(None, batch_size=1, resize=ops.LetterboxResizer(*output))
    batch, expected = pipeline.apply(common.smooth(*stored)), FIGURES[f"letterbox/{number}"]
    np.testing.assert_allclose(batch.image[0], expected, atol=1)
    np.testing.assert_array_equal(batch.pixel_mask[0], expected[..., 2] == 200)
