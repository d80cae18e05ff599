"""The keys of a `tf.Example` that only some pipelines ask for: masks, keypoints and the like."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.limits import check_num_keypoints
from jaxdet_input._src.io.images import stored_size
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


def parse_optional(
    features: Features,
    image: bytes,
    num_objects: int,
    label_map: LabelMap | None,
    names: Collection[str],
) -> _Fields:
    """Returns the named fields as arguments of `Example`, with their errors under `faults`."""
    fields: _Fields = {"faults": {}}
    for name, (keys, parse) in _PARSERS.items():
        if name in names and any(map(features.by_key.__contains__, keys)):
            try:
                fields |= parse(_Record(features, image, num_objects, label_map))
            except DataError as error:
                fields["faults"][name] = str(error)
    return fields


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
    columns = {text: column for column, text in enumerate(dict.fromkeys(texts))}
    check_num_keypoints(len(points), len(columns))
    places = np.arange(len(points))[:, None], np.reshape([columns[t] for t in texts], seen.shape)
    all_points = np.full((len(points), len(columns), 2), np.nan, np.float32)
    all_seen = np.zeros(all_points.shape[:2], np.uint8)
    all_points[places], all_seen[places] = points, seen
    names = tuple(text.decode(errors="replace") for text in columns)
    return {"keypoints": all_points, "keypoint_visibility": all_seen, "keypoint_names": names}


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
}
