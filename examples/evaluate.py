"""COCO's mean average precision of a detector."""

from collections.abc import Callable

from detector import Detections
from jax.sharding import Sharding

import jaxdet_input as jdi


def evaluate(
    pipeline: jdi.Pipeline,
    detect: Callable[[jdi.Batch], Detections],
    sharding: Sharding | None = None,
) -> dict[str, float]:
    """Scores one epoch. Every process must call it, and all get the same result."""
    evaluator = jdi.evaluation.CocoEvaluator(pipeline)
    with pipeline.epoch(0, sharding) as batches:
        for batch in batches:
            evaluator.add(batch, *detect(batch))
    figures = evaluator.compute()
    names = {"images": "num_images", "mAP": "AP", "mAP@0.5": "AP50", "mAP@0.75": "AP75"}
    return {name: figures[key] for name, key in names.items()}
