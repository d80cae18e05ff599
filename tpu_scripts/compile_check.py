"""Compiles the device program of configs with the real TPU compiler. Run it by `make tpu-check`."""

import argparse
import dataclasses
import importlib.metadata
import itertools
import sys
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

CONFIGS = Path(__file__).parent.parent / "configs"
TOPOLOGIES = ("v5e:4x4", "v6e:2x4")
SPLITS: tuple[Split, ...] = ("train", "eval")
CANVAS = (640, 640)
ROWS_PER_CHIP = 8
MAX_TEMPORARY_BYTES = 10**9


def main() -> int:
    """Prints a row for each program, and returns the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", type=Path, help="by default, all in configs/")
    configs = parser.parse_args().configs or sorted(filter(Path.is_file, CONFIGS.iterdir()))
    if has_routes(Path("/proc/net")):
        sys.exit("Refusing to load libtpu with a network in reach. Run `make tpu-check`.")

    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", "libtpu")))
    print(f"{ROWS_PER_CHIP} images per chip on a canvas of {CANVAS[0]} x {CANVAS[1]}")
    failed = False
    for topology in TOPOLOGIES:
        devices: list[Any] = topologies.get_topology_desc(topology, "tpu").devices
        sharding = NamedSharding(Mesh(np.array(devices), "batch"), P("batch"))
        hosts = len({device.process_index for device in devices})
        print(f"\n{topology}: {len(devices)} chips on {hosts} host{'s' * (hosts > 1)}")
        check_detection(sharding)
        print(f"  {'config':28}{'split':7}{'temporary':>10}{'peak':>8}  MB per chip", flush=True)
        for config, split in itertools.product(configs, SPLITS):
            memory, problems = check(lower(pipeline_of(config, split), sharding))
            verdict = "FAILED: " + "; ".join(problems) if problems else "ok"
            temporary, peak = memory.temp_size_in_bytes / 1e6, memory.peak_memory_in_bytes / 1e6
            print(f"  {config.name:28}{split:7}{temporary:10.1f}{peak:8.1f}  {verdict}", flush=True)
            failed |= bool(problems)
    print("\nFAILED" if failed else "\nAll compiled. Nothing was run.")
    return int(failed)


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
    """Lowers what `pipeline.iterate(sharding)` launches, at `ROWS_PER_CHIP` rows per device."""
    rows = ROWS_PER_CHIP * sharding.num_devices
    with pipeline.host_batches() as batches:
        raw = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype, sharding=sharding),
            next(batches),
        )
    # The program picks its own path, as it does for the iterator. Only the launch is replaced.
    program: Any = dataclasses.replace(pipeline._plan.program)
    vars(program)["_jitted"] = program._jitted.lower
    return program(raw)


def check(lowered: jax.stages.Lowered) -> tuple[Any, list[str]]:
    """Compiles a program. Returns its memory analysis, per chip, and what is wrong with it."""
    compiled: Any = lowered.compile()
    memory = compiled.memory_analysis()
    problems = [f"lacks {part}" for part in hlo.missing_parts(lowered.as_text(), ROWS_PER_CHIP)]
    problems += [f"contains {name}" for name in hlo.communication(compiled.as_text())]
    if memory.temp_size_in_bytes >= MAX_TEMPORARY_BYTES:
        problems.append(f"needs {MAX_TEMPORARY_BYTES / 1e9:g} GB or more of temporary memory")
    return memory, problems


def check_detection(sharding: NamedSharding) -> None:
    """Exits unless a collective and a callback are found in this compiler's text when there."""
    controls = {
        "a sum over chips": lambda x: jax.lax.psum(x, "batch"),
        "a host callback": lambda x: jax.pure_callback(
            np.negative, jax.ShapeDtypeStruct(x.shape, x.dtype), x
        ),
    }
    rows = jax.ShapeDtypeStruct((sharding.num_devices, 128), np.float32, sharding=sharding)
    for name, control in controls.items():
        mapped = jax.shard_map(
            control, mesh=sharding.mesh, in_specs=P("batch"), out_specs=P("batch"), check_vma=False
        )
        found = hlo.communication(jax.jit(mapped).lower(rows).compile().as_text() or "")
        if not found:
            sys.exit(f"The check misses {name} in this compiler's output. Update hlo.py.")
        print(f"  control: {name} is detected, as {', '.join(found)}")


if __name__ == "__main__":
    sys.exit(main())
