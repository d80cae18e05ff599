"""Stores the optional fields whose faults do not stop a conversion.

A dataset that is converted for its boxes may happen to have such a field, and one that is unusable.
Its fault is stored in its place, and so stays an error in a pipeline that asks for the field.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import (
    Example,
    checked_field,
    context_of,
    dense_pose_of,
    known_depths,
    plain_values,
    required_field,
)
from jaxdet_input._src.core.fields import STORED_FIELDS, Field
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.io.images import Size, stored_size
from jaxdet_input._src.io.maps import IN_ONE_BYTE, StoredMap, resized_map
from jaxdet_input._src.sources.formats.records import tf_optional as keys
from jaxdet_input._src.sources.formats.records.tf_features import Features
from jaxdet_input._src.sources.writer import pixels
from jaxdet_input._src.sources.writer.annotations import as_bytes, class_text


@dataclasses.dataclass(frozen=True)
class FurtherFields:
    """Adds them to the features of one example, whose image is written in this size."""

    features: Features
    example: Example
    label_map: LabelMap | None
    size: Size
    notes: collections.Counter[str]

    def put(self) -> None:
        steps: dict[str, Callable[[], None]] = {
            "rotated_boxes": self._rotated_boxes,
            "segmentation": self._segmentation,
            "keypoint_depths": self._keypoint_depths,
            "dense_pose": self._dense_pose,
            "context_features": self._context_features,
            **{f.name: functools.partial(self._plain, f) for f in STORED_FIELDS if f.group},
        }
        for name, step in steps.items():
            try:
                if required_field(self.example, name) is not None:
                    step()
            except DataError as error:
                fault = as_bytes(f"{name}: {error}")
                self.features.put(keys.FAULTS, [*self.features.texts(keys.FAULTS), fault])

    def _plain(self, field: Field) -> None:
        self.features.put(field.key, plain_values(self.example, field))

    def _rotated_boxes(self) -> None:
        shape = len(self.example.boxes), 4, 2
        corners = checked_field(self.example, "rotated_boxes", np.float32, shape)
        for axis, name in enumerate("yx"):
            self.features.put(keys.ROTATED + name, corners[..., axis])

    def _segmentation(self) -> None:
        own, stored = StoredMap.of(self.example.segmentation), stored_size(self.example.image)
        classes = resized_map(whole := np.asarray(own), stored, self.size)
        self.notes["segmentation maps were resized to their images"] += whole.shape != stored
        if not own.has_labels:
            self.features.put(keys.SEMANTIC, [pixels.encode_map(classes, IN_ONE_BYTE - 1)])
            self.features.put("image/segmentation/class/format", [b"png"])
            return
        self.features.put(keys.PANOPTIC, [pixels.encode_map(classes + 1, IN_ONE_BYTE)])
        labels = np.flatnonzero(np.bincount(classes.ravel() + 1)[1:])
        if all(texts := [class_text(self.label_map, label) for label in labels.tolist()]):
            self.features.put(keys.PANOPTIC_IDS, labels + 1)
            self.features.put(keys.PANOPTIC_TEXTS, [*map(as_bytes, texts)])

    def _keypoint_depths(self) -> None:
        example = self.example
        points = example.keypoints
        shape = (len(example.boxes), 0) if points is None else np.shape(points)[:2]
        stored = checked_field(example, "keypoint_depths", np.float32, shape)
        depths, weights = known_depths(example, stored)
        self.features.put(keys.DEPTH, depths)
        self.features.put(keys.DEPTH_WEIGHT, weights)

    def _dense_pose(self) -> None:
        points = dense_pose_of(self.example)
        self.features.put(keys.DENSE_POSE + "num", np.array([*map(len, points)], int))
        columns = np.concatenate([np.zeros((0, 5)), *points]).T
        for name, column in zip(keys.DENSE_POSE_COLUMNS, columns, strict=True):
            is_whole = name == "part_index" and (column % 1 == 0).all()
            self.features.put(keys.DENSE_POSE + name, column.astype(int) if is_whole else column)

    def _context_features(self) -> None:
        self.features.put(keys.CONTEXT, context := context_of(self.example, None))
        self.features.put(keys.CONTEXT_LENGTH, np.array([max(context.shape[1], 1)]))
