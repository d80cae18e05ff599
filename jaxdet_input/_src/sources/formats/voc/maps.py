"""Finds the maps in Pascal VOC's `SegmentationClass`, and the classes of their colours."""

import functools
import re
from collections.abc import Sequence

from jaxdet_input._src.sources.folders import Folders, name_of, parent, read_all, stem
from jaxdet_input._src.sources.map_files import MapList, Palette

_COLOUR = re.compile(r":\s*(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3})(?![\d.])")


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
    """Reads CVAT's lines `name:red,green,blue::`. One without a colour still takes its number."""
    (content,) = read_all([file])
    lines = map(str.strip, content.decode("utf-8-sig", "replace").splitlines())
    palette: Palette = {}
    for class_, line in enumerate(line for line in lines if line and not line.startswith("#")):
        if found := _COLOUR.search(line):
            red, green, blue = map(int, found.groups())
            palette.setdefault(red | green << 8 | blue << 16, class_)
    return palette


@functools.cache
def _usual_palette() -> Palette:
    """Returns VOC's colours: a class's bits go in turn to red, green and blue, from the top."""

    def colour(class_: int) -> int:
        return sum((class_ >> bit & 1) << (8 * (bit % 3) + 7 - bit // 3) for bit in range(8))

    return {colour(class_): class_ for class_ in range(255)} | {colour(255): -1}
