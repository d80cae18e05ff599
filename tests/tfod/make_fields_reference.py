"""Writes records with TFOD's rarer fields, and what real TFOD makes of them. Use TFOD's Python:

    python tests/tfod/make_fields_reference.py

Made with TensorFlow 2.12.1 and tf-models-research-object-detection 2.8.0.post1.
"""

from unittest import mock

import cases
import fields_cases
import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from make_reference import BOXES, NAMES, encoded, record, run, stacked
from object_detection import inputs
from object_detection.core import densepose_ops
from object_detection.protos import pipeline_pb2

noise = np.random.RandomState(1).randint


def context(count):
    return {"context_features": noise(-9, 9, 5 * count) / 4, "context_feature_length": [5]}


def body(size, points, weighted=True):
    """A record whose objects have so many DensePose points."""
    count, total = len(points), sum(points)
    further = context(count + 1) | {
        "object/track/label": noise(0, 900, count),
        "object/keypoint/y": noise(0, 100, count * 3) / 100,
        "object/keypoint/x": noise(0, 100, count * 3) / 100,
        "object/keypoint/z": noise(-50, 50, count * 3) / 10,
        "object/keypoint/z/weights": noise(0, 9, count * 3 * weighted) / 8,
        "object/densepose/num": np.array(points),
        "object/densepose/part_index": noise(0, 24, total),
        **{f"object/densepose/{axis}": noise(0, 1000, total) / 1000 for axis in "yxvu"},
    }
    return record(noise(0, 256, (*size, 3)), "PNG", NAMES[:count], BOXES[:count], further)


def sequence(counts, size=(18, 26)):
    """A record whose frames have so many objects."""
    example = tf.train.SequenceExample()
    fields, lists = example.context.feature, example.feature_lists.feature_list
    fields["image/height"].int64_list.value.append(size[0])
    fields["image/width"].int64_list.value.append(size[1])
    fields["image/context_features"].float_list.value.extend(context(3)["context_features"])
    fields["image/context_feature_length"].int64_list.value.append(5)
    for number, count in enumerate(counts):
        texts = {
            "image/encoded": [encoded(noise(0, 256, (*size, 3)))],
            "image/source_id": [f"{len(counts)}-{number}".encode()],
            "region/label/string": [name.encode() for name in NAMES[::-1][:count]],
        }
        for key, values in texts.items():
            lists[key].feature.add().bytes_list.value.extend(values)
        lists["region/is_annotated"].feature.add().int64_list.value.append(1)
        weights = noise(1, 9, count) / 8
        lists["region/label/confidence"].feature.add().float_list.value.extend(weights)
        for column, corner in enumerate(["ymin", "xmin", "ymax", "xmax"]):
            values = [box[column] for box in BOXES[:count]]
            lists[f"region/bbox/{corner}"].feature.add().float_list.value.extend(values)
    return example.SerializeToString(deterministic=True)


def run_eval(text):
    config = text_format.Parse(text, pipeline_pb2.TrainEvalPipelineConfig())
    dataset = inputs.eval_input(config.eval_config, config.eval_input_reader[0], config.model)
    return list(dataset.as_numpy_iterator())


def main():
    datasets = {
        "bodies": [body((17, 28), [40, 0, 9]), body((21, 13), [5], False), body((9, 9), [1, 2])],
        "sequences": [sequence([1, 3, 0]), sequence([2, 1])],
    }
    for name, records in datasets.items():
        with tf.io.TFRecordWriter(str(cases.HERE / f"{name}.tfrecord")) as writer:
            for each in records:
                writer.write(each)
    found = {}
    # The package lacks DensePose's table.
    table = mock.patch.object(densepose_ops.scipy.io, "loadmat")
    file = mock.patch.object(densepose_ops.tf.resource_loader, "get_path_to_datafile")
    with table as loadmat, file as path:
        loadmat.return_value, path.return_value = fields_cases.symmetry_tables(), __file__
        for name, (text, split, count) in fields_cases.all_cases(cases).items():
            arrays = stacked(run(text, 1, count) if split == "train" else run_eval(text))
            found |= {f"{name}.{key}": values for key, values in sorted(arrays.items())}
    np.savez_compressed(cases.HERE / "reference/fields.npz", **found)


if __name__ == "__main__":
    main()
