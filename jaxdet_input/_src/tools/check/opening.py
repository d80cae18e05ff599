"""Opens as much of a dataset as can be opened."""

import contextlib
import warnings
from collections.abc import Sequence
from typing import Any

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.messages import warn
from jaxdet_input._src.io.files import File
from jaxdet_input._src.io.label_map_file import as_label_map
from jaxdet_input._src.sources.base import FileSource
from jaxdet_input._src.sources.compressed.source import CompressedSource
from jaxdet_input._src.sources.derived.source import DerivedSource
from jaxdet_input._src.sources.formats.records import tfrecord
from jaxdet_input._src.sources.formats.records.array_record import open_array_records
from jaxdet_input._src.sources.formats.records.frames import with_every_frame
from jaxdet_input._src.sources.formats.records.reader import container_of
from jaxdet_input._src.sources.formats.records.source import RecordSource
from jaxdet_input._src.sources.formats.records.tf_example import TfodParser
from jaxdet_input._src.sources.formats.records.tfrecord_index import open_tfrecords
from jaxdet_input._src.sources.open import open_for_one_pass, open_source
from jaxdet_input._src.sources.paths import expand
from jaxdet_input._src.sources.protocol import Source, is_sequential, needs_random_access
from jaxdet_input._src.sources.registry import is_records
from jaxdet_input._src.sources.sharded import Shard
from jaxdet_input._src.tools.check.faults import Fault, Faults
from jaxdet_input._src.tools.check.unpacked import counted


def open_leniently(arguments: dict[str, Any], faults: Faults) -> Source | None:
    """Opens a source, and adds its warnings and its `DataError`s to `faults`."""
    source: Source | None = None
    errors: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            source = open_for_one_pass(errors, **arguments)
        except DataError as error:
            if not errors:  # Otherwise it follows from those.
                errors.append(str(error))
            with contextlib.suppress(DataError):  # Then the first error says it all.
                source = _open_readable_records(arguments, errors)
    warned = [str(each.message) for each in caught if each.category is UserWarning]
    return with_notes(source, faults, errors, warned)


def with_notes(
    source: Any, faults: Faults, errors: Sequence[str] = (), warned: Sequence[str] = ()
) -> Any:
    """Returns a source with random access and all frames, and adds its messages to `faults`."""
    errors, source = [*errors], with_every_frame(source)
    if isinstance(source, CompressedSource):
        source = counted(source, errors)
    elif is_sequential(source):
        raise needs_random_access("check", "Check the sources that the stream is made of.")
    is_derived = isinstance(source, DerivedSource)
    sources = [part.source.source for part in source._parts] if is_derived else [source]
    notes = {
        "unreadable_files": errors,
        "dataset_warnings": [
            *(x for each in sources for x in getattr(each, "faults", ())),
            *warned,
        ],
        "decisions": [x for each in sources for x in getattr(each, "decisions", ())],
    }
    for kind, messages in notes.items():
        for message in dict.fromkeys(messages):
            faults.add(Fault(kind, message))
    return source


def _open_readable_records(arguments: dict[str, Any], errors: list[str]) -> FileSource | None:
    """Opens the intact record files, and the records before the damage in the others."""
    if not is_records(arguments["path"], arguments.get("format")):
        return None
    files = expand(arguments["path"], arguments.get("split"))
    shards: dict[File, Shard] = {}
    array_records = []
    for file in files:
        found = None
        try:
            if (found := container_of(file)) == "tfrecord":
                (shards[file],) = open_tfrecords([file])
            elif found and open_array_records([file])[0].num_records:
                array_records.append(file)
            else:
                warn(f"Empty shard: {file}.", stacklevel=1)
        except DataError as error:
            errors.append(str(error))
            if found == "tfrecord":
                shards[file] = tfrecord.undamaged_prefix(file)
    shards |= {shard.path: shard for shard in open_array_records(array_records)}
    if not (readable := [shards[file] for file in files if len(shards.get(file, ()))]):
        return None
    given = arguments.get("label_map")
    label_map = None if given is None else as_label_map(given)
    with contextlib.suppress(DataError):  # Files may bring their own.
        intact = max(readable, key=lambda shard: bool(shard.digest))
        label_map = open_source(str(intact.path), label_map=label_map).label_map
    return RecordSource(readable, label_map, TfodParser(label_map, arguments.get("exif", "auto")))
