"""One stored example, as a source returns it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.fields import PLAIN_FIELDS, Field
from jaxdet_input._src.core.rotated import upright_hulls

# The other fields are checked where they are used, so that a step which drops objects may ignore
# those that its pipeline does not ask for.
_CHECKED = (Field("labels", np.int64), *(field for field in PLAIN_FIELDS if not field.group))


@dataclasses.dataclass(frozen=True, eq=False)
class Example:
    """An image and its `n` objects. Lists are converted to arrays.

    >>> Example(b"...", boxes=[[0.1, 0.2, 0.5, 0.6]], labels=[3]).boxes.shape
    (1, 4)

    Attributes:
        image: Encoded bytes, or a uint8 array `[height, width]` or `[height, width, 1, 3 or 4]`.
            For a pipeline with `pixel_range`, the array may have any type and any number of bands.
        boxes: `[n, 4]`, `(ymin, xmin, ymax, xmax)` as fractions of the image. With
            `rotated_boxes` they may be left out, and are then the upright boxes around those.
        labels: `[n]`, zero-based.
        source_id: The dataset's own name for the image.
        weights: `[n]` loss weights; 1 by default.
        is_crowd: `[n]`; false by default, like `difficult` and `group_of`.
        area: `[n]` in stored pixels; the box's area by default.
        masks: An array `[n, height, width]`, or a list in which each is an array, an encoded image
            or None. Values above zero are the object. A source's masks are decoded when indexed.
        mask_weights: `[n]`; by default 1, and 0 for an object without a mask.
        keypoints: `[n, K, 2]`, `(y, x)` as fractions of the image; NaN where not labelled.
        keypoint_visibility: `[n, K]`: 0 is not labelled, 1 is labelled but hidden, 2 is visible.
        keypoint_names: `[K]`, if the data names them.
        scores: `[n, num_classes]`, soft class scores.
        additional_channels: A list of encoded grey images or uint8 arrays, each of the image's
            size, or one array `[height, width, channels]`.
        image_labels: The classes that the image as a whole was checked for, zero-based.
        image_confidences: For each of those, 1 if it is present and 0 if it is absent.
        negative_labels: The classes known to be absent, as in LVIS.
        not_exhaustive_labels: The classes of which some objects have no box.
        rotated_boxes: `[n, 4, 2]`, four corners in any order, `(y, x)` as fractions of the image.
            An object whose corners are all NaN has only its upright box.
        segmentation: Each pixel's label, as integers `[height, width]` or an encoded image. -1 is
            ignored, and so is 255 in 8 bits and 65535 in 16. `np.asarray` decodes a source's map.
        track_ids: `[n]`, which tell the same object in other images; -1 by default.
        keypoint_depths: `[n, K]`, NaN where not known.
        keypoint_depth_weights: `[n, K]`; by default 1 where the depth is known.
        dense_pose: For each object an array `[points, 5]` of `(y, x, v, u, part)`: a place as
            fractions of the image, and the place on the body's surface. Parts run from 0 to 23.
        context_features: `[count, length]`, features of other images, as Context R-CNN takes them.
        object_extras: Your own arrays, with one row per object. They may be of strings.
        image_extras: Your own arrays or text for the whole image.
        unknown_names: The class text of objects that the label map lacks. Their label is -1.
        left_out: For each object that the source could not read, or whose mask or keypoints it
            could not, the cause. A pipeline counts them.
        faults: By field name, why a source could not read an optional field. It is an error only
            in a pipeline that asks for that field.

    Raises:
        DataError: If `boxes` is not `[n, 4]`, a label is not an integer, or the labels, weights,
            flags or areas are not one number per box.
    """

    image: bytes | np.ndarray = dataclasses.field(repr=False)
    boxes: Any = ()
    labels: Any = ()
    _: dataclasses.KW_ONLY
    source_id: str = ""
    weights: Any = None
    is_crowd: Any = None
    difficult: Any = None
    group_of: Any = None
    area: Any = None
    masks: Any = dataclasses.field(default=None, repr=False)
    mask_weights: Any = None
    keypoints: Any = None
    keypoint_visibility: Any = None
    keypoint_names: Sequence[str] = ()
    scores: Any = None
    additional_channels: Any = dataclasses.field(default=(), repr=False)
    image_labels: Any = ()
    image_confidences: Any = ()
    negative_labels: Any = ()
    not_exhaustive_labels: Any = ()
    object_extras: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    image_extras: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    unknown_names: Sequence[str] = ()
    left_out: Sequence[str] = ()
    faults: Mapping[str, str] = dataclasses.field(default_factory=dict)
    rotated_boxes: Any = None
    segmentation: Any = dataclasses.field(default=None, repr=False)
    track_ids: Any = None
    keypoint_depths: Any = None
    keypoint_depth_weights: Any = None
    dense_pose: Any = dataclasses.field(default=None, repr=False)
    context_features: Any = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        boxes = as_array("boxes", self.boxes, np.float32)
        if boxes.size == 0:
            boxes = boxes.reshape(0, 4)
            if self.rotated_boxes is not None and (count := np.size(self.labels)):
                boxes = upright_hulls(_shaped(self, "rotated_boxes", np.float32, (count, 4, 2)))
        if boxes.shape[1:] != (4,):
            raise DataError(f"boxes must have shape [n, 4], but has {list(boxes.shape)}.")
        object.__setattr__(self, "boxes", boxes)

        labels = np.asarray(self.labels)
        if labels.dtype.kind not in "iu" and (labels.dtype.kind != "f" or not _are_whole(labels)):
            raise DataError(f"labels must be integers, but are {self.labels!r}.")
        if labels.dtype.kind == "i":  # Spares converting a list again.
            object.__setattr__(self, "labels", labels)
        for field in _CHECKED:
            if getattr(self, field.name) is not None:
                values = _shaped(self, field.name, field.dtype, field.shape_with(len(boxes)))
                object.__setattr__(self, field.name, values)


def checked_field(example: Example, name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
    """Returns an optional field as an array of this shape, or None if the example lacks it."""
    return None if required_field(example, name) is None else _shaped(example, name, dtype, shape)


def plain_values(example: Example, field: Field) -> Any:
    """Returns what `checked_field` does, for a plain field of the table."""
    return checked_field(example, field.name, field.dtype, field.shape_with(len(example.boxes)))


def known_depths(example: Example, depths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns an example's checked keypoint depths and their weights, both 0 where not known."""
    weights = checked_field(example, "keypoint_depth_weights", np.float32, depths.shape)
    weights = np.ones_like(depths) if weights is None else weights
    is_known = np.isfinite(depths)
    return np.where(is_known, depths, 0), np.where(is_known, weights, 0)


def dense_pose_of(example: Example) -> list[np.ndarray]:
    """Returns each object's DensePose points `[points, 5]`, or nothing if the example has none."""
    if (stored := required_field(example, "dense_pose")) is None:
        return []
    each = [as_array("dense_pose", () if own is None else own, np.float32) for own in stored]
    if len(each) != len(example.boxes) or any(own.size and own.shape[1:] != (5,) for own in each):
        raise DataError(
            f"dense_pose must have an array [points, 5] for each of {len(example.boxes)} objects, "
            f"but has {[list(own.shape) for own in each]!s:.80}."
        )
    return [own.reshape(-1, 5) for own in each]


def channels_of(example: Example) -> Sequence[Any]:
    """Returns the additional channels one by one, in any form that `Example` takes them."""
    stored = required_field(example, "additional_channels")
    if getattr(stored, "ndim", 0) in (2, 3):
        return list(np.moveaxis(np.atleast_3d(stored), -1, 0))
    return [stored] if isinstance(stored, bytes) else stored


def context_of(example: Example, length: int | None) -> np.ndarray:
    """Returns the context features `[count, length]`. With None, any length will do."""
    if (stored := required_field(example, "context_features")) is None:
        raise DataError("it has no context features.")
    features = as_array("context_features", stored, np.float32)
    if not features.size:
        return features.reshape(0, length or features.shape[-1])
    if features.ndim != 2 or length not in (None, features.shape[1]):
        raise DataError(
            f"context_features has shape {list(features.shape)}, but [count, "
            f"{length or 'length'}] is expected."
        )
    return features


def _shaped(example: Example, name: str, dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
    stored = getattr(example, name)
    values = as_array(name, stored, np.float64 if dtype is np.int32 else dtype)
    if dtype is np.int32:
        if not _are_whole(values) or (np.abs(values) >= 2**31).any():
            raise DataError(f"{name} must be whole numbers of 32 bits, but is {stored!r:.80}.")
        values = values.astype(dtype)
    if len(shape) > 1 and not values.size and 0 in shape:
        return values.reshape(shape)
    if values.shape != shape:
        raise DataError(
            f"{name} has shape {list(values.shape)}, but boxes has {shape[0]} rows, so "
            f"{list(shape)} is expected."
        )
    return values


def _are_whole(values: np.ndarray) -> bool:
    return all(each.is_integer() and abs(each) < 2**63 for each in values.ravel().tolist())


def required_field(example: Example, name: str) -> Any:
    """Returns an optional field, or raises the error met while reading it."""
    if name in example.faults:
        raise DataError(example.faults[name])
    return getattr(example, name)


def as_array(name: str, values: Any, dtype: type) -> np.ndarray:
    """Converts a field to an array, or raises a `DataError` that names the field."""
    try:
        return np.asarray(values, dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise DataError(f"{name} is not an array of numbers: {error}") from None
