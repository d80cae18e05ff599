"""Gives a batch's fields the names and the conventions that TFOD's models take."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdet_input._src.core.boxes import floats, from_format, points_to_format
from jaxdet_input._src.core.errors import ConfigError

if TYPE_CHECKING:
    from jaxdet_input._src.core.batch import Batch


def tfod_tensors(batch: "Batch", to_padded: Array) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns `(features, labels)`. `to_padded` turns the boxes' units into TFOD's fractions."""
    classes = batch.classes
    if classes is None:
        if batch.num_classes is None:
            raise ConfigError("TFOD's classes are one-hot: give the pipeline num_classes.")
        classes = jax.nn.one_hot(batch.labels, batch.num_classes, dtype=jnp.float32)
    boxes = from_format(batch.boxes, batch.box_format) * to_padded
    channels = jnp.full_like(batch.true_shape[..., :1], batch.image.shape[-1])
    keypoints, masks = batch.keypoints, batch.masks
    if keypoints is not None and batch.keypoint_visibility is not None:
        keypoints = points_to_format(keypoints, batch.box_format) * to_padded[..., None, :2]
        hidden = batch.valid[..., None] & ~batch.keypoint_visibility
        keypoints = jnp.where(hidden[..., None], jnp.nan, keypoints)
    features = {
        "image": batch.image,
        "hash": batch.record_index,
        "true_image_shape": jnp.concatenate([batch.true_shape, channels], -1),
        "original_image_spatial_shape": batch.original_shape,
        "original_image": batch.original_image,
        "image_additional_channels": batch.original_additional_channels,
        "context_features": batch.context_features,
        "valid_context_size": batch.num_context_features,
    }
    labels = {
        "num_groundtruth_boxes": batch.valid.sum(-1, dtype=jnp.int32),
        "groundtruth_boxes": boxes,
        "groundtruth_classes": classes,
        "groundtruth_confidences": classes,
        "groundtruth_weights": batch.weights,
        "groundtruth_area": batch.area,
        "groundtruth_is_crowd": batch.is_crowd,
        "groundtruth_difficult": batch.difficult.astype(jnp.int32),
        "groundtruth_group_of": batch.group_of,
        "groundtruth_instance_masks": None if masks is None else masks.astype(batch.image.dtype),
        "groundtruth_instance_mask_weights": batch.mask_weights,
        "groundtruth_keypoints": keypoints,
        "groundtruth_keypoint_visibilities": batch.keypoint_visibility,
        "groundtruth_keypoint_weights": batch.keypoint_weights,
        "groundtruth_image_classes": batch.image_classes,
        "groundtruth_verified_neg_classes": batch.verified_neg_classes,
        "groundtruth_not_exhaustive_classes": batch.not_exhaustive_classes,
        "groundtruth_keypoint_depths": batch.keypoint_depths,
        "groundtruth_keypoint_depth_weights": batch.keypoint_depth_weights,
        **_dense_pose(batch, to_padded[..., None, :2]),
    }
    if batch.track_ids is not None:
        labels["groundtruth_track_ids"] = jnp.where(batch.valid, batch.track_ids, 0)
    return _drop_none(features), _drop_none(labels)


def _dense_pose(batch: "Batch", to_padded: Array) -> dict[str, Array]:
    """Moves each object's visible points to the front, and makes the others zeros."""
    if (visible := batch.dense_pose_visibility) is None:
        return {}
    points = points_to_format(floats(batch.dense_pose_points), batch.box_format) * to_padded
    columns = [points, floats(batch.dense_pose_vu), floats(batch.dense_pose_parts)[..., None]]
    rows = jnp.where(visible[..., None], jnp.concatenate(columns, -1), 0)
    rows = jnp.take_along_axis(rows, jnp.argsort(~visible, stable=True)[..., None], -2)
    return {
        "groundtruth_dp_num_points": visible.sum(-1, dtype=jnp.int32),
        "groundtruth_dp_part_ids": rows[..., 4].astype(jnp.int32),
        "groundtruth_dp_surface_coords": rows[..., :4],
    }


def _drop_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
