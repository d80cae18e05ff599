"""Predictions on tiles are scored on the whole images."""

import dataclasses
import json

import numpy as np
import pytest
from helpers import SHARED, needs_shared, over
from large import Labelled, aerial, scattered

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.evaluation.merging import merged
from jaxdet_input._src.evaluation.objects import Objects
from jaxdet_input.evaluation import CocoEvaluator

SIZE = 150, 230


def pipeline_of(source, **arguments):
    usual = {"batch_size": 8, "resize": ops.FixedShapeResizer(64, 64), "max_boxes": 16}
    return jdi.Pipeline(source, **usual | {"shuffle": False, "num_epochs": 1} | arguments)


def with_truth(evaluator, pipeline):
    """Predicts each tile's own objects, the cut ones too."""
    for batch in pipeline.iterate(over(1)):
        shapes = {"masks": batch.masks, "keypoints": batch.keypoints}
        evaluator.add(batch, batch.boxes, batch.weights, batch.labels, **shapes)
    return evaluator


def apart(seed):
    """Objects on a grid, some of them larger than a tile."""
    starts = np.stack(np.meshgrid([3, 40], [2, 45, 100, 190]), -1).reshape(-1, 2)
    boxes = np.hstack([starts, starts + scattered(SIZE, 8, seed, (20, 35))[:, :2] % 15 + 20])
    boxes = np.vstack([boxes, [85, 10 + seed, 145, 170]])
    masks = np.zeros((9, *SIZE), bool)
    for mask, (top, left, bottom, right) in zip(masks, boxes, strict=True):
        mask[top:bottom, left:right] = True
    return dataclasses.replace(aerial(SIZE, 9, seed), boxes=boxes / np.tile(SIZE, 2), masks=masks)


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize("overlap", [0, 0.3])
def test_the_pieces_of_an_object_count_once(iou_type, overlap, tmp_path):
    tiles = jdi.tile(Labelled([apart(0), apart(1)]), 64, overlap, min_visible=0)
    evaluator = with_truth(CocoEvaluator(tiles, iou_type), pipeline_of(tiles, masks=True))
    figures = evaluator.compute()
    assert (figures["AP"], figures["num_images"], figures["num_missing"]) == (
        pytest.approx(1),
        2,
        0,
    )
    evaluator.write_results(tmp_path / "results.json")
    results = json.loads((tmp_path / "results.json").read_text())
    assert [each["image_id"] for each in results] == ["image-0"] * 9 + ["image-1"] * 9


def test_keypoints_come_from_a_tile_that_shows_them_all():
    boxes = np.array([[10, 54, 20, 62], [100, 150, 110, 160]]) / np.tile(SIZE, 2)
    example = dataclasses.replace(aerial(SIZE, 2), boxes=boxes, keypoints=boxes.reshape(2, 2, 2))
    tiles = jdi.tile([example], 64, min_visible=1)
    evaluator = CocoEvaluator(tiles, "keypoints", keypoint_sigmas=[0.1, 0.1])
    assert with_truth(evaluator, pipeline_of(tiles, keypoints=True)).compute()[
        "AP"
    ] == pytest.approx(1)


def test_keypoints_that_a_tile_hides_do_not_keep_its_detection_apart():
    size = np.array([96, 163])
    box, points = np.array([[40, 86, 61, 107]]), np.array([[[45, 91], [55, 102]]])
    example = jdi.Example(aerial(size).image, box / np.tile(size, 2), [0], keypoints=points / size)
    tiles = jdi.tile([example], 96, overlap=0.3)
    evaluator = CocoEvaluator(tiles, "keypoints", keypoint_sigmas=[0.1, 0.1])
    figures = with_truth(evaluator, pipeline_of(tiles, keypoints=True)).compute()
    assert figures["AP"] == pytest.approx(1)


def test_tiles_in_a_mix_and_a_subset_of_tiles():
    tiles = jdi.tile(Labelled([apart(0), apart(1), apart(2)]), 64, min_visible=0)
    some = jdi.select(jdi.drop_empty(tiles), lambda tile: not tile.source_id.startswith("image-1"))
    pipeline = pipeline_of(jdi.mix([Labelled([apart(3)]), some]))
    figures = with_truth(CocoEvaluator(pipeline), pipeline).compute()
    assert (figures["AP"], figures["num_images"]) == (pytest.approx(1), 3)


def test_missing_tiles_are_named_and_a_stride_is_refused():
    tiles = jdi.tile([apart(0)], 64)
    evaluator, batch = CocoEvaluator(tiles), pipeline_of(tiles).batch_at(0, over(1))
    evaluator.add(batch, batch.boxes, batch.weights, batch.labels)
    with pytest.warns(UserWarning, match="7 of 15 records were never added.*the tile at top 51"):
        assert evaluator.compute()["AP"] < 1
    with pytest.raises(jdi.ConfigError, match="only some of the tiles"):
        CocoEvaluator(pipeline_of(tiles, sample_1_of_n_examples=2))


def found(*rows):
    """Detections from rows of left, right, score and label, all of one height."""
    left, right, scores, labels = np.array(rows, float).reshape(-1, 4).T
    boxes = np.stack([left, 0 * left, right - left, 0 * left + 10], 1)
    return Objects(labels.astype(int), boxes, boxes[:, 2] * 10, None, scores)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([(85, 95, 0.6, 0)], [(86, 95, 0.9, 0)], [(86, 95, 0.9, 0)]),
        ([(90, 100, 0.9, 0)], [(90, 115, 0.5, 0)], [(90, 115, 0.9, 0)]),
        ([(79, 87, 0.5, 0)], [(80, 87, 0.9, 0)], [(79, 87, 0.9, 0)]),
        ([(50, 100, 0.9, 0)], [(80, 130, 0.5, 0)], [(50, 130, 0.9, 0)]),
        ([(85, 95, 0.6, 0)], [(85, 95, 0.9, 1)], [(85, 95, 0.6, 0), (85, 95, 0.9, 1)]),
        ([(10, 20, 0.6, 0)] * 2, [], [(10, 20, 0.6, 0)] * 2),
        (
            [(85, 95, 0.9, 0)],
            [(85, 95, 0.1, 0), (86, 96, 0.8, 0)],
            [(85, 95, 0.9, 0), (85, 95, 0.1, 0)],
        ),
        ([], [], []),
    ],
    ids=[
        "best",
        "whole",
        "cut by a pixel",
        "union",
        "classes",
        "one tile",
        "strong pairs first",
        "none",
    ],
)
def test_which_detections_are_joined(first, second, expected):
    windows = np.array([[0, 0, 100, 100], [80, 0, 180, 100]])
    result = merged([found(*first), found(*second)], windows, "bbox")
    for own, other in zip(result, found(*expected), strict=True):
        np.testing.assert_array_equal(own, other)


def test_max_detections_lets_a_crowded_image_count(caplog):
    starts = 10 * np.argwhere(np.ones((15, 20)))
    boxes = np.hstack([starts + 1, starts + 8]) / np.tile(SIZE, 2)
    tiles = jdi.tile([jdi.Example(aerial(SIZE).image, boxes, [0] * 300)], 64)
    pipeline = pipeline_of(tiles, max_boxes=64)
    assert with_truth(CocoEvaluator(tiles), pipeline).compute()["AR100"] == pytest.approx(1 / 3)
    assert "300 objects of one class, but only 100" in caplog.text
    figures = with_truth(CocoEvaluator(tiles, max_detections=500), pipeline).compute()
    assert (figures["AP"], figures["AR500"]) == pytest.approx((1, 1))


@needs_shared
def test_dotas_own_objects_on_tiles_score_as_on_the_whole_images():
    tiles = jdi.tile(jdi.open_source(SHARED / "data/dota"), 512)
    evaluator = CocoEvaluator(tiles, max_detections=1000)
    assert with_truth(evaluator, pipeline_of(tiles, max_boxes=400)).compute()["AP"] > 0.99
