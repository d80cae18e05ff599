"""Builds the indexes of TFRecord files ahead of time."""

import argparse
from pathlib import Path

from jaxdet_input._src.cli.options import add_data_arguments
from jaxdet_input._src.config.read import YAML_SUFFIXES, read_config
from jaxdet_input._src.errors import ConfigError, DataError
from jaxdet_input._src.files import for_each
from jaxdet_input._src.pipeline import ARGUMENTS
from jaxdet_input._src.sources.open import detect_format, open_source
from jaxdet_input._src.sources.paths import expand
from jaxdet_input._src.sources.tfrecord_index import cache_folder, is_indexed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="files, folders or patterns, or one config"
    )
    add_data_arguments(parser)


def run(args: argparse.Namespace) -> None:
    paths, split = [*args.paths, *(args.input or ())], None
    if args.paths and Path(args.paths[0]).suffix.lower() in (".config", ".pbtxt", *YAML_SUFFIXES):
        if len(args.paths) > 1:
            raise ConfigError("Give index either one config or data files.")
        config = read_config(args.paths[0], args.split, ARGUMENTS)
        source = config.source_arguments(args.input, label_map="")  # An index needs no labels.
        paths, split = source["path"], source.get("split")
    if not paths:
        raise ConfigError("Name the files to index, or a config.")

    files = expand(paths, split)
    formats = dict(zip(files, for_each(detect_format, files), strict=True))
    tfrecords = [file for file in files if formats[file] == "tfrecord"]
    indexed = dict(zip(tfrecords, for_each(is_indexed, tfrecords), strict=True))
    missing = [file for file in tfrecords if not indexed[file]]
    records = len(open_source(paths, split=split))
    if not all(for_each(is_indexed, missing)):
        raise DataError(f"The indexes could not be saved in {cache_folder()}.")
    print(
        f"{records:,} records in {len(files):,} files: {len(missing):,} indexed now, "
        f"{len(tfrecords) - len(missing):,} up to date, {len(files) - len(tfrecords):,} need no "
        f"index. Indexes are kept in {cache_folder()}."
    )
