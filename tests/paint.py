"""Images whose pixels tell where every annotation belongs, and the check that they still do."""

import dataclasses

import jax
import numpy as np
from helpers import painted, small_pipeline
from scipy import ndimage

from jaxdet_input import ops
from jaxdet_input._src.ops.base import registered

# Arguments that suit images of some 60 pixels, and make each op likely to act.
_FLIP = ops.RandomHorizontalFlip()
ARGUMENTS = {
    "chain": {"ops": [_FLIP, ops.RandomRotation90()]},
    "maybe": {"ops": ops.RandomAbsolutePadImage(9, 9), "otherwise": _FLIP},
    "one_of": {"ops": [_FLIP, ops.ResizeImage(50, 60), ops.RandomRotation90()]},
    "schedule": {"ops": ops.RandomVerticalFlip(), "stop_epoch": 0.7},
    "mosaic": {"size": 48},
    "mix_up": {"partner_ops": _FLIP},
    "copy_paste": {"partner_ops": _FLIP, "min_area": 30},
    "pad_to_size": {"height": 70, "width": 80},
    "random_scale_crop": {"output_size": 64, "scale_min": 0.8},
    "conditional_shape_resizer": {"condition": "SMALLER", "size_threshold": 50, "max_size": 80},
    "drop_label_probabilistically": {"label": 2, "drop_probability": 0.5},
    "fixed_shape_resizer": {"height": 48, "width": 80},
    "keep_aspect_ratio_resizer": {"min_dimension": 60, "max_dimension": 72},
    "pad_to_multiple_resizer": {"multiple": 7, "max_size": 50},
    "random_absolute_pad_image": {"max_height_padding": 9, "max_width_padding": 30},
    "random_downscale_to_target_pixels": {"min_target_pixels": 1800, "max_target_pixels": 3000},
    "random_image_scale": {"min_scale_ratio": 0.8, "max_scale_ratio": 1.4},
    "random_resize_method": {"target_height": 70, "target_width": 52},
    "random_scale_crop_and_pad_to_square": {"output_size": 64, "scale_min": 0.8},
    "random_self_concat_image": {
        "concat_vertical_probability": 0.5,
        "concat_horizontal_probability": 0.5,
    },
    "remap_labels": {"original_labels": [1], "new_label": 3},
    "resize_image": {"new_height": 57, "new_width": 75, "method": "BICUBIC"},
    "subtract_channel_mean": {"means": [1, 2, 3]},
}
OPS = {
    name: cls(**ARGUMENTS.get(name, {}))
    for name, cls in sorted(registered().items())
    if cls.__module__.startswith("jaxdet_input")
}


def annotated(index, size=None):
    """Object `k` is an L that is 255 in channel `k`, with keypoints on its corner and two arms."""
    example = painted(index, size)
    pixels, size = example.image, np.array(example.image.shape[:2])
    keypoints = []
    for channel, box in enumerate(example.boxes):
        start, stop = np.round(box.reshape(2, 2) * size).astype(int)
        middle = (start + stop) // 2
        pixels[start[0] : middle[0], middle[1] + 1 : stop[1], channel] = 0
        places = np.array([[0.75, 0.25], [0.25, 0.25], [0.75, 0.75]])
        keypoints.append((start + places * (stop - start)) / size)
    return dataclasses.replace(
        example,
        masks=np.moveaxis(pixels, -1, 0) > 0,
        mask_weights=[10, 11, 12],
        keypoints=keypoints,
        keypoint_names=["corner", "left_arm", "right_arm"],
        weights=[20, 21, 22],
        object_extras={"channel": [0, 1, 2]},
    )


def pipeline_with(*steps, source=None, **arguments):
    *augment, resize = steps
    if not isinstance(resize, ops.Resizer):
        augment, resize = steps, ops.FixedShapeResizer(64, 64)
    defaults = {
        "masks": True,
        "keypoints": True,
        "box_units": "pixels",
        "max_boxes": 12,
        "max_input_boxes": 12,
        "extras": {"channel": jax.ShapeDtypeStruct((), np.int32)},
    }
    source = source or [annotated(index) for index in range(20)]
    return small_pipeline(source, augment=augment, resize=resize, **defaults | arguments)


def assert_on_the_paint(batch, *, tight=True, blur=1.0):
    """Checks every object against its channel, and returns how many there were.

    Args:
        tight: Whether a box must be the bounds of its paint. A crop may cut an arm off an L.
        blur: By how many stored pixels, or output pixels if those are larger, edges may move.
    """
    for field in (batch.masks, batch.keypoints, batch.keypoint_visibility, batch.mask_weights):
        assert not field[~batch.valid].any()
    origin = np.zeros((len(batch.image), 1, 3, 2), np.float32)
    unit = np.asarray(batch.keypoints_to_original(origin + np.array([[0, 0], [0, 1], [1, 0]])))
    zoom = 1 / np.linalg.norm(unit[:, 0, 1:] - unit[:, 0, :1], axis=-1).min(-1)
    for row, slot in np.argwhere(batch.valid):
        channel, slack = batch.extras["channel"][row, slot], 0.5 + blur * max(zoom[row], 1)
        assert batch.mask_weights[row, slot] - 10 == channel == batch.weights[row, slot] - 20
        paint, mask = batch.image[row, ..., channel] > 127, batch.masks[row, slot]
        box, centres = batch.boxes[row, slot], np.moveaxis(np.indices(mask.shape), 0, -1) + 0.5
        in_box = np.minimum(centres - box[:2], box[2:] - centres).min(-1)
        deep_paint, deep_mask = (_depth(each) > 1.5 * slack for each in (paint, mask))
        assert not (deep_mask & ~paint).any(), "the mask is off the paint"
        assert not (deep_paint & (in_box > slack) & ~mask).any(), "paint in the box has no mask"
        assert not (mask & (in_box < -slack)).any(), "the mask leaves the box"
        if tight:
            points = np.argwhere(mask)
            np.testing.assert_allclose([*points.min(0), *points.max(0) + 1], box, atol=slack)
        for point in batch.keypoints[row, slot][batch.keypoint_visibility[row, slot]]:
            assert ((box[:2] - 1e-3 <= point) & (point <= box[2:] + 1e-3)).all()
            near = np.abs(centres - point).max(-1) <= slack
            assert paint[near].any() or not deep_paint[in_box > 0].any(), "a keypoint is off"
    return batch.valid.sum()


def _depth(region):
    """For each pixel of a region, the distance to the nearest that is not of it."""
    return ndimage.distance_transform_edt(np.pad(region, 1))[1:-1, 1:-1]
