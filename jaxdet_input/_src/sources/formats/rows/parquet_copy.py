"""Copies Parquet files into the cache, since one row of theirs costs a whole row group to read.

A copy of version 1 is a TFRecord file with each row as a MessagePack map. Its name holds the
version, and the size and the modification time of the file that it was made from.
"""

import contextlib
import fcntl
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from jaxdet_input._src.core.errors import DamagedFileError, DataError, FileAccessError
from jaxdet_input._src.core.limits import check_record_size
from jaxdet_input._src.io.arrow import open_binary, pyarrow
from jaxdet_input._src.io.cache import local_cache_folder
from jaxdet_input._src.io.files import File, for_each, stamp_of
from jaxdet_input._src.io.indexes import cache_name
from jaxdet_input._src.io.progress import Advance, progress_bar
from jaxdet_input._src.sources.formats.records.tfrecord import TFRecordShard, frame
from jaxdet_input._src.sources.formats.records.tfrecord_index import INDEXER, shard_of
from jaxdet_input._src.sources.splits import Report
from jaxdet_input._src.sources.unread_formats import refuse_unread_format

_VERSION = 1
_BATCH_ROWS, _BUFFER_BYTES = 32, 2**23
_ADVICE = "Free some space, or set JAXDET_INPUT_CACHE to a folder on a larger disk."


def copy_path(file: File) -> Path:
    size, time, _ = stamp_of(file)
    return local_cache_folder() / f"{cache_name(file)}-{size}-{time}.v{_VERSION}.rows"


def open_copies(files: Sequence[File], report: Report) -> dict[File, TFRecordShard]:
    """Returns the copy of each file that can be read, and first makes those that are missing."""
    copies = {file: copy_path(file) for file in files}
    if not all(map(Path.exists, copies.values())):
        try:
            with _locked():
                _copy_all({f: copy for f, copy in copies.items() if not copy.exists()}, report)
        except OSError as error:
            raise FileAccessError(
                f"Cannot copy the Parquet files into {local_cache_folder()}: "
                f"{error.strerror or error}. {_ADVICE}"
            ) from error
    copies = {file: copy for file, copy in copies.items() if copy.exists()}
    try:
        indexes = INDEXER.open([*copies.values()])
    except DamagedFileError as error:
        raise FileAccessError(f"{error} It is a copy in the cache: delete it.") from None
    return dict(zip(copies, map(shard_of, copies.values(), indexes), strict=True))


@contextlib.contextmanager
def opened_parquet(file: File, place: Callable[[], str] = lambda: "") -> Iterator[Any]:
    """Yields a `ParquetFile`, and turns pyarrow's errors into ours, with what `place` returns."""
    arrow = pyarrow("parquet")
    with open_binary(file) as opened:
        try:
            yield arrow.parquet.ParquetFile(
                opened, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
        except (arrow.ArrowException, OSError, UnicodeError) as error:
            if getattr(error, "errno", None):  # It is the system's.
                raise
            refuse_unread_format(str(file), by_name_too=False)
            raise DamagedFileError(
                f"{file}{place()}: the Parquet file is cut short or corrupt "
                f"({str(error).strip():.200}). Download it again."
            ) from None


def _copy_all(copies: dict[File, Path], report: Report) -> None:
    for file in copies:  # Those of its earlier versions, and what a killed process left.
        for old in local_cache_folder().glob(f"{cache_name(file)}-*"):
            old.unlink()
    sizes = dict(zip(copies, for_each(_unpacked_size, [*copies]), strict=True))
    needed, free = sum(sizes.values()), shutil.disk_usage(local_cache_folder()).free
    if needed > free:
        raise FileAccessError(
            f"For random access, the Parquet files are copied once into {local_cache_folder()}. "
            f"That takes {needed / 1e9:,.2f} GB, but {free / 1e9:,.2f} GB are free. {_ADVICE}"
        )
    with progress_bar("Copying Parquet files into the cache", needed, "B", delay=0.5) as progress:
        for file, copy in copies.items():
            try:
                _copy(file, copy, sizes[file], progress.update)
            except DamagedFileError as error:
                report.add_damage(str(error))


def _unpacked_size(file: File) -> int:
    with contextlib.suppress(DamagedFileError), opened_parquet(file) as opened:
        groups = map(opened.metadata.row_group, range(opened.num_row_groups))
        return sum(group.total_byte_size for group in groups)
    return 0  # Copying it tells what is wrong.


def _copy(file: File, copy: Path, size: int, advance: Advance) -> None:
    partial, encoder = copy.with_suffix(".partial"), msgspec.msgpack.Encoder(enc_hook=str)
    done = 0
    try:
        with opened_parquet(file, lambda: f", row {done}") as opened, partial.open("wb") as output:
            for batch in opened.iter_batches(_BATCH_ROWS, use_threads=False):
                for row in batch.to_pylist():
                    output.write(frame(_checked(encoder.encode(row), f"{file}, row {done}")))
                    done += 1
                advance(size * len(batch) // opened.metadata.num_rows)
        partial.replace(copy)
    finally:
        partial.unlink(missing_ok=True)


def _checked(record: bytes, place: str) -> bytes:
    try:
        check_record_size(len(record))
    except DataError as error:
        raise DataError(f"{place}: {error}") from None
    return record


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    """Lets one process of a host copy, while the others wait for its result."""
    local_cache_folder().mkdir(parents=True, exist_ok=True)
    with (local_cache_folder() / "copies.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
