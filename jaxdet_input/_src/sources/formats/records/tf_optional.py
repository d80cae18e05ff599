"""The keys of a `tf.Example` that only some pipelines ask for: masks, keypoints and the like."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.fields import STORED_FIELDS, Field
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.limits import check_num_keypoints
from jaxdet_input._src.io.images import stored_size
from jaxdet_input._src.io.maps import (
    IN_TWO_BYTES,
    StoredMap,
    highest_value,
    integers_in,
    without_highest,
)
from jaxdet_input._src.io.masks import StoredMasks
from jaxdet_input._src.sources.formats.records.tf_features import Features

MASK = "image/object/mask"
MASK_WEIGHT = "image/object/mask/weight"
KEYPOINT = "image/object/keypoint/"
SCORES = "image/object/class/multiclass_scores"
CHANNELS = "image/additional_channels/encoded"
IMAGE_TEXT, IMAGE_ID = "image/class/text", "image/class/label"
IMAGE_CONFIDENCE = "image/class/confidence"
NEGATIVE, NOT_EXHAUSTIVE = "image/neg_category_ids", "image/not_exhaustive_category_ids"
DEPTH, DEPTH_WEIGHT = f"{KEYPOINT}z", f"{KEYPOINT}z/weights"
DENSE_POSE, DENSE_POSE_COLUMNS = "image/object/densepose/", ("y", "x", "v", "u", "part_index")
CONTEXT, CONTEXT_LENGTH = "image/context_features", "image/context_feature_length"
ROTATED = "image/object/rotated_box/"
FAULTS = "image/faults"  # `name: cause` for each optional field that `convert` could not read.
# DeepLab's map has a numbering of its own. TensorFlow Model Garden's has class ids, and 0 for none.
SEMANTIC, PANOPTIC = "image/segmentation/class/encoded", "image/panoptic/category_mask"
# What those ids are called, so that another label map can be matched to them.
PANOPTIC_IDS, PANOPTIC_TEXTS = "image/panoptic/category/label", "image/panoptic/category/text"

_Fields = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class _Record:
    features: Features
    image: bytes
    num_objects: int
    label_map: LabelMap | None

    def per_object(self, key: str, values: Any) -> np.ndarray:
        """Reshapes a flat feature to `[objects, values of each]`."""
        if not self.num_objects or len(values) % self.num_objects:
            raise DataError(
                f"{key} has {len(values)} values, which do not divide among "
                f"{self.num_objects} objects."
            )
        return np.reshape(values, (self.num_objects, -1))

    def column(self, key: str, count: int) -> np.ndarray:
        """Returns a feature that must have so many numbers."""
        if len(values := self.features.numbers(key)) != count:
            raise DataError(f"{key} has {len(values)} values, but {count} are expected.")
        return np.array(values, np.float32)


def parse_optional(
    features: Features,
    image: bytes,
    num_objects: int,
    label_map: LabelMap | None,
    names: Collection[str],
) -> _Fields:
    """Returns the named fields as arguments of `Example`, with their errors under `faults`."""
    fields: _Fields = {"faults": {}}
    for fault in features.texts(FAULTS) if names else ():
        name, _, cause = fault.decode(errors="replace").partition(": ")
        fields["faults"] |= {name: cause} if name in names else {}
    for name, (keys, parse) in _PARSERS.items():
        if name in names and any(map(features.by_key.__contains__, keys)):
            try:
                fields |= parse(_Record(features, image, num_objects, label_map))
            except DataError as error:
                fields["faults"][name] = str(error)
    return fields


def plain_fields(features: Features, count: int, fields: Sequence[Field]) -> _Fields:
    """Returns those of some plain fields that a record of so many objects has."""
    found = {}
    for field in fields:
        kinds = ("int64_list", "float_list")[:: 1 if field.dtype is np.int32 else -1]
        if values := features.values(field.key, *kinds):
            if len(values) != math.prod(shape := field.shape_with(count)):
                raise DataError(
                    f"{field.key} has {len(values)} values, but image/object/bbox/ymin has {count}."
                )
            found[field.name] = values if len(shape) == 1 else np.reshape(values, shape)
    return found


def _plain(field: Field, record: _Record) -> _Fields:
    return plain_fields(record.features, record.num_objects, [field])


def _masks(record: _Record) -> _Fields:
    """Reads PNG or numerical masks. An empty string stands for no mask."""
    features = record.features
    items: Any
    if features.kind(MASK) == "float_list":
        items = features.floats(MASK)
        height, width = stored_size(record.image)
        if len(items) % (height * width):
            raise DataError(
                f"{MASK} has {len(items)} values, which are no masks of {width} x {height} pixels."
            )
        items = items.reshape(-1, height, width)
    else:
        items = [None if _is_absent(encoded) else encoded for encoded in features.texts(MASK)]
    weights = features.numbers(MASK_WEIGHT)
    for key, column in {MASK: items, MASK_WEIGHT: weights}.items():
        if len(column) not in (0, record.num_objects):
            raise DataError(f"{key} has {len(column)} entries for {record.num_objects} boxes.")
    masks = StoredMasks(items, record.image) if len(items) else None
    return {"masks": masks, "mask_weights": weights or None}


def _is_absent(mask: bytes) -> bool:
    """Tells whether a mask is empty, or a PNG that `convert` marked absent after its header."""
    return not mask or mask.startswith(b"tEXtmask\0absent", 37)


def _keypoints(record: _Record) -> _Fields:
    features = record.features
    y, x, visibility = (features.numbers(KEYPOINT + key) for key in ("y", "x", "visibility"))
    texts = features.texts(KEYPOINT + "text")
    if len(x) != len(y) or len(visibility) not in (0, len(y)):
        raise DataError(
            f"{KEYPOINT}y has {len(y)} values, x has {len(x)}, and visibility {len(visibility)}."
        )
    if not y:
        return {}
    points = record.per_object(KEYPOINT + "y", np.array([y, x], np.float32).T)
    points = points.reshape(record.num_objects, -1, 2)
    seen = np.reshape(visibility, points.shape[:2]) if visibility else np.full(points.shape[:2], 2)
    seen = np.where(np.isin(seen, (1, 2)) & ~np.isnan(points).any(-1), seen, 0).astype(np.uint8)
    points[seen == 0] = np.nan
    count = points.shape[1]
    names = texts[:count] if len(texts) == len(y) else []
    fields = {"keypoints": points, "keypoint_visibility": seen}
    if list(names) * record.num_objects == list(texts):
        return fields | {"keypoint_names": tuple(name.decode(errors="replace") for name in names)}
    return fields | _by_name(points, seen, texts) if names else fields


def _by_name(points: np.ndarray, seen: np.ndarray, texts: Sequence[bytes]) -> _Fields:
    """Gives each keypoint name a column, for objects that name different keypoints."""
    return {
        "keypoints": _in_columns(points, texts, np.nan),
        "keypoint_visibility": _in_columns(seen, texts, 0),
        "keypoint_names": tuple(text.decode(errors="replace") for text in dict.fromkeys(texts)),
    }


def _in_columns(values: np.ndarray, texts: Sequence[bytes], absent: float) -> np.ndarray:
    columns = {text: column for column, text in enumerate(dict.fromkeys(texts))}
    check_num_keypoints(len(values), len(columns))
    places = np.reshape([columns[text] for text in texts], values.shape[:2])
    spread = np.full((len(values), len(columns), *values.shape[2:]), absent, values.dtype)
    spread[np.arange(len(values))[:, None], places] = values
    return spread


def _keypoint_depths(record: _Record) -> _Fields:
    """Reads the depths. As in TFOD, their weights are 0 unless they are stored."""
    features, found = record.features, {}
    count, texts = len(features.numbers(KEYPOINT + "y")), features.texts(KEYPOINT + "text")
    for name, key in {"keypoint_depths": DEPTH, "keypoint_depth_weights": DEPTH_WEIGHT}.items():
        if len(values := features.numbers(key)) not in (0, count):
            raise DataError(f"{key} has {len(values)} values, but {KEYPOINT}y has {count}.")
        if count:
            rows = record.per_object(key, np.array(values or [0] * count, np.float32))
            are_alike = list(texts[: rows.shape[1]]) * len(rows) == list(texts)
            found[name] = rows if are_alike or len(texts) != count else _in_columns(rows, texts, 0)
    return found


def _dense_pose(record: _Record) -> _Fields:
    counts = record.features.values(DENSE_POSE + "num", "int64_list")
    if len(counts) != record.num_objects or min(counts, default=0) < 0:
        raise DataError(
            f"{DENSE_POSE}num must count the points of {record.num_objects} objects, but is "
            f"{counts!s:.80}."
        )
    columns = [record.column(DENSE_POSE + name, sum(counts)) for name in DENSE_POSE_COLUMNS]
    return {"dense_pose": np.split(np.stack(columns, -1), np.cumsum(counts, dtype=int))[:-1]}


def _context_features(record: _Record) -> _Fields:
    features = record.features
    lengths = features.values(CONTEXT_LENGTH, "int64_list")
    is_floats = features.kind(CONTEXT) == "float_list"
    values = features.floats(CONTEXT) if is_floats else np.array(features.numbers(CONTEXT))
    if len(lengths) != 1 or lengths[0] < 1 or len(values) % lengths[0]:
        raise DataError(
            f"{CONTEXT} has {len(values)} values, which are no features of the length that "
            f"{CONTEXT_LENGTH} gives: {lengths!s:.40}."
        )
    return {"context_features": values.reshape(-1, lengths[0])}


def _rotated_boxes(record: _Record) -> _Fields:
    columns = [record.column(ROTATED + axis, 4 * record.num_objects) for axis in "yx"]
    return {"rotated_boxes": np.stack(columns, -1).reshape(-1, 4, 2)}


def _segmentation(record: _Record) -> _Fields:
    """Reads a map. With a label map, the names of its class ids win over the ids."""
    features, label_map = record.features, record.label_map
    if not any(encoded := features.texts(PANOPTIC)):
        own = next(filter(None, features.texts(SEMANTIC)), None)
        return {"segmentation": own and StoredMap.of(own, has_labels=False)}
    found = StoredMap(functools.partial(_ids_as_labels, encoded[0]), highest_value(encoded[0]))
    ids, texts = features.values(PANOPTIC_IDS, "int64_list"), features.texts(PANOPTIC_TEXTS)
    if len(ids) != len(texts) or not all(0 < id_ <= IN_TWO_BYTES for id_ in ids):
        raise DataError(f"{PANOPTIC_TEXTS} must name each class id of {PANOPTIC_IDS}.")
    if label_map is not None and texts:
        labels = (label_map.label_of(text.decode(errors="replace")) for text in texts)
        table = np.full(max(ids), -1)
        table[np.subtract(ids, 1)] = [-1 if label is None else label for label in labels]
        found = found.renumbered(table)
    return {"segmentation": found}


def _ids_as_labels(encoded: bytes) -> np.ndarray:
    return without_highest(integers_in(encoded).astype(np.int32) - 1)


def _scores(record: _Record) -> _Fields:
    values = np.array(record.features.numbers(SCORES), np.float32)
    return {"scores": record.per_object(SCORES, values)} if values.size else {}


def _additional_channels(record: _Record) -> _Fields:
    return {"additional_channels": record.features.texts(CHANNELS)}


def _image_labels(record: _Record) -> _Fields:
    """Reads the image's classes. As in TFOD, text wins over ids, and unknown text is left out."""
    features, label_map = record.features, record.label_map

    def labels_of(key: str) -> list[Any]:
        return [id_ - 1 for id_ in features.values(key, "int64_list")]

    labels, confidences = labels_of(IMAGE_ID), features.numbers(IMAGE_CONFIDENCE)
    if label_map is not None and any(texts := features.texts(IMAGE_TEXT)):
        labels = [label_map.label_of(text.decode(errors="replace")) for text in texts]
    known = [index for index, label in enumerate(labels) if label is not None]
    if len(confidences) == len(labels):
        confidences = [confidences[index] for index in known]
    return {
        "image_labels": [labels[index] for index in known],
        "image_confidences": confidences,
        "negative_labels": labels_of(NEGATIVE),
        "not_exhaustive_labels": labels_of(NOT_EXHAUSTIVE),
    }


_PARSERS: dict[str, tuple[tuple[str, ...], Callable[[_Record], _Fields]]] = {
    "masks": ((MASK,), _masks),
    "keypoints": ((KEYPOINT + "y", KEYPOINT + "x"), _keypoints),
    "scores": ((SCORES,), _scores),
    "additional_channels": ((CHANNELS,), _additional_channels),
    "image_labels": ((IMAGE_TEXT, IMAGE_ID, NEGATIVE, NOT_EXHAUSTIVE), _image_labels),
    "keypoint_depths": ((DEPTH, DEPTH_WEIGHT), _keypoint_depths),
    "dense_pose": ((DENSE_POSE + "num",), _dense_pose),
    "context_features": ((CONTEXT, CONTEXT_LENGTH), _context_features),
    "rotated_boxes": ((ROTATED + "y", ROTATED + "x"), _rotated_boxes),
    "segmentation": ((SEMANTIC, PANOPTIC), _segmentation),
    **{f.group: ((f.key,), functools.partial(_plain, f)) for f in STORED_FIELDS if f.group},
}
