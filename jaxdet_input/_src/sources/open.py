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
    """Opens a dataset in any of the formats of `docs/datasets.md`.

    TFRecords and tar shards are read in place, through an index that is built on first use and
    cached. Parquet files are copied into the cache once. Compressed TFRecords and tar shards
    are read in sequence: they give a Grain `IterDataset`, which has no length.

    Args:
        path: A file, a folder, a glob, `name@N`, `name-?????-of-00010`, `name-{000..099}.tar`, or a
            list of them. Local, or `gs://` with the extra `gcs`. Or `tfds:name/config`, a prepared
            TFDS builder, a `tfds.data_source`, or a `datasets.Dataset` or `DatasetDict`.
        format: `"tfrecord"`, `"array_record"`, `"coco"`, `"voc"`, `"yolo"`, `"dota"`, `"csv"`,
            `"tfds"`, `"open_images"`, `"parquet"`, `"imagefolder"` or `"webdataset"`. By default
            the files' names and their content tell.
        label_map: A `.pbtxt` file, a `LabelMap`, or the class names in the order of their ids.
            A dataset that names its own classes needs none, and is matched to one by name.
        images: The image folder, for formats that do not hold their images. By default it is
            sought near the annotations.
        split: One of the dataset's splits, or a word in the names of its files. For TFDS also
            a slice, such as `"train[:80%]+validation"`.
        exif: Whether to `"apply"` or `"ignore"` an image's EXIF rotation. With `"auto"`, the
            size that the annotation declares decides, and otherwise only YOLO and Hugging
            Face's formats apply it.
        box_format: What a box's four numbers are, in annotations that do not say or do not follow
            their own format: `"xywh"`, `"xyxy"` or `"cxcywh"`. By default the format's own, or else
            `"xywh"`, is tested against the polygons, areas and image sizes, and evidence against
            it is an error.
        yolo_rows: Whether YOLO rows of over five numbers are `"polygons"`, or `"boxes"` followed by
            numbers that are not to be read. By default all the rows together tell.
        parse: For any other layout in Parquet files, a `datasets.Dataset`, `metadata.jsonl` or tar
            shards: a function from one row, as a dict, to an `Example`. Several threads call it.
        frames: What records that are `tf.SequenceExample`s give. With `"random"`, the default, a
            pipeline draws one frame each time, from its seed. With `"all"`, each frame is a record.
            A number, from 0, picks that frame of each.

    Returns:
        A Grain random-access source of `Example`s, with `label_map`, `source_ids(indices)`,
        `faults`, which lists what is wrong but belongs to no record, and `decisions`, which lists
        how the files were read where they allow several readings.

    Raises:
        ConfigError: If an argument or the label map is invalid.
        DataError: If the files or the split are missing, damaged, empty, ambiguous or of no known
            format. A single bad record raises only when it is read.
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
