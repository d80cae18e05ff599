"""The jobs of gpu_check.py, which starts a process for each. Prints a line of JSON."""

import argparse
import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import bandwidth
import jax
import numpy as np
from gpu_data import write_records
from probes import seconds_per_batch, waited_shares
from recipe_cases import busiest
from suite import CONFIGS

import jaxdet_input as jdi
from jaxdet_input._src.host.placement import place, split_over
from jaxdet_input._src.io.threads import usable_cores
from jaxdet_input._src.tools.bench import measure

_COMPARED_STEPS = 2
_STEP_OVER_WHOLE = 1.2
_CORES_PER_WORKER = 8


@dataclasses.dataclass(frozen=True)
class Scale:
    """How much work the jobs do.

    Attributes:
        batch_sizes: By the longest side that an output may have.
        steps: How many are timed in each of the `rounds`.
    """

    records: int
    batch_sizes: dict[int, int]
    steps: int
    rounds: int


ON_GPU = Scale(records=512, batch_sizes={320: 128, 640: 64, 10**6: 16}, steps=24, rounds=3)
ON_CPU = Scale(records=32, batch_sizes={320: 4, 10**6: 2}, steps=6, rounds=1)


def pipeline_of(case: str, source: Any, scale: Scale) -> jdi.Pipeline:
    """Returns the endless training pipeline of a TFOD config or a recipe."""
    if case in CONFIGS:
        config = Path(__file__).parent / f"configs/{case}.config"
        pipeline = jdi.Pipeline.from_config(config, source=source)
    else:
        pipeline = jdi.Pipeline(source, batch_size=1, **busiest(case))
    side = max(pipeline.resize.output_shape)
    size = next(size for most, size in scale.batch_sizes.items() if side <= most)
    return dataclasses.replace(pipeline, batch_size=size, num_epochs=None)


def compare(pipeline: jdi.Pipeline, saved: Path) -> dict[str, Any]:
    """Compares the first batches with the CPU's, and saves their digests and a state between them.

    A CPU is compared with itself in the accelerator's form, which maps over the rows with `vmap`.
    """
    found, states = [], []
    with pipeline.iterate() as batches:
        for batch in itertools.islice(batches, _COMPARED_STEPS):
            found.append(jax.device_get(batch))
            states.append(batches.get_state())
    saved.write_text(json.dumps({"digests": _digests(found), "state": states[0]}))
    on_cpu = jax.default_backend() == "cpu"
    with pipeline.iterate(split_over(jax.devices("cpu")[:1]), transform=not on_cpu) as batches:
        expected = map(jax.jit(pipeline.transform), batches) if on_cpu else batches
        each = [differences(pipeline, a, jax.device_get(next(expected))) for a in found]
    return {
        **{key: max(one[key] for one in each) for key in ("pixels", "pixels_over_1", "boxes")},
        "other_fields": sorted({name for one in each for name in one["other_fields"]}),
        "takes_nearest": "NEAREST_NEIGHBOR" in repr(pipeline.augment),
    }


def differences(pipeline: jdi.Pipeline, found: jdi.Batch, expected: jdi.Batch) -> dict[str, Any]:
    """Returns the largest differences, in grey levels and in fractions of the output.

    Other fields must be equal up to rounding, which may also tip one in 1,000 pixels of the masks.
    """

    def distance(name: str) -> np.ndarray:
        first, second = (
            np.asarray(getattr(batch, name), np.float32) for batch in (found, expected)
        )
        return np.nan_to_num(np.abs(first - second), nan=np.inf)

    def is_equal(name: str, first: Any, second: Any) -> bool:
        if name == ".masks":
            return (first != second).sum() <= 1e-3 * second.sum()
        if first.dtype.kind == "f":
            return np.allclose(first, second, rtol=1e-4, atol=1e-2)
        return np.array_equal(first, second)

    pixels = distance("image") * np.array(getattr(pipeline.normalize, "std", 1), np.float32)
    unit = max(expected.image.shape[1:3]) if pipeline.box_units == "pixels" else 1
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(expected)]
    leaves = zip(names, jax.tree.leaves(found), jax.tree.leaves(expected), strict=True)
    return {
        "pixels": float(pixels.max()),
        "pixels_over_1": float((pixels > 1).mean()),
        "boxes": float(distance("boxes").max()) / unit,
        "other_fields": [
            name[1:]
            for name, first, second in leaves
            if name not in (".image", ".boxes") and not is_equal(name, first, second)
        ],
    }


def repeat(pipeline: jdi.Pipeline, saved: Path) -> dict[str, bool]:
    """Resumes and reruns what `compare` saved, in a process that compiles anew."""
    jax.config.update("jax_enable_compilation_cache", False)
    before = json.loads(saved.read_text())
    with pipeline.iterate() as batches:
        batches.set_state(before["state"])
        resumed = _digests(itertools.islice(batches, _COMPARED_STEPS - 1))
    with pipeline.iterate() as batches:
        again = _digests(itertools.islice(batches, _COMPARED_STEPS))
    return {"rerun": again == before["digests"], "resume": resumed == before["digests"][1:]}


def speed(pipeline: jdi.Pipeline, scale: Scale) -> dict[str, Any]:
    """Adds the transfer, worker processes and a trainer's waiting to `jaxdet-input bench`."""
    report = measure(pipeline, scale.steps, scale.rounds)
    with pipeline.host_batches() as batches:
        raw = next(batches)
    transfers = map(place(None, pipeline.batch_size).send, itertools.repeat(raw))
    report["transfer"] = _rate(transfers, pipeline, scale.steps)
    workers = -(-usable_cores() // _CORES_PER_WORKER)
    with dataclasses.replace(pipeline, num_workers=workers, prefetch=4).iterate() as batches:
        report["workers"] = _rate(batches, pipeline, scale.steps)
    step = _STEP_OVER_WHOLE * pipeline.batch_size / report["whole"]["images_per_s"]
    return report | {"waited": waited_shares(pipeline.iterate(), step, scale.steps)}


def _rate(batches: Any, pipeline: jdi.Pipeline, steps: int) -> dict[str, float]:
    return {"images_per_s": pipeline.batch_size / seconds_per_batch(batches, steps)}


def _digests(batches: Iterable[jdi.Batch]) -> list[list[str]]:
    return [
        [hashlib.sha256(np.asarray(leaf).tobytes()).hexdigest() for leaf in jax.tree.leaves(batch)]
        for batch in batches
    ]


def prepare(records: Path, scale: Scale) -> dict[str, Any]:
    """Writes the data, and describes the machine."""
    write_records(records, scale.records)
    jdi.open_source(records)  # Builds the index once for all jobs.
    return {
        "backend": jax.default_backend(),
        "device": jax.devices()[0].device_kind,
        "cores": usable_cores(),
        "jax": jax.__version__,
        "bytes_per_s": bandwidth.bytes_per_s(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("job", choices=["prepare", "compare", "repeat", "speed"])
    parser.add_argument("case", nargs="?")
    args = parser.parse_args()
    scale = ON_CPU if jax.default_backend() == "cpu" else ON_GPU
    records, saved = args.folder / "data.tfrecord", args.folder / f"{args.case}.json"

    def pipeline() -> jdi.Pipeline:
        return pipeline_of(args.case, jdi.open_source(records), scale)

    jobs = {
        "prepare": lambda: prepare(records, scale),
        "compare": lambda: compare(pipeline(), saved),
        "repeat": lambda: repeat(pipeline(), saved),
        "speed": lambda: speed(pipeline(), scale),
    }
    print(json.dumps(jobs[args.job]()))


if __name__ == "__main__":
    main()
