"""Small TFOD models and the objects that they are given, for `make_targets_reference.py`."""

import numpy as np

_WEIGHTS = "regularizer { l2_regularizer {} } initializer { truncated_normal_initializer {} }"
_LAYERS = f"conv_hyperparams {{ {_WEIGHTS} }}"
_NMS = "{ batch_non_max_suppression {} }"
_LOSS = "classification_loss { weighted_sigmoid {} } localization_loss { weighted_smooth_l1 {} }"
_FOCAL = "classification_loss { penalty_reduced_logistic_focal_loss {} }"
_L1 = "localization_loss { l1_localization_loss {} }"


def _model(kind, size, body):
    resizer = "image_resizer {{ fixed_shape_resizer {{ height: {} width: {} }} }}".format(*size)
    return f"model {{ {kind} {{\nnum_classes: 3\n{resizer}\n{body}\n}} }}\n", size


def _ssd(size, extractor, anchors, matcher, coder="", more=""):
    return _model(
        "ssd",
        size,
        f"""feature_extractor {{ {extractor} {_LAYERS} }}
        anchor_generator {{ {anchors} }}
        matcher {{ argmax_matcher {{ {matcher} }} }}
        box_coder {{ faster_rcnn_box_coder {{ {coder} }} }}
        similarity_calculator {{ iou_similarity {{}} }}
        box_predictor {{ convolutional_box_predictor {{ {_LAYERS} }} }}
        post_processing {_NMS} loss {{ {_LOSS} }} {more}""",
    )


def _faster_rcnn(size, extractor, anchors, more=""):
    return _model(
        "faster_rcnn",
        size,
        f"""feature_extractor {{ {extractor} }} number_of_stages: 1
        first_stage_anchor_generator {{ {anchors} }}
        first_stage_box_predictor_conv_hyperparams {{ {_WEIGHTS} }}
        second_stage_box_predictor {{ convolutional_box_predictor {{ {_LAYERS} }} }}
        second_stage_post_processing {_NMS} {more}""",
    )


_MOBILENET = "type: 'ssd_mobilenet_v2_keras'"
_FORCED = "force_match_for_each_row: true"
_GRID = "grid_anchor_generator { scales: [0.1, 0.25] aspect_ratios: [0.5, 1, 2] height_offset: 4 }"
CASES = {
    "pyramid": _ssd(
        (96, 160),  # The strides 64 and 128 do not divide it.
        "type: 'ssd_mobilenet_v2_fpn_keras' fpn { min_level: 3 max_level: 7 }",
        "multiscale_anchor_generator { aspect_ratios: [1, 2, 0.5] scales_per_octave: 3 }",
        f"matched_threshold: 0.5 unmatched_threshold: 0.4 {_FORCED}",
        more="negative_class_weight: 0.25",
    ),
    "ssd": _ssd(
        (150, 100),
        _MOBILENET,
        "ssd_anchor_generator { aspect_ratios: [1, 2, 0.5, 3, 0.3333] }",
        _FORCED,
    ),
    "ssd_by_hand": _ssd(
        (100, 100),
        f"{_MOBILENET} num_layers: 2 pad_to_multiple: 64",
        """ssd_anchor_generator {
          num_layers: 2 scales: [0.2, 0.5] aspect_ratios: [1, 2] base_anchor_height: 1.5
          reduce_boxes_in_lowest_layer: false interpolated_scale_aspect_ratio: 0
          height_stride: [16, 32] width_stride: [12, 24] height_offset: [8, 9] width_offset: [0, 1]
        }""",
        "matched_threshold: 0.45 unmatched_threshold: 0.2",
        coder="y_scale: 1 x_scale: 2 height_scale: 3 width_scale: 4",
    ),
    "proposals": _faster_rcnn((100, 150), "type: 'faster_rcnn_resnet50_keras'", _GRID),
    "clipped_proposals": _faster_rcnn(
        (128, 128),
        f"type: 'faster_rcnn_resnet50_fpn_keras' {_LAYERS} fpn {{ min_level: 3 max_level: 6 }}",
        """multiscale_anchor_generator {
          min_level: 3 max_level: 6 aspect_ratios: [1, 2] normalize_coordinates: false
        }""",
        "clip_anchors_to_image: true",
    ),
    "center_net": _model(
        "center_net",
        (128, 192),
        f"""feature_extractor {{ type: 'resnet_v1_18_fpn' }}
        object_detection_task {{ {_L1} }}
        object_center_params {{ min_box_overlap_iou: 0.5 {_FOCAL} }}
        keypoint_label_map_path: 'HERE/keypoint_labels.pbtxt'
        keypoint_estimation_task {{
          task_name: 'pose' keypoint_class_name: 'red' loss {{ {_FOCAL} {_L1} }}
          keypoint_label_to_std {{ key: 'tail' value: 0.6 }}
        }}""",
    ),
}


def objects(size):
    """Four rows of up to 20 objects, one row empty. Only the class 0 has keypoints."""
    rng = np.random.RandomState(0)
    sides = np.exp(rng.uniform(np.log(0.04), np.log(0.9), (4, 20, 2)))
    starts = rng.uniform(0, 1 - sides)
    boxes = np.concatenate([starts, starts + sides], -1).astype(np.float32)
    boxes[0, 11] = boxes[0, 2]  # They tie.
    labels = rng.randint(0, 3, (4, 20)).astype(np.int32)
    points = starts[:, :, None] + sides[:, :, None] * rng.uniform(size=(4, 20, 2, 2))
    points[(labels[..., None] > 0) | (rng.uniform(size=(4, 20, 2)) < 0.3)] = np.nan
    return {
        "size": np.array(size),
        "valid": np.arange(20) < np.array([[20], [9], [0], [1]]),
        "boxes": boxes,
        "labels": labels,
        "weights": rng.choice([1, 1, 1, 0.5, 0], (4, 20)).astype(np.float32),
        "keypoints": points.astype(np.float32),
    }
