"""Finds a dataset's files through listings of its folders, each of which is read once.

Paths are plain text here, local or `gs://`, since a dataset may have millions of them.
"""

import bisect
import contextlib
import os
import posixpath
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxdet_input._src.core.errors import ConfigError, DataError, reading
from jaxdet_input._src.io.files import File, as_file, for_each
from jaxdet_input._src.io.remote import SCHEME, RemotePath
from jaxdet_input._src.io.text import read_text

_IMAGE_SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".mpo"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
_MAX_DEPTH = 8  # Links may form a loop.


def absolute(path: "str | os.PathLike[str]") -> str:
    """Returns a user's path as an absolute one."""
    text = str(as_file(path))
    return text if text.startswith(SCHEME) else os.path.abspath(text)  # noqa: PTH100


def join(folder: str, name: str) -> str:
    """Joins and normalizes a path. `name` may be absolute, or have `..` or backslashes."""
    path = name if name.startswith(("/", SCHEME)) else f"{folder.rstrip('/')}/{name}"
    scheme = SCHEME if path.startswith(SCHEME) else ""
    return scheme + posixpath.normpath(path.removeprefix(scheme).replace("\\", "/"))


def parent(path: str) -> str:
    """Returns the folder of a path. That of a root or a bucket is itself."""
    folder = path.rpartition("/")[0]
    return path if folder == "gs:/" else folder or "/"


def name_of(path: str) -> str:
    """Returns the last part of a path."""
    return path.rpartition("/")[2]


def stem(path: str) -> str:
    """Returns the last part of a path, without its extension."""
    return name_of(path).rsplit(".", 1)[0]


def suffix(path: str) -> str:
    """Returns the extension in lower case, with its dot."""
    _, dot, extension = name_of(path).rpartition(".")
    return dot + extension.lower() if dot else ""


def is_image(path: str) -> bool:
    """Tells whether a path has the extension of an image."""
    return suffix(path) in _IMAGE_SUFFIXES


def text_of(path: str, limit: int | None = None) -> str:
    """Reads an annotation file as text, or raises a `DataError`."""
    try:
        return read_text(as_file(path), limit)
    except ConfigError as error:
        raise DataError(str(error)) from None


def read_lines(path: str) -> list[str]:
    """Returns the lines of an annotation file, stripped, without the blank ones."""
    return [line for line in map(str.strip, text_of(path).splitlines()) if line]


def read_all(paths: Sequence[str]) -> Iterator[bytes]:
    """Yields the content of many small files, reading several at a time if they are remote."""
    for start in range(0, len(paths), 1024):
        yield from for_each(_read, [as_file(path) for path in paths[start : start + 1024]])


def _read(file: File) -> bytes:
    with reading(file):
        return file.read_bytes()


class _Listing(NamedTuple):
    files: list[str]
    folders: list[str]


class Folders:
    """Caches sorted folder listings, without hidden files. A missing folder counts as empty."""

    def __init__(self) -> None:
        self._listings: dict[str, _Listing] = {}
        self._names: dict[str, dict[str, str]] = {}
        self._images: dict[str, dict[str, list[str]]] = {}
        self._broken_links: set[str] = set()
        self._remote: dict[str, dict[str, tuple[int, int] | None]] = {}

    def files(self, folder: str, *suffixes: str) -> list[str]:
        """Lists the files in a folder: all, or those with the given extensions."""
        names = self._listing(folder).files
        return [f"{folder}/{name}" for name in names if not suffixes or suffix(name) in suffixes]

    def subfolders(self, folder: str) -> list[str]:
        return [f"{folder}/{name}" for name in self._listing(folder).folders]

    def walk(self, folder: str, depth: int = _MAX_DEPTH) -> Iterator[str]:
        """Yields a folder and those up to `depth` levels below it."""
        yield folder
        for below in self.subfolders(folder) if depth else ():
            yield from self.walk(below, depth - 1)

    def has_content(self, folder: str) -> bool:
        """Tells whether a path is a folder that is not empty."""
        return any(self._listing(folder))

    def exists(self, path: str) -> bool:
        """Tells whether a path is a file, or a folder that is not empty."""
        return self.has_content(path) or self._is_listed(path)

    def is_file(self, path: str) -> bool:
        """Tells whether the listing has a file of exactly this name, and not a broken link."""
        return self._is_listed(path) and path not in self._broken_links

    def remote_stamp(self, path: str) -> tuple[int, int] | None:
        """Returns a remote file's size and generation from the listing, or None if it has none."""
        self._listing(parent(path))
        return self._remote.get(parent(path), {}).get(name_of(path))

    def find(self, path: str) -> str | None:
        """Finds a file whose name may differ in case. An image is also found by its stem."""
        folder, name = parent(path), name_of(path)
        if (names := self._names.get(folder)) is None:
            files = self._listing(folder).files[::-1]
            images = [file for file in files if is_image(file)]
            names = {_casefold(stem(file)): file for file in images}
            names |= {_casefold(file): file for file in files} | {stem(f): f for f in images}
            self._names[folder] = names = names | {file: file for file in files}
        found = names.get(name) or names.get(_casefold(name))
        return found and f"{folder}/{found}"

    def find_first(self, paths: Iterable[str]) -> str | None:
        return next(filter(None, map(self.find, paths)), None)

    def matches(self, path: str) -> list[str]:
        """Lists the images that fit a name equally well. `find` gives one of them."""
        if self._is_listed(path):
            return [path]
        folder, name = parent(path), name_of(path)
        if (by_stem := self._images.get(folder)) is None:
            self._images[folder] = by_stem = {}
            for file in filter(is_image, self._listing(folder).files):
                by_stem.setdefault(_casefold(stem(file)), []).append(file)
        key = _casefold(name)
        alike = [file for file in by_stem.get(stem(key), ()) if _casefold(file) == key]
        found = by_stem.get(key, [])
        exact = [file for file in found if stem(file) == name]
        return [f"{folder}/{file}" for file in exact or alike or found]

    def is_readable(self, folder: str) -> bool:
        """Tells whether a guessed folder exists and may be listed."""
        if folder.startswith(SCHEME):
            return self.has_content(folder)
        return os.path.isdir(folder) and os.access(folder, os.R_OK)  # noqa: PTH112

    def _is_listed(self, path: str) -> bool:
        names, name = self._listing(parent(path)).files, name_of(path)
        place = bisect.bisect_left(names, name)
        return names[place : place + 1] == [name]

    def _listing(self, folder: str) -> _Listing:
        if (listing := self._listings.get(folder)) is None:
            self._listings[folder] = listing = _Listing([], [])
            absent = (FileNotFoundError, NotADirectoryError, ValueError)
            with reading(folder), contextlib.suppress(*absent):
                for name, is_folder in sorted(self._entries(folder)):
                    if name and not name.startswith(".") and name not in ("__MACOSX", "lost+found"):
                        listing[is_folder].append(name)
        return listing

    def _entries(self, folder: str) -> list[tuple[str, bool]]:
        if folder.startswith(SCHEME):
            self._remote[folder] = stamps = RemotePath(folder).entries()
            return [(name, stamp is None) for name, stamp in stamps.items()]
        with os.scandir(folder) as scan:
            entries = list(scan)
        self._broken_links.update(e.path for e in entries if e.is_symlink() and not e.is_file())
        return [(entry.name, entry.is_dir()) for entry in entries]


def _casefold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
