"""Compares the host half's CPU time on a source with that through Grain, host ops and gzip.

It also compares the library's parser of TFDS records with TFDS's own. All cases take turns in one
run, and each figure is the median of the turns' ratios.
"""

import argparse
import dataclasses
import gzip
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grain
import numpy as np
import tensorflow_datasets as tfds

import jaxdet_input as jdi
from jaxdet_input._src.core.label_map import Relabeling
from jaxdet_input._src.sources.formats.records import tfrecord
from jaxdet_input._src.sources.formats.tfds.metadata import leaves_of
from jaxdet_input._src.sources.formats.tfds.parser import Schema, TfdsParser

BATCH_SIZE, SHARDS, RECORDS_PER_SHARD = 16, 4, 256


def write_shards(source: Any, folder: Path) -> None:
    """Repeats the records in plain shards and in compressed ones."""
    stored = [shard.read(index) for shard in source._shards for index in range(len(shard))]
    records = itertools.cycle(tfrecord.frame(bytes(record)) for record in stored)
    for shard in range(SHARDS):
        content = b"".join(itertools.islice(records, RECORDS_PER_SHARD))
        (folder / f"plain-{shard}.record").write_bytes(content)
        (folder / f"packed-{shard}.record.gz").write_bytes(gzip.compress(content, 6))


def host_halves(folder: Path, label_map: str, steps: int) -> dict[str, Callable[[], Any]]:
    """Returns a function for each case that loads `steps` more batches."""
    source = jdi.open_source(folder / "plain-*", label_map=label_map)
    packed = jdi.open_source(folder / "packed-*", label_map=label_map)
    plain = jdi.Pipeline(source, batch_size=BATCH_SIZE, **jdi.recipes.ssd())
    changes: dict[str, dict[str, Any]] = {
        "plain source": {},
        "Grain filter": {"source": grain.MapDataset.source(source).filter(bool)},
        "Grain map": {"source": grain.MapDataset.source(source).map(lambda example: example)},
        "random host op": {"host_ops": [lambda example, rng: example]},
        # With a small buffer, so that every turn reads as many records as it decodes.
        "gzip": {"source": packed, "shuffle_buffer_size": BATCH_SIZE},
    }
    pipelines = {name: dataclasses.replace(plain, **each) for name, each in changes.items()}
    return {name: loading(pipeline, steps) for name, pipeline in pipelines.items()}


def loading(pipeline: jdi.Pipeline, steps: int) -> Callable[[], Any]:
    """Returns a function that loads so many more batches on the host."""
    batches = pipeline.host_batches()

    def load() -> None:
        for _ in range(steps):
            next(batches)
        time.sleep(0.3)  # So that what it prefetches counts in its own turn.

    return load


def parsers(source: Any) -> dict[str, Callable[[], Any]]:
    """Returns functions that parse the examples as TFDS stores COCO, without decoding images."""
    kinds = tfds.features
    objects = {"bbox": kinds.BBoxFeature(), "label": kinds.ClassLabel(num_classes=90)}
    objects |= {"id": np.int64, "area": np.int64, "is_crowd": np.bool_}
    features = kinds.FeaturesDict(
        {"image": kinds.Image(), "image/id": np.int64, "objects": kinds.Sequence(objects)}
    )

    def stored(index: int) -> bytes:
        example = source[index]
        count = len(example.boxes)
        found = {"bbox": example.boxes.clip(0, 1), "label": example.labels, "id": np.arange(count)}
        found |= {"area": np.ones(count, int), "is_crowd": np.zeros(count, bool)}
        return features.serialize_example(
            {"image": example.image, "image/id": index, "objects": found}
        )

    records = list(map(stored, range(len(source)))) * 4
    schema = Schema.of(dict(leaves_of(features.to_proto())), "benchmark", "")
    names = jdi.LabelMap(tuple(map(str, range(90))))
    ours = TfdsParser(schema, Relabeling.of(names, None, is_named=False), "auto")
    skip = {"image": tfds.decode.SkipDecoding()}
    return {
        "our parser, to an Example": lambda: [ours.example(each, ["extras"]) for each in records],
        "TFDS's parser, to a dict": lambda: [
            features.deserialize_example_np(each, decoders=skip) for each in records
        ],
    }


def report(cases: dict[str, Callable[[], Any]], count: int, turns: int) -> None:
    """Prints each case's CPU time for one of `count` records, and its ratio to the first case's."""
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(turns + 1):
        for name, work in cases.items():
            start = time.process_time()
            work()
            seconds[name].append(time.process_time() - start)
    first = np.array(next(iter(seconds.values()))[1:])
    for name, (_, *own) in seconds.items():
        low, middle, high = np.quantile(own / first, [0.25, 0.5, 0.75])
        each = 1e3 * statistics.median(own) / count
        print(f"{name:28}{each:6.2f} ms  ratio {middle:.2f} ({low:.2f} to {high:.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", required=True, help="TFRecords of JPEGs")
    parser.add_argument("--label-map", required=True)
    parser.add_argument("--turns", type=int, default=41)
    parser.add_argument("--steps", type=int, default=16, help="in a turn")
    args = parser.parse_args()
    source = jdi.open_source(args.input, label_map=args.label_map)
    report(parsers(source), 4 * len(source), args.turns)
    with tempfile.TemporaryDirectory() as name:
        write_shards(source, folder := Path(name))
        report(host_halves(folder, args.label_map, args.steps), args.steps * BATCH_SIZE, args.turns)
        packed: Any = jdi.open_source(folder / "packed-*", label_map=args.label_map)
        start = time.perf_counter()
        count = sum(1 for epoch in range(5) for _ in packed._records(0, epoch))
        print(f"Unpacking alone: {count / (time.perf_counter() - start):,.0f} records/s")


if __name__ == "__main__":
    main()
