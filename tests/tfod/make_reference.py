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
from object_detection.builders import preprocessor_builder
from object_detection.core import keypoint_ops
from object_detection.protos import pipeline_pb2
from object_detection.utils import config_util
from PIL import Image

NAMES = ["cat", "dog", "bird"]
BOXES = [[0.1, 0.15, 0.45, 0.4], [0.3, 0.5, 0.95, 1.0], [0.7, 0.05, 0.85, 0.25]]


def encoded(pixels, encoding="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(buffer, encoding)
    return buffer.getvalue()


def annotations(size, count, noise, numerical=False):
    """Every optional key. Masks are noise, so that a shift by one pixel shows."""
    masks = noise(0, 2, (count, *size))
    pngs = [encoded(mask * 9) for mask in masks]
    return {
        "height": [size[0]],
        "width": [size[1]],
        "object/mask": masks.ravel() * 0.5 if numerical else pngs,
        "object/mask/weight": np.arange(count) + 0.5,
        "object/keypoint/y": noise(0, 100, count * 3) / 100,
        "object/keypoint/x": noise(0, 100, count * 3) / 100,
        # Mirror images are alike in this, since most of TFOD's ops forget to permute it.
        "object/keypoint/visibility": noise(0, 3, (count, 2))[:, [0, 1, 1]].ravel(),
        "object/class/multiclass_scores": noise(-9, 9, count * 3) / 3,
        "additional_channels/encoded": [encoded(noise(0, 256, size)) for _ in range(2)],
        "class/label": [[], [3], [1, 2], [1]][count],
        "class/confidence": [[], [1.0], [1.0, 0.0], [0.0]][count],
        "neg_category_ids": [2][:count],
        "not_exhaustive_category_ids": [3, 1][:count],
    }


def record(pixels, encoding, names, boxes, further=None):
    example = tf.train.Example()
    feature = example.features.feature
    feature["image/encoded"].bytes_list.value.append(encoded(pixels, encoding))
    feature["image/source_id"].bytes_list.value.append(f"{len(pixels)}-high".encode())
    feature["image/object/class/text"].bytes_list.value.extend(name.encode() for name in names)
    feature["image/object/weight"].float_list.value.extend(1 / np.arange(1, len(names) + 1))
    for column, corner in enumerate(["ymin", "xmin", "ymax", "xmax"]):
        feature[f"image/object/bbox/{corner}"].float_list.value.extend(b[column] for b in boxes)
    for key, values in (further or {}).items():
        if len(values):
            kind = {"S": "bytes_list", "f": "float_list", "i": "int64_list"}
            getattr(feature[f"image/{key}"], kind[np.array(values).dtype.kind]).value.extend(values)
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
    scenes = [
        ((27, 38), NAMES, BOXES),
        ((41, 19), ["bird", "cat", "dog"], [BOXES[0], BOXES[1], BOXES[0]]),
        ((13, 13), [], []),
        ((24, 36), ["dog", "bird"], BOXES[1:]),
    ]
    for name, chosen in {"annotated": scenes, "numerical": scenes[3:]}.items():
        datasets[name] = [
            record(
                noise(0, 256, (*size, 3)),
                "PNG",
                names,
                boxes,
                annotations(size, len(names), noise, numerical=name == "numerical"),
            )
            for size, names, boxes in chosen
        ]
    for name, records in datasets.items():
        with tf.io.TFRecordWriter(str(cases.HERE / f"{name}.tfrecord")) as writer:
            for each in records:
                writer.write(each)
    kin = ["descendant_ids: [2, 3]", "ancestor_ids: 1 descendant_ids: 3", "ancestor_ids: [1, 2]"]
    items = (f'item {{ id: {i + 1} name: "{NAMES[i]}" {kin[i]} }}\n' for i in range(3))
    (cases.HERE / "labels.pbtxt").write_text("".join(items))


def mend_tfod():
    """Lets three things run that TFOD has, but fails to reach from a config."""
    weights_of = keypoint_ops.keypoint_weights_from_visibilities
    keypoint_ops.keypoint_weights_from_visibilities = lambda visible, weights: weights_of(
        visible, weights and list(weights)
    )
    arguments_of, size_of = (
        preprocessor_builder._get_dict_from_proto,
        config_util.get_spatial_image_size,
    )
    preprocessor_builder._get_dict_from_proto = lambda step: {
        name: list(value) if name == "means" else value
        for name, value in arguments_of(step).items()
    }
    config_util.get_spatial_image_size = lambda resizer: (
        [-1, -1] if resizer.HasField("pad_to_multiple_resizer") else size_of(resizer)
    )


def run(text, batch_size, steps=1):
    config = text_format.Parse(text, pipeline_pb2.TrainEvalPipelineConfig())
    config.train_config.batch_size = batch_size
    config.train_input_reader.num_parallel_batches = 1
    dataset = inputs.train_input(config.train_config, config.train_input_reader, config.model)
    return list(dataset.take(steps).as_numpy_iterator())


def stacked(rows):
    """Batches of one, whose shapes may differ, as one batch padded with zeros."""
    rows = [{**features, **labels} for features, labels in rows]
    result = {"image_shape": np.array([row["image"].shape[1:3] for row in rows])}
    for key in rows[0].keys() - {"hash"}:
        parts = [
            row[key].astype("float32") if row[key].dtype.kind == "V" else row[key] for row in rows
        ]
        shape = np.max([part.shape for part in parts], 0)
        padded = [np.pad(part, [(0, n) for n in shape - part.shape]) for part in parts]
        result[key] = np.concatenate(padded)
    return result


def main(only):
    write_data()
    mend_tfod()
    folder = cases.HERE / "reference"
    folder.mkdir(exist_ok=True)
    for name, text in cases.EXACT.items():
        if name in only or not only:
            found = stacked(run(text, 1, steps=4))
            found.update(cases.packed(found["image"]))
            np.savez_compressed(folder / f"exact_{name}.npz", **dict(sorted(found.items())))
    for name, (steps, _) in cases.RANDOM.items():
        if name in only or not only:
            batches = run(cases.random_config(steps), 100, steps=2 * cases.DRAWS // 100)
            figures = np.concatenate([cases.summarize(*batch) for batch in batches])
            np.savez_compressed(folder / f"random_{name}.npz", quantiles=cases.quantiles(figures))


if __name__ == "__main__":
    main(sys.argv[1:])
