"""A source over the shards of any container of rows.

Rows are parsed when they are read, so that memory does not grow with their objects.
"""

import bisect
import contextlib
import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from jaxdet_input._src.core.errors import DataError, FileAccessError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.io.files import for_each
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.io.remote import SCHEME, RemotePath
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.formats.rows import columns
from jaxdet_input._src.sources.formats.rows.classes import classes_of
from jaxdet_input._src.sources.formats.rows.columns import Layout, Row
from jaxdet_input._src.sources.formats.rows.evidence import parser_for
from jaxdet_input._src.sources.formats.rows.parser import RowParser, UserParser
from jaxdet_input._src.sources.formats.rows.usage import Usage, joined
from jaxdet_input._src.sources.image_files import UnlistedFiles, UnlistedImages
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.sharded import Shard, ShardedSource

SAMPLE_ROWS = 128  # Saved states depend on it.
FURTHER_ROWS = 4096


class Container(NamedTuple):
    """What a container knows of its rows. Its functions are called only if need be.

    Attributes:
        where: Names it in messages.
        usages: Returns those of its files.
        other_usages: Returns those of the files of its other splits.
        names: Returns the names that a card or a list gives the classes of a layout, if any.
        applies_exif: Whether its own library applies an image's EXIF rotation.
        has_hidden_splits: Whether it is known to be one split of several that are out of reach.
    """

    where: str
    usages: Callable[[], Iterable[Usage]]
    other_usages: Callable[[], Iterable[Usage]]
    names: Callable[[Layout | None], Sequence[str]]
    applies_exif: bool
    has_hidden_splits: bool = False


def choose_parser(
    container: Container, sample: Sequence[Row], further: Iterable[Row], request: Request
) -> RowParser | UserParser:
    """Returns the parser for a container's rows, or raises if they hold no boxes.

    Args:
        further: More rows, which are looked at if the sample has few objects.
    """
    if request.parse:
        return UserParser(request.parse, request.label_map, request.exif)
    where, usage = container.where, joined(container.usages())
    others = functools.cache(lambda: [*container.other_usages()])
    whole = functools.cache(lambda: joined([usage, *others()]))
    if not usage.layout and not usage.numbers:  # A split for testing may have no objects.
        if not whole().layout and not whole().numbers:
            raise DataError(usage.complaint or f"There are no records in {where}.")
        request.report.warnings.append(f"No row of {where} has an object.")
        usage = whole()
    declared = usage.declared or container.names(usage.layout)
    classes = classes_of(usage, whole, declared, request, where)
    if classes.is_gathered and not others():
        report = request.report
        (report.warnings if container.has_hidden_splits else report.decisions).append(
            f"The classes are those that {where} has, so another split may get other labels. Pass "
            "label_map=, or open all the splits with split=."
        )
    return parser_for(
        sample, further, usage.layout, classes, container.applies_exif, request, where
    )


def sample_digest(sample: Iterable[Row], parser: RowParser | UserParser) -> bytes:
    """Identifies some rows' images and objects as they are parsed, without the label map."""
    digest = hashlib.sha256()
    for row in sample:
        with contextlib.suppress(DataError):
            example = parser.example(row, ())
            classes = example.labels.tolist()
            if isinstance(parser, RowParser):
                classes = [parser.stored_classes[each] for each in parser.table_of(row)[0].classes]
            image = example.image
            digest.update(image if isinstance(image, bytes) else np.asarray(image).tobytes())
            digest.update(np.nan_to_num(example.boxes).astype("<f4").tobytes())
            digest.update(ascii((example.source_id, classes)).encode())
    return digest.digest()


def open_rows(
    shards: Sequence[Shard], container: Container, request: Request, version: str = ""
) -> "RowSource":
    """Reads a sample of the rows, and returns the source. `version` is as for `RowSource`."""
    ends = [*itertools.accumulate(map(len, shards))]
    files = UnlistedFiles(ends[-1])

    def read(index: int) -> Row | None:
        """Returns a row, with its image if that can be read. A bad one fails in its turn."""
        number, row = bisect.bisect_right(ends, index), None
        try:
            row = shards[number].read(index - ends[number] + len(shards[number]))
            return _with_image(row, files, index)
        except FileAccessError:
            raise
        except DataError:
            return row

    is_remote = any(isinstance(shard.path, RemotePath) for shard in shards)

    def rows(indices: list[int]) -> Iterator[Row]:
        for start in range(0, len(indices), SAMPLE_ROWS):
            yield from filter(
                None, for_each(read, indices[start:][:SAMPLE_ROWS], at_once=is_remote)
            )

    sampled = [*spread(ends[-1], SAMPLE_ROWS)]
    further = sorted({*spread(ends[-1], FURTHER_ROWS)} - {*sampled})
    parser = choose_parser(container, sample := [*rows(sampled)], rows(further), request)
    return RowSource(shards, parser, sample_digest(sample, parser), version)


class RowSource(UnlistedImages, ShardedSource):
    """The examples of shards whose records are rows.

    Args:
        digest: That of a sample of the rows.
        version: Changes with the rows, where the shards' digests do not.
    """

    _parser: RowParser | UserParser

    def __init__(
        self, shards: Sequence[Shard], parser: RowParser | UserParser, digest: bytes, version: str
    ) -> None:
        super().__init__(shards, parser.label_map, parser)
        self._digest, self._version = digest, version

    def __getitem__(self, index: SupportsIndex) -> Example:
        record = self._in_range(index)

        def parse(row: Row) -> Example:
            return self._parser.example(_with_image(row, self._files, record), self._fields)

        example = self._parse(record, parse)
        return example if example.source_id else dataclasses.replace(example, source_id=str(record))

    def _sample_digest(self) -> bytes:
        return self._digest

    def _cache_key(self) -> Any:
        return self._parser.exif, self._parser.class_table, self._version

    def _source_id(self, index: int) -> str:
        if isinstance(self._parser, UserParser):
            return self[index].source_id
        return super()._source_id(index) or str(self._in_range(index))

    def _labels(self, index: int) -> np.ndarray:
        if isinstance(self._parser, UserParser):
            return super()._labels(index)
        table, examples = self._parse(index, self._parser.table_of)
        return examples.labels(np.arange(len(table.classes)))

    def _image_file(self, index: int) -> str:
        with contextlib.suppress(DataError):  # A `parse` may have its image from anywhere.
            return self._parse(index, columns.image_of)[1]
        return ""

    def _declared_size(self, index: int) -> Size | None:
        if isinstance(self._parser, UserParser):
            return None
        return self._parse(index, self._parser.table_of)[0].declared_size(0)

    def _written_box(self, index: int, number: int) -> tuple[str, bool]:
        if isinstance(self._parser, UserParser):
            return super()._written_box(index, number)
        return self._parse(index, self._parser.table_of)[1].written_box(number)


def _with_image(row: Row, files: UnlistedFiles, record: int) -> Row:
    """Reads the file of a row that only names its image."""
    if len(unread := [key for key in row if columns.is_unread(row[key])]) > 1:
        unread = [key for key in unread if key == columns.image_key(row)]
    for key in unread:
        if "://" in (path := row[key]["path"]) and not path.startswith(SCHEME):
            raise DataError(
                f"its image is at {path:.200}, but only local and gs:// files are read. Download "
                "or unpack the images."
            )
        row = row | {key: {"bytes": files.read(record, path), "path": path}}
    return row
