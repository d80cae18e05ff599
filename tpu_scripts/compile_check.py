"""Compiles the device program of configs with the real TPU compiler. Run it by `make tpu-check`."""

import argparse
import dataclasses
import importlib.metadata
import itertools
import math
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hlo
import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxdet_input as jdi
from jaxdet_input._src.config.base import Split
from jaxdet_input._src.pipeline.pipeline import host_of, program_of
from jaxdet_input._src.scene.warp import WARP_SCOPE

CONFIGS = Path(__file__).parent.parent / "configs"
TOPOLOGIES = ("v5e:4x4", "v6e:2x4")
SPLITS: tuple[Split, ...] = ("train", "eval")
CANVAS = (640, 640)
ROWS_PER_CHIP = 8
MAX_TEMPORARY_BYTES = 10**9
COLUMNS = ("Temporary, MB", "Peak, MB", "Per-pixel gathers", "Float32 canvases", "Off the die")


@dataclasses.dataclass(frozen=True)
class Report:
    """What the compiler made of one program, for one chip."""

    text: str
    memory: Any
    gathers: list[hlo.Finding]
    buffers: list[hlo.Finding]
    problems: list[str]

    def cells(self) -> list[str]:
        """One for each of `COLUMNS`."""
        sizes = self.memory.temp_size_in_bytes, self.memory.peak_memory_in_bytes
        counted = self.gathers, self.buffers, [each for each in self.buffers if not each.on_die]
        return [f"{size / 1e6:.0f}" for size in sizes] + [str(len(each)) for each in counted]

    def findings(self) -> str:
        """A line for each gather and each buffer."""
        lines = [f"gather {each.shape} {each.origin}\n" for each in self.gathers]
        for each in self.buffers:
            lines.append(
                f"buffer {each.shape} {'on' if each.on_die else 'off'} die {each.origin}\n"
            )
        return "".join(lines)


def main() -> int:
    """Prints a Markdown table with a row for each program, and returns the exit status."""
    args = parse_arguments()
    if has_routes(Path("/proc/net")):
        sys.exit("Refusing to load libtpu with a network in reach. Run `make tpu-check`.")

    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", "libtpu")))
    print(f"{ROWS_PER_CHIP} images per chip on a canvas of {CANVAS[0]} x {CANVAS[1]}")
    shardings = {name: sharding_of(name) for name in args.topology or TOPOLOGIES}
    print(f"\nFigures are per chip, for {' / '.join(shardings)}.\n")
    print(f"| Config | Split | {' | '.join(COLUMNS)} |\n|---|---|{'--:|' * len(COLUMNS)}")
    failures = []
    for split, config in itertools.product(args.split or SPLITS, args.configs):
        pipeline, cells = pipeline_of(config, split), []
        for topology, sharding in shardings.items():
            report = check(lower(pipeline, sharding))
            name = f"{config.name}-{split}-{topology.replace(':', '-')}"
            failures += [f"FAILED: {name} {problem}" for problem in report.problems]
            cells.append(report.cells())
            if args.keep:
                args.keep.mkdir(parents=True, exist_ok=True)
                (args.keep / f"{name}.hlo").write_text(report.text)
                (args.keep / f"{name}.txt").write_text(report.findings())
        joined = (" / ".join(dict.fromkeys(column)) for column in zip(*cells, strict=True))
        print(f"| `{config.name}` | {split} | {' | '.join(joined)} |", flush=True)
    print("", *failures or ["All compiled. Nothing was run."], sep="\n")
    return int(bool(failures))


def parse_arguments() -> argparse.Namespace:
    """Those of the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    every = sorted(filter(Path.is_file, CONFIGS.iterdir()))
    add = parser.add_argument
    add("configs", nargs="*", type=Path, default=every, help="by default, all in configs/")
    add("--topology", action="append", help=f"by default, {' and '.join(TOPOLOGIES)}")
    add("--split", action="append", choices=SPLITS, help="by default, both")
    add("--keep", type=Path, metavar="FOLDER", help="for each program's HLO, gathers and buffers")
    return parser.parse_args()


def sharding_of(topology: str) -> NamedSharding:
    """The batch over all chips of a slice, once the check has proved itself on it."""
    devices: list[Any] = topologies.get_topology_desc(topology, "tpu").devices
    sharding = NamedSharding(Mesh(np.array(devices), "batch"), P("batch"))
    hosts = len({device.process_index for device in devices})
    print(f"\n{topology}: {len(devices)} chips on {hosts} host{'s' * (hosts > 1)}")
    check_detection(sharding)
    return sharding


def has_routes(tables: Path) -> bool:
    """Whether Linux's routing tables lead anywhere but to loopback. If unknown, they might."""
    if not (tables / "route").exists():
        return True
    interfaces = [line.split()[0] for line in (tables / "route").read_text().splitlines()[1:]]
    if (ipv6 := tables / "ipv6_route").exists():
        interfaces += [line.split()[-1] for line in ipv6.read_text().splitlines()]
    return any(name != "lo" for name in interfaces)


def pipeline_of(config: Path, split: Split) -> jdi.Pipeline:
    """A config's pipeline on one generated image."""
    image = np.zeros((*CANVAS, 3), np.uint8)
    example = jdi.Example(image, [[0.2, 0.2, 0.8, 0.8]], [0], masks=[image[..., 0]])
    overrides: dict[str, Any] = {"source": [example], "canvas": CANVAS}
    if config.suffix in (".yaml", ".yml"):  # These count the classes in the data's label map.
        overrides["num_classes"] = 90
    pipeline = jdi.Pipeline.from_config(config, split, batch_size=jax.device_count(), **overrides)
    example = dataclasses.replace(
        example, additional_channels=[image[..., 0]] * pipeline.num_additional_channels
    )
    keypoints = jdi.Keypoints(17) if pipeline.keypoints is True else pipeline.keypoints
    return dataclasses.replace(pipeline, source=[example], keypoints=keypoints)


def lower(pipeline: jdi.Pipeline, sharding: NamedSharding) -> jax.stages.Lowered:
    """Lowers the fullest program that `iterate` may launch, at `ROWS_PER_CHIP` rows per device."""
    rows, steps = ROWS_PER_CHIP * sharding.num_devices, host_of(pipeline).steps
    raw = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype, sharding=sharding),
        steps.blank(steps.fullest_form),
    )
    return program_of(pipeline).trace(raw).lower()


def check(lowered: jax.stages.Lowered) -> Report:
    """Compiles a program, and reads the result."""
    compiled: Any = lowered.compile()
    text, memory = compiled.as_text(), compiled.memory_analysis()
    gathers = hlo.pixel_gathers(text, ROWS_PER_CHIP)
    problems = [f"lacks {part}" for part in hlo.missing_parts(lowered.as_text(), ROWS_PER_CHIP)]
    problems += [f"contains {name}" for name in hlo.communication(text)]
    problems += [
        f"gathers single pixels where it neither rotates nor shears: {each.shape} in {each.origin}"
        for each in gathers
        if not re.search(rf"\b{WARP_SCOPE}\b", each.origin)
    ]
    if memory.temp_size_in_bytes >= MAX_TEMPORARY_BYTES:
        problems.append(f"needs {MAX_TEMPORARY_BYTES / 1e9:g} GB or more of temporary memory")
    return Report(text, memory, gathers, float_canvases(text), problems)


def float_canvases(text: str) -> list[hlo.Finding]:
    """The float32 buffers with at least as many values as a chip's canvases."""
    return hlo.float_buffers(text, ROWS_PER_CHIP * math.prod(CANVAS) * 3)


def check_detection(sharding: NamedSharding) -> None:
    """Exits unless all that the check looks for is found in this compiler's text when there."""

    def gathers(text: str) -> list[str]:
        return [each.shape for each in hlo.pixel_gathers(text, ROWS_PER_CHIP)]

    def buffers(text: str) -> list[str]:
        return [each.shape for each in float_canvases(text)]

    def call_back(x: jax.Array) -> jax.Array:
        return jax.pure_callback(np.negative, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    controls: dict[str, tuple[Callable[[jax.Array], jax.Array], Callable[[str], list[str]]]] = {
        "a sum over chips": (lambda x: jax.lax.psum(x, "batch"), hlo.communication),
        "a host callback": (call_back, hlo.communication),
        "a per-pixel gather": (lambda x: x[0, 0, 0][x[:, 0]], gathers),
        "a float32 canvas": (lambda x: jax.lax.optimization_barrier(x / 2).astype(int), buffers),
    }
    shape = (ROWS_PER_CHIP * sharding.num_devices, 3, *CANVAS)
    rows = jax.ShapeDtypeStruct(shape, np.int32, sharding=sharding)
    for name, (control, find) in controls.items():
        mapped = jax.shard_map(
            control, mesh=sharding.mesh, in_specs=P("batch"), out_specs=P("batch"), check_vma=False
        )
        found = find(jax.jit(mapped).lower(rows).compile().as_text() or "")
        if not found:
            sys.exit(f"The check misses {name} in this compiler's output. Update hlo.py.")
        print(f"  control: {name} is detected, as {', '.join(found)}")


if __name__ == "__main__":
    sys.exit(main())
