"""The contract that every op keeps, and what is particular to some."""

import dataclasses
import pickle
import random
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from every_op import OPS
from helpers import assert_close, encode, slow, take

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.tools.contract.checks import OpContract
from jaxdet_input._src.tools.contract.paint import annotated, assert_on_the_paint, pipeline_with

every_op = pytest.mark.parametrize("name", OPS)
# What moves boxes off the paint, or changes their unit, by design.
OWN_TESTS = {"random_jitter_boxes", "scale_boxes_to_pixel_coordinates", "autoaugment_image"}


class AnyColour(ops.ColorOp):
    """One of several for each row, which compiles faster than each alone."""

    choice: ops.OneOf

    def apply(self, key, scene):
        return self.choice.apply(key, scene)


ALONE = {"rgb_to_gray", "subtract_channel_mean"}
COLOURS = [name for name, op in OPS.items() if isinstance(op, ops.ColorOp) and name not in ALONE]
CASES = {name: op for name, op in OPS.items() if name not in COLOURS} | {
    f"colours_{k}": AnyColour(ops.OneOf([OPS[name] for name in COLOURS[k::4]])) for k in range(4)
}


@pytest.mark.parametrize("name", CASES)
def test_the_contract(name):
    """The parts that need only one compilation. `make test-contract` runs the others."""
    trial = OpContract(CASES[name])
    if name not in OWN_TESTS:
        trial.check_annotations(tight=not re.search("crop|mosaic|mix_up|paste", name))
    for batch in trial.check_awkward_examples():
        assert batch.image[batch.record_index == 0].any((1, 2, 3)).all()
        if name not in ("subtract_channel_mean", "resize_image", "random_resize_method", "one_of"):
            assert 0 <= batch.image.min() <= batch.image.max() <= 255.001
    programs = 3 if name == "schedule" else 1  # Each side, and the batch with both.
    assert trial.pipeline._program._jitted._cache_size() == programs  # For images of all sizes.


class Mirage(ops.GeometricOp):
    def apply(self, key, scene):
        return scene.repaint(lambda canvas, extent: jnp.roll(canvas, 9, 1))


class Shifty(ops.ColorOp):
    def apply(self, key, scene):
        return scene.flip(0)


class Moody(ops.ColorOp):
    def apply(self, key, scene):
        return scene.recolor(lambda pixels: pixels + random.random())


class Careless(ops.ColorOp):
    def apply(self, key, scene):
        return scene.recolor(lambda pixels: pixels / scene.valid.sum().astype(jnp.float32))


class Listed(ops.ColorOp):
    table: list

    def apply(self, key, scene):
        return scene


@pytest.mark.parametrize(
    ("op", "fault"),
    [
        (Mirage(), "off its object"),
        (Shifty(), "a ColorOp changed annotations"),
        (Moody(), "draw only from `key`"),
        (Careless(), "NaN or infinity"),
        (Listed([1]), "not a value"),
    ],
)
def test_a_users_faulty_op_fails_the_contract(op, fault):
    with pytest.raises(AssertionError, match=fault):
        jdi.testing.check_op(op)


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


@slow
@every_op
def test_an_op_gives_the_same_eagerly_and_under_vmap(name):
    trial = OpContract(OPS[name])
    trial.check_lowering()
    trial.check_transformations()


@every_op
def test_an_op_is_a_value(name):
    op = OPS[name]
    copy = pickle.loads(pickle.dumps(op))
    OpContract(op).check_value()
    assert copy == op == eval(repr(op), vars(ops))
    assert hash(copy) == hash(op)
    with pytest.raises(dataclasses.FrozenInstanceError):
        op.anything = 1


def test_every_op_lowers_for_tpu_under_vmap_and_stays_in_32_bits():
    last = [OPS[name] for name in ("rgb_to_gray", "conditional_shape_resizer")]
    augment = [op for op in OPS.values() if not isinstance(op, ops.Resizer) and op not in last]
    pipeline = pipeline_with(*augment, *last, dtype=jnp.bfloat16)
    transform, raw = jax.jit(pipeline.transform), next(pipeline.host_batches())
    with jax.enable_x64():
        traced = transform.trace(raw)
        text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert "callback" not in text
    assert max(leaf.dtype.itemsize for leaf in jax.tree.leaves(traced.out_info)) == 4


def test_only_a_tpu_resamples_by_matrix_products():
    pipeline = pipeline_with(OPS["ssd_random_crop"])
    traced = jax.jit(pipeline.transform).trace(next(pipeline.host_batches()))
    for platform in ("tpu", "cuda"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert ("dot_general" in text) == (platform == "tpu")


def test_64_bit_mode_changes_nothing():
    def run():
        return take(pipeline_with(ops.RandomHorizontalFlip(), ops.SSDRandomCrop(), masks=False), 1)

    expected = run()
    with jax.enable_x64():
        assert_close(run(), expected)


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
