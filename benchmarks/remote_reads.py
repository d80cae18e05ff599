"""Compares the host half on local files with the same files behind a slow Cloud Storage emulator.

The emulator runs on this machine, on loopback, and its CPU time competes with the pipeline's. The
input is TFRecords, which are also converted to ArrayRecords.
"""

import argparse
import asyncio
import contextlib
import functools
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jaxdet_input as jdi
from jaxdet_input._src.io.gcs_client import client

_EMULATOR = Path(__file__).parent.parent / "tests/gcs_emulator.py"
_READERS, _REQUESTS = 64, 1500


def speed(pipeline: jdi.Pipeline, steps: int) -> tuple[float, float]:
    """Images per second, and this process's CPU milliseconds per image."""
    with pipeline.host_batches() as batches:
        for _ in itertools.islice(batches, 10):
            pass
        wall, cpu = time.perf_counter(), time.process_time()
        images = sum(len(raw.record_index) for raw in itertools.islice(batches, steps))
        return images / (time.perf_counter() - wall), 1e3 * (time.process_time() - cpu) / images


def spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f}-{max(values):.2f})"


def compare_requests(url: str, size: int, turns: int) -> None:
    """Prints the CPU time of one request, beside that of the cheapest way through gcsfs."""
    with client() as gcs, ThreadPoolExecutor(_READERS) as pool:

        def through_gcsfs() -> Any:
            call = gcs.fs._call("GET", gcs.fs.url(url), headers={"Range": f"bytes=0-{size - 1}"})
            return asyncio.run_coroutine_threadsafe(call, gcs.fs.loop).result()[1]

        def cost(read: Callable[[], Any]) -> float:
            start = time.process_time()
            assert set(pool.map(lambda _: len(read()), range(_REQUESTS))) == {size}
            return 1e3 * (time.process_time() - start) / _REQUESTS

        ways = (lambda: gcs.download(url, 0, size).content), through_gcsfs
        costs = [[*map(cost, ways)] for _ in range(turns + 1)][1:]  # The first turn connects.
    own, other = map(statistics.median, zip(*costs, strict=True))
    ratios = spread([a / b for a, b in costs])
    print(f"A request for {size // 1000} kB: {own:.2f} CPU ms, gcsfs {other:.2f}, ratio {ratios}")


def compare_pipelines(name: str, local: jdi.Pipeline, remote: jdi.Pipeline, turns: int) -> None:
    runs = [(speed(local, 40), speed(remote, 40)) for _ in range(turns)]
    for place, own in zip(("local", "remote"), zip(*runs, strict=True), strict=True):
        rate, cpu = map(statistics.median, zip(*own, strict=True))
        print(f"{name:13}{place:7}{rate:7.0f} images/s{cpu:7.2f} CPU ms/image")
    print(f"{name:13}remote / local: {spread([far[0] / near[0] for near, far in runs])}")


@contextlib.contextmanager
def emulated(root: Path, delay: float, tls: bool) -> Iterator[None]:
    command: list[Any] = [sys.executable, _EMULATOR, root, str(delay)]
    if tls:
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=emulator -keyout pem -out pem"
        openssl = ["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(openssl, cwd=root, check=True, capture_output=True)
        os.environ["SSL_CERT_FILE"] = str(root / "pem")
        command.append(root / "pem")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as emulator:
        try:
            assert emulator.stdout is not None
            os.environ["STORAGE_EMULATOR_HOST"] = emulator.stdout.readline().strip()
            yield
        finally:
            emulator.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--input", type=Path, required=True, help="a pattern within one folder")
    parser.add_argument("--label-map")
    parser.add_argument("--delay", type=float, default=0.05, help="seconds added to each request")
    parser.add_argument("--threads", type=int, help="decoding threads (default: one per core)")
    parser.add_argument("--tls", action="store_true", help="as the real service; needs openssl")
    parser.add_argument("--turns", type=int, default=7)
    args = parser.parse_args()
    options = {"label_map": args.label_map, "num_threads": args.threads}
    with tempfile.TemporaryDirectory() as name, emulated(root := Path(name), args.delay, args.tls):
        (root / "tfrecord").mkdir()
        files = sorted(args.input.parent.glob(args.input.name))
        for file in files:
            shutil.copy(file, root / "tfrecord")
        source = jdi.open_source(args.input, label_map=args.label_map)
        jdi.convert(source, root / "array_record")
        size = sum(file.stat().st_size for file in files) // len(source)
        compare_requests(f"gs://tfrecord/{files[0].name}", size, args.turns)
        reading = functools.partial(jdi.Pipeline.from_config, args.config, **options)
        for kind in ("tfrecord", "array_record"):
            local, remote = reading(input=str(root / kind)), reading(input=f"gs://{kind}")
            compare_pipelines(kind, local, remote, args.turns)


if __name__ == "__main__":
    main()
