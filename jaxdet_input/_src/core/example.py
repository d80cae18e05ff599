"""One stored example, as a source returns it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.fields import PLAIN_FIELDS, Field

_CHECKED = (Field("labels", np.int64), *PLAIN_FIELDS)


@dataclasses.dataclass(frozen=True, eq=False)
class Example:
    """An image and its `n` objects. Lists are converted to arrays.

    >>> Example(b"...", boxes=[[0.1, 0.2, 0.5, 0.6]], labels=[3]).boxes.shape
    (1, 4)

    Attributes:
        image: Encoded bytes, or a uint8 array `[height, width]` or `[height, width, 1, 3 or 4]`.
        boxes: `[n, 4]`, `(ymin, xmin, ymax, xmax)` as fractions of the image.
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
        object_extras: Your own arrays, with one row per object.
        image_extras: Your own arrays for the whole image.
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

    def __post_init__(self) -> None:
        boxes = as_array("boxes", self.boxes, np.float32)
        if boxes.size == 0:
            boxes = boxes.reshape(0, 4)
        if boxes.shape[1:] != (4,):
            raise DataError(f"boxes must have shape [n, 4], but has {list(boxes.shape)}.")
        object.__setattr__(self, "boxes", boxes)

        labels = np.asarray(self.labels)
        if labels.dtype.kind not in "iu" and (labels.dtype.kind != "f" or not _are_whole(labels)):
            raise DataError(f"labels must be integers, but are {self.labels!r}.")
        for field in _CHECKED:
            if (values := getattr(self, field.name)) is not None:
                values = as_array(field.name, values, field.dtype)
                if values.shape != (expected := field.shape_with(len(boxes))):
                    raise DataError(
                        f"{field.name} has shape {list(values.shape)}, but boxes has {len(boxes)} "
                        f"rows, so {list(expected)} is expected."
                    )
                object.__setattr__(self, field.name, values)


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
