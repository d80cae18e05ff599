"""Runs `jaxdet-input bench` and TFOD's input pipeline in turns, and prints their ratios.

--tfod is a command, in TFOD's own environment, that takes a config, --input, --label-map and
--batch-size, and prints a last line of JSON with images_per_s, cpu_ms_per_image and peak_rss_mb.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from typing import Any


def run(command: list[str]) -> dict[str, Any]:
    """The JSON that a command prints last."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def figures(ours: dict[str, Any], tfod: dict[str, Any]) -> dict[str, float]:
    """One turn's results."""
    return {
        "bare decoding, CPU ms/image": ours["decode"]["cpu_ms_per_image"],
        "host half, CPU ms/image": ours["host"]["cpu_ms_per_image"],
        "whole, CPU ms/image": ours["whole"]["cpu_ms_per_image"],
        "TFOD, CPU ms/image": tfod["cpu_ms_per_image"],
        "whole, images/s": ours["whole"]["images_per_s"],
        "TFOD, images/s": tfod["images_per_s"],
        "whole, peak MB": ours["peak_rss_mb"],
        "TFOD, peak MB": tfod["peak_rss_mb"],
        "host half / bare decoding, CPU": ours["host_over_decode"],
        "TFOD / host half, CPU": tfod["cpu_ms_per_image"] / ours["host"]["cpu_ms_per_image"],
        "whole / TFOD, images/s": ours["whole"]["images_per_s"] / tfod["images_per_s"],
        "whole / TFOD, memory": ours["peak_rss_mb"] / tfod["peak_rss_mb"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--tfod", required=True, metavar="COMMAND")
    parser.add_argument("--input", required=True)
    parser.add_argument("--label-map", required=True)
    parser.add_argument("--batch-size", default="32")
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()
    shared = [args.config, "--input", args.input, "--label-map", args.label_map]
    shared += ["--batch-size", args.batch_size]
    ours = [sys.executable, "-m", "jaxdet_input", "bench", "--json", *shared]
    tfod = [*shlex.split(args.tfod), *shared]
    turns = [figures(run(ours), run(tfod)) for _ in range(args.turns)]
    print(f"{'':32}{'median':>9}{'least':>9}{'most':>9}")
    for name in turns[0]:
        values = [turn[name] for turn in turns]
        print(f"{name:32}{statistics.median(values):9.2f}{min(values):9.2f}{max(values):9.2f}")


if __name__ == "__main__":
    main()
