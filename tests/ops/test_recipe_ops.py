"""What the comparisons with torchvision leave open about the ops of the recipes."""

import colorsys

import jax
import numpy as np
import pytest
from PIL import Image
from scenes import pixels_of, scene_with

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.ops.photometric import shift_hsv


def draws(op, scene, read, count=200):
    keys = jax.random.split(jax.random.key(0), count)
    return jax.device_get(jax.jit(jax.vmap(lambda key: read(op.apply(key, scene))))(keys))


def blank(height, width, boxes=()):
    return scene_with(np.zeros((height, width, 3), np.uint8), boxes)


def test_an_iou_crop_that_cannot_succeed_leaves_everything():
    scene = blank(40, 40, [[0, 0, 0.1, 0.1], [0.9, 0.9, 1, 1]])
    size, valid = draws(ops.RandomIoUCrop(thresholds=0.9), scene, lambda s: (s.size, s.valid))
    assert (size == 40).all()
    assert valid[:, :2].all()


@pytest.mark.parametrize(
    ("size", "max_size", "expected"),
    [((30, 47), 99, (20, 31)), ((50, 30), 99, (33, 20)), ((8, 90), 40, (4, 40))],
)
def test_the_shortest_size_rounds_to_the_nearest_pixel(size, max_size, expected):
    (found,) = draws(ops.RandomShortestSize(20, max_size), blank(*size), lambda s: s.size, 1)
    assert tuple(found) == expected


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ((480, 640), (800, 1066)),
        ((640, 427), (1199, 800)),
        ((300, 640), (625, 1333)),
        ((199, 640), (414, 1331)),
        ((201, 640), (419, 1333)),  # DETR's is 1334.
        ((320, 640), (666, 1332)),  # A half goes to the even number.
        ((1, 4000), (1, 1333)),
    ],
)
def test_detrs_rounding(size, expected):
    scene = scene_with(np.zeros((4, 4, 3), np.uint8), stored=size)
    for op in (
        ops.RandomShortestSize(800, 1333, rounding="DETR"),
        ops.KeepAspectRatioResizer(800, 1333, rounding="DETR"),
    ):
        assert tuple(op.apply(jax.random.key(0), scene).size.tolist()) == expected


def test_antialiasing_over_padding_is_pillows_without_rendering_the_padding():
    rng = np.random.default_rng(0)
    pixels, fill = rng.integers(0, 256, (30, 40, 3), np.uint8), (200, 10, 90)
    padded = np.full((100, 120, 3), fill, np.uint8)
    padded[20:50, 2:42] = pixels
    scene = scene_with(pixels, canvas=(36, 44)).pad((100, 120), start=(20, 2), fill=fill)

    @jax.jit
    def stretched(start, size, mirrors):
        resized = scene.crop(start, size).flip(1, when=mirrors).resize((24, 20), antialias=True)
        assert resized._picture.canvas.shape == (36, 44, 3)
        return resized._picture.flat().canvas

    windows = [
        (0, 0, 100, 120),
        (19, 1, 32, 42),
        (25, 10, 20, 25),
        (60, 0, 40, 90),
        (15, 35, 9, 12),
    ]
    for top, left, height, width in windows:
        for mirrors in (False, True):
            part = padded[top : top + height, left : left + width][:, :: -1 if mirrors else 1]
            expected = Image.fromarray(part).resize((20, 24), Image.Resampling.BILINEAR)
            found = stretched(np.int32([top, left]), np.int32([height, width]), mirrors)
            np.testing.assert_allclose(found, np.asarray(expected), atol=1.01)


def test_the_visible_share_counts_every_cut_and_nothing_else():
    scene = blank(40, 40, [[0, 0, 0.5, 0.5], [0.25, 0.25, 0.5, 0.5], [0.25, 0.45, 0.5, 0.95]])
    once = scene.crop((10, 0), (30, 40)).flip(1).resize((60, 80)).pad((90, 80)).flip(1)
    np.testing.assert_allclose(once.visible_share[:3], [0.5, 1, 1], atol=1e-5)
    for clip_boxes in (True, False):
        twice = once.warp([[1, 0, 0], [0, 1, 0]], (90, 40), clip_boxes=clip_boxes)
        np.testing.assert_allclose(twice.visible_share[:3], [0.5, 1, 0.1], atol=1e-5)
    for least, expected in {0.05: [1, 1, 1], 0.3: [1, 1, 0], 1: [0, 1, 0]}.items():
        assert ops.DropCutBoxes(least).apply(None, twice).valid[:3].tolist() == expected


def test_long_thin_boxes_can_be_dropped():
    scene = blank(10, 100, [[0, 0, 0.3, 0.29], [0, 0, 0.3, 0.31], [0, 0, 1, 0.005]])
    assert ops.DropSmallBoxes(0, 10).apply(None, scene).valid[:3].tolist() == [True, False, False]


def test_hsv_gains_are_factors_that_leave_grey_alone():
    scene = scene_with(np.uint8([[[60, 120, 90], [114] * 3, [0] * 3, [250, 100, 100]]]))
    found = draws(ops.RandomHSVGains(0.1), scene, lambda s: s._picture.canvas[0], 2000)
    hsv = np.array([colorsys.rgb_to_hsv(*pixel) for pixel in [(60, 120, 90), *found[:, 0]]])
    factors = hsv[1:] / hsv[0]
    np.testing.assert_allclose(factors.min(0), [0.9, 0.3, 0.6], atol=0.01)
    np.testing.assert_allclose(factors.max(0), [1.1, 1.7, 1.4], atol=0.01)
    np.testing.assert_allclose(found[:, 1], 114 * factors[:, [2, 2, 2]], atol=0.01)
    assert not found[:, 2].any()
    np.testing.assert_allclose(found[:, 3, 1], found[:, 3, 2], atol=0.01)  # Red keeps its hue.
    np.testing.assert_allclose(found[:, 3, 0], (250 * factors[:, 2]).clip(0, 255), atol=0.01)


def test_an_ultralytics_affine_turns_about_the_centre_and_shifts_by_fractions():
    scene = blank(10, 20, [[0.4, 0.4, 0.6, 0.6]])

    def centres(shift):
        op = ops.RandomAffine(30, 0.5, 1.5, 9, 9, shift, output_size=40, style="ULTRALYTICS")
        return 40 * draws(op, scene, lambda s: s.boxes[0]).reshape(-1, 2, 2).mean(1)

    np.testing.assert_allclose(centres(0), 20, atol=1e-4)
    shifted = centres(0.1)
    assert 16 <= shifted.min() < 16.2 and 23.8 < shifted.max() <= 24
    assert len(np.unique(shifted.round(2))) > 100


@pytest.mark.parametrize("rotation", [0, 20])
def test_an_affine_by_nearest_pixels_makes_no_new_colour(rotation):
    scene = scene_with(100 * np.indices((12, 12, 3), np.uint8)[:2].sum(0, np.uint8) % 200)
    op = ops.RandomAffine(rotation, 1.2, 1.4, method="NEAREST_NEIGHBOR")
    assert set(pixels_of(op.apply(jax.random.key(0), scene)).ravel()) <= {*pixels_of(scene).ravel()}


def test_a_side_beyond_the_bound_keeps_its_size_and_its_content():
    scene = scene_with(np.tile(np.arange(100, dtype=np.uint8)[None, :, None], (10, 1, 3)))
    (size,), (pixels,) = draws(
        ops.RandomShortestSize(20), scene, lambda s: (s.size, s._picture.flat().canvas), 1
    )
    assert (tuple(size), pixels.shape) == ((20, 200), (40, 40, 3))
    np.testing.assert_allclose(pixels[5, :, 0], 0.75 + 2.5 * np.arange(40), atol=1e-3)


def test_a_size_crop_includes_both_limits_and_leaves_a_short_side():
    op, scene = ops.RandomSizeCrop(10, 13), blank(8, 40)
    height, width = draws(op, scene, lambda s: s.size).T
    assert (set(height), set(width)) == ({8}, {10, 11, 12, 13})
    assert jax.eval_shape(op.apply, jax.random.key(0), scene).bound == (8, 13)


@pytest.mark.parametrize(
    ("op", "colour"),
    [
        (ops.RandomZoomOut(1, 3, 3), (123, 117, 104)),
        (ops.RandomAffine(0, 0.3, 0.3, pad_color=()), (9, 9, 9)),
    ],
)
def test_the_fill(op, colour):
    scene = scene_with(np.full((8, 8, 3), 9, np.uint8))
    (pixels,) = draws(op, scene, lambda s: s._picture.flat().canvas, 1)
    np.testing.assert_allclose(np.median(pixels, (0, 1)), colour, atol=1e-3)


def test_an_affine_map_centres_the_picture_on_its_output():
    op, scene = ops.RandomAffine(0, output_size=(20, 40)), blank(10, 10, [[0, 0, 1, 1]])
    (boxes,) = draws(op, scene, lambda s: s.boxes, 1)
    np.testing.assert_allclose(boxes[0] * [20, 40, 20, 40], [5, 15, 15, 25], atol=1e-4)


def test_hsv_shifts_are_whole_and_each_has_its_own_chance():
    scene = scene_with(np.uint8([[[60, 120, 90]]]))
    pixels = draws(ops.RandomHSVJitter(), scene, lambda s: s._picture.canvas[0, 0], 4000)
    hsv = np.array([colorsys.rgb_to_hsv(*pixel) for pixel in [(60, 120, 90), *pixels]])
    shifts = (hsv[1:] - hsv[0]) * [180, 255, 1]
    np.testing.assert_allclose(shifts, shifts.round(), atol=0.01)
    shifts = shifts.round()
    assert shifts.max(0).tolist() == (-shifts.min(0)).tolist() == [4, 29, 29]
    expected = 0.5 * np.array([4 / 5, 29 / 30, 29 / 30])
    np.testing.assert_allclose((shifts != 0).mean(0), expected, atol=0.03)
    np.testing.assert_allclose(shifts.all(1).mean(), expected.prod(), atol=0.02)


def test_rounding_errors_give_grey_no_hue_of_their_own():
    pixels = np.float32(114 + 1e-4 * np.eye(3)[None])
    found = jax.jit(shift_hsv)(pixels, np.float32([0, 51, 0]))
    np.testing.assert_allclose(found[0], [[114, 91.2, 91.2]] * 3, atol=0.01)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.RandomIoUCrop(thresholds=()), "thresholds needs at least one value"),
        (lambda: ops.RandomZoomOut(min_ratio=0.5), "min_ratio must be at least 1"),
        (lambda: ops.RandomShortestSize([]), "sizes needs at least one value"),
        (lambda: ops.RandomSizeCrop(700), r"min_size \(700\) must not exceed"),
        (lambda: ops.RandomPhotometricDistort(min_contrast=2), r"min_contrast \(2.0\) must not"),
        (lambda: ops.RandomHSVJitter(max_hue=0.015), "max_hue must be an integer"),
        (lambda: ops.RandomAffine(max_shear_x=90), "max_shear_x must be at least 0 and below 90"),
        (lambda: ops.RandomAffine(output_size=(1, 2, 3)), "output_size must be one number, or"),
        (lambda: ops.RandomAffine(style="yolo"), "style must be 'TORCHVISION' or 'YOLOX'"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(jdi.ConfigError, match=message):
        make()
