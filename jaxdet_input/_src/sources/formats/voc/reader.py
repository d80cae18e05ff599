"""Reads Pascal VOC XML, which has one file for each image."""

import contextlib
from collections.abc import Sequence

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.numbers import AmbiguousError, parse_side
from jaxdet_input._src.sources.box_evidence import check_box_format
from jaxdet_input._src.sources.folders import join, name_of, parent, read_all, stem, suffix
from jaxdet_input._src.sources.formats.voc import objects
from jaxdet_input._src.sources.formats.voc.layout import find_files
from jaxdet_input._src.sources.formats.voc.maps import add_maps
from jaxdet_input._src.sources.image_search import ImageSearch, several_images
from jaxdet_input._src.sources.map_files import MapList
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.table import Annotations, NamedClasses, Table


def read(request: Request) -> Annotations:
    """Reads the annotations, with records in the order of an image set, or else by file name."""
    table, classes, maps = Table(), NamedClasses(), MapList()
    files, others = find_files(request)
    by_folder: dict[str, list[str]] = {}
    for file in files:
        by_folder.setdefault(parent(file), []).append(file)
    for folder, in_folder in by_folder.items():
        add_maps(maps, request.folders, in_folder, len(table))
        _add(table, classes, folder, in_folder, request)
    for content in read_all([] if request.label_map else sorted({*others} - {*files})):
        with contextlib.suppress(DataError):
            for element in objects.elements(objects.parse(content)):
                with contextlib.suppress(DataError):
                    classes.number(objects.read_object(element, 0).name)
    return classes.finish(table)._replace(maps=maps)


def count(request: Request) -> int:
    """Counts the annotated images, without reading their files."""
    return len(find_files(request)[0])


def _add(
    table: Table, classes: NamedClasses, folder: str, files: Sequence[str], request: Request
) -> None:
    folders, first = request.folders, len(table.classes)
    contents = read_all([file for file in files if folders.find(file)])
    entries: list[tuple[str, str, list[float]]] = []
    for file in files:
        record, filename, size = len(table) + len(entries), "", [0.0, 0.0]
        try:
            if not folders.find(file):
                raise DataError("an image set lists this file, but it is missing.")
            root = objects.parse(next(contents))
            filename = root.findtext("filename", "").strip()
            size = [parse_side(root.findtext(f"size/{tag}")) for tag in ("height", "width")]
            for number, element in enumerate(objects.elements(root)):
                try:
                    found = objects.read_object(element, number, request.box_format or "xyxy", size)
                    label, rest = classes.number(found.name), found[1:4]
                    table.add_object(record, label, *rest, corners=found.corners, texts=found.texts)
                except AmbiguousError:
                    raise
                except DataError as error:
                    table.add_bad_object(record, str(error))
        except DataError as error:
            table.add_error(record, str(error))
        entries.append((file, filename, size))
    _add_images(table, folder, entries, request)
    if request.box_format is None:
        check_box_format(table, first, "xyxy", folder)
    if derived := table.formats[first:].count(-1):
        request.decide(
            f"{folder}: {derived:,} objects have a rotation or only a polygon, and get the upright "
            "box around it."
        )


def _add_images(
    table: Table, folder: str, entries: Sequence[tuple[str, str, list[float]]], request: Request
) -> None:
    """The XML's own name goes first: after a renaming, a stale `filename` may be another image."""
    folders, near = request.folders, f"{folder}/{name_of(folder)}"
    by_stem = ImageSearch(request, near, [stem(file) for file, _, _ in entries])
    by_tag = ImageSearch(request, near, [filename for _, filename, _ in entries if filename])
    decided = []
    for file, filename, size in entries:
        image, found = by_stem.path(stem(file)), by_stem.matches(stem(file))
        if len(found) > 1:
            named = [each for each in found if name_of(each) == name_of(join("/", filename))]
            named = named or [each for each in found if suffix(each) == suffix(filename)]
            if len(named) == 1:
                decided.append(image := named[0])
            else:
                table.add_error(len(table), several_images(filename or stem(file), found))
        elif not folders.find(image) and filename:
            tagged = by_tag.path(filename)
            image = tagged if folders.find(tagged) else join(parent(image), name_of(tagged))
            if len(found := by_tag.matches(filename)) > 1:
                table.add_error(len(table), several_images(filename, found))
        table.add_image(stem(file), image, file, size)
    if decided:
        request.decide(
            f"{folder}: {len(decided):,} files have several images of their name, and <filename> "
            f"decides, as for {decided[0]}."
        )
