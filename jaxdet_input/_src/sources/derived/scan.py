"""Finds the classes of every record, without decoding an image.

That means reading all of a record file, so its result is kept beside the TFRecord indexes. A file
of version 1 holds, little-endian: `JDLB`, the version (uint32), the number of records (int64), for
each record its number of classes or -1 if it could not be read (int32), those classes (int32), and
the CRC-32 of all that.
"""

import array
import contextlib
import dataclasses
import hashlib
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from jaxdet_input._src.core.errors import DataError, FileAccessError
from jaxdet_input._src.io.cache import cache_folder, strip_checksum, warn_not_cached, with_checksum
from jaxdet_input._src.io.files import File, write_atomically
from jaxdet_input._src.io.progress import progress_bar
from jaxdet_input._src.io.threads import deferred
from jaxdet_input._src.sources.formats.records.source import RecordSource
from jaxdet_input._src.sources.protocol import Source, SourceAdapter, classes_key

S = TypeVar("S")
T = TypeVar("T")

_MAGIC, _VERSION = b"JDLB", 1
_HEADER = struct.Struct("<4sIq")


@dataclasses.dataclass(frozen=True, eq=False)
class Classes:
    """The pairs of a record and a known class that it holds, and which records are unreadable."""

    records: np.ndarray
    labels: np.ndarray
    is_bad: np.ndarray

    def to_bytes(self) -> bytes:
        counts = np.bincount(self.records, minlength=len(self.is_bad)) - self.is_bad
        labels = self.labels[np.argsort(self.records, kind="stable")]
        header = _HEADER.pack(_MAGIC, _VERSION, len(counts))
        return with_checksum(header + np.concatenate([counts, labels]).astype("<i4").tobytes())

    @classmethod
    def from_bytes(cls, content: bytes, size: int) -> "Classes | None":
        """Decodes a cache file. Returns None if it is damaged, or of another version or size."""
        body = strip_checksum(content)
        if body[: _HEADER.size] != _HEADER.pack(_MAGIC, _VERSION, size):
            return None
        counts, labels = np.split(np.frombuffer(body, "<i4", offset=_HEADER.size), [size])
        return cls(np.repeat(np.arange(size, dtype=np.int32), counts.clip(0)), labels, counts < 0)


def classes_in(source: SourceAdapter, ignore_crowds: bool = False) -> Classes:
    """Returns each record's classes. Reads those that are not cached, or were bad last time."""
    file, size = _cache_file(source.source, ignore_crowds), len(source)
    cached = None
    with contextlib.suppress(OSError):
        cached = Classes.from_bytes(file.read_bytes(), size) if file else None
    known = cached or Classes(np.zeros(0, np.int32), np.zeros(0, np.int32), np.ones(size, bool))
    unread, is_bad = np.flatnonzero(known.is_bad).tolist(), known.is_bad.copy()
    records, labels = array.array("i"), array.array("i")
    plain = source.with_fields(())
    read = plain.labels_without_crowds if ignore_crowds else plain.labels
    scanned = read_with_progress(read, unread, source.default_readers)
    for index, own in zip(unread, scanned, strict=True):
        if own is not None:
            distinct = sorted(set(own.tolist()) - {-1})
            records.extend([index] * len(distinct))
            labels.extend(distinct)
            is_bad[index] = False
    found = Classes(np.append(known.records, records), np.append(known.labels, labels), is_bad)
    if file and is_bad.sum() < len(unread):
        try:
            write_atomically(file, found.to_bytes())
        except OSError as error:
            warn_not_cached("the records' classes", error)
    return found


def read_each(read: Callable[[S], T], indices: Iterable[S], readers: int) -> Iterator[T | None]:
    """Yields each record's result, or None for a bad one, which fails or is skipped in its turn."""
    for _, task in deferred(read, indices, readers):
        try:
            result = task()
        except FileAccessError:  # It may pass, and another host would find something else.
            raise
        except DataError:
            result = None
        yield result


def read_with_progress(
    read: Callable[[int], T], indices: Sequence[int], readers: int
) -> Iterator[T | None]:
    """Yields what `read_each` does, and shows a progress bar if that takes a while."""
    with progress_bar("Reading annotations", len(indices), "records", delay=2) as progress:
        for result in read_each(read, indices, readers):
            yield result
            progress.update()


def _cache_file(source: Source, ignore_crowds: bool = False) -> File | None:
    if type(source) is not RecordSource:  # A subclass may change the labels.
        return None
    parts = [source.fingerprint, source._stamps, classes_key(source.label_map)]
    key = ascii([*parts, "without crowds"] if ignore_crowds else parts).encode()
    return cache_folder() / f"{hashlib.sha256(key).hexdigest()[:32]}.classes"
