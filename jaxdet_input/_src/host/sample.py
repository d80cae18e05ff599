"""Reads a fixed sample of a source, so that every host chooses the same static shapes."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from jaxdet_input._src.core.errors import ConfigError, DataError, FileAccessError, listing
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.forms import Keypoints
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.messages import LOG
from jaxdet_input._src.host.annotations import ObjectChecker
from jaxdet_input._src.host.host_ops import HostOps
from jaxdet_input._src.host.keypoints import stored_keypoints
from jaxdet_input._src.host.options import Extras
from jaxdet_input._src.io.images import Size, fitted_size, stored_size
from jaxdet_input._src.io.lazy import ImagePart
from jaxdet_input._src.io.maps import IN_ONE_BYTE, StoredMap
from jaxdet_input._src.io.threads import deferred
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.derived.part import Part
from jaxdet_input._src.sources.derived.scan import read_each
from jaxdet_input._src.sources.derived.source import DerivedSource
from jaxdet_input._src.sources.protocol import SourceAdapter
from jaxdet_input._src.sources.tiles.source import undecoded

T = TypeVar("T")
Read = tuple[int, Callable[[], Example]]  # A record's index, and a function that reads it.

_SAMPLE_SIZE = 64  # Saved states of users' own sources depend on it.
_CLASS_SEARCH_SIZE, _MAP_SEARCH_SIZE = 4096, 1024
CANVAS_MULTIPLE = 32
_MIN_CANVAS_SIDE = 512


class DataSample:
    """What a fixed sample of a source holds, after the host ops. It keeps none of the records.

    Each source of a mix is sampled and checked separately, however small it is. Bad records are
    ignored here, and fail when a batch needs them.
    """

    def __init__(
        self, source: SourceAdapter, checker: ObjectChecker, host_ops: HostOps, num_readers: int
    ) -> None:
        source = undecoded(source)
        self._source, self._host_ops, self.num_readers = source, host_ops, num_readers
        # For each record that could be read: its index, its image's size, its number of objects.
        self.indices: list[int] = []
        self.sizes: list[Size] = []
        self.object_counts: list[int] = []
        self.object_extras: set[str] = set()
        self.image_extras: set[str] = set()
        self._object_texts: set[str] = set()
        self.keypoint_counts: set[int] = set()
        self.keypoint_names: tuple[str, ...] = ()
        self.has_rotated_boxes = False
        # For maps of labels (True) and for the others, the most classes that one can have.
        self.map_classes: dict[bool, int] = {}
        self.is_complete = True
        derived = source.source if isinstance(source.source, DerivedSource) else None
        parts = list(map(SourceAdapter, derived._parts)) if derived else [source]
        starts = derived._starts if derived else [0]
        hashes = [
            self._add_source(part, start, checker, num_readers)
            for part, start in zip(parts, starts, strict=False)
        ]
        self.most_objects = max(self.object_counts)
        self.fingerprint = derived._identity(hashes) if derived else hashes[0]
        if not self.most_objects and not self.map_classes:
            LOG.warning(
                "None of %d sampled records has an object. Records need TFOD's keys, such as "
                "image/object/bbox/xmin.",
                len(self.sizes),
            )

    def map(self, work: Callable[[Example], T], threads: int) -> Iterator[T | None]:
        """Reads the sample again, and yields a result for each of `indices`, or None if bad."""
        source, wanted = self._source, set(self.indices)
        if source.is_sequential:
            reads = (each for each in _sampled(source, _SAMPLE_SIZE, 0) if each[0] in wanted)
        else:
            reads = ((index, functools.partial(source.read, index)) for index in self.indices)

        def result(each: Read) -> T:
            return work(self._host_ops.run_fixed(each[1](), source, each[0]))

        return read_each(result, reads, threads)

    def canvas(self, longest_side: int, output: Size, is_stretched: bool) -> Size:
        """Returns a canvas that holds each sampled image, once shrunk to `longest_side`.

        A panorama's short side shrinks less than its long one, and so does a side that the resizer
        would stretch again.
        """
        shrunk = [fitted_size(size, (longest_side, longest_side)) for size in self.sizes]
        least = np.maximum(output if is_stretched else 0, _MIN_CANVAS_SIDE)
        needed = np.maximum(shrunk, np.minimum(self.sizes, least)).max(0)
        if not self.is_complete:  # A large image among thumbnails must not become one.
            needed = np.maximum(needed, np.minimum(output, _MIN_CANVAS_SIDE))
        height, width = (math.ceil(n / CANVAS_MULTIPLE) * CANVAS_MULTIPLE for n in needed)
        return height, width

    def split_extras(self, extras: Extras) -> tuple[Extras, Extras]:
        """Sorts declared extras into those per object and those per image."""
        for name in extras.keys() - self.object_extras - self.image_extras:
            found = listing(sorted(self.object_extras | self.image_extras)) or "none"
            raise DataError(f"No sampled example has the extra {name!r}. Found: {found}.")
        # Text that a reader found does not hide the numbers that a host op gave the image.
        of_objects = self.object_extras - (self._object_texts & self.image_extras)
        per_object = {name: spec for name, spec in extras.items() if name in of_objects}
        return per_object, {name: spec for name, spec in extras.items() if name not in per_object}

    def keypoints(self, form: Keypoints, label_map: LabelMap | None) -> Keypoints:
        """Fills in the count of `form`, and its names if keypoints are matched by name."""
        listed = label_map.keypoint_names if label_map else ()
        if form.from_label_map:
            if not listed or len(listed) > (form.count or len(listed)):
                raise ConfigError(
                    f"Keypoints are to follow the label map, but it names {len(listed)} of them, "
                    f"and {form.count or 'some'} are asked for."
                )
            names = listed + ("",) * ((form.count or 0) - len(listed))
            form = dataclasses.replace(form, names=names)
        seen = set(self.keypoint_names)
        unseen = [name for name in form.names if name and name not in seen]
        if unseen and self.keypoint_names:
            LOG.warning(
                "No sampled record has the keypoints %s, so they may never be visible. Found: %s.",
                listing(unseen),
                listing(self.keypoint_names),
            )
        if form.count:
            return form
        if len(self.keypoint_names) >= max(self.keypoint_counts, default=1):
            return dataclasses.replace(form, names=self.keypoint_names)
        if not self.keypoint_counts and not listed:
            raise DataError(
                "No sampled example has keypoints. If other examples do, say how many each object "
                "has, as in keypoints=Keypoints(count=17)."
            )
        return dataclasses.replace(form, count=max(self.keypoint_counts, default=len(listed)))

    def map_dtype(self, checker: ObjectChecker, num_readers: int) -> type:
        """Returns the smallest type that holds the segmentation maps' classes."""
        found = dict(self.map_classes)
        if not found and not self.is_complete:  # Some datasets have maps for only a few images.
            for index, read in _sampled(self._source, _MAP_SEARCH_SIZE, num_readers):
                with contextlib.suppress(DataError):
                    _note_map(found, self._host_ops.run_fixed(read(), self._source, index))
                if found:
                    break
        if not found:
            raise DataError(
                "No sampled example has a segmentation map. For the objects' own masks, pass "
                "masks=True in place of segmentation=True."
            )
        if found.get(True) and found.get(False):
            LOG.warning(
                "Some segmentation maps hold labels, and others number their classes in their own "
                "way, as VOC's do. Unless the numbers agree, renumber those with a host op."
            )
        if True in found and checker.num_classes:
            found[True] = max(checker.num_classes, max(checker.passing_labels, default=0) + 1)
        return np.uint8 if max(found.values()) <= IN_ONE_BYTE else np.uint16

    def _add_source(
        self, source: SourceAdapter, start: int, checker: ObjectChecker, num_readers: int
    ) -> str:
        """Reads the sample of the source whose indices begin at `start`, and fingerprints it."""
        failures, count = [], 0
        unknown_names: list[str] = []
        any_known = False
        own_fingerprint, digest = source.fingerprint, hashlib.sha256(source.kept_key())
        for index, read in _sampled(source, _SAMPLE_SIZE, num_readers):
            count += 1
            try:
                example = read()
                size = _size_of(source, index, example)
                if own_fingerprint is None:
                    image = example.image
                    image = image.whole if isinstance(image, ImagePart) else image
                    for part in (image, example.boxes, example.labels):
                        digest.update(
                            part if isinstance(part, bytes) else np.asarray(part).tobytes()
                        )
                if self._host_ops.ops:
                    example = self._host_ops.run_fixed(example, self._source, start + index)
                    size = _size_of(source, index, example)
            except FileAccessError:
                raise
            except DataError as error:
                failures.append(error)
                continue
            self.sizes.append(size)
            self.indices.append(start + index)
            self._add_annotations(example)
            unknown_names += example.unknown_names
            any_known |= has_known_class(example)
            try:
                checker(example, collections.Counter())
            except DataError as error:
                failures.append(DataError(f"{source.locate(index, example.source_id)}: {error}"))
        if len(failures) == count:
            raise failures[0] if failures else DataError("The stream has no examples.")
        self.is_complete &= count < _SAMPLE_SIZE or (
            not source.is_sequential and count == len(source)
        )
        if unknown_names and not any_known:
            cause = checker.unknown_class_error(unknown_names)
            _require_known_class(source, cause, num_readers)
        return str(own_fingerprint or digest.hexdigest()[:16])

    def _add_annotations(self, example: Example) -> None:
        self.object_counts.append(len(example.boxes))
        self.has_rotated_boxes |= example.rotated_boxes is not None
        _note_map(self.map_classes, example)
        self.object_extras.update(example.object_extras)
        self.image_extras.update(example.image_extras)
        for name, values in example.object_extras.items():
            if isinstance(values, np.ndarray) and values.dtype == object:
                self._object_texts.add(name)
        self.keypoint_names = tuple(dict.fromkeys([*self.keypoint_names, *example.keypoint_names]))
        with contextlib.suppress(DataError):
            if stored := stored_keypoints(example):
                self.keypoint_counts.add(stored[0].shape[1])


def _note_map(most_classes: dict[bool, int], example: Example) -> None:
    if example.segmentation is not None:
        stored = StoredMap.of(example.segmentation)
        before = most_classes.get(stored.has_labels, 0)
        most_classes[stored.has_labels] = max(before, stored.most_classes)
    elif "segmentation" in example.faults:  # Its own error says more than that there is no map.
        most_classes.setdefault(False, 0)


def _sampled(source: SourceAdapter, count: int, num_readers: int) -> Iterator[Read]:
    """Yields records from all over a source, or from the start of a stream."""
    if source.is_sequential:
        return source.source._head(count)
    return deferred(source.__getitem__, spread(len(source), count), num_readers)


def _require_known_class(source: SourceAdapter, cause: DataError, num_readers: int) -> None:
    """Raises if a larger sample has no known class either, since the label map is then wrong."""
    reads, count = _sampled(source, _CLASS_SEARCH_SIZE, num_readers), 0
    for is_known in read_each(lambda each: has_known_class(each[1]()), reads, 0):
        count += 1
        if is_known:
            return
    where = source.source.where if isinstance(source.source, Part) else ""
    raise DataError(
        f"{where}No object in {count} records matches the label map: {cause} "
        "Is it the right label map?"
    )


def _size_of(source: SourceAdapter, index: int, example: Example) -> Size:
    try:
        return stored_size(example.image)
    except DataError as error:
        where = source.locate(index, example.source_id)
        raise DataError(
            f"{where}: {source.image_prefix(index, example.source_id)}{error}"
        ) from None


def has_known_class(example: Example) -> bool:
    return len(example.labels) > len(example.unknown_names)
