"""The one list of formats: how to recognise each, and how to open it."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.sources.annotated import AnnotatedSource
from jaxdet_input._src.sources.base import FileSource
from jaxdet_input._src.sources.folders import Folders
from jaxdet_input._src.sources.formats import csv_labels, voc
from jaxdet_input._src.sources.formats.coco import reader as coco
from jaxdet_input._src.sources.formats.records import reader as records
from jaxdet_input._src.sources.formats.tfds import reader as tfds
from jaxdet_input._src.sources.formats.yolo import reader as yolo
from jaxdet_input._src.sources.formats.yolo.layout import has_labels
from jaxdet_input._src.sources.formats.yolo.names import data_yaml
from jaxdet_input._src.sources.paths import Paths, is_record_name, locations, patterns_of
from jaxdet_input._src.sources.request import Request


class Format(NamedTuple):
    """A way to store a dataset. The first in `FORMATS` that recognises a path gets it.

    Attributes:
        name: As in `open_source(format=...)`.
        files: A regular expression that finds the path of such a file, in any case.
        search: Returns something true for a folder that surely holds this format.
        guess: Likewise for one that may. It is asked only if no `search` finds anything.
        prefix: Begins a name that is not a path.
    """

    name: str
    open: Callable[[Request], FileSource]
    files: str | None = None
    search: Callable[[Folders, str], object] | None = None
    guess: Callable[[Request, str], object] | None = None
    prefix: str | None = None


_RECORDS = Format("tfrecord", records.open_records, search=records.has_records)
FORMATS = (
    Format(
        "tfds", tfds.open_tfds, f"/{tfds.INFO}$", tfds.is_prepared, tfds.has_prepared, tfds.PREFIX
    ),
    _RECORDS,
    _RECORDS._replace(name="array_record"),
    Format("yolo", partial(AnnotatedSource, yolo.read), yolo.FILES, data_yaml, has_labels),
    Format("coco", partial(AnnotatedSource, coco.read), r"\.json$", coco.search),
    Format("voc", partial(AnnotatedSource, voc.read), r"\.xml$|/imagesets/.*\.txt$", voc.search),
    Format("csv", partial(AnnotatedSource, csv_labels.read), r"\.[ct]sv$", csv_labels.search),
)
FORMAT_NAMES = tuple(each.name for each in FORMATS)


def format_of(request: Request) -> Format:
    """Returns the format that was asked for, or else that of the first path.

    What is not recognised, or not there, counts as records, whose reader says what is wrong.
    """
    if request.format:
        return FORMATS[FORMAT_NAMES.index(request.format)]
    return next(_matches(request), _RECORDS)


def is_records(path: Paths, format: str | None = None) -> bool:
    """Tells whether a path is read as TFRecord or ArrayRecord files with TFOD's keys."""
    return format_of(Request(path, format)).open is records.open_records


def _matches(request: Request) -> Iterator[Format]:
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
