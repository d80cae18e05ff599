"""Finds the samples of a tar shard: the members whose names agree up to the first dot.

Version 1 of the index is a `TarIndex` as MessagePack.
"""

import array
import hashlib
import re
import tarfile
from collections.abc import Callable, Iterator
from typing import Any, Self, cast

import msgspec

from jaxdet_input._src.core.errors import DataError, FileAccessError
from jaxdet_input._src.core.limits import check_record_size
from jaxdet_input._src.core.messages import printable
from jaxdet_input._src.io.files import File, Stamp, forward_reader, read_range, stamp_of
from jaxdet_input._src.io.indexes import Indexer
from jaxdet_input._src.io.progress import Advance, unreported
from jaxdet_input._src.io.unpack import GZIP_START, unpacking_reader
from jaxdet_input._src.sources.formats.rows.usage import Usage
from jaxdet_input._src.sources.unread_formats import refuse_unread_format

ReadAt = Callable[[int, int], bytes]  # Takes a start and a length.

_KEY = re.compile(r"(?:\./)*((?:.*/)?[^./]+)\.([^/]*)")  # A hidden file has none.
_SKIPPED = re.compile(r"(\./)*(__[^/]*__|__MACOSX)(/|$)|(.*/)?(classes|README|LICENSE)\.(txt|md)$")
_ANNOTATIONS = ("json", "txt")
_BLOCK = 2**20
_REMEDY = "Copy the file again, or write it again and close the writer."


class TarIndex(msgspec.Struct):
    """The samples of one shard, in the order of their first members.

    Attributes:
        keys: The samples' keys, each followed by a zero byte.
        members: Four int64 for each member, by sample: the sample, the member's place in
            `extensions`, and where its data starts and stops in the unpacked file.
        digest: Of the members' names and sizes, and of the annotations.
        damage: What ended the scan before the end of the file, to follow the file's name.
        unread: The names of the symbolic links and sparse files.
    """

    is_compressed: bool
    keys: bytes = b""
    extensions: list[str] = []
    members: bytes = b""
    digest: bytes = b""
    usage: Usage = msgspec.field(default_factory=Usage)
    damage: str = ""
    unread: list[str] = []


def unpacked(path: File, advance: Advance = unreported, stamp: Stamp | None = None) -> ReadAt:
    """Returns a reader of a compressed shard, whose reads must not go back."""
    read, position = unpacking_reader(path, lambda start: True, advance, stamp), 0

    def read_at(start: int, length: int) -> bytes:
        nonlocal position
        if start < position:
            raise DataError("a header is corrupt.")
        while position < start and (skipped := read(min(start - position, _BLOCK))):
            position += len(skipped)
        position += len(content := read(length))
        return content

    return read_at


def _scan(path: File, advance: Advance) -> bytes:
    if read_range(path, 0, len(GZIP_START)) == GZIP_START:
        return msgspec.msgpack.encode(_index(path, unpacked(path, advance), True))
    size, reached = stamp_of(path)[0], 0

    def read_at(start: int, length: int) -> bytes:
        nonlocal reached
        advance(max(min(start, size) - reached, 0))
        reached = max(reached, min(start, size))
        return read(start, min(length, size - start)) if start < size else b""

    with forward_reader(path) as read:
        return msgspec.msgpack.encode(_index(path, read_at, False) if size else TarIndex(False))


def _index(path: File, read_at: ReadAt, is_compressed: bool) -> TarIndex:
    index, digest = TarIndex(is_compressed), hashlib.sha256()
    keys, samples = list[str](), list[dict[str, tuple[int, int]]]()
    latest, file = dict[str, int](), _File(read_at)  # By key, the last sample that has it.
    spans: dict[str, tuple[int, int]] = {}  # By name, for the hard links that follow.
    try:
        for member in _members(file):
            if is_plain := member.isreg() and not member.issparse():
                check_record_size(member.size)
                spans[member.name] = member.offset_data, member.offset_data + member.size
            if _SKIPPED.match(member.name) or not (parts := _KEY.fullmatch(member.name)):
                continue
            if not is_plain and not (member.islnk() and member.linkname in spans):
                index.unread.append(printable(member.name))
                continue
            key, extension = parts[1], printable(parts[2].lower())
            if key not in latest or extension in samples[latest[key]]:
                latest[key] = len(keys)
                keys.append(key)
                samples.append({})
            samples[latest[key]][extension] = spans[member.name if is_plain else member.linkname]
            digest.update(ascii((key, extension, member.linkname or member.size)).encode())
            if is_plain and extension.rpartition(".")[2] in _ANNOTATIONS:
                digest.update(content := file.read(member.size))
                index.usage.add({extension: content}.copy, printable(member.name))
    except FileAccessError:
        raise
    except DataError as error:
        if not keys:
            refuse_unread_format(str(path), by_name_too=False)
        del keys[-1:], samples[-1:]  # It may lack a member, or a part of one.
        index.damage = f", sample {len(keys)} (near byte {file.tell():,}): {error} {_REMEDY}"
    extensions = {name: None for sample in samples for name in sample}
    places = {name: place for place, name in enumerate(extensions)}
    members = array.array("q")
    for number, sample in enumerate(samples):
        for name, span in sample.items():
            members.extend((number, places[name], *span))
    index.keys = "".join(f"{key}\0" for key in keys).encode(errors="surrogateescape")
    index.extensions, index.members = [*extensions], members.tobytes()
    index.digest = digest.digest()
    return index


def _members(file: "_File") -> Iterator[tarfile.TarInfo]:
    """Yields all but the folders, and raises unless the archive ends as it should."""
    try:
        with tarfile.TarFile(
            fileobj=cast(Any, file), tarinfo=_StrictInfo, encoding="utf-8"
        ) as archive:
            while member := archive.next():
                cast(Any, archive).members.clear()
                if not member.isdir():
                    yield member
    except (tarfile.TarError, RecursionError) as error:
        raise DataError(f"the file is cut short or corrupt ({error}).") from None
    while rest := file.read(_BLOCK):
        if rest.strip(b"\0"):
            raise DataError("more data follows the mark for the archive's end.")


class _StrictInfo(tarfile.TarInfo):
    """`tarfile` takes a damaged header, or the end of a file that was cut, for a proper end."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.TarError(str(error)) from None


class _File:
    """As much of a file object as `tarfile` needs."""

    def __init__(self, read_at: ReadAt) -> None:
        self._read_at, self._position = read_at, 0

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> int:
        self._position = position
        return position

    def read(self, length: int) -> bytes:
        check_record_size(length)
        self._position += len(content := self._read_at(self._position, length))
        return content


INDEXER = Indexer("Indexing tar shards", "members", b"JDTX", _scan)
