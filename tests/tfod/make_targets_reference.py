"""Writes the targets that real TFOD assigns. Run it with TFOD's Python:

    python tests/tfod/make_targets_reference.py
    python tests/tfod/make_targets_reference.py CONFIG OBJECTS.npz OUT.npz

The first records `targets_cases.py`. The second takes the arrays of `targets_cases.objects` from
a file. Both build TFOD's own model, so the anchors follow its real feature maps.

Made with TensorFlow 2.12.1 and tf-models-research-object-detection 2.8.0.post1.
"""

import sys
from pathlib import Path

import numpy as np
import targets_cases as cases
import tensorflow as tf
from google.protobuf import text_format
from object_detection.builders import model_builder
from object_detection.core import box_list
from object_detection.protos import pipeline_pb2

HERE = Path(__file__).parent


def rows(objects, name):
    pairs = zip(objects[name], objects["valid"])  # noqa: B905
    return [tf.constant(values[valid]) for values, valid in pairs]


def padded(values, valid):
    result = np.zeros((*valid.shape, *values.shape[1:]), values.dtype)
    result[valid] = values
    return result


def assigned(assigner, anchors, boxes, classes, weights, background):
    """Returns TFOD's matches, offsets and weights, whose ignored anchors have the match -2."""
    found = [
        assigner.assign(box_list.BoxList(anchors), box_list.BoxList(b), c, background, w)
        for b, c, w in zip(boxes, classes, weights)  # noqa: B905
    ]
    _, class_weights, offsets, _, matches = (np.stack(each) for each in zip(*found))  # noqa: B905
    return {"matches": matches, "offsets": offsets, "weights": class_weights[..., 0]}


def ssd(model, objects, images):
    model.predict(images, [images.shape[1:]])
    anchors, count = model.anchors.get(), model.num_classes + 1
    classes = [tf.one_hot(labels + 1, count) for labels in rows(objects, "labels")]
    boxes, weights = rows(objects, "boxes"), rows(objects, "weights")
    found = assigned(model._target_assigner, anchors, boxes, classes, weights, tf.one_hot(0, count))
    return found | {"anchors": anchors.numpy() * np.tile(np.float32(images.shape[1:3]), 2)}


def faster_rcnn(model, objects, images):
    """Has only the anchors that TFOD keeps."""
    anchors = model._predict_first_stage(images)["anchors"]
    boxes = [each * np.tile(images.shape[1:3], 2) for each in rows(objects, "boxes")]
    assigner, weights = model._proposal_target_assigner, rows(objects, "weights")
    found = assigned(assigner, anchors, boxes, [None] * len(boxes), weights, None)
    return found | {"anchors": anchors.numpy()}


def center_net(model, objects, images):
    assigners, (height, width), valid = (
        model._target_assigner_dict,
        images.shape[1:3],
        objects["valid"],
    )
    boxes, weights = rows(objects, "boxes"), rows(objects, "weights")
    classes = [tf.one_hot(labels, model._num_classes) for labels in rows(objects, "labels")]
    heatmaps = assigners["object_center"].assign_center_targets_from_boxes(
        height, width, boxes, classes, weights
    )
    indices, sizes, offsets, _ = assigners["detection_task"].assign_size_and_offset_targets(
        height, width, boxes, weights
    )
    slots = {"indices": indices[:, 1:], "sizes": sizes, "offsets": offsets}
    found = {"heatmaps": heatmaps.numpy()}
    for task in model._kp_params_dict or ():
        assigner, points = assigners[task], rows(objects, "keypoints")
        heat, _, mask = assigner.assign_keypoint_heatmap_targets(
            height, width, points, classes, gt_weights_list=weights, gt_boxes_list=boxes
        )
        found |= {"keypoint_heatmaps": heat.numpy(), "keypoint_mask": mask.numpy() > 0}
        assigner._peak_radius = 0  # Only the keypoint's own cell.
        cells, shifts, own = assigner.assign_keypoints_offset_targets(
            height, width, points, classes, gt_weights_list=weights
        )
        _, steps, _ = assigner.assign_joint_regression_targets(
            height, width, points, classes, boxes, gt_weights_list=weights
        )
        pairs = {"indices": cells[:, 1:3], "offsets": shifts, "displacements": steps}
        for name, values in pairs.items():
            values = np.where(own[:, None] > 0, values, 0)
            slots[f"keypoint_{name}"] = values.reshape(-1, heat.shape[-1], 2)
    return found | {name: padded(np.asarray(values), valid) for name, values in slots.items()}


def targets(text, objects):
    config = text_format.Parse(text, pipeline_pb2.TrainEvalPipelineConfig()).model
    model = model_builder.build(config, is_training=True)
    assign = {"ssd": ssd, "faster_rcnn": faster_rcnn, "center_net": center_net}
    return assign[config.WhichOneof("model")](model, objects, tf.zeros([1, *objects["size"], 3]))


def main(*arguments):
    if arguments:
        config, objects, out = arguments
        np.savez(out, **targets(Path(config).read_text(), dict(np.load(objects))))
        return
    found = {}
    for name, (text, size) in cases.CASES.items():
        arrays = targets(text.replace("HERE", str(HERE)), cases.objects(size))
        found |= {f"{name}/{key}": values for key, values in arrays.items()}
    np.savez_compressed(HERE / "reference/targets.npz", **found)


if __name__ == "__main__":
    main(*sys.argv[1:])
