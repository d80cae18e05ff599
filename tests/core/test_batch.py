"""The fields of a batch, and its methods."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import AUGMENT, assert_close, encode, examples, painted, small_pipeline, take

import jaxdet_input as jdi
from jaxdet_input import ops

# 40 x 80 becomes 16 x 32 of a 32 x 32 output.
WIDE = jdi.Example(np.full((40, 80, 3), 200, np.uint8), [[0.25, 0.5, 0.75, 1.0]], [2])
PADDED = ops.KeepAspectRatioResizer(32, 32)


def first(source, **arguments):
    return take(small_pipeline(source, **arguments), 1)[0]


def test_the_defaults():
    batch = first([WIDE], resize=PADDED, max_boxes=2)
    row = jax.tree.map(lambda x: x[0].tolist(), batch)
    assert batch.image.shape == (8, 32, 32, 3)
    assert (batch.image[:, :16] == 200).all()
    assert (batch.image[:, 16:] == 0).all()
    assert (row.true_shape, row.original_shape) == ([16, 32], [40, 80])
    assert row.boxes == [[0.125, 0.5, 0.375, 1.0], [0, 0, 0, 0]]
    assert (row.labels, row.valid, row.weights) == ([2, -1], [True, False], [1, 0])
    assert (row.area, row.is_crowd, row.num_truncated) == ([800, 0], [False, False], 0)
    assert (batch.classes, batch.masks, batch.keypoints, batch.extras) == (None, None, None, {})


@pytest.mark.parametrize(
    ("box_format", "box_units", "box"),
    [
        ("yxyx", "true", [0.25, 0.5, 0.75, 1]),
        ("xyxy", "pixels", [16, 4, 32, 12]),
        ("xywh", "padded", [0.5, 0.125, 0.5, 0.25]),
        ("cxcywh", "true", [0.75, 0.5, 0.5, 0.5]),
    ],
)
def test_box_conventions_and_the_ways_back(box_format, box_units, box):
    batch = first([WIDE], resize=PADDED, box_format=box_format, box_units=box_units, num_classes=3)
    np.testing.assert_allclose(batch.boxes[0, 0], box)
    np.testing.assert_allclose(batch.to_original(batch.boxes)[0, 0], [40, 10, 80, 30])
    np.testing.assert_allclose(
        batch.to_original(batch.boxes, format="xywh")[0, 0], [40, 10, 40, 20]
    )
    _, labels = batch.as_tfod()
    np.testing.assert_allclose(labels["groundtruth_boxes"][0, 0], [0.125, 0.5, 0.375, 1])
    assert labels["groundtruth_classes"][0, :2].tolist() == [[0, 0, 1], [0, 0, 0]]


def test_to_original_undoes_augmentation_under_jit():
    crop = ops.RandomCropImage(clip_boxes=False)
    scale = ops.RandomScaleCropAndPadToSquare(32, 0.3, 1.0)
    source = examples(8)
    for steps in ([ops.RandomHorizontalFlip(), crop], [scale, ops.RandomHorizontalFlip()]):
        batch = first(source, augment=steps, resize=PADDED)
        found = jax.jit(lambda batch: batch.to_original(batch.boxes, format="yxyx"))(batch)
        for row, slot in zip(*np.nonzero(batch.valid), strict=True):
            stored = source[batch.record_index[row]].boxes[batch.labels[row, slot]]
            expected = stored * np.tile(batch.original_shape[row], 2)
            np.testing.assert_allclose(found[row, slot], expected, atol=1e-3)
    with pytest.raises(jdi.ConfigError, match=r"\[8, n, 4\]"):
        batch.to_original(batch.boxes[0])


def test_normalizing_padding_one_hot_and_bfloat16():
    arguments = {"resize": PADDED, "normalize": lambda image: image / 100 - 1}
    before = first([WIDE], **arguments, dtype=jnp.bfloat16, one_hot=True, num_classes=4)
    after = first([WIDE], **arguments, pad_after_normalize=True)
    assert (before.image.dtype, before.boxes.dtype) == (jnp.bfloat16, jnp.float32)
    assert before.image[0, [0, -1], 0, 0].tolist() == [1, -1]
    assert after.image[0, [0, -1], 0, 0].tolist() == pytest.approx([1, 0])
    assert before.classes[0, :2].tolist() == [[0, 0, 1, 0], [0, 0, 0, 0]]


def test_every_per_object_field_stays_with_its_box():
    fields = {"weights": [0.5, 1.5, 2.5], "area": [10, 11, 12], "is_crowd": [0, 1, 0]}
    fields |= {"difficult": [1, 0, 0], "group_of": [0, 0, 1]}
    depth = np.array([[1, 2], [3, 4], [5, 6]])
    source = [
        dataclasses.replace(e, **fields, object_extras={"depth": depth}, image_extras={"camera": i})
        for i, e in enumerate(examples(16))
    ]
    extras = {"depth": jax.ShapeDtypeStruct((2,), jnp.float32)}
    extras["camera"] = jax.ShapeDtypeStruct((), jnp.int32)
    batch = first(source, augment=AUGMENT, extras=extras, batch_size=32)
    assert 32 < batch.valid.sum() < 96
    for name, values in (fields | {"depth": depth}).items():
        found = batch.extras[name] if name in extras else getattr(batch, name)
        np.testing.assert_array_equal(
            found[batch.valid], np.take(values, batch.labels[batch.valid], 0)
        )
        assert not found[~batch.valid].any()
    np.testing.assert_array_equal(batch.extras["camera"], batch.record_index)
    for labels, count in zip(batch.labels.tolist(), batch.valid.sum(1), strict=True):
        assert labels == sorted(set(labels) - {-1}) + [-1] * (4 - count)


def test_max_boxes_cuts_last_and_says_so_once():
    class DropFirstTwo(ops.Op):
        def apply(self, key, scene):
            return scene.keep(scene.labels >= 2)

    crowded = jdi.Example(WIDE.image, [[0, 0, 1, 1]] * 9, range(9))
    pipeline = small_pipeline([crowded], augment=[DropFirstTwo()], max_boxes=3, max_input_boxes=8)
    with pytest.warns(UserWarning, match="max_boxes=9 fits") as warned:
        batch, _ = take(pipeline, 2)
    assert len(warned) == 1
    assert batch.labels[0].tolist() == [2, 3, 4]
    assert batch.num_truncated[0] == 4  # One on the host, and three after the op.


def test_apply_gives_what_eval_gives_without_reading_the_data():
    source = [painted(0), painted(1)] * 4
    arguments = {"resize": PADDED, "normalize": ops.Normalize(100, 50)}
    expected = first(source, shuffle=False, **arguments)
    pipeline = small_pipeline([None], augment=AUGMENT, **arguments)
    batch = pipeline.apply([source[0].image, encode(source[1].image)])
    assert_close([batch.image, batch.true_shape], [expected.image[:2], expected.true_shape[:2]])
    assert_close(batch.to_original(expected.boxes[:2]), expected.to_original(expected.boxes)[:2])
    assert not batch.valid.any()
    assert_close(pipeline.apply(source[0].image).image, expected.image[:1])
    assert_close(pipeline.apply(jnp.stack([source[1].image] * 2)).image, expected.image[1:4:2])
    with pytest.raises(jdi.DataError, match=r"Image 1: .*uint8.*float32"):
        pipeline.apply([source[0].image, np.zeros((4, 4, 3), np.float32)])


def test_apply_keeps_as_much_of_a_large_photo_as_training_does():
    photo = np.random.default_rng(0).integers(0, 256, (600, 1280, 3), np.uint8)
    never = ops.RandomCropImage(random_coef=1.0)
    resize = ops.FixedShapeResizer(8, 400)
    pipeline = small_pipeline([jdi.Example(photo)], augment=[never], resize=resize)
    assert_close(pipeline.apply(photo).image[0], take(pipeline, 1)[0].image[0])
