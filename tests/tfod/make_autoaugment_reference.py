"""Writes what real TFOD's AutoAugment and JPEG quality give. Run it with TFOD's Python:

    python tests/tfod/make_autoaugment_reference.py

Made with TensorFlow 2.12.1 and tf-models-research-object-detection 2.8.0.post1. TFOD's AutoAugment
needs `tf.contrib`, for which there are stand-ins here, and two of its bugs are mended first.
"""

import functools
import json
from types import SimpleNamespace
from unittest import mock

import autoaugment_cases as cases
import numpy as np
import tensorflow as tf
from object_detection.core import preprocessor
from object_detection.utils import autoaugment_utils as tfod


def transform(image, coefficients):
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=image[None],
        transforms=tf.stack([tf.cast(each, tf.float32) for each in coefficients])[None],
        output_shape=tf.shape(image)[:2],
        fill_value=0.0,
        interpolation="NEAREST",
    )[0]


def translate(image, shift):
    return transform(image, [1, 0, -shift[0], 0, 1, -shift[1], 0, 0])


def rotate(image, angle):
    y, x = tf.unstack(tf.cast(tf.shape(image)[:2] - 1, tf.float32) / 2)
    cos, sin = tf.cos(angle), tf.sin(angle)
    return transform(
        image, [cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y, 0, 0]
    )


def contrast(image, factor):
    """Around the mean brightness. TFOD's takes the number of pixels over 256 for it."""
    mean = tf.round(tf.reduce_mean(tf.image.rgb_to_grayscale(tf.cast(image, tf.float32))))
    return tfod.blend(tf.ones_like(image) * tf.cast(mean, tf.uint8), image, factor)


def dropping(move):
    """Drops the boxes that left the picture. TFOD makes them a strip along its edge."""

    def moved(image, bboxes, amount, replace):
        image, bboxes = move(image, bboxes, amount, replace)
        return image, tf.boolean_mask(bboxes, tf.reduce_all(bboxes[:, 2:] > bboxes[:, :2], 1))

    return moved


def prepare():
    tfod.contrib_image = SimpleNamespace(transform=transform, translate=translate, rotate=rotate)
    tfod.NAME_TO_FUNC["Contrast"] = contrast
    tfod._check_bbox_area = lambda *corners: corners
    for name, function in tfod.NAME_TO_FUNC.items():
        if name.endswith("_BBox"):
            tfod.NAME_TO_FUNC[name] = dropping(function)


def set_lengths(shrink):
    def lengths(**given):
        return SimpleNamespace(
            **{k: v / shrink if k.endswith("_const") else v for k, v in given.items()}
        )

    tfod.contrib_training = SimpleNamespace(HParams=lengths)


def padded(boxes):
    return np.pad(boxes, [(0, len(cases.BOXES) - len(boxes)), (0, 0)])


def single_step(name, level, draw):
    def uniform(shape, minval=0, maxval=1, dtype=tf.float32):
        return tf.cast(minval + tf.cast(draw * float(maxval - minval), dtype), dtype)

    probability = 3.0 if "Only" in name else 1.0  # Each box gets a third.
    with (
        mock.patch.object(tfod, "policy_v0", lambda: [[(name, probability, level)]]),
        mock.patch.object(tfod.tf, "random_uniform", uniform),
        mock.patch.object(tfod.tf.random, "shuffle", tf.identity),
    ):
        image, boxes = preprocessor.autoaugment_image(
            cases.picture(*cases.STEP_SIZE), tf.constant(cases.BOXES)
        )
    return cases.sampled(image.numpy().astype(np.uint8)), padded(boxes.numpy())


def single_steps(tables):
    set_lengths(1)
    used = {(n, level) for table in tables.values() for row in table for n, p, level in row if p}
    steps = [(*step, draw) for step in sorted(used) for draw in cases.FIXED_DRAWS]
    pixels, boxes = zip(*(single_step(*step) for step in steps), strict=True)
    # Channel by channel, and the two draws of a step side by side, which compresses better.
    return {"steps": json.dumps(steps), "pixels": np.swapaxes(pixels, 1, 2), "boxes": boxes}


def whole_policies():
    """The boxes move on the pixels of the picture before it was shrunk, as they do here."""
    set_lengths(cases.SHRINK)
    k, shift = cases.SHRINK, tfod._shift_bbox
    tfod._shift_bbox = lambda box, h, w, by, axis: shift(box, k * h, k * w, k * by, axis)
    for name in ("_rotate_bbox", "_shear_bbox"):
        move = getattr(tfod, name)
        setattr(tfod, name, lambda box, h, w, *rest, move=move: move(box, k * h, k * w, *rest))
    inputs = tf.constant(cases.picture(*cases.POLICY_SIZE)), tf.constant(cases.BOXES)
    for name in cases.POLICIES:
        augment = functools.partial(preprocessor.autoaugment_image, policy_name=name)
        augment = tf.function(augment, autograph=False)
        images, boxes = zip(*(augment(*inputs) for _ in range(cases.DRAWS)), strict=True)
        yield name, cases.percentiles(cases.summarize(images, list(map(padded, boxes))))


def jpeg():
    def compress(size, **arguments):
        image = tf.constant(cases.picture(*size), tf.float32)
        return preprocessor.random_jpeg_quality(image, **arguments).numpy().astype(np.uint8)

    for size in cases.JPEG_SIZES:
        found = [
            compress(size, min_jpeg_quality=q, max_jpeg_quality=q + 1) for q in cases.QUALITIES
        ]
        yield "{}x{}".format(*size), np.moveaxis(found, -1, 1)
    images = [compress(cases.JPEG_SIZES[0], **cases.JPEG_ARGUMENTS) for _ in range(cases.DRAWS)]
    yield "percentiles", cases.percentiles(cases.jpeg_figures(images))


def main():
    tf.random.set_seed(0)
    np.savez_compressed(cases.REFERENCE / "jpeg_quality.npz", **dict(jpeg()))
    prepare()
    tables = {name: getattr(tfod, f"policy_v{name.lstrip('v')}")() for name in cases.POLICIES}
    found = {"tables": json.dumps(tables), **single_steps(tables), **dict(whole_policies())}
    np.savez_compressed(cases.REFERENCE / "autoaugment.npz", **found)


if __name__ == "__main__":
    main()
