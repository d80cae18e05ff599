"""Prints what the recipes that join images cost the host, and how long their programs compile.

The host half is set against the bare decoding of as many images as a row uses, with the same
decoder, and with `cache_mb` against one such decoding. They take turns, and each figure is the
median of the turns' ratios of CPU time, with its quartiles.
"""

import argparse
import dataclasses
import itertools
import time
from collections.abc import Iterator

import jax
import numpy as np
from recipe_cases import busiest

import jaxdet_input as jdi
from jaxdet_input._src.io.images import decode_bytes
from jaxdet_input._src.pipeline.pipeline import program_of

_STEPS = 24


def records_of(raw: jdi.RawBatch) -> np.ndarray:
    """Returns the records that were loaded for a batch: its own, and their partners."""
    blocks = [raw, *(each for each in raw.inputs if isinstance(each, jdi.RawBatch))]
    return np.concatenate([block.record_index[block.example_mask] for block in blocks])


def host_seconds(batches: Iterator[jdi.RawBatch]) -> tuple[float, np.ndarray]:
    """Returns the CPU time of some steps, and the records that they loaded."""
    start = time.process_time()
    records = [records_of(raw) for raw in itertools.islice(batches, _STEPS)]
    time.sleep(0.5)  # The turn ends as it began, with the next batches prefetched.
    return time.process_time() - start, np.concatenate(records)


def turns(pipeline: jdi.Pipeline, count: int) -> Iterator[tuple[float, ...]]:
    """Yields images per row, and the ratios of the host half and the cached one to decoding."""
    images = [pipeline.source[index].image for index in range(len(pipeline.source))]
    with_cache = dataclasses.replace(pipeline, cache_mb=4096)
    with pipeline.host_batches() as plain, with_cache.host_batches() as cached:
        for batches in (plain, cached):
            host_seconds(batches)
        for _ in range(count):
            host, records = host_seconds(plain)
            start = time.process_time()
            for record in records:
                decode_bytes(images[record], accurate=pipeline.accurate_jpeg)
            decoding = time.process_time() - start
            used = len(records) / (_STEPS * pipeline.batch_size)
            yield used, host / decoding, host_seconds(cached)[0] / (decoding / used)


def compile_seconds(pipeline: jdi.Pipeline) -> float:
    """Returns the longest time that one of the pipeline's programs takes to trace and compile."""

    def seconds(raw: jdi.RawBatch) -> float:
        start = time.perf_counter()
        with jax.set_mesh(raw.key.sharding.mesh):
            program_of(pipeline).trace(raw).lower().compile()
        return time.perf_counter() - start

    return max(map(seconds, pipeline.specs(transform=False)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=["yolox", "yolo11", "deim", "rt_detr"])
    parser.add_argument("--input", required=True, help="a small dataset of JPEGs")
    parser.add_argument("--label-map")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--no-compile", action="store_true")
    args = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    source = jdi.open_source(args.input, label_map=args.label_map)
    print("| Recipe | Images used | Host half / their decoding | Cached / one | Compiling, s |")
    print("|---|--:|--:|--:|--:|")
    for name in args.recipes:
        pipeline = jdi.Pipeline(source, batch_size=args.batch_size, **busiest(name))
        used, *ratios = np.quantile(list(turns(pipeline, args.turns)), [0.5, 0.25, 0.75], 0).T
        cells = [f"`{name}`", f"{used[0]:.2f}"]
        cells += itertools.starmap("{:.2f} ({:.2f}-{:.2f})".format, ratios)
        cells.append("" if args.no_compile else f"{compile_seconds(pipeline):.0f}")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
