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
    """Holds one image and its `n` objects, as a source gives them to a pipeline.

    You build examples in a source of your own, and receive them in a host op. Most need only the
    image, the boxes and the labels, and a pipeline ignores the optional fields that it does not ask
    for. All coordinates are fractions of the image, with y before x.

    Lists will do for arrays. The boxes, labels, weights, flags and areas are converted and checked
    at once, and the other fields when a pipeline uses them. An example is frozen, so make a changed
    one with `dataclasses.replace`.

    **Segmentation maps.** A map's values are labels, which `source.label_map` names. They are
    matched by name to the `label_map=` of `open_source` and within a `mix`, where the pixels of a
    class that the label map lacks are ignored. `ops.RemapLabels` changes them, and one beyond
    `num_classes` is an error. The exceptions are the maps of Pascal VOC and of DeepLab's records,
    which keep the values that they store, since nothing says what their classes are called. An
    array that a host op puts in the place of such a map counts as labels, so `num_classes` must
    then hold it.

    **Text.** The readers of `open_source` keep text among the extras, and so does `convert`. The
    objects' text is an array of strings, with `""` for an object that has none. The image's text is
    one string, or a list if there are several. Text cannot go to the devices, so turn it into
    numbers in a host op.

    Args:
        image: Encoded bytes, or a uint8 array `[height, width]` or `[height, width, 1, 3 or 4]`.
            For a pipeline with `pixel_range`, the array may have any type and any number of bands.
            `decode_image` gives the pixels of either.
        boxes: `[n, 4]`, each `(ymin, xmin, ymax, xmax)`. With `rotated_boxes` they may be left out,
            and are then the upright boxes around those.
        labels: `[n]` integers, which count from 0.
        source_id: The dataset's own name for the image.
        weights: `[n]`, each object's weight in the loss. The default is 1.
        is_crowd: `[n]`, whether a box covers a crowd, as in COCO. The default is false.
        difficult: `[n]`, whether an object is marked as difficult, as in Pascal VOC. The default is
            false.
        group_of: `[n]`, whether a box covers a group, as in Open Images. The default is false.
        area: `[n]`, each object's area in pixels of `image`. The default is the box's area.
        masks: An array `[n, height, width]`, or a list with an array, an encoded image or None for
            each object. Values above zero are the object. The masks of `open_source` are decoded
            when they are indexed.
        mask_weights: `[n]`, each mask's weight in the loss. The default is 1, and 0 for an object
            without a mask.
        keypoints: `[n, K, 2]`, each `(y, x)`, with NaN where a keypoint is not labelled.
        keypoint_visibility: `[n, K]`, where 0 is not labelled, 1 is labelled but hidden, and 2 is
            visible.
        keypoint_names: The names of the `K` keypoints, if the data has them.
        scores: `[n, num_classes]`, soft class scores.
        additional_channels: A list of encoded grey images or uint8 arrays, each of the image's
            size, or one array `[height, width, channels]`.
        image_labels: The labels of the classes that the image as a whole was checked for.
        image_confidences: For each of `image_labels`, 1 if the class is present and 0 if it is
            absent.
        negative_labels: The labels of the classes that are known to be absent, as in LVIS.
        not_exhaustive_labels: The labels of the classes of which some objects have no box.
        object_extras: Your own arrays by name, each with one row per object. They may be of
            strings. A pipeline delivers those that its `extras` declares.
        image_extras: Your own arrays or text for the whole image, by name.
        unknown_names: The class name of each object whose class the label map lacks. Those objects
            have the label -1.
        left_out: The cause for each object that the source could not read, or whose mask or
            keypoints it could not. A pipeline counts them under `unreadable_objects`.
        faults: Why the source could not read an optional field, by that field's name. This is an
            error only in a pipeline that asks for the field.
        rotated_boxes: `[n, 4, 2]`, four corners `(y, x)` in any order. An object whose corners are
            all NaN has only its upright box. Corners may lie outside the image, but a pipeline
            refuses those that look like pixels. It drops an object whose corners are NaN in part or
            enclose no area, and counts it under `degenerate_boxes`.
        segmentation: Each pixel's label, as integers `[height, width]` or as an encoded image of
            grey levels or palette indices. -1 is ignored, and so is 255 in 8 bits and 65535 in 16.
            A map of `open_source` is decoded when `np.asarray` is called on it.
        track_ids: `[n]` integers that identify the same object in other images. The default is -1.
        keypoint_depths: `[n, K]`, with NaN where a depth is not known.
        keypoint_depth_weights: `[n, K]`. The default is 1 where the depth is known.
        dense_pose: For each object, an array `[points, 5]` of `(y, x, v, u, part)`, which is a
            place in the image and the place on the body's surface there. Parts run from 0 to 23.
        context_features: `[count, length]`, features of other images, as Context R-CNN takes them.

    Raises:
        DataError: If `boxes` is not `[n, 4]`, a label is not an integer, or the labels, weights,
            flags or areas are not one number per box.

    Examples:
        >>> example = jdi.Example(
        ...     np.zeros((480, 640, 3), np.uint8),
        ...     boxes=[[0.25, 0.25, 0.5, 0.75], [0.5, 0.0, 1.0, 0.5]],
        ...     labels=[0, 2],
        ...     object_extras={"distance": [12.5, 3.0]},
        ... )
        >>> example.boxes.shape, example.boxes.dtype
        ((2, 4), dtype('float32'))

        The upright boxes follow from rotated ones.

        >>> diamond = [[0.25, 0.5], [0.5, 0.75], [0.75, 0.5], [0.5, 0.25]]
        >>> jdi.Example(example.image, labels=[0], rotated_boxes=[diamond]).boxes.tolist()
        [[0.25, 0.25, 0.75, 0.75]]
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
