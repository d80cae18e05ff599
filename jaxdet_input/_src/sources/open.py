"""`open_source`: from what the user names to a source."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from jaxdet_input._src.core.arguments import checked
from jaxdet_input._src.core.errors import ConfigError, DataError, listing
from jaxdet_input._src.core.label_map import LabelMap, Relabeling
from jaxdet_input._src.io.files import File, as_file, for_each, read_range
from jaxdet_input._src.io.images import Exif
from jaxdet_input._src.io.label_map_file import as_label_map
from jaxdet_input._src.sources.annotated import AnnotatedSource
from jaxdet_input._src.sources.base import FileSource
from jaxdet_input._src.sources.detect import dataset_format
from jaxdet_input._src.sources.folders import Folders, absolute
from jaxdet_input._src.sources.formats import csv_labels, voc
from jaxdet_input._src.sources.formats.coco import reader as coco
from jaxdet_input._src.sources.formats.records import array_record, tfrecord
from jaxdet_input._src.sources.formats.records.compressed import refuse_compressed
from jaxdet_input._src.sources.formats.records.converted import converted_label_map
from jaxdet_input._src.sources.formats.records.source import RecordSource, Shard
from jaxdet_input._src.sources.formats.records.tf_example import TfodParser
from jaxdet_input._src.sources.formats.records.tfrecord_index import open_tfrecords
from jaxdet_input._src.sources.formats.tfds import reader as tfds
from jaxdet_input._src.sources.formats.tfds.parser import TfdsParser
from jaxdet_input._src.sources.formats.yolo import reader as yolo
from jaxdet_input._src.sources.paths import PathLike, Paths, expand, locations, patterns_of
from jaxdet_input._src.sources.request import Request

Format = Literal["tfrecord", "array_record", "coco", "voc", "yolo", "csv", "tfds"]

_READERS = {"coco": coco.read, "voc": voc.read, "yolo": yolo.read, "csv": csv_labels.read}


def open_source(
    path: Paths,
    *,
    format: Format | None = None,
    label_map: PathLike | LabelMap | Sequence[str] | None = None,
    images: PathLike | None = None,
    split: str | None = None,
    exif: Exif = "auto",
) -> FileSource:
    """Opens TFRecords or ArrayRecords with TFOD's keys, COCO JSON, VOC XML, YOLO, CSV or TFDS.

    TFRecords are read in place, through an index that is built on first use and cached.

    Args:
        path: A file, a folder, a glob, `name@N`, `name-?????-of-00010`, or a list of them.
            Local, or `gs://` with the extra `gcs`. Or `tfds:name/config`.
        format: What the files must be. By default their names and their content tell.
        label_map: A `.pbtxt` file, a `LabelMap`, or the class names in the order of their ids.
            A dataset that names its own classes needs none, and is matched to one by name.
        images: The image folder, for formats that do not hold their images. By default it is
            sought near the annotations.
        split: One of the dataset's splits, or a word in the names of its files.
        exif: Whether to `"apply"` or `"ignore"` an image's EXIF rotation. With `"auto"`, the
            size that the annotation declares decides, and otherwise only YOLO applies it.

    Returns:
        A Grain random-access source of `Example`s, with `label_map`, `source_ids(indices)`, and
        `faults`, which lists what is wrong but belongs to no record.
    """
    checked("format", format, Format | None)
    checked("split", split, str | None)
    checked("exif", exif, Exif)
    names = None if label_map is None else as_label_map(label_map)
    folders, images = Folders(), _image_folder(images)
    format = format or dataset_format(path, folders, images)
    if format in _READERS:
        paths = [found for pattern in patterns_of(path) for found in locations(pattern)]
        request = Request(paths, images, split, names is not None, folders)
        return _open_annotated(format, request, names, exif)
    if images is not None:
        raise ConfigError("TFRecord and ArrayRecord files hold their images: leave out `images`.")
    if format != "tfds":
        names = converted_label_map(files := expand(path, split), names)
        return RecordSource(_shards(files, format), names, TfodParser(names, exif))
    if len(patterns := patterns_of(path)) > 1:
        raise ConfigError(f"Name one TFDS dataset, not {listing(patterns)}.")
    prepared = tfds.find(patterns[0], split, folders)
    relabeling = Relabeling.of(prepared.label_map, names, is_named=prepared.is_named)
    shards = _shards([*map(as_file, prepared.files)], None)
    return RecordSource(shards, relabeling.label_map, TfdsParser(prepared.schema, relabeling, exif))


def _image_folder(images: PathLike | None) -> str | None:
    if images is None:
        return None
    if not isinstance(images, str | os.PathLike):
        raise ConfigError(f"images must be the path of a folder, but is {images!r:.200}.")
    if isinstance(folder := as_file(images), Path) and not folder.is_dir():
        raise DataError(f"images must be a folder, but {folder.absolute()} is none.")
    return absolute(images)


def _open_annotated(
    format: str, request: Request, names: LabelMap | None, exif: Exif
) -> AnnotatedSource:
    found = _READERS[format](request)
    if not len(found.table):
        where = listing(request.paths, 3)
        raise DataError(" ".join([f"There are no records in {where}.", *found.table.faults]))
    for fault in found.table.faults:
        warnings.warn(fault, stacklevel=3)
    has_ids = format in ("coco", "yolo")
    relabeling = Relabeling.of(found.label_map, names, has_ids=has_ids, is_named=found.is_named)
    return AnnotatedSource(found, relabeling, exif, usually_turned=format == "yolo")


def _shards(files: Sequence[File], format: Format | None) -> list[Shard]:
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
        warnings.warn(f"Empty shards: {listing(empty, 5)}.", stacklevel=3)
    return [shards[file] for file in files if file in shards]


def detect_format(path: File) -> Format | None:
    """The format that a file's first bytes show; None if it has none."""
    start = read_range(path, 0, 16)
    if not start:
        return None
    if start.startswith(array_record.SIGNATURE):
        return "array_record"
    if tfrecord.length_in(start) is not None:
        return "tfrecord"
    refuse_compressed(path, start)
    if start.startswith(b"PK\3\4"):
        raise DataError(f"{path} is a zip archive or a workbook. Unpack it, or save it as CSV.")
    raise DataError(
        f"{path}, record 0 (byte offset 0): this is neither a TFRecord nor an ArrayRecord file, "
        f"or its start is corrupt. It begins with {start!r}. If it holds annotations, pass "
        "format=."
    )
