"""Opens files of records, whichever of the two containers each is."""

import hashlib
from collections.abc import Sequence
from typing import Any

from jaxdet_input._src.core.errors import ConfigError, DataError, listing
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.io.files import File, as_file, for_each, read_range, stamped
from jaxdet_input._src.io.label_map_file import read_label_map
from jaxdet_input._src.io.remote import RemotePath
from jaxdet_input._src.sources.compressed.files import CompressedError
from jaxdet_input._src.sources.folders import Folders, absolute, parent
from jaxdet_input._src.sources.formats.records import array_record, tfrecord
from jaxdet_input._src.sources.formats.records.compressed import compression_of, open_packed
from jaxdet_input._src.sources.formats.records.converted import converted_label_map
from jaxdet_input._src.sources.formats.records.frames import with_frames
from jaxdet_input._src.sources.formats.records.source import RecordSource
from jaxdet_input._src.sources.formats.records.tf_example import TfodParser
from jaxdet_input._src.sources.formats.records.tfrecord_index import open_tfrecords
from jaxdet_input._src.sources.paths import are_subfolders, expand, is_record_name, patterns_of
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.sharded import Shard
from jaxdet_input._src.sources.splits import Report
from jaxdet_input._src.sources.unread_formats import refuse_unread_format


def open_records(request: Request) -> Any:
    """Opens records that have TFOD's keys, as a sequential source if any file is compressed."""
    files = expand(request.path, request.split, request.report)
    names = label_map_for(files, request)
    parser = TfodParser(names, request.exif)
    try:
        source = RecordSource(open_shards(files, request.format, request.report), names, parser)
        return with_frames(source, request.frames)
    except CompressedError as error:
        if request.format == "array_record":
            raise
        cause = f"{error} {request.advice_to_convert()}"
    if request.frames is not None:
        raise ConfigError(f"frames needs random access, so leave it out at first. {cause}")
    found = for_each(open_packed, files)
    report_empty(files, [packed.path for packed, digest in found if not digest], request.report)
    fingerprint = hashlib.sha256(b"".join(digest for _, digest in found)).hexdigest()[:16]
    # Here, since it imports Grain.
    from jaxdet_input._src.sources.compressed.source import CompressedSource

    request.report.no_random_access = cause
    packed = [packed for packed, digest in found if digest]
    return CompressedSource(packed, names, parser, fingerprint, cause)


def label_map_for(files: Sequence[File], request: Request) -> LabelMap | None:
    """Returns the user's label map, a conversion's, or the one that a split's folder brings."""
    if names := converted_label_map(files, request.label_map):
        return names
    folders, own = request.folders, sorted({absolute(str(file.parent)) for file in files})
    # Elsewhere a `.pbtxt` file may be any dataset's, and class ids need none.
    roots = {absolute(pattern) for pattern in patterns_of(request.path)}
    if not are_subfolders(own, roots):
        return None
    beside = [file for folder in own for file in folders.files(folder, ".pbtxt")]
    if not (found := beside or folders.files(parent(own[0]), ".pbtxt")):
        return None
    first, *others = (read_label_map(as_file(file)) for file in found)
    if any(other != first for other in others):
        raise DataError(f"The label maps {listing(found, 4)} differ. Pass one as label_map=.")
    request.decide(f"The label map is {found[0]}, which lies with the records.")
    return first


def has_records(folders: Folders, folder: str) -> bool:
    """Tells whether a folder holds a file that is named like one of records."""
    return any(map(is_record_name, folders.files(folder)))


def starts_like_records(path: str) -> bool:
    """Tells whether a file's first bytes are those of either container."""
    start = read_range(as_file(path), 0, 16)
    return start.startswith(array_record.SIGNATURE) or tfrecord.parse_length(start) is not None


def open_shards(files: Sequence[File], format: str | None, report: Report) -> list[Shard]:
    files = for_each(stamped, files)
    formats = dict(zip(files, for_each(container_of, files), strict=True))
    for file, found in formats.items():
        if format is not None and found not in (None, format):
            raise DataError(f"{file} is in the format {found!r}, not {format!r}.")

    opened: list[Shard] = [
        *open_tfrecords([file for file in formats if formats[file] == "tfrecord"]),
        *array_record.open_array_records([f for f in formats if formats[f] == "array_record"]),
    ]
    shards = {shard.path: shard for shard in opened if len(shard)}
    report_empty(files, [file for file in files if file not in shards], report)
    return [shards[file] for file in files if file in shards]


def report_empty(files: Sequence[File], empty: Sequence[File], report: Report) -> None:
    """Warns of the files that have no record, or raises if none has one."""
    if len(empty) == len(files):
        raise DataError(f"There are no records: {listing(files, 3)} is empty.")
    if empty:
        report.warnings.append(f"Empty shards: {listing(empty, 5)}.")


def container_of(path: File) -> str | None:
    """Returns the format that a file's first bytes show, or None if the file is empty."""
    if isinstance(path, RemotePath) and path.is_gzipped:
        raise DataError(
            f"{path} is stored with Content-Encoding: gzip, so no part of it can be read alone. "
            "Upload it again without -Z or --gzip-local."
        )
    start = read_range(path, 0, 16)
    if not start:
        return None
    if start.startswith(array_record.SIGNATURE):
        return "array_record"
    if tfrecord.parse_length(start) is not None:
        return "tfrecord"
    refuse_unread_format(str(path))
    if kind := compression_of(start):
        raise CompressedError(f"{path} is compressed with {kind}, which rules out random access.")
    raise DataError(
        f"{path}, record 0 (byte offset 0): this is neither a TFRecord nor an ArrayRecord file, "
        f"or its start is corrupt. It begins with {start!r}. If it holds annotations, pass "
        "format=."
    )
