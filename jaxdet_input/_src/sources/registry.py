"""The one list of formats: how to recognise each, and how to open it."""

import contextlib
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.sources.annotated import AnnotatedSource
from jaxdet_input._src.sources.base import FileSource
from jaxdet_input._src.sources.folders import Folders
from jaxdet_input._src.sources.formats.coco import reader as coco
from jaxdet_input._src.sources.formats.csv_labels import reader as csv
from jaxdet_input._src.sources.formats.records import reader as records
from jaxdet_input._src.sources.formats.tfds import reader as tfds
from jaxdet_input._src.sources.formats.voc import layout as voc_layout
from jaxdet_input._src.sources.formats.voc import reader as voc
from jaxdet_input._src.sources.formats.yolo import reader as yolo
from jaxdet_input._src.sources.formats.yolo.layout import has_labels
from jaxdet_input._src.sources.formats.yolo.names import data_yamls
from jaxdet_input._src.sources.paths import Paths, is_record_name, locations, patterns_of
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.table import Annotations


class Format(NamedTuple):
    """A way to store a dataset. The first in `FORMATS` that recognises a path gets it.

    Attributes:
        name: As in `open_source(format=...)`.
        files: A regular expression that finds the path of such a file, in any case.
        search: Returns something true for a folder that surely holds this format.
        guess: Likewise for one that may. It is asked only if no `search` finds anything.
        prefix: Begins a name that is not a path.
        count_images: Returns how many it annotates, for a format that may lie beside another.
    """

    name: str
    open: Callable[[Request], FileSource]
    files: str | None = None
    search: Callable[[Folders, str], object] | None = None
    guess: Callable[[Request, str], object] | None = None
    prefix: str | None = None
    count_images: Callable[[Request], int] | None = None


def _annotated(
    name: str,
    read: Callable[[Request], Annotations],
    files: str,
    search: Callable[[Folders, str], object],
    count: Callable[[Request], int] | None = None,
) -> Format:
    count = count or (lambda request: len(read(request).table))
    return Format(name, partial(AnnotatedSource, read), files, search, count_images=count)


_RECORDS = Format("tfrecord", records.open_records, search=records.has_records)
FORMATS = (
    Format(
        "tfds", tfds.open_tfds, f"/{tfds.INFO}$", tfds.is_prepared, tfds.has_prepared, tfds.PREFIX
    ),
    _RECORDS,
    _RECORDS._replace(name="array_record"),
    _annotated("yolo", yolo.read, yolo.FILES, data_yamls, yolo.count)._replace(guess=has_labels),
    _annotated("coco", coco.read, r"\.json$", coco.search),
    _annotated("voc", voc.read, r"\.xml$|/imagesets/.*\.txt$", voc_layout.search, voc.count),
    _annotated("csv", csv.read, r"\.[ct]sv$", csv.search)._replace(guess=csv.guess),
)
FORMAT_NAMES = tuple(each.name for each in FORMATS)
_FAR_MORE = 1.5


def format_of(request: Request) -> Format:
    """Returns the format that was asked for, or else that of the first path.

    What is not recognised, or not there, counts as records, whose reader says what is wrong.
    """
    return next(_matches(request), _RECORDS)


def open_request(request: Request) -> FileSource:
    """Opens a dataset in its format, and makes sure that stray files did not decide that."""
    matches = _matches(request)
    format = next(matches, _RECORDS)
    if request.box_format and not format.count_images:
        raise ConfigError("Records name each box's corners: leave out `box_format`.")
    if request.yolo_rows and format.name != "yolo":
        raise ConfigError(f"yolo_rows is for YOLO labels, but the format is {format.name!r}.")
    others: list[Format] = []
    if format.count_images and format.name != "yolo":
        with contextlib.suppress(DataError):  # From a folder that this format has no need of.
            found = dict.fromkeys(matches)
            others += (each for each in found if each.count_images and each != format)
    try:
        source = format.open(request)
    except DataError as error:
        if not others:
            raise
        hint = f"It was read as {format.name}, but also looks like format={others[0].name!r}."
        raise type(error)(f"{error} {hint}") from None
    for other in others:
        _compare(request, format, len(source), other)
    return source


def _compare(request: Request, first: Format, own: int, other: Format) -> None:
    """Raises if another format annotates far more of the folder's images than the first does."""

    def count(format: Format, split: str | None) -> int:
        with contextlib.suppress(DataError):
            return format.count_images(request.on_trial(split=split)) if format.count_images else 0
        return 0

    if not (theirs := count(other, request.split)):
        return
    said = (
        f"{request.paths[0]} has {own:,} images annotated as {first.name}, and {theirs:,} as "
        f"{other.name}."
    )
    # One of them may have no splits, so the whole must show it too.
    if theirs > _FAR_MORE * own and count(other, None) > _FAR_MORE * count(first, None):
        raise DataError(f"{said} Pass format={other.name!r} or format={first.name!r}.")
    request.decide(f"{said} It is read as {first.name}, unless format= says otherwise.")


def is_records(path: Paths, format: str | None = None) -> bool:
    """Tells whether a path is read as TFRecord or ArrayRecord files with TFOD's keys."""
    return format_of(Request(path, format)).open is records.open_records


def _matches(request: Request) -> Iterator[Format]:
    if request.format:
        yield FORMATS[FORMAT_NAMES.index(request.format)]
        return
    first = patterns_of(request.path)[0]
    yield from (each for each in FORMATS if each.prefix and first.startswith(each.prefix))
    try:
        found = [first] if is_record_name(first) else locations(first)
    except DataError:
        return
    if any(map(is_record_name, found)):
        return
    if request.folders.has_content(path := found[0]):
        yield from (each for each in FORMATS if each.search and each.search(request.folders, path))
        yield from (each for each in FORMATS if each.guess and each.guess(request, path))
    else:
        named = (each for each in FORMATS if each.files and re.search(each.files, path, re.I))
        yield from (each for each in named if not records.starts_like_records(path))
