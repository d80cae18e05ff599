"""Parses `tf.Example` messages as TensorFlow Datasets lays them out."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import Relabeling
from jaxdet_input._src.io.images import Exif, oriented, stored_size
from jaxdet_input._src.io.masks import StoredMasks
from jaxdet_input._src.sources.formats.records.tf_example import first_id
from jaxdet_input._src.sources.formats.records.tf_features import Features, Record
from jaxdet_input._src.sources.texts import as_extra

_IDS = ("image/id", "image_id", "id", "image/filename", "image/file_name", "filename")
_FLAGS = {"is_crowd": "is_crowd", "difficult": "is_difficult", "group_of": "is_group_of"}
_IMAGE_LABELS = {
    "negative_labels": "neg_category_ids",
    "not_exhaustive_labels": "not_exhaustive_category_ids",
}


@dataclasses.dataclass(frozen=True)
class Schema:
    """The keys that a dataset uses."""

    image: str
    group: str  # What the keys of objects begin with, such as `objects/`.
    boxes: str
    box_format: str
    label: str | None
    num_classes: int
    masks: str | None
    counts_y_upwards: bool  # True of KITTI.

    @classmethod
    def of(cls, leaves: Mapping[str, Any], dataset: str, folder: str) -> Self:
        """Finds the keys among the features of `Metadata`."""

        def keys(kind: str, prefix: str, *preferred: str) -> list[str]:
            found = sorted(
                k for k, leaf in leaves.items() if leaf.HasField(kind) and k.startswith(prefix)
            )
            return sorted(found, key=lambda key: key.removeprefix(prefix) not in preferred)

        boxes = keys("bounding_box", "", "objects/bbox")
        images = keys("image", "", "image")
        if not boxes or not images:
            raise DataError(
                f"{folder} is no detection dataset: it needs an Image and a BBoxFeature, and has "
                f"{listing(filter(None, leaves)) or 'none'}."
            )
        group = boxes[0][: boxes[0].rfind("/") + 1]
        label = next(iter(keys("class_label", group, "label", "type", "category")), None)
        return cls(
            image=images[0],
            group=group,
            boxes=boxes[0],
            box_format=leaves[boxes[0]].bounding_box.bbox_format or "REL_YXYX",
            label=label,
            num_classes=leaves[label].class_label.num_classes if label else 1,
            masks=next(iter(keys("image", group, "segmentation", "mask")), None) if group else None,
            counts_y_upwards=dataset == "kitti",
        )


@dataclasses.dataclass(frozen=True)
class TfdsParser:
    """Reads the records of one dataset."""

    schema: Schema
    relabeling: Relabeling
    exif: Exif

    @property
    def class_table(self) -> list[int]:
        return self.relabeling.table.tolist()

    def source_id(self, record: Record) -> str:
        """Returns the image's id, or else its file name."""
        return first_id(Features(record), *_IDS)

    def example(self, record: Record, fields: Collection[str]) -> Example:
        schema, features = self.schema, Features(record)
        if len(images := features.texts(schema.image)) != 1:
            raise DataError(f"expected one image under {schema.image!r}, but found {len(images)}.")
        image = oriented(images[0], self.exif)
        boxes = self._boxes(features, image)
        stored = (
            self._classes(features, schema.label) if schema.label else np.zeros(len(boxes), int)
        )
        labels, unknown = self.relabeling.objects(stored)

        optional: dict[str, Any] = {"area": features.numbers(f"{schema.group}area") or None}
        for name, key in _FLAGS.items():
            if values := features.numbers(schema.group + key):
                optional[name] = np.greater(values, 0)  # Open Images has -1 for unknown.
        if "masks" in fields and schema.masks:
            optional["masks"] = StoredMasks(features.texts(schema.masks), image)
        if "image_labels" in fields:
            for name, key in _IMAGE_LABELS.items():
                optional[name] = self.relabeling.known(self._classes(features, key))
        known = schema.boxes, schema.label or schema.boxes
        extras = self._extras(features, known) if "extras" in fields else {}
        of_objects = {
            k: v for k, v in extras.items() if schema.group and k.startswith(schema.group)
        }
        return Example(
            image,
            boxes,
            labels,
            source_id=first_id(features, *_IDS),
            object_extras=of_objects,
            image_extras={key: value for key, value in extras.items() if key not in of_objects},
            unknown_names=unknown,
            **optional,
        )

    def _extras(self, features: Features, known: tuple[str, ...]) -> dict[str, Any]:
        schema, extras = self.schema, dict[str, Any](features.numeric(known))
        for key, texts in features.strings(known).items():
            if key not in (schema.image, schema.masks):
                per_object = bool(schema.group) and key.startswith(schema.group)
                extras[key] = as_extra(texts, per_object=per_object)
        return extras

    def _classes(self, features: Features, key: str) -> np.ndarray:
        stored, count = features.values(key, "int64_list"), len(self.relabeling.table)
        if wrong := [label for label in stored if not 0 <= label < count]:
            raise DataError(f"{key} holds {wrong[0]}, but labels run from 0 to {count - 1}.")
        return np.array(stored, int)

    def _boxes(self, features: Features, image: bytes) -> np.ndarray:
        format = self.schema.box_format
        if len(values := features.numbers(self.schema.boxes)) % 4:
            raise DataError(f"{self.schema.boxes} has {len(values)} values, not four for each box.")
        boxes = np.reshape(values, (-1, 4)).astype(float)
        if format == "XYWH":
            boxes[:, 2:] += boxes[:, :2]
        if not format.endswith("YXYX"):
            boxes = boxes[:, [1, 0, 3, 2]]
        if not format.startswith("REL"):
            boxes /= stored_size(image) * 2
        if self.schema.counts_y_upwards:
            boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
        return boxes
