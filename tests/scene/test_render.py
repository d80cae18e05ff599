import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import small_pipeline

from jaxdet_input import Example, ops
from jaxdet_input._src.scene import masks, render
from jaxdet_input._src.scene.view import Sampling, View

NOISE = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)


def pair(*values):
    return jnp.array(values, jnp.float32)


@pytest.mark.parametrize(
    "sampling", [Sampling(), Sampling(align="first"), Sampling("NEAREST_NEIGHBOR", "corners")]
)
def test_the_renderers_agree(sampling):
    @jax.jit
    def by_each(size, flip, start, window, output):
        view = View.of(size, jnp.minimum(size, pair(50, 70)), 3).flipped(size, flip).shifted(start)
        view = view.resized(window, output, sampling)
        renderers = (
            render.resample_by_pixels,
            render.resample_by_gather,
            render.resample_by_matrices,
        )
        return [each(jnp.asarray(NOISE), view, (64, 48)) for each in renderers]

    rng = np.random.default_rng(1)
    for _ in range(200):
        size = rng.integers(1, 120, 2)
        start = rng.integers(0, size)
        window, output = rng.integers(1, size - start + 1), rng.integers(1, 65, 2)
        by_pixels, gathered, multiplied = by_each(
            pair(*size), rng.random(2) < 0.5, pair(*start), pair(*window), pair(*output)
        )
        # A GPU multiplies in TensorFloat-32.
        tolerance = 0.01 if jax.default_backend() == "cpu" else 1
        np.testing.assert_allclose(gathered, multiplied, atol=tolerance)
        np.testing.assert_allclose(gathered, by_pixels, atol=1e-3)


def test_a_whole_recipe_gives_the_same_with_either(monkeypatch):
    steps = [ops.RandomHorizontalFlip(), ops.SSDRandomCrop(), ops.RandomScaleCropAndPadToSquare(24)]
    run = functools.partial(small_pipeline, [Example(NOISE)], augment=steps)
    gathered = run().batch_at(0).image
    for name in ("resample_by_pixels", "resample_by_gather"):
        monkeypatch.setattr(render, name, render.resample_by_matrices)
    np.testing.assert_allclose(run().batch_at(0).image, gathered, atol=1)


@pytest.mark.parametrize(
    ("method", "antialias", "shape"),
    [
        ("linear", False, (50, 70)),
        ("linear", False, (90, 31)),
        ("linear", True, (13, 99)),
        ("cubic", False, (90, 31)),
        ("cubic", True, (13, 99)),
        ("nearest", False, (90, 31)),
    ],
)
def test_the_default_sampling_is_that_of_jax_image_resize(method, antialias, shape):
    ours = {"linear": "bilinear", "cubic": "bicubic", "nearest": "nearest_neighbor"}[method]
    resize = ops.FixedShapeResizer(*shape, antialias=antialias, resize_method=ours)
    image = small_pipeline([Example(NOISE)], resize=resize).batch_at(0).image[0]
    expected = jax.image.resize(NOISE.astype(np.float32), (*shape, 3), method, antialias)
    np.testing.assert_allclose(image, expected, atol=0.01 if jax.default_backend() == "cpu" else 1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"antialias": True},
        {"resize_method": "AREA"},
        {"resize_method": "BICUBIC"},
        {"resize_method": "BICUBIC", "half_pixel_centers": False},
    ],
    ids=str,
)
def test_nothing_from_outside_a_crop_shows(options):
    class CropToBlack(ops.GeometricOp):
        def apply(self, key, scene):
            return scene.crop((10, 20), (9, 9))

    pixels = np.full((30, 40, 3), 255, np.uint8)
    pixels[10:19, 20:29] = 0
    resize = ops.FixedShapeResizer(3, 40, **options)
    pipeline = small_pipeline([Example(pixels)], augment=[CropToBlack()], resize=resize)
    assert not pipeline.batch_at(0).image.any()


@pytest.mark.parametrize("tables", [1, 5])
def test_masks_are_the_same_by_gather_and_by_matrix(tables):
    rng = np.random.default_rng(2)
    planes = rng.integers(0, 256, (5, 9, 40), np.uint8)
    columns = rng.integers(-1, 40, (tables, 33), np.int32)
    expected = np.take_along_axis(planes, columns[:, None], 2) * (columns[:, None] >= 0)
    for pick in (masks.pick_by_gather, masks.pick_by_matrix):
        np.testing.assert_array_equal(jax.jit(pick)(planes, columns), expected)
