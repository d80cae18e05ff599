"""Compares `CocoEvaluator` with pycocotools alone, on a COCO JSON file repeated to 5,000 images.

Each image has 100 detections: its objects, displaced, and random boxes. Both start from the file
and from predictions in memory, ours from arrays and pycocotools from its list of dicts.
"""

import argparse
import contextlib
import io
import itertools
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import jaxdet_input as jdi

DETECTIONS = 100
Added = tuple[jdi.Batch, np.ndarray, np.ndarray, np.ndarray]


def repeated(annotations: Path, count: int, folder: Path) -> Path:
    """Writes a dataset of `count` images into a folder, and returns its JSON file."""
    content, source = json.loads(annotations.read_text()), jdi.open_source(annotations)
    images, objects = [], []
    originals = itertools.cycle(enumerate(content["images"]))
    for number, (index, image) in enumerate(itertools.islice(originals, count)):
        if number == index:
            (folder / f"{index}.jpg").write_bytes(bytes(source[index].image))
        images.append(image | {"id": number + 1, "file_name": f"{index}.jpg"})
        own = (each for each in content["annotations"] if each["image_id"] == image["id"])
        objects += [each | {"image_id": number + 1} for each in own]
    objects = [each | {"id": number + 1} for number, each in enumerate(objects)]
    path = folder / "instances.json"
    path.write_text(json.dumps({"info": {}} | content | {"images": images, "annotations": objects}))
    return path


def predicted(batch: jdi.Batch, num_classes: int, rng: np.random.Generator) -> Added:
    """Takes boxes as `xywh` fractions. Half of the random ones have a class of the image."""
    shape = batch.valid.shape
    near = batch.boxes + batch.boxes[..., [2, 3, 2, 3]] * rng.uniform(-0.15, 0.15, (*shape, 4))
    boxes = np.where(batch.valid[..., None], near, rng.uniform(0, 0.5, (*shape, 4)))
    slots = rng.integers(batch.valid.sum(1, keepdims=True).clip(1), size=shape)
    present = np.take_along_axis(np.asarray(batch.labels), slots, 1).clip(0)
    guesses = np.where(rng.random(shape) < 0.5, present, rng.integers(num_classes, size=shape))
    scores = rng.random(shape) * np.where(batch.valid, 1, 0.5)
    labels = np.where(batch.valid, batch.labels, guesses)
    return batch, boxes.astype(np.float32), scores.astype(np.float32), labels


def ours(path: Path, predictions: list[Added]) -> jdi.evaluation.CocoEvaluator:
    evaluator = jdi.evaluation.CocoEvaluator(jdi.open_source(path))
    for each in predictions:
        evaluator.add(*each)
    return evaluator


def theirs(path: Path, results: list[dict[str, Any]]) -> np.ndarray:
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(str(path))
        scorer = COCOeval(truth, truth.loadRes(results), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return scorer.stats


def turn(path: Path, predictions: list[Added], results: Path) -> tuple[float, float, float]:
    """Returns our seconds, those of pycocotools, and the largest difference of a figure."""
    start = time.perf_counter()
    figures = list(ours(path, predictions).compute().values())
    seconds = time.perf_counter() - start
    entries = json.loads(results.read_text())
    start = time.perf_counter()
    expected = theirs(path, entries)
    return seconds, time.perf_counter() - start, np.abs(figures[:12] - expected).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", required=True, type=Path, help="a COCO JSON file")
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path, rng = repeated(args.input, args.images, Path(folder)), np.random.default_rng(0)
        source, resize = jdi.open_source(path), jdi.ops.FixedShapeResizer(8, 8)
        pipeline = jdi.Pipeline(
            source, batch_size=64, resize=resize, max_boxes=DETECTIONS, box_format="xywh"
        )
        batches = jax.device_get(list(pipeline.epoch(0)))
        assert source.label_map
        predictions = [predicted(each, source.label_map.num_classes, rng) for each in batches]
        ours(path, predictions).write_results(results := Path(folder, "results.json"))
        mine, other, gaps = np.transpose(
            [turn(path, predictions, results) for _ in range(args.turns)]
        )
    print(f"CocoEvaluator: {np.median(mine):.1f} s; pycocotools: {np.median(other):.1f} s")
    print("Ratio: {:.2f} ({:.2f}-{:.2f})".format(*np.quantile(mine / other, [0.5, 0, 1])))
    print(f"Largest difference of the twelve figures: {gaps.max():.1e}")


if __name__ == "__main__":
    main()
