"""Writes a dataset as sharded ArrayRecords or TFRecords, with its label map.

Use it to turn many small files into a few large ones, to give compressed files
random access, to shrink or tile large images once, or to hand a dataset to the
TensorFlow Object Detection API (TFOD). For TFRecords, it prints the input_path
and the label_map_path to put into a TFOD config.

DST is always a folder, and appears whole or not at all. Images are copied
unchanged where possible. The command prints how many it had to encode again,
and whatever it could not keep exactly. The reference of the function convert
lists the folder's files and what is kept.

examples:
  jaxdet-input convert "demo/shapes.tfrecord-*" train --max-size 128
  jaxdet-input convert train for_tfod --to tfrecord --shards 4
"""

import argparse

from jaxdet_input._src.cli.options import add_source_arguments, count, given, source_arguments
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.messages import printable, warn
from jaxdet_input._src.sources.formats.records.converted import LABEL_MAP, SKIPPED
from jaxdet_input._src.sources.tiles.grid import Tiling
from jaxdet_input._src.tools.convert.conversion import Conversion, ConvertOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="SRC", help="the data, as files, folders or quoted patterns"
    )
    parser.add_argument(
        "destination", metavar="DST", help="the local folder to write, which must be new or empty"
    )
    add_source_arguments(parser)
    result = parser.add_argument_group("the result")
    result.add_argument(
        "--to",
        choices=["array_record", "tfrecord"],
        help="the format to write; TFOD reads tfrecord (default: array_record, unless DST is "
        "named like *.tfrecord or *.record)",
    )
    result.add_argument(
        "--shards",
        type=count,
        metavar="N",
        help="the number of files to write (default: one per 256 MiB)",
    )
    result.add_argument(
        "--max-size",
        type=count,
        metavar="PIXELS",
        help="shrink each image whose longer side is more than this, with its annotations",
    )
    result.add_argument(
        "--on-error",
        choices=["raise", "skip"],
        default="raise",
        help=f"stop at a bad record, or skip it and list it in DST/{SKIPPED} (default: raise)",
    )
    result.add_argument(
        "--overwrite", action="store_true", help="replace DST if it holds an earlier conversion"
    )
    tiles = parser.add_argument_group("tiles, as in jdi.tile")
    tiles.add_argument(
        "--tile",
        type=_size,
        metavar="PIXELS",
        help="cut the images into tiles with this side, or of the size HEIGHTxWIDTH",
    )
    tiles.add_argument(
        "--overlap",
        type=float,
        metavar="SHARE",
        help="the share of a tile's side that overlaps the next tile (default: 0.2)",
    )
    tiles.add_argument(
        "--min-visible",
        type=float,
        metavar="SHARE",
        help="the share of an object that a tile must show to keep it (default: 0.1)",
    )
    tiles.add_argument(
        "--keep-empty",
        action=argparse.BooleanOptionalAction,
        help="whether to keep tiles without objects (default: keep them)",
    )
    parser.add_argument(
        "--threads",
        type=count,
        metavar="N",
        help="the number of threads (default: one per core, up to 8)",
    )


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
