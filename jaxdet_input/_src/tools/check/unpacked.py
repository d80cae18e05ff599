"""Gives compressed files the look of random access, which is fast as long as reads go forward."""

import dataclasses
import threading
from typing import Any

from jaxdet_input._src.core.errors import DataError, FileAccessError, changed
from jaxdet_input._src.io.files import File
from jaxdet_input._src.io.threads import map_ahead, usable_cores
from jaxdet_input._src.sources.compressed.files import Cursor, PackedFile
from jaxdet_input._src.sources.compressed.source import CompressedSource
from jaxdet_input._src.sources.formats.records.source import RecordSource
from jaxdet_input._src.sources.formats.records.tf_example import TfodParser
from jaxdet_input._src.sources.sharded import ShardedSource


@dataclasses.dataclass(frozen=True, eq=False)
class _Shard:
    file: PackedFile
    length: int
    digest: bytes
    threads: threading.local  # Each has one cursor, for all shards.

    @property
    def path(self) -> File:
        return self.file.path

    def __len__(self) -> int:
        return self.length

    def locate(self, index: int) -> str:
        return self.file.locate(index)

    def read(self, index: int) -> Any:
        own = self.threads
        if getattr(own, "shard", None) is not self:
            own.shard, own.cursor = self, Cursor(self.file)
        if (record := own.cursor.read(index)) is None:
            raise changed(self.path)
        return record[2]()


def counted(source: CompressedSource, errors: list[str]) -> ShardedSource:
    """Reads the files once, to count the records before any damage, which goes into `errors`."""
    threads = threading.local()

    def count(file: PackedFile) -> tuple[_Shard, list[str]]:
        length, damage = 0, []
        try:
            for _ in file.records():
                length += 1
        except FileAccessError:
            raise
        except DataError as error:
            damage.append(str(error))
        return _Shard(file, length, source.fingerprint.encode(), threads), damage

    found = list(map_ahead(count, source._files, usable_cores()))
    errors += [error for _, damage in found for error in damage]
    cls = RecordSource if isinstance(source._parser, TfodParser) else ShardedSource
    whole = cls([shard for shard, _ in found], source.label_map, source._parser)
    whole.decisions = source.decisions
    return whole
