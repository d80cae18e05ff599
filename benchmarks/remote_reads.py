"""Compares the host half on local files with the same files behind a slow Cloud Storage emulator.

The emulator runs on this machine, on loopback, and its CPU time competes with the pipeline's.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import jaxdet_input as jdi

_EMULATOR = Path(__file__).parent.parent / "tests/gcs_emulator.py"


def speed(pipeline: jdi.Pipeline, steps: int) -> tuple[float, float]:
    """Images per second, and this process's CPU milliseconds per image."""
    with pipeline.host_batches() as batches:
        for _ in itertools.islice(batches, 10):
            pass
        wall, cpu = time.perf_counter(), time.process_time()
        images = sum(len(raw.record_index) for raw in itertools.islice(batches, steps))
        return images / (time.perf_counter() - wall), 1e3 * (time.process_time() - cpu) / images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--input", type=Path, required=True, help="a pattern within one folder")
    parser.add_argument("--label-map")
    parser.add_argument("--delay", type=float, default=0.05, help="seconds added to each request")
    parser.add_argument("--threads", type=int, help="decoding threads (default: one per core)")
    parser.add_argument("--turns", type=int, default=7)
    args = parser.parse_args()
    folder = args.input.parent.resolve()
    command = [sys.executable, str(_EMULATOR), str(folder.parent), str(args.delay)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as emulator:
        try:
            assert emulator.stdout is not None
            os.environ["STORAGE_EMULATOR_HOST"] = emulator.stdout.readline().strip()
            local, remote = (
                jdi.Pipeline.from_config(
                    args.config, input=path, label_map=args.label_map, num_threads=args.threads
                )
                for path in (str(args.input), f"gs://{folder.name}/{args.input.name}")
            )
            turns = [(speed(local, 40), speed(remote, 40)) for _ in range(args.turns)]
        finally:
            emulator.kill()
    for name, runs in zip(("local", "remote"), zip(*turns, strict=True), strict=True):
        rate, cpu = (statistics.median(values) for values in zip(*runs, strict=True))
        print(f"{name:7}{rate:7.0f} images/s{cpu:7.2f} CPU ms/image")
    ratios = [far[0] / near[0] for near, far in turns]
    print(
        f"remote / local: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    )


if __name__ == "__main__":
    main()
