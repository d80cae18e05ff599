"""Tells the format of a dataset from what the user names."""

from typing import Literal

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.bounded_yaml import YAML_SUFFIXES
from jaxdet_input._src.io.files import as_file, read_range
from jaxdet_input._src.sources.folders import Folders, name_of, suffix
from jaxdet_input._src.sources.formats import csv_labels, voc
from jaxdet_input._src.sources.formats.coco import reader as coco
from jaxdet_input._src.sources.formats.records import array_record, tfrecord
from jaxdet_input._src.sources.formats.tfds import reader as tfds
from jaxdet_input._src.sources.formats.yolo.layout import has_labels
from jaxdet_input._src.sources.formats.yolo.names import data_yaml
from jaxdet_input._src.sources.paths import Paths, is_record_name, locations, patterns_of

DatasetFormat = Literal["coco", "voc", "yolo", "csv", "tfds"]

_BY_SUFFIX: dict[str, DatasetFormat] = {
    ".json": "coco",
    ".xml": "voc",
    **dict.fromkeys(csv_labels.SUFFIXES, "csv"),
    **dict.fromkeys((".txt", *YAML_SUFFIXES), "yolo"),
}


def dataset_format(
    paths: Paths, folders: Folders | None = None, images: str | None = None
) -> DatasetFormat | None:
    """The format of the first path. None stands for records, and for what is not there."""
    first = patterns_of(paths)[0]
    if first.startswith(tfds.PREFIX):
        return "tfds"
    if is_record_name(first):
        return None
    try:
        found = locations(first)
    except DataError:
        return None
    if any(is_record_name(path) for path in found):
        return None
    path, folders = found[0], folders or Folders()
    if folders.has_content(path):
        return _of_folder(folders, path, images)
    if suffix(path) not in _BY_SUFFIX:
        return None
    start = read_range(as_file(path), 0, 16)
    if start.startswith(array_record.SIGNATURE) or tfrecord.length_in(start) is not None:
        return None
    if name_of(path) == tfds.INFO:
        return "tfds"
    return "voc" if voc.is_image_set(path) else _BY_SUFFIX[suffix(path)]


def _of_folder(folders: Folders, folder: str, images: str | None) -> DatasetFormat | None:
    files = folders.files(folder)
    if tfds.is_prepared(folders, folder):
        return "tfds"
    if any(map(is_record_name, files)):
        return None
    if data_yaml(folders, folder):
        return "yolo"
    if coco.search(folders, folder):
        return "coco"
    if voc.search(folders, folder):
        return "voc"
    if csv_labels.search(folders, folder):
        return "csv"
    if any(tfds.is_prepared(folders, below) for below in folders.walk(folder, 2)):
        return "tfds"
    return "yolo" if has_labels(folders, folder, images) else None
