"""Prints what buckets and packed masks save and cost, each figure beside its target.

The data needs masks. Contenders take turns, and ratios are taken within a turn.
"""

import argparse
import io
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from PIL import Image
from prepare import write_repeated
from suite import run

import jaxdet_input as jdi
from jaxdet_input._src.io.images import decode_bytes
from jaxdet_input._src.pipeline.pipeline import host_of
from jaxdet_input._src.sources.writer.annotations import serialize

SHAPES, GLOBAL_BATCH = 8, 64
SMALL_BATCH = 4  # For what runs a model or the device program on this machine's cores.
STEP_SECONDS = 0.1
# Eval goes through the data many times, so that a small dataset fills whole windows.
RECIPES: dict[str, tuple[dict[str, Any], float]] = {
    "retinanet": (jdi.recipes.retinanet(), 0.85),
    "detr": (jdi.recipes.detr(), 0.75),
    "retinanet eval": (jdi.recipes.retinanet("eval") | {"num_epochs": 100}, 0.92),
}

Row = tuple[str, Sequence[float], str]  # A title, a value for each turn, and a target.


def retinanet(source: Any, batch_size: int, **arguments: Any) -> jdi.Pipeline:
    return jdi.Pipeline(source, batch_size=batch_size, **jdi.recipes.retinanet() | arguments)


def picture_share(source: Any, args: argparse.Namespace) -> Iterator[Row]:
    for name, (recipe, target) in RECIPES.items():
        for buckets in (None, SHAPES):
            pipeline = jdi.Pipeline(source, batch_size=GLOBAL_BATCH, buckets=buckets, **recipe)
            share = pipeline.describe().facts["picture_share"]
            yield (
                f"Picture share, {name}, buckets={buckets}",
                [share],
                f">= {target}" * bool(buckets),
            )


def bytes_sent(source: Any, args: argparse.Namespace) -> Iterator[Row]:
    cases = {
        "retinanet with masks": (jdi.recipes.retinanet() | {"masks": True}, "< 2"),
        "copy_paste": (jdi.recipes.copy_paste(), ""),
        "yolox": (jdi.recipes.yolox(), ""),
        "yolox after its mosaic": (jdi.recipes.yolox(final_epochs=300), ""),
        "retinanet eval with buckets": (RECIPES["retinanet eval"][0] | {"buckets": SHAPES}, ""),
    }
    for name, (recipe, target) in cases.items():
        with jdi.Pipeline(source, batch_size=8, **recipe).host_batches() as batches:
            sizes = [
                sum(leaf.nbytes for leaf in jax.tree.leaves(raw)) / 8e6
                for raw in itertools.islice(batches, args.steps)
            ]
            if batches.counts["coarsened_masks"]:
                sys.exit(f"Masks lost resolution in {name}, so its bytes do not count.")
        yield f"MB sent per image, {name}", [statistics.mean(sizes)], target


def planning(source: Any, args: argparse.Namespace) -> Iterator[Row]:
    images = [source[index].image for index in range(min(len(source), 50))]
    for name in ("retinanet", "detr"):
        recipe, shares = RECIPES[name][0], []
        pipeline = jdi.Pipeline(source, batch_size=GLOBAL_BATCH, buckets=SHAPES, **recipe)
        planner, rows = host_of(pipeline).planner, GLOBAL_BATCH * jdi.Buckets().window
        assert planner
        for turn in range(args.turns):
            windows = [range(n * rows, (n + 1) * rows) for n in range(10 * turn, 10 * turn + 10)]
            decoding = cpu_seconds_each(decode_bytes, images)
            shares.append(100 * cpu_seconds_each(planner.plan, windows) / rows / decoding)
        yield f"Planning over decoding, %, {name}", shares, "< 2"


def cpu_seconds_each(work: Callable[[Any], Any], items: Sequence[Any]) -> float:
    start = time.process_time()
    for item in items:
        work(item)
    return (time.process_time() - start) / len(items)


def training(source: Any, args: argparse.Namespace) -> Iterator[Row]:
    """Trains the example's detector through one whole window, with everything compiled."""
    sys.path.append(str(Path(__file__).parent.parent / "examples"))
    import detector
    from train import Trainer

    mesh = Mesh(np.array(jax.devices()[:1]), "data")
    sharding = NamedSharding(mesh, PartitionSpec("data"))

    def contender(buckets: jdi.Buckets | None) -> Callable[[], float]:
        pipeline = retinanet(source, SMALL_BATCH, buckets=buckets, targets=detector.HEATMAPS)
        trainer = Trainer(detector.num_classes(pipeline), 1000, mesh)
        trainer.compile(pipeline, sharding)

        def images_per_s() -> float:
            state = trainer.initial_state()
            with pipeline.iterate(sharding) as batches:
                start = time.perf_counter()
                for batch in itertools.islice(batches, args.steps):
                    state = jax.block_until_ready(trainer.step(state, batch)[0])
                return args.steps * SMALL_BATCH / (time.perf_counter() - start)

        return images_per_s

    plain, bucketed = contender(None), contender(jdi.Buckets(SHAPES, window=args.steps))
    turns = [(plain(), bucketed()) for _ in range(args.turns)]
    yield "Trainer's images/s without buckets", [without for without, _ in turns], ""
    yield "Trainer's images/s, with buckets over without", [b / a for a, b in turns], ">= 1.8"


def feeding(source: Any, args: argparse.Namespace) -> Iterator[Row]:
    pipeline = retinanet(source, SMALL_BATCH, buckets=SHAPES)
    pipeline.compile()
    cases = {
        "one step ahead": (True, True, ">= 98"),
        "waiting for each step": (True, False, ""),
        "waiting for each step, transform=False": (False, False, ""),
    }
    for name, (transform, is_ahead, target) in cases.items():
        shares = []
        for _ in range(args.turns):
            with pipeline.iterate(transform=transform) as batches:
                fixed = train_asleep(itertools.repeat(next(batches)), args.steps, is_ahead)
                # Through a window's end, and far enough that what was prefetched counts for little.
                shares.append(200 * fixed / train_asleep(batches, 2 * args.steps, is_ahead))
        yield f"Speed over one fixed batch's, %, {name}", shares, target


def train_asleep(batches: Iterator[Any], steps: int, is_ahead: bool) -> float:
    """Times a trainer whose steps take no core, as on an accelerator.

    Args:
        is_ahead: Whether it asks for the next batch while a step runs, as JAX's dispatch lets it.
    """
    start = busy_until = time.perf_counter()
    for batch in itertools.islice(batches, steps):
        jax.block_until_ready(batch)
        time.sleep(max(busy_until - time.perf_counter(), 0))
        busy_until = time.perf_counter() + STEP_SECONDS
        if not is_ahead:
            time.sleep(STEP_SECONDS)
    return busy_until - start


def starting(source: Any, args: argparse.Namespace) -> Iterator[Row]:
    """Starts new processes on many tiny records, whose aspect ratios are those of the data."""
    records = []
    for index in range(min(len(source), 50)):
        image, buffer = Image.open(io.BytesIO(source[index].image)), io.BytesIO()
        Image.new("L", (image.width // 10, image.height // 10)).save(buffer, "PNG")
        records.append(
            serialize(jdi.Example(buffer.getvalue(), [[0, 0, 1, 1]], [0]), jdi.LabelMap(("a",)))
        )
    with tempfile.TemporaryDirectory() as folder:
        path, cache = Path(folder, "a.tfrecord"), Path(folder, "cache")
        write_repeated(records, [path], args.records)

        def seconds(buckets: int) -> float:
            command = [sys.executable, __file__, "--input", path, "--first-batch", buckets]
            start = time.time()
            return run(command, os.environ | {"JAXDET_INPUT_CACHE": str(cache)})["ready_at"] - start

        seconds(0)
        yield f"First batch of {args.records:,} records, cold table, s", [seconds(SHAPES)], ""
        turns = [(seconds(0), seconds(SHAPES)) for _ in range(args.turns)]
        yield "First batch without buckets, s", [without for without, _ in turns], ""
        yield "First batch, warm table, s more than without", [b - a for a, b in turns], "< 2"
        (table,) = cache.glob("*.sizes")
        yield "Size table, bytes a record", [table.stat().st_size / args.records], "8"


def first_batch(source: Any, buckets: int) -> float:
    """Returns when the first batch was ready."""
    with retinanet(source, SMALL_BATCH, buckets=buckets or None).iterate() as batches:
        jax.block_until_ready(next(batches))
        return time.time()


PARTS = {f.__name__: f for f in (picture_share, bytes_sent, planning, starting, feeding, training)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", required=True)
    parser.add_argument("--label-map")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--steps", type=int, default=64, help="per turn")
    parser.add_argument("--records", type=int, default=10**6, help="for the time to start")
    parser.add_argument("--first-batch", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    source = jdi.open_source(args.input, label_map=args.label_map)
    if args.first_batch is not None:
        print(json.dumps({"ready_at": first_batch(source, args.first_batch)}))
        return
    print("| Figure | Median | Range | Target |\n|---|--:|--:|--:|")
    for name in args.only:
        for title, values, target in PARTS[name](source, args):
            spread = f"{min(values):.3g} to {max(values):.3g}" * (len(values) > 1)
            print(f"| {title} | {np.median(values):.3g} | {spread} | {target} |", flush=True)


if __name__ == "__main__":
    main()
