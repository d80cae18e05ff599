"""Finds the files of an Open Images dataset, without listing a folder of images."""

import csv
import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.io.files import as_file, read_range
from jaxdet_input._src.sources.folders import Folders, name_of, parent
from jaxdet_input._src.sources.formats.coco.reader import is_coco
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.splits import matching, split_of, splits_in

CORNERS = ("YMin", "XMin", "YMax", "XMax")
BOX_COLUMNS = ("ImageID", "LabelName", *CORNERS)
LABEL_COLUMNS = ("ImageID", "LabelName", "Confidence")

_START_BYTES = 8192
_ANNOTATION_FOLDERS = re.compile(r"(?i)annot|label|meta|csv|box|challenge|^(oid)?v\d$")
_NOT_DETECTION = re.compile(r"(?i)machine|segment|mask|point|vrd|relation|attribute|predict|submi")
_CLASSES = re.compile(r"(?i)class.*descr|^classes\.csv$")


class Header(NamedTuple):
    """A CSV file's header, and the first rows below it."""

    line: int  # From 0.
    delimiter: str
    names: list[str]  # Spelled as Open Images does.
    rows: list[dict[str, str]]


def header_of(file: str) -> Header | None:
    """Finds the first line that has an `ImageID` and a `LabelName`."""
    text = read_range(as_file(file), 0, _START_BYTES).decode("utf-8-sig", "replace")
    lines = re.split(r"\r\n?|\n", text.replace("\0", ""))
    known = {name.lower(): name for name in (*BOX_COLUMNS, "Confidence", "IsGroupOf", "Source")}
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter), [])
            names = [known.get(re.sub(r"[\W_]", "", cell.lower()), cell) for cell in cells]
            if {"ImageID", "LabelName"} <= {*names}:
                rows = filter(any, csv.reader(lines[number + 1 :], delimiter=delimiter))
                named = [dict(zip(names, row, strict=False)) for row in rows]
                return Header(number, delimiter, names, named)
    return None


def has_boxes(file: str) -> bool:
    """Tells a file of Open Images' boxes from other CSV, which may have its names but pixels."""
    header = header_of(file)
    if not header or "MaskPath" in header.names or len({*CORNERS} & {*header.names}) < 3:
        return False
    numbers = [_number(row.get(name, "")) for row in header.rows for name in CORNERS]
    if not (numbers := [each for each in numbers if each > 0]):
        return bool({"Source", "IsGroupOf"} & {*header.names})
    return statistics.median(numbers) <= 1


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return 0


def search(folders: Folders, root: str) -> list[str]:
    """Finds the files of boxes, unless they were converted to a format that lies beside them."""
    found = _box_files(folders, root)
    for folder in _annotation_folders(folders, root) if found else ():
        if folders.files(folder, ".xml") or any(map(is_coco, folders.files(folder, ".json"))):
            return []
    return found


def box_files(request: Request) -> tuple[list[str], list[str]]:
    """Returns the split's files of boxes, and those of the other splits."""
    own, others = request.files(_box_files, "CSV file of Open Images' boxes")
    by_split: dict[str, list[str]] = {}
    for file in own:
        if file not in request.paths:
            by_split.setdefault(split_of(file), []).append(file)
    for split, files in by_split.items():
        if split and len(files) > 1:
            raise DataError(
                f"{listing(files, 3)} all have boxes of {split}, and may be versions of one file. "
                "Name the one to read, or list them."
            )
    return own, others


def label_file(request: Request, boxes: str) -> str | None:
    """Finds the image-level labels that people verified, for the images of a file of boxes."""

    def has_labels(file: str) -> bool:
        is_own = not split_of(file) if not split else matching([split_of(file)], split)
        header = header_of(file) if is_own and not _NOT_DETECTION.search(name_of(file)) else None
        names = {*header.names} if header else set()
        return {*LABEL_COLUMNS} <= names and not names & {*CORNERS, "X"}

    split = split_of(boxes)
    return _best(request, boxes, [*filter(has_labels, _near(request.folders, boxes, ".csv"))])


def class_file(request: Request, boxes: str) -> str | None:
    """Finds the list of the classes' ids and names."""
    names = {file: name_of(file) for file in _near(request.folders, boxes, ".csv")}
    found = [f for f in names if _CLASSES.search(names[f]) and not _NOT_DETECTION.search(names[f])]
    return _best(request, boxes, found)


def hierarchy_file(request: Request, boxes: str) -> str | None:
    found = _near(request.folders, boxes, ".json")
    return _best(request, boxes, [file for file in found if "hierarchy" in name_of(file).lower()])


def _best(request: Request, boxes: str, files: list[str]) -> str | None:
    """Prefers the challenge's file for its boxes, and then one of the classes that have boxes."""

    def rank(file: str) -> tuple[bool, bool, bool]:
        name, is_of_challenge = name_of(file).lower(), "challenge" in name_of(boxes).lower()
        is_near = parent(parent(file)) == parent(parent(boxes))
        return ("challenge" in name) == is_of_challenge, "boxable" in name, is_near

    if len(files) > 1:
        chosen, *others = sorted(files, key=rank, reverse=True)
        request.decide(
            f"{chosen} is read with {boxes}, and not {listing(map(name_of, others), 3)}."
        )
        return chosen
    return files[0] if files else None


def _box_files(folders: Folders, root: str) -> list[str]:
    files = (
        f for folder in _annotation_folders(folders, root) for f in folders.files(folder, ".csv")
    )
    return [file for file in files if not _NOT_DETECTION.search(name_of(file)) and has_boxes(file)]


def _annotation_folders(folders: Folders, root: str) -> Iterator[str]:
    """Yields a dataset's folder, and those below it that are named for annotations."""
    yield root
    for below in folders.subfolders(root):
        if _ANNOTATION_FOLDERS.search(name_of(below)):
            yield from folders.walk(below, 1)
        elif splits_in(name_of(below)):  # As FiftyOne has them.
            yield from filter(folders.is_readable, (f"{below}/labels", f"{below}/metadata"))


def _near(folders: Folders, file: str, suffix: str) -> list[str]:
    """Lists files beside a file, and if its folder is named for annotations, in the dataset's."""
    here = root = parent(file)
    if _ANNOTATION_FOLDERS.search(name_of(here)) and folders.is_readable(parent(here)):
        root = parent(here)
    places = dict.fromkeys([here, *_annotation_folders(folders, root)])
    return [each for place in places for each in folders.files(place, suffix)]
