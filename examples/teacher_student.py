"""Trains the detector on a few labelled images and many unlabelled ones, after Unbiased Teacher.

The teacher, a moving average of the student, labels the weak view of an image. Its boxes move to
the strong view within the jitted step, and the student learns from them there.
"""

import argparse
import dataclasses
import json
from typing import Any

import detector
import jax
import jax.numpy as jnp
import optax
from evaluate import evaluate
from flax import nnx

import jaxdet_input as jdi
from jaxdet_input import ops

WEAK = [ops.RandomHorizontalFlip()]
STRONG = [
    ops.RandomHSVGains(),
    ops.RandomHorizontalFlip(),
    ops.RandomAffine(0, min_scale=0.7, max_scale=1.3, max_translation=0.1),
]
MIN_SCORE = 0.4


def pseudo_labelled(weak: jdi.Batch, found: detector.Detections) -> jdi.Batch:
    """Returns the strong view, with the confident detections on the weak view as its objects."""
    strong = weak.views["strong"]
    boxes = strong.from_original(weak.to_original(found.boxes))
    valid = (found.scores > MIN_SCORE) & ((boxes[..., :2] >= 0) & (boxes[..., :2] < 1)).all(-1)
    weights, is_crowd = valid.astype(float), jnp.zeros_like(valid)
    return dataclasses.replace(
        strong, boxes=boxes, labels=found.labels, valid=valid, weights=weights, is_crowd=is_crowd
    )


def main(config: str, steps: int, labelled: float) -> None:
    """Prints the teacher's COCO mAP. The unlabelled images count from a third of the steps on."""
    base = jdi.Pipeline.from_config(config, "train", box_format="cxcywh", box_units="true")
    parts = jdi.split(base.source, {"labelled": labelled, "unlabelled": 1 - labelled})
    supervised = dataclasses.replace(base, source=parts["labelled"])
    two_views = dataclasses.replace(
        base, source=parts["unlabelled"], augment=WEAK, views={"strong": STRONG}
    )
    num_classes, optimizer = detector.num_classes(base), detector.optimizer(steps)
    graph, initial = jax.jit(lambda: nnx.split(detector.Detector(num_classes)))()

    def detect(params: Any, batch: jdi.Batch) -> detector.Detections:
        return detector.decode(nnx.merge(graph, params)(batch.image), batch, limit=20)

    @jax.jit
    def update(state: Any, known: jdi.Batch, weak: jdi.Batch, weight: float) -> Any:
        student, teacher, moments = state
        guessed = pseudo_labelled(weak, detect(teacher, weak))

        def loss_of(params: Any) -> jax.Array:
            model = nnx.merge(graph, params)
            first, second = (
                detector.loss(model(each.image), detector.HEATMAPS(each))
                for each in (known, guessed)
            )
            return first + weight * second

        updates, moments = optimizer.update(jax.grad(loss_of)(student), moments, student)
        student = optax.apply_updates(student, updates)
        return student, optax.incremental_update(student, teacher, 0.02), moments

    state = initial, initial, optimizer.init(initial)
    with supervised.iterate() as first, two_views.iterate() as second:
        for step, known, weak in zip(range(steps), first, second, strict=False):
            state = jax.block_until_ready(update(state, known, weak, float(3 * step >= steps)))

    held_out = jdi.Pipeline.from_config(config, "eval")
    print(json.dumps(evaluate(held_out, jax.jit(lambda batch: detect(state[1], batch)))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a TFOD pipeline.config or a .yaml file")
    parser.add_argument("--steps", type=int, default=1000, metavar="N", help="default: 1000")
    parser.add_argument("--labelled", type=float, default=0.1, metavar="SHARE", help="default: 0.1")
    main(**vars(parser.parse_args()))
