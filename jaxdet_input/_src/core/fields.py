"""The table of annotation fields, which the host, the scene, the cache and the writer loop over."""

from collections.abc import Collection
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
    "rotated_boxes": "rotated_boxes",
    "segmentation": "segmentation",
    "track_ids": "track_ids",
    "keypoint_depths": "keypoint_depths",
    "dense_pose": "dense_pose",
    "context_features": "context_features",
}
# These go before the names of the user's own fields: those that stay as they are, and points.
EXTRA, POINTS = "extras.", "points."
VISIBILITY = "_visibility"  # Follows the name of the user's points, for the extra that goes along.


class Field(NamedTuple):
    """One array that travels with an image.

    Attributes:
        shape: Of one object's or one image's value. A name stands for a size that the pipeline
            sets: `K` classes, `P` keypoints, `D` DensePose points, `A` additional channels, `C`
            context features of length `L`, the canvas's `H` and `W`, and `planes`, one for each
            eight object slots.
        per: Whether there is a value for each object, or one for the image.
        geometry: How it follows a crop, a flip or a warp: as a `yxyx` box, as `(y, x)` points
            or as the four corners of a rotated box, all in fractions of the picture, or as a plane
            that lies over the image pixel for pixel.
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
    geometry: Literal["box", "points", "corners", "plane"] | None = None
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
    Field("rotated_boxes", np.float32, (4, 2), geometry="corners", group="rotated_boxes"),
    # Each pixel's class plus one, so that zeros are ignored. It is one byte where that is enough.
    Field("segmentation", np.uint16, ("H", "W"), "image", "plane", group="segmentation"),
    # Whether those classes are the objects' labels, and so change with them.
    Field("map_has_labels", np.bool_, (), "image", group="segmentation", in_batch=False),
    Field("track_ids", np.int32, empty=-1, default=-1, key="image/object/track/label",
          group="track_ids"),
    Field("keypoint_depths", np.float32, ("P",), group="keypoint_depths"),
    Field("keypoint_depth_weights", np.float32, ("P",), group="keypoint_depths"),
    Field("dense_pose_points", np.float32, ("D", 2), geometry="points", group="dense_pose",
          visibility="dense_pose_visibility"),
    Field("dense_pose_visibility", np.bool_, ("D",), group="dense_pose"),
    Field("dense_pose_parts", np.int32, ("D",), group="dense_pose"),
    Field("dense_pose_vu", np.float32, ("D", 2), group="dense_pose"),
    # What `dense_pose_vu` is after a flip. A row has it only if the pipeline has the table for it.
    Field("mirrored_vu", np.float32, ("D", 2), group="dense_pose", in_batch=False),
    Field("context_features", np.float32, ("C", "L"), "image", group="context_features"),
    Field("num_context_features", np.int32, (), "image", group="context_features"),
)  # fmt: skip
PLAIN_FIELDS = tuple(field for field in FIELDS if field.default is not None)
STORED_FIELDS = tuple(field for field in PLAIN_FIELDS if field.key)
USUAL_FIELDS = tuple(field for field in STORED_FIELDS if not field.group)  # They are always read.


def fields_in(names: Collection[str], geometry: str | None = None) -> list[Field]:
    """Returns the fields that have these names, or only those of one geometry.

    The user's points are among them, with no shape, and the other extras are not.
    """
    own = [points_field(name.removeprefix(POINTS)) for name in names if name.startswith(POINTS)]
    return [f for f in (*FIELDS, *own) if f.name in names and geometry in (None, f.geometry)]


def points_field(name: str) -> Field:
    """Returns the field of an extra that is declared as `Points`."""
    return Field(POINTS + name, np.float32, geometry="points", visibility=EXTRA + name + VISIBILITY)
