"""Prints the CPU time and the memory of each job in growth_jobs.py at one size and at ten times it.

A cost in proportion to the job has a ratio near 10, or less if it has a fixed part, and one that
grows with the square has a ratio near 100. Each measurement is a process of its own. Needs Linux.
"""

import argparse
import contextlib
import io
import logging
import multiprocessing
import os
import re
import tempfile
import time
import warnings
from pathlib import Path

from growth_jobs import JOBS

# Below these, a ratio is noise.
_LEAST_SECONDS, _LEAST_MB = 0.02, 5
_STEEP = 25


def memory_mb(field: str) -> float:
    (kilobytes,) = re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1024


def measure(name: str, factor: float) -> tuple[float, float]:
    """Returns the CPU seconds of a job, and the MB that it adds to the peak."""
    size, prepare = JOBS[name]
    logging.disable()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["JAXDET_INPUT_CACHE"] = f"{folder}/.cache"
        with contextlib.redirect_stdout(quiet := io.StringIO()), contextlib.redirect_stderr(quiet):
            job = prepare(max(round(size * factor), 1))
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
            before, start = memory_mb("VmRSS"), time.process_time()
            job()
            return time.process_time() - start, memory_mb("VmHWM") - before


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="runs only the jobs whose names hold one")
    args = parser.parse_args(arguments)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["grain", "jaxdet_input._src.cli.main"])
    print("| Job | Size | CPU s, at 1 and 10 times | Ratio | MB, at 1 and 10 times | Ratio | |")
    print("|---|---|---|---|---|---|---|")
    with context.Pool(1, maxtasksperchild=1) as pool:
        for name, (size, _) in JOBS.items():
            if args.words and not any(word in name for word in args.words):
                continue
            (seconds, mb), (more_seconds, more_mb) = (
                pool.apply(measure, (name, n)) for n in (1, 10)
            )
            ratios = more_seconds / max(seconds, _LEAST_SECONDS), more_mb / max(mb, _LEAST_MB)
            print(
                f"| {name} | {size:,} | {seconds:.2f}, {more_seconds:.2f} | {ratios[0]:.1f} | "
                f"{mb:.0f}, {more_mb:.0f} | {ratios[1]:.1f} | "
                f"{'STEEP' if max(ratios) > _STEEP else ''} |",
                flush=True,
            )
        pool.close()
        pool.join()


if __name__ == "__main__":
    main()
