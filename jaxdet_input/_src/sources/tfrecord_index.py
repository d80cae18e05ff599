"""Keeps the offsets of TFRecord files in a cache folder, one index file per shard.

Version 1, little-endian: magic, version, the shard's size, mtime and ctime, its content digest,
the offsets as int64, and a CRC-32 of all that. An index that does not check out is built again.
"""

import hashlib
import os
import struct
import sys
import uuid
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tqdm

from jaxdet_input._src.errors import reading
from jaxdet_input._src.sources.tfrecord import TFRecordShard, scan

_MAGIC, _VERSION = b"JDIX", 1
_HEADER = struct.Struct("<4sIqqq32s")
_CRC = struct.Struct("<I")

Stamp = tuple[int, int, int]


class _Progress(tqdm.tqdm):
    monitor_interval = 0  # tqdm would leave a thread behind.


def cache_folder() -> Path:
    """Where indexes are kept. Never beside the data, where patterns would match them."""
    if chosen := os.environ.get("JAXDET_INPUT_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxdet_input"


def index_path(shard: Path) -> Path:
    """The index file of a shard."""
    return cache_folder() / f"{hashlib.sha256(bytes(shard.resolve())).hexdigest()[:32]}.index"


def open_tfrecords(paths: Sequence[Path]) -> list[TFRecordShard]:
    """Opens shards, indexing those that have no index or a stale one."""
    stamps = {path: _stamp(path) for path in paths}
    shards = {path: shard for path in stamps if (shard := _load(path, stamps[path])) is not None}
    if todo := [path for path in stamps if path not in shards]:
        failure = None
        with _Progress(
            desc="Indexing TFRecords",
            total=sum(stamps[path][0] for path in todo),
            unit="B",
            unit_scale=True,
            delay=0 if sys.stderr.isatty() else 1,  # A log hears only of the slow ones.
        ) as progress:
            for path in todo:
                shards[path] = scan(path, progress.update)
                try:
                    _save(shards[path], stamps[path])
                except OSError as error:
                    failure = error
        if failure:
            warnings.warn(
                f"Cannot keep the index in {cache_folder()} ({failure.strerror}), so every run "
                "will build it again. Set JAXDET_INPUT_CACHE to a folder that can be written.",
                stacklevel=3,
            )
    return [shards[path] for path in paths]


def is_indexed(path: Path) -> bool:
    """Whether the cache holds a good index of this shard."""
    return _load(path, _stamp(path)) is not None


def encode(shard: TFRecordShard, stamp: Stamp) -> bytes:
    """The content of an index file."""
    header = _HEADER.pack(_MAGIC, _VERSION, *stamp, shard.digest)
    body = header + shard.offsets.astype("<i8").tobytes()
    return body + _CRC.pack(zlib.crc32(body))


def decode(index: bytes, path: Path, stamp: Stamp) -> TFRecordShard | None:
    """The shard that `index` describes, or None if it is stale, damaged or of another version."""
    body = memoryview(index)[: -_CRC.size]
    if len(body) <= _HEADER.size or _CRC.pack(zlib.crc32(body)) != index[-_CRC.size :]:
        return None
    *found, digest = _HEADER.unpack_from(body)
    if found != [_MAGIC, _VERSION, *stamp]:
        return None
    return TFRecordShard(path, np.frombuffer(body, "<i8", offset=_HEADER.size), digest)


def _stamp(path: Path) -> Stamp:
    with reading(path):
        status = path.stat()
    # The ctime gives away a copy that kept the size and the mtime.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _load(path: Path, stamp: Stamp) -> TFRecordShard | None:
    try:
        return decode(index_path(path).read_bytes(), path, stamp)
    except OSError:
        return None


def _save(shard: TFRecordShard, stamp: Stamp) -> None:
    """Writes and then renames, so that processes that index at once never see half a file."""
    target = index_path(shard.path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(encode(shard, stamp))
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
