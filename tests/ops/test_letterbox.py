"""The resizer that pads all four sides."""

import jax
import numpy as np
import pytest
from bucketing import BUCKETS, plain, rows_by_key, varied
from helpers import assert_close, over, small_pipeline, take

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.tools.contract.paint import assert_on_the_paint, pipeline_with

WHITE = np.full((10, 20, 3), 255, np.uint8)


def served(resize, **arguments):
    return jax.device_get(jdi.Pipeline(None, batch_size=1, resize=resize, **arguments).apply(WHITE))


@pytest.mark.parametrize(
    ("scale_up", "window"), [(True, (6, 0, 26, 40)), (False, (11, 10, 21, 30))]
)
def test_the_picture_is_centred_and_maps_back(scale_up, window):
    batch = served(ops.LetterboxResizer(33, 40, scale_up=scale_up), box_units="pixels")
    top, left, bottom, right = window
    inside = np.pad(np.ones((bottom - top, right - left), bool), [(top, 33 - bottom), (left,) * 2])
    np.testing.assert_array_equal(batch.pixel_mask[0], inside)
    np.testing.assert_allclose(batch.image[0, ..., 0], np.where(inside, 255, 114))
    np.testing.assert_allclose(batch.to_original([[window]]), [[[0, 0, 20, 10]]], atol=1e-5)
    assert batch.true_shape.tolist() == [[33, 40]]


def test_the_padding_is_a_colour_even_if_other_padding_would_follow_normalising():
    resize = ops.LetterboxResizer(20, 20, pad_color=51)
    batch = served(resize, normalize=ops.Normalize(std=255), pad_after_normalize=True)
    np.testing.assert_allclose(batch.image[0, :, 0, 0], [0.2] * 5 + [1] * 10 + [0.2] * 5, 1e-6)


def test_annotations_follow_after_other_padding():
    steps = ops.RandomZoomOut(1, 1, 1.5, 0), ops.LetterboxResizer(64, 80, 0, antialias=True)
    assert assert_on_the_paint(*take(pipeline_with(*steps).iterate(over(1)), 1)) == 24


def test_buckets_trim_both_sides():
    resize = ops.LetterboxResizer(48, 48)
    pipeline = small_pipeline(varied(), resize=resize, buckets=BUCKETS, box_units="pixels")
    found, expected = (
        rows_by_key(take(p.iterate(over(1)), 6)) for p in (pipeline, plain(pipeline))
    )
    assert len({row.image.shape for row in found.values()}) > 2
    for key, row in found.items():
        (height, width), whole = row.true_shape, expected[key]
        top, left = (48 - row.true_shape) // 2
        assert_close(row.image, whole.image[top : top + height, left : left + width])
        assert_close(row.boxes[:3] + np.tile([top, left], 2), whole.boxes[:3])
    assert pipeline.describe().facts["picture_share"] > 0.75
    assert plain(pipeline).describe().facts["picture_share"] < 0.6


def test_a_size_for_each_batch():
    choices = [ops.LetterboxResizer(20, 20), ops.LetterboxResizer(24, 24)]
    assert served(ops.MultiScale(choices)).pixel_mask[0, :, 0].nonzero()[0][0] == 5
    with pytest.raises(jdi.ConfigError, match="all resizers are letterboxes, or none"):
        ops.MultiScale([*choices, ops.FixedShapeResizer()])
