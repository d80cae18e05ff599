"""The configs and the summaries that both TFOD and this library are run with.

`make_reference.py` imports this in TFOD's environment, so it needs only NumPy.
"""

from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
DRAWS = 3000  # For each of the two records of a random case.
PIXEL_FIGURES = 10  # So many of the figures are of pixels; the rest are of objects.

_SSD = """ssd {{ num_classes: 3 image_resizer {{ {resizer} }}
  feature_extractor {{ type: "{extractor}" conv_hyperparams {{ {hyper} }}
    override_base_feature_extractor_hyperparams: true {bifpn} }}
  box_coder {{ faster_rcnn_box_coder {{}} }} matcher {{ argmax_matcher {{}} }}
  similarity_calculator {{ iou_similarity {{}} }} anchor_generator {{ ssd_anchor_generator {{}} }}
  box_predictor {{ convolutional_box_predictor {{ conv_hyperparams {{ {hyper} }} }} }}
  post_processing {{ batch_non_max_suppression {{}} }}
  loss {{ classification_loss {{ weighted_sigmoid {{}} }}
          localization_loss {{ weighted_smooth_l1 {{}} }} }} }}"""
_CENTER_NET = """center_net {{ num_classes: 3 image_resizer {{ {resizer} }}
  feature_extractor {{ type: "{extractor}" channel_means: [104, 114, 120]
    channel_stds: [74, 70, 71] bgr_ordering: true }}
  object_detection_task {{ localization_loss {{ l1_localization_loss {{}} }} }}
  object_center_params {{
    classification_loss {{ penalty_reduced_logistic_focal_loss {{}} }} }} }}"""
_BIFPN = "bifpn { min_level: 3 max_level: 7 num_iterations: 1 num_filters: 8 }"
_HYPER = "regularizer { l2_regularizer {} } initializer { truncated_normal_initializer {} }"

FIXED = "fixed_shape_resizer { height: 20 width: 28 }"
PADDED = """keep_aspect_ratio_resizer { min_dimension: 20 max_dimension: 32
  pad_to_max_dimension: true per_channel_pad_value: [1, 2, 3] }"""


_FASTER_RCNN = """faster_rcnn {{ num_classes: 3 image_resizer {{ {resizer} }}
  feature_extractor {{ type: "{extractor}" }}
  first_stage_anchor_generator {{
    grid_anchor_generator {{ scales: 1 aspect_ratios: 1 }} }}
  first_stage_box_predictor_conv_hyperparams {{ {hyper} }}
  first_stage_box_predictor_depth: 8 first_stage_nms_iou_threshold: 0.7
  initial_crop_size: 14 maxpool_kernel_size: 2 maxpool_stride: 2
  second_stage_box_predictor {{
    mask_rcnn_box_predictor {{ fc_hyperparams {{ op: FC {hyper} }} }} }}
  second_stage_post_processing {{ batch_non_max_suppression {{}} }} }}"""


def config(
    *steps, resizer=FIXED, extractor="ssd_mobilenet_v2_keras", data="pictures", reader="", train=""
):
    model = {"ssd": _SSD, "faster": _FASTER_RCNN}.get(extractor.split("_")[0], _CENTER_NET)
    options = "\n".join(f"data_augmentation_options {{ {step} }}" for step in steps)
    bifpn = _BIFPN if "bifpn" in extractor else ""
    slots = "" if "max_number" in reader else "max_number_of_boxes: 4"
    return f"""
model {{ {model.format(resizer=resizer, extractor=extractor, hyper=_HYPER, bifpn=bifpn)} }}
train_config {{ batch_size: 1 {train} {options} }}
train_input_reader {{
  tf_record_input_reader {{ input_path: "{(HERE / data).as_posix()}.tfrecord" }}
  label_map_path: "{(HERE / "labels.pbtxt").as_posix()}"
  shuffle: false num_readers: 1 {reader} {slots}
}}"""


def annotated(*steps, reader="", **options):
    """A config for the records that have every kind of annotation, with masks and keypoints."""
    reader += " load_instance_masks: true mask_type: PNG_MASKS num_keypoints: 3"
    return config(*steps, data="annotated", reader=reader, **options)


def _with(block, fields):
    return f"{block.rstrip()[:-1]} {fields} }}"


def _conditional(condition, fields=""):
    return f"conditional_shape_resizer {{ condition: {condition} size_threshold: 32 {fields} }}"


_FLIP = "random_horizontal_flip { probability: 1 }"
_SHRINK = "random_scale_crop_and_pad_to_square { output_size: 32 scale_min: .7 scale_max: .7 }"
_CONTRAST = "random_adjust_contrast { min_delta: 1.4 max_delta: 1.4 }"
_SATURATION = "random_adjust_saturation { min_delta: 1.6 max_delta: 1.6 }"
_GREY = "convert_to_grayscale: true"
_KEYPOINT_FLIP = _with(_FLIP, "keypoint_flip_permutation: [0, 2, 1]")
_VERTICAL_FLIP = "random_vertical_flip { probability: 1 keypoint_flip_permutation: [0, 2, 1] }"
_ROTATION = "random_rotation90 { probability: 1 keypoint_rot_permutation: [0, 2, 1] }"

EXACT = {
    "fixed": config(),
    "fixed_enlarged": config(resizer="fixed_shape_resizer { height: 70 width: 61 }"),
    "padded_after_normalizing": config(resizer=PADDED),
    "padded_before_normalizing": config(resizer=PADDED, extractor="hourglass_10"),
    "vgg_means": config(extractor="ssd_resnet50_v1_fpn_keras"),
    "center_net_resnet_v1": config(resizer=PADDED, extractor="resnet_v1_18_fpn"),
    "center_net_resnet_v2": config(resizer=PADDED, extractor="resnet_v2_50"),
    "flip": config(_FLIP),
    "flip_padded": config(_FLIP, resizer=PADDED),
    "no_crop": config("random_crop_image { random_coef: 1 }"),
    "impossible_crop": config("random_crop_image { min_aspect_ratio: 90 max_aspect_ratio: 99 }"),
    "scale": config(
        _FLIP,
        _SHRINK,
        resizer=PADDED.replace("min_dimension: 20", "min_dimension: 32"),
        extractor="ssd_efficientnet-b0_bifpn_keras",
    ),
    "scale_then_resize": config(_SHRINK, _FLIP),
    "scale_twice": config(_SHRINK, _FLIP, _SHRINK, resizer=PADDED),
    "contrast_and_saturation": config(_CONTRAST, _SATURATION.replace("1.6", "0.3"), _SATURATION),
    "colour_after_scale": config(_SHRINK, _CONTRAST, _FLIP, _SATURATION),
    "two_boxes": config(reader="max_number_of_boxes: 2"),
    # Resizers, their methods, and grey.
    "nearest": config(_FLIP, resizer=_with(FIXED, "resize_method: NEAREST_NEIGHBOR")),
    "bicubic": config(_FLIP, resizer=_with(PADDED, "resize_method: BICUBIC")),
    "area": config(_FLIP, resizer=_with(FIXED, "resize_method: AREA")),
    "grey_after_normalizing": config(
        resizer=_with(PADDED, _GREY), extractor="ssd_resnet50_v1_fpn_keras"
    ),
    "grey_before_normalizing": config(
        resizer=_with(PADDED, _GREY), extractor="faster_rcnn_resnet50_keras"
    ),
    "grey_center_net": config(resizer=_with(FIXED, _GREY), extractor="hourglass_10").replace(
        "bgr_ordering: true", ""
    ),
    "faster_rcnn": annotated(resizer=PADDED, extractor="faster_rcnn_resnet50_keras"),
    "unpadded": annotated(resizer=PADDED.replace("true", "false")),
    "identity": annotated(_VERTICAL_FLIP, resizer="identity_resizer {}"),
    "pad_to_multiple": annotated(resizer=f"pad_to_multiple_resizer {{ multiple: 12 {_GREY} }}"),
    "greater": annotated(resizer=_conditional("GREATER")),
    "greater_area": config(resizer=_conditional("GREATER", "resize_method: AREA")),
    "smaller": annotated(resizer=_conditional("SMALLER", "resize_method: BICUBIC")),
    "smaller_nearest": config(
        resizer=_conditional("SMALLER", f"resize_method: NEAREST_NEIGHBOR {_GREY}")
    ),
    # Options, with arguments that leave nothing to chance.
    "flips": annotated(_KEYPOINT_FLIP, resizer=PADDED, reader="keypoint_type_weight: [1, 2, .5]"),
    "rotation90": annotated(_ROTATION, resizer=PADDED),
    "rotation90_of_a_scaled_picture": config(_SHRINK, "random_rotation90 { probability: 1 }"),
    "resize_image": annotated(
        "resize_image { new_height: 64 new_width: 17 method: AREA }",
        _KEYPOINT_FLIP,
        "resize_image { new_height: 33 new_width: 64 method: NEAREST_NEIGHBOR }",
    ),
    "image_scale": config("random_image_scale { min_scale_ratio: 1.5 max_scale_ratio: 1.5 }"),
    "downscale": annotated(
        "random_downscale_to_target_pixels { min_target_pixels: 700 max_target_pixels: 701 }"
    ),
    "self_concat": config(
        "random_self_concat_image { concat_vertical_probability: 1 "
        "concat_horizontal_probability: 1 }",
        data="annotated",
        reader="max_number_of_boxes: 16",
    ),
    "pad_to_aspect_ratio": annotated(
        """ssd_random_crop_pad_fixed_aspect_ratio { aspect_ratio: 1.3
           min_padded_size_ratio: [1.2, 1.2] max_padded_size_ratio: [1.2, 1.2]
           operations { min_aspect_ratio: 1 max_aspect_ratio: 1 min_area: 1 max_area: 1
                        random_coef: 1 } }"""
    ),
    "values": config(
        "adjust_gamma { gamma: 0.6 gain: 1.2 }",
        "random_pixel_value_scale { minval: 1.1 maxval: 1.1 }",
        "subtract_channel_mean { means: [10, 20, 30] }",
        "normalize_image { original_minval: -30 original_maxval: 200 target_minval: 5 "
        "target_maxval: 180 }",
    ),
    "sometimes_grey": config("random_rgb_to_gray { probability: 1 }"),
    "grey": config("rgb_to_gray {}", _CONTRAST, extractor="ssd_resnet50_v1_fpn_keras"),
    "labels": annotated(
        "drop_label_probabilistically { label: 2 }",
        "remap_labels { original_labels: [1, 2] new_label: 3 }",
    ),
    "pixel_boxes": annotated("scale_boxes_to_pixel_coordinates {}", resizer=PADDED),
    # The other steps, and the reader.
    "additional_channels": config(
        _FLIP,
        _CONTRAST,
        _SATURATION,
        "adjust_gamma { gamma: 2 }",
        "random_rgb_to_gray { probability: 1 }",
        resizer=PADDED.replace("3]", "3, 4, 5]"),
        data="annotated",
        reader="num_additional_channels: 2",
    ),
    "original_image": annotated(
        _KEYPOINT_FLIP, resizer=PADDED, train="retain_original_images: true use_bfloat16: true"
    ),
    "scores": annotated(
        "convert_class_logits_to_softmax { temperature: 2.5 }",
        reader="load_multiclass_scores: true",
        train="use_multiclass_scores: true",
    ),
    "merged_boxes": config(data="annotated", train="merge_multiple_label_boxes: true"),
    "hierarchy": config(
        data="annotated", reader="expand_labels_hierarchy: true max_number_of_boxes: 8"
    ),
    "numerical_masks": config(data="numerical", reader="load_instance_masks: true"),
}

_OPERATIONS = """ssd_random_crop {
  operations { min_object_covered: 0.2 min_aspect_ratio: 1 max_aspect_ratio: 3 min_area: 0.05
               max_area: 0.3 overlap_thresh: 0.6 random_coef: 0.4 }
  operations { min_object_covered: 0.9 min_aspect_ratio: 0.4 max_aspect_ratio: 0.8 min_area: 0.3
               max_area: 0.9 overlap_thresh: 0.1 clip_boxes: false } }"""
_RATIOS = "min_padded_size_ratio: [0.6, 0.8] max_padded_size_ratio: [1.3, 1.3]"

# The steps, and a change to them that the comparison must notice.
RANDOM = {
    "flip": ("random_horizontal_flip { probability: 0.3 }", ("0.3", "0.45")),
    "crop_default": ("random_crop_image { }", ("{ }", "{ min_object_covered: 0.7 }")),
    "crop": (
        """random_crop_image { min_object_covered: 0.4 min_aspect_ratio: 0.5 max_aspect_ratio: 3
           min_area: 0.2 max_area: 0.7 overlap_thresh: 0.5 clip_boxes: false random_coef: 0.2 }""",
        ("overlap_thresh: 0.5", "overlap_thresh: 0.2"),
    ),
    "ssd_default": ("ssd_random_crop { }", ("ssd_random_crop", "random_crop_image")),
    "ssd": (_OPERATIONS, ("max_area: 0.3", "max_area: 0.5")),
    "scale": (
        "random_scale_crop_and_pad_to_square { output_size: 48 scale_min: 0.4 scale_max: 2.5 }",
        ("2.5", "2.0"),
    ),
    "brightness": ("random_adjust_brightness { max_delta: 0.4 }", ("0.4", "0.3")),
    "hue": ("random_adjust_hue { max_delta: 0.3 }", ("0.3", "0.22")),
    "saturation": ("random_adjust_saturation { min_delta: 0.2 max_delta: 1.7 }", ("0.2", "0.5")),
    "contrast_of_a_crop": (
        """random_crop_image { min_object_covered: 0 max_area: 0.2 } } data_augmentation_options {
           random_adjust_contrast { min_delta: 0.1 max_delta: 0.5 }""",
        ("0.5", "0.7"),
    ),
    "absolute_pad": (
        "random_absolute_pad_image { max_height_padding: 30 max_width_padding: 90 }",
        ("90", "90 pad_color: [9, 9, 9]"),
    ),
    "crop_to_aspect_ratio": (
        "random_crop_to_aspect_ratio { aspect_ratio: 0.5 overlap_thresh: 0.6 clip_boxes: false }",
        ("0.6", "0.3"),
    ),
    "ssd_fixed_aspect_default": (
        "ssd_random_crop_fixed_aspect_ratio { }",
        ("{ }", "{ aspect_ratio: 1.2 }"),
    ),
    "ssd_fixed_aspect": (
        """ssd_random_crop_fixed_aspect_ratio { aspect_ratio: 2
           operations { min_object_covered: 0.3 min_area: 0.1 max_area: 0.4 random_coef: 0.3 } }""",
        ("random_coef: 0.3", "random_coef: 0.1"),
    ),
    "square_crop": (
        "random_square_crop_by_scale { max_border: 40 scale_min: .3 scale_max: 1.1 num_scales: 5 }",
        ("40", "20"),
    ),
    "vertical_flip": ("random_vertical_flip { probability: 0.7 }", ("0.7", "0.55")),
    "rotation90": ("random_rotation90 { probability: 0.3 }", ("0.3", "0.45")),
    "pad_default": (
        "random_pad_image { }",
        ("{ }", "{ max_image_height: 170 max_image_width: 256 }"),
    ),
    "pad": (
        """random_pad_image { min_image_height: 110 min_image_width: 90 max_image_height: 140
           max_image_width: 150 pad_color: [10, 200, 90] }""",
        ("110", "100"),
    ),
    "crop_pad": (
        """random_crop_pad_image { min_object_covered: 0.3 min_area: 0.3 max_area: 0.6
           overlap_thresh: 0.6 random_coef: 0.2 min_padded_size_ratio: [0.7, 1]
           max_padded_size_ratio: [1.1, 1.4] pad_color: [0, 9, 250] }""",
        ("1.4", "1.6"),
    ),
    "ssd_pad_default": (
        "ssd_random_crop_pad { }",
        ("ssd_random_crop_pad", "random_crop_pad_image"),
    ),
    "ssd_pad": (
        _OPERATIONS.replace("crop", "crop_pad")
        .replace("0.4 }", f"0.4 {_RATIOS} pad_color_r: 200 }}")
        .replace("false", f"false {_RATIOS.replace('1.3', '1')} pad_color_b: 90"),
        ("200", "150"),
    ),
    "ssd_pad_fixed_aspect": (
        _with(
            _OPERATIONS.replace("crop", "crop_pad_fixed_aspect_ratio"),
            "aspect_ratio: 1.4 min_padded_size_ratio: [1.1, 1] max_padded_size_ratio: [1.6, 3]",
        ),
        ("1.4", "1.2"),
    ),
    "self_concat": (
        """random_self_concat_image { concat_vertical_probability: 0.3
           concat_horizontal_probability: 0.6 }""",
        ("0.6", "0.45"),
    ),
    "image_scale": (
        "random_image_scale { min_scale_ratio: 0.05 max_scale_ratio: 0.4 }",
        ("0.4", "0.55"),
    ),
    "downscale": (
        """random_downscale_to_target_pixels { min_target_pixels: 30 max_target_pixels: 400
           random_coef: 0.3 }""",
        ("400", "700"),
    ),
    "resize_method": (
        "random_resize_method { target_height: 13 target_width: 17 }",
        ("random_resize_method { target_height: 13 target", "resize_image { new_height: 13 new"),
    ),
    "pixel_value_scale": ("random_pixel_value_scale { minval: 0.5 maxval: 1.3 }", ("0.5", "0.55")),
    "grey": ("random_rgb_to_gray { probability: 0.4 }", ("0.4", "0.25")),
    "distort_color_0": ("random_distort_color { }", ("{ }", "{ color_ordering: 1 }")),
    "distort_color_1": ("random_distort_color { color_ordering: 1 }", ("1", "0")),
    "black_patches": (
        "random_black_patches { max_black_patches: 4 probability: 0.7 size_to_image_ratio: 0.3 }",
        ("0.3", "0.25"),
    ),
    "patch_gaussian": (
        """random_patch_gaussian { min_patch_size: 40 max_patch_size: 130 min_gaussian_stddev: 0.1
           max_gaussian_stddev: 0.5 random_coef: 0.2 }""",
        ("0.5", "0.35"),
    ),
    "drop_label": (
        "drop_label_probabilistically { label: 2 drop_probability: 0.3 }",
        ("0.3", "0.45"),
    ),
    **{
        f"jitter_{mode.lower()}": (
            f"random_jitter_boxes {{ ratio: 0.9 jitter_mode: {mode} }}",
            ("0.9", "0.6"),
        )
        for way in ("EXPAND", "SHRINK")
        for mode in ("DEFAULT", way, f"{way}_SYMMETRIC", f"{way}_SYMMETRIC_XY")
    },
}


def random_config(steps):
    return config(steps, data="ramps")


def summarize(features, labels):
    """One row of figures for each example. The ramps' colours tell where a pixel came from."""
    image = np.asarray(features["image"], np.float32)
    boxes = np.asarray(labels["groundtruth_boxes"])
    return np.column_stack(
        [
            image[:, 0, 0, :2],
            image[:, -1, -1, :2] - image[:, 0, 0, :2],
            image.mean((1, 2)),
            image.std((1, 2)),
            np.asarray(labels["groundtruth_classes"]).sum(1),
            boxes[:, 0],
            boxes.sum(1),
            (boxes[:, 0, 2] - boxes[:, 0, 0]) - (boxes[:, 0, 3] - boxes[:, 0, 1]),
        ]
    )


def quantiles(figures):
    """The percentiles of each figure, `[101, records, figures]`, for the two records apart."""
    by_record = figures.reshape(-1, 2, figures.shape[1])
    return np.quantile(by_record, np.linspace(0, 1, 101), axis=0, method="lower").astype("float32")


def packed(image):
    """An image in 16 bits, which keeps the reference files small."""
    low, step = image.min(), np.ptp(image) / 65535
    return {"image": np.round((image - low) / step).astype("uint16"), "image_scale": [low, step]}


def load_exact(name):
    """TFOD's features and labels for a case."""
    found = dict(np.load(HERE / f"reference/exact_{name}.npz"))
    low, step = found.pop("image_scale")
    return found | {"image": low + step * found["image"]}
