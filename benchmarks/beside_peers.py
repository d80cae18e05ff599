"""Runs our pipeline, TFOD, tuned tf.data and Grain with OpenCV in turns, and prints their ratios.

All run on the cores that this process may use, on the folder that prepare.py wrote. The turns are
saved there, as turns.json. It needs Linux.

--tfod is a command, in TFOD's own environment, that takes a config, --input, --label-map,
--batch-size and --batches, and prints a last line of JSON with images_per_s and cpu_ms_per_image.
"""

import argparse
import dataclasses
import json
import math
import os
import platform
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from figures import SPEED, Turn, table
from suite import BATCH_SIZE, CONFIGS, RECORDS, Folder, run

Contender = Callable[[str], Turn]

HERE = Path(__file__).parent
CACHE_MB = round(1.25 * RECORDS)  # A COCO image has at most 640 x 640 x 3 bytes.
OUR_BATCHES, OUR_ROUNDS = 12, 3
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
# Keeps freed memory, as tcmalloc would. Otherwise page faults on every fresh batch cost the tuned
# peers up to two fifths of their time. TFOD and our pipeline run as they are installed.
TUNED_MALLOC = {
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{setting}"
        for setting in ("hugetlb=1", "arena_max=1", "mmap_max=0", f"trim_threshold={2**36}")
    )
}


@dataclasses.dataclass(frozen=True)
class Commands:
    """Each contender's run for one config.

    Attributes:
        length: Multiplies the numbers of timed batches, which are meant for two cores.
    """

    folder: Folder
    tfod_command: list[str]
    tf_python: str
    grain_python: str
    cores: int
    length: float
    accelerator: bool

    def ours(self, config: str) -> Turn:
        command = [sys.executable, "-m", "jaxdet_input", "bench", "--json"]
        command += self._arguments(config, OUR_BATCHES)
        compiled = {"JAX_COMPILATION_CACHE_DIR": str(self.folder.path / "compiled")}
        command += [f"--rounds={OUR_ROUNDS}", f"--cache-mb={CACHE_MB}"]
        report = run(command, os.environ | compiled)
        copy = {"copy": run([sys.executable, HERE / "bandwidth.py"])} if self.accelerator else {}
        parts = ("decode", "host", "cached", "whole", "device")
        return {part: report.pop(part) for part in parts} | {"ours": report} | copy

    def tfod(self, config: str) -> Turn:
        arguments = self._arguments(config, CONFIGS[config].batches)
        return {"tfod": run([*self.tfod_command, *arguments], os.environ | NO_GPU)}

    def tf_data(self, config: str) -> Turn:
        return {"tf_data": self._peer(self.tf_python, "peer_tf_data.py", config)}

    def grain(self, config: str, *flags: str) -> Turn:
        return {"grain": self._peer(self.grain_python, "peer_grain.py", config, *flags)}

    def _arguments(self, config: str, batches: int) -> list[str]:
        data = ["--input", self.folder.pattern, "--label-map", str(self.folder.label_map)]
        return [str(self.folder.config(config)), *data, *self._sizes(batches)]

    def _sizes(self, batches: int) -> list[str]:
        return [f"--batch-size={BATCH_SIZE}", f"--batches={math.ceil(batches * self.length)}"]

    def _peer(self, python: str, script: str, config: str, *flags: str) -> Turn:
        command = [python, HERE / script, self.folder.job(config), *self.folder.shards, *flags]
        # Each core may hold a few batches of its own.
        command += [*self._sizes(CONFIGS[config].batches), f"--warm-up={8 + 4 * self.cores}"]
        return run(command, os.environ | NO_GPU | TUNED_MALLOC)


def take_turns(
    contenders: Sequence[Contender], configs: Sequence[str], turns: int
) -> Iterator[tuple[str, Turn]]:
    """A config's contenders run back to back, and each turn starts with the next of them."""
    for turn in range(turns):
        first = turn % len(contenders)
        for config in configs:
            found: dict[str, Any] = {}
            for contender in [*contenders[first:], *contenders[:first]]:
                found |= contender(config)
            yield config, found


def faster_grain(commands: Commands, config: str) -> tuple[Contender, dict[str, float]]:
    """Grain on threads or on workers, and the speeds in the trial that decided."""
    modes: dict[str, Contender] = {
        "threads": commands.grain,
        "workers": lambda config: commands.grain(config, "--workers"),
    }
    speeds = {mode: contender(config)["grain"][SPEED] for mode, contender in modes.items()}
    return modes[max(speeds, key=speeds.__getitem__)], speeds


def machine(cores: int) -> dict[str, Any]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    packages = ("jaxdet_input", "jax", "grain", "simplejpeg")
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": cores,
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "load_at_start": os.getloadavg()[0],
        "versions": {"Python": platform.python_version()} | {n: version(n) for n in packages},
    }


def summary(results: Mapping[str, Any]) -> Iterator[str]:
    """The tables, and what they were measured on."""

    def listed(values: Mapping[str, Any], form: str = "") -> str:
        return ", ".join(f"{name} {value:{form}}" for name, value in values.items())

    for config, turns in results["turns"].items():
        yield from ["", *table(config, turns)]
    host, turn = results["machine"], next(iter(results["turns"].values()))[0]
    yield ""
    yield (
        f"{host['cores']} cores of {host['cpu']}, {host['memory_gb']} GB, with a load of "
        f"{host['load_at_start']:.1f} at the start. {RECORDS:,} records, batch {BATCH_SIZE}."
    )
    yield f"Ours: {listed(host['versions'])}, on the {turn['ours']['backend']} backend."
    yield f"TFOD: {results['tfod']}"
    yield f"tf.data: {listed(turn['tf_data']['versions'])}."
    yield f"Grain: {listed(turn['grain']['versions'])}."
    yield f"Grain ran on the faster of: {listed(results['grain_trial'], '.0f')} images/s."
    if "copy" in turn:
        yield f"Device: {turn['copy']['device']}. The targets for it are for an H100."
    else:
        yield "No GPU: the device program's speed on one, its distance from the bandwidth bound,"
        yield "and the whole pipeline over bare decoding with one, are unmeasured."


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Folder.at)
    parser.add_argument("--tfod", required=True, metavar="COMMAND", type=shlex.split)
    parser.add_argument("--tf-python", required=True)
    parser.add_argument("--grain-python", required=True)
    parser.add_argument("--configs", nargs="+", choices=CONFIGS, default=[*CONFIGS])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument(
        "--length", type=float, default=cores / 2, help="of each run (default: half the cores)"
    )
    parser.add_argument("--accelerator", action="store_true", help="add the device's figures")
    args = parser.parse_args()
    if args.turns < 1 or args.length <= 0:
        parser.error("--turns and --length must be above 0")
    programs = {
        "TFOD or TFOD_PYTHON": args.tfod[0] if args.tfod else "",
        "TF_PYTHON": args.tf_python,
        "GRAIN_PYTHON": args.grain_python,
    }
    for variable, program in programs.items():
        if not shutil.which(program):
            sys.exit(f"{program!r} is not a program. Set {variable}, as the Makefile describes.")

    commands = Commands(
        args.folder,
        args.tfod,
        args.tf_python,
        args.grain_python,
        cores,
        args.length,
        args.accelerator,
    )
    results: dict[str, Any] = {
        "machine": machine(cores),
        "tfod": shlex.join(args.tfod),
        "turns": {},
    }
    grain, results["grain_trial"] = faster_grain(commands, args.configs[0])
    contenders = [commands.tfod, commands.ours, commands.tf_data, grain]
    for config, turn in take_turns(contenders, args.configs, args.turns):
        results["turns"].setdefault(config, []).append(turn)
        (args.folder.path / "turns.json").write_text(json.dumps(results, indent=1))
        print(f"Turn {len(results['turns'][config])} of {args.turns}: {config}", flush=True)
    print(*summary(results), sep="\n")


if __name__ == "__main__":
    main()
