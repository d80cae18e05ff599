"""Builds a dataset's indexes ahead of time, so that a run starts at once.

TFRecord files and tar shards are read through an index, and Parquet files
through a copy. Both are otherwise made when the data is first opened. With a
config, the command prepares one split, and each source of a mix. With data, it
prepares all of it, unless --split is given. Compressed files cannot be
indexed. An index holds no labels, so --label-map has no effect.

The results are kept in the folder $JAXDET_INPUT_CACHE, which by default is
~/.cache/jaxdet_input.

examples:
  jaxdet-input index "demo/shapes.tfrecord-*"
  jaxdet-input index demo/shapes.yaml --split eval
"""

import argparse

from jaxdet_input._src.cli.options import add_data_arguments
from jaxdet_input._src.core.messages import printable
from jaxdet_input._src.io.cache import cache_folder
from jaxdet_input._src.sources.protocol import is_sequential
from jaxdet_input._src.tools.index import index_status, open_each, uses_the_cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        help="the data, as files, folders or quoted patterns; or one YAML or TFOD config",
    )
    add_data_arguments(parser)
    parser.set_defaults(split=None)


def run(args: argparse.Namespace) -> None:
    for source in open_each(args.paths, args.input, args.split, args.reader):
        if is_sequential(source):
            print("Compressed files cannot be indexed. They are read in sequence.")
            continue
        if not (files := index_status(source)):
            kept = f". What opening them needs is kept in {printable(str(cache_folder()))}"
            rest = kept if uses_the_cache(source) else ", in a format that needs no index"
            print(f"{len(source):,} records{rest}.")
            continue
        print(
            f"{len(source):,} records in {len(files):,} files: {files.count('new'):,} indexed now, "
            f"{files.count('kept'):,} up to date, {files.count('none'):,} need no index. Indexes "
            f"are kept in {printable(str(cache_folder()))}."
        )
