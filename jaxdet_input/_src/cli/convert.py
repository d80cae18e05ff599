"""Writes a dataset as ArrayRecords, or as TFRecords that TFOD reads, with its label map."""

import argparse
import re
import warnings
from pathlib import Path

from jaxdet_input._src.cli.options import add_source_arguments, count, source_arguments
from jaxdet_input._src.cli.subject import is_config
from jaxdet_input._src.core.errors import ConfigError, listing
from jaxdet_input._src.io.files import as_file
from jaxdet_input._src.io.threads import usable_cores
from jaxdet_input._src.sources.formats.records.converted import (
    LABEL_MAP,
    SKIPPED,
    Manifest,
    label_map_beside,
)
from jaxdet_input._src.sources.writer.folder import Destination
from jaxdet_input._src.tools.convert.conversion import Conversion, ConvertOptions
from jaxdet_input._src.tools.convert.reading import open_input

_TFRECORD_SUFFIXES = (".tfrecord", ".tfrecords", ".record")
_PROMISE = re.compile(
    r"(\.(csv|gz|json|tar|tgz|txt|xml|ya?ml|zip)|@\d+|-\d+-of-\d+)$", re.IGNORECASE
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="SRC", help="any source, or gzip or zlib TFRecords"
    )
    parser.add_argument("destination", metavar="DST", help="a new folder")
    add_source_arguments(parser)
    result = parser.add_argument_group("the result")
    result.add_argument(
        "--to",
        choices=["array_record", "tfrecord"],
        help="default: array_record, unless DST is named like *.tfrecord or *.record",
    )
    result.add_argument("--shards", type=count, metavar="N", help="default: one per 256 MiB")
    result.add_argument(
        "--max-size", type=count, metavar="PIXELS", help="shrinks images with a longer side"
    )
    result.add_argument(
        "--on-error",
        choices=["raise", "skip"],
        default="raise",
        help=f"skip leaves out bad records, and lists them in DST/{SKIPPED}",
    )
    result.add_argument("--overwrite", action="store_true", help="replaces an earlier conversion")
    parser.add_argument("--threads", type=count, metavar="N", help="default: one per core, up to 8")


def run(args: argparse.Namespace) -> None:
    if is_config(args.paths[0]):
        raise ConfigError(f"{args.paths[0]} is a config or a label map. Name the data itself.")
    destination = Destination(args.destination, args.overwrite)
    if promise := _PROMISE.search(args.destination):
        raise ConfigError(
            f"DST ends in {promise[0]}, but convert writes a folder of uncompressed ArrayRecord or "
            "TFRecord shards. Name a folder, and choose with --to and --shards."
        )
    input = open_input(args.paths, **source_arguments(args))
    named = [as_file(args.label_map)] if args.label_map else []
    destination.check_apart_from([*input.files, *named])
    named_for_tfod = Path(args.destination).suffix.lower() in _TFRECORD_SUFFIXES
    options = ConvertOptions(
        kind=args.to or ("tfrecord" if named_for_tfod else "array_record"),
        shards=args.shards,
        max_size=args.max_size,
        skip=args.on_error == "skip",
        threads=args.threads or min(usable_cores(), 8),
        label_map_file=named[0] if named else label_map_beside(input.files),
    )
    conversion = Conversion(input, options)
    with destination.writing() as folder:
        manifest = conversion.write(folder)
    _report(conversion, manifest, destination.path, options.kind)
    if input.label_map is None:
        warnings.warn(
            f"{LABEL_MAP} has only the classes that these records name. Pass --label-map to give "
            "every split the same."
            if manifest.num_classes
            else "There is no label map: the records do not name each class id. Pass --label-map.",
            stacklevel=1,
        )


def _report(conversion: Conversion, manifest: Manifest, folder: Path, kind: str) -> None:
    print(
        f"Wrote {manifest.num_records:,} records with {conversion.num_objects:,} objects to the "
        f"folder {folder}: {len(manifest.shards):,} shards, "
        f"{sum(manifest.shards.values()) / 1e6:,.1f} MB."
    )
    for note, times in conversion.notes.items():
        print(f"{times:,} {note}.")
    if kind == "tfrecord":
        print(f"TFOD's input_path: {folder}/data.tfrecord-?????-of-{len(manifest.shards):05d}")
        if manifest.num_classes:
            print(f"TFOD's label_map_path: {folder / LABEL_MAP}")
    if unknown := conversion.unknown:
        warnings.warn(
            f"Kept {unknown.total():,} objects of classes that the label map lacks: "
            f"{listing(map(repr, unknown), 5)}. Reading them needs unknown_classes='drop'.",
            stacklevel=1,
        )
    if skipped := conversion.skipped:
        warnings.warn(
            f"Left out {len(skipped):,} bad records, which {folder / SKIPPED} lists. The first: "
            f"{skipped[0]}",
            stacklevel=1,
        )
