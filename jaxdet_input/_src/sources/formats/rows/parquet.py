"""Reads Parquet files, as the Hugging Face Hub has them, through copies with random access."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import msgspec

from jaxdet_input._src.core.errors import DamagedFileError, DataError, FileAccessError
from jaxdet_input._src.io.files import File, stamp_of
from jaxdet_input._src.io.indexes import Indexer
from jaxdet_input._src.io.progress import Advance
from jaxdet_input._src.sources.formats.records.reader import report_empty
from jaxdet_input._src.sources.formats.records.tfrecord import TFRecordShard
from jaxdet_input._src.sources.formats.rows import arrow, columns
from jaxdet_input._src.sources.formats.rows.columns import Row
from jaxdet_input._src.sources.formats.rows.files import files_below, find_files
from jaxdet_input._src.sources.formats.rows.parquet_copy import open_copies, opened_parquet
from jaxdet_input._src.sources.formats.rows.source import RowSource, open_rows
from jaxdet_input._src.sources.formats.rows.usage import usages_in
from jaxdet_input._src.sources.request import Request

FILES = r"\.parquet$"


def search(request: Request, root: str) -> list[str]:
    """Finds Parquet files, but not the lists that some tools write beside each tar shard."""
    found = files_below(request.folders, root, FILES)
    return [file for file in found if not request.folders.is_file(f"{file[:-8]}.tar")]


def open_parquet(request: Request) -> RowSource:
    """Opens the rows of the split's files, in their order."""
    files = find_files(request, search, "Parquet file")
    own, usages = files.opened(), []
    if not request.parse:  # A missing column shows before anything is copied.
        is_lenient = request.report.damage is not None  # Then copying reports the damage.
        usages = [*usages_in(_INDEXER, own, DamagedFileError if is_lenient else None)]
    copies = open_copies(own, request.report)
    report_empty([*copies], [file for file in copies if not len(copies[file])], request.report)
    shards = [_Copy(file, copies[file], files.image_folder(file)) for file in own if file in copies]
    container = files.container(lambda: usages, _INDEXER)
    return open_rows([shard for shard in shards if len(shard)], container, request)


@dataclasses.dataclass(frozen=True, eq=False)
class _Copy:
    original: File
    copy: TFRecordShard
    folder: str

    @property
    def path(self) -> File:
        return self.copy.path

    @property
    def digest(self) -> bytes:
        return self.copy.digest

    def __len__(self) -> int:
        return len(self.copy)

    def locate(self, index: int) -> str:
        return f"{self.original}, row {index}"

    def read(self, index: int) -> Row:
        try:
            record = self.copy.read(index)
        except DataError as error:  # The row is not at fault, so it must not be skipped.
            raise FileAccessError(
                f"{self.locate(index)}: its copy {self.path} is damaged, changed or gone. "
                "Delete that, and open the source again."
            ) from error
        return columns.with_image_path(msgspec.msgpack.decode(record), self.folder)


def _scan(path: File, advance: Advance) -> bytes:
    with opened_parquet(path) as file:
        schema = file.schema_arrow

        def batches(names: list[str]) -> Iterable[Any]:
            return file.iter_batches(4096, columns=names, use_threads=False)

        usage = arrow.usage_of(schema, arrow.features_in(schema), batches, str(path))
    advance(stamp_of(path)[0])
    return msgspec.msgpack.encode(usage)


_INDEXER = Indexer("Reading classes", "usage", b"JDUS", _scan)
