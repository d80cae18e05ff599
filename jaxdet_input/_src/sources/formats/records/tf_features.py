"""The wire format of `tf.Example` and `tf.SequenceExample`, without TensorFlow."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import message

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.limits import MAX_OBJECTS, check_num_objects, check_record_size
from jaxdet_input._src.io.protos import message_class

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
message_type { name: "FeatureList" field { name: "feature" number: 1 label: LABEL_REPEATED
                                           type: TYPE_MESSAGE type_name: ".Feature" } }
message_type {
  name: "Lists"
  nested_type {
    name: "FeatureListEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_MESSAGE type_name: ".FeatureList" }
  }
  field { name: "feature_list" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE
          type_name: ".Lists.FeatureListEntry" }
}
message_type {
  name: "Example"
  field { name: "features" number: 1 type: TYPE_MESSAGE type_name: ".Features" }
  field { name: "feature_lists" number: 2 type: TYPE_MESSAGE type_name: ".Lists" }
}
"""
TFExample: Any = message_class(_SCHEMA, "Example")

Record = bytes | memoryview

_FEW_VALUES = 32
_DTYPES = {"float_list": np.float32, "int64_list": np.int64}
# Where an extra is stored whose own name would be read as something else.
OBJECT_EXTRA, IMAGE_EXTRA = "image/object/extras/", "image/extras/"
# Names the image's extras that are lists of one string. Any other single string stands for itself.
TEXT_LISTS = "image/text_lists"
_SEVERAL_PER_OBJECT = (
    "image/object/keypoint/",
    "image/object/class/multiclass_scores",
    "image/object/densepose/",
    "image/object/rotated_box/",
)


def extra_name(key: str) -> str:
    return key.removeprefix(OBJECT_EXTRA if key.startswith(OBJECT_EXTRA) else IMAGE_EXTRA)


class Features:
    """The features of one record. An absent key has no values."""

    def __init__(self, record: Record) -> None:
        check_record_size(len(record))
        try:
            parsed = TFExample.FromString(record)
        except message.DecodeError:
            raise DataError("the record is not a tf.Example.") from None
        self._message, self.by_key = parsed, parsed.features.feature

    @property
    def lists(self) -> Any:
        """Returns by key the lists of a `tf.SequenceExample`, each with a `feature` per frame."""
        return self._message.feature_lists.feature_list

    @property
    def is_sequence(self) -> bool:
        return self._message.HasField("feature_lists") and bool(self.lists)

    def kind(self, key: str) -> str | None:
        """Returns `"bytes_list"`, `"float_list"`, `"int64_list"`, or None for an absent key."""
        feature = self.by_key.get(key)
        return None if feature is None else feature.WhichOneof("kind")

    def values(self, key: str, *kinds: str) -> Sequence[Any]:
        """Returns a feature's values, which must be of one of these kinds."""
        feature = self.by_key.get(key)
        if feature is None or (kind := feature.WhichOneof("kind")) is None:
            return ()
        values = getattr(feature, kind).value
        if kind not in kinds and values:
            raise DataError(f"{key} is stored as {kind}, but should be {kinds[0]}.")
        if len(values) > MAX_OBJECTS and not key.startswith(_SEVERAL_PER_OBJECT):
            check_num_objects(len(values))  # Before each becomes a Python object.
        return values[:]

    def texts(self, key: str) -> Sequence[bytes]:
        return self.values(key, "bytes_list")

    def numbers(self, key: str) -> Sequence[float]:
        return self.values(key, "float_list", "int64_list")

    def column(self, key: str) -> Any:
        """Returns what `numbers` does, but many floats as an array, which is then quicker."""
        feature = self.by_key.get(key)
        is_long = feature is not None and _FEW_VALUES < len(feature.float_list.value) <= MAX_OBJECTS
        return self.floats(key) if is_long else self.numbers(key)

    def floats(self, key: str) -> np.ndarray:
        """Returns a `float_list` as an array, making no Python object for each value."""
        floats = self.by_key[key].float_list
        floats.DiscardUnknownFields()
        packed = floats.SerializeToString()  # A short header, then the values as they are.
        return np.frombuffer(packed, "<f4", offset=len(packed) - 4 * len(floats.value))

    def numeric(self, except_prefixes: tuple[str, ...]) -> dict[str, np.ndarray]:
        """Returns the numeric features by key, flat as they are stored."""
        kinds = {key: self.kind(key) for key in self.by_key if not key.startswith(except_prefixes)}
        return {
            key: np.array(getattr(self.by_key[key], kind).value, _DTYPES[kind])
            for key, kind in kinds.items()
            if kind in _DTYPES
        }

    def strings(self, except_prefixes: tuple[str, ...]) -> dict[str, list[str]]:
        """Returns the features that are text in UTF-8, by key."""
        found = {}
        for key in self.by_key:
            if not key.startswith(except_prefixes) and self.kind(key) == "bytes_list":
                with contextlib.suppress(UnicodeDecodeError):  # Such as a second image.
                    found[key] = [text.decode() for text in self.by_key[key].bytes_list.value]
        return found

    def put(self, key: str, values: np.ndarray | list[Any]) -> None:
        """Sets a feature to the numbers of an array, flat, or to a list of byte strings."""
        feature = self.by_key[key]
        feature.Clear()
        if isinstance(values, list):
            feature.bytes_list.value.extend(values)
        elif values.dtype.kind == "f":
            feature.float_list.value.extend(values.ravel().tolist())
        else:
            feature.int64_list.value.extend(values.astype(np.int64).ravel().tolist())

    def serialize(self) -> bytes:
        """Encodes the record. The same features always give the same bytes."""
        return self._message.SerializeToString(deterministic=True)
