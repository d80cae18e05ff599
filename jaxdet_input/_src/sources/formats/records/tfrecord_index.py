"""Keeps the offsets of TFRecord files in a cache folder, one index file per shard.

Version 1, little-endian: magic, version, the shard's stamp (three int64), its content digest, the
offsets as int64, and a CRC-32 of all that. An index that does not check out is built again.
"""

import dataclasses
import hashlib
import os
import struct
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from pathlib import Path

import numpy as np

from jaxdet_input._src.io.cache import cache_folder, strip_checksum, warn_not_cached, with_checksum
from jaxdet_input._src.io.files import File, Stamp, for_each, stamp_of, write_atomically
from jaxdet_input._src.io.progress import progress_bar
from jaxdet_input._src.io.shared_scan import SharedScan
from jaxdet_input._src.sources.formats.records.tfrecord import TFRecordShard, scan

_MAGIC, _VERSION = b"JDIX", 1
_HEADER = struct.Struct("<4sIqqq32s")
_NO_STAMP = (0, 0, 0)  # For an index that another host vouches for.


def index_path(shard: File) -> File:
    name = os.fsencode(shard.resolve() if isinstance(shard, Path) else str(shard))
    return cache_folder() / f"{hashlib.sha256(name).hexdigest()[:32]}.index"


def open_tfrecords(paths: Sequence[File]) -> list[TFRecordShard]:
    """Opens shards, indexing those that have no index or a stale one. A pod shares that work."""
    if not paths:
        return []
    stamps = {path: stamp_of(path) for path in paths}
    # Hosts may mount the same files in different places. Size and mtime tell a shared file from a
    # local copy, which might differ.
    names = repr([path.name for path in stamps])
    pod = SharedScan(names, {path: stamp[:2] for path, stamp in stamps.items()})
    try:
        shards = _index({path: stamps[path] for path in pod.own}, pod)
    finally:
        pod.cancel_pending()  # After a fault, the others find it for themselves.
    others = [path for path in stamps if path not in shards]
    for path, cached in zip(others, for_each(lambda p: _load(p, stamps[p]), others), strict=True):
        if shard := cached or decode(pod.receive(path), path, _NO_STAMP):
            shards[path] = dataclasses.replace(shard, stamp=stamps[path])
    shards |= _index({path: stamps[path] for path in stamps if path not in shards}, pod)
    return [shards[path] for path in paths]


def is_indexed(path: File) -> bool:
    """Tells whether the cache holds a valid index of this shard."""
    return _load(path, stamp_of(path)) is not None


def encode(shard: TFRecordShard, stamp: Stamp) -> bytes:
    header = _HEADER.pack(_MAGIC, _VERSION, *stamp, shard.digest)
    return with_checksum(header + shard.offsets.astype("<i8").tobytes())


def decode(index: bytes, path: File, stamp: Stamp) -> TFRecordShard | None:
    """Decodes an index file. Returns None if it is stale, damaged or of another version."""
    if len(body := strip_checksum(index)) <= _HEADER.size:
        return None
    *found, digest = _HEADER.unpack_from(body)
    if found != [_MAGIC, _VERSION, *stamp]:
        return None
    return TFRecordShard(path, np.frombuffer(body, "<i8", offset=_HEADER.size), digest, stamp)


def _load(path: File, stamp: Stamp) -> TFRecordShard | None:
    try:
        return decode(index_path(path).read_bytes(), path, stamp)
    except OSError:
        return None


def _index(stamps: dict[File, Stamp], pod: SharedScan[File]) -> dict[File, TFRecordShard]:
    cached = for_each(lambda path: _load(path, stamps[path]), list(stamps))
    found = {shard.path: shard for shard in cached if shard is not None}
    to_scan = sum(stamps[path][0] for path in stamps if path not in found)
    stop, failures = threading.Event(), []

    def advance(size: int) -> None:
        if stop.is_set():
            raise CancelledError
        progress.update(size)

    def index(path: File) -> TFRecordShard:
        shard = found[path] if path in found else scan(path, advance)
        pod.publish(path, lambda: encode(shard, _NO_STAMP))
        if path not in found:
            try:
                write_atomically(index_path(path), encode(shard, stamps[path]))
            except OSError as error:
                failures.append(error)
        return shard

    with progress_bar(
        "Indexing TFRecords",
        to_scan,
        "B",
        disable=not to_scan,
        delay=0 if sys.stderr.isatty() else 1,  # A log hears only of the slow ones.
    ) as progress:
        shards = for_each(index, list(stamps), stop)
    if failures:
        warn_not_cached("the index", failures[0])
    return dict(zip(stamps, shards, strict=True))
