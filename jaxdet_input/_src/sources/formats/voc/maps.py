"""Finds the maps in Pascal VOC's `SegmentationClass`, and the classes of their colours."""

import functools
import re
from collections.abc import Sequence

from jaxdet_input._src.sources.folders import Folders, name_of, parent, read_all, stem
from jaxdet_input._src.sources.map_files import MapList, Palette

_COLOUR = re.compile(
    rb"^(?![ \t]*#)[^:\n]*:\s*(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3})", re.MULTILINE
)


def add_maps(maps: MapList, folders: Folders, files: Sequence[str], first_record: int) -> None:
    """Adds the maps of the XML files of one folder, whose records start at `first_record`."""
    root, within = parent(parent(files[0])), ""
    if name_of(root) == "Annotations":  # CVAT keeps an image's subfolder in both.
        root, within = parent(root), f"/{name_of(parent(files[0]))}"
    if not folders.is_readable(folder := f"{root}/SegmentationClass{within}"):
        return
    listed = folders.find(f"{root}/labelmap.txt")
    palette = (listed and _listed_palette(listed)) or _usual_palette()
    for record, file in enumerate(files, first_record):
        if found := folders.find_first([f"{folder}/{stem(file)}.png", f"{folder}/{stem(file)}"]):
            maps.add_classes(record, found, palette)


def _listed_palette(file: str) -> Palette:
    """Reads CVAT's lines `name:red,green,blue::`, which come in the order of the classes."""
    (content,) = read_all([file])
    colours = [[*map(int, found)] for found in _COLOUR.findall(content)]
    numbers = [red | green << 8 | blue << 16 for red, green, blue in colours]
    return {number: class_ for class_, number in reversed([*enumerate(numbers)])}


@functools.cache
def _usual_palette() -> Palette:
    """Returns VOC's colours: a class's bits go in turn to red, green and blue, from the top."""

    def colour(class_: int) -> int:
        return sum((class_ >> bit & 1) << (8 * (bit % 3) + 7 - bit // 3) for bit in range(8))

    return {colour(class_): class_ for class_ in range(255)} | {colour(255): -1}
