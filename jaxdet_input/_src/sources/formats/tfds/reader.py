"""Finds a prepared TensorFlow Datasets dataset and its shards. It never downloads.

The metadata is read as JSON: TFDS's own loader asks Cloud Storage about datasets, and needs
TensorFlow for some builders.
"""

import json
import os
import re
from typing import Any

from jaxdet_input._src.core.errors import ConfigError, DataError, listing
from jaxdet_input._src.core.label_map import LabelMap, Relabeling
from jaxdet_input._src.io.files import as_file
from jaxdet_input._src.sources.folders import Folders, absolute, name_of, parent, text_of
from jaxdet_input._src.sources.formats.records.reader import open_shards
from jaxdet_input._src.sources.formats.records.source import RecordSource
from jaxdet_input._src.sources.formats.tfds.parser import Schema, TfdsParser
from jaxdet_input._src.sources.paths import patterns_of
from jaxdet_input._src.sources.request import Request

PREFIX = "tfds:"
INFO = "dataset_info.json"

_NAME = re.compile(r"(\w+(?:/[\w.-]+)?)(?::([\d.*]+))?")
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
# TFDS numbers COCO's 80 classes in a row. These are the category ids that it passes over.
_UNUSED_COCO_IDS = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}


def is_prepared(folders: Folders, folder: str) -> bool:
    """Tells whether a folder holds one version of a dataset."""
    return all(folders.find(f"{folder}/{name}") for name in (INFO, "features.json"))


def has_prepared(request: Request, folder: str) -> bool:
    """Tells whether a folder is that of a dataset or of one of its configs."""
    return any(is_prepared(request.folders, below) for below in request.folders.walk(folder, 2))


def open_tfds(request: Request) -> RecordSource:
    """Opens `tfds:name/config:version`, or the folder of a dataset, a config or a version."""
    request.refuse_images()
    if len(patterns := patterns_of(request.path)) > 1:
        raise ConfigError(f"Name one TFDS dataset, not {listing(patterns)}.")
    folders = request.folders
    folder = _version_folder(patterns[0], folders)
    info = _load(f"{folder}/{INFO}")
    try:
        splits = {entry["name"]: entry for entry in info.get("splits", ())}
        names = [n for name in request.choose(splits, folder) for n in _shards(info, splits[name])]
        schema = Schema.of(_load(f"{folder}/features.json"), info["name"], folder)
    except (AttributeError, KeyError, IndexError, TypeError) as error:
        raise DataError(f"The TFDS metadata in {folder} is damaged: {error!r}.") from None
    if missing := [name for name in names if not folders.find(f"{folder}/{name}")]:
        raise DataError(f"Shards are missing from {folder}: {listing(missing, 5)}.")
    if not names:
        raise DataError(f"There are no records in {folder}.")
    classes = _class_names(schema, folder, folders)
    count = len(classes) or schema.num_classes
    ids = [*range(count)]
    if info["name"] == "coco" and count == 80:
        ids = [id_ for id_ in range(1, 91) if id_ not in _UNUSED_COCO_IDS]
    elif info["name"] == "lvis":
        ids = []
    label_map = LabelMap(classes or tuple(map(str, range(count))), ids=tuple(ids))
    relabeling = Relabeling.of(label_map, request.label_map, is_named=bool(classes))
    shards = open_shards([as_file(f"{folder}/{name}") for name in names], None)
    return RecordSource(shards, relabeling.label_map, TfdsParser(schema, relabeling, request.exif))


def _version_folder(path: str, folders: Folders) -> str:
    version = "*"
    if path.startswith(PREFIX):
        if not (name := _NAME.fullmatch(path.removeprefix(PREFIX))):
            raise ConfigError(f"{path} should be like tfds:coco/2017 or tfds:coco/2017:1.1.0.")
        data = absolute(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")
        root, version = f"{data}/{name[1]}", name[2] or "*"
    else:
        root = absolute(path).removesuffix(f"/{INFO}")
        if is_prepared(folders, root):
            return root
    pattern = re.escape(version).replace(r"\*", ".*")
    found = [
        folder
        for folder in folders.walk(root, 2)
        if re.fullmatch(r"\d+\.\d+\.\d+", name_of(folder))
        and re.fullmatch(pattern, name_of(folder))
        and is_prepared(folders, folder)
    ]
    if not found:
        raise DataError(
            f"{path} is not prepared in {root}, and nothing is downloaded here. Run `tfds build` "
            "first, or set TFDS_DATA_DIR."
        )
    if len(configs := sorted({name_of(parent(folder)) for folder in found})) > 1:
        raise DataError(f"{path} has several configs or datasets: {listing(configs)}. Name one.")
    return max(found, key=lambda folder: [*map(int, name_of(folder).split("."))])


def _load(file: str) -> Any:
    try:
        return json.loads(text_of(file))
    except json.JSONDecodeError as error:
        raise DataError(f"{file} is not valid JSON: {error}.") from None


def _shards(info: dict[str, Any], split: dict[str, Any]) -> list[str]:
    if (format := info.get("fileFormat", "tfrecord")) not in ("tfrecord", "array_record"):
        raise DataError(
            f"{info['name']} is stored as {format}. Prepare it with --file_format=array_record."
        )
    count = len(split.get("shardLengths", ()))
    return [
        split.get("filepathTemplate", _TEMPLATE).format(
            DATASET=info["name"],
            SPLIT=split["name"],
            FILEFORMAT=format,
            SHARD_INDEX=f"{index:05d}",
            NUM_SHARDS=f"{count:05d}",
            SHARD_X_OF_Y=f"{index:05d}-of-{count:05d}",
        )
        for index in range(count)
    ]


def _class_names(schema: Schema, folder: str, folders: Folders) -> tuple[str, ...]:
    if schema.label is None:
        return (schema.group.strip("/").removesuffix("s") or "object",)
    file = folders.find(f"{folder}/{schema.label.replace('/', '-')}.labels.txt")
    return tuple(filter(None, map(str.strip, text_of(file).split("\n")))) if file else ()
