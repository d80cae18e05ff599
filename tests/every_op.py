"""An instance of each of the library's ops."""

from jaxdet_input import ops
from jaxdet_input._src.ops.base import registered

# Arguments that suit images of some 60 pixels, and make each op likely to act.
_FLIP = ops.RandomHorizontalFlip()
ARGUMENTS = {
    "chain": {"ops": [_FLIP, ops.RandomRotation90()]},
    "maybe": {"ops": ops.RandomAbsolutePadImage(9, 9), "otherwise": _FLIP},
    "one_of": {"ops": [_FLIP, ops.ResizeImage(50, 60), ops.RandomRotation90()]},
    "schedule": {"ops": ops.RandomVerticalFlip(), "stop_epoch": 0.7},
    "multi_scale": {"resizers": [ops.FixedShapeResizer(48, 80)]},
    "mosaic": {"size": 48, "pad_color": 0},
    "grid_mosaic": {"size": 40},
    "letterbox_resizer": {"height": 56, "width": 80, "pad_color": 0},
    "mix_up": {"partner_ops": _FLIP},
    "copy_paste": {"partner_ops": _FLIP, "min_area": 30},
    "pad_to_size": {"height": 70, "width": 80},
    "random_shortest_size": {"sizes": [48, 56, 64], "max_size": 80},
    "random_size_crop": {"min_size": 32, "max_size": 50},
    "random_zoom_out": {"max_ratio": 1.5},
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
