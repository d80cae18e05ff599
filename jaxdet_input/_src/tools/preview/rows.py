"""Takes the rows of a batch back to what can be drawn: grey levels, and fractions of the image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdet_input._src.core.batch import Batch, in_fractions, keypoints_in_fractions
from jaxdet_input._src.core.paste import paste_masks
from jaxdet_input._src.ops.base import Op
from jaxdet_input._src.ops.normalize import Normalize, NormalizeImage, SubtractChannelMean
from jaxdet_input._src.scene.picture import per_channel

_OVERSHOOT = 64  # Grey levels. Bicubic resizing passes 0 and 255 by less.


def objects_of(batch: Batch, row: int) -> dict[str, Any]:
    """Returns a row's live objects as arguments of `drawing.draw`."""
    live = np.asarray(batch.valid[row])
    boxes = np.asarray(in_fractions(batch, batch.boxes))[row][live]
    masks = None if batch.masks is None else np.asarray(batch.masks[row])[live]
    if masks is not None and batch._masks_in_boxes:
        shape = np.array(batch.image.shape[1:3])
        masks = paste_masks(masks, boxes * np.tile(shape, 2), np.eye(2, 3), shape)
    points = None
    if batch.keypoints is not None and batch.keypoint_visibility is not None:
        visible = np.asarray(batch.keypoint_visibility[row])[..., None]
        points = np.where(visible, np.asarray(keypoints_in_fractions(batch))[row], np.nan)[live]
    return {"boxes": boxes, "labels": batch.labels[row][live], "masks": masks, "keypoints": points}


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
