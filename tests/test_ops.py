"""The contract that every op keeps, and what is particular to some."""

import dataclasses
import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, encode, over, take
from paint import OPS, annotated, assert_on_the_paint, pipeline_with

import jaxdet_input as jdi
from jaxdet_input import ops

every_op = pytest.mark.parametrize("name", OPS)
# What moves boxes off the paint, or changes their unit, by design.
OWN_TESTS = {"random_jitter_boxes", "scale_boxes_to_pixel_coordinates", "autoaugment_image"}


def awkward():
    def grey(height, width, boxes):
        return jdi.Example(
            np.full((height, width, 3), 90, np.uint8),
            boxes,
            [0] * len(boxes),
            masks=np.ones((len(boxes), height, width)),
            object_extras={"channel": [0] * len(boxes)},
        )

    whole, speck = [0, 0, 1, 1], [0.5, 0.5, 0.5001, 0.5001]
    return [grey(40, 50, []), grey(1, 1, [whole]), grey(1, 64, [whole]), grey(64, 2, [speck])]


@functools.cache
def raw_batches(source):
    """The same rows for every op, so that each compiles one program."""
    examples = [*awkward(), annotated(0)] if source == "awkward" else None
    pipeline = pipeline_with(OPS["identity_resizer"], source=examples, canvas=(64, 64))
    return take(pipeline.host_batches(over(1)), 4)


@functools.cache
def unchanged():
    pipeline = pipeline_with(ops.FixedShapeResizer(64, 64))
    return [jax.device_get(pipeline.transform(raw)) for raw in raw_batches("painted")]


@every_op
def test_the_contract(name):
    op, pipeline = OPS[name], pipeline_with(OPS[name])
    batches = [jax.device_get(pipeline.transform(raw)) for raw in raw_batches("painted")]
    if name in OWN_TESTS:
        assert any(batch.valid.any() for batch in batches)
    elif isinstance(op, ops.ColorOp):
        for batch, plain in zip(batches, unchanged(), strict=True):
            assert_close(dataclasses.replace(batch, image=plain.image), plain)
    else:
        assert sum(assert_on_the_paint(b, tight="crop" not in name) for b in batches) >= 32

    for raw in raw_batches("awkward"):
        batch = jax.device_get(pipeline.transform(raw))
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(batch))
        assert (batch.boxes[..., 2:] > batch.boxes[..., :2])[batch.valid].all()
        assert not batch.valid[batch.record_index == 0].any()
        assert batch.image[batch.record_index == 0].any((1, 2, 3)).all()
        if name not in ("subtract_channel_mean", "resize_image", "random_resize_method"):
            assert 0 <= batch.image.min() <= batch.image.max() <= 255.001
    assert pipeline._plan.program._jitted._cache_size() == 1  # A new image size compiles nothing.


@pytest.mark.parametrize("encoded", [False, True])
def test_the_canvas_changes_neither_draws_nor_boxes(encoded):
    source = [annotated(index, (400, 600)) for index in range(8)]
    if encoded:
        source = [dataclasses.replace(e, image=encode(e.image, "JPEG", quality=95)) for e in source]
    steps = ops.RandomHorizontalFlip(), ops.SSDRandomCrop()
    (whole,) = take(pipeline_with(*steps, source=source), 1)
    with pipeline_with(*steps, source=source, canvas=(128, 160)).iterate() as batches:
        (shrunk,) = take(batches, 1)
        assert batches.counts["shrunk_images"] == 8
    assert_close(dataclasses.replace(shrunk, image=whole.image, masks=whole.masks), whole)
    assert assert_on_the_paint(shrunk, tight=False, blur=4) >= 8


@pytest.mark.parametrize("name", ["random_rotation90", "ssd_random_crop_pad", "random_adjust_hue"])
def test_an_op_also_runs_without_jit(name):
    pipeline, raw = pipeline_with(OPS[name]), raw_batches("painted")[0]
    eager = pipeline._plan.program._on_row(jax.tree.map(lambda x: jnp.asarray(x[1]), raw))
    assert_close(eager, jax.tree.map(lambda x: np.asarray(x)[1], pipeline.transform(raw)))


@every_op
def test_an_op_is_a_value(name):
    op = OPS[name]
    copy = pickle.loads(pickle.dumps(op))
    assert copy == op == eval(repr(op), vars(ops))
    assert hash(copy) == hash(op)
    with pytest.raises(dataclasses.FrozenInstanceError):
        op.anything = 1


def every_op_in_one_recipe(**arguments):
    augment = [op for op in OPS.values() if not isinstance(op, ops.Resizer)]
    return pipeline_with(*augment, OPS["conditional_shape_resizer"], **arguments)


def test_every_op_lowers_for_tpu_under_vmap():
    transform = jax.jit(every_op_in_one_recipe(dtype=jnp.bfloat16).transform)
    lowered = jax.export.export(transform, platforms=["tpu"])(raw_batches("painted")[0])
    assert "callback" not in lowered.mlir_module()


def test_only_a_tpu_resamples_by_matrix_products():
    transform = jax.jit(pipeline_with(OPS["ssd_random_crop"]).transform)
    for platform in ("tpu", "cuda"):
        lowered = jax.export.export(transform, platforms=[platform])(raw_batches("painted")[0])
        assert ("dot_general" in lowered.mlir_module()) == (platform == "tpu")


def test_64_bit_mode_changes_nothing():
    def run():
        return take(pipeline_with(ops.RandomHorizontalFlip(), ops.SSDRandomCrop()), 1)

    expected = run()
    with jax.enable_x64():
        assert_close(run(), expected)
        types = jax.eval_shape(every_op_in_one_recipe().transform, raw_batches("painted")[0])
        assert max(leaf.dtype.itemsize for leaf in jax.tree.leaves(types)) == 4


def test_a_users_op_moves_pixels_and_boxes_together():
    @dataclasses.dataclass(frozen=True)
    class FrameAndTurnOver(ops.GeometricOp):
        margin: int = 8

        def apply(self, key, scene):
            start = jax.random.randint(key, (2,), 0, self.margin)
            scene = scene.pad(scene.size + self.margin, start=start, fill=20, bound=(80, 80))
            return scene.flip(axis=0).keep(scene.labels != 1)

    (batch,) = take(pipeline_with(FrameAndTurnOver(margin=16)), 1)
    assert_on_the_paint(batch)
    assert (batch.labels[:, :4] == [0, 2, -1, -1]).all()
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
        (lambda: ops.FixedShapeResizer(resize_method="cubic"), "must be 'BILINEAR' or 'NEAREST"),
        (lambda: ops.RandomPadImage(max_image_height=9), "set both max_image_height and"),
        (lambda: ops.NormalizeImage(original_maxval=0), "must differ"),
        (lambda: ops.DropLabelProbabilistically(label=0), "label must be at least 1"),
        (lambda: ops.IdentityResizer(max_size=(1, 2, 3)), "max_size must be one number, or"),
        (lambda: ops.IdentityResizer().output_shape, "Give it a max_size"),
        (lambda: ops.Normalize(std=0), "std must be above 0"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(jdi.ConfigError, match=message):
        make()
