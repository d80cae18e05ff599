"""Trains the same detector with `pmap`, on one host and without checkpoints."""

import argparse
import json
from typing import Any

import detector
import jax
import numpy as np
import optax
from evaluate import evaluate
from flax import nnx

import jaxdet_input as jdi


def main(config: str, steps: int) -> None:
    """Prints the loss as it goes, and COCO mAP at the end."""
    training = jdi.Pipeline.from_config(config, "train", targets=detector.HEATMAPS)
    held_out = jdi.Pipeline.from_config(config, "eval")
    num_classes = detector.num_classes(training)
    graph, initial = jax.jit(lambda: nnx.split(detector.Detector(num_classes)))()
    optimizer = detector.optimizer(steps)

    def loss_of(params: Any, batch: jdi.Batch) -> jax.Array:
        return detector.loss(nnx.merge(graph, params)(batch.image), batch.targets)

    def update(params: Any, moments: Any, batch: jdi.Batch) -> tuple[Any, Any, jax.Array]:
        loss, gradients = jax.lax.pmean(jax.value_and_grad(loss_of)(params, batch), "devices")
        updates, moments = optimizer.update(gradients, moments, params)
        return optax.apply_updates(params, updates), moments, loss

    replicate = jax.pmap(lambda _: (initial, optimizer.init(initial)))
    params, moments = replicate(np.arange(jax.local_device_count()))
    train_step = jax.pmap(update, "devices")
    with training.iterate(layout="pmap") as batches:  # [devices, rows per device, ...]
        for step, batch in zip(range(1, steps + 1), batches, strict=False):
            params, moments, loss = train_step(params, moments, batch)
            if jax.default_backend() == "cpu":  # Several CPU devices can deadlock without this.
                loss.block_until_ready()
            if step % 100 == 0 or step == steps:
                print(f"step {step}: loss {np.mean(loss):.3f}", flush=True)

    model = nnx.merge(graph, jax.tree.map(lambda copies: copies[0], jax.device_get(params)))
    detect = jax.jit(lambda batch: detector.decode(model(batch.image), batch))
    print(json.dumps(evaluate(held_out, detect)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a TFOD pipeline.config or a .yaml file")
    parser.add_argument("--steps", type=int, default=1000, metavar="N", help="default: 1000")
    main(**vars(parser.parse_args()))
