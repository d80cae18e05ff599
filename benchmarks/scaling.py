"""CPU time and peak memory of the data commands, at a usual size and at ten times it.

Images are tiny, so that what grows with the number of records is not hidden by decoding. Each run
is a process of its own. What its imports take is left out of the time, and shown as base memory.
"""

import argparse
import gzip
import io
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input._src.sources.formats.records import tfrecord
from jaxdet_input._src.sources.writer.annotations import serialize

# Each runs in a folder that holds `data.tfrecord` and `data.gz`.
COMMANDS = {
    "index": "index data.tfrecord",
    "check": "check data.tfrecord --json",
    "convert": "convert data.tfrecord out --overwrite",
    "convert-gzip": "convert data.gz out --overwrite --to tfrecord",
}
_MEASURED = """
import re, sys, time
from jaxdet_input._src.cli.main import main
def peak():
    return re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
base, start = peak(), time.process_time()
status = main(sys.argv[1:])
print(time.process_time() - start, base, peak())
sys.exit(status)
"""


def write_data(folder: Path, count: int) -> None:
    """Records of a 16 x 16 JPEG with seven objects, as COCO has on average."""
    rng, label_map = np.random.default_rng(0), jdi.LabelMap(("a", "b", "c"))
    records = []
    for index in range(100):
        image, corners = io.BytesIO(), rng.uniform(0, 0.5, (7, 2))
        Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(image, "JPEG")
        boxes, labels = np.hstack([corners, corners + 0.4]), rng.integers(0, 3, 7)
        example = jdi.Example(image.getvalue(), boxes, labels, source_id=str(index))
        records.append(tfrecord.frame(serialize(example, label_map)))
    with (
        (folder / "data.tfrecord").open("wb") as plain,
        gzip.open(folder / "data.gz", "wb", 1) as packed,
    ):
        for file in (plain, packed):
            file.writelines(itertools.islice(itertools.cycle(records), count))


def measure(command: str, folder: Path) -> list[float]:
    """CPU seconds, and the peak resident memory in KiB before and after."""
    with tempfile.TemporaryDirectory() as cache:
        done = subprocess.run(
            [sys.executable, "-c", _MEASURED, *command.split()],
            cwd=folder,
            env=os.environ | {"JAXDET_INPUT_CACHE": cache},
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise SystemExit(done.stderr)
    return [float(number) for number in done.stdout.splitlines()[-1].split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=12_000, help="default: 12,000")
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=COMMANDS)
    args = parser.parse_args()
    print("| Command | Records | CPU s | CPU µs per record | Base MiB | Peak MiB |")
    print("|---|---|---|---|---|---|")
    for count in (args.records, 10 * args.records):
        with tempfile.TemporaryDirectory() as folder:
            write_data(Path(folder), count)
            for name in args.commands:
                cpu, base, peak = measure(COMMANDS[name], Path(folder))
                times = f"{cpu:.1f} | {1e6 * cpu / count:.0f}"
                sizes = f"{base / 1024:.0f} | {peak / 1024:.0f}"
                print(f"| {name} | {count:,} | {times} | {sizes} |", flush=True)


if __name__ == "__main__":
    main()
