"""Writes the generated records and what real TFOD makes of them. Run it with TFOD's Python:

    python tests/tfod/make_reference.py [CASE ...]

Made with TensorFlow 2.12.1 and tf-models-research-object-detection 2.8.0.post1.
"""

import io
import sys

import cases
import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from object_detection import inputs
from object_detection.protos import pipeline_pb2
from PIL import Image

NAMES = ["cat", "dog", "bird"]
BOXES = [[0.1, 0.15, 0.45, 0.4], [0.3, 0.5, 0.95, 1.0], [0.7, 0.05, 0.85, 0.25]]


def record(pixels, encoding, names, boxes):
    encoded = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(encoded, encoding)
    example = tf.train.Example()
    feature = example.features.feature
    feature["image/encoded"].bytes_list.value.append(encoded.getvalue())
    feature["image/source_id"].bytes_list.value.append(f"{len(pixels)}-high".encode())
    feature["image/object/class/text"].bytes_list.value.extend(name.encode() for name in names)
    feature["image/object/weight"].float_list.value.extend(1 / np.arange(1, len(names) + 1))
    for column, corner in enumerate(["ymin", "xmin", "ymax", "xmax"]):
        feature[f"image/object/bbox/{corner}"].float_list.value.extend(b[column] for b in boxes)
    return example.SerializeToString(deterministic=True)


def write_data():
    noise = np.random.RandomState(0).randint
    rows, columns = np.mgrid[:96, :128]
    ramp = np.dstack([rows * 2.6, columns * 2, 60 + (rows // 16 + columns // 16) % 2 * 150])
    datasets = {
        "pictures": [
            record(noise(0, 256, (37, 53, 3)), "PNG", NAMES, BOXES),
            record(noise(0, 256, (60, 23, 3)), "PNG", ["dog", "zebra", "cat"], BOXES),
            record(noise(0, 256, (13, 13)), "PNG", [], []),
            record(noise(0, 256, (42, 64, 3)), "JPEG", ["bird"], BOXES[:1]),
        ],
        "ramps": [record(ramp, "PNG", NAMES, BOXES), record(ramp[:, :70], "PNG", [], [])],
    }
    for name, records in datasets.items():
        with tf.io.TFRecordWriter(str(cases.HERE / f"{name}.tfrecord")) as writer:
            for each in records:
                writer.write(each)
    items = (f'item {{ id: {i} name: "{name}" }}\n' for i, name in enumerate(NAMES, 1))
    (cases.HERE / "labels.pbtxt").write_text("".join(items))


def run(text, examples):
    config = text_format.Parse(text, pipeline_pb2.TrainEvalPipelineConfig())
    config.train_config.batch_size = examples
    config.train_input_reader.num_parallel_batches = 1
    dataset = inputs.train_input(config.train_config, config.train_input_reader, config.model)
    return tf.nest.map_structure(lambda tensor: tensor.numpy(), next(iter(dataset)))


def main(only):
    write_data()
    folder = cases.HERE / "reference"
    folder.mkdir(exist_ok=True)
    for name, text in cases.EXACT.items():
        if name in only or not only:
            features, labels = run(text, 4)
            features.update(cases.packed(features["image"]))
            del features["hash"]
            np.savez_compressed(folder / f"exact_{name}.npz", **features, **labels)
    for name, (steps, _) in cases.RANDOM.items():
        if name in only or not only:
            figures = cases.summarize(*run(cases.random_config(steps), 2 * cases.DRAWS))
            np.savez_compressed(folder / f"random_{name}.npz", quantiles=cases.quantiles(figures))


if __name__ == "__main__":
    main(sys.argv[1:])
