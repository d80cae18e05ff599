"""Resolves the paths of a YOLO dataset: those in `data.yaml`, and from images to labels."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.sources.folders import (
    Folders,
    is_image,
    join,
    name_of,
    parent,
    stem,
)
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.splits import is_split_name


def candidates(
    entry: str, bases: list[str], names_split: Callable[[str], object] = is_split_name
) -> Iterator[str]:
    """Yields where a path may lead, even if it is from another machine or working folder."""
    parts = entry.replace("\\", "/").split("/")
    yield from (join(base, "/".join(parts)) for base in bases)
    is_foreign = parts[0] in ("", "..") or ":" in parts[0] or is_image(entry)
    stop = len(parts) if is_foreign else len(parts) - 1
    if not is_image(entry):  # What is left of `valid/images` must not be another split's folder.
        splits = [number for number, part in enumerate(parts) if names_split(part)]
        stop = min(stop, splits[-1] + 1) if splits else stop
    for start in range(1, stop):
        yield from (join(base, "/".join(parts[start:])) for base in bases)


def within(folder: str, entry: str) -> str:
    """Joins a folder and an entry without its leading `../`."""
    return join(folder, re.sub(r"^(\.\./)+", "", entry))


def own_or_above(request: Request, file: str, content: dict[str, Any], entry: str) -> list[str]:
    """Decides on `../train/images`, which Roboflow writes for a folder beside the file."""
    folders, here = request.folders, parent(file)
    own, above = within(here, entry), join(here, entry)
    if not folders.exists(above):
        return []
    if "roboflow" in content or folders.is_file(f"{here}/README.roboflow.txt"):
        request.decide(f"{file} is Roboflow's, so {entry!r} is {own} and not {above}.")
        return [own]
    if folders.exists(own):
        raise DataError(
            f"{file} names {entry!r}, which may be two folders, and both exist: {own} and {above}. "
            "Remove the ../ for the first, or write `path: ..` too for the second."
        )
    return []


def roots(folders: Folders, path: str, images: str | None) -> tuple[str, str | None]:
    """Returns the folder of images, and that of labels if the user named the images'."""
    if images:
        return images, f"{path}/labels" if folders.has_content(f"{path}/labels") else path
    beside = swap_part(path, "labels", "images")
    has_images = any(map(is_image, folders.files(path))) or folders.has_content(f"{path}/images")
    return beside if folders.has_content(beside) and not has_images else path, None


def label_file(folders: Folders, image: str, root: str, labels: str | None) -> str | None:
    """Finds an image's label file. `root` and `labels` are what `roots` returns."""
    places, titles = label_folders(parent(image), root, labels), (name_of(image), stem(image))
    return folders.find_first(f"{place}/{title}.txt" for place in places for title in titles)


def label_folders(folder: str, root: str, labels: str | None) -> list[str]:
    """Lists where the labels of a folder of images may lie."""
    if labels:
        return [labels + folder.removeprefix(root), labels]
    return [swap_part(folder, "images", "labels"), folder, f"{parent(folder)}/labels"]


def swap_part(folder: str, old: str, new: str) -> str:
    """Replaces the last part of a path that is `old`, or else the last that is `Old`."""
    for old_, new_ in ((old, new), (old.title(), new.title())):
        before, found, after = f"{folder}/".rpartition(f"/{old_}/")
        if found:
            return f"{before}/{new_}/{after}".rstrip("/")
    return folder
