"""Pairs the detections of all hosts with the ground truth, and reports what does not pair."""

import collections
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import ConfigError, DataError, listing
from jaxdet_input._src.core.label_map import ClassId
from jaxdet_input._src.evaluation.detections import Found
from jaxdet_input._src.evaluation.hosts import on_every_host
from jaxdet_input._src.evaluation.merging import merged
from jaxdet_input._src.evaluation.objects import IouType
from jaxdet_input._src.evaluation.tiles import Tiles
from jaxdet_input._src.evaluation.truth import GroundTruth, Truth

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class Collected:
    """All records of an evaluation, by index. Every host must build it, and gets the same.

    Attributes:
        ids: The image id of each readable record. They are in order, which breaks ties of scores.
    """

    def __init__(self, ground_truth: GroundTruth, own: list[Found], iou_type: IouType) -> None:
        self._tiles, records = ground_truth.tiles, ground_truth.records
        self._source = self._tiles.records if self._tiles else ground_truth.source
        self._has_quoted_ids = "images" in ground_truth.source.quoted_ids()
        # The image of each record that batches should hold.
        images = (
            dict(enumerate(self._tiles.image_of.tolist()))
            if self._tiles
            else {i: i for i in records}
        )
        added = [*itertools.chain(*on_every_host(lambda: own))]
        for each in added:
            self._check(each, records.get(images.get(each.record, -1)))
        self.truth = {index: each for index, each in records.items() if isinstance(each, Truth)}
        self.found = {each.record: each for each in reversed(added)}
        self.ids = self._image_ids()
        times = collections.Counter(each.record for each in added)
        expected = [index for index, image in images.items() if image in self.truth]
        self._missing = [index for index in expected if not times[index]]
        self._repeated = [index for index in expected if times[index] > 1]
        self._unreadable = [cause for cause in records.values() if isinstance(cause, str)]
        self._num_records, self._num_images = len(images), len(records)
        if self._tiles:
            self.found = dict(self._by_image(self._tiles, ground_truth, iou_type))

    def counts(self) -> dict[str, int]:
        return {
            "num_images": len(self.truth),
            "num_missing": len(self._missing),
            "num_repeated": len(self._repeated),
            "num_unreadable": len(self._unreadable),
        }

    def warnings(self) -> Iterator[str]:
        of_all = f"of {self._num_records:,} records"
        for indices, what in (
            (self._missing, "were never added, and count as having no detections."),
            (self._repeated, "were added more than once, and count once. Is a reset() missing?"),
        ):
            if indices:
                first = listing(map(self._source.locate, indices[:3]))
                yield f"{len(indices):,} {of_all} {what} Such as: {first}."
        if causes := self._unreadable:
            of_all = f"of {self._num_images:,} records"
            yield f"{len(causes):,} {of_all} cannot be read, and are left out. Such as: {causes[0]}"
        faults = sum((each.faults for each in self.found.values()), collections.Counter[str]())
        for fault, count in sorted(faults.items(), reverse=True):
            yield f"{count:,} detections {fault}"

    def _check(self, found: Found, truth: Truth | str | None) -> None:
        if isinstance(truth, str):
            raise DataError(truth)
        if truth is None:
            raise ConfigError(
                f"A batch has the record {found.record}, which is not among those to evaluate. "
                "Give the evaluator the pipeline that made the batches."
            )
        place = self._tiles and self._tiles.place(found.record)
        if (size := place[0].size if place else truth.size) != found.size:
            raise ConfigError(
                f"{self._source.locate(found.record)} has (height, width) = {size}, but "
                f"{found.size} in its batch. Is the batch from another source, or does a host op "
                "change the image's size?"
            )

    def _by_image(
        self, tiles: Tiles, ground_truth: GroundTruth, iou_type: IouType
    ) -> Iterator[tuple[int, Found]]:
        """Yields each image's index, with the joined detections of its tiles."""
        for image, group in itertools.groupby(sorted(self.found), tiles.image_of.item):
            parts = [self.found[record] for record in group]
            frames = [ground_truth.frame(each.record, each.size) for each in parts]
            windows = np.array(
                [
                    [*frame.shift, *frame.shift + frame.scale * each.size[::-1]]
                    for each, frame in zip(parts, frames, strict=True)
                ]
            )
            objects = merged([each.objects for each in parts], windows, iou_type)
            faults = sum((each.faults for each in parts), collections.Counter[str]())
            yield image, Found(image, self.truth[image].size, objects, faults)

    def _image_ids(self) -> dict[int, ClassId]:
        """Sources give ids as text, which COCO's files mostly have as numbers."""
        texts = {index: each.source_id or str(index) for index, each in self.truth.items()}
        are_numbers = all(map(_INTEGER.fullmatch, texts.values()))
        are_numbers &= not self._has_quoted_ids
        ids: dict[int, Any] = {i: int(text) if are_numbers else text for i, text in texts.items()}
        return dict(sorted(ids.items(), key=lambda pair: pair[1]))
