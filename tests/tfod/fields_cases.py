"""The configs for TFOD's rarer fields. `make_fields_reference.py` imports this, with only NumPy."""

import numpy as np

_BODIES = """num_keypoints: 3 load_keypoint_depth_features: true load_track_id: true
  load_dense_pose: true"""
_FLIP = "random_horizontal_flip { probability: 1 keypoint_flip_permutation: [0, 2, 1] }"
_SEQUENCES = "input_type: TF_SEQUENCE_EXAMPLE load_context_features: true frame_index: 1"
_CONTEXT = "context_config { max_num_context_features: 4 context_feature_length: 5 } num_classes"


def all_cases(cases):
    """By name, the config, its split and its number of examples. `cases` is the module."""

    def with_context(data, reader):
        text = cases.config(extractor="faster_rcnn_resnet50_keras", data=data, reader=reader)
        return text.replace("num_classes", _CONTEXT)

    evaluated = with_context("sequences", f"{_SEQUENCES} num_epochs: 1")
    return {
        "bodies": (cases.config(data="bodies", reader=_BODIES, resizer=cases.PADDED), "train", 3),
        "flipped_bodies": (cases.config(_FLIP, data="bodies", reader=_BODIES), "train", 3),
        "context": (with_context("bodies", "load_context_features: true"), "train", 3),
        "one_frame": (with_context("sequences", _SEQUENCES), "train", 2),
        "every_frame": (evaluated.replace("train_input_reader", "eval_input_reader"), "eval", 5),
    }


def symmetry_tables():
    """A stand-in for DensePose's table, in which every part, row and column makes a difference."""
    part, v, u = np.indices((24, 256, 256))
    tables = {"U_transforms": 3 * v + u + part, "V_transforms": v + 5 * u + 7 * part}
    cells = {name: np.empty((1, 24), object) for name in tables}
    for name, values in tables.items():
        for k in range(24):
            cells[name][0, k] = values[k].astype(np.uint8)
    return cells
