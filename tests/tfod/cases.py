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


def config(*steps, resizer=FIXED, extractor="ssd_mobilenet_v2_keras", data="pictures", reader=""):
    model = _SSD if extractor.startswith("ssd") else _CENTER_NET
    options = "\n".join(f"data_augmentation_options {{ {step} }}" for step in steps)
    bifpn = _BIFPN if "bifpn" in extractor else ""
    return f"""
model {{ {model.format(resizer=resizer, extractor=extractor, hyper=_HYPER, bifpn=bifpn)} }}
train_config {{ batch_size: 1 {options} }}
train_input_reader {{
  tf_record_input_reader {{ input_path: "{(HERE / data).as_posix()}.tfrecord" }}
  label_map_path: "{(HERE / "labels.pbtxt").as_posix()}"
  shuffle: false num_readers: 1 {reader or "max_number_of_boxes: 4"}
}}"""


_FLIP = "random_horizontal_flip { probability: 1 }"
_SHRINK = "random_scale_crop_and_pad_to_square { output_size: 32 scale_min: .7 scale_max: .7 }"
_CONTRAST = "random_adjust_contrast { min_delta: 1.4 max_delta: 1.4 }"
_SATURATION = "random_adjust_saturation { min_delta: 1.6 max_delta: 1.6 }"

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
}

_OPERATIONS = """ssd_random_crop {
  operations { min_object_covered: 0.2 min_aspect_ratio: 1 max_aspect_ratio: 3 min_area: 0.05
               max_area: 0.3 overlap_thresh: 0.6 random_coef: 0.4 }
  operations { min_object_covered: 0.9 min_aspect_ratio: 0.4 max_aspect_ratio: 0.8 min_area: 0.3
               max_area: 0.9 overlap_thresh: 0.1 clip_boxes: false } }"""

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
