"""The contract that every op keeps, and what is particular to some."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    assert_close,
    encode,
    examples,
    on_1_and_8_devices,
    over,
    painted,
    small_pipeline,
    take,
)

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.ops.base import registered
from jaxdet_input._src.ops.scene import finish, scene_of

SMALL = {
    "random_scale_crop_and_pad_to_square": {"output_size": 64, "scale_min": 0.5},
    "random_absolute_pad_image": {"max_height_padding": 9, "max_width_padding": 30},
    "fixed_shape_resizer": {"height": 48, "width": 80},
    "keep_aspect_ratio_resizer": {"min_dimension": 60, "max_dimension": 72},
}
OPS = [
    cls(**SMALL.get(name, {}))
    for name, cls in registered().items()
    if cls.__module__.startswith("jaxdet_input")
]
every_op = pytest.mark.parametrize("op", OPS, ids=lambda op: type(op).__name__)


def pipeline_with(*steps, source=None, **arguments):
    *augment, resize = steps
    if not isinstance(resize, ops.Resizer):
        augment, resize = steps, ops.FixedShapeResizer(64, 64)
    return small_pipeline(source, augment=augment, resize=resize, box_units="pixels", **arguments)


def assert_paint_fills_its_box(batch, slack=1.5):
    """Object `k` is the paint in channel `k`. Interpolation may move an edge by `slack` pixels."""
    checked = 0
    for image, boxes, labels in zip(batch.image, batch.boxes, batch.labels, strict=True):
        for box, label in zip(boxes[labels >= 0], labels[labels >= 0], strict=True):
            rows, columns = np.nonzero(image[..., label] > 127)
            if min(box[2:] - box[:2]) < 2 * slack and not len(rows):
                continue  # A sliver may fall between the samples.
            paint = [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]
            np.testing.assert_allclose(paint, box, atol=slack)
            checked += 1
    assert checked >= len(batch.image) / 2


@every_op
def test_a_painted_rectangle_stays_inside_its_box(op):
    for batch in take(pipeline_with(op), 6):
        assert_paint_fills_its_box(batch)


@on_1_and_8_devices
def test_paint_and_boxes_agree_through_a_long_chain(devices):
    scale = ops.RandomScaleCropAndPadToSquare(96, 0.7, 1.5)
    flip, crop = ops.RandomHorizontalFlip(), ops.RandomCropImage(min_area=0.6)
    pipeline = pipeline_with(
        crop, flip, scale, flip, crop, scale, ops.KeepAspectRatioResizer(50, 64)
    )
    for batch in take(pipeline.iterate(over(devices)), 6):
        assert_paint_fills_its_box(batch)


@pytest.mark.parametrize("encoded", [False, True])
def test_the_canvas_changes_neither_draws_nor_boxes(encoded):
    source = [painted(index, (400, 600)) for index in range(8)]
    if encoded:
        source = [dataclasses.replace(e, image=encode(e.image, "JPEG", quality=95)) for e in source]
    steps = ops.RandomHorizontalFlip(), ops.SSDRandomCrop()
    (whole,) = take(pipeline_with(*steps, source=source), 1)
    with pipeline_with(*steps, source=source, canvas=(128, 160)).iterate() as batches:
        (shrunk,) = take(batches, 1)
        assert batches.counts["shrunk_images"] == 8
    assert_close(dataclasses.replace(shrunk, image=whole.image), whole)
    assert_paint_fills_its_box(shrunk)


@every_op
def test_eager_jit_and_vmap_agree(op):
    raw = next(small_pipeline(examples(2), batch_size=2).host_batches(over(1)))
    keys = jax.random.split(jax.random.key(0))

    def run(key, row):
        return finish(op.apply(key, scene_of(row)), (32, 32))

    row = jax.tree.map(lambda x: jnp.asarray(x[1]), raw)
    mapped = jax.jit(jax.vmap(run))(keys, raw)
    assert_close(run(keys[1], row), jax.tree.map(lambda x: np.asarray(x)[1], mapped))


@every_op
def test_awkward_examples_give_finite_ordered_boxes(op):
    def grey(height, width, boxes):
        return jdi.Example(np.full((height, width, 3), 90, np.uint8), boxes, [0] * len(boxes))

    whole, speck = [0, 0, 1, 1], [0.5, 0.5, 0.5001, 0.5001]
    source = [grey(40, 50, []), grey(1, 1, [whole]), grey(1, 64, [whole]), grey(64, 2, [speck])]
    for batch in take(pipeline_with(op, source=source, num_epochs=5), 3):
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(batch))
        assert (batch.boxes[..., 2:] > batch.boxes[..., :2])[batch.valid].all()
        assert not batch.valid[batch.record_index == 0].any()
        assert 0 <= batch.image.min() <= batch.image.max() <= 255
        assert batch.image[batch.record_index == 0].any((1, 2, 3)).all()


@every_op
def test_an_op_is_a_value(op):
    copy = pickle.loads(pickle.dumps(op))
    assert copy == op == eval(repr(op), vars(ops))
    assert hash(copy) == hash(op)
    with pytest.raises(dataclasses.FrozenInstanceError):
        op.anything = 1


@every_op
def test_the_program_lowers_for_tpu_as_matrix_products(op):
    pipeline = pipeline_with(op, dtype=jnp.bfloat16)
    raw = next(pipeline.iterate(transform=False))

    def lowered(platform):
        return jax.export.export(jax.jit(pipeline.transform), platforms=[platform])(
            raw
        ).mlir_module()

    assert "dot_general" in lowered("tpu")
    assert "callback" not in lowered("tpu")
    assert "dot_general" not in lowered("cuda")


def test_64_bit_mode_changes_nothing():
    def run(steps):
        return take(pipeline_with(*steps), 1)

    def types(op):
        pipeline = pipeline_with(op)
        return jax.tree.leaves(jax.eval_shape(pipeline.transform, next(pipeline.host_batches())))

    steps = [ops.RandomHorizontalFlip(), ops.SSDRandomCrop()]
    expected, expected_types = run(steps), [types(op) for op in OPS]
    with jax.enable_x64():
        assert_close(run(steps), expected)
        assert [types(op) for op in OPS] == expected_types


def test_a_users_op_moves_pixels_and_boxes_together():
    @dataclasses.dataclass(frozen=True)
    class FrameAndTurnOver(ops.GeometricOp):
        margin: int = 8

        def apply(self, key, scene):
            start = jax.random.randint(key, (2,), 0, self.margin)
            scene = scene.pad(scene.size + self.margin, start=start, fill=20, bound=(80, 80))
            return scene.flip(axis=0).keep(scene.labels != 1)

    (batch,) = take(pipeline_with(FrameAndTurnOver(margin=16)), 1)
    assert_paint_fills_its_box(batch)
    assert (batch.labels == [0, 2, -1, -1]).all()
    np.testing.assert_allclose(batch.image[:, 0, -1], 20, atol=1e-3)


def test_a_size_that_varies_needs_a_bound():
    class Expand(ops.GeometricOp):
        def apply(self, key, scene):
            return scene.pad(scene.size * 4)

    with pytest.raises(jdi.ConfigError, match="pass bound="):
        pipeline_with(Expand()).batch_at(0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.RandomHorizontalFlip(1.5), "RandomHorizontalFlip: probability must be from 0"),
        (lambda: ops.RandomCropImage(min_area=0.9, max_area=0.5), r"min_area \(0.9\) must not"),
        (lambda: ops.SSDRandomCrop([{"min_area": 0.1}]), "min_aspect_ratio is missing"),
        (lambda: ops.FixedShapeResizer(height="300"), "height must be an integer"),
        (lambda: ops.KeepAspectRatioResizer(per_channel_pad_value=(1, 2)), "needs 3 values"),
        (lambda: ops.Normalize(std=0), "std must be above 0"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(jdi.ConfigError, match=message):
        make()
