"""Builds the indexes of TFRecord files ahead of time."""

import argparse

from jaxdet_input._src.cli.options import add_data_arguments, add_reader_argument
from jaxdet_input._src.cli.subject import is_config
from jaxdet_input._src.config.data import each_source_arguments
from jaxdet_input._src.config.read import read_config
from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.io.files import for_each
from jaxdet_input._src.pipeline.pipeline import ARGUMENTS
from jaxdet_input._src.sources.base import FileSource
from jaxdet_input._src.sources.formats.records.source import RecordSource
from jaxdet_input._src.sources.formats.records.tfrecord import TFRecordShard
from jaxdet_input._src.sources.formats.records.tfrecord_index import cache_folder, is_indexed
from jaxdet_input._src.sources.open import open_source
from jaxdet_input._src.sources.splits import SplitIfAny


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="files, folders or patterns, or one config"
    )
    add_data_arguments(parser)
    add_reader_argument(parser)
    parser.set_defaults(split=None)


def run(args: argparse.Namespace) -> None:
    paths = [*args.paths, *(args.input or ())]
    if not paths:
        raise ConfigError("Name the files to index, or a config.")
    if not args.paths or not is_config(paths[0]):
        _report(open_source(paths, split=args.split and SplitIfAny(args.split)))
        return
    if len(args.paths) > 1:
        raise ConfigError("Give index either one config or data files.")
    config = read_config(paths[0], args.split or "train", ARGUMENTS, args.reader)
    for arguments in each_source_arguments(config, args.input, label_map=""):
        del arguments["label_map"]  # An index needs no labels.
        _report(open_source(**arguments))


def _report(opened: FileSource) -> None:
    if not isinstance(opened, RecordSource):
        print(f"{len(opened):,} records, in a format that needs no index.")
        return
    tfrecords = [shard for shard in opened._shards if isinstance(shard, TFRecordShard)]
    scanned = [shard.path for shard in tfrecords if shard.was_scanned]
    if not all(for_each(is_indexed, scanned)):
        raise DataError(f"The indexes could not be saved in {cache_folder()}.")
    files = len(opened._shards)
    print(
        f"{len(opened):,} records in {files:,} files: {len(scanned):,} indexed now, "
        f"{len(tfrecords) - len(scanned):,} up to date, {files - len(tfrecords):,} need no "
        f"index. Indexes are kept in {cache_folder()}."
    )
