"""Times bare decoding, the host half, the device program and the whole pipeline."""

import collections
import contextlib
import dataclasses
import itertools
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.limits import for_tiles
from jaxdet_input._src.io.bands import decode_bands
from jaxdet_input._src.io.images import decode_bytes, stored_size
from jaxdet_input._src.io.lazy import ImagePart
from jaxdet_input._src.pipeline.iterator import BatchIterator
from jaxdet_input._src.pipeline.pipeline import Pipeline, host_of
from jaxdet_input._src.sources.derived.scan import read_each

_MOST_HELD_IMAGES = 256
_MOST_DECODED_BYTES = 2**30  # Of those images, so that fewer large ones are held.


def measure(pipeline: Pipeline, batches: int, rounds: int) -> dict[str, Any]:
    """Times each part for so many batches and rounds, and returns the report of `--json`."""
    with_cache, pipeline = pipeline, dataclasses.replace(pipeline, cache_mb=0)
    images = batches * pipeline.batch_size
    pipeline.compile()  # Also fails early if the batch does not fit the devices.
    host = host_of(pipeline)
    held, threads = _stored_images(pipeline), host.loading.num_threads
    runs: dict[str, list[dict[str, float]]] = collections.defaultdict(list)
    for _ in range(rounds):
        runs["decode"].append(_timed(lambda: _decode(held, images, threads, pipeline), images))
        runs["host"].append(_steady(pipeline.host_batches(), pipeline, batches))
        runs["device"].append(_device(pipeline, batches))
        runs["whole"].append(_steady(pipeline.iterate(), pipeline, batches))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Before the cache fills.
    if with_cache.cache_mb:
        with with_cache.host_batches() as first:
            _consume(itertools.islice(first, pipeline.steps_per_epoch))
        for _ in range(rounds):
            later = with_cache.host_batches()
            later.set_state(first.get_state())
            runs["cached"].append(_steady(later, pipeline, batches))
    report: dict[str, Any] = {
        name: {key: statistics.median(run[key] for run in found) for key in found[0]}
        for name, found in runs.items()
    }
    ratios = [
        host["cpu_ms_per_image"] / decode["cpu_ms_per_image"]
        for host, decode in zip(runs["host"], runs["decode"], strict=True)
    ]
    return report | {
        "host_over_decode": statistics.median(ratios),
        "peak_rss_mb": peak / (2**20 if sys.platform == "darwin" else 2**10),
        "batch_size": pipeline.batch_size,
        "threads": threads,
        "canvas": list(host.row_format.canvas),
        "devices": jax.device_count(),
        "backend": jax.default_backend(),
    }


def _stored_images(pipeline: Pipeline) -> list[bytes]:
    """Returns the encoded images that the stream starts with, and of a tile the whole image."""
    host, room = host_of(pipeline), _MOST_DECODED_BYTES

    def decodable(example: Example) -> bytes | None:
        nonlocal room
        stored_size(example.image)  # Refuses one that is too large, unless it is tiled.
        image = example.image.whole if isinstance(example.image, ImagePart) else example.image
        if not isinstance(image, bytes) or room <= 0:
            return None
        room -= _decode_one(image, pipeline).nbytes
        return image

    # The pipeline names or skips a bad record when it gets there.
    if host.source.is_sequential:
        found = host.sample.map(decodable, 0)
    else:
        order = host.partners.order
        indices = order.records(np.arange(min(order.epoch_length, _MOST_HELD_IMAGES))).tolist()
        found = read_each(lambda index: decodable(host.loader.source[index]), indices, 0)
    images = list(filter(None, found))
    if not images:
        next(pipeline.host_batches())
        raise DataError("None of the first records holds an image that can be decoded.")
    return images


def _decode_one(image: bytes, pipeline: Pipeline) -> np.ndarray:
    with for_tiles():
        if pipeline.pixel_range:
            return decode_bands(image, pipeline.accurate_jpeg)
        return decode_bytes(image, accurate=pipeline.accurate_jpeg)


def _decode(held: list[bytes], images: int, threads: int, pipeline: Pipeline) -> None:
    todo = iter(range(images))  # Shared by the threads.

    def work() -> None:
        for index in todo:
            _decode_one(held[index % len(held)], pipeline)

    with ThreadPoolExecutor(threads) as pool:
        try:
            for future in [pool.submit(work) for _ in range(threads)]:
                future.result()
        finally:
            _consume(todo)  # Ends the threads at once on Ctrl-C.


def _steady(batches: BatchIterator[Any], pipeline: Pipeline, steps: int) -> dict[str, float]:
    """Times `steps` batches, after compiling and using up what was prefetched meanwhile."""
    with batches:
        ready = map(jax.block_until_ready, batches)
        _consume(itertools.islice(ready, 2 * pipeline.prefetch + 2))
        # Reading /proc takes long enough to give the prefetching a head start.
        of_workers = _cpu_seconds_of_children if pipeline.num_workers else lambda: 0.0
        images, before = steps * pipeline.batch_size, of_workers()
        figures = _timed(lambda: _consume(itertools.islice(ready, steps)), images)
        figures["cpu_ms_per_image"] += 1e3 * (of_workers() - before) / images
        return figures


def _device(pipeline: Pipeline, steps: int) -> dict[str, float]:
    """Times the program on batches that are on the devices already."""
    with pipeline.iterate(transform=False) as batches:
        raws = list(itertools.islice(batches, steps if len(pipeline.shapes) > 1 else 1))

    def work(steps: int) -> None:
        before = None
        # One step ahead, so that the devices never wait for Python.
        for raw in itertools.islice(itertools.cycle(raws), steps):
            batch = pipeline.transform(raw)
            jax.block_until_ready(before)
            before = batch
        jax.block_until_ready(before)

    work(2)
    arrays = jax.tree.leaves([[raw, jax.eval_shape(pipeline.transform, raw)] for raw in raws])
    moved = sum(array.size * array.dtype.itemsize for array in arrays)
    moved /= len(raws) * pipeline.batch_size
    return _timed(lambda: work(steps), steps * pipeline.batch_size) | {"bytes_per_image": moved}


def _cpu_seconds_of_children() -> float:
    """Reads the CPU time of running workers, of which `resource` knows nothing yet."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # The process has just ended.
            fields = stat.read_bytes().rpartition(b")")[2].split()
            if int(fields[1]) == os.getpid():
                ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


def _consume(items: Iterator[Any]) -> None:
    collections.deque(items, maxlen=0)


def _timed(work: Callable[[], None], images: int) -> dict[str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return {"images_per_s": images / wall, "cpu_ms_per_image": 1e3 * cpu / images}
