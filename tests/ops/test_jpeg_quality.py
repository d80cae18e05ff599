"""`RandomJpegQuality`, against what real TFOD gave."""

import jax
import numpy as np
import pytest
from scenes import pixels_of, scene_with
from tfod import autoaugment_cases as cases

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.ops.jpeg import compressed

TFOD = dict(np.load(cases.REFERENCE / "jpeg_quality.npz"))
compress = jax.jit(compressed)


def errors(size, quality, expected):
    picture = scene_with(cases.picture(*size), canvas=(40, 56))._picture
    found = compress(np.float32(picture.canvas), picture.extent, np.float32(quality))
    return np.abs(np.asarray(found)[: size[0], : size[1]] - expected)


def is_close(errors):
    """TensorFlow's decoder rounds within its inverse DCT, which a matrix product cannot."""
    return errors.mean() < 0.5 and errors.max() <= 4


@pytest.mark.parametrize("size", cases.JPEG_SIZES, ids=str)
def test_each_quality_gives_tfods_pixels(size):
    expected = np.moveaxis(TFOD["{}x{}".format(*size)], 1, -1)
    for quality, image in zip(cases.QUALITIES, expected, strict=True):
        assert is_close(errors(size, quality, image)), quality


def test_the_comparison_fails_on_a_quality_that_is_off_by_three():
    expected = np.moveaxis(TFOD["37x53"], 1, -1)
    for quality, image in zip(cases.QUALITIES, expected, strict=True):
        if quality:  # Below 4, the steps that matter are all at their limit of 255.
            assert not is_close(errors((37, 53), quality - 3, image)), quality


@pytest.mark.parametrize("wrong", [{}, {"max_jpeg_quality": 80}], ids=str)
def test_only_the_right_arguments_give_tfods_distribution(wrong):
    op = ops.RandomJpegQuality(**cases.JPEG_ARGUMENTS | wrong)
    scene = scene_with(cases.picture(*cases.JPEG_SIZES[0]))
    keys = jax.random.split(jax.random.key(0), 1000)
    images = jax.lax.map(lambda key: op.apply(key, scene)._picture.canvas, keys)
    gap = cases.largest_cdf_gap(
        cases.percentiles(cases.jpeg_figures(images)), TFOD["percentiles"], 0.03
    )
    assert (gap > 0.085) == bool(wrong), gap


def test_additional_channels_stay_and_grey_is_as_three_equal_channels():
    pixels = cases.picture(20, 20)[..., [0, 0, 0, 1]]

    @jax.jit
    def run(scene):
        key, op = jax.random.key(0), ops.RandomJpegQuality(20, 20)
        return op.apply(key, scene), op.apply(
            key, ops.RGBtoGray().apply(key, scene).recolor(jax.numpy.round)
        )

    colour, grey = map(pixels_of, run(scene_with(pixels)))
    np.testing.assert_array_equal(colour, grey[..., [0, 0, 0, 1]])
    np.testing.assert_array_equal(colour[..., 3], pixels[..., 3])
    assert np.abs(colour - pixels).max() > 10


@pytest.mark.parametrize("bounds", [(0, 101), (-1, 50), (60, 50)])
def test_bad_qualities_are_refused(bounds):
    with pytest.raises(jdi.ConfigError, match="jpeg_quality"):
        ops.RandomJpegQuality(*bounds)
