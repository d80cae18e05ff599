"""DOTA has a text file for each image, with a row for each rotated box.

Give the label files, their folder, or a folder that has such folders at most three levels down. The
records come in the order of the files' names. An example's `source_id` is the label file's name
without the extension.

```text
DOTA/
  train/images/P0000.png
  train/labelTxt/P0000.txt
```

A row is `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`, with the four corners in pixels. The last number
is not 0 if the object is difficult, and may be left out. The corners are the object's rotated box,
and the upright box around them is its box. Header lines such as `imagesource:` and `gsd:` are
passed over. An image without a label file is no record.

Folders that repeat the labels as upright boxes, such as `*_hbb`, are passed over. Two versions of
one image's labels are an error, so name the folder of one. A folder that also has YOLO's `labels/`
is read as YOLO, unless you pass `format="dota"`.

Examples:
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> Path("DOTA/train/images").mkdir(parents=True)
    >>> Path("DOTA/train/labelTxt").mkdir()
    >>> Image.new("RGB", (100, 100)).save("DOTA/train/images/P0000.png")
    >>> _ = Path("DOTA/train/labelTxt/P0000.txt").write_text("50 25 75 50 50 75 25 50 ship 0")
    >>> example = jdi.open_source("DOTA", split="train")[0]
    >>> example.rotated_boxes.tolist()
    [[[0.25, 0.5], [0.5, 0.75], [0.75, 0.5], [0.5, 0.25]]]
    >>> example.boxes.tolist()
    [[0.25, 0.25, 0.75, 0.75]]
"""

import contextlib
import re
from collections.abc import Iterator, Sequence

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.files import as_file, read_range
from jaxdet_input._src.io.numbers import AmbiguousError, parse_coordinate
from jaxdet_input._src.io.text import CURLY_CAUSE, in_curly_quotes
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.box_formats import hull
from jaxdet_input._src.sources.folders import Folders, name_of, parent, read_all, stem
from jaxdet_input._src.sources.image_search import ImageSearch
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.table import DIFFICULT, Annotations, NamedClasses, Table

FILES = r"\.txt$"

_HEADER = re.compile(r"(imagesource|gsd|acquisition ?dates?)\s*:", re.IGNORECASE)
_ROW = re.compile(r"(-?\d[\d.,e+-]*\s+){8}[^\W\d]")
_OWN_FOLDER = re.compile(r"labeltxt|annfiles", re.IGNORECASE)
_UPRIGHT = re.compile(r"_hbb\b|reclabeltxt|task2", re.IGNORECASE)
_NAMES = [f"{axis}{corner}" for corner in range(1, 5) for axis in "xy"]
_SNIFFED_FILES, _SNIFFED_BYTES = 8, 512


def is_dota(file: str) -> bool:
    """Tells whether a text file begins with DOTA's rows. Those in `meta/` have only headers."""
    lines = _lines(read_range(as_file(file), 0, _SNIFFED_BYTES))
    return bool(_ROW.match(next((line for _, line in lines if not _HEADER.match(line)), "")))


def search(folders: Folders, root: str) -> list[str]:
    """Finds the folders of label files, without those that repeat them as upright boxes."""
    found = [folder for folder in folders.walk(root, 3) if _holds_labels(folders, folder)]
    return [folder for folder in found if not _UPRIGHT.search(folder.removeprefix(root))] or found


def guess(request: Request, root: str) -> bool:
    """Tells whether a folder is DOTA's, and was not converted to YOLO's rows in the same place."""
    folders = request.folders
    found = search(folders, root)
    is_yolo = (
        "labels" in each.removeprefix(root).split("/")
        and each not in found
        and folders.files(each, ".txt")
        for each in folders.walk(root, 3)
    )
    return bool(found) and not any(is_yolo)


def read(request: Request) -> Annotations:
    """Reads the annotations, with records in the order of their files' names."""
    table, classes, labels_of = Table(), NamedClasses(), dict[str, str]()
    table.clips_hulls = True
    chosen, others = request.files(search, "DOTA label files")
    for folder, files in _by_folder(request.folders, chosen).items():
        images = ImageSearch(request, f"{folder}/{name_of(folder)}", [*map(stem, files)])
        for file, content in zip(files, read_all(files), strict=True):
            image = images.path(stem(file))
            if not request.folders.is_file(image):
                image = _in_a_part(request, folder, stem(file)) or image
            if (first := labels_of.setdefault(image, file)) != file:
                raise DataError(
                    f"{first} and {file} are about the same image. If they are versions of one "
                    "dataset, name the folder of one."
                )
            record = table.add_image(stem(file), image, file)
            images.refuse_if_ambiguous(stem(file), table, record)
            _add_objects(table, classes, record, content)
    for files in _by_folder(request.folders, [] if request.label_map else others).values():
        for content in read_all(files):
            _add_objects(Table(), classes, 0, content)
    return classes.finish(table)


def _in_a_part(request: Request, folder: str, name: str) -> str | None:
    """Finds an image below `images/`, since DOTA's come in several archives."""
    above = [parent(folder), parent(parent(folder))]
    roots = [request.images] if request.images else [f"{each}/images" for each in above]
    folders = request.folders
    return folders.find_first(f"{each}/{name}" for root in roots for each in folders.walk(root, 2))


def _by_folder(folders: Folders, paths: Sequence[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for path in paths:
        for file in folders.files(path, ".txt") if folders.has_content(path) else [path]:
            if name_of(file) != "classes.txt":  # Labelling tools keep it among the labels.
                found.setdefault(parent(file), []).append(file)
    return found


def _holds_labels(folders: Folders, folder: str) -> bool:
    files = folders.files(folder, ".txt")
    if files and _OWN_FOLDER.fullmatch(name_of(folder)):
        return True
    return any(is_dota(files[index]) for index in spread(len(files), _SNIFFED_FILES))


def _lines(content: bytes) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        if (line := line.strip()) and not line.startswith("#"):
            yield number, line


def _add_objects(table: Table, classes: NamedClasses, record: int, content: bytes) -> None:
    for number, line in _lines(content):
        where = f"line {number}, {line!r:.80}"
        try:
            if "\0" in line or "\ufffd" in line:
                raise AmbiguousError("the file is not UTF-8 text. Save it again as UTF-8.")
            if not _HEADER.match(line):
                corners, name, flags = _parse(line)
                box = hull(corners[::2], corners[1::2])
                table.add_object(record, classes.number(name), box, None, flags, corners=corners)
        except AmbiguousError as error:
            table.add_error(record, f"{where}: {error}")
        except DataError as error:
            table.add_bad_object(record, f"{where}: {error}")


def _parse(line: str) -> tuple[list[float], str, int]:
    """Parses four corners, a class, and a number that is not 0 if the object is difficult."""
    words = line.split()
    words, rest = words[:8], words[8:]
    is_flagged = len(rest) > 1 and rest[-1].isdecimal()
    name = " ".join(rest[:-1] if is_flagged else rest)
    if not name or re.match(r"-?\d*[.,]\d|-?\d+ ", name):
        raise DataError("a row is `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`, with spaces between.")
    if in_curly_quotes(name):
        raise DataError(f"the class has {CURLY_CAUSE}.")
    flags = DIFFICULT if is_flagged and rest[-1].strip("0") else 0
    with contextlib.suppress(ValueError):
        return [*map(float, words)], name, flags
    return [*map(parse_coordinate, _NAMES, words)], name, flags
