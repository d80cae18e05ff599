"""Prints what SSD300 at batch 32 costs besides CPU time: waiting, memory, and the time to start.

It reads the folder that prepare.py wrote, and saves its figures there, as footprint.json. Each
measurement is a fresh process. It needs Linux.
"""

import argparse
import io
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image
from suite import SSD300, Folder, run

import jaxdet_input as jdi
from jaxdet_input._src.sources.formats.records import tfrecord
from jaxdet_input._src.sources.writer.annotations import serialize

PER_SHARD, SHARD_COUNTS = 10**5, (1, 10, 100)
WAITING_STEPS, SCALING_STEPS = 200, 100


def probe(name: str, folder: Folder, *arguments: object, **env: str) -> dict[str, Any]:
    script = Path(__file__).with_name("probes.py")
    return run([sys.executable, script, name, folder.path, *arguments], os.environ | env)


def waiting(folder: Folder) -> dict[str, Any]:
    found = probe("waiting", folder, "--steps", WAITING_STEPS)
    print(
        f"The time that a trainer waits, whose step sleeps {1e3 * found['step_s']:.0f} ms, which is"
    )
    print("1.2 times the host half's time for a batch (target: under 2%)")
    print(f"{'':28}{'in next':>10}{'until ready':>13}")
    for key, title in (("raw", "iterate(transform=False)"), ("whole", "iterate()")):
        print(f"  {title:26}{found[key]['in_next']:10.2%}{found[key]['until_ready']:13.2%}")
    print("  iterate() adds the device program, which shares the cores on the CPU backend.")
    return found


def memory(folder: Folder, steps: int) -> dict[str, Any]:
    found = probe("memory", folder, "--steps", steps)
    print(f"Peak memory over {steps:,} steps: {found['peak_mb']:.0f} MB (target: under 700)")
    print("  Median resident MB in each tenth:", *(f"{mb:.0f}" for mb in found["resident_mb"]))
    return found


def tiny_record(class_text: str) -> bytes:
    image = io.BytesIO()
    Image.new("RGB", (8, 8)).save(image, "PNG")
    example = jdi.Example(image.getvalue(), [[0.0, 0.0, 1.0, 1.0]], [0])
    return serialize(example, jdi.LabelMap((class_text,)))


def scaling(folder: Folder) -> list[dict[str, float]]:
    """The shards are hard links to one file, so indexing them waits for no disk.

    The device program is left out. It knows nothing of the data's size, and its memory varies
    between processes by more than a million records take.
    """
    class_text = next(iter(json.loads(folder.job(SSD300).read_text())["labels"]))
    rows: list[dict[str, float]] = []
    print("Host half's memory as the data grows, warm index (target: within 20 bytes a record)")
    print(f"{'records':>12}{'resident MB':>13}{'bytes/record':>14}{'first indexing':>20}")
    for shards in SHARD_COUNTS:
        with tempfile.TemporaryDirectory(dir=folder.path) as scratch:
            first, *others = (Path(scratch, f"tiny-{n:03}.tfrecord") for n in range(shards))
            first.write_bytes(tfrecord.frame(tiny_record(class_text)) * PER_SHARD)
            for other in others:
                other.hardlink_to(first)
            data = ("--input", Path(scratch, "tiny-*.tfrecord"))
            env = {"JAXDET_INPUT_CACHE": str(Path(scratch, "indexes"))}
            index = probe("indexing", folder, *data, **env)
            warm = probe("memory", folder, *data, "--raw", "--steps", SCALING_STEPS, **env)
        resident = warm["resident_mb"][-1]
        row = {"records": shards * PER_SHARD, "resident_mb": resident}
        row |= {"indexing_s": index["seconds"], "indexing_peak_mb": index["peak_mb"]}
        growth = ""
        if rows:
            added = {key: row[key] - rows[0][key] for key in ("records", "resident_mb")}
            row["bytes_per_record"] = 2**20 * added["resident_mb"] / added["records"]
            growth = f"{row['bytes_per_record']:.1f}"
        indexing = f"{index['seconds']:.1f} s, {index['peak_mb']:.0f} MB"
        print(f"{row['records']:12,}{resident:13.0f}{growth:>14}{indexing:>20}", flush=True)
        rows.append(row)
    return rows


def start(folder: Folder) -> dict[str, Any]:
    print(
        "From the start of the process to the first batch, with a warm index (target: under 10 s)"
    )
    probe("indexing", folder)
    found: dict[str, Any] = {}
    with tempfile.TemporaryDirectory(dir=folder.path) as cache:
        # By default JAX keeps only programs that took a second to compile.
        cached = {"JAX_COMPILATION_CACHE_DIR": cache}
        cached["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        runs = {"no": {"JAX_ENABLE_COMPILATION_CACHE": "0"}, "empty": cached, "filled": cached}
        for name, env in runs.items():
            started_at = time.time()
            each = found[name] = probe("first_batch", folder, **env)
            each["seconds"] = each.pop("ready_at") - started_at
            counts = f"hits: {each['hits']}, misses: {each['misses']}"
            print(f"  {name + ' compilation cache':26}{each['seconds']:5.1f} s  {counts}")
    return found


def main() -> None:
    parts: dict[str, Callable[[], Any]] = {
        "waiting": lambda: waiting(args.folder),
        "memory": lambda: memory(args.folder, args.steps),
        "scaling": lambda: scaling(args.folder),
        "start": lambda: start(args.folder),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Folder.at)
    parser.add_argument("--only", nargs="+", choices=parts, default=[*parts])
    parser.add_argument("--steps", type=int, default=800, help="for memory (default: 800)")
    args: argparse.Namespace = parser.parse_args()
    found = {}
    for name in args.only:
        print(flush=True)
        found[name] = parts[name]()
        (args.folder.path / "footprint.json").write_text(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
