"""A source over shards that give records, and a parser that makes examples of those."""

import bisect
import functools
import hashlib
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol, SupportsIndex, TypeVar

from jaxdet_input._src.core.errors import DataError, FileAccessError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.io.files import File
from jaxdet_input._src.io.images import Exif
from jaxdet_input._src.io.remote import RemotePath
from jaxdet_input._src.sources.base import FileSource

T = TypeVar("T")


class Shard(Protocol):
    """Random access to the records of one file."""

    @property
    def path(self) -> File: ...

    @property
    def digest(self) -> bytes:
        """Identifies the content, as far as that is known without reading the records."""

    def __len__(self) -> int: ...

    def locate(self, index: int) -> str: ...

    def read(self, index: int) -> Any: ...


class Parser(Protocol):
    """Parses the records of one layout of keys, such as TFOD's or TFDS's."""

    @property
    def exif(self) -> Exif: ...

    @property
    def class_table(self) -> list[int] | None: ...

    def source_id(self, record: Any) -> str: ...

    def example(self, record: Any, fields: Collection[str]) -> Example: ...


class ShardedSource(FileSource):
    """Reads a record when its example is asked for.

    Args:
        ranges: The records to take of each shard, if not all.
    """

    def __init__(
        self,
        shards: Sequence[Shard],
        label_map: LabelMap | None,
        parser: Parser,
        ranges: Sequence[range] = (),
    ) -> None:
        super().__init__(label_map)
        self._shards, self._parser, self._ranges = tuple(shards), parser, tuple(ranges)
        self._starts = [0, *itertools.accumulate(map(len, ranges or shards))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: SupportsIndex) -> Example:
        return self._parse(index, lambda record: self._parser.example(record, self._fields))

    @property
    def is_remote(self) -> bool:
        return any(isinstance(shard.path, RemotePath) for shard in self._shards)

    def locate(self, index: SupportsIndex) -> str:
        shard, within = self._find(index)
        return shard.locate(within)

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(b"".join(shard.digest for shard in self._shards))
        digest.update("".join(map(str, self._ranges)).encode())
        digest.update(self._sample_digest())
        return digest.hexdigest()[:16]

    def _sample_digest(self) -> bytes:
        """Identifies, by a sample of the records, what the shards' digests do not."""
        return b""

    def _class_table(self) -> list[int] | None:
        return self._parser.class_table

    def _content_key(self) -> Any:
        return self._parser.exif

    def _source_id(self, index: int) -> str:
        return self._parse(index, self._parser.source_id)

    def _find(self, index: SupportsIndex) -> tuple[Shard, int]:
        index = self._in_range(index)
        shard = bisect.bisect_right(self._starts, index) - 1
        first = self._ranges[shard].start if self._ranges else 0
        return self._shards[shard], first + index - self._starts[shard]

    def _parse(self, index: SupportsIndex, parse: Callable[[Any], T]) -> T:
        shard, within = self._find(index)
        try:
            return parse(shard.read(within))
        except FileAccessError:
            raise
        except DataError as error:
            raise DataError(f"{shard.locate(within)}: {error}") from None
