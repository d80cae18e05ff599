"""A YOLO dataset's `data.yaml`, and the other files that name its classes."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import yaml

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.limits import MAX_CONFIG_BYTES
from jaxdet_input._src.io.bounded_yaml import YAML_SUFFIXES, BoundedTextLoader, explained
from jaxdet_input._src.io.text import CURLY_CAUSE, in_curly_quotes
from jaxdet_input._src.sources.folders import Folders, name_of, read_lines, stem, text_of
from jaxdet_input._src.sources.request import Request

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
MAX_CLASSES = 100_000


class Names(NamedTuple):
    """The classes and the keypoints that a dataset declares."""

    classes: dict[int, str]  # By number. A name is empty if the dataset only counts its classes.
    keypoint_shape: tuple[int, ...] = ()  # How many keypoints a row has, and how many values each.
    keypoint_names: Any = None  # Like `flips`, as the file has it.
    flips: Any = None
    file: str = ""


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
    """Finds the `data.yaml` of a folder, whatever it is called. Raises if several may be it."""
    files = data_yamls(folders, folder)
    files = [file for file in files if stem(file) in ("data", "dataset")][:1] or files
    if len(files) > 1:  # A model's own file has `nc` too.
        files = [file for file in files if load_yaml(file).keys() & {"names", "train"}] or files
    keys = ("names", "train", "val", "test", "kpt_shape")
    if len(files) > 1 and len({repr([*map(load_yaml(f).get, keys)]) for f in files}) > 1:
        raise DataError(
            f"{folder} has several YOLO datasets, which differ: {listing(map(name_of, files))}. "
            "Name one of these files."
        )
    return files[0] if files else None


def data_yamls(folders: Folders, folder: str) -> list[str]:
    """Lists the YAML files of a folder that describe a YOLO dataset."""
    return [file for file in folders.files(folder, *YAML_SUFFIXES) if is_data_yaml(file)]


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
    for name in filter(in_curly_quotes, found.classes.values()):
        before = text_of(file).partition(name.split()[0])[0].split("\n")
        if not before[-1].endswith(("'", '"')):
            place = f"line {len(before)}, column {len(before[-1]) + 1}"
            raise DataError(f"{file}, {place}: {CURLY_CAUSE}.")
    return Names(*found[:2], content.get("kpt_names"), content.get("flip_idx"), file)


def keypoints_in(
    names: Names, count: int, request: Request, faults: list[str]
) -> tuple[tuple[str, ...], dict[str, str]]:
    """Returns the keypoints' names, which are numbers by default, and each one's mirror image."""
    points = numbers = [*map(str, range(count))]
    if count and (given := names.keypoint_names):
        lists = [*given.values()] if isinstance(given, dict) else [given]
        if not all(_is_texts(each) and len({*each}) == len(each) == count for each in lists):
            faults.append(f"{names.file}: kpt_names is not used: it needs {count} distinct names.")
        elif any(each != lists[0] for each in lists):
            request.decide(
                f"{names.file}: the classes have different kpt_names but share their {count} "
                "columns, so the keypoints are numbered."
            )
        else:
            points = lists[0]
    flips = {}
    if count and names.flips not in (None, "", "null", []):
        if _is_texts(names.flips) and sorted(names.flips) == sorted(numbers):
            flips = {name: points[int(i)] for name, i in zip(points, names.flips, strict=True)}
        else:
            faults.append(
                f"{names.file}: flip_idx is not used: it needs each number from 0 to {count - 1} "
                f"once, but is {names.flips!r:.80}."
            )
    return tuple(points), flips


def _is_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def darknet_data(file: str) -> dict[str, str]:
    """Reads the lines `key = value` of Darknet's `obj.data`."""
    found = re.findall(r"(?m)^\s*(\w+)\s*=[ \t]*(\S.*)", text_of(file, MAX_CONFIG_BYTES))
    return {key.lower(): value.strip() for key, value in found}


def names_near(folders: Folders, places: Iterable[str]) -> Names | None:
    """Reads the names from the first of these folders that has a file of them."""
    for place in filter(folders.is_readable, places):
        if files := data_yamls(folders, place):
            # Several may describe other splits of the same classes.
            is_one = len({repr(load_yaml(file).get("names")) for file in files}) == 1
            file = files[0] if is_one else str(data_yaml(folders, place))
            return names_in(file, load_yaml(file))
        if names := listed_in(folders, place):
            return names
    return None


def listed_in(folders: Folders, folder: str) -> Names | None:
    """Reads a folder's `classes.txt` or `*.names`. If it has several, they must agree."""
    named = [folders.find(f"{folder}/{name}") for name in NAME_FILES]
    # A trainer's folder also has the names of other datasets, such as `coco.names`.
    files = [*filter(None, named)] or folders.files(folder, ".names")
    lists = [*map(list_of_names, files)]
    longest = max(lists, key=lambda names: len(names.classes), default=None)
    if longest and not all(each.classes.items() <= longest.classes.items() for each in lists):
        raise DataError(
            f"{folder} has several lists of classes, which differ: {listing(map(name_of, files))}. "
            "Keep one, or name the classes in a data.yaml."
        )
    return lists[0] if lists else None


def list_of_names(file: str) -> Names:
    """Reads a file with one class name in each line."""
    return Names(dict(enumerate(read_lines(file))), file=file)
