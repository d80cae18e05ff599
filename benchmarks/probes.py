"""The measurements of footprint.py, which starts a process for each. Prints a line of JSON."""

import argparse
import collections
import itertools
import json
import re
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from suite import BATCH_SIZE, SSD300, Folder

import jaxdet_input as jdi

STEP_OVER_HOST_HALF = 1.2
WARM_UP, PARTS_OF_A_RUN = 10, 10


def memory_mb(field: str) -> float:
    """VmRSS is resident memory, and VmHWM its peak, which `getrusage` mixes with the parent's."""
    (kb,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kb) / 1024


def take(batches: Iterator[Any], steps: int) -> None:
    collections.deque(map(jax.block_until_ready, itertools.islice(batches, steps)), maxlen=0)


def seconds_per_batch(batches: Iterator[Any], steps: int) -> float:
    """Times so many batches, after warming up."""
    take(batches, WARM_UP)
    start = time.perf_counter()
    take(batches, steps)
    return (time.perf_counter() - start) / steps


def waiting(pipeline: jdi.Pipeline, steps: int) -> dict[str, Any]:
    """A trainer sleeps through its steps, as a host does while an accelerator works."""
    with pipeline.host_batches() as batches:
        step = STEP_OVER_HOST_HALF * seconds_per_batch(batches, steps)
    return {
        "step_s": step,
        "raw": waited_shares(pipeline.iterate(transform=False), step, steps),
        "whole": waited_shares(pipeline.iterate(), step, steps),
    }


def waited_shares(iterator: Any, step: float, steps: int) -> dict[str, float]:
    """Returns the shares of a trainer's time in `next`, and from there until the batch is ready."""
    in_next = until_ready = 0.0
    with iterator as batches:
        take(batches, WARM_UP)  # Without sleeping, so that no head start is left.
        start = time.perf_counter()
        for _ in range(steps):
            time.sleep(step)
            asked = time.perf_counter()
            batch = next(batches)
            in_next += time.perf_counter() - asked
            jax.block_until_ready(batch)
            until_ready += time.perf_counter() - asked
        total = time.perf_counter() - start
    return {"in_next": in_next / total, "until_ready": until_ready / total}


def memory(iterator: Any, steps: int) -> dict[str, Any]:
    """The median resident memory in each part of a run, and the peak."""
    resident = []
    with iterator as batches:
        for _ in range(steps):
            take(batches, 1)
            resident.append(memory_mb("VmRSS"))
    part = max(steps // PARTS_OF_A_RUN, 1)
    medians = [statistics.median(resident[at : at + part]) for at in range(0, steps, part)]
    return {"resident_mb": medians, "peak_mb": memory_mb("VmHWM")}


def first_batch(pipeline: jdi.Pipeline) -> dict[str, Any]:
    """When it was ready, and what became of the programs that asked the compilation cache."""
    events: collections.Counter[str] = collections.Counter()
    jax.monitoring.register_event_listener(lambda event, **_: events.update([event]))
    with pipeline.iterate() as batches:
        take(batches, 1)
        ready_at = time.time()
    counts = {kind: events[f"/jax/compilation_cache/cache_{kind}"] for kind in ("hits", "misses")}
    return {"ready_at": ready_at} | counts


def indexing(records: str, label_map: Path) -> dict[str, Any]:
    start = time.perf_counter()
    jdi.open_source(records, label_map=label_map)
    return {"seconds": time.perf_counter() - start, "peak_mb": memory_mb("VmHWM")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("probe", choices=["waiting", "memory", "first_batch", "indexing"])
    parser.add_argument("folder", type=Folder.at)
    parser.add_argument("--input", help="in place of the folder's records")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--raw", action="store_true", help="memory without the device program")
    args = parser.parse_args()
    records, label_map = args.input or args.folder.pattern, args.folder.label_map

    def pipeline() -> jdi.Pipeline:
        return jdi.Pipeline.from_config(
            args.folder.config(SSD300), input=records, label_map=label_map, batch_size=BATCH_SIZE
        )

    probes = {
        "waiting": lambda: waiting(pipeline(), args.steps),
        "memory": lambda: memory(pipeline().iterate(transform=not args.raw), args.steps),
        "first_batch": lambda: first_batch(pipeline()),
        "indexing": lambda: indexing(records, label_map),
    }
    print(json.dumps(probes[args.probe]()))


if __name__ == "__main__":
    main()
