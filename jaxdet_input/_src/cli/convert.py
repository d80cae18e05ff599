"""Writes a dataset as ArrayRecords, or as TFRecords that TFOD reads, with its label map."""

import argparse

from jaxdet_input._src.cli.options import add_source_arguments, count, given, source_arguments
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.messages import printable, warn
from jaxdet_input._src.sources.formats.records.converted import LABEL_MAP, SKIPPED
from jaxdet_input._src.sources.tiles.grid import Tiling
from jaxdet_input._src.tools.convert.conversion import Conversion, ConvertOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="SRC", help="files, folders or patterns")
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
    tiles = parser.add_argument_group("tiles, as in jdi.tile")
    tiles.add_argument("--tile", type=_size, metavar="PIXELS", help="their side, or HEIGHTxWIDTH")
    tiles.add_argument(
        "--overlap", type=float, metavar="SHARE", help="of their side (default: 0.2)"
    )
    tiles.add_argument(
        "--min-visible", type=float, metavar="SHARE", help="of an object, to stay (default: 0.1)"
    )
    tiles.add_argument(
        "--keep-empty",
        action=argparse.BooleanOptionalAction,
        help="those without objects (default: yes)",
    )
    parser.add_argument("--threads", type=count, metavar="N", help="default: one per core, up to 8")


def _size(text: str) -> tuple[int, ...]:
    return tuple(map(count, text.lower().split("x")))


def run(args: argparse.Namespace) -> None:
    of_tiles = given(args, "overlap", "min_visible", "keep_empty")
    if of_tiles and not args.tile:
        raise ConfigError("--overlap, --min-visible and --keep-empty need --tile.")
    tiling, skips = args.tile and Tiling(args.tile, **of_tiles), args.on_error == "skip"
    options = ConvertOptions(
        args.to, args.shards, args.max_size, skips, args.overwrite, args.threads, tiling
    )
    conversion = Conversion(args.paths, source_arguments(args), args.destination, options)
    manifest, folder = conversion.run(), printable(str(conversion.destination.path))
    print(
        f"Wrote {manifest.num_records:,} records with {conversion.num_objects:,} objects to the "
        f"folder {folder}: {len(manifest.shards):,} shards, "
        f"{sum(manifest.shards.values()) / 1e6:,.1f} MB."
    )
    for note, times in conversion.notes.items():
        print(printable(f"{times:,} {note}."))
    if conversion.kind == "tfrecord":
        print(f"TFOD's input_path: {folder}/data.tfrecord-?????-of-{len(manifest.shards):05d}")
        if manifest.num_classes:
            print(f"TFOD's label_map_path: {folder}/{LABEL_MAP}")
    for message in conversion.warnings(manifest):
        warn(message, stacklevel=1)
