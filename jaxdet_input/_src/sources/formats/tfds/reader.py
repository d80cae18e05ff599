"""Finds a prepared TensorFlow Datasets dataset and its shards. It never downloads.

It looks for the folder itself, since `tfds.builder` asks Cloud Storage about datasets, and needs
TensorFlow for some of them.
"""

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
from jaxdet_input._src.sources.splits import TfdsSplit

PREFIX = "tfds:"
INFO: str = "dataset_info.json"
_FEATURES = "features.json"

_NAME = re.compile(r"(\w+(?:/[\w.-]+)?)(?::([\d.*]+))?")
# TFDS numbers COCO's 80 classes in a row. These are the category ids that it passes over.
_UNUSED_COCO_IDS = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}


def is_prepared(folders: Folders, folder: str) -> bool:
    """Tells whether a folder holds one version of a dataset."""
    return all(folders.find(f"{folder}/{name}") for name in (INFO, _FEATURES))


def has_prepared(request: Request, folder: str) -> bool:
    """Tells whether a folder is that of a dataset or of one of its configs."""
    return any(is_prepared(request.folders, below) for below in request.folders.walk(folder, 2))


def open_tfds(request: Request) -> RecordSource:
    """Opens `tfds:name/config:version`, or the folder of a dataset, a config or a version."""
    if len(patterns := patterns_of(request.path)) > 1:
        raise ConfigError(f"Name one TFDS dataset, not {listing(patterns)}.")
    folders = request.folders
    folder = _version_folder(patterns[0], folders)
    # Here, so that no other format imports TFDS.
    from jaxdet_input._src.sources.formats.tfds.metadata import Metadata

    metadata = Metadata(f"{folder}/{INFO}", f"{folder}/{_FEATURES}", folder)
    parts = metadata.shard_parts(request)
    schema = Schema.of(metadata.features, metadata.name, folder)
    names = [*dict.fromkeys(part.name for part in parts)]
    if missing := [name for name in names if not folders.find(f"{folder}/{name}")]:
        raise DataError(f"Shards are missing from {folder}: {listing(missing, 5)}.")
    if not names:
        where = folder if request.split is None else f"the split {request.split!r} of {folder}"
        raise DataError(f"There are no records in {where}.")
    classes = _class_names(schema, folder, folders)
    count = len(classes) or schema.num_classes
    ids = [*range(count)]
    if metadata.name == "coco" and count == 80:
        ids = [id_ for id_ in range(1, 91) if id_ not in _UNUSED_COCO_IDS]
    elif metadata.name == "lvis":
        ids = []
    label_map = LabelMap(classes or tuple(map(str, range(count))), ids=tuple(ids))
    relabeling = Relabeling.of(label_map, request.label_map, is_named=bool(classes))
    parser = TfdsParser(schema, relabeling, request.exif)
    shards = open_shards([as_file(f"{folder}/{name}") for name in names], None, request.report)
    if len(parts) == len(names) and all(len(part.records) == part.length for part in parts):
        return RecordSource(shards, relabeling.label_map, parser)
    by_file = {str(shard.path): shard for shard in shards}
    taken = [by_file.get(str(as_file(f"{folder}/{part.name}"))) for part in parts]
    for part, shard in zip(parts, taken, strict=True):
        if len(shard or ()) != part.length:
            raise DataError(
                f"{folder}/{part.name} has {len(shard or ())} records, but {INFO} says "
                f"{part.length}, so a slice would take the wrong ones. Prepare the dataset again."
            )
    ranges = [part.records for part in parts]
    return RecordSource([*filter(None, taken)], relabeling.label_map, parser, ranges)


def _is_tfds_object(value: Any) -> bool:
    """Tells whether a value's class, or a base of it, is one of TFDS's."""
    return any(each.__module__.startswith("tensorflow_datasets.") for each in type(value).__mro__)


def is_tfds_dict(value: Any) -> bool:
    """Tells whether a value is what TFDS returns if no split is named: a data source for each."""
    return isinstance(value, dict) and _is_tfds_object(next(iter(value.values()), None))


def folder_and_split(dataset: Any, split: Any) -> tuple[Any, Any]:
    """Turns TFDS's builders, data sources and split objects into arguments of a `Request`."""
    if is_tfds_dict(dataset):
        if split not in dataset:
            raise ConfigError(f"These are TFDS's splits {listing(dataset)}. Choose one.")
        dataset, split = dataset[split], None
    if _is_tfds_object(dataset):
        if hasattr(dataset, "dataset_info"):
            if split is not None:
                raise ConfigError(
                    f"The data source has the split {dataset.split!r}: leave out `split`."
                )
            dataset, split = dataset.dataset_info, dataset.split
        folder = absolute(getattr(dataset, "data_dir", None) or ".")
        if not is_prepared(Folders(), folder):
            raise DataError(
                f"The {type(dataset).__name__} of TFDS has no prepared data in {folder}, and "
                "nothing is downloaded here. Call the builder's download_and_prepare() first."
            )
        dataset = folder
    if _is_tfds_object(split) and not isinstance(split, str):
        split = TfdsSplit.of(split)
    return dataset, split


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


def _class_names(schema: Schema, folder: str, folders: Folders) -> tuple[str, ...]:
    if schema.label is None:
        return (schema.group.strip("/").removesuffix("s") or "object",)
    file = folders.find(f"{folder}/{schema.label.replace('/', '-')}.labels.txt")
    return tuple(filter(None, map(str.strip, text_of(file).split("\n")))) if file else ()
