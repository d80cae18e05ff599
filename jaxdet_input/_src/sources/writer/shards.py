"""Writes records into numbered files."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from array_record.python.array_record_module import ArrayRecordWriter

from jaxdet_input._src.sources.formats.records import tfrecord

SHARD_BYTES = 256 * 2**20

_Write = Callable[[bytes], object]


def write_shards(
    folder: Path, kind: str, records: Iterable[tuple[int | None, bytes]]
) -> list[Path]:
    """Writes records in order. The files get their names only when all are whole.

    Args:
        kind: `"tfrecord"` or `"array_record"`.
        records: Each with the number of its shard, or with None to fill shards by size.
    """
    paths: list[Path] = []
    current, size = None, SHARD_BYTES
    with contextlib.ExitStack() as open_file:
        for shard, record in records:
            if size >= SHARD_BYTES if shard is None else shard != current:
                open_file.close()
                paths.append(folder / f"{len(paths)}.partial")
                write = open_file.enter_context(_WRITERS[kind](paths[-1]))
                current, size = shard, 0
            write(record)
            size += len(record)
    names = (f"data.{kind}-{shard:05d}-of-{len(paths):05d}" for shard in range(len(paths)))
    return [path.rename(folder / name) for path, name in zip(paths, names, strict=True)]


@contextlib.contextmanager
def _tfrecord(path: Path) -> Iterator[_Write]:
    with path.open("wb") as file:
        yield lambda record: file.write(tfrecord.frame(record))


@contextlib.contextmanager
def _array_record(path: Path) -> Iterator[_Write]:
    def call(method: Callable[..., object], *arguments: bytes) -> None:
        try:
            method(*arguments)
        except RuntimeError as error:
            raise OSError(str(error).partition(";")[0]) from None

    writer = ArrayRecordWriter(os.fsencode(path), "group_size:1,uncompressed")
    try:
        yield lambda record: call(writer.write, record)
    finally:
        call(writer.close)


_WRITERS = {"tfrecord": _tfrecord, "array_record": _array_record}
