"""Reads a dataset's image files, and notices those that come, go or change under a run.

The files are stamped when a pipeline first runs and not on opening, so that they can be repaired in
between. Stamping has a time limit, since on a mounted bucket each stamp is a request.
"""

import contextlib
import dataclasses
import functools
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable
from typing import Self

import google_crc32c
import numpy as np

from jaxdet_input._src.core.errors import DataError, changed, reading
from jaxdet_input._src.core.limits import STAMPING_SECONDS
from jaxdet_input._src.io.files import Stamp, as_file, for_each, local_stamp, read_stamped
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.io.remote import SCHEME, RemotePath
from jaxdet_input._src.sources.base import FileSource
from jaxdet_input._src.sources.columns import StringList
from jaxdet_input._src.sources.folders import Folders

IMAGES_IN_STATE = 16  # How many images a state has the checksums of. Saved states depend on it.

_ABSENT, _UNKNOWN = -2, -1
_HEADER_BYTES = 2**14
_NO_FILE = (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError)


@dataclasses.dataclass(frozen=True)
class _Notes:
    """What a run knows of each file: its stamp from the start, its checksum from its first read."""

    stamps: np.ndarray
    checksums: np.ndarray

    def is_same(self, record: int, content: bytes, stamp: Stamp) -> bool:
        """Goes by the content where it can, since a file may only have been touched."""
        first, noted = self.checksums[record], tuple(self.stamps[record].tolist())
        is_whole = len(content) == stamp[0]
        if is_whole and first != _UNKNOWN:
            return bool(google_crc32c.value(content) == first)
        if noted not in (stamp[:2], (_UNKNOWN, _UNKNOWN)):
            return False
        if is_whole:
            self.checksums[record] = google_crc32c.value(content)
        return True


@dataclasses.dataclass
class ImageFiles:
    """Each record's file. Thread-safe and picklable.

    Attributes:
        listed: `[n, 2]`, what the folders' listings told on opening: a remote file's size and
            generation, `_UNKNOWN` for a local file, and `_ABSENT` for one that they lack.
    """

    names: StringList
    listed: np.ndarray
    _notes: _Notes | None = dataclasses.field(default=None, init=False)

    @classmethod
    def of(cls, names: StringList, folders: Folders) -> Self:
        def listed(name: str) -> tuple[int, int]:
            if name.startswith(SCHEME):
                return folders.remote_stamp(name) or (_ABSENT, _ABSENT)
            return (_UNKNOWN, _UNKNOWN) if folders.is_file(name) else (_ABSENT, _ABSENT)

        return cls(names, np.fromiter(map(listed, names), (np.int64, 2), len(names)))

    @property
    def is_absent(self) -> np.ndarray:
        """Tells for each record whether its file was missing on opening."""
        return self.listed[:, 0] == _ABSENT

    def watch(self, is_on: bool) -> None:
        """Starts to refuse files that differ from what they are now, unless it has, or stops."""
        if not is_on:
            self._notes = None
        elif self._notes is None:
            self._notes = _Notes(self._stamps(), np.full(len(self.names), _UNKNOWN, np.int64))

    def read(self, record: int, limit: int | None = None) -> bytes:
        """Reads a file, or its first `limit` bytes. One that was never there is a bad record."""
        file, notes = as_file(self.names[record]), self._notes
        size, generation = (notes.stamps if notes else self.listed)[record].tolist()
        if isinstance(file, RemotePath):
            file = RemotePath(file.url, (size, generation))
        with reading(file):
            try:
                content, stamp = read_stamped(file, 0, limit)
            except _NO_FILE:
                if size != _ABSENT:
                    raise changed(file, "vanished") from None
                raise _no_such_file(file) from None
        if notes and not notes.is_same(record, content, stamp):
            raise changed(file, "appeared") if size == _ABSENT else changed(file)
        return content

    def checksums(self, records: Iterable[int]) -> list[int | None]:
        """Reads some files for their CRC-32C, which is None for one that is missing."""

        def checksum(record: int) -> int | None:
            return None if is_absent[record] else google_crc32c.value(self.read(record))

        is_absent = self.is_absent
        return for_each(checksum, list(records), at_once=self.names[0].startswith(SCHEME))

    def _stamps(self) -> np.ndarray:
        """Adds local files' stamps for a limited time, as each may be a request to a server."""
        stamps, deadline = self.listed.copy(), time.monotonic() + STAMPING_SECONDS
        for record, is_absent in enumerate(self.is_absent.tolist()):
            is_due = is_absent or time.monotonic() < deadline
            if is_due and not self.names[record].startswith(SCHEME):
                with contextlib.suppress(OSError, ValueError, OverflowError):  # Left to a read.
                    status = os.stat(self.names[record])  # noqa: PTH116 (pathlib is slower)
                    if stat.S_ISREG(status.st_mode):
                        stamps[record] = local_stamp(status)[:2]
        return stamps


@dataclasses.dataclass
class UnlistedFiles:
    """The image files of so many records, whose folders may be too large to list.

    A run notices that a file has changed or vanished once it has read that file.
    """

    count: int
    _checksums: np.ndarray | None = dataclasses.field(default=None, init=False)

    def watch(self, is_on: bool) -> None:
        """Starts to note what is read, unless it has, or stops."""
        if not is_on:
            self._checksums = None
        elif self._checksums is None:
            self._checksums = np.zeros(self.count, np.int64)  # Each plus one, and 0 until read.

    def read(self, record: int, path: str, limit: int | None = None) -> bytes:
        """Reads a record's file, or its first `limit` bytes."""
        file, checksums = as_file(path), self._checksums
        first = 0 if checksums is None else checksums[record]
        with reading(file):
            try:
                if isinstance(file, RemotePath):  # Its stamp would take a second request.
                    content = file.read_bytes(0, limit)
                else:
                    content, _ = read_stamped(file, 0, limit)
            except _NO_FILE:
                raise changed(file, "vanished") if first else _no_such_file(file) from None
        if checksums is not None and limit is None:
            if first not in (0, checksum := google_crc32c.value(content) + 1):
                raise changed(file)
            checksums[record] = checksum
        return content


class UnlistedImages(FileSource):
    """A source whose images may be `UnlistedFiles`."""

    @functools.cached_property
    def _files(self) -> UnlistedFiles:
        return UnlistedFiles(len(self))

    def _with_fields(self, fields: Collection[str]) -> Self:
        narrow = super()._with_fields(fields)
        narrow._files = UnlistedFiles(len(self))  # Each pipeline watches for itself.
        return narrow

    def _watch(self, is_on: bool) -> None:
        self._files.watch(is_on)


def size_from_header(size_of: Callable[[int | None], Size]) -> Size:
    """Measures an image by its first bytes. `size_of` takes how many to read, or None for all."""
    try:
        return size_of(_HEADER_BYTES)
    except DataError:  # The header may be longer, or at the end, as in a TIFF.
        return size_of(None)


def _no_such_file(file: object) -> DataError:
    return DataError(
        f"{file}: there is no such image file. If the images lie elsewhere, pass images=FOLDER."
    )
