"""Prints for how long SSD300's host half holds the trainer's GIL for each image, and where.

py-spy samples a process that loads on one thread, so that the sampler has a core to itself. It
reads the folder that prepare.py wrote.
"""

import argparse
import collections
import itertools
import re
import subprocess
import sys
import tempfile

from suite import BATCH_SIZE, SSD300, Folder

import jaxdet_input as jdi

SAMPLES_PER_S, BATCHES, FILES_SHOWN = 500, 300, 10


def load(folder: Folder, num_workers: int) -> None:
    """What is sampled."""
    pipeline = jdi.Pipeline.from_config(
        folder.config(SSD300),
        input=folder.pattern,
        label_map=folder.label_map,
        batch_size=BATCH_SIZE,
        num_threads=1,
        num_workers=num_workers,
    )
    with pipeline.host_batches() as batches:
        collections.deque(itertools.islice(batches, BATCHES), maxlen=0)


def profile(py_spy: str, folder: Folder, num_workers: int) -> collections.Counter[str]:
    """The samples under the GIL, by the innermost file of ours. The start is left out."""
    spy = [py_spy, "record", "--gil", "--nonblocking"]
    program = [sys.executable, __file__, str(folder.path), f"--load={num_workers}"]
    with tempfile.NamedTemporaryFile("r") as stacks:
        options = [f"--rate={SAMPLES_PER_S}", "--format=raw", f"--output={stacks.name}"]
        done = subprocess.run([*spy, *options, "--", *program], capture_output=True, text=True)
        lines = stacks.read().splitlines()
    if not lines or "Traceback" in done.stderr or "behind in sampling" in done.stdout:
        sys.exit(f"The sampling failed. Is the machine busy?\n{done.stdout}{done.stderr}")
    samples: collections.Counter[str] = collections.Counter()
    for line in lines:
        stack, _, count = line.rpartition(" ")
        if "_bootstrap (threading.py" in stack or "__next__ (jaxdet_input" in stack:
            files = re.findall(r"jaxdet_input/_src/([\w/]+\.py)", stack)
            samples[files[-1] if files else "Grain and the thread pool"] += int(count)
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Folder.at)
    parser.add_argument("--py-spy", default="py-spy", metavar="PROGRAM")
    parser.add_argument("--load", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.load is not None:
        load(args.folder, args.load)
        return
    per_sample = 1e3 / SAMPLES_PER_S / (BATCHES * BATCH_SIZE)
    for num_workers in (0, 1):
        samples = profile(args.py_spy, args.folder, num_workers)
        total = samples.total() * per_sample
        print(f"\nUnder the GIL, num_workers={num_workers}: {total:.3f} ms an image (target: 0.15)")
        for file, count in samples.most_common(FILES_SHOWN):
            print(f"  {count * per_sample:.3f}  {file}")


if __name__ == "__main__":
    main()
