"""Checks and times four TFOD configs and every recipe on one GPU, with no network and no data.

Each job is a process of its own, so one that crashes or hangs costs only its cells of the table.
The checks run side by side, since most of their time goes into compiling. The timings then run
alone, from the compilation cache. Without a GPU, the same jobs run smaller on the CPU.

The exit status is 1 if a check fails or a job does not finish. A missed speed is only reported.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gpu_table import failures, report
from suite import CONFIGS

from jaxdet_input import recipes
from jaxdet_input._src.io.threads import usable_cores

CASES = [*CONFIGS, *recipes.__all__]
_JOBS_SCRIPT = Path(__file__).with_name("gpu_jobs.py")
_SHARE_FOR_CHECKS = 0.55  # Of the time. What they do not use goes to the timings.


class Run:
    """Starts jobs, and saves each result in `out` as it comes."""

    def __init__(self, out: Path, scratch: Path, cases: Sequence[str]) -> None:
        self.out, self.scratch = out, scratch
        self.machine: dict[str, Any] = {}
        self.rows: dict[str, dict[str, Any]] = {case: {} for case in cases}
        self._env = os.environ | environment(scratch)
        self._saving = threading.Lock()
        self._start = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def execute(self, words: Sequence[str], until: float) -> dict[str, Any]:
        """Returns what a job printed, or an `"error"`. It is killed `until` seconds in."""
        if (left := until - self.elapsed) <= 0:
            return {"error": "did not start, since the time was up"}
        log = self.out / f"{'-'.join(reversed(words))}.log"
        command = [sys.executable, str(_JOBS_SCRIPT), str(self.scratch), *words]
        with log.open("w") as errors, tempfile.TemporaryFile("w+") as printed:
            try:
                subprocess.run(
                    command, stdout=printed, stderr=errors, env=self._env, timeout=left, check=True
                )
            except subprocess.TimeoutExpired:
                return {"error": f"ran out of time; see {log}"}
            except subprocess.CalledProcessError as error:
                return {"error": f"ended with status {error.returncode}; see {log}"}
            printed.seek(0)
            result = json.loads(printed.readlines()[-1])
        if not log.stat().st_size:
            log.unlink()
        return result

    def record(self, job: str, case: str, until: float) -> bool:
        """Runs one job of a case, saves the results so far, and tells whether it finished."""
        result = self.execute([job, case], until)
        with self._saving:
            self.rows[case][job] = result
            saved = json.dumps({"machine": self.machine, "rows": self.rows}, indent=1)
            (self.out / "results.json").write_text(saved)
            (self.out / "table.md").write_text(report(self.machine, self.rows))
            print(f"{self.elapsed:4.0f} s  {case}: {job} {result.get('error', 'done')}", flush=True)
        return "error" not in result


def has_gpu() -> bool:
    """Asks the driver, so that a JAX which cannot use the GPU fails and does not fall back."""
    if not shutil.which("nvidia-smi") or os.environ.get("JAX_PLATFORMS") == "cpu":
        return False
    return "GPU " in subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout


def environment(scratch: Path) -> dict[str, str]:
    """Lets the jobs share the first GPU and their compiled programs."""
    return {
        "JAX_PLATFORMS": "cuda,cpu" if has_gpu() else "cpu",
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0],
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "JAX_COMPILATION_CACHE_DIR": str(scratch / "programs"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAXDET_INPUT_CACHE": str(scratch / "indexes"),
    }


def check(run: Run, seconds: float, side_by_side: int) -> None:
    """Runs all jobs within so many seconds."""
    run.machine = run.execute(["prepare"], seconds)
    if error := run.machine.get("error"):
        sys.exit(f"Preparing {error}, which ends:\n{(run.out / 'prepare.log').read_text()[-2000:]}")

    def check_case(case: str) -> None:
        until = _SHARE_FOR_CHECKS * seconds
        if run.record("compare", case, until):
            run.record("repeat", case, until)

    with ThreadPoolExecutor(side_by_side) as pool:
        list(pool.map(check_case, run.rows))
    for done, case in enumerate(run.rows):
        # A job may take three times its share of what is left, so that a hang does not take it all.
        left = seconds - run.elapsed
        run.record("speed", case, run.elapsed + min(left, 3 * left / (len(run.rows) - done)))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, metavar="CASE")
    parser.add_argument("--out", type=Path, default=Path("gpu-check"), help="a folder")
    parser.add_argument(
        "--seconds",
        type=float,
        default=510 if has_gpu() else 1800,
        help="the most that it takes (default here: %(default)s)",
    )
    parser.add_argument(
        "--side-by-side",
        type=int,
        default=usable_cores(),
        help="checks that share the GPU's memory",
    )
    args = parser.parse_args(argv)
    if args.seconds <= 0 or args.side_by_side < 1:
        parser.error("--seconds and --side-by-side must be positive")
    args.out.mkdir(parents=True, exist_ok=True)
    print(
        f"{'' if has_gpu() else 'No GPU, so this runs smaller on the CPU. '}Saving in {args.out}."
    )
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(args.out, Path(scratch), args.cases)
        check(run, args.seconds, args.side_by_side)
    print(f"\n{report(run.machine, run.rows)}", end="")
    return int(any(True for row in run.rows.values() for _ in failures(row)))


if __name__ == "__main__":
    sys.exit(main())
