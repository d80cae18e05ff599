"""`tf.Example` messages with TFOD's keys, to and from `Example`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, text_format

from jaxdet_input._src.errors import DataError, listing
from jaxdet_input._src.example import Example
from jaxdet_input._src.label_map import LabelMap

# The wire format of tf.Example. Field 2 of the top message exists only in tf.SequenceExample.
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED
                                     type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED
                                      type: TYPE_FLOAT } }
message_type { name: "Ints" field { name: "value" number: 1 label: LABEL_REPEATED
                                    type: TYPE_INT64 } }
message_type {
  name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type: TYPE_MESSAGE type_name: ".Bytes" oneof_index: 0 }
  field { name: "float_list" number: 2 type: TYPE_MESSAGE type_name: ".Floats" oneof_index: 0 }
  field { name: "int64_list" number: 3 type: TYPE_MESSAGE type_name: ".Ints" oneof_index: 0 }
}
message_type {
  name: "Features"
  nested_type {
    name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_MESSAGE type_name: ".Feature" }
  }
  field { name: "feature" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE
          type_name: ".Features.FeatureEntry" }
}
message_type {
  name: "Example"
  field { name: "features" number: 1 type: TYPE_MESSAGE type_name: ".Features" }
  field { name: "feature_lists" number: 2 type: TYPE_BYTES }
}
"""
# A pool of our own, so that nothing clashes if the user also imports TensorFlow.
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
TFExample: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Example"))

_IMAGE, _SOURCE_ID, _FILENAME = "image/encoded", "image/source_id", "image/filename"
_OBJECT = "image/object/"
_CORNERS = [f"{_OBJECT}bbox/{corner}" for corner in ("ymin", "xmin", "ymax", "xmax")]
_TEXT, _ID = f"{_OBJECT}class/text", f"{_OBJECT}class/label"
_OPTIONAL = {
    "weights": f"{_OBJECT}weight",
    "area": f"{_OBJECT}area",
    "is_crowd": f"{_OBJECT}is_crowd",
    "difficult": f"{_OBJECT}difficult",
    "group_of": f"{_OBJECT}group_of",
}
_NOT_EXTRAS = (
    *_CORNERS,
    *_OPTIONAL.values(),
    *(_IMAGE, _SOURCE_ID, _FILENAME, _TEXT, "image/format", "image/key/"),
    *(_ID, "image/height", "image/width", f"{_OBJECT}mask", f"{_OBJECT}keypoint/"),
)
_DTYPES = {"float_list": np.float32, "int64_list": np.int64}


class _Features:
    """The features of one record."""

    def __init__(self, record: bytes) -> None:
        try:
            parsed = TFExample.FromString(record)
        except message.DecodeError:
            raise DataError("the record is not a tf.Example.") from None
        if parsed.feature_lists:
            raise DataError("the record is a tf.SequenceExample. Only tf.Example is supported.")
        self.by_key = parsed.features.feature

    def _values(self, key: str, *kinds: str) -> Sequence[Any]:
        feature = self.by_key.get(key)
        kind = None if feature is None else feature.WhichOneof("kind")
        values = () if kind is None else getattr(feature, kind).value
        if values and kind not in kinds:
            raise DataError(f"{key} is stored as {kind}, but should be {kinds[0]}.")
        return values[:]

    def texts(self, key: str) -> Sequence[bytes]:
        return self._values(key, "bytes_list")

    def numbers(self, key: str) -> Sequence[float]:
        return self._values(key, "float_list", "int64_list")

    def source_id(self) -> str:
        ids = self._values(_SOURCE_ID, "bytes_list", "int64_list")
        found = next(filter(lambda id_: id_ != b"", [*ids, *self.texts(_FILENAME)]), b"")
        return found.decode(errors="replace") if isinstance(found, bytes) else str(found)

    def extras(self) -> dict[str, np.ndarray]:
        """The numeric features that have no field in `Example`, flat as they are stored."""
        others = {key: self.by_key[key] for key in self.by_key if not key.startswith(_NOT_EXTRAS)}
        return {
            key: np.array(getattr(feature, kind).value, _DTYPES[kind])
            for key, feature in others.items()
            if (kind := feature.WhichOneof("kind")) in _DTYPES
        }


def parse_source_id(record: bytes) -> str:
    """The image's id, or else its file name."""
    return _Features(record).source_id()


def parse(record: bytes, label_map: LabelMap | None) -> Example:
    """Reads a record. With a label map, class text wins over class numbers, as in TFOD."""
    features = _Features(record)
    images = features.texts(_IMAGE)
    if len(images) != 1:
        raise DataError(
            f"expected one image under {_IMAGE!r}, but found {len(images)}. The record needs "
            f"TFOD's keys, and has: {listing(sorted(features.by_key)) or 'none'}."
        )
    corners = [features.numbers(key) for key in _CORNERS]
    optional = {key: values for key in _OPTIONAL.values() if (values := features.numbers(key))}
    texts = features.texts(_TEXT)
    by_text = label_map is not None and any(texts)
    classes: dict[str, Any] = {_TEXT: texts} if by_text else {_ID: features.numbers(_ID)}
    if any(texts) and not by_text and not classes[_ID]:
        raise DataError(
            f"the classes are given only as text, such as {texts[0].decode(errors='replace')!r}. "
            "Pass a label map."
        )
    for key, column in (dict(zip(_CORNERS, corners, strict=True)) | classes | optional).items():
        if len(column) != len(corners[0]):
            raise DataError(
                f"{key} has {len(column)} values, but {_CORNERS[0]} has {len(corners[0])}."
            )

    unknown: list[str] = []
    if label_map is not None and by_text:
        names = [text.decode(errors="replace") for text in texts]
        found = [label_map.label_of(name) for name in names]
        unknown = [name for name, label in zip(names, found, strict=True) if label is None]
        labels: Sequence[float] = [-1 if label is None else label for label in found]
    else:
        labels = [id_ - 1 for id_ in features.numbers(_ID)]
        if labels and min(labels) < 0:
            highest = f" to {label_map.num_classes}" if label_map else ""
            raise DataError(
                f"{_ID} holds the id {min(labels) + 1}, but ids run from 1{highest}; "
                "0 is the background."
            )

    extras = features.extras()
    return Example(
        images[0],
        np.array(corners, np.float32).T,
        labels,
        source_id=features.source_id(),
        object_extras={key: value for key, value in extras.items() if key.startswith(_OBJECT)},
        image_extras={key: value for key, value in extras.items() if not key.startswith(_OBJECT)},
        unknown_names=tuple(unknown),
        **{name: optional.get(key) for name, key in _OPTIONAL.items()},
    )


def serialize(example: Example, label_map: LabelMap) -> bytes:
    """Writes an example's encoded image, id and objects."""
    result = TFExample()
    feature = result.features.feature
    feature[_IMAGE].bytes_list.value.append(example.image)
    feature[_SOURCE_ID].bytes_list.value.append(example.source_id.encode())
    for key, column in zip(_CORNERS, example.boxes.T, strict=True):
        feature[key].float_list.value.extend(column)
    feature[_ID].int64_list.value.extend(label_map.to_ids(example.labels).tolist())
    feature[_TEXT].bytes_list.value.extend(label_map.names[i].encode() for i in example.labels)
    for name, key in _OPTIONAL.items():
        if (values := getattr(example, name)) is None:
            continue
        if values.dtype == np.bool_:
            feature[key].int64_list.value.extend(values.astype(int).tolist())
        else:
            feature[key].float_list.value.extend(values)
    return result.SerializeToString(deterministic=True)
