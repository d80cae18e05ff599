"""Gives compressed files the look of random access, which is fast as long as reads go forward."""

import dataclasses
import threading
from typing import Any

from jaxdet_input._src.core.errors import DataError, FileAccessError, changed
from jaxdet_input._src.io.files import File, Stamp
from jaxdet_input._src.io.threads import map_ahead, usable_cores
from jaxdet_input._src.sources.formats.records.compressed import Cursor, stream
from jaxdet_input._src.sources.formats.records.compressed_source import CompressedSource
from jaxdet_input._src.sources.formats.records.source import RecordSource


@dataclasses.dataclass(frozen=True, eq=False)
class _Shard:
    path: File
    stamp: Stamp
    length: int
    digest: bytes
    threads: threading.local  # Each has one cursor, for all shards.

    def __len__(self) -> int:
        return self.length

    def locate(self, index: int) -> str:
        return f"{self.path}, record {index}"

    def read(self, index: int) -> bytes:
        own = self.threads
        if getattr(own, "shard", None) is not self:
            own.shard, own.cursor = self, Cursor(self.path, self.stamp)
        if (record := own.cursor.read(index)) is None:
            raise changed(self.path)
        return record[2]()


def counted(source: CompressedSource, errors: list[str]) -> RecordSource:
    """Reads the files once, to count the records before any damage, which goes into `errors`."""
    threads = threading.local()

    def count(file: tuple[File, Stamp]) -> tuple[Any, list[str]]:
        length, damage = 0, []
        try:
            for _ in stream(file[0], stamp=file[1]):
                length += 1
        except FileAccessError:
            raise
        except DataError as error:
            damage.append(str(error))
        return _Shard(*file, length, source.fingerprint.encode(), threads), damage

    found = list(map_ahead(count, source._files, usable_cores()))
    errors += [error for _, damage in found for error in damage]
    return RecordSource([shard for shard, _ in found], source.label_map, source._parser)
