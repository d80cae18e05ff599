"""Checks order, resuming and throughput on a pod. Run it on all workers, before any training.

Without a config it uses generated JPEGs in memory, which tests the pod apart from its storage.
"""

import argparse
import dataclasses
import io
import itertools
import json
import sys
import time
import zlib
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input import ops

RESUMED_STEPS = 3


def main() -> int:
    """Returns the exit status, which is the same on every host."""
    args = parse_arguments()
    join_pod(args)
    try:
        pipeline = pipeline_of(args)
        report(
            f"{jax.process_count()} hosts, {jax.device_count()} devices "
            f"({jax.devices()[0].device_kind}), {len(pipeline.source)} records, "
            f"batches of {pipeline.batch_size}"
        )
        passed = [
            verdict("order", check_order(pipeline, args.steps)),
            verdict("resume", check_resume(pipeline)),
        ]
        rate = on_all_hosts(np.float32(throughput(pipeline, args.steps))).min()
    except (jdi.ConfigError, jdi.DataError) as error:
        sys.exit(f"Host {jax.process_index()}: {error}")
    problem = f"below {args.min_rate:g} images/s" if rate < args.min_rate else None
    passed.append(verdict(f"throughput, {rate:.0f} images/s over all hosts", problem))
    return 0 if all(passed) else 1


def parse_arguments() -> argparse.Namespace:
    """The options for pods are the trainer's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", help="a TFOD pipeline.config or a .yaml file")
    parser.add_argument("--input", nargs="+", metavar="PATH", help="in place of the config's")
    parser.add_argument("--label-map", metavar="FILE", help="in place of the config's")
    parser.add_argument("--batch-size", type=int, help="by default the config's, or 8 per device")
    parser.add_argument("--steps", type=int, default=50, help="for order and for throughput")
    parser.add_argument("--min-rate", type=float, default=0, help="images/s to fail below")
    pod = parser.add_mutually_exclusive_group()
    pod.add_argument("--distributed", action="store_true", help="on a real pod")
    pod.add_argument("--coordinator", metavar="HOST:PORT", help="on a local pod of CPU processes")
    parser.add_argument("--num-processes", type=int, default=1)
    parser.add_argument("--process-id", type=int, default=0)
    parser.add_argument("--cpu-devices", type=int)
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    if (args.input or args.label_map) and not args.config:
        parser.error("--input and --label-map need a config")
    return args


def join_pod(args: argparse.Namespace) -> None:
    """Must come before any other use of JAX."""
    if args.cpu_devices:
        jax.config.update("jax_num_cpu_devices", args.cpu_devices)
    if args.distributed:
        jax.distributed.initialize()
    elif args.coordinator:
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        # On CPUs only process 0 finds its programs in the cache, and then JAX 0.12 can hang.
        jax.config.update("jax_enable_compilation_cache", False)
        jax.distributed.initialize(
            args.coordinator,
            args.num_processes,
            args.process_id,
            cluster_detection_method="deactivate",  # Detection may query a metadata server.
            coordinator_bind_address=args.coordinator,
        )


def pipeline_of(args: argparse.Namespace) -> jdi.Pipeline:
    """An endless stream over all records, whatever the config says."""
    overrides: dict[str, Any] = {"num_epochs": None, "sample_1_of_n_examples": 1}
    if args.batch_size is not None:
        overrides["batch_size"] = args.batch_size
    if args.config:
        return jdi.Pipeline.from_config(
            args.config, input=args.input, label_map=args.label_map, **overrides
        )
    overrides.setdefault("batch_size", 8 * jax.device_count())
    return jdi.Pipeline(
        [generated(seed) for seed in range(13)] * 77,
        augment=[ops.RandomHorizontalFlip(), ops.SSDRandomCrop()],
        resize=ops.FixedShapeResizer(640, 640),
        **overrides,
    )


def generated(seed: int) -> jdi.Example:
    """A JPEG of 480 x 640 pixels, with one box."""
    noise = np.random.default_rng(seed).integers(0, 256, (120, 160, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(noise).resize((640, 480)).save(file, "JPEG", quality=90)
    return jdi.Example(file.getvalue(), [[0.2, 0.2, 0.8, 0.8]], [0])


def check_order(pipeline: jdi.Pipeline, steps: int) -> str | None:
    """What is wrong with the order of the rows of all hosts together, if anything."""
    with pipeline.iterate() as batches:
        found = np.concatenate(
            [
                multihost_utils.process_allgather(batch.record_index, tiled=True)
                for batch in itertools.islice(batches, steps)
            ]
        )
    size = len(pipeline.source)
    for start in range(0, len(found), size):
        epoch = found[start : start + size]
        if len(np.unique(epoch)) < len(epoch):
            return f"epoch {start // size} repeats a record"
    sampler = jdi.EpochSampler(size, seed=pipeline.seed, shuffle=pipeline.shuffle)
    for position, record in enumerate(found):
        if record != (expected := sampler[position].record_key):
            return f"position {position} holds record {record}, not {expected}"
    return None


def check_resume(pipeline: jdi.Pipeline) -> str | None:
    """What is wrong with this host's rows after a new pipeline takes over a state, if anything."""
    with pipeline.iterate() as batches:
        next(batches)
        saved = json.dumps(batches.get_state(), sort_keys=True)
        expected = [checksum(next(batches)) for _ in range(RESUMED_STEPS)]
    if len(np.unique(on_all_hosts(np.uint32(zlib.crc32(saved.encode()))))) > 1:
        return f"hosts differ in their data or config; this one's state is {saved}"
    with dataclasses.replace(pipeline).iterate() as batches:
        batches.set_state(json.loads(saved))
        found = [checksum(next(batches)) for _ in range(RESUMED_STEPS)]
    return None if found == expected else "the resumed batches differ"


def checksum(batch: jdi.Batch) -> list[int]:
    """Of every field of this host's rows."""
    shards = (shard for leaf in jax.tree.leaves(batch) for shard in leaf.addressable_shards)
    return [zlib.crc32(np.asarray(shard.data).tobytes()) for shard in shards]


def throughput(pipeline: jdi.Pipeline, steps: int) -> float:
    """Global images per second at this host's pace, on records that no other check has read."""
    with pipeline.iterate() as batches:
        unread = (steps + RESUMED_STEPS + pipeline.prefetch + 1) * pipeline.batch_size
        batches.set_state({**batches.get_state(), "position": unread})
        for _ in range(pipeline.prefetch + 1):  # Batches made in advance would count as free.
            jax.block_until_ready(next(batches))
        multihost_utils.sync_global_devices("throughput")
        start = time.perf_counter()
        for batch in itertools.islice(batches, steps):
            jax.block_until_ready(batch)
        return steps * pipeline.batch_size / (time.perf_counter() - start)


def verdict(name: str, problem: str | None) -> bool:
    """Whether no host has a problem. Each host tells its own."""
    if problem:
        print(f"Host {jax.process_index()}: {name}: {problem}", file=sys.stderr, flush=True)
    passed = not on_all_hosts(np.int32(problem is not None)).any()
    report(f"{name}: {'ok' if passed else 'FAILED'}")
    return passed


def on_all_hosts(value: np.generic) -> np.ndarray:
    """Every host's value."""
    return np.asarray(multihost_utils.process_allgather(np.asarray(value)))


def report(line: str) -> None:
    """Prints once for the pod."""
    if jax.process_index() == 0:
        print(line, flush=True)


if __name__ == "__main__":
    sys.exit(main())
