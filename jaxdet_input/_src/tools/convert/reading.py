"""Reads any source in order, compressed TFRecords included."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from jaxdet_input._src.core.errors import DataError, FileAccessError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.fields import OPTIONAL_FIELDS
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.io.files import File, for_each, read_range, stamp_of
from jaxdet_input._src.io.images import Exif
from jaxdet_input._src.io.label_map_file import as_label_map
from jaxdet_input._src.sources.annotated import AnnotatedSource
from jaxdet_input._src.sources.base import FileSource
from jaxdet_input._src.sources.formats.records import compressed, tfrecord
from jaxdet_input._src.sources.formats.records.reader import container_of, label_map_for
from jaxdet_input._src.sources.formats.records.source import Parser, RecordSource
from jaxdet_input._src.sources.formats.records.tf_example import TfodParser
from jaxdet_input._src.sources.open import open_source
from jaxdet_input._src.sources.paths import expand
from jaxdet_input._src.sources.registry import is_records
from jaxdet_input._src.sources.request import Request

Advance = Callable[[int], object]


@dataclasses.dataclass(frozen=True)
class PendingRecord:
    """A record that is yet to be read, on any thread."""

    place: str
    read: Callable[[], tuple[Example, bytes | None]]  # Gives the example, and its `tf.Example`.
    held_bytes: int = 0  # How many bytes of it are in memory already.
    image_file: str = ""  # Its image's path, if the image is a file of its own.


@dataclasses.dataclass(frozen=True)
class Input:
    """The data to convert."""

    label_map: LabelMap | None
    records: Callable[[Advance], Iterator[PendingRecord]]  # Reports its progress towards `total`.
    total: int  # The number of records, or with `is_streamed` of bytes.
    files: Sequence[File] = ()  # The files that hold `tf.Example`s.
    has_tfod_keys: bool = False
    is_streamed: bool = False


def open_input(paths: list[str], options: dict[str, Any], skips: bool) -> Input:
    """Opens the data. `options` are keyword arguments of `open_source`.

    If bad records are skipped, a damaged TFRecord file gives those before the damage.
    """
    label_map = options.get("label_map")
    names = None if label_map is None else as_label_map(label_map)
    options = {**options, "label_map": names}
    try:
        source = open_source(paths, **options) if not _is_compressed(paths, options) else None
    except tfrecord.FramingError as error:
        if not skips:
            raise DataError(
                f"{error} To keep the records before it, pass --on-error skip."
            ) from None
        source = None
    if source is None:
        request = Request(paths, label_map=names, split=options.get("split"))
        files = expand(paths, request.split, request.report)
        request.report.issue_warnings()
        return _streamed(files, label_map_for(files, request), options.get("exif", "auto"))
    found = Input(source.label_map, functools.partial(_records_of, source), len(source))
    if not isinstance(source, RecordSource):
        return found
    files = [shard.path for shard in source._shards]
    has_tfod_keys = isinstance(source._parser, TfodParser)
    return dataclasses.replace(found, files=files, has_tfod_keys=has_tfod_keys)


def _is_compressed(paths: list[str], options: dict[str, Any]) -> bool:
    """Tells whether the input holds compressed records, with options that suit records."""
    if {"images", "box_format", "yolo_rows"} & options.keys():
        return False
    if not is_records(paths, options.get("format")):
        return False
    try:
        for_each(container_of, expand(paths, options.get("split")))
    except DataError as error:  # `open_source` reports any other.
        return isinstance(error, compressed.CompressedError)
    return False


def _records_of(source: FileSource, advance: Advance) -> Iterator[PendingRecord]:
    for index in range(len(source)):
        file = source._image_file(index) if isinstance(source, AnnotatedSource) else ""
        read = functools.partial(_read, source, index)
        yield PendingRecord(source.locate(index), read, image_file=file)
        advance(1)


def _read(source: FileSource, index: int) -> tuple[Example, bytes | None]:
    if not isinstance(source, RecordSource):
        return source[index], None
    shard, within = source._find(index)
    return _parsed(lambda: bytes(shard.read(within)), source._parser)


def _parsed(read: Callable[[], bytes], parser: Parser) -> tuple[Example, bytes]:
    record = read()
    return parser.example(record, OPTIONAL_FIELDS), record


def _streamed(files: Sequence[File], names: LabelMap | None, exif: Exif) -> Input:
    sizes, parser = [stamp_of(file)[0] for file in files], TfodParser(names, exif)

    def compressed_records(file: File, size: int, advance: Advance) -> Iterator[PendingRecord]:
        try:
            for place, length, read in compressed.stream(file, advance):
                yield PendingRecord(place, functools.partial(_parsed, read, parser), length)
        except FileAccessError:
            raise
        except DataError as error:
            yield _lost_rest(file, size, error)

    def plain_records(file: File, size: int) -> Iterator[PendingRecord]:
        try:
            source, rest = open_source(str(file), label_map=names, exif=exif), []
        except tfrecord.FramingError as error:
            source = RecordSource([tfrecord.undamaged_prefix(file)], names, parser)
            rest = [_lost_rest(file, size, error)]
        yield from _records_of(source, lambda _: None)
        yield from rest

    def records(advance: Advance) -> Iterator[PendingRecord]:
        for file, size in zip(files, sizes, strict=True):
            if compressed.compression_of(read_range(file, 0, 16)):
                yield from compressed_records(file, size, advance)
            elif size:
                yield from plain_records(file, size)
                advance(size)

    return Input(names, records, sum(sizes), files, has_tfod_keys=True, is_streamed=True)


def _lost_rest(file: File, size: int, error: DataError) -> PendingRecord:
    """Returns one bad record that stands for all of a file from its damage on."""

    def read() -> NoReturn:
        raise DataError(
            f"{error} Nothing from there on in this file of {size:,} bytes can be read."
        )

    return PendingRecord(str(file), read)
