"""Stores an `Example`'s annotations under TFOD's keys: the reverse of `tf_example.parse`."""

import collections
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example, as_array, required_field
from jaxdet_input._src.core.fields import USUAL_FIELDS
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.sources.formats.records import tf_example as keys
from jaxdet_input._src.sources.formats.records import tf_features, tf_optional
from jaxdet_input._src.sources.formats.records.tf_features import TEXT_LISTS, Features

_KINDS = {
    **dict.fromkeys(keys.CORNERS, np.float32),
    **{f.key: np.float32 if np.dtype(f.dtype).kind == "f" else np.int64 for f in USUAL_FIELDS},
    keys.ID: np.int64,
}


def serialize(example: Example, label_map: LabelMap) -> bytes:
    """Encodes an example as a `tf.Example`, without its masks and additional channels."""
    features = features_of(example, label_map, collections.Counter())
    features.put(keys.IMAGE, [example.image])
    return features.serialize()


def features_of(
    example: Example, label_map: LabelMap | None, notes: collections.Counter[str]
) -> Features:
    """Converts all of an example but its pixels and what `further.py` stores to features."""
    features = Features(b"")
    features.put(keys.SOURCE_ID, [as_bytes(example.source_id)])
    for key, column in zip(keys.CORNERS, example.boxes.T, strict=True):
        features.put(key, column)
    features.put(keys.ID, example.labels + 1)
    unknown = iter(example.unknown_names)
    texts = [next(unknown) if i < 0 else class_text(label_map, i) for i in example.labels.tolist()]
    if all(texts):
        features.put(keys.TEXT, list(map(as_bytes, texts)))
    elif example.unknown_names:
        raise DataError("a class without a name of its own shares the image with an unknown one.")
    for field in USUAL_FIELDS:
        if (values := getattr(example, field.name)) is not None:
            features.put(field.key, values)
    if required_field(example, "keypoints") is not None:
        _put_keypoints(features, example)
    if required_field(example, "scores") is not None:
        features.put(tf_optional.SCORES, as_array("scores", example.scores, np.float32))
    _put_image_labels(features, example, label_map)
    for name, values in example.object_extras.items():
        if (count := len(example.boxes)) and np.size(np.asarray(values, object)) % count:
            notes[f"records do not have {name!r} for each of their objects"] += 1
        is_key = name.startswith(keys.OBJECT) and not name.startswith(keys.NOT_EXTRAS)
        _put_extra(features, name if is_key else tf_features.OBJECT_EXTRA + name, values, notes)
    for name, values in example.image_extras.items():
        is_taken = name in features.by_key or name.startswith((keys.OBJECT, *keys.NOT_EXTRAS))
        key = tf_features.IMAGE_EXTRA + name if is_taken else name
        _put_extra(features, key, values, notes)
        if features.kind(key) == "bytes_list" and np.shape(values) == (1,):
            features.put(TEXT_LISTS, [*features.texts(TEXT_LISTS), key.encode()])
    return features


def add_texts(features: Features, original: Features, example: Example) -> None:
    """Copies those byte strings of a record with other keys that are not the image's extras."""
    for key in original.by_key.keys() - example.image_extras.keys():
        is_bytes = original.kind(key) == "bytes_list"
        if is_bytes and (texts := list(original.texts(key))) != [example.image]:
            is_taken = key in features.by_key or key in (keys.IMAGE, tf_optional.MASK)
            features.put(tf_features.IMAGE_EXTRA + key if is_taken else key, texts)


def cast_for_tfod(features: Features, example: Example) -> Features:
    """Casts a stored record's features to the types that TFOD requires, keeping every key."""
    for key, dtype in _KINDS.items():
        if features.kind(key):
            features.put(key, np.array(features.numbers(key), dtype))
    if features.kind(keys.SOURCE_ID) == "int64_list":
        features.put(keys.SOURCE_ID, [as_bytes(example.source_id)])
    return features


def class_text(label_map: LabelMap | None, label: int) -> str:
    """Returns a text that stands for this label alone, or `""`. Names can be shared or missing."""
    if label_map is None or label >= label_map.num_classes:
        return ""
    if label_map.label_of(label_map.names[label]) == label:
        return label_map.names[label]
    return next((text for text, found in label_map.aliases.items() if found == label), "")


def _put_keypoints(features: Features, example: Example) -> None:
    points = as_array("keypoints", example.keypoints, np.float32)
    seen = 2 if example.keypoint_visibility is None else example.keypoint_visibility
    seen = np.where(np.isnan(points).any(-1), 0, seen).astype(np.int64)
    for axis, name in enumerate("yx"):
        features.put(tf_optional.KEYPOINT + name, np.where(seen, points[..., axis], 0))
    features.put(tf_optional.KEYPOINT + "visibility", seen)
    if example.keypoint_names:
        names = list(map(as_bytes, example.keypoint_names))
        features.put(tf_optional.KEYPOINT + "text", names * len(points))


def _put_image_labels(features: Features, example: Example, label_map: LabelMap | None) -> None:
    labels: dict[str, Iterable[int]] = {
        tf_optional.IMAGE_ID: required_field(example, "image_labels"),
        tf_optional.NEGATIVE: example.negative_labels,
        tf_optional.NOT_EXHAUSTIVE: example.not_exhaustive_labels,
    }
    for key, values in labels.items():
        if (ids := np.asarray(values, np.int64) + 1).size:
            features.put(key, ids)
    texts = [class_text(label_map, int(label)) for label in example.image_labels]
    if texts and all(texts):
        features.put(tf_optional.IMAGE_TEXT, list(map(as_bytes, texts)))
    if len(example.image_confidences):
        features.put(tf_optional.IMAGE_CONFIDENCE, np.array(example.image_confidences, np.float32))


def _put_extra(features: Features, key: str, stored: Any, notes: collections.Counter[str]) -> None:
    try:
        values = np.asarray(stored)
    except ValueError:
        raise DataError(f"the rows of the extra {key!r} differ in length. Pad them.") from None
    if values.dtype.kind not in "biuf":
        features.put(key, list(map(as_bytes, np.asarray(stored, object).ravel())))
        return
    if values.dtype == np.float64 and not np.array_equal(values, values.astype("f4"), True):
        notes[f"records have {key!r} rounded to float32"] += 1
    features.put(key, values)


def as_bytes(text: object) -> bytes:
    """Encodes text for a record, with escapes for what UTF-8 cannot hold."""
    return text if isinstance(text, bytes) else str(text).encode(errors="backslashreplace")
