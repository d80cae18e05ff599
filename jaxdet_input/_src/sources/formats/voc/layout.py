"""Finds the XML files of a Pascal VOC dataset, and those of a split."""

import re
from collections.abc import Sequence

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.io.files import as_file, read_range
from jaxdet_input._src.sources.folders import (
    Folders,
    join,
    name_of,
    parent,
    read_lines,
    stem,
    suffix,
)
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.splits import SplitIfAny, is_split_name, matching


def search(folders: Folders, root: str) -> list[str]:
    """Finds the folders of XML files in a dataset's folder, which may be `VOCdevkit`."""
    found = {folder: folders.files(folder, ".xml") for folder in folders.walk(root, 2)}
    return [folder for folder, files in found.items() if any(map(_is_annotation, files[:8]))]


def _is_annotation(file: str) -> bool:
    start = read_range(as_file(file), 0, 4096).replace(b"\0", b"")
    return bool(re.search(rb"<annotation[\s>]", start, re.IGNORECASE))


def find_files(request: Request) -> tuple[list[str], list[str]]:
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
        elif sets := _sets_by_root(request, found, path):
            files += _of_split(request, sets, found, path)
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


def _sets_by_root(request: Request, found: Sequence[str], path: str) -> dict[str, dict[str, str]]:
    """Returns the image sets by name for each folder where ids start, if all folders have some."""
    folders = request.folders
    sets = {root: _image_sets(folders, root) for root in (_id_root(folders, f) for f in found)}
    if not all(sets.values()) and len(found) == 1 and not request.has_split(found, path):
        # Some tools write `train.txt` beside the folder of annotations.
        lists = folders.files(parent(found[0]), ".txt") if found[0] != path else []
        sets = {found[0]: {stem(file): file for file in lists if is_split_name(stem(file))}}
    lacking = [root for root in sets if not sets[root]]
    has_split = any(matching(own, request.split) for own in sets.values())
    if lacking and has_split and not request.has_split(found, path):
        request.report.warnings.append(
            f"{listing(lacking)} is left out of the split {request.split!r}, since it has no "
            "ImageSets, as other folders do. Name it too if it belongs there."
        )
        return {root: own for root, own in sets.items() if own}
    return {} if lacking else sets


def _of_split(
    request: Request, sets: dict[str, dict[str, str]], found: Sequence[str], path: str
) -> list[str]:
    """Returns the split's files from each year or part that has the split."""
    folders, split, files = request.folders, request.split, []
    # VOC also has a list for each class, such as `cat_train`, and one of its classes is `train`.
    names = {r: [n for n in own if n == split or "_" not in n] or [*own] for r, own in sets.items()}
    roots = [root for root in sets if matching(names[root], split)]
    if roots and (lacking := [parent(root) for root in sets if root not in roots]):
        request.decide(f"{path}: {listing(lacking)} has no split {split!r}, and is left out.")
    for root in roots or sets:
        chosen = request.choose(names[root], parent(root))
        if split is None or (isinstance(split, SplitIfAny) and len(chosen) > 1 and not roots):
            below = [each for each in found if _id_root(folders, each) == root]
            files += [file for each in below for file in folders.files(each, ".xml")]
        else:
            files += [f for name in chosen for f in _listed(sets[root][name], root, folders)]
    return files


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
