"""The one list of formats: how to recognise each, and how to open it."""

import contextlib
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.sources.annotated import AnnotatedSource
from jaxdet_input._src.sources.base import FileSource
from jaxdet_input._src.sources.folders import Folders
from jaxdet_input._src.sources.formats import dota
from jaxdet_input._src.sources.formats.coco import reader as coco
from jaxdet_input._src.sources.formats.csv_labels import reader as csv
from jaxdet_input._src.sources.formats.open_images import files as open_images_files
from jaxdet_input._src.sources.formats.open_images.source import open_open_images
from jaxdet_input._src.sources.formats.records import reader as records
from jaxdet_input._src.sources.formats.rows import dataset, image_folder, parquet, tar
from jaxdet_input._src.sources.formats.tfds import reader as tfds
from jaxdet_input._src.sources.formats.voc import layout as voc_layout
from jaxdet_input._src.sources.formats.voc import reader as voc
from jaxdet_input._src.sources.formats.yolo import reader as yolo
from jaxdet_input._src.sources.formats.yolo.layout import has_labels
from jaxdet_input._src.sources.formats.yolo.names import data_yamls
from jaxdet_input._src.sources.paths import Paths, expand, is_record_name, locations, patterns_of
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
        options: Those of `_OPTIONS` that it takes.
        is_file: Tells by its content whether a file that `files` finds is one.
        count_images: Returns how many it annotates, for a format that may lie beside another.
    """

    name: str
    open: Callable[[Request], FileSource]
    files: str | None = None
    search: Callable[[Folders, str], object] | None = None
    guess: Callable[[Request, str], object] | None = None
    prefix: str | None = None
    options: tuple[str, ...] = ()
    is_file: Callable[[str], object] = bool
    count_images: Callable[[Request], int] | None = None


def _annotated(
    name: str,
    read: Callable[[Request], Annotations],
    files: str,
    search: Callable[[Folders, str], object],
    count: Callable[[Request], int] | None = None,
) -> Format:
    count = count or (lambda request: len(read(request).table))
    options = ("images", "box_format", *["yolo_rows"] * (name == "yolo"))
    opener = partial(AnnotatedSource, read)
    return Format(name, opener, files, search, options=options, count_images=count)


def _of_rows(name: str, open: Callable[[Request], FileSource], module: Any, option: str) -> Format:
    options = ("box_format", "parse", option)
    return Format(name, open, module.FILES, guess=module.search, options=options)


_RECORDS = Format("tfrecord", records.open_records, search=records.has_records, options=("frames",))
FORMATS = (
    Format(
        "tfds", tfds.open_tfds, f"/{tfds.INFO}$", tfds.is_prepared, tfds.has_prepared, tfds.PREFIX
    ),
    _RECORDS,
    _RECORDS._replace(name="array_record"),
    Format(
        "dota",
        partial(AnnotatedSource, dota.read),
        dota.FILES,
        guess=dota.guess,
        options=("images",),
        is_file=dota.is_dota,
    ),
    _annotated("yolo", yolo.read, yolo.FILES, data_yamls, yolo.count)._replace(guess=has_labels),
    # Before the others, whose searches would list its millions of images.
    Format(
        "open_images",
        open_open_images,
        r"\.csv$",
        open_images_files.search,
        options=("images",),
        is_file=open_images_files.has_boxes,
    ),
    _annotated("coco", coco.read, r"\.json$", coco.search)._replace(guess=coco.guess),
    _annotated("voc", voc.read, r"\.xml$|/imagesets/.*\.txt$", voc_layout.search, voc.count),
    _annotated("csv", csv.read, r"\.[ct]sv$", csv.search)._replace(guess=csv.guess),
    # Last, since the download that another format was unpacked from may lie beside it.
    _of_rows("parquet", parquet.open_parquet, parquet, "images"),
    _of_rows("imagefolder", image_folder.open_image_folder, image_folder, "images"),
    _of_rows("webdataset", tar.open_tar, tar, "yolo_rows"),
)
_DATASET = Format("datasets", dataset.open_dataset, options=("box_format", "parse", "images"))
# The arguments that not every format takes, with what they are for.
_OPTIONS = {
    "images": "annotations that name their image files",
    "box_format": "boxes whose four numbers have no names",
    "yolo_rows": "YOLO labels",
    "parse": "Parquet files, datasets.Dataset, metadata.jsonl and tar shards",
    "frames": "records that are tf.SequenceExamples",
}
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
    for option, purpose in _OPTIONS.items():
        if getattr(request, option) is not None and option not in format.options:
            if format is _RECORDS:
                expand(request.path)  # Raises for a mistyped path, which counts as records.
            raise ConfigError(
                f"{option} is for {purpose}, but the format is {format.name!r}: leave out "
                f"`{option}`."
            )
    if request.parse and (request.box_format or request.yolo_rows):
        raise ConfigError("parse makes the boxes itself: leave out `box_format` and `yolo_rows`.")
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
    source.decisions = [*dict.fromkeys(request.report.decisions)]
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
    if dataset.is_dataset(request.path):
        yield _DATASET
        return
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
        named = (each for each in named if each.is_file(path))
        yield from (each for each in named if not records.starts_like_records(path))
