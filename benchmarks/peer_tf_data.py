"""Times a job on a tf.data pipeline that is tuned for speed.

It draws the geometry first, decodes only the window that the output shows, and resizes once.
Colours change on the picture without its padding.
"""

import functools
from typing import Any

import numpy as np
import peer
import tensorflow as tf
from peer import Colors, Crop, Job, Range

Tensor = Any

SHUFFLE_BUFFER = 2048  # TFOD's.
FEATURES = {
    peer.IMAGE_FEATURE: tf.io.FixedLenFeature([], tf.string),
    **{
        name: tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)
        for name, dtype in [
            (peer.CLASS_FEATURE, tf.string),
            *((name, tf.float32) for name in peer.BOX_FEATURES),
        ]
    },
}


def floats(values: Tensor) -> Tensor:
    return tf.cast(values, tf.float32)


def ints(values: Tensor) -> Tensor:
    return tf.cast(values, tf.int32)


def uniform(bounds: Range) -> Tensor:
    return tf.random.uniform([], *bounds)


def twice(pair: Tensor) -> Tensor:
    return tf.concat([pair, pair], 0)


def crop_window(crop: Crop, shape: Tensor, boxes: Tensor) -> tuple[Tensor, ...]:
    """The start and extent of a window, and the share of a box that must be in it."""
    start, extent, _ = tf.image.sample_distorted_bounding_box(
        shape,
        boxes[None],
        min_object_covered=crop.min_object_covered,
        aspect_ratio_range=(crop.min_aspect_ratio, crop.max_aspect_ratio),
        area_range=(crop.min_area, crop.max_area),
        max_attempts=peer.CROP_ATTEMPTS,
        use_image_if_no_bounding_boxes=True,
    )
    window = start[:2], extent[:2], tf.constant(crop.overlap_thresh)
    if not crop.random_coef:
        return window
    is_cropped = uniform((0, 1)) > crop.random_coef
    return tuple(
        tf.where(is_cropped, *pair) for pair in zip(window, (0, shape[:2], 0.0), strict=True)
    )


def any_crop_window(job: Job, shape: Tensor, boxes: Tensor) -> tuple[Tensor, ...]:
    choices = [functools.partial(crop_window, crop, shape, boxes) for crop in job.crops]
    if len(choices) == 1:
        return choices[0]()
    return tf.switch_case(tf.random.uniform([], 0, len(choices), tf.int32), choices)


def scaled_window(bounds: Range, side: int, size: Tensor) -> tuple[Tensor, ...]:
    """The start and extent of what stays after scaling and cropping, and its size in the output."""
    zoom = uniform(bounds) * side / tf.reduce_max(floats(size))
    target = tf.clip_by_value(ints(floats(size) * zoom), 1, side)
    extent = tf.minimum(ints(tf.math.ceil(side / zoom)), size)
    return ints(tf.random.uniform([2]) * floats(size - extent)), extent, target


def padded_place(padding: tuple[int, int], side: int, extent: Tensor) -> tuple[Tensor, Tensor]:
    """Where a picture starts in the output after padding and resizing, and its size there."""
    added = tf.floor(tf.random.uniform([2]) * padding)
    zoom = side / tf.reduce_max(floats(extent) + added)
    offset = ints(tf.floor(tf.random.uniform([2]) * added) * zoom)
    return offset, tf.clip_by_value(ints(floats(extent) * zoom + 0.5), 1, side - offset)


def recolored(colors: Colors, image: Tensor) -> Tensor:
    def clipped(image: Tensor) -> Tensor:  # In one pass, where tf.clip_by_value takes two.
        return tf.raw_ops.ClipByValue(t=image, clip_value_min=0.0, clip_value_max=255.0)

    image = tf.image.adjust_hue(image, uniform(colors.hue))
    image = clipped(tf.image.adjust_contrast(image, uniform(colors.contrast)))
    image = tf.image.adjust_saturation(image, uniform(colors.saturation))
    return clipped(image + 255 * uniform(colors.brightness))


def picture(colors: Colors | None, pixels: Tensor, target: Tensor) -> Tensor:
    """Resizes, which is faster on floats, and changes colours at the smaller of the two sizes."""

    def resized(image: Tensor) -> Tensor:
        return tf.squeeze(
            tf.raw_ops.ResizeBilinear(images=tf.expand_dims(image, 0), size=target), 0
        )

    if not colors:
        return resized(floats(pixels))
    return tf.cond(
        tf.size(pixels) < 3 * tf.reduce_prod(target),
        lambda: resized(recolored(colors, floats(pixels))),
        lambda: recolored(colors, resized(floats(pixels))),
    )


def normalized(job: Job, image: Tensor) -> Tensor:
    """Broadcasting over three channels is slow, so an operand is a scalar or a whole image."""

    def operand(values: np.ndarray) -> Any:
        shape = (job.size, job.size, 3)
        return np.float32(values[0] if np.ptp(values) == 0 else np.broadcast_to(values, shape))

    image = tf.ensure_shape(image, (job.size, job.size, 3)) - operand(np.array(job.mean))
    return image if job.std == [1, 1, 1] else image * operand(1 / np.array(job.std))


def area(boxes: Tensor) -> Tensor:
    return tf.reduce_prod(boxes[:, 2:] - boxes[:, :2], 1)


def example(job: Job, label_of: Any, record: Tensor) -> dict[str, Tensor]:
    features = tf.io.parse_single_example(record, FEATURES)
    jpeg, labels = features[peer.IMAGE_FEATURE], label_of.lookup(features[peer.CLASS_FEATURE])
    boxes = tf.clip_by_value(tf.stack([features[name] for name in peer.BOX_FEATURES], 1), 0, 1)
    shape = tf.image.extract_jpeg_shape(jpeg)

    offset, target, least = tf.zeros(2, tf.int32), tf.fill([2], job.size), 0.0
    if job.scale:
        start, extent, target = scaled_window(job.scale, job.size, shape[:2])
    else:
        start, extent, least = any_crop_window(job, shape, boxes)
    if job.padding:
        offset, target = padded_place(job.padding, job.size, extent)
    is_flipped = uniform((0, 1)) < job.flip

    window = tf.concat([start, extent], 0)
    pixels = tf.io.decode_and_crop_jpeg(jpeg, window, channels=3, dct_method="INTEGER_FAST")
    axes = tf.range(2 - ints(is_flipped), 3 if job.bgr else 2)  # Columns, channels, both or none.
    image = picture(job.colors, tf.reverse(pixels, axes), target)
    if job.scale or job.padding:
        margins = tf.stack([offset, job.size - offset - target], 1)
        rows = tf.reshape(image, [target[0], -1])  # Padding is far faster on two axes.
        image = tf.reshape(tf.pad(rows, margins * [[1], [3]]), [job.size, job.size, 3])

    moved = (boxes * twice(floats(shape[:2])) - twice(floats(start))) / twice(floats(extent))
    boxes = tf.clip_by_value(moved, 0, 1)
    inside = area(boxes)
    kept = tf.where((inside > 0) & (inside >= least * area(moved)) & (labels >= 0))
    kept = kept[: job.max_boxes, 0]
    mirrored = tf.gather(boxes, [0, 3, 2, 1], axis=1) * [1, -1, 1, -1] + [0, 1, 0, 1]
    boxes = tf.gather(tf.where(is_flipped, mirrored, boxes), kept)
    boxes = (boxes * twice(floats(target)) + twice(floats(offset))) / job.size
    empty = job.max_boxes - tf.size(kept)
    labels = tf.pad(tf.gather(labels, kept), [[0, empty]], constant_values=-1)
    return {
        "image": normalized(job, image),
        "boxes": tf.pad(boxes, [[0, empty], [0, 0]]),
        "classes": tf.one_hot(labels, job.num_classes),
        "num_boxes": tf.size(kept),
    }


def dataset(job: Job, files: list[str], batch_size: int) -> Any:
    known = tf.lookup.KeyValueTensorInitializer([*job.labels], [*job.labels.values()])
    label_of = tf.lookup.StaticHashTable(known, -1)
    options = tf.data.Options()
    options.deterministic = False
    options.threading.max_intra_op_parallelism = 1
    options.experimental_optimization.map_and_batch_fusion = True
    return (
        tf.data.Dataset.from_tensor_slices(files)
        .shuffle(len(files))
        .repeat()
        .interleave(tf.data.TFRecordDataset, len(files), num_parallel_calls=tf.data.AUTOTUNE)
        .shuffle(SHUFFLE_BUFFER)
        .map(lambda record: example(job, label_of, record), tf.data.AUTOTUNE)
        .batch(batch_size, drop_remainder=True)
        .prefetch(tf.data.AUTOTUNE)
        .with_options(options)
    )


def main() -> None:
    args = peer.command_line(__doc__).parse_args()
    batches = iter(dataset(args.job, args.records, args.batch_size))
    peer.report(batches, args, {"tensorflow": tf.__version__})


if __name__ == "__main__":
    main()
