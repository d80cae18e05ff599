"""Parses `tf.Example` messages with TFOD's keys into `Example`s."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.fields import OPTIONAL_FIELDS, USUAL_FIELDS
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.io.images import Exif, Size, oriented
from jaxdet_input._src.sources.formats.records.tf_features import (
    OBJECT_EXTRA,
    TEXT_LISTS,
    Features,
    Record,
    extra_name,
)
from jaxdet_input._src.sources.formats.records.tf_optional import (
    CHANNELS,
    FAULTS,
    IMAGE_TEXT,
    PANOPTIC_IDS,
    PANOPTIC_TEXTS,
    ROTATED,
    parse_optional,
    plain_fields,
)
from jaxdet_input._src.sources.formats.records.tf_sequence import drawn_frame, frame_of
from jaxdet_input._src.sources.texts import as_extra

IMAGE, SOURCE_ID, FILENAME = "image/encoded", "image/source_id", "image/filename"
OBJECT = "image/object/"
CORNERS = [f"{OBJECT}bbox/{corner}" for corner in ("ymin", "xmin", "ymax", "xmax")]
TEXT, ID = f"{OBJECT}class/text", f"{OBJECT}class/label"
NOT_EXTRAS = (
    *CORNERS,
    *(field.key for field in USUAL_FIELDS),
    *(IMAGE, SOURCE_ID, FILENAME, TEXT, "image/format", "image/key/"),
    *(ID, "image/height", "image/width", f"{OBJECT}mask", f"{OBJECT}keypoint/"),
    *(ROTATED, PANOPTIC_IDS, PANOPTIC_TEXTS, TEXT_LISTS, FAULTS),
)
_NOT_TEXTS = (*NOT_EXTRAS, IMAGE_TEXT, CHANNELS, "image/segmentation/", "image/panoptic/")


@dataclasses.dataclass(frozen=True)
class TfodParser:
    """Parses records that have TFOD's keys."""

    label_map: LabelMap | None
    exif: Exif = "auto"
    class_table = None  # A label follows from the class's text or id alone.

    def source_id(self, record: Record) -> str:
        """Returns the image's id, or else its file name. A sequence has that of its first frame."""
        return _source_id(frame_of(Features(record), 0))

    def example(
        self, record: Record, fields: Collection[str], draw: Callable[[], int] | None = None
    ) -> Example:
        """Parses a record. Of a sequence it takes a frame, by the number that `draw` returns."""
        if (features := Features(record)).is_sequence:
            if draw is None:
                raise DataError(
                    "the record is a tf.SequenceExample, whose frames cannot be drawn from a "
                    "compressed file. Unpack it with `jaxdet-input convert`."
                )
            features = frame_of(features, drawn_frame(features, draw()))
        return parse(features, self.label_map, fields, self.exif)


def parse(
    features: Features,
    label_map: LabelMap | None,
    fields: Collection[str] = OPTIONAL_FIELDS,
    exif: Exif = "auto",
) -> Example:
    """Parses a record, with the optional fields in `fields`.

    With a label map, class text wins over class numbers, as in TFOD.
    """
    images = features.texts(IMAGE)
    if len(images) != 1:
        raise DataError(
            f"expected one image under {IMAGE!r}, but found {len(images)}. The record needs "
            f"TFOD's keys, and has: {listing(sorted(features.by_key)) or 'none'}."
        )
    corners = [features.column(key) for key in CORNERS]
    texts = features.texts(TEXT)
    by_text = label_map is not None and any(texts)
    classes: dict[str, Any] = {TEXT: texts} if by_text else {ID: features.numbers(ID)}
    if any(texts) and not by_text and not classes[ID]:
        raise DataError(
            f"the classes are given only as text, such as {texts[0].decode(errors='replace')!r}. "
            "Pass a label map."
        )
    for key, column in (dict(zip(CORNERS, corners, strict=True)) | classes).items():
        if len(column) != len(corners[0]):
            raise DataError(
                f"{key} has {len(column)} values, but {CORNERS[0]} has {len(corners[0])}."
            )

    unknown: list[str] = []
    if label_map is not None and by_text:
        # Each text is looked up once, since an aerial image has hundreds of objects of a class.
        found = {text: label_map.label_of(text.decode(errors="replace")) for text in set(texts)}
        labels: list[Any] = [*map(found.get, texts)]
        if None in found.values():
            unknown = [text.decode(errors="replace") for text in texts if found[text] is None]
            labels = [-1 if label is None else label for label in labels]
    else:
        labels = [id_ - 1 for id_ in features.numbers(ID)]
        if labels and min(labels) < 0:
            highest = f" to {label_map.num_classes}" if label_map else ""
            raise DataError(
                f"{ID} holds the id {min(labels) + 1}, but ids run from 1{highest}; "
                "0 is the background."
            )

    image = oriented(images[0], exif, lambda: _declared_size(features))
    further: dict[str, Any] = plain_fields(features, len(labels), USUAL_FIELDS)
    if "extras" in fields:
        further |= _extras(features, len(labels))
    return Example(
        image,
        np.array(corners, np.float32).T,
        labels,
        source_id=_source_id(features),
        unknown_names=tuple(unknown),
        **further | parse_optional(features, image, len(labels), label_map, fields),
    )


def _extras(features: Features, count: int) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {"object_extras": {}, "image_extras": {}}
    for key, values in features.numeric(NOT_EXTRAS).items():
        found["object_extras" if key.startswith(OBJECT) else "image_extras"][extra_name(key)] = (
            values
        )
    lists = features.texts(TEXT_LISTS)
    for key, texts in features.strings(_NOT_TEXTS).items():
        per_object = key.startswith(OBJECT_EXTRA) or (
            key.startswith(OBJECT) and len(texts) == count
        )
        extra = as_extra(texts, per_object=per_object, is_list=key.encode() in lists)
        found["object_extras" if per_object else "image_extras"][extra_name(key)] = extra
    return found


def _declared_size(features: Features) -> Size | None:
    keys = [key for key in ("image/height", "image/width") if features.kind(key) == "int64_list"]
    sides = [int(side) for key in keys for side in features.numbers(key)]
    return (sides[0], sides[1]) if len(sides) == 2 else None


def _source_id(features: Features) -> str:
    return first_id(features, SOURCE_ID, FILENAME)


def first_id(features: Features, *keys: str) -> str:
    """Returns the first non-empty text or integer under these keys, as a string."""
    for key in keys:
        for id_ in features.values(key, "bytes_list", "int64_list"):
            if id_ != b"":
                return id_.decode(errors="replace") if isinstance(id_, bytes) else str(id_)
    return ""
