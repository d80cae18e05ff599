"""A sequential source over compressed TFRecord files. Importing it imports Grain."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import grain
import numpy as np
import numpy.typing as npt

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.fields import OPTIONAL_FIELDS
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.describe.description import Stage
from jaxdet_input._src.io.files import File, Stamp, for_each, read_range, stamp_of, stamped
from jaxdet_input._src.sampling.hashing import derive, root_key
from jaxdet_input._src.sampling.permutation import permute
from jaxdet_input._src.sources.formats.records.compressed import (
    CompressedError,
    Cursor,
    compression_of,
    stream,
)
from jaxdet_input._src.sources.formats.records.interleave import InterleavedFiles, file_and_record
from jaxdet_input._src.sources.formats.records.reader import report_empty
from jaxdet_input._src.sources.formats.records.source import Parser
from jaxdet_input._src.sources.formats.records.tf_example import TfodParser
from jaxdet_input._src.sources.formats.records.tfrecord import parse_length
from jaxdet_input._src.sources.sequential import Record, SequentialSource
from jaxdet_input._src.sources.unread_formats import refuse_unread_format

_OPEN_FILES = 16  # When shuffling. Saved states depend on it.


class CompressedSource(SequentialSource):
    """The examples of some files, one file after the other. Plain files may be among them.

    Args:
        cause: Says why there is no random access.
    """

    _default_buffer_size = 2048  # As in TFOD.

    def __init__(self, files: Sequence[File], parser: TfodParser, cause: str) -> None:
        super().__init__()
        self.label_map, self._parser, self._cause = parser.label_map, parser, cause
        self.decisions: list[str] = []
        found = for_each(_opened, files)
        report_empty(files, [file for file, _, digest in found if not digest])
        self._files = [(file, stamp) for file, stamp, digest in found if digest]
        self.fingerprint = hashlib.sha256(b"".join(each[2] for each in found)).hexdigest()[:16]
        self._ids: dict[int, list[str]] = {}

    def __iter__(self) -> grain.DatasetIterator[Example]:
        parser = self._with_fields(OPTIONAL_FIELDS)
        return iter(self._records(None, 0).map(lambda record: parser.parse(*record)))

    def __repr__(self) -> str:
        return f"CompressedSource(num_files={len(self._files)}, fingerprint={self.fingerprint!r})"

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> NoReturn:
        raise CompressedError(self._cause)

    def __getitem__(self, index: Any) -> NoReturn:
        raise CompressedError(self._cause)

    def source_ids(self, indices: npt.ArrayLike) -> list[str]:
        """Returns the image ids of `batch.record_index` as a flat list, with `""` for padding.

        The first call that needs a file reads all of it.
        """
        places = (file_and_record(index, len(self._files)) for index in np.ravel(indices).tolist())
        return ["" if within < 0 else self._ids_in(number)[within] for number, within in places]

    def _records(self, seed: int | None, epoch: int) -> grain.IterDataset[Record]:
        order = np.arange(len(self._files))
        if seed is None:
            return InterleavedFiles(self._files, order.tolist(), 1)
        keys = derive(root_key(seed, "files"), np.full(len(order), epoch))
        return InterleavedFiles(self._files, permute(order, len(order), keys).tolist(), _OPEN_FILES)

    def _with_fields(self, fields: Collection[str]) -> "_Parser":
        return _Parser([file for file, _ in self._files], self.label_map, self._parser, fields)

    def _stages(self) -> list[Stage]:
        return [Stage("source", {"type": type(self).__name__, "files": len(self._files)})]

    def _example(self, index: int) -> Example:
        """Reads one record, by unpacking its file that far."""
        number, within = file_and_record(index, len(self._files))
        record = Cursor(*self._files[number]).read(within)
        assert record
        return self._with_fields(OPTIONAL_FIELDS).parse(index, record[2])

    def _ids_in(self, number: int) -> list[str]:
        if number not in self._ids:
            file, stamp = self._files[number]
            records = stream(file, stamp=stamp)
            self._ids[number] = [_id_of(read, self._parser) for _, _, read in records]
        return self._ids[number]


@dataclasses.dataclass(frozen=True)
class _Parser:
    files: Sequence[File]
    label_map: LabelMap | None
    parser: Parser
    fields: Collection[str]

    def parse(self, index: int, content: Callable[[], bytes]) -> Example:
        try:
            return self.parser.example(content(), self.fields)
        except DataError as error:
            raise DataError(f"{self.locate(index)}: {error}") from None

    def locate(self, index: int) -> str:
        number, within = file_and_record(index, len(self.files))
        return f"{self.files[number]}, record {within}"

    def _content_key(self) -> Any:
        return self.parser.exif


def _opened(file: File) -> tuple[File, Stamp, bytes]:
    """Returns a file, its stamp, and a hash of its content, which is empty if it has no record.

    The hash is of the first record, and of the checksum with which the file ends.
    """
    size, *_ = stamp = stamp_of(file := stamped(file))
    start = read_range(file, 0, 16)
    if start and parse_length(start) is None:
        refuse_unread_format(str(file))
        if not compression_of(start):
            raise DataError(
                f"{file} is no TFRecord file, so it cannot be read with compressed ones."
            )
    if (first := Cursor(file, stamp).read(0)) is None:
        return file, stamp, b""
    digest = hashlib.sha256(
        read_range(file, size - (8 if compression_of(start) == "gzip" else 4), size)
    )
    with contextlib.suppress(DataError):  # It is named or skipped when its turn comes.
        digest.update(first[2]())
    return file, stamp, digest.digest()


def _id_of(read: Callable[[], bytes], parser: Parser) -> str:
    try:
        return parser.source_id(read())
    except DataError:  # Its row was skipped.
        return ""
