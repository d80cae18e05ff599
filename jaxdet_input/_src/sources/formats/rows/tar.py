"""Reads tar shards as WebDataset writes them, by offset. No member is ever written to disk."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from jaxdet_input._src.core.errors import DataError, changed, listing, reading
from jaxdet_input._src.core.limits import check_record_size
from jaxdet_input._src.io.files import File, Stamp, read_stamped
from jaxdet_input._src.sources.compressed.files import PackedFile, Streamed
from jaxdet_input._src.sources.folders import is_image
from jaxdet_input._src.sources.formats.records.reader import report_empty
from jaxdet_input._src.sources.formats.rows import tar_index
from jaxdet_input._src.sources.formats.rows.columns import Row
from jaxdet_input._src.sources.formats.rows.files import files_below, find_files
from jaxdet_input._src.sources.formats.rows.source import (
    FURTHER_ROWS,
    SAMPLE_ROWS,
    Container,
    choose_parser,
    open_rows,
    sample_digest,
)
from jaxdet_input._src.sources.formats.rows.tar_index import INDEXER, ReadAt, TarIndex
from jaxdet_input._src.sources.formats.rows.usage import Usage
from jaxdet_input._src.sources.request import Request

FILES = r"\.(tar|tar\.gz|tgz)$"

_GAP_BYTES = 4096  # Members that lie no further apart are read together.


def search(request: Request, root: str) -> list[str]:
    return files_below(request.folders, root, FILES)


def open_tar(request: Request) -> Any:
    """Opens the samples of the split's shards, as a sequential source if any is compressed."""
    files = find_files(request, search, "tar shard")
    opened = _open_shards(files.opened())
    for shard in opened:
        if shard.damage:
            request.report.add_damage(f"{shard.path}{shard.damage}")
    empty = [shard.path for shard in opened if not len(shard)]
    report_empty([shard.path for shard in opened], empty, request.report)
    shards = [shard for shard in opened if len(shard)]
    request.report.warnings += _about_unread_members(opened, is_parsed=bool(request.parse))
    container = Container(
        files.where,
        lambda: [shard.usage for shard in shards],
        lambda: [shard.usage for shard in _open_shards(files.opened(others=True))],
        files.class_names,
        applies_exif=False,
    )
    if any(shard.is_compressed for shard in shards):
        return _in_sequence(shards, container, request)
    return open_rows(shards, container, request)


def _about_unread_members(shards: Sequence["_Shard"], is_parsed: bool) -> Iterator[str]:
    if links := [f"{shard.path}, {name}" for shard in shards for name in shard.unread]:
        yield f"Symbolic links and sparse files are not read: {listing(links, 3)}."
    extensions = {each for shard in shards for each in shard.extensions}
    seconds = sorted(e for e in extensions if is_image(e) and e.rpartition(".")[2] in extensions)
    if (seconds := [each for each in seconds if not each.endswith("png")]) and not is_parsed:
        yield (
            f"A sample is the members that agree up to the first dot, so second images such as "
            f"*.{seconds[0]} are not read. If those are samples, rename them, or else pass parse=."
        )


def _open_shards(files: Sequence[File]) -> list["_Shard"]:
    indexes = INDEXER.open_on_pod(files)
    return [
        _Shard(file, index.stamp, msgspec.msgpack.decode(index.content, type=TarIndex))
        for file, index in zip(files, indexes, strict=True)
    ]


def _in_sequence(shards: Sequence["_Shard"], container: Container, request: Request) -> Any:
    # Here, since it imports Grain.
    from jaxdet_input._src.sources.compressed.source import CompressedSource

    for shard in shards:
        shard.check_order()
    records = itertools.chain.from_iterable(shard.records() for shard in shards)
    rows = (read() for _, _, read in itertools.islice(records, FURTHER_ROWS))
    sample = [*itertools.islice(rows, SAMPLE_ROWS)]
    parser = choose_parser(container, sample, rows, request)
    digests = [*(shard.digest for shard in shards), sample_digest(sample, parser)]
    first = next(shard.path for shard in shards if shard.is_compressed)
    request.report.no_random_access = cause = (
        f"{first} is compressed with gzip, which rules out random access. "
        f"{request.advice_to_convert()}"
    )
    packed = [PackedFile(shard.path, shard.records, "sample") for shard in shards]
    fingerprint = hashlib.sha256(b"".join(digests)).hexdigest()[:16]
    return CompressedSource(packed, parser.label_map, parser, fingerprint, cause)


class _Shard:
    """One file. It is opened for each read."""

    def __init__(self, path: File, stamp: Stamp, index: TarIndex) -> None:
        self.path, self.digest, self.is_compressed = path, index.digest, index.is_compressed
        self.damage, self._stamp, self.extensions = index.damage, stamp, index.extensions
        self._keys, self.unread = index.keys, index.unread
        self._key_ends = np.flatnonzero(np.frombuffer(b"\0" + index.keys, np.uint8) == 0)
        members = np.frombuffer(index.members, np.int64).reshape(-1, 4)
        self._starts = np.searchsorted(members[:, 0], range(len(self) + 1))
        self._members = members[:, 1:].copy()
        self.usage = self._placed(index.usage)

    def __len__(self) -> int:
        return len(self._key_ends) - 1

    def locate(self, index: int) -> str:
        return f"{self.path}, sample {index}"

    def read(self, index: int, read_at: ReadAt | None = None) -> Row:
        """Returns a sample as WebDataset does before it decodes: bytes by extension."""
        members = self._members[self._starts[index] : self._starts[index + 1]].tolist()
        first, last = min(each[1] for each in members), max(each[2] for each in members)
        read_at = read_at or self._read_at
        check_record_size(size := sum(stop - start for _, start, stop in members))
        if last - first <= size + _GAP_BYTES * len(members):
            whole = read_at(first, last - first)
            contents = [whole[start - first : stop - first] for _, start, stop in members]
        else:
            contents = [read_at(start, stop - start) for _, start, stop in members]
        row: Row = {"__key__": self._key(index), "__url__": str(self.path)}
        return row | {
            self.extensions[each[0]]: x for each, x in zip(members, contents, strict=True)
        }

    def records(self) -> Iterator[Streamed]:
        """Yields the samples in order."""
        read_at = tar_index.unpacked(self.path, stamp=self._stamp) if self.is_compressed else None
        for index in range(len(self)):
            row = self.read(index, read_at)
            yield self.locate(index), sum(map(len, row.values())), row.copy

    def check_order(self) -> None:
        """Raises if a compressed shard would have to be read backwards."""
        if self.is_compressed and (np.diff(self._members[:, 1]) < 0).any():
            raise DataError(
                f"{self.path}: the members of a sample do not follow one another. Write the shard "
                "with `tar --sort=name --hard-dereference`, or take off its compression with "
                "gunzip."
            )

    def _read_at(self, start: int, length: int) -> bytes:
        if not length:
            return b""
        with reading(self.path):
            content, stamp = read_stamped(self.path, start, start + length)
        if stamp[:2] != self._stamp[:2]:
            raise changed(self.path)
        return content

    def _key(self, index: int) -> str:
        start, stop = self._key_ends[index : index + 2].tolist()
        return self._keys[start : stop - 1].decode(errors="surrogateescape")

    def _placed(self, usage: Usage) -> Usage:
        """Adds what only the whole shard shows, and its name, which an index does not hold."""
        found = f"its members are {listing(f'.{each}' for each in self.extensions)}."
        cause = usage.complaint or f"every sample: there is no .json or .txt member: {found}"
        advice = "If this is a packed dataset, and no WebDataset shard, unpack it."
        if layout := usage.layout:  # The class may be in a member such as `.cls`.
            members = [f".{each}" for each in self.extensions if not is_image(f".{each}")]
            others = [each for each in (*layout.others, *members) if not each.endswith("json")]
            layout = layout._replace(others=others)
        return msgspec.structs.replace(
            usage, layout=layout, complaint=f"{self.path}, {cause} {advice}"
        )
