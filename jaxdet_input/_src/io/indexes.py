"""Keeps what a scan of a data file found in the cache folder, one index for each file.

An index holds, little-endian: four letters that name its kind, the version (uint32), the data
file's stamp (three int64), the content, and a CRC-32 of all that. One that does not check out is
built again.
"""

import dataclasses
import hashlib
import os
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import NamedTuple

from jaxdet_input._src.io.cache import cache_folder, strip_checksum, warn_not_cached, with_checksum
from jaxdet_input._src.io.files import File, Stamp, for_each, stamp_of, write_atomically
from jaxdet_input._src.io.progress import Advance, progress_bar
from jaxdet_input._src.io.shared_scan import SharedScan

_HEADER = struct.Struct("<4sIqqq")
_NO_STAMP = (0, 0, 0)  # For an index that another host vouches for.


class Index(NamedTuple):
    """What a scan found, and the stamp that the file had."""

    content: memoryview
    stamp: Stamp
    is_new: bool = False  # Whether this process has just scanned the file.


@dataclasses.dataclass(frozen=True)
class Indexer:
    """One kind of index.

    Attributes:
        title: That of the progress bar.
        suffix: That of its files in the cache.
        scan: Reads a file, and returns the content of its index.
    """

    title: str
    suffix: str
    magic: bytes
    scan: Callable[[File, Advance], bytes]
    version: int = 1

    def path_of(self, file: File) -> File:
        return cache_folder() / f"{cache_name(file)}.{self.suffix}"

    def open(self, files: Sequence[File]) -> list[Index]:
        """Returns each file's index, and scans those that have none or a stale one."""
        found = self._index({file: stamp_of(file) for file in files}, None)
        return [found[file] for file in files]

    def open_on_pod(self, files: Sequence[File]) -> list[Index]:
        """Does what `open` does, but the hosts of a pod scan a share of the files each."""
        if not files:
            return []
        stamps = {file: stamp_of(file) for file in files}
        # Hosts may mount the same files in different places. Size and mtime tell a shared file
        # from a local copy, which might differ.
        names = repr([file.name for file in stamps])
        pod = SharedScan(names, {file: stamp[:2] for file, stamp in stamps.items()})
        try:
            found = self._index({file: stamps[file] for file in pod.own}, pod)
        finally:
            pod.cancel_pending()  # After a fault, the others find it for themselves.
        others = [file for file in stamps if file not in found]
        cached = for_each(lambda file: self.load(file, stamps[file]), others)
        for file, own in zip(others, cached, strict=True):
            if index := own or self.decode(pod.receive(file), _NO_STAMP):
                found[file] = index._replace(stamp=stamps[file])
        found |= self._index({file: stamps[file] for file in stamps if file not in found}, pod)
        return [found[file] for file in files]

    def load(self, file: File, stamp: Stamp) -> Index | None:
        """Returns the cached index of a file that has this stamp, or None."""
        try:
            return self.decode(self.path_of(file).read_bytes(), stamp)
        except OSError:
            return None

    def encode(self, index: Index) -> bytes:
        return with_checksum(_HEADER.pack(self.magic, self.version, *index.stamp), index.content)

    def decode(self, stored: bytes, stamp: Stamp) -> Index | None:
        """Returns None for an index that is stale, damaged or of another version."""
        body = strip_checksum(stored)
        if body[: _HEADER.size] != _HEADER.pack(self.magic, self.version, *stamp):
            return None
        return Index(body[_HEADER.size :], stamp)

    def _index(self, stamps: dict[File, Stamp], pod: SharedScan[File] | None) -> dict[File, Index]:
        files = list(stamps)
        cached = dict(zip(files, for_each(lambda f: self.load(f, stamps[f]), files), strict=True))
        to_scan = sum(stamps[file][0] for file in files if not cached[file])
        stop, failures = threading.Event(), []

        def advance(size: int) -> None:
            if stop.is_set():
                raise CancelledError
            progress.update(size)

        def index(file: File) -> Index:
            found = cached[file] or Index(memoryview(self.scan(file, advance)), stamps[file], True)
            if pod:
                pod.publish(file, lambda: self.encode(found._replace(stamp=_NO_STAMP)))
            if found.is_new:
                try:
                    write_atomically(self.path_of(file), self.encode(found))
                except OSError as error:
                    failures.append(error)
            return found

        delay = 0 if sys.stderr.isatty() else 1  # A log hears only of the slow ones.
        with progress_bar(self.title, to_scan, "B", disable=not to_scan, delay=delay) as progress:
            indexes = for_each(index, files, stop)
        if failures:
            warn_not_cached("the index", failures[0])
        return dict(zip(files, indexes, strict=True))


def cache_name(file: File) -> str:
    """Returns the stem of the cache's files for a data file. Links to it share them."""
    name = os.fsencode(file.resolve() if isinstance(file, Path) else str(file))
    return hashlib.sha256(name).hexdigest()[:32]
