"""Reads any source in order, compressed TFRecords included."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from jaxdet_input._src.core.errors import DamagedFileError, DataError, FileAccessError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.fields import OPTIONAL_FIELDS
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.io.files import File, for_each, read_range, stamp_of
from jaxdet_input._src.io.images import JPEG_START, Exif
from jaxdet_input._src.io.label_map_file import as_label_map
from jaxdet_input._src.io.lazy import ImagePart
from jaxdet_input._src.io.progress import Advance
from jaxdet_input._src.sources.compressed.files import CompressedError
from jaxdet_input._src.sources.compressed.source import CompressedSource
from jaxdet_input._src.sources.derived.source import parts_of
from jaxdet_input._src.sources.formats.records import compressed, tfrecord
from jaxdet_input._src.sources.formats.records.frames import with_every_frame
from jaxdet_input._src.sources.formats.records.reader import container_of, label_map_for
from jaxdet_input._src.sources.formats.records.source import RecordSource
from jaxdet_input._src.sources.formats.records.tf_example import TfodParser
from jaxdet_input._src.sources.open import open_for_one_pass, open_source
from jaxdet_input._src.sources.paths import expand
from jaxdet_input._src.sources.protocol import SourceAdapter
from jaxdet_input._src.sources.registry import is_records
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.sequential import SequentialSource
from jaxdet_input._src.sources.sharded import Parser
from jaxdet_input._src.sources.tiles.grid import Tiling
from jaxdet_input._src.sources.tiles.layers import decoded
from jaxdet_input._src.sources.tiles.source import tile, tiled_parts, undecoded
from jaxdet_input._src.sources.writer.pixels import encode_array, encode_jpeg
from jaxdet_input._src.streams.stream import iterate_pass

SKIP_ADVICE = "pass --on-error skip, or in Python on_error='skip'."


@dataclasses.dataclass(frozen=True)
class PendingRecord:
    """A record that is yet to be read, on any thread."""

    place: str
    read: Callable[[], tuple[Example, bytes | None]]  # Gives the example, and its `tf.Example`.
    held_bytes: int = 0  # How many bytes of it are in memory already.
    image_file: Callable[[], str] = lambda: ""  # Gives its image's path or name, if it has one.


@dataclasses.dataclass(frozen=True)
class Input:
    """The data to convert."""

    label_map: LabelMap | None
    records: Callable[[Advance], Iterator[PendingRecord]]  # Reports its progress towards `total`.
    total: int | None  # The number of records if it is known, or with `is_streamed` of bytes.
    files: Sequence[File] = ()  # The files that hold `tf.Example`s.
    has_tfod_keys: bool = False
    is_streamed: bool = False
    is_drawn: bool = False  # Whether what is read is one draw of examples that vary.


def open_input(paths: list[str], options: dict[str, Any], skips: bool) -> Input:
    """Opens the data. `options` are keyword arguments of `open_source`.

    If bad records are skipped, a damaged file gives those before the damage.
    """
    label_map = options.get("label_map")
    names = None if label_map is None else as_label_map(label_map)
    options, damage = {**options, "label_map": names}, list[str]()
    try:
        source = open_for_one_pass(damage if skips else None, paths, **options)
    except DamagedFileError as error:
        if not is_records(paths, options.get("format")):
            raise
        if not skips:
            raise DataError(f"{error} To keep the records before it, {SKIP_ADVICE}") from None
    except DataError as error:
        if damage:  # It follows from that.
            raise DataError(damage[0]) from error
        if not _is_compressed(paths, options):  # Then a first record is damaged.
            raise
    else:
        if not isinstance(source, CompressedSource) or not isinstance(source._parser, TfodParser):
            return input_of(source, damage)
    request = Request(paths, label_map=names, split=options.get("split"))
    files = expand(paths, request.split, request.report)
    return _streamed(files, label_map_for(files, request), options.get("exif", "auto"))


def input_of(source: Any, damage: Sequence[str] = ()) -> Input:
    """Returns the records of any source, and then a bad one for each damaged file."""
    adapter = SourceAdapter(source)

    def records(advance: Advance) -> Iterator[PendingRecord]:
        each = _tiles_of if tiled_parts(adapter) else _records_of
        yield from (_in_sequence if adapter.is_sequential else each)(source, advance)
        yield from (_lost_rest("", cause) for cause in damage)

    if adapter.is_sequential:
        return Input(adapter.label_map, records, None)
    has_tfod_keys = isinstance(source, RecordSource) and isinstance(source._parser, TfodParser)
    is_drawn = not has_tfod_keys and adapter.is_random()
    return Input(
        adapter.label_map,
        records,
        len(source),
        _record_files(adapter),
        has_tfod_keys,
        is_drawn=is_drawn,
    )


def tiled_input(paths: list[str], options: dict[str, Any], skips: bool, tiling: Tiling) -> Input:
    """Opens the data as `open_input` does, and cuts it into tiles."""
    damage: list[str] = []
    source = with_every_frame(open_for_one_pass(damage if skips else None, paths, **options))
    return input_of(tile(source, **vars(tiling)), damage)


def _record_files(source: SourceAdapter) -> list[File]:
    sources = [part.source.source for part in parts_of(source)]
    files = [s.path for each in sources if isinstance(each, RecordSource) for s in each._shards]
    return files + [file for each in tiled_parts(source) for file in _record_files(each._images)]


def _is_compressed(paths: list[str], options: dict[str, Any]) -> bool:
    """Tells whether the input holds compressed records."""
    if not is_records(paths, options.get("format")):
        return False
    try:
        for_each(container_of, expand(paths, options.get("split")))
    except DataError as error:  # `open_source` reports any other.
        return isinstance(error, CompressedError)
    return False


def _records_of(source: Any, advance: Advance) -> Iterator[PendingRecord]:
    adapter = SourceAdapter(source)
    for index in range(len(source)):
        yield PendingRecord(
            adapter.locate(index),
            functools.partial(_read, adapter, index),
            image_file=functools.partial(adapter.image_file, index),
        )
        advance(1)


def _tiles_of(source: Any, advance: Advance) -> Iterator[PendingRecord]:
    """Cuts tiles on this thread and in order, so that each image is decoded once and held alone."""
    adapter = undecoded(SourceAdapter(source))
    for index in range(len(source)):
        name = functools.partial(adapter.image_file, index)
        yield PendingRecord(adapter.locate(index), _cut(adapter, index), image_file=name)
        advance(1)


def _cut(source: SourceAdapter, index: int) -> Callable[[], tuple[Example, None]]:
    """Decodes a tile now, and returns a function that encodes it, or raises its error."""
    try:
        example = source[index]
        if not isinstance(example.image, ImagePart):
            return lambda: (example, None)
        encode = encode_jpeg if example.image.whole.startswith(JPEG_START) else encode_array
        return functools.partial(_encoded, decoded(example), encode)
    except DataError as error:
        return functools.partial(_raise, type(error)(*error.args))


def _encoded(tile: Example, encode: Callable[[Any], bytes]) -> tuple[Example, None]:
    return dataclasses.replace(tile, image=encode(tile.image)), None


def _raise(error: DataError) -> NoReturn:
    raise error


def _read(source: SourceAdapter, index: int) -> tuple[Example, bytes | None]:
    if not isinstance(records := source.source, RecordSource):
        return source[index], None
    shard, within = records._find(index)
    return _parsed(lambda: bytes(shard.read(within)), records._parser)


def _in_sequence(source: SequentialSource, advance: Advance) -> Iterator[PendingRecord]:
    parser = source._with_fields(OPTIONAL_FIELDS)

    def read(index: int, content: Any) -> tuple[Example, None]:
        return parser.parse(index, content), None

    with contextlib.closing(iterate_pass(source._records(None, 0), 0)) as records:
        for index, content in records:
            yield PendingRecord(parser.locate(index), functools.partial(read, index, content))
            advance(1)


def _parsed(read: Callable[[], bytes], parser: Parser) -> tuple[Example, bytes]:
    record = read()
    if isinstance(parser, TfodParser):  # Any frame stands for a sequence, which is copied whole.
        return parser.example(record, OPTIONAL_FIELDS, lambda: 0), record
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
            yield _lost_rest(str(file), error, size)

    def plain_records(file: File, size: int) -> Iterator[PendingRecord]:
        try:
            source, rest = open_source(str(file), label_map=names, exif=exif), []
        except DamagedFileError as error:
            source = RecordSource([tfrecord.undamaged_prefix(file)], names, parser)
            rest = [_lost_rest(str(file), error, size)]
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


def _lost_rest(place: str, cause: object, size: int | None = None) -> PendingRecord:
    """Returns one bad record that stands for all of a file from its damage on."""

    def read() -> NoReturn:
        file = "this file" if size is None else f"this file of {size:,} bytes"
        raise DataError(f"{cause} Nothing from there on in {file} can be read.")

    return PendingRecord(place, read)
