"""COCO's mean average precision, in the pixels of the stored images.

Predictions go back through `Batch.to_original`. The ground truth is read from the source and never
passes through the pipeline, so a mistake in the pipeline cannot cancel out.
"""

import contextlib
import io
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from detector import Detections
from jax.experimental import multihost_utils
from jax.sharding import Sharding
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import jaxdet_input as jdi

Annotation = dict[str, Any]


def evaluate(
    pipeline: jdi.Pipeline,
    detect: Callable[[jdi.Batch], Detections],
    sharding: Sharding | None = None,
) -> dict[str, float]:
    """Scores one epoch. Every process must call it, and all get the same result.

    Args:
        pipeline: Of the eval split.
        detect: Gives boxes in the pipeline's `box_format` and `box_units`.
        sharding: Of the batches.
    """
    indices, found = [], []
    with pipeline.epoch(0, sharding) as batches:
        for batch in batches:
            rows = multihost_utils.process_allgather(_restored(batch, detect(batch)), tiled=True)
            for is_real, index, boxes, scores, labels in zip(*rows, strict=True):
                if is_real:
                    indices.append(int(index))
                    found += [
                        _annotation(int(index), label, box, score=float(score))
                        for box, score, label in zip(boxes, scores, labels, strict=True)
                        if score > 0
                    ]
    truth = [each for index in indices for each in _ground_truth(index, pipeline.source[index])]

    with contextlib.redirect_stdout(io.StringIO()):
        scorer = COCOeval(_dataset(indices, truth), _dataset(indices, found), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    names = ("mAP", "mAP@0.5", "mAP@0.75")
    return {"images": len(indices)} | dict(zip(names, scorer.stats[:3].tolist(), strict=True))


@jax.jit
def _restored(batch: jdi.Batch, found: Detections) -> tuple[jax.Array, ...]:
    boxes = batch.to_original(found.boxes, format="xywh")
    return batch.example_mask, batch.record_index, boxes, found.scores, found.labels


def _ground_truth(index: int, example: jdi.Example) -> list[Annotation]:
    if isinstance(example.image, np.ndarray):
        height, width = example.image.shape[:2]
    else:
        width, height = Image.open(io.BytesIO(example.image)).size
    annotations = []
    for i, (top, left, bottom, right) in enumerate(example.boxes * [height, width, height, width]):
        if example.labels[i] < 0:  # A class that the label map lacks.
            continue
        box = np.array([left, top, right - left, bottom - top])
        is_crowd = example.is_crowd is not None and example.is_crowd[i]
        annotations.append(_annotation(index, example.labels[i], box, iscrowd=int(is_crowd)))
    return annotations


def _annotation(index: int, label: int, xywh: np.ndarray, **more: float) -> Annotation:
    box = xywh.tolist()
    area = box[2] * box[3]
    return {"image_id": index, "category_id": int(label) + 1, "bbox": box, "area": area} | more


def _dataset(indices: list[int], annotations: list[Annotation]) -> COCO:
    """Unlike `COCO.loadRes`, this takes an empty list too."""
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in indices],
        "categories": [{"id": i} for i in {each["category_id"] for each in annotations}],
        # COCOeval takes the id 0 for "no match".
        "annotations": [each | {"id": i} for i, each in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco
