"""Trains the detector on a TFDS slice, through a Grain filter and a random host op.

Kill it at any time, and run it again on any number of processes. It goes on from its last
checkpoint, and the line of each step shows that the batches are the same.
"""

import argparse
import dataclasses

import checkpoints
import cluster
import detector
import grain
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from train import Trainer, count, say

import jaxdet_input as jdi


class AddNoise(grain.transforms.RandomMap):
    """Stands for any code of your own that needs the pixels."""

    def random_map(self, example: jdi.Example, rng: np.random.Generator) -> jdi.Example:
        pixels = jdi.decode_image(example.image)
        noisy = pixels + rng.normal(0, rng.uniform(0, 12), pixels.shape)
        return dataclasses.replace(example, image=noisy.clip(0, 255).astype(np.uint8))


def pipeline_of(dataset: str, size: int) -> jdi.Pipeline:
    source = jdi.open_source(dataset, split="train[:80%]")
    crowded = grain.MapDataset.source(source).filter(lambda example: len(example.boxes) > 1)
    return jdi.Pipeline(
        crowded,
        batch_size=8,
        host_ops=[AddNoise()],
        augment=[jdi.ops.RandomHorizontalFlip()],
        resize=jdi.ops.FixedShapeResizer(size, size),
        targets=detector.HEATMAPS,
    )


def checksum(batch: jdi.Batch) -> jax.Array:
    """Sums a sample of the pixels, each row's with a weight of its own."""
    levels = jnp.round(batch.image[:, ::4, ::4]).astype(jnp.uint32).sum((1, 2, 3))
    return (levels * jnp.arange(1, len(levels) + 1, dtype=jnp.uint32)).sum()


def main(args: argparse.Namespace) -> None:
    cluster.join(args)
    pipeline, mesh = pipeline_of(args.dataset, args.size), Mesh(np.array(jax.devices()), "data")
    sharding = NamedSharding(mesh, P("data"))
    trainer = Trainer(detector.num_classes(pipeline), args.steps, mesh)
    trainer.compile(pipeline, sharding)
    summary = jax.jit(
        lambda batch: (batch.record_index, checksum(batch)), out_shardings=NamedSharding(mesh, P())
    )

    # From here on it is Grain's: this stage numbers the steps, and its state is saved with ours.
    steps = iter(pipeline.to_iter_dataset(sharding).map_with_index(lambda i, batch: (i + 1, batch)))
    with checkpoints.open_manager(args.workdir, args.checkpoint_every) as manager:
        state = ocp.args.StandardRestore(trainer.initial_state.eval_shape())
        wanted = ocp.args.Composite(state=state, data=jdi.checkpoint.IteratorRestore(steps))
        step, restored = checkpoints.restore_latest(manager, wanted)
        state = restored["state"] if restored else trainer.initial_state()
        if restored:
            say(f"resumed from step {step}")
        while step < args.steps:
            step, batch = next(steps)
            records, pixels = jax.device_get(summary(batch))
            state, loss = jax.block_until_ready(trainer.step(state, batch))
            say(f"step {step}: records {records}, pixels {pixels}, loss {float(loss):.3f}")
            data = jdi.checkpoint.IteratorSave(steps)
            manager.save(
                step, args=ocp.args.Composite(state=ocp.args.StandardSave(state), data=data)
            )
    steps.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a prepared folder, or a name such as tfds:voc/2007")
    parser.add_argument("--workdir", required=True, metavar="DIR", help="a folder or gs:// path")
    parser.add_argument("--steps", type=count, default=1000, metavar="N", help="default: 1000")
    parser.add_argument("--size", type=count, default=192, help="of the images; default: 192")
    parser.add_argument(
        "--checkpoint-every", type=count, default=20, metavar="N", help="default: 20 steps"
    )
    cluster.add_arguments(parser)
    cluster.check_arguments(parser, arguments := parser.parse_args())
    main(arguments)
