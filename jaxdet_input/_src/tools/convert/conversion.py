"""Checks and rewrites each record, and writes the shards, the manifest and the other files."""

import array
import collections
import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdet_input._src.core.errors import (
    ConfigError,
    DataError,
    FileAccessError,
    ImageError,
    listing,
)
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.messages import printable
from jaxdet_input._src.host.annotations import ObjectChecker
from jaxdet_input._src.io.files import as_file
from jaxdet_input._src.io.images import Size, stored_size
from jaxdet_input._src.io.label_map_file import read_label_map
from jaxdet_input._src.io.progress import progress_bar
from jaxdet_input._src.io.table_file import encode_table
from jaxdet_input._src.io.text import read_text
from jaxdet_input._src.io.threads import map_ahead, usable_cores
from jaxdet_input._src.sources.folders import name_of
from jaxdet_input._src.sources.formats.records import converted, tf_example
from jaxdet_input._src.sources.formats.records.tf_features import Features
from jaxdet_input._src.sources.formats.records.tf_optional import FAULTS
from jaxdet_input._src.sources.formats.records.tf_sequence import IMAGES, count_frames, frame_of
from jaxdet_input._src.sources.paths import patterns_of
from jaxdet_input._src.sources.tiles.grid import Tiling
from jaxdet_input._src.sources.tiles.source import tile
from jaxdet_input._src.sources.writer.classes import ClassUse, label_map_text
from jaxdet_input._src.sources.writer.folder import Destination
from jaxdet_input._src.sources.writer.record import RecordWriter
from jaxdet_input._src.sources.writer.shards import write_shards
from jaxdet_input._src.tools.convert.reading import (
    SKIP_ADVICE,
    Input,
    PendingRecord,
    input_of,
    open_input,
    tiled_input,
)
from jaxdet_input._src.tools.target import are_paths, is_config, source_of

_MIN_RECORDS_FOR_SHARE = 100
_TFRECORD_SUFFIXES = (".tfrecord", ".tfrecords", ".record")
_FILE_NAME = re.compile(
    r"(\.(csv|gz|json|tar|tgz|txt|xml|ya?ml|zip)|@\d+|-\d+-of-\d+)$", re.IGNORECASE
)


class ConvertOptions(NamedTuple):
    """The options of `convert`. None picks the default."""

    kind: str | None
    shards: int | None
    max_size: int | None
    skip: bool
    overwrite: bool
    threads: int | None
    tiling: Tiling | None = None


class _Converted(NamedTuple):
    record: bytes
    example: Example
    size: Size
    texts: Iterable[bytes]
    notes: collections.Counter[str]
    faults: list[str]  # Of the optional fields that were left out, each with the record's place.


class Conversion:
    """Converts a source, or the data that `open_source(subject, **source)` opens, in one pass.

    Attributes:
        notes: Messages for the user, with the number of times that each applies.
        unknown: By class name, the objects that the label map lacks. They are kept.
        skipped: The error of each record that was left out.
    """

    def __init__(
        self, subject: Any, source: dict[str, Any], destination: str, options: ConvertOptions
    ) -> None:
        paths = patterns_of(subject) if are_paths(subject) else None
        if paths and is_config(paths[0]):
            raise ConfigError(f"{paths[0]} is a config or a label map. Name the data itself.")
        self.destination, self._options = Destination(destination, options.overwrite), options
        if ending := _FILE_NAME.search(destination):
            raise ConfigError(
                f"DST ends in {ending[0]}, but convert writes a folder of uncompressed ArrayRecord "
                "or TFRecord shards. Name a folder, and choose with --to and --shards."
            )
        self.input = input = _input(paths or subject, source, options)
        given, self._exif = source.get("label_map"), source.get("exif", "auto")
        named = [as_file(given)] if isinstance(given, str | os.PathLike) else []
        self.destination.check_apart_from([*input.files, *named])
        self._label_map_file = named[0] if named else converted.label_map_beside(input.files)
        named_for_tfod = Path(destination).suffix.lower() in _TFRECORD_SUFFIXES
        self.kind = options.kind or ("tfrecord" if named_for_tfod else "array_record")
        label_map = input.label_map
        self._checker = ObjectChecker(label_map.num_classes if label_map else None, label_map, True)
        self._writer = RecordWriter(
            label_map, options.max_size, self.kind == "tfrecord", input.has_tfod_keys
        )
        self._classes, self._sizes = ClassUse(), array.array("i")
        self.num_records = self.num_objects = 0
        self.notes: collections.Counter[str] = collections.Counter()
        self.unknown: collections.Counter[str] = collections.Counter()
        self.skipped: list[str] = []
        self._num_faults, self._first_fault = 0, ""

    def run(self) -> converted.Manifest:
        """Writes the dataset, which appears at its destination whole or not at all."""
        with self.destination.writing() as folder:
            return self._write(folder)

    def warnings(self, manifest: converted.Manifest) -> Iterator[str]:
        """Yields what the user must hear once it has run."""
        if unknown := self.unknown:
            yield (
                f"Kept {unknown.total():,} objects of classes that the label map lacks: "
                f"{listing(map(repr, unknown), 5)}. Reading them needs unknown_classes='drop'."
            )
        if skipped := self.skipped:
            yield (
                f"Left out {len(skipped):,} bad records, which "
                f"{self.destination.path}/{converted.SKIPPED} lists. The first: {skipped[0]}"
            )
        if self._num_faults:
            yield (
                f"Left out {self._num_faults:,} optional fields that cannot be used. Each stays an "
                f"error in a pipeline that asks for it. The first: {self._first_fault}"
            )
        if self.input.is_drawn:
            yield (
                "The source draws anew on each visit, and one draw of each record was written. "
                "To keep every frame of sequences, open them with frames='all'."
            )
        if self.input.label_map is None:
            yield (
                f"{converted.LABEL_MAP} has only the classes that these records name. Pass "
                "--label-map to give every split the same."
                if manifest.num_classes
                else "There is no label map: the records do not name each class id. Pass "
                "--label-map, or in Python give the source a label_map."
            )

    def _write(self, folder: Path) -> converted.Manifest:
        threads = self._options.threads or min(usable_cores(), 8)
        unit = "B" if self.input.is_streamed else " records"
        with progress_bar("Converting", self.input.total, unit) as progress:
            pending = self.input.records(progress.update)
            results = map_ahead(self._convert, pending, threads, lambda p: p.held_bytes)
            with contextlib.closing(results):
                shards = write_shards(folder, self.kind, self._records(results))
        self._check_totals()
        texts = {converted.SKIPPED: "".join(f"{error}\n" for error in self.skipped)}
        if label_map := self.input.label_map or self._classes.label_map():
            texts[converted.LABEL_MAP] = self._label_map_text(label_map)
        texts = {name: text for name, text in texts.items() if text}
        manifest = converted.Manifest(
            self.num_records,
            {shard.name: shard.stat().st_size for shard in shards},
            sorted([*texts, converted.SIZES]),
            label_map.num_classes if label_map else 0,
            list(label_map.ids) if label_map else [],
            dict(label_map.keypoint_flips) if label_map else {},
        )
        (folder / converted.SIZES).write_bytes(encode_table(np.reshape(self._sizes, (-1, 2))))
        for name, text in (texts | {converted.MANIFEST: manifest.text()}).items():
            (folder / name).write_text(text, "utf-8", "backslashreplace")
        return manifest

    def _records(self, results: Iterable[_Converted | str]) -> Iterator[tuple[int | None, bytes]]:
        shards = self._options.shards
        for index, result in enumerate(results):
            if isinstance(result, str):
                self._skip(result)
                continue
            self.num_records += 1
            self._sizes.extend(result.size)
            self.num_objects += len(result.example.labels)
            self.notes += result.notes
            self._num_faults += len(result.faults)
            self._first_fault = self._first_fault or "".join(result.faults[:1])
            self.unknown.update(result.example.unknown_names)
            self._classes.add(result.example, result.texts)
            yield index * shards // self._length if shards else None, result.record

    @functools.cached_property
    def _length(self) -> int:
        """Counts the input's records, which for a stream takes a pass of its own."""
        if self.input.total is not None and not self.input.is_streamed:
            return self.input.total
        return sum(1 for _ in self.input.records(lambda _: None))

    def _convert(self, pending: PendingRecord) -> _Converted | str:
        """Converts one record, or returns its error message if it is bad."""
        place, notes = pending.place, collections.Counter[str]()
        source_id, original = "", None
        try:
            example, original = pending.read()
            place += f", image {source_id!r}" if (source_id := example.source_id) else ""
            self._checker(example, collections.Counter())
            name = name_of(pending.image_file()) if original is None else ""
            features = Features(original if original and self.input.has_tfod_keys else b"")
            if features.is_sequence:
                record = self._sequence(features, notes)
            else:
                record = self._writer(example, original, name, notes)
        except FileAccessError:
            raise
        except DataError as error:
            if isinstance(error, ImageError):
                stored = tf_example.first_id(Features(original or b""), tf_example.FILENAME)
                file = stored or pending.image_file()
                place += "" if file in ("", source_id) else f": {file}"
            is_placed = str(error).startswith(printable(pending.place))
            return str(error) if is_placed else f"{printable(place)}: {error}"
        written = Features(record)
        texts = written.texts(tf_example.TEXT) if self.input.label_map is None else ()
        faults = [f"{place}: {each.decode(errors='replace')}" for each in written.texts(FAULTS)]
        size = self._writer.written_size(stored_size(example.image))
        return _Converted(record, example, size, texts, notes, faults)

    def _sequence(self, features: Features, notes: collections.Counter[str]) -> bytes:
        """Checks each frame, and rewrites the sequence with the images that they are given."""
        for number in range(count_frames(features)):
            try:
                frame = frame_of(features, number)
                example = tf_example.parse(frame, self.input.label_map, exif=self._exif)
                self._checker(example, collections.Counter())
                written = Features(self._writer(example, frame.serialize(), "", notes))
            except DataError as error:
                raise DataError(f"frame {number}: {error}") from None
            features.lists[IMAGES].feature[number].CopyFrom(written.by_key[IMAGES])
        for key in ("image/height", "image/width", "image/format"):
            features.by_key[key].CopyFrom(written.by_key[key])
        return features.serialize()

    def _skip(self, error: str) -> None:
        if not self._options.skip:
            raise DataError(f"{error} To leave out bad records, {SKIP_ADVICE}")
        self.skipped.append(error)
        if len(self.skipped) + self.num_records >= _MIN_RECORDS_FOR_SHARE:
            self._check_share()

    def _check_share(self) -> None:
        if len(self.skipped) > self.num_records:
            raise DataError(
                f"{len(self.skipped):,} of {len(self.skipped) + self.num_records:,} records are "
                f"bad, which is too many to skip. The first: {self.skipped[0]}"
            )

    def _check_totals(self) -> None:
        self._check_share()
        if not self.num_records:
            raise DataError(
                f"There are no records: {listing(self.input.files, 3) or 'it'} is empty."
            )
        if self.unknown and self.unknown.total() == self.num_objects:
            error = self._checker.unknown_class_error(list(self.unknown))
            raise DataError(f"No object matches: {error} Is it the right label map?")

    def _label_map_text(self, label_map: LabelMap) -> str:
        """Prefers the user's own file if it holds the same map, since it may hold more too."""
        file = self._label_map_file
        if file and read_label_map(file) == dataclasses.replace(
            label_map, ids=(), keypoint_flips={}
        ):
            return read_text(file)
        return label_map_text(label_map, self._classes.keypoint_owners)


def _input(subject: Any, source: dict[str, Any], options: ConvertOptions) -> Input:
    if not are_paths(subject):
        opened = source_of(subject, source)
        return input_of(tile(opened, **vars(options.tiling)) if options.tiling else opened)
    if options.tiling:
        return tiled_input(subject, source, options.skip, options.tiling)
    return open_input(subject, source, options.skip)
