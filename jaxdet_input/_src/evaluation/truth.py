"""Reads the ground truth from a source, as it is stored: nothing is clipped or cut."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from jaxdet_input._src.core.errors import ConfigError, DataError, FileAccessError
from jaxdet_input._src.core.example import Example, required_field
from jaxdet_input._src.core.limits import for_tiles
from jaxdet_input._src.core.messages import warn
from jaxdet_input._src.describe.description import ENDLESS
from jaxdet_input._src.evaluation.detections import Frame
from jaxdet_input._src.evaluation.hosts import on_every_host
from jaxdet_input._src.evaluation.objects import IouType, Objects, mask_areas, run_lengths
from jaxdet_input._src.evaluation.tiles import Tiles
from jaxdet_input._src.host.half import HostHalf
from jaxdet_input._src.host.keypoints import keypoints_of, stored_keypoints
from jaxdet_input._src.io.images import Size, same_aspect, stored_size
from jaxdet_input._src.io.masks import StoredMasks
from jaxdet_input._src.io.threads import deferred
from jaxdet_input._src.pipeline.pipeline import Pipeline, host_of
from jaxdet_input._src.sampling.stream_order import StreamOrder
from jaxdet_input._src.sources.accept import as_source
from jaxdet_input._src.sources.protocol import SourceAdapter
from jaxdet_input._src.sources.segmentation import Segmentation
from jaxdet_input._src.sources.stages import source_stages
from jaxdet_input._src.sources.tiles.source import tiled_parts
from jaxdet_input._src.streams.stream import iterate_pass

_FIELDS = {"bbox": (), "segm": ("masks",), "keypoints": ("keypoints",)}


class Truth(NamedTuple):
    """A record's image id, the size of its stored image, and its objects."""

    source_id: str
    size: Size
    objects: Objects


class GroundTruth:
    """The records that an evaluation covers.

    Args:
        subject: A source, or a pipeline, which may use only some records and pick keypoints.
        num_keypoints: How many keypoints an object has, if they are evaluated.

    Attributes:
        source: That of the whole images, if the batches hold tiles.
        tiles: None unless they do.
    """

    def __init__(self, subject: Any, iou_type: IouType, num_keypoints: int) -> None:
        self._iou_type, self._num_keypoints = iou_type, num_keypoints
        self._declared: dict[int, Size | None] = {}
        self._host = None
        if isinstance(subject, Pipeline):
            self._host, subject = _host_for_evaluation(subject), subject.source
        self.source = SourceAdapter(as_source(subject))
        if self.source.is_sequential and source_stages(self.source.source)[-1].size == ENDLESS:
            raise ConfigError(
                "The stream never ends, so it cannot be evaluated. Leave out repeat()."
            )
        self.tiles = Tiles(self.source) if tiled_parts(self.source) else None
        if self.tiles:
            if self._host and len(self._indices()) < len(self.source):
                raise ConfigError(
                    "The pipeline uses only some of the tiles, but whole images are scored. To "
                    "score fewer, take a part of the source before you tile it."
                )
            self.source = self.tiles.images

    @functools.cached_property
    def records(self) -> dict[int, Truth | str]:
        """Returns by index each record, or why it is unreadable. Every host must call it."""
        with for_tiles() if self.tiles else contextlib.nullcontext():
            shares = on_every_host(self._read_share)
        return dict(sorted(itertools.chain(*shares), key=lambda pair: pair[0]))

    def frame(self, record: int, size: Size) -> Frame:
        """Returns where the detections of a batch's record, of some stored size, are compared."""
        start = 0, 0
        if self.tiles and 0 <= record < len(self.tiles.records):
            if place := self.tiles.place(record):
                start, size = place[0][:2], place[1]
            record = int(self.tiles.image_of[record])
        frame = self._annotated_size(record, size)
        scale = np.divide(frame, size)
        return Frame(frame, scale[::-1], np.multiply(start, scale)[::-1])

    def _annotated_size(self, index: int, size: Size) -> Size:
        """Returns the size that a record's annotations refer to. Its file may have been shrunk."""
        if index not in self._declared:
            is_known = not self.source.is_sequential and 0 <= index < len(self.source)
            self._declared[index] = self.source.declared_size(index) if is_known else None
        declared = self._declared[index]
        return declared if declared and same_aspect(declared, size) else size

    def check_keypoints(self, count: int, subject: str) -> None:
        if count != self._num_keypoints:
            raise ConfigError(
                f"{subject} {count} keypoints, but there are {self._num_keypoints} "
                "keypoint_sigmas. Give one for each; the default is for COCO's people."
            )

    def _read_share(self) -> list[tuple[int, Truth | str]]:
        def read(record: tuple[int, Callable[[], Example]]) -> Truth | str:
            index, example = record[0], None
            try:
                return self._truth(index, example := record[1]())
            except FileAccessError:
                raise
            except DataError as error:
                return str(error) if example is None else f"{self.source.locate(index)}: {error}"

        own = itertools.islice(self._readers(), jax.process_index(), None, jax.process_count())
        threads = self.source.default_readers
        return [(index, result()) for (index, _), result in deferred(read, own, threads)]

    def _readers(self) -> Iterator[tuple[int, Callable[[], Example]]]:
        order, fields = self._host and self._host.partners.order, _FIELDS[self._iou_type]
        if self.source.is_sequential:
            stream, stride = (
                self.source.source,
                order.stride if isinstance(order, StreamOrder) else 1,
            )
            parser = stream._with_fields(fields)
            with contextlib.closing(iterate_pass(stream._records(None, 0), 0)) as records:
                for index, content in itertools.islice(records, 0, None, stride):
                    yield index, functools.partial(parser.parse, index, content)
            return
        source = self.source.with_fields(fields)
        indices = self._indices() if order and not self.tiles else np.arange(len(source))
        yield from ((index, functools.partial(source.read, index)) for index in indices.tolist())

    def _indices(self) -> np.ndarray:
        """Returns the records that the pipeline uses."""
        assert self._host
        pools = self._host.partners.order.pools
        return np.unique(np.concatenate([pool.records(np.arange(pool.size)) for pool in pools]))

    def _truth(self, index: int, example: Example) -> Truth:
        size = stored_size(example.image)
        frame = self._annotated_size(index, size)
        corners = _in_pixels(example.boxes.reshape(-1, 2, 2), frame)
        boxes = np.concatenate([corners[:, 0], corners[:, 1] - corners[:, 0]], 1)
        is_crowd = np.zeros(len(boxes), bool) if example.is_crowd is None else example.is_crowd
        areas, shapes = boxes[:, 2:].prod(1), None
        if self._iou_type == "segm":
            shapes, is_absent = _masks(example, corners, frame)
            areas, is_crowd = mask_areas(shapes), is_crowd | is_absent
        elif self._iou_type == "keypoints":
            shapes = self._keypoints(example, frame)
        if example.area is not None:
            stated = example.area.astype(float) * (np.prod(frame) / np.prod(size))
            areas = np.where(stated > 0, stated, areas)
        objects = Objects(example.labels, boxes, areas, shapes, is_crowd=is_crowd)
        is_known = (example.labels >= 0) & np.isfinite(boxes).all(1)
        return Truth(example.source_id, size, objects.take(is_known))

    def _keypoints(self, example: Example, frame: Size) -> np.ndarray:
        names = self._host.keypoint_names() if self._host else ()
        if names:
            self.check_keypoints(len(names), "The pipeline has")
        elif stored := stored_keypoints(example):
            self.check_keypoints(stored[0].shape[1], "The objects have")
        points, labelled = keypoints_of(example, self._num_keypoints, names)
        return np.concatenate([_in_pixels(points, frame), labelled[..., None]], -1)


def _host_for_evaluation(pipeline: Pipeline) -> HostHalf:
    if pipeline.source is None:
        raise ConfigError("The pipeline has no data to compare with. Give it a source.")
    host = host_of(pipeline)
    order = host.partners.order
    if isinstance(order, StreamOrder) and order.stride > 1 and pipeline.shuffle:
        raise ConfigError(
            "Which records sample_1_of_n_examples takes from a sequential source depends on the "
            "shuffle. To evaluate them, pass shuffle=False."
        )
    if len(host.partners.blocks) > 1:
        warn(
            "The pipeline joins several images in a row, but a row is compared with one record. "
            "Evaluate with a pipeline without augment.",
            stacklevel=4,
        )
    return host


def _in_pixels(fractions: np.ndarray, frame: Size) -> np.ndarray:
    """Converts `(y, x)` fractions to `(x, y)` pixels, undoing the rounding to float32 if it can.

    Annotations are mostly whole or hundredths of pixels, and IoUs of exactly 0.5 then occur.

    >>> _in_pixels(np.float32([[1 / 3, 0.1]]), (300, 333)).tolist()
    [[33.3, 100.0]]
    """
    with np.errstate(invalid="ignore"):
        pixels = fractions * np.array(frame, float)
        is_round = np.abs(pixels.round(2) - pixels) <= np.abs(pixels) * 2.0**-23
    return np.where(is_round, pixels.round(2), pixels)[..., ::-1]


def _masks(example: Example, corners: np.ndarray, frame: Size) -> tuple[np.ndarray, np.ndarray]:
    """Returns the encoded masks, and which objects have none. Those get their box instead."""
    stored = required_field(example, "masks")
    masks = StoredMasks.checked(stored, example.image, len(corners))
    items = [
        dataclasses.replace(item, size=frame) if isinstance(item, Segmentation) else item
        for item in masks.items
    ]
    is_absent, encoded = np.array([item is None for item in items], bool), []
    for mask, box, lacks in zip(StoredMasks(items, example.image), corners, is_absent, strict=True):
        if mask.shape != frame:
            mask = np.array(Image.fromarray(mask).resize(frame[::-1], Image.Resampling.NEAREST))
        if lacks:
            (left, top), (right, bottom) = (
                np.nan_to_num(box).clip(0, max(frame)).round().astype(int)
            )
            mask[top:bottom, left:right] = True
        encoded.append(run_lengths(mask > 0, (0, 0), frame))
    return np.array(encoded, object), is_absent
