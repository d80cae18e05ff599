"""The table of annotation fields, which the host, the scene, the cache and the writer loop over."""

from collections.abc import Container
from typing import Any, Literal, NamedTuple

import numpy as np

# Groups of fields that most pipelines do not need, with the `Pipeline` argument that asks for each.
OPTIONAL_FIELDS = {
    "masks": "masks",
    "keypoints": "keypoints",
    "scores": "use_multiclass_scores",
    "additional_channels": "num_additional_channels",
    "image_labels": "image_labels",
    "extras": "extras",
}
EXTRA = "extras."  # Goes before the names of the user's own fields.


class Field(NamedTuple):
    """One array that travels with an image.

    Attributes:
        shape: Of one object's or one image's value. A name stands for a size that the pipeline
            sets: `K` classes, `P` keypoints, `A` additional channels, the canvas's `H` and `W`,
            and `planes`, one for each eight object slots.
        per: Whether there is a value for each object, or one for the image.
        geometry: How it follows a crop, a flip or a warp: as `yxyx` boxes or `(y, x)` points, both
            in fractions of the picture, or as a plane that lies over the image pixel for pixel.
        empty: Its value in a slot of a `Batch` that holds no object.
        default: Makes the field *plain*: it is copied from `Example`'s attribute of the same name,
            and has this value where that is None. `host/rows.py` works out the others.
        key: Where a `tf.Example` stores a plain field.
        group: The one of the `OPTIONAL_FIELDS` that it comes with. None is always.
        visibility: For points, the field that says which of them count.
        in_batch: Whether `Batch` has it, under the same name.
    """

    name: str
    dtype: Any
    shape: tuple[Any, ...] = ()
    per: Literal["object", "image"] = "object"
    geometry: Literal["box", "points", "plane"] | None = None
    empty: int = 0
    default: float | None = None
    key: str = ""
    group: str | None = None
    visibility: str = ""
    in_batch: bool = True

    def shape_with(self, objects: int) -> tuple[Any, ...]:
        """Returns the shape of its array for an image with so many objects."""
        return (objects, *self.shape) if self.per == "object" else self.shape


FIELDS = (
    Field("boxes", np.float32, (4,), geometry="box"),
    Field("labels", np.int32, empty=-1),
    Field("valid", np.bool_),
    Field("weights", np.float32, default=1, key="image/object/weight"),
    Field("area", np.float32, default=0, key="image/object/area"),
    Field("is_crowd", np.bool_, default=0, key="image/object/is_crowd"),
    Field("difficult", np.bool_, default=0, key="image/object/difficult"),
    Field("group_of", np.bool_, default=0, key="image/object/group_of"),
    Field("scores", np.float32, ("K",), group="scores", in_batch=False),
    Field("keypoints", np.float32, ("P", 2), geometry="points", group="keypoints",
          visibility="keypoint_visibility"),
    Field("keypoint_visibility", np.bool_, ("P",), group="keypoints"),
    # Slot k is bit k % 8 of plane k // 8, so one lookup moves eight masks.
    Field("masks", np.uint8, ("planes", "H", "W"), "image", "plane", group="masks"),
    Field("has_mask", np.bool_, group="masks", in_batch=False),
    Field("mask_weights", np.float32, default=1, group="masks"),
    Field("additional_channels", np.uint8, ("H", "W", "A"), "image", "plane",
          group="additional_channels", in_batch=False),
    Field("image_classes", np.float32, ("K",), "image", group="image_labels"),
    Field("verified_neg_classes", np.float32, ("K",), "image", group="image_labels"),
    Field("not_exhaustive_classes", np.float32, ("K",), "image", group="image_labels"),
    # Those of `image_classes` that were found to be there, for the ops that join images.
    Field("present_classes", np.bool_, ("K",), "image", group="image_labels", in_batch=False),
)  # fmt: skip
PLAIN_FIELDS = tuple(field for field in FIELDS if field.default is not None)
STORED_FIELDS = tuple(field for field in PLAIN_FIELDS if field.key)


def fields_in(names: Container[str], geometry: str | None = None) -> list[Field]:
    """Returns the fields that have these names, or only those of one geometry."""
    return [f for f in FIELDS if f.name in names and geometry in (None, f.geometry)]
