"""Reads Pascal VOC XML, which has one file for each image."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.files import as_file, read_range
from jaxdet_input._src.io.numbers import parse_coordinate, parse_side
from jaxdet_input._src.sources.folders import (
    Folders,
    join,
    name_of,
    parent,
    read_all,
    read_lines,
    stem,
    suffix,
)
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.splits import SplitIfAny, choose
from jaxdet_input._src.sources.table import DIFFICULT, Annotations, NamedClasses, Table

_Element = ElementTree.Element


def search(folders: Folders, root: str) -> list[str]:
    """Finds the folders of XML files in a dataset's folder, which may be `VOCdevkit`."""
    found = {folder: folders.files(folder, ".xml") for folder in folders.walk(root, 2)}
    return [folder for folder, files in found.items() if any(map(_is_annotation, files[:8]))]


def read(request: Request) -> Annotations:
    """Reads the annotations, with records in the order of an image set, or else by file name."""
    table, classes = Table(), NamedClasses()
    files, others = _files(request)
    by_folder: dict[str, list[str]] = {}
    for file in files:
        by_folder.setdefault(parent(file), []).append(file)
    for folder, in_folder in by_folder.items():
        _add(table, classes, folder, in_folder, request)
    for content in read_all([] if request.label_map else sorted({*others} - {*files})):
        with contextlib.suppress(DataError):
            for name, _, _ in _objects(_parse(content)):
                classes.number(name)
    return classes.finish(table)


def _is_annotation(file: str) -> bool:
    start = read_range(as_file(file), 0, 4096).replace(b"\0", b"")
    return bool(re.search(rb"<annotation[\s>]", start, re.IGNORECASE))


def _files(request: Request) -> tuple[list[str], list[str]]:
    """Returns the XML files of the split, and all that lie with them."""
    folders, files, everything = request.folders, [], []
    for path in request.selected():
        if suffix(path) == ".txt" and "/imagesets/" in path.lower():  # A list of image ids.
            root = path[: path.lower().rindex("/imagesets/")]
            found = search(folders, root) or [f"{root}/Annotations"]
            id_root = _id_root(folders, found[0])
            found = [folder for folder in found if _id_root(folders, folder) == id_root]
            files += _listed(path, id_root, folders)
        elif suffix(path) == ".xml" or not folders.has_content(path):
            found = []
            files.append(path)
        elif not (found := search(folders, path)):
            raise DataError(f"The folder {path} has no Pascal VOC XML files.")
        elif all(_image_sets(folders, _id_root(folders, folder)) for folder in found):
            id_roots = dict.fromkeys(_id_root(folders, folder) for folder in found)
            files += [file for id_root in id_roots for file in _of_split(request, id_root, found)]
        else:
            chosen = request.chosen(found, path)
            files += [file for folder in chosen for file in folders.files(folder, ".xml")]
        everything += [file for folder in found for file in folders.files(folder, ".xml")]
    for folder in {*map(parent, files)}:
        everything += [
            f for other in request.siblings(folder) for f in folders.files(other, ".xml")
        ]
    return files, everything


def _image_sets(folders: Folders, folder: str) -> dict[str, str]:
    root = f"{parent(folder)}/ImageSets"
    files = folders.files(f"{root}/Main", ".txt") or folders.files(root, ".txt")
    return {stem(file): file for file in files}


def _id_root(folders: Folders, folder: str) -> str:
    """Returns the folder where image ids start. CVAT writes `sub/a` for `Annotations/sub/a.xml`."""
    above = parent(folder)
    return above if name_of(above) == "Annotations" and _image_sets(folders, above) else folder


def _of_split(request: Request, folder: str, found: Sequence[str]) -> list[str]:
    sets = _image_sets(request.folders, folder)
    # VOC also has a list for each class, such as `cat_train`, and one of its classes is `train`.
    names = [name for name in sets if name == request.split or "_" not in name] or [*sets]
    chosen = choose(names, request.split, parent(folder))
    if request.split is None or (isinstance(request.split, SplitIfAny) and len(chosen) > 1):
        below = [each for each in found if _id_root(request.folders, each) == folder]
        return [file for each in below for file in request.folders.files(each, ".xml")]
    return [file for name in chosen for file in _listed(sets[name], folder, request.folders)]


def _listed(image_set: str, folder: str, folders: Folders) -> list[str]:
    """Returns the XML files that an image set lists.

    A line is an id. A class's own list adds a 1, 0 or -1, and some tools the extension.
    """
    files = []
    for line in read_lines(image_set):
        ids = line, re.sub(r"\s+(-?1|0)$", "", line), line.rpartition(".")[0], stem(line)
        paths = [join(folder, f"{id_}.xml") for id_ in ids]
        files.append(folders.find_first(paths) or paths[1])
    return files


def _add(
    table: Table, classes: NamedClasses, folder: str, files: Sequence[str], request: Request
) -> None:
    folders = request.folders
    contents = read_all([file for file in files if folders.find(file)])
    entries: list[tuple[str, str, list[float]]] = []
    for file in files:
        record, filename, size = len(table) + len(entries), "", [0.0, 0.0]
        try:
            if not folders.find(file):
                raise DataError("an image set lists this file, but it is missing.")
            root = _parse(next(contents))
            filename = root.findtext("filename", "").strip()
            size = [parse_side(root.findtext(f"size/{tag}")) for tag in ("height", "width")]
            for name, box, flags in _objects(root):
                table.add_object(record, classes.number(name), box, flags)
        except DataError as error:
            table.add_error(record, str(error))
        entries.append((file, filename, size))

    # The XML's own name goes first: after a renaming, a stale `filename` may be another image.
    near = f"{folder}/{name_of(folder)}"
    by_stem = folders.image_finder(near, [stem(file) for file in files], request.images)
    by_tag = folders.image_finder(near, [e[1] for e in entries if e[1]], request.images)
    for file, filename, size in entries:
        image = by_stem(stem(file))
        if not folders.find(image) and filename:
            tagged = by_tag(filename)
            image = tagged if folders.find(tagged) else join(parent(image), name_of(tagged))
        table.add_image(stem(file), image, file, size)


def _parse(content: bytes) -> _Element:
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise DataError(f"this is not valid XML in UTF-8 or UTF-16: {error}.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise DataError(f"Pascal VOC begins with <annotation>, but this begins with <{root.tag}>.")
    return root


def _objects(root: _Element) -> Iterator[tuple[str, list[float], int]]:
    """Yields each object's name, box and flags, but not a `part`'s, which has its own."""
    for index, element in enumerate([*root.findall("object"), *root.findall("objects/object")]):
        if not (name := element.findtext("name", "").strip()):
            raise DataError(f"object {index} has no <name>.")
        box = [
            parse_coordinate(f"<{tag}> of object {index}", element.findtext(f"bndbox/{tag}"))
            for tag in ("ymin", "xmin", "ymax", "xmax")
        ]
        is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "1.0", "true")
        yield name, box, DIFFICULT if is_difficult else 0
