import colorsys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import small_pipeline, take
from scenes import scene_with

from jaxdet_input import Example, ops
from jaxdet_input._src.ops.color import turn_hue

NOISE = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)


@pytest.mark.parametrize("turn", [-0.9, -0.02, 0.0, 0.4])
def test_turning_the_hue_agrees_with_colorsys(turn):
    colours = np.concatenate(
        [NOISE[0], [[0, 0, 0], [7, 7, 7], [255, 255, 0], [0, 9, 9], [9, 0, 9]]]
    )
    hsv = [colorsys.rgb_to_hsv(*colour) for colour in colours.tolist()]
    expected = [colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in hsv]
    found = turn_hue(jnp.asarray(colours[None], jnp.float32), jnp.float32(turn))
    np.testing.assert_allclose(found[0], expected, atol=1e-3)


@pytest.mark.parametrize(("canvas", "tolerance"), [((32, 64), 1e-3), ((15, 20), 2)])
def test_the_mean_is_that_of_the_picture_as_it_is_now(canvas, tolerance):
    class Frame(ops.GeometricOp):
        def apply(self, key, scene):
            scene = scene.crop((4, 6), (20, 30)).pad((28, 36), start=(2, 2), fill=(200, 0, 50))
            return scene.flip(axis=1).crop((0, 0), (24, 20))

    def image(*augment):
        resize = ops.FixedShapeResizer(24, 20)
        pipeline = small_pipeline([Example(NOISE)], augment=augment, resize=resize, canvas=canvas)
        return take(pipeline, 1)[0].image[0]

    flattened = image(Frame(), ops.RandomAdjustContrast(0, 0))
    expected = np.broadcast_to(image(Frame()).mean((0, 1), float), flattened.shape)
    np.testing.assert_allclose(flattened, expected, atol=tolerance)


@pytest.mark.parametrize(
    "op", [ops.RandomAbsolutePadImage(50, 50), ops.RandomZoomOut(1, 2, 2, pad_color=())]
)
def test_grey_with_two_more_channels_is_padded_with_the_mean_of_each(op):
    key = jax.random.key(0)
    scene = ops.RGBtoGray().apply(key, scene_with(np.full((4, 4, 5), [100, 100, 100, 30, 200])))
    np.testing.assert_allclose(op.apply(key, scene)._picture.view.fill, [100, 30, 200], atol=0.02)


def test_a_warp_of_grey_with_two_more_channels_is_filled_with_the_mean_of_each():
    key, op = jax.random.key(0), ops.RandomAffine(output_size=16, pad_color=())
    scene = ops.RGBtoGray().apply(key, scene_with(np.full((4, 4, 5), [100, 100, 100, 30, 200])))
    corners = np.asarray(op.apply(key, scene)._picture.canvas)[::15, ::15].reshape(4, 3)
    np.testing.assert_allclose(corners, [[100, 30, 200]] * 4, atol=0.02)
