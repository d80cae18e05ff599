"""Looks at a fixed sample of a source, so that every host settles on the same static shapes."""

import collections
import contextlib
import dataclasses
import hashlib
import logging
import math
from collections.abc import Sequence

import numpy as np

from jaxdet_input._src.core.errors import ConfigError, DataError, FileAccessError, listing
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.forms import Keypoints
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.host.annotations import ObjectChecker
from jaxdet_input._src.host.keypoints import stored_keypoints
from jaxdet_input._src.host.options import Extras
from jaxdet_input._src.io.images import Size, fitted_size, stored_size
from jaxdet_input._src.io.threads import deferred
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.derived.part import Part
from jaxdet_input._src.sources.derived.source import DerivedSource
from jaxdet_input._src.sources.protocol import Source, SourceAdapter

_LOG = logging.getLogger("jaxdet_input")

_SAMPLE_SIZE = 64  # Saved states of users' own sources depend on it.
_CLASS_SEARCH_SIZE = 4096
_CANVAS_MULTIPLE = 32
_ROOM_FOR_THE_UNSEEN = 512


@dataclasses.dataclass(frozen=True)
class DataSample:
    """What the sample showed. Bad records are passed over: they fail when their turn comes."""

    sizes: list[Size]
    is_complete: bool
    most_objects: int
    object_extras: frozenset[str]
    image_extras: frozenset[str]
    has_known_class: bool
    unknown_names: list[str]
    fingerprint: str
    keypoint_counts: frozenset[int]
    keypoint_names: tuple[str, ...]

    @classmethod
    def of(cls, source: SourceAdapter, checker: ObjectChecker, num_readers: int) -> "DataSample":
        """Reads the sample, and keeps none of its images."""
        sizes, examples, failures = [], [], []
        digest = hashlib.sha256()
        own_fingerprint = source.fingerprint
        for index, read in deferred(
            source.__getitem__, spread(len(source), _SAMPLE_SIZE), num_readers
        ):
            try:
                example = read()
                sizes.append(_size_of(source, index, example))
            except FileAccessError:
                raise
            except DataError as error:
                failures.append(error)
                continue
            if own_fingerprint is None:
                for part in (example.image, example.boxes, example.labels):
                    digest.update(part if isinstance(part, bytes) else np.asarray(part).tobytes())
            examples.append(
                dataclasses.replace(example, image=b"", masks=None, additional_channels=())
            )
            try:
                checker(example, collections.Counter())
            except DataError as error:
                failures.append(DataError(f"{source.locate(index, example.source_id)}: {error}"))
        if len(failures) == min(len(source), _SAMPLE_SIZE):
            raise failures[0]
        return cls(
            sizes=sizes,
            is_complete=len(source) <= _SAMPLE_SIZE,
            most_objects=max(len(example.boxes) for example in examples),
            object_extras=frozenset(name for e in examples for name in e.object_extras),
            image_extras=frozenset(name for e in examples for name in e.image_extras),
            has_known_class=any(map(has_known_class, examples)),
            unknown_names=[name for example in examples for name in example.unknown_names],
            fingerprint=str(own_fingerprint or digest.hexdigest()[:16]),
            keypoint_counts=frozenset(filter(None, map(_count_keypoints, examples))),
            keypoint_names=tuple(dict.fromkeys(n for e in examples for n in e.keypoint_names)),
        )

    @classmethod
    def joined(cls, samples: Sequence["DataSample"], fingerprint: str) -> "DataSample":
        """What the samples of several sources showed together."""
        return cls(
            sizes=[size for each in samples for size in each.sizes],
            is_complete=all(each.is_complete for each in samples),
            most_objects=max(each.most_objects for each in samples),
            object_extras=frozenset().union(*(each.object_extras for each in samples)),
            image_extras=frozenset().union(*(each.image_extras for each in samples)),
            has_known_class=any(each.has_known_class for each in samples),
            unknown_names=[name for each in samples for name in each.unknown_names],
            fingerprint=fingerprint,
            keypoint_counts=frozenset().union(*(each.keypoint_counts for each in samples)),
            keypoint_names=tuple(dict.fromkeys(n for each in samples for n in each.keypoint_names)),
        )

    def remark_if_empty(self) -> None:
        """Logs that no record has an object, if so."""
        if not self.most_objects:
            _LOG.warning(
                "None of %d sampled records has an object. Records need TFOD's keys, such as "
                "image/object/bbox/xmin.",
                len(self.sizes),
            )

    def canvas(self, longest_side: int, output: Size) -> Size:
        """A canvas that holds each sampled image, once that is no longer than `longest_side`."""
        needed = np.max([fitted_size(size, (longest_side, longest_side)) for size in self.sizes], 0)
        if not self.is_complete:  # A large image among thumbnails must not become one.
            needed = np.maximum(needed, np.minimum(output, _ROOM_FOR_THE_UNSEEN))
        height, width = (math.ceil(n / _CANVAS_MULTIPLE) * _CANVAS_MULTIPLE for n in needed)
        return height, width

    def split_extras(self, extras: Extras) -> tuple[Extras, Extras]:
        """Sorts declared extras into those per object and those per image."""
        for name in extras.keys() - self.object_extras - self.image_extras:
            found = listing(sorted(self.object_extras | self.image_extras)) or "none"
            raise DataError(f"No sampled example has the extra {name!r}. Found: {found}.")
        per_object = {name: spec for name, spec in extras.items() if name in self.object_extras}
        return per_object, {name: spec for name, spec in extras.items() if name not in per_object}

    def keypoints(self, form: Keypoints, label_map: LabelMap | None) -> Keypoints:
        """The form with its count, and with its names where keypoints go by name."""
        listed = label_map.keypoint_names if label_map else ()
        if form.from_label_map:
            if not listed or len(listed) > (form.count or len(listed)):
                raise ConfigError(
                    f"Keypoints are to follow the label map, but it names {len(listed)} of them, "
                    f"and {form.count or 'some'} are asked for."
                )
            names = listed + ("",) * ((form.count or 0) - len(listed))
            form = dataclasses.replace(form, names=names)
        unseen = [name for name in form.names if name and name not in self.keypoint_names]
        if unseen and self.keypoint_names:
            _LOG.warning(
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

    def check_classes_match(
        self, source: SourceAdapter, checker: ObjectChecker, num_readers: int
    ) -> None:
        """Dropping unknown classes selects a subset. If it leaves nothing, the map is wrong."""
        if self.has_known_class or not self.unknown_names:
            return
        for _, read in deferred(
            source.__getitem__, spread(len(source), _CLASS_SEARCH_SIZE), num_readers
        ):
            with contextlib.suppress(DataError):
                if has_known_class(read()):
                    return
        raise DataError(
            f"No object in {min(len(source), _CLASS_SEARCH_SIZE)} records matches the label map: "
            f"{checker.unknown_class_error(self.unknown_names)} Is it the right label map?"
        )


def _size_of(source: SourceAdapter, index: int, example: Example) -> Size:
    try:
        return stored_size(example.image)
    except DataError as error:
        raise DataError(f"{source.locate(index, example.source_id)}: {error}") from None


def _count_keypoints(example: Example) -> int:
    with contextlib.suppress(DataError):
        if stored := stored_keypoints(example):
            return stored[0].shape[1]
    return 0


def has_known_class(example: Example) -> bool:
    """Whether it has an object that the label map knows."""
    return len(example.labels) > len(example.unknown_names)


def sample_of(source: Source, checker: ObjectChecker, num_readers: int) -> DataSample:
    """Each source of a mix is sampled and checked by itself, however small it is."""
    samples = []
    for part in source._parts if isinstance(source, DerivedSource) else [source]:
        samples.append(DataSample.of(adapter := SourceAdapter(part), checker, num_readers))
        try:
            samples[-1].check_classes_match(adapter, checker, num_readers)
        except DataError as error:
            raise type(error)(f"{part.where if isinstance(part, Part) else ''}{error}") from None
    sample = samples[0]
    if isinstance(source, DerivedSource):
        sample = DataSample.joined(
            samples, source._identity([each.fingerprint for each in samples])
        )
    sample.remark_if_empty()
    return sample
