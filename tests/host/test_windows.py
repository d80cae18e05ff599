"""A crop of a large image has the pixels that it would have on a canvas that holds the whole."""

import dataclasses
import logging
import re

import grain
import jax
import numpy as np
import pytest
from helpers import assert_same, encode, over, take
from large import aerial, noise, repairs, scattered

import jaxdet_input as jdi
from jaxdet_input import ops, recipes
from jaxdet_input._src.host import windows
from jaxdet_input._src.ops.base import cuts_pixels
from jaxdet_input._src.pipeline.pipeline import program_of

SIZE = 1300, 1700
CROP = ops.RandomSizeCrop(96, 96)


def pipeline_of(source, *augment, side=96, **arguments):
    usual = {"batch_size": 4, "resize": ops.FixedShapeResizer(side, side), "max_boxes": 40}
    return jdi.Pipeline(source, augment=augment, **usual | arguments)


def starts_of(batch):
    """Each row's top and left in its stored image, if the ops only crop."""
    whole = np.tile(np.float32([0, 0, 1, 1]), (len(batch.image), 1, 1))
    return np.round(batch.to_original(whole, format="yxyx")[:, 0, :2]).astype(int)


def assert_shows(batch, pixels, atol=0.01):
    for image, (top, left) in zip(np.asarray(batch.image), starts_of(batch), strict=True):
        stored = pixels[top : top + len(image), left : left + len(image)]
        np.testing.assert_allclose(image, stored, atol=atol)


@pytest.mark.parametrize("format", ["PNG", "JPEG", None])
def test_single_pixels_survive_a_crop_from_a_large_image(format):
    board = (np.indices((4000, 4000)).sum(0) % 2 * 255).astype(np.uint8)
    board[::7] = 128
    image = encode(board, format) if format else board
    pipeline = pipeline_of(
        [jdi.Example(image)], ops.RandomSizeCrop(512, 512), side=512, batch_size=2
    )
    with pipeline.iterate(over(1)) as batches:
        assert_shows(next(batches), jdi.decode_image(image))
        assert not repairs(batches)
    described = pipeline.describe()
    assert described.facts["canvas"] == [544, 544]
    assert "convert --tile" in described.warnings[0]


class AroundAnObject(ops.GeometricOp):
    def apply(self, key, scene):
        pick = jax.numpy.where(scene.valid, jax.random.uniform(key, scene.valid.shape), -1).argmax()
        start = jax.numpy.floor(scene.boxes[pick, :2] * scene.size.astype(np.float32)) - 30
        return scene.crop(start, (96, 96))


CHAINS = {
    "turned": [ops.RandomHorizontalFlip(), ops.RandomRotation90(), ops.RandomAdjustHue(), CROP],
    "scaled first": [ops.RandomImageScale(0.7, 1.5), CROP, ops.RandomAdjustContrast()],
    "resized first": [ops.RandomShortestSize([1200], antialias=True), CROP],
    "padded first": [ops.RandomZoomOut(1.0, max_ratio=1.2), ops.RandomSizeCrop(400, 400)],
    "branches": [ops.OneOf([ops.Chain([CROP, ops.RandomRotation()]), ops.RandomSizeCrop(64, 90)])],
    "scheduled": [ops.Schedule([CROP], stop_position=2, otherwise=[ops.RandomSizeCrop(80, 80)])],
    "warped": [ops.RandomAffine(30, 0.8, 1.2, max_translation=1.0, output_size=96)],
    "then by boxes": [ops.RandomSizeCrop(200, 200), ops.SSDRandomCrop()],
    "mosaic": [CROP, ops.Mosaic(96, partner_ops=[CROP])],
    "mixed": [CROP, ops.MixUp(partner_ops=[ops.RandomSizeCrop(120, 120)])],
    "a user's": [AroundAnObject()],
}


def layered(seed):
    example = aerial(SIZE, 300, seed, format=None)
    return dataclasses.replace(
        example,
        additional_channels=[noise(SIZE, 9)[..., seed]],
        segmentation=noise(SIZE, 8)[..., seed] % 3,
    )


@pytest.mark.parametrize("name", CHAINS)
def test_a_window_gives_what_the_whole_image_would(name):
    fields = {"num_additional_channels": 1, "segmentation": True, "max_boxes": 300}
    pipeline = pipeline_of([layered(0), layered(1)], *CHAINS[name], **fields)
    assert max(pipeline.describe().facts["canvas"]) < 500
    found = jax.device_get(pipeline.batch_at(0, over(1)))
    expected = jax.device_get(dataclasses.replace(pipeline, canvas=SIZE).batch_at(0, over(1)))
    # Noise turns a ten-thousandth of a pixel into a twentieth of a level.
    np.testing.assert_allclose(found.image, expected.image, atol=0.2)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=1e-5)
    assert np.mean(found.segmentation != expected.segmentation) < 0.012
    assert found.image.std() > 20


def test_masks_and_views_get_their_windows():
    boxes = scattered(SIZE, 12, sides=(300, 700))
    masks = np.zeros((12, *SIZE), bool)
    for mask, (top, left, bottom, right) in zip(masks, boxes, strict=True):
        mask[top:bottom:2, left:right:3] = True
    source = [jdi.Example(noise(SIZE), boxes / np.tile(SIZE, 2), [0] * 12, masks=masks)]
    views = {"closer": [ops.RandomSizeCrop(48, 48)]}
    pipeline = pipeline_of(source, CROP, masks=True, views=views, max_boxes=12, batch_size=8)
    found = jax.device_get(pipeline.batch_at(0, over(1)))
    assert found.masks.any()
    assert_same(found, dataclasses.replace(pipeline, canvas=SIZE).batch_at(0, over(1)))


@pytest.mark.parametrize(
    ("first", "arguments"),
    [
        ([ops.RandomAdjustContrast()], {}),
        ([ops.RandomBlackPatches()], {}),
        ([], {"retain_original_image": True}),
    ],
)
def test_an_op_that_reads_the_whole_picture_first_gets_it_whole(first, arguments):
    pipeline = pipeline_of([aerial((1312, 1696), format=None)], *first, CROP, **arguments)
    assert pipeline.describe().facts["canvas"] == [1312, 1696]
    with pipeline.host_batches(over(1)) as batches:
        np.testing.assert_array_equal(next(batches).image[0], noise((1312, 1696)))


def test_a_rare_large_image_among_small_ones_keeps_its_detail():
    source = [jdi.Example(noise((128, 128)))] * 1000
    source[1] = jdi.Example(noise(SIZE))
    pipeline = pipeline_of(source, CROP, batch_size=1, shuffle=False)
    assert pipeline.describe().facts["canvas"] == [128, 128]
    assert_shows(pipeline.batch_at(1, over(1)), noise(SIZE))


def test_a_crop_of_a_panorama_to_a_square_keeps_its_detail():
    pixels = noise((40, 9000))
    pipeline = pipeline_of([jdi.Example(pixels)], ops.RandomCropToAspectRatio(), side=40)
    assert_shows(pipeline.batch_at(0, over(1)), pixels)


def test_windows_are_the_same_on_any_layout_with_workers_a_cache_and_a_resume():
    source = [aerial(SIZE, seed=0, format="JPEG"), aerial((100, 120), seed=1)]
    pipeline = pipeline_of(source, CROP, ops.MixUp(partner_ops=[CROP]), batch_size=8)
    with pipeline.host_batches(over(1)) as batches:
        first, state, second = *take(batches, 1), batches.get_state(), *take(batches, 1)
    for change in ({"cache_mb": 64}, {"num_workers": 1}):
        with dataclasses.replace(pipeline, **change).host_batches(over(8)) as batches:
            assert_same(take(batches, 2), [first, second])
            batches.set_state(state)
            assert_same(take(batches, 1), [second])
    with pipeline.iterate(over(4), layout="pmap", microbatches=2) as batches:
        found = np.asarray(next(batches).image).reshape(8, -1)
    expected = np.asarray(pipeline.transform(first).image).reshape(8, -1)
    np.testing.assert_allclose(np.sort(found, 0), np.sort(expected, 0), atol=0.01)


def test_buckets_and_streams_have_windows_too():
    source, crop = [jdi.Example(noise(SIZE))] * 4, ops.RandomSizeCrop(64, 64)
    stream = grain.MapDataset.source(source).to_iter_dataset()
    assert_shows(
        pipeline_of(stream, crop, side=64, shuffle=False).batch_at(0, over(1)), noise(SIZE)
    )
    resize = ops.IdentityResizer(max_size=128)
    bucketed = pipeline_of(source, crop, resize=resize, buckets=[(64, 64), (128, 128)])
    assert_shows(bucketed.batch_at(0, over(1)), noise(SIZE))


def test_lost_detail_warns_once_with_its_share_and_the_remedy(monkeypatch):
    source = [aerial(SIZE, format=None)]
    small = pipeline_of(source, CROP, canvas=(55, 55))
    warns = pytest.warns(UserWarning, match=r"keeps 50%.*canvas=\(110, 110\)")
    with warns as caught, small.host_batches(over(1)) as batches:
        take(batches, 3)
    assert len(caught) == 1
    assert batches.counts["blurred_crops"] == 12
    monkeypatch.setattr(windows, "MAX_CROP_CANVAS", 2**20)
    with pytest.warns(UserWarning, match="keeps 69%.*put the crop before"):
        take(pipeline_of(source, ops.RandomAdjustContrast(), CROP).host_batches(over(1)), 1)


def test_a_crop_that_the_output_shrinks_needs_no_more_than_that():
    source = [jdi.Example(np.zeros((4000, 4000), np.uint8))]
    pipeline = pipeline_of(source, ops.RandomSizeCrop(3000, 3000), batch_size=1)
    with pipeline.host_batches(over(1)) as batches:
        assert next(batches).image.shape[1:3] == (1024, 1024)
        assert "blurred_crops" not in repairs(batches)


def test_deep_windows_lower_for_a_tpu_without_collectives():
    source = [jdi.Example(np.zeros((*SIZE, 4), np.uint16))]
    options = {"pixel_range": (0, 4095), "num_additional_channels": 1, "batch_size": 8}
    pipeline = pipeline_of(source, CROP, **options)
    with pipeline.iterate(over(8), transform=False) as batches:
        raw = next(batches)
    assert (raw.image.shape[1:3], raw.image.dtype) == ((128, 128), np.uint16)
    text = program_of(pipeline).trace(raw).lower(lowering_platforms=("tpu",)).as_text()
    assert "dot_general" in text
    assert not re.search("all_reduce|all_gather|all_to_all|collective|callback", text)


def test_the_recipes_and_ordinary_images_have_no_windows():
    for name in ("ssd", "retinanet", "detr", "yolox", "copy_paste", "rt_detr", "deim", "yolo11"):
        assert not cuts_pixels(getattr(recipes, name)()["augment"]), name
    photo = [jdi.Example(np.zeros((3000, 4000), np.uint8), [[0.4, 0.4, 0.5, 0.5]], [0])]
    for pipeline in (
        pipeline_of(photo, ops.SSDRandomCrop(), side=300, batch_size=1),
        pipeline_of([aerial((200, 300))], CROP),
    ):
        assert next(pipeline.host_batches(over(1))).window is None


def test_each_draw_of_a_preview_has_its_own_window():
    picture = np.asarray(
        jdi.preview(pipeline_of([jdi.Example(noise(SIZE))], CROP), rows=1, size=96)
    )
    for third in np.array_split(picture, 3, 1)[1:]:
        middle = third[len(third) // 2 - 20 :][:40, 20:60].astype(int)
        assert min(np.abs(np.diff(middle, axis=axis)).mean() for axis in (0, 1)) > 60


@pytest.mark.parametrize("format", ["PNG", "JPEG", None])
def test_only_the_axis_that_is_too_long_shrinks(format, caplog):
    stripes = np.tile(np.arange(40, dtype=np.uint8)[:, None] % 2 * 255, (1, 9000))
    source = [jdi.Example(encode(stripes, format) if format else stripes)]
    with caplog.at_level(logging.WARNING):
        raw = next(pipeline_of(source).host_batches(over(1)))
    assert raw.true_shape[0].tolist() == [40, 1024]
    np.testing.assert_allclose(raw.image[0, :40, :, 0], stripes[:, :1024], atol=12)
    assert "9000 x 40 pixels became 1024 x 40" in caplog.text


def test_a_mask_follows_an_image_that_shrinks_on_one_axis():
    mask = np.zeros((1, 40, 9000), bool)
    mask[0, 10:20, 4500:] = True
    source = [jdi.Example(mask[0] * np.uint8(255), [[0.25, 0.5, 0.5, 1]], [0], masks=mask)]
    batch = pipeline_of(source, side=40, masks=True, max_boxes=1).batch_at(0, over(1))
    np.testing.assert_array_equal(batch.masks[0, 0], batch.image[0, ..., 0] > 127)
    assert batch.masks[0, 0].sum() == 200
