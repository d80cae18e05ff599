"""File operations that work both locally and in Cloud Storage."""

import contextlib
import os
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from jaxdet_input._src.core.errors import ConfigError, reading
from jaxdet_input._src.io.remote import SCHEME, RemotePath
from jaxdet_input._src.io.threads import ThreadPool

S = TypeVar("S")
T = TypeVar("T")
File = Path | RemotePath
Stamp = tuple[int, int, int]

_REMOTE_BLOCK = 8 * 2**20
_FILES_AT_ONCE = 16


def as_file(path: "str | os.PathLike[str] | RemotePath") -> File:
    """Converts a user's path to a local or a remote one."""
    if isinstance(path, RemotePath):
        return path
    text = str(path)
    if text.startswith("gs:/"):  # `pathlib.Path` folds the two slashes into one.
        return RemotePath(SCHEME + text.removeprefix("gs:").strip("/"))
    if "://" in text:
        raise ConfigError(f"{text} is neither a local path nor a gs:// one.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib raises for an unknown ~user)


def read_range(file: File, start: int, stop: int) -> bytes:
    """Reads the bytes from `start` to `stop`, or to the end of the file. Keeps no descriptor."""
    with reading(file):
        if isinstance(file, RemotePath):
            stop = min(stop, file.stamp[0]) if file.stamp else stop
            return file.read_bytes(start, stop) if start < stop else b""
        return read_stamped(file, start, stop)[0]


def read_stamped(file: File, start: int = 0, stop: int | None = None) -> tuple[bytes, Stamp]:
    """Reads a range, and returns the stamp that the file then had. It may raise an `OSError`."""
    if isinstance(file, RemotePath):
        content, generation = file.read_with_generation(start, stop)
        is_known = file.stamp and generation in (None, file.stamp[1])
        return content, stamp_of(file if is_known else restamped(file))
    descriptor = os.open(file, os.O_RDONLY)
    try:
        stop = os.fstat(descriptor).st_size if stop is None else stop
        return os.pread(descriptor, stop - start, start), local_stamp(os.fstat(descriptor))
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def forward_reader(file: File) -> Iterator[Callable[[int, int], bytes]]:
    """Yields a function `read(start, length)` for many small reads in ascending order.

    A remote file is fetched in large blocks, since a request costs more than the bytes skipped.
    """
    if isinstance(file, Path):
        with reading(file), file.open("rb", buffering=0) as opened:
            yield lambda start, length: os.pread(opened.fileno(), length, start)
        return
    block, block_start = b"", 0

    def read(start: int, length: int) -> bytes:
        nonlocal block, block_start
        if start + length > block_start + len(block) < stamp_of(file)[0]:
            block, block_start = read_range(file, start, start + _REMOTE_BLOCK), start
        return block[start - block_start : start - block_start + length]

    yield read


def stamp_of(file: File) -> Stamp:
    """Returns a file's size, and two numbers that change with its content.

    Locally these are the mtime, and the ctime, which gives away a copy that kept the mtime.
    """
    with reading(file):
        if isinstance(file, RemotePath):
            return (*(file.stamped().stamp or (0, 0)), 0)
        return local_stamp(file.stat())


def local_stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stamped(file: File) -> File:
    """Returns a path that remembers a remote file's stamp, so that it is asked for only once."""
    with reading(file):
        return file.stamped() if isinstance(file, RemotePath) else file


def restamped(file: File) -> File:
    """Returns a path as `stamped` does, with the stamp that the file has now."""
    return stamped(RemotePath(file.url)) if isinstance(file, RemotePath) else file


def write_atomically(file: File, content: bytes) -> None:
    """Writes a file so that other processes see the old one or the new one, never a part."""
    if isinstance(file, RemotePath):
        file.write_bytes(content)
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def for_each(
    work: Callable[[S], T],
    items: Sequence[S],
    stop: threading.Event | None = None,
    *,
    at_once: bool = False,
) -> list[T]:
    """Maps over items, several at a time if they are remote files or with `at_once`.

    Sets `stop` on the way out, so that long work can end early after an error or Ctrl-C.
    """
    if not at_once and not any(isinstance(item, RemotePath) for item in items):
        return [work(item) for item in items]
    pool = ThreadPool(_FILES_AT_ONCE, "open")
    try:
        return list(pool.map(work, items))
    finally:
        if stop:
            stop.set()
        pool.shutdown()
