"""Opens a dataset of any supported format as a source."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from jaxdet_input._src.core.arguments import checked
from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.messages import LOG
from jaxdet_input._src.io.files import as_file
from jaxdet_input._src.io.images import Exif
from jaxdet_input._src.io.label_map_file import as_label_map
from jaxdet_input._src.sources.base import FileSource
from jaxdet_input._src.sources.box_formats import BoxFormat
from jaxdet_input._src.sources.folders import absolute
from jaxdet_input._src.sources.formats.tfds.reader import folder_and_split
from jaxdet_input._src.sources.paths import PathLike, Paths
from jaxdet_input._src.sources.registry import FORMAT_NAMES, open_request
from jaxdet_input._src.sources.request import Frames, Parse, Request, YoloRows, checked_frames


def open_source(
    path: Paths | Any,
    *,
    format: str | None = None,
    label_map: PathLike | LabelMap | Sequence[str] | None = None,
    images: PathLike | None = None,
    split: str | Any | None = None,
    exif: Exif = "auto",
    box_format: BoxFormat | None = None,
    yolo_rows: YoloRows | None = None,
    parse: Parse | None = None,
    frames: Frames | None = None,
) -> FileSource:
    """Opens a detection dataset as a source of `Example`s, which a `Pipeline` takes.

    It reads COCO, LVIS, YOLO, Pascal VOC, CSV, DOTA, Hugging Face data, tar shards, TFRecords,
    ArrayRecords, TensorFlow Datasets (TFDS) and Open Images. A path is usually enough, since the
    format, the images and the class names are found from the files. Where files can be read in two
    ways, the error names the argument that settles it. The reference of formats has the rules for
    each format.

    Images are read only when their example is asked for. The first opening can take longer, since
    it indexes TFRecords and tar shards, and copies Parquet files into the cache folder.

    Args:
        path: A file, a folder, a glob, `name@N`, `name-?????-of-00010`, `name-{000..099}.tar`, or a
            list of these. They may be local, or `gs://` paths with the extra `gcs`. It may also be
            `tfds:name/config`, a prepared TFDS builder, a `tfds.data_source`, a `datasets.Dataset`
            or a `datasets.DatasetDict`.
        format: `"tfrecord"`, `"array_record"`, `"coco"`, `"voc"`, `"yolo"`, `"dota"`, `"csv"`,
            `"tfds"`, `"open_images"`, `"parquet"`, `"imagefolder"` or `"webdataset"`. By default
            the files' names and their content tell.
        label_map: The path of a `.pbtxt` file, a `LabelMap`, or a list of the class names in the
            order of their labels. A dataset that names its own classes needs none. If you give
            one, the dataset's classes are matched to it by name.
        images: The folder of the images, for formats that keep them in files of their own. By
            default it is sought near the annotations.
        split: One of the dataset's splits, or a word in the names of its files. For TFDS it may
            also be a slice, such as `"train[:80%]+validation"`. By default everything is read.
        exif: Whether to `"apply"` or `"ignore"` an image's EXIF rotation. With `"auto"`, the image
            size that the annotation declares decides. Where it cannot, only YOLO and Hugging
            Face's formats apply the rotation.
        box_format: What a box's four numbers are in the files: `"xywh"`, `"xyxy"` or `"cxcywh"`.
            By default they are read as is usual for the format, and evidence against that reading
            is an error. Records, TFDS, DOTA and Open Images do not take this argument.
        yolo_rows: Whether YOLO rows of over five numbers are `"polygons"`, or `"boxes"` followed by
            numbers that are not to be read. By default all the rows together tell.
        parse: A function from one row, as a dict, to an `Example`. It reads a layout that is not
            recognised in Parquet files, a `datasets.Dataset`, `metadata.jsonl` or tar shards.
            Several threads call it at once.
        frames: Which frames to read of records that are `tf.SequenceExample`s. With `"random"`, the
            default, a pipeline draws one frame each time, from its seed. With `"all"`, each frame
            is a record. A number, from 0, picks that frame of each sequence.

    Returns:
        A Grain random-access source, which is thread-safe and picklable. It has these members.

        - `len(source)` is the number of records, and `source[index]` reads one as an `Example`.
        - `label_map` is the `LabelMap` that names the labels. It is None for records that come
          without one, and with `parse`, unless you give one.
        - `source_ids(indices)` returns the image ids of some records, such as those of
          `Batch.record_index`, as a flat list of strings. The index -1 of padding gives `""`.
        - `locate(index)` returns a text that names a record's file and its place there.
        - `decisions` lists how the files were read where they allow several readings, each
          with its evidence.
        - `faults` lists what is wrong with the dataset but belongs to no record.
        - `fingerprint` is a text that identifies the content, wherever the files lie.

        Compressed TFRecords and tar shards give a Grain `IterDataset` instead. It has the same
        members, but no length and no indexing.

    Raises:
        ConfigError: If an argument or the label map is invalid, or if the format does not take an
            argument that is given.
        DataError: If the files or the split are missing, damaged, empty, ambiguous or of no known
            format. A single bad record raises only when it is read.

    Examples:
        >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
        >>> len(source), source.label_map.names
        (100, ('circle', 'square', 'triangle'))
        >>> example = source[3]
        >>> example.source_id, jdi.decode_image(example.image).dtype
        ('shapes-3', dtype('uint8'))
        >>> source.source_ids([3, 7, -1])
        ['shapes-3', 'shapes-7', '']
    """
    arguments = format, label_map, images, split, exif, box_format, yolo_rows, parse, frames
    request = _request(path, *arguments)
    source = open_request(request)
    if cause := request.report.no_random_access:
        LOG.warning("The records are read in sequence, so a shuffle is not exact. %s", cause)
    request.report.issue_warnings()
    return source


def open_for_one_pass(damage: list[str] | None, path: Any, **options: Any) -> Any:
    """Opens data as `open_source` does, for a tool that needs no random access.

    Args:
        damage: If a list, it gets the errors of damaged tar shards and Parquet files, and the
            rest is opened.
    """
    request = _request(path, **options)
    request.report.damage = damage
    source = open_request(request)
    request.report.issue_warnings()
    return source


def _request(
    path: Any,
    format: Any = None,
    label_map: Any = None,
    images: Any = None,
    split: Any = None,
    exif: Any = "auto",
    box_format: Any = None,
    yolo_rows: Any = None,
    parse: Any = None,
    frames: Any = None,
) -> Request:
    path, split = folder_and_split(path, split)
    checked("format", format, Literal[FORMAT_NAMES] | None)
    checked("split", split, str | None)
    checked("exif", exif, Exif)
    checked("box_format", box_format, BoxFormat | None)
    checked("yolo_rows", yolo_rows, YoloRows | None)
    if parse is not None and not callable(parse):
        raise ConfigError(f"parse must be a function of a row, but is {parse!r:.200}.")
    names = None if label_map is None else as_label_map(label_map)
    folder, frames = _image_folder(images), checked_frames(frames)
    return Request(path, format, names, folder, split, exif, box_format, yolo_rows, parse, frames)


def _image_folder(images: PathLike | None) -> str | None:
    if images is None:
        return None
    if not isinstance(images, str | os.PathLike):
        raise ConfigError(f"images must be the path of a folder, but is {images!r:.200}.")
    if isinstance(folder := as_file(images), Path) and not folder.is_dir():
        raise DataError(f"images must be a folder, but {folder.absolute()} is none.")
    return absolute(images)
