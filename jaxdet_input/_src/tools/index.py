"""Builds the indexes of data files, by opening them."""

from collections.abc import Iterator
from typing import Any

from jaxdet_input._src.config.data import each_source
from jaxdet_input._src.config.read import read_config
from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.io.cache import cache_folder
from jaxdet_input._src.io.files import for_each
from jaxdet_input._src.pipeline.pipeline import ARGUMENTS
from jaxdet_input._src.sources.base import FileSource
from jaxdet_input._src.sources.formats.open_images.source import OpenImagesSource
from jaxdet_input._src.sources.formats.records.source import RecordSource
from jaxdet_input._src.sources.formats.records.tfrecord import TFRecordShard
from jaxdet_input._src.sources.formats.records.tfrecord_index import INDEXER
from jaxdet_input._src.sources.formats.rows.source import RowSource
from jaxdet_input._src.sources.open import open_source
from jaxdet_input._src.sources.splits import SplitIfAny
from jaxdet_input._src.tools.target import is_config


def open_each(paths: list[str], input: Any, split: Any, reader: Any) -> Iterator[FileSource]:
    """Opens data files, or each source of a config. The arguments are those of the command."""
    if not (everything := [*paths, *(input or ())]):
        raise ConfigError("Name the files to index, or a config.")
    if not paths or not is_config(paths[0]):
        yield open_source(everything, split=split and SplitIfAny(split))
        return
    if len(paths) > 1:
        raise ConfigError("Give index either one config or data files.")
    config = read_config(paths[0], split or "train", ARGUMENTS, reader)
    for _, arguments in each_source(config, input, label_map=""):
        del arguments["label_map"]  # An index needs no labels.
        yield open_source(**arguments)


def uses_the_cache(source: FileSource) -> bool:
    """Tells whether a source that is not of records opens faster a second time."""
    return isinstance(source, RowSource | OpenImagesSource)


def index_status(source: FileSource) -> list[str]:
    """Tells for each file of records whether its index is `"new"`, `"kept"`, or `"none"`."""
    shards = source._shards if isinstance(source, RecordSource) else ()
    tfrecords = [shard for shard in shards if isinstance(shard, TFRecordShard)]
    new = [shard for shard in tfrecords if shard.was_scanned]
    if not all(for_each(lambda shard: INDEXER.load(shard.path, shard.stamp), new)):
        raise DataError(f"The indexes could not be saved in {cache_folder()}.")
    found = ["new" if shard.was_scanned else "kept" for shard in tfrecords]
    return found + ["none"] * (len(shards) - len(found))
