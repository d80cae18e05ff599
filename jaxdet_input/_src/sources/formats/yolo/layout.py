"""Finds the images of a YOLO dataset and their label files."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.io.bounded_yaml import YAML_SUFFIXES
from jaxdet_input._src.sources.folders import (
    Folders,
    is_image,
    join,
    name_of,
    parent,
    read_lines,
    stem,
    suffix,
)
from jaxdet_input._src.sources.formats.yolo import names
from jaxdet_input._src.sources.formats.yolo.paths import (
    candidates,
    label_file,
    label_folders,
    own_or_above,
    roots,
    swap_part,
    within,
)
from jaxdet_input._src.sources.image_search import several_images
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.splits import is_split_name, matching, splits_in
from jaxdet_input._src.sources.unread_formats import DOTA, refuse_unread_format

_SPLITS = ("train", "val", "valid", "validation", "test", "minival")
_UNSET: tuple[Any, ...] = (None, "", "null", "~", [])


@dataclasses.dataclass
class Layout:
    """The files and the class names that were found for a dataset."""

    # Each image of the split, and its label file if it has one.
    pairs: list[tuple[str, str | None]] = dataclasses.field(default_factory=list)
    # The label files of other splits, where those are needed to count the classes.
    others: list[str] = dataclasses.field(default_factory=list)
    declared: names.Names | None = None
    faults: list[str] = dataclasses.field(default_factory=list)
    errors: dict[str, str] = dataclasses.field(default_factory=dict)  # By image.


def has_labels(request: Request, root: str) -> bool:
    """Tells whether some image in or beside a folder has a label file."""
    folders = request.folders
    images, labels = roots(folders, root, request.images)
    labelled = (
        folder
        for folder in folders.walk(images, 3)
        if any(folders.files(place, ".txt") for place in label_folders(folder, images, labels))
    )
    files = (file for folder in labelled for file in folders.files(folder))
    return any(label_file(folders, file, images, labels) for file in files if is_image(file))


def find_layout(request: Request) -> Layout:
    """Resolves `data.yaml` files, folders of images or labels, image lists and label files."""
    layout, folders = Layout(), request.folders
    for path in request.selected():
        is_folder = suffix(path) != ".txt" and folders.has_content(path)
        file = (
            path if suffix(path) in YAML_SUFFIXES else is_folder and names.data_yaml(folders, path)
        )
        if file and (file == path or names.load_yaml(file).keys() & {*_SPLITS}):
            _add_data_yaml(layout, request, file)
        elif suffix(path) == ".data" and not is_folder:
            _add_darknet(layout, request, parent(path), path)
        elif is_folder:
            _add_folder(layout, request, path, choose_split=True)
        else:
            _add_list(layout, request, path, [parent(path), parent(parent(path))])
        if layout.declared is None:
            here = path if is_folder else parent(path)
            labels = next((parent(label) for _, label in layout.pairs if label), here)
            places = [here, labels, parent(labels), parent(parent(labels)), parent(here)]
            layout.declared = names.names_near(folders, [*places, parent(parent(here))])
    _note_shared_labels(layout)
    return layout


def _note_shared_labels(layout: Layout) -> None:
    """Adds a fault if a label file would serve two images, such as `a.jpg` and `a.png`."""
    firsts: dict[str, str] = {}
    shared = [(i, f) for i, f in layout.pairs if f and firsts.setdefault(f, i) != i]
    if shared:
        image, label = shared[0]
        layout.faults.append(
            f"{len(shared):,} images share their label file with another, as {image} and "
            f"{firsts[label]} do {label}. Remove or rename those that it does not describe."
        )


def _add_data_yaml(layout: Layout, request: Request, file: str) -> None:
    content, here = names.load_yaml(file), parent(file)
    declared = names.names_in(file, content)
    if layout.declared and layout.declared[:2] != declared[:2]:
        raise DataError(f"{file} has other class names than the dataset listed before it.")
    layout.declared = declared
    splits = {name: content[name] for name in _SPLITS if content.get(name) not in _UNSET}
    entries = {k: value if isinstance(value, list) else [value] for k, value in splits.items()}
    root = content.get("path") or "."
    texts = [root, *(entry for listed in entries.values() for entry in listed)]
    if not entries or not all(isinstance(text, str) for text in texts):
        raise DataError(
            f"{file} is no YOLO data.yaml: train, val or test must name folders or lists of "
            f"images. Its keys are: {listing(content) or 'none'}."
        )
    # `path` is often that of the machine on which the dataset was made.
    bases = [join(here, root), here, join(parent(here), root), join(f"{here}/datasets", root)]
    relative = [text for text in texts[1:] if not text.startswith("/")]
    is_whole = root == "." and any(request.folders.exists(within(here, t)) for t in relative)
    if is_whole:  # What this export lacks is not to come from an older one beside it.
        bases.remove(parent(here))
    bases = [request.images, *bases] if request.images else bases
    chosen = request.choose(entries, file)
    for entry in dict.fromkeys(entry for name in chosen for entry in entries[name]):
        is_held_out = entry not in entries.get("train", ())
        paths = [*candidates(entry, bases, splits_in if is_held_out else is_split_name)]
        if is_whole and entry.startswith("../") and not request.images:
            paths = own_or_above(request, file, content, entry) or paths
        if found := next(filter(request.folders.exists, paths), None):
            _add_entry(layout, dataclasses.replace(request, images=None), found, bases)
        else:
            message = f"{file} names {entry!r}, which is neither in {bases[0]} nor near the file."
            if len(chosen) == 1:
                raise DataError(message)
            layout.faults.append(message)


def _add_entry(layout: Layout, request: Request, path: str, bases: list[str]) -> None:
    if request.folders.has_content(path):
        _add_folder(layout, request, path, choose_split=False)
    elif is_image(path):
        layout.pairs.append((path, label_file(request.folders, path, "", None)))
    else:
        _add_list(layout, request, path, [parent(path), *bases])


def _add_folder(layout: Layout, request: Request, path: str, *, choose_split: bool) -> None:
    folders = request.folders
    root, labels = roots(folders, path, request.images)
    groups = {
        folder: [(image, label_file(folders, image, root, labels)) for image in images]
        for folder in folders.walk(root)
        if (images := [file for file in folders.files(folder) if is_image(file)])
    }
    if not groups:
        raise DataError(
            f"There are no images in {root}. If they lie elsewhere, pass images=FOLDER."
        )
    inside = {folder for folder in groups if "/images/" in f"{folder.removeprefix(root)}/".lower()}
    if inside:  # Other pictures without labels, such as a trainer's plots, are not the dataset's.
        groups = {f: p for f, p in groups.items() if f in inside or any(label for _, label in p)}
    if choose_split and request.split and not request.has_split([*groups], root):
        files = folders.files(path, ".data")
        found = [image for pairs in groups.values() for image, _ in pairs]
        if _add_darknet(layout, request, path, files[0] if len(files) == 1 else None, found):
            layout.others += [label for pairs in groups.values() for _, label in pairs if label]
            return
    chosen = request.chosen([*groups], root) if choose_split else [*groups]
    pairs = [pair for folder in chosen for pair in groups[folder]]
    _add_pairs(layout, folders, pairs, root)
    layout.others += [label for f in groups if f not in chosen for _, label in groups[f] if label]
    used = {label for _, label in pairs if label}
    places = {*map(parent, used)}
    if len(chosen) == len(groups) and (twin := swap_part(root, "images", "labels")) != root:
        places.update(folders.walk(twin))
    files = [file for folder in sorted(places) for file in folders.files(folder, ".txt")]
    known = used | {*layout.others}
    if orphans := [file for file in files if file not in known and not _is_metadata(file)]:
        layout.faults.append(
            f"{len(orphans)} label files are left out, because they have no image: "
            f"{listing(orphans, 20)}."
        )


def _add_darknet(
    layout: Layout, request: Request, folder: str, data: str | None, images: Sequence[str] = ()
) -> bool:
    """Adds a split that is a list of images, as `obj.data` names it or else as it is called.

    Args:
        images: Those found in the folder. A list may give just their names or their stems.

    Returns:
        Whether there are such lists.
    """
    folders, bases = request.folders, [folder, parent(folder)]
    known: dict[str, str | None] = {}
    for image in images:
        for key in (name_of(image), stem(image)):
            known[key] = None if key in known else image

    def is_list(file: str) -> bool:
        is_label = stem(file) in known or not splits_in(stem(file))
        return not is_label and any(is_image(line) or line in known for line in read_lines(file))

    lists = {stem(file): file for file in folders.files(folder, ".txt") if is_list(file)}
    if data:
        found = {
            key: folders.find_first([*candidates(entry, bases), join(folder, name_of(entry))])
            for key, entry in names.darknet_data(data).items()
        }
        if file := found.get("names"):
            layout.declared = layout.declared or names.list_of_names(file)
        named = {key: file for key, file in found.items() if key in _SPLITS and file}
        lists = {name: file for name, file in lists.items() if not matching(named, name)} | named
        if not lists and data in request.paths:
            raise DataError(f"{data} names no list of images that exists, as `train = train.txt`.")
    chosen = request.choose(lists, folder) if lists else []
    bases = [request.images] if request.images else bases
    for file in dict.fromkeys(lists[name] for name in chosen):
        request.decide(f"{folder}: the images are those that {name_of(file)} lists.")
        listed = [
            folders.find_first(candidates(line, bases))
            or known.get(name_of(path := join(bases[0], line)))
            or path
            for line in read_lines(file)
        ]
        # In the folder's order, which a list of all its images must not change.
        listed.sort(key=lambda image: (parent(image).split("/"), image))
        labels = roots(folders, folder, request.images)
        if pairs := [(image, label_file(folders, image, *labels)) for image in listed]:
            _add_pairs(layout, folders, pairs, file)
    return bool(lists)


def _add_pairs(
    layout: Layout, folders: Folders, pairs: list[tuple[str, str | None]], where: str
) -> None:
    layout.pairs += pairs
    if not any(label for _, label in pairs):
        image = pairs[0][0]
        dota = swap_part(parent(image), "images", "labelTxt")
        if "/labelTxt" in dota and folders.has_content(dota):
            raise DataError(f"{dota} is {DOTA}.")
        layout.faults.append(
            f"No image of {where} has a label file, so none has objects. That of {name_of(image)} "
            f"would be {swap_part(parent(image), 'images', 'labels')}/{stem(image)}.txt."
        )


def _is_metadata(file: str) -> bool:
    name = name_of(file).lower()
    return (
        name in names.NAME_FILES or name.startswith(("readme", "license")) or stem(name) in _SPLITS
    )


def _add_list(layout: Layout, request: Request, file: str, bases: list[str]) -> None:
    folders = request.folders
    lines = read_lines(file)
    if _is_metadata(file) and not any(map(is_image, lines)) and stem(file) not in _SPLITS:
        return  # A pattern such as `labels/*.txt` matches it too.
    if not lines or re.fullmatch(r"[\d\s.,eE+-]+|#.*", lines[0]):  # It is a label file itself.
        beside = [request.images or swap_part(parent(file), "labels", "images"), parent(file)]
        paths = [f"{folder}/{stem(file)}" for folder in beside]
        layout.pairs.append((image := folders.find_first(paths) or paths[0], file))
        if len(found := folders.matches(f"{parent(image)}/{stem(file)}")) > 1:
            layout.errors[image] = several_images(stem(file), found)
        return
    if not any(map(is_image, lines)):
        refuse_unread_format(file)
        raise DataError(f"{file} lists neither images nor boxes. It begins with {lines[0]!r:.80}.")
    bases = [request.images] if request.images else bases
    images = [folders.find_first(candidates(line, bases)) or join(bases[0], line) for line in lines]
    _add_pairs(
        layout, folders, [(image, label_file(folders, image, "", None)) for image in images], file
    )
