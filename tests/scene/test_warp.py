"""`Scene.warp`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, over, painted, small_pipeline, take
from PIL import Image
from scenes import assert_all_follows_the_pixels, marked, pixels_of, scene_with

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.scene.warp import scaled
from jaxdet_input._src.tools.contract.paint import pipeline_with

BOXES = [[0.1, 0.2, 0.5, 0.6], [0.4, 0.5, 0.9, 1.0], [0.8, 0.0, 1.0, 0.1]]
SLANT = np.array([[1.1, -0.4, 9.0], [0.3, 1.2, -14.0]])
NOISE = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)


@jax.jit
def by_nearest(scene, matrix):
    return scene.warp(matrix, (36, 44), fill=(9, 9, 9), method="NEAREST_NEIGHBOR")


@jax.jit
def by_bilinear(scene, matrix):
    return scene.warp(matrix, fill=7)


@pytest.mark.parametrize("shrink", [1, 3])
def test_everything_follows_the_pixels(shrink):
    scene = marked(30, 40, BOXES, canvas=(32, 48), stored=(30 * shrink, 40 * shrink))
    after = by_nearest(scene, SLANT / [shrink, shrink, 1])
    assert_all_follows_the_pixels(scene, after, whole=True)
    assert after.valid[:3].tolist() == [True, True, False]
    np.testing.assert_allclose(
        np.array(after.boxes[0]) * [36, 44, 36, 44], [2.7, 0, 22.3, 19.3], atol=1e-4
    )
    assert pixels_of(after)[0, 0].tolist() == [9, 9, 9, 0]


def test_bilinear_is_pillows():
    found = pixels_of(by_bilinear(scene_with(NOISE, canvas=(32, 48)), SLANT))
    back = np.linalg.inv(np.vstack([SLANT, [0, 0, 1]]))[:2] + np.array([0, 0, 1])
    surrounded = Image.fromarray(np.pad(NOISE[..., 0].astype(np.float32), 1, constant_values=7))
    expected = surrounded.transform(
        (40, 30), Image.AFFINE, back[::-1, [1, 0, 2]].ravel().tolist(), Image.BILINEAR, fillcolor=7
    )
    np.testing.assert_allclose(found[..., 0], expected, atol=0.01)


def test_the_identity_changes_nothing():
    scene = scene_with(NOISE, BOXES, canvas=(32, 48))
    after = by_bilinear(scene, np.eye(2, 3))
    np.testing.assert_array_equal(pixels_of(after), NOISE)
    assert_close((after._objects, after._to_stored), (scene._objects, scene._to_stored))


def test_a_map_without_an_inverse_leaves_only_fill():
    after = by_bilinear(scene_with(NOISE, BOXES, canvas=(32, 48)), np.array([[1.0, 1, 0]] * 2))
    assert (pixels_of(after) == 7).all() and not after.valid.any()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(after))


def test_an_op_of_your_own_may_warp_a_moved_picture_to_a_traced_size():
    class Doubled(ops.GeometricOp):
        def apply(self, key, scene):
            return scene.warp(2 * jnp.eye(2, 3), 2 * scene.size, bound=(64, 64))

    source = [painted(index, (40, 24)) for index in range(8)]  # Its double does not fit the bound.
    augment = [ops.RandomHorizontalFlip(), Doubled()]
    (plain,), (doubled,) = (take(small_pipeline(source, augment=augment[:n]), 1) for n in (1, 2))
    assert_close((doubled.boxes, doubled._to_stored), (plain.boxes, plain._to_stored))
    assert np.abs(doubled.image - plain.image).mean() < 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"matrix": np.eye(3)}, r"shape \[2, 3\], but has \[3, 3\]"),
        ({"matrix": SLANT, "method": "AREA"}, "method must be 'BILINEAR' or"),
        ({"matrix": SLANT, "size": jnp.array([4, 4])}, "pass bound="),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(jdi.ConfigError, match=message):
        scene_with(NOISE).warp(**arguments)


def test_reading_through_a_view_equals_rendering_it_first():
    class Turn(ops.GeometricOp):
        render: bool

        def apply(self, key, scene):
            scene = (
                scene.flip(1).crop((5, 3), (30, 33)).pad((40, 36), start=(0, 2), fill=(9, 99, 199))
            )
            if self.render:
                scene = scene.repaint(lambda canvas, extent: canvas)
            return scene.warp([[0.913, 0.407, -3.1], [-0.397, 0.889, 12.3]], (48, 48), fill=50)

    lazy, rendered = (
        take(pipeline_with(Turn(render), ops.IdentityResizer()).iterate(over(1)), 1)
        for render in (False, True)
    )
    assert_close(lazy, rendered)
    assert lazy[0].masks.any()


@pytest.mark.parametrize("shrink", [1, 3])
def test_a_map_without_rotation_gives_the_same_by_rows_and_columns(shrink):
    scene = marked(30, 40, BOXES, canvas=(32, 48), stored=(30 * shrink, 40 * shrink))
    matrix, fill = jnp.array([[1.37, 0, -4.3], [0, 0.61, 5.2]]), jnp.float32([7, 8, 9])

    @jax.jit
    def both(scene):
        scene = (
            scene.crop((3, 5), (20, 30))
            .pad((24, 40), start=(0, 6), fill=200)
            .flip(1, keypoint_permutation=range(16))
        )
        by_pixels = scene.warp(matrix, (36, 44), fill=fill)._picture
        return scaled(scene._picture, matrix, (36, 44), fill), by_pixels

    found, expected = both(scene)
    assert expected.masks.any()
    assert_close(found, expected)
