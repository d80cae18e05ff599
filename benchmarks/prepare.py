"""Writes the folder that all contenders read: repeated records, the configs, and the peers' jobs.

The records need JPEGs, boxes and class texts. The configs are copied with `use_bfloat16` off, so
that every contender delivers float32.
"""

import argparse
import dataclasses
import itertools
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from peer import Colors, Crop, Job
from suite import CONFIGS, RECORDS, SHARDS, Folder

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.ops.crop import SSD_OPERATIONS
from jaxdet_input._src.sources.formats.records import tfrecord
from jaxdet_input._src.sources.formats.records.tfrecord_index import open_tfrecords
from jaxdet_input._src.sources.paths import expand


def stored_records(pattern: str) -> Iterator[bytes]:
    for shard in open_tfrecords(expand(pattern)):
        yield from (bytes(shard.read(index)) for index in range(len(shard)))


def write_repeated(records: Iterable[bytes], shards: list[Path], count: int) -> None:
    """Writes the first `count` records, starting over as often as it takes."""
    first = [tfrecord.frame(record) for record in itertools.islice(records, count)]
    if not first:
        raise jdi.DataError("The files hold no record.")
    for shard, places in zip(shards, np.array_split(range(count), len(shards)), strict=True):
        shard.write_bytes(b"".join(first[place % len(first)] for place in places))


def job_of(pipeline: Any) -> Job:
    """The pipeline in the peers' terms. They know the ops of the four configs, and no others."""
    resize, normalize = pipeline.resize, pipeline.normalize
    size, width = resize.output_shape
    is_stretched = isinstance(resize, ops.FixedShapeResizer)
    parts: dict[str, Any]
    match tuple(pipeline.augment) if size == width else ():
        case ops.RandomHorizontalFlip(), ops.SSDRandomCrop() as crop if is_stretched:
            parts = {"crops": _crops(crop.operations or SSD_OPERATIONS)}
        case ops.RandomHorizontalFlip(), ops.RandomCropImage() as crop if is_stretched:
            parts = {"crops": _crops([crop])}
        case ops.RandomHorizontalFlip(), ops.RandomScaleCropAndPadToSquare() as scale:
            parts = {"scale": (scale.scale_min, scale.scale_max)}
        case (
            ops.RandomHorizontalFlip(),
            ops.RandomCropImage() as crop,
            ops.RandomAdjustHue() as hue,
            ops.RandomAdjustContrast() as contrast,
            ops.RandomAdjustSaturation() as saturation,
            ops.RandomAdjustBrightness() as brightness,
            ops.RandomAbsolutePadImage() as pad,
        ) if not is_stretched:
            colors = Colors(
                hue=(-hue.max_delta, hue.max_delta),
                contrast=(contrast.min_delta, contrast.max_delta),
                saturation=(saturation.min_delta, saturation.max_delta),
                brightness=(-brightness.max_delta, brightness.max_delta),
            )
            padding = (pad.max_height_padding, pad.max_width_padding)
            parts = {"crops": _crops([crop]), "colors": colors, "padding": padding}
        case _:
            raise jdi.ConfigError(
                f"The peers cannot do {[*pipeline.augment, resize]}. Use TFOD's published configs."
            )
    label_map = pipeline.source.label_map
    texts = filter(None, [*label_map.names, *label_map.aliases])
    return Job(
        size=size,
        mean=np.broadcast_to(normalize.mean, 3).tolist(),
        std=np.broadcast_to(normalize.std, 3).tolist(),
        bgr=normalize.bgr,
        labels={text: label_map.label_of(text) for text in texts},
        num_classes=pipeline.num_classes,
        max_boxes=pipeline.max_boxes,
        flip=pipeline.augment[0].probability,
        **parts,
    )


def _crops(choices: Iterable[Any]) -> tuple[Crop, ...]:
    names = [field.name for field in dataclasses.fields(Crop)]
    return tuple(Crop(*(getattr(choice, name) for name in names)) for choice in choices)


def prepare(folder: Folder, records: str, label_map: Path, configs: Path) -> None:
    originals = {name: configs / config.file for name, config in CONFIGS.items()}
    for variable, path in [
        ("BENCH_LABEL_MAP", label_map),
        *(("BENCH_CONFIGS", path) for path in originals.values()),
    ]:
        if not path.is_file():
            raise jdi.ConfigError(f"{path} is missing. Set {variable}, as the Makefile describes.")
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        write_repeated(stored_records(records), folder.shards, RECORDS)
    except jdi.DataError as error:
        raise jdi.DataError(f"{error}\nSet BENCH_RECORDS to TFRecords of JPEGs.") from None
    shutil.copyfile(label_map, folder.label_map)
    for name, path in originals.items():
        text = re.sub(rb"use_bfloat16\s*:\s*true", b"use_bfloat16: false", path.read_bytes())
        folder.config(name).write_bytes(text)
        pipeline = jdi.Pipeline.from_config(
            folder.config(name), input=folder.pattern, label_map=folder.label_map
        )
        job_of(pipeline).save(folder.job(name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Folder.at)
    parser.add_argument("--records", required=True, metavar="PATTERN")
    parser.add_argument("--label-map", required=True, type=Path)
    parser.add_argument("--configs", required=True, type=Path, metavar="FOLDER")
    args = parser.parse_args()
    try:
        prepare(args.folder, args.records, args.label_map, args.configs)
    except (jdi.ConfigError, jdi.DataError) as error:
        sys.exit(str(error))
    print(f"Wrote {RECORDS:,} records in {SHARDS} shards to {args.folder.path}")


if __name__ == "__main__":
    main()
