"""A YOLO dataset's `data.yaml`, and the other files that name its classes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import yaml

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.limits import MAX_CONFIG_BYTES
from jaxdet_input._src.io.bounded_yaml import YAML_SUFFIXES, BoundedTextLoader, explained
from jaxdet_input._src.sources.folders import Folders, read_lines, stem, text_of

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
MAX_CLASSES = 100_000


class Names(NamedTuple):
    """The class names and the keypoint shape that a dataset declares."""

    classes: dict[int, str]  # By number. A name is empty if the dataset only counts its classes.
    keypoint_shape: tuple[int, ...] = ()  # How many keypoints a row has, and how many values each.


def load_yaml(file: str) -> dict[str, Any]:
    """Loads every value as text, since a class may be called `no`, `on` or `007`."""
    text = text_of(file, MAX_CONFIG_BYTES)
    try:
        content = yaml.load(text, BoundedTextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(explained(file, text, error)) from None
    # CVAT calls its splits `Train` and `Validation`.
    return {k.lower(): v for k, v in content.items()} if isinstance(content, dict) else {}


def is_data_yaml(file: str) -> bool:
    """Tells whether a YAML file describes a YOLO dataset, and so is not a config."""
    try:
        return bool(load_yaml(file).keys() & {"names", "nc"})
    except DataError:
        return stem(file) in ("data", "dataset")  # Reading it then tells what is wrong.


def data_yaml(folders: Folders, folder: str) -> str | None:
    """Finds the `data.yaml` of a folder, whatever it is called."""
    files = [file for file in folders.files(folder, *YAML_SUFFIXES) if is_data_yaml(file)]
    return min(files, key=lambda file: stem(file) not in ("data", "dataset"), default=None)


def names_in(file: str, content: dict[str, Any]) -> Names:
    """Reads the names from the content of a `data.yaml`."""
    names, shape = content.get("names"), content.get("kpt_shape", ())
    try:
        names = names or [""] * min(int(content.get("nc", 0)), MAX_CLASSES)
        entries = enumerate(names) if isinstance(names, list) else names.items()
        found = Names({int(key): name.strip() for key, name in entries}, tuple(map(int, shape)))
    except (AttributeError, TypeError, ValueError):
        found = Names({-1: ""})
    has_shape = not shape or found.keypoint_shape[1:] in ((2,), (3,))
    has_shape &= all(0 <= count < MAX_CLASSES for count in found.keypoint_shape)
    if not has_shape or not all(0 <= number < MAX_CLASSES for number in found.classes):
        raise DataError(
            f"{file}: names must be a list, or map numbers from 0 to names, and kpt_shape must be "
            f"like [17, 3]. Found {names!r:.80} and {shape or None!r:.40}."
        )
    return found


def names_near(folders: Folders, places: Iterable[str]) -> Names | None:
    """Reads the names from the first of these folders that has a file of them."""
    for place in filter(folders.is_readable, places):
        if file := data_yaml(folders, place):
            return names_in(file, load_yaml(file))
        named = [folders.find(f"{place}/{name}") for name in NAME_FILES]
        for file in filter(None, [*named, *folders.files(place, ".names")]):
            return Names(dict(enumerate(read_lines(file))))
    return None
