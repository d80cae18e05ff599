"""`open_source`: from what the user names to a source."""

import shlex
import warnings
from collections.abc import Sequence
from typing import Literal

from jaxdet_input._src.arguments import checked
from jaxdet_input._src.config.label_map import as_label_map
from jaxdet_input._src.errors import ConfigError, DataError, listing
from jaxdet_input._src.files import File, for_each, read_range
from jaxdet_input._src.label_map import LabelMap
from jaxdet_input._src.sources import array_record, tfrecord
from jaxdet_input._src.sources.paths import PathLike, Paths, expand
from jaxdet_input._src.sources.records import RecordSource, Shard
from jaxdet_input._src.sources.tfrecord_index import open_tfrecords

Format = Literal["tfrecord", "array_record"]

_ZLIB_HEADERS = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")


def open_source(
    path: Paths,
    *,
    format: Format | None = None,
    label_map: PathLike | LabelMap | Sequence[str] | None = None,
    images: PathLike | None = None,
    split: str | None = None,
) -> RecordSource:
    """Opens TFRecord or ArrayRecord files of `tf.Example`s with TFOD's keys.

    TFRecords are read in place, through an index that is built on first use and cached.

    Args:
        path: A file, a folder, a glob, `name@N`, `name-?????-of-00010`, or a list of them.
            Local, or `gs://` with the extra `gcs`.
        format: What the files must be. By default their content tells.
        label_map: A `.pbtxt` file, a `LabelMap`, or the class names in the order of their ids.
        images: The image folder, for formats that do not hold their images. These two do.
        split: Keeps only the files that have this word in their name.

    Returns:
        A Grain random-access source of `Example`s, with `label_map` and `source_ids(indices)`.
    """
    checked("format", format, Format | None)
    if images is not None:
        raise ConfigError("TFRecord and ArrayRecord files hold their images: leave out `images`.")
    names = None if label_map is None else as_label_map(label_map)
    files = expand(path, split)
    formats = dict(zip(files, for_each(detect_format, files), strict=True))
    for file, found in formats.items():
        if format is not None and found not in (None, format):
            raise DataError(f"{file} is in the format {found!r}, not {format!r}.")

    opened: list[Shard] = [
        *open_tfrecords([file for file in formats if formats[file] == "tfrecord"]),
        *array_record.open_array_records([f for f in formats if formats[f] == "array_record"]),
    ]
    shards = {shard.path: shard for shard in opened if len(shard)}
    if not shards:
        raise DataError(f"There are no records: {listing(files, 3)} is empty.")
    if empty := [file for file in files if file not in shards]:
        warnings.warn(f"Empty shards: {listing(empty, 5)}.", stacklevel=2)
    return RecordSource([shards[file] for file in files if file in shards], names)


def detect_format(path: File) -> Format | None:
    """The format that a file's first bytes show; None if it has none."""
    start = read_range(path, 0, 16)
    if not start:
        return None
    if start.startswith(array_record.SIGNATURE):
        return "array_record"
    if tfrecord.length_in(start) is not None:
        return "tfrecord"
    if start.startswith((b"\x1f\x8b\x08", *_ZLIB_HEADERS)):
        kind, command = ("zlib", "pigz -dz") if start[0] == 0x78 else ("gzip", "gunzip")
        raise DataError(
            f"{path} is compressed with {kind}, which rules out random access. Unpack it first: "
            f"{command} < {shlex.quote(str(path))} > unpacked.tfrecord"
        )
    raise DataError(
        f"{path}, record 0 (byte offset 0): this is neither a TFRecord nor an ArrayRecord file, "
        f"or its start is corrupt. It begins with {start!r}."
    )
