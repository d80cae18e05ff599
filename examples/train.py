"""Trains a small detector, resumes from its last checkpoint, and reports COCO mAP.

The config is YAML or TFOD's, and needs both splits. Only its input settings are read. The workdir
holds the last two checkpoints, and all processes must see it, so on a pod give a gs:// path.

The exit status is 0 once training and evaluation have finished, and 143 after SIGTERM made it save
and stop. One process's signal stops all of them, some steps later, and a signal during evaluation
is ignored. Run the same command again to go on. With the same options and devices, the final
weights equal those of an unbroken run bit for bit, after SIGTERM or SIGKILL.
"""

import argparse
import functools
import json
import signal
import sys
from typing import Any, NamedTuple

import checkpoints
import cluster
import detector
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from evaluate import evaluate
from flax import nnx
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxdet_input as jdi

PREEMPTED = 128 + signal.SIGTERM.value
LOG_EVERY = 100


class State(NamedTuple):
    """With the iterator, all that a checkpoint holds."""

    params: Any
    optimizer: optax.OptState


class Trainer:
    """The compiled functions of a model whose state is replicated over `mesh`."""

    def __init__(self, num_classes: int, steps: int, mesh: Mesh) -> None:
        self._build = lambda: detector.Detector(num_classes)
        self._graph = nnx.graphdef(nnx.eval_shape(self._build))
        self._optimizer = detector.optimizer(steps)
        replicated = NamedSharding(mesh, P())
        self.initial_state = jax.jit(self._initial_state, out_shardings=replicated)
        self.detect = jax.jit(self._detect)
        self._jitted_step = jax.jit(self._step, out_shardings=replicated, donate_argnums=0)
        self._steps: dict[tuple[int, ...], Any] = {}

    def compile(self, pipeline: jdi.Pipeline, sharding: NamedSharding) -> None:
        """Compiles the input and the step for every shape, so that no later step waits for that."""
        pipeline.compile(sharding)
        state = self.initial_state.eval_shape()
        for spec in pipeline.specs(sharding):
            self._steps[spec.image.shape] = self._jitted_step.lower(state, spec).compile()

    def step(self, state: State, batch: jdi.Batch) -> tuple[State, jax.Array]:
        """Trains on one batch, and returns the new state and the loss."""
        result = self._steps[batch.image.shape](state, batch)
        # With several CPU devices, JAX can deadlock when Python runs many steps ahead.
        return jax.block_until_ready(result) if jax.default_backend() == "cpu" else result

    def _initial_state(self) -> State:
        params = nnx.state(self._build())
        return State(params, self._optimizer.init(params))

    def _step(self, state: State, batch: jdi.Batch) -> tuple[State, jax.Array]:
        def loss_of(params: Any) -> jax.Array:
            return detector.loss(nnx.merge(self._graph, params)(batch.image), batch.targets)

        loss, gradients = jax.value_and_grad(loss_of)(state.params)
        updates, optimizer = self._optimizer.update(gradients, state.optimizer, state.params)
        return State(optax.apply_updates(state.params, updates), optimizer), loss

    def _detect(self, params: Any, batch: jdi.Batch) -> detector.Detections:
        return detector.decode(nnx.merge(self._graph, params)(batch.image), batch)


def train(
    trainer: Trainer,
    batches: jdi.BatchIterator[jdi.Batch],
    manager: ocp.CheckpointManager,
    preemption: cluster.Preemption,
    args: argparse.Namespace,
) -> State | None:
    """Runs from the last checkpoint to the last step, or returns None if SIGTERM came first."""
    # Shapes with today's shardings, so the checkpoint may come from any number of devices.
    wanted = ocp.args.Composite(
        state=ocp.args.StandardRestore(trainer.initial_state.eval_shape()),
        data=jdi.checkpoint.IteratorRestore(batches),
    )
    step, restored = checkpoints.restore_latest(manager, wanted)
    state = restored["state"] if restored else trainer.initial_state()
    if restored:
        say(f"resumed from step {step}")

    def save() -> None:
        # Saving synchronises the processes, which on CPUs must not overlap a step's collectives.
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(jax.block_until_ready(state)),
            data=jdi.checkpoint.IteratorSave(batches),
        )
        manager.save(step, args=items, force=True)

    must_stop = preemption.came_before(step)
    # A batch is taken only when it will be trained on, since the iterator's state counts it.
    while not must_stop and step < args.steps and (batch := next(batches, None)) is not None:
        state, loss = trainer.step(state, batch)
        step += 1
        if step % LOG_EVERY == 0:
            say(f"step {step}: loss {float(loss):.3f}")
        if manager.should_save(step):
            save()
        must_stop = preemption.reached(step)
    if step > (manager.latest_step() or 0):
        save()
    manager.wait_until_finished()
    say(f"saved step {step}" + (" and stopped on SIGTERM" if must_stop else ""))
    return None if must_stop else state


def run(args: argparse.Namespace) -> int:
    """Returns the exit status."""
    cluster.join(args)
    preemption = cluster.Preemption()
    overrides: dict[str, Any] = {"label_map": args.label_map, "masks": False, "keypoints": False}
    if args.batch_size:
        overrides["batch_size"] = args.batch_size
    if args.buckets:
        overrides["buckets"] = args.buckets
    training = jdi.Pipeline.from_config(
        args.config, "train", input=args.input, targets=detector.HEATMAPS, **overrides
    )
    held_out = jdi.Pipeline.from_config(args.config, "eval", input=args.eval_input, **overrides)

    mesh = Mesh(np.array(jax.devices()), "data")
    sharding = NamedSharding(mesh, P("data"))
    trainer = Trainer(detector.num_classes(training), args.steps, mesh)
    say(f"processes: {jax.process_count()}, devices: {mesh.size} x {jax.default_backend()}")
    say(f"compiling for {', '.join(f'{height} x {width}' for height, width in training.shapes)}")
    trainer.compile(training, sharding)

    with (
        checkpoints.open_manager(args.workdir, args.checkpoint_every) as manager,
        training.iterate(sharding) as batches,
    ):
        state = train(trainer, batches, manager, preemption, args)
    if state is None:
        return PREEMPTED
    say(json.dumps(evaluate(held_out, functools.partial(trainer.detect, state.params), sharding)))
    return 0


def say(text: str) -> None:
    """Prints once, however many processes there are."""
    if jax.process_index() == 0:
        print(text, flush=True)


def count(text: str) -> int:
    """An argument type for whole numbers from 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, but is {text!r}")
    return int(text)


def main() -> int:
    """Returns the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a TFOD pipeline.config or a .yaml file")
    parser.add_argument("--workdir", required=True, metavar="DIR", help="a folder or gs:// path")
    parser.add_argument(
        "--steps",
        type=count,
        default=1000,
        metavar="N",
        help="the last step, where the learning rate is 0 (default: 1000)",
    )
    parser.add_argument("--batch-size", type=count, metavar="B", help="over all devices")
    parser.add_argument("--buckets", type=count, metavar="N", help="lets batches have N shapes")
    parser.add_argument("--input", metavar="PATH", help="in place of the config's")
    parser.add_argument("--eval-input", metavar="PATH", help="in place of the config's")
    parser.add_argument("--label-map", metavar="FILE", help="in place of the config's")
    parser.add_argument(
        "--checkpoint-every", type=count, default=200, metavar="N", help="default: 200 steps"
    )
    cluster.add_arguments(parser)
    args = parser.parse_args()
    cluster.check_arguments(parser, args)
    try:
        return run(args)
    except (jdi.ConfigError, jdi.DataError, jdi.StateError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
