"""Takes the rows of a batch back to what can be drawn: grey levels, and fractions of the image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdet_input._src.core.batch import Batch, in_fractions, points_in_fractions
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.fields import VISIBILITY
from jaxdet_input._src.core.paste import paste_masks
from jaxdet_input._src.core.rotated import corners_of
from jaxdet_input._src.ops.base import Op
from jaxdet_input._src.ops.normalize import Normalize, NormalizeImage, SubtractChannelMean
from jaxdet_input._src.scene.picture import per_channel

_OVERSHOOT = 64  # Grey levels. Bicubic resizing passes 0 and 255 by less.


def objects_of(batch: Batch, row: int) -> dict[str, Any]:
    """Returns a row's annotations as arguments of `drawing.draw`."""
    live = np.asarray(batch.valid[row])
    boxes = np.asarray(in_fractions(batch, batch.boxes))[row][live]
    masks = None if batch.masks is None else np.asarray(batch.masks[row])[live]
    if masks is not None and batch._masks_in_boxes:
        shape = np.array(batch.image.shape[1:3])
        masks = paste_masks(masks, boxes * np.tile(shape, 2), np.eye(2, 3), shape)
    found = {"boxes": boxes, "labels": batch.labels[row][live], "masks": masks}
    if batch.keypoints is not None:
        found["keypoints"] = _points(batch, batch.keypoints, batch.keypoint_visibility)[row][live]
    if batch.rotated_boxes is not None:
        found["corners"] = corners_in_fractions(batch, batch.rotated_boxes[row][live])
    if batch.segmentation is not None:
        found["segmentation"] = np.asarray(batch.segmentation[row])
    further = [(batch.dense_pose_points, batch.dense_pose_visibility)]
    further += [(each, batch.extras.get(name + VISIBILITY)) for name, each in batch.extras.items()]
    points = [
        _points(batch, each, visible)[row].reshape(-1, 2)
        for each, visible in further
        if each is not None and visible is not None and each.shape == (*visible.shape, 2)
    ]
    return found | {"points": without_nan(points)}


def corners_in_fractions(batch: Batch, rotated_boxes: Any) -> np.ndarray:
    """Converts rotated boxes in a batch's convention to corners as fractions of its image."""
    return np.asarray(corners_of(floats(rotated_boxes))) / batch.image.shape[1:3]


def without_nan(groups: Sequence[np.ndarray]) -> np.ndarray:
    """Joins arrays of points into one, of those that are there."""
    points = np.concatenate([np.zeros((0, 2)), *groups])
    return points[~np.isnan(points).any(1)]


def _points(batch: Batch, points: Any, visible: Any) -> np.ndarray:
    """Converts points of objects or of images to fractions, with NaN where they are not visible."""
    in_rows = points_in_fractions(batch, points.reshape(len(points), -1, *points.shape[-2:]))
    return np.where(np.asarray(visible)[..., None], np.reshape(in_rows, points.shape), np.nan)


def in_grey_levels(image: np.ndarray, colours: int, augment: Sequence[Op]) -> np.ndarray:
    """Undoes the ops that only rescale values. The effects of later ops remain."""
    for op in reversed(augment):
        if isinstance(op, NormalizeImage) and op.target_minval != op.target_maxval:
            share = (image - op.target_minval) / (op.target_maxval - op.target_minval)
            image = op.original_minval + share * (op.original_maxval - op.original_minval)
        elif isinstance(op, SubtractChannelMean):
            image = image + np.asarray(per_channel(op.means, image.shape[-1], colours))
    return image


def before_normalize(colours: np.ndarray, normalize: Normalize) -> np.ndarray:
    """Undoes a normalisation on the colour channels alone."""
    mean, std = (np.ravel(x)[: colours.shape[-1]] for x in (normalize.mean, normalize.std))
    return (colours * std + mean)[..., :: -1 if normalize.bgr else 1]


def is_out_of_range(image: np.ndarray) -> bool:
    """Tells whether values are so far outside 0 to 255 that they must be stretched to be seen."""
    low, high = image.min(), image.max()
    return bool(low < high and (low < -_OVERSHOOT or high > 255 + _OVERSHOOT))


def stretched(image: np.ndarray) -> np.ndarray:
    low, high = image.min(), image.max()
    return (image - low) * (255 / (high - low)) if low < high else image
