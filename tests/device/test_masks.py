"""Instance masks, from their stored forms to the batch and back to the stored image."""

import dataclasses
import mmap
import pickle
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pytest
from every_op import OPS
from helpers import encode, over, record, small_pipeline, take, unpacked_masks, write_tfrecord
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.pipeline.pipeline import host_of
from jaxdet_input._src.tools.contract.paint import annotated, pipeline_with

SIZE = (48, 64)
EXAMPLE = annotated(0, SIZE)


def loaded(source, **arguments):
    """The first row's masks as the host packs them, their weights, and the counts."""
    with small_pipeline(source, masks=True, **arguments).host_batches() as batches:
        raw = next(batches)
        height, width = raw.true_shape[0]
        masks = unpacked_masks(raw, 0)[:3, :height, :width]
        return masks, raw.objects["mask_weights"][0, :3].tolist(), batches.counts


@pytest.mark.parametrize(
    "stored",
    [
        lambda mask: mask * 0.3,
        lambda mask: mask.tolist(),
        lambda mask: np.array(Image.fromarray(mask)),
        lambda mask: encode(mask.astype(np.uint8)),
        lambda mask: encode(mask),
        lambda mask: encode(mask.astype(np.uint16)),
        lambda mask: encode(Image.fromarray(mask).convert("P")),
        lambda mask: encode(Image.fromarray(mask).convert("RGB")),
        lambda mask: mask.repeat(2, 0).repeat(2, 1),
    ],
)
def test_every_stored_form_gives_the_same_masks(stored):
    masks, weights, _ = loaded([dataclasses.replace(EXAMPLE, masks=[*map(stored, EXAMPLE.masks)])])
    np.testing.assert_array_equal(masks, EXAMPLE.masks)
    assert weights == [10, 11, 12]


@pytest.mark.parametrize("numerical", [False, True])
def test_records_hold_png_or_numerical_masks(numerical, tmp_path):
    masks = annotated(0).masks
    values = masks.ravel().astype(float).tolist() if numerical else [*map(encode, masks)]
    source = jdi.open_source(write_tfrecord(tmp_path / "a.record", [record(object__mask=values)]))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(source[0])).masks, masks)
    np.testing.assert_array_equal(loaded(source)[0], masks)


def test_an_object_without_a_mask_stays_with_weight_zero():
    example = dataclasses.replace(EXAMPLE, masks=[None, *EXAMPLE.masks[1:]], mask_weights=None)
    masks, weights, counts = loaded([example])
    assert (masks.any((1, 2)).tolist(), weights) == ([False, True, True], [0, 1, 1])
    assert counts["missing_masks"] == 8


def test_a_dropped_box_takes_its_mask_along():
    boxes = np.array([[np.nan] * 4, *EXAMPLE.boxes[1:]])
    masks, weights, _ = loaded([dataclasses.replace(EXAMPLE, boxes=boxes)])
    np.testing.assert_array_equal(masks[:2], EXAMPLE.masks[1:])
    assert weights == [11, 12, 0]


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        (EXAMPLE.masks[:2], "record 0 .*there are 2 masks, but 3 boxes"),
        (EXAMPLE.masks.swapaxes(1, 2), "mask 0 has 48 x 64 pixels.*image's 64 x 48.*rotated"),
        ([*EXAMPLE.masks[:2], b"text"], "mask 2: the image is not a valid"),
        (EXAMPLE.masks[:, 0], r"mask 0: .*\[height, width\], but is bool \[64\]"),
        (7, "one mask per object"),
    ],
)
def test_bad_masks_are_named_but_only_if_asked_for(masks, message):
    source = [dataclasses.replace(EXAMPLE, masks=masks)]
    with pytest.raises(jdi.DataError, match=message):
        loaded(source)
    assert next(small_pipeline(source).host_batches()).example_mask.all()


def test_a_records_faulty_masks_do_not_stop_its_boxes(tmp_path):
    records = [record(object__mask=[1.0] * 5)]
    source = jdi.open_source(write_tfrecord(tmp_path / "a.record", records))
    with pytest.raises(jdi.DataError, match=r"a\.record, record 0.*has 5 values"):
        loaded(source)
    assert len(source[0].boxes) == 3


def test_a_skipped_record_leaves_no_bits():
    broken = dataclasses.replace(EXAMPLE, masks=[*EXAMPLE.masks[:2], b"text"])
    pipeline = small_pipeline([broken] + [EXAMPLE] * 7, masks=True, on_error="skip", shuffle=False)
    index = next(pipeline.host_batches()).mask_tiles.index
    assert index.any((1, 2, 3)).tolist() == [False] + [True] * 7


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's page map")
def test_host_memory_follows_the_objects_present():
    pipeline = small_pipeline([annotated(0, (512, 512))], masks=True, max_input_boxes=1024)
    loader = host_of(pipeline).loader
    raw = loader.row_format.blank(8)
    raw.record_index[:] = 0
    loader.fill(raw, loader.jobs(raw.record_index, raw.record_index), {}, threading.Event())
    planes = raw.planes["masks"]
    with Path("/proc/self/pagemap").open("rb") as pages:
        pages.seek(planes.ctypes.data // mmap.PAGESIZE * 8)
        entries = np.frombuffer(pages.read(planes.nbytes // mmap.PAGESIZE * 8), np.uint64)
    assert planes.shape == (8, 128, 512, 512)
    assert (entries >> 63).mean() <= 1 / 128  # The share of pages in memory: one plane of each row.


def test_more_than_eight_objects_keep_their_own_masks():
    masks = np.eye(20, dtype=bool)[:, :, None].repeat(20, 2)
    boxes = [[k / 20, 0, (k + 1) / 20, 1] for k in range(20)]
    source = [jdi.Example(np.zeros((20, 20), np.uint8), boxes, np.arange(20) % 2, masks=masks)]
    steps = {
        "augment": [ops.DropLabelProbabilistically(1)],
        "resize": ops.IdentityResizer(max_size=20),
    }
    batch = small_pipeline(source, masks=True, max_boxes=20, **steps).batch_at(0, over(1))
    np.testing.assert_array_equal(batch.masks[0, :10], masks[1::2])


@pytest.fixture(scope="module")
def batches():
    """The same batch, with each form of masks."""
    steps = [OPS[name] for name in ("random_rotation90", "random_crop_image", "random_pad_image")]
    source = [annotated(index, (120, 150)) for index in range(8)]
    forms = {"full": True, "box": jdi.Masks((20, 28), "box"), "small": jdi.Masks((40, 50))}
    resize = ops.KeepAspectRatioResizer(160, 200)
    return {
        name: take(pipeline_with(*steps, resize, source=source, masks=form).iterate(over(1)), 1)[0]
        for name, form in forms.items()
    }, source


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


def test_smaller_masks_are_samples_of_the_full_ones(batches):
    full, small = batches[0]["full"].masks, batches[0]["small"].masks
    np.testing.assert_array_equal(small, full[:, :, 2::5, 2::4])


def test_masks_relative_to_boxes_are_crops_of_the_full_ones(batches):
    full, crops = batches[0]["full"], batches[0]["box"].masks
    assert crops.shape == (8, 12, 20, 28)
    assert not crops[~full.valid].any()
    cut = [
        Image.fromarray(mask).resize((28, 20), Image.Resampling.NEAREST, box[[1, 0, 3, 2]].tolist())
        for mask, box in zip(full.masks[full.valid], full.boxes[full.valid], strict=True)
    ]
    assert iou(crops[full.valid], np.array(cut)) > 0.95


@pytest.mark.parametrize("form", ["full", "box"])
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_masks_go_back_to_the_stored_image(batches, form, dtype):
    batch, source = batches[0][form], batches[1]
    boxes = batch.boxes if form == "box" else None
    pasted = batch.masks_to_original(batch.masks.astype(dtype), boxes)
    windows = np.asarray(batch.to_original(batch.boxes, format="yxyx")).round().astype(int)
    found, expected = [], []
    for row, slot in np.argwhere(batch.valid):
        assert (pasted[row].shape, pasted[row].dtype) == ((12, 120, 150), dtype)
        top, left, bottom, right = windows[row, slot]
        stored = source[batch.record_index[row]].masks[batch.labels[row, slot]]
        expected.append(np.zeros_like(stored))
        expected[-1][top:bottom, left:right] = stored[top:bottom, left:right]
        found.append(pasted[row][slot] >= 0.5)
    assert iou(np.array(found), np.array(expected)) > 0.93


def test_misuse_is_named(batches):
    batch = batches[0]["box"]
    with pytest.raises(jdi.ConfigError, match="pass `boxes` too"):
        batch.masks_to_original(batch.masks)
    with pytest.raises(jdi.ConfigError, match=r"masks must have shape \[8, n, h, w\]"):
        batch.masks_to_original(batch.masks[0])
    with pytest.raises(jdi.ConfigError, match="need a size"):
        jdi.Masks(relative_to="box")
    with pytest.raises(jdi.ConfigError, match="masks must be true or false"):
        small_pipeline(masks="box")


def test_masks_and_keypoints_take_every_layout():
    pipeline = pipeline_with(ops.FixedShapeResizer(8, 8), masks=jdi.Masks(4, "box"), batch_size=16)
    (expected,) = take(pipeline, 1)
    (found,) = take(pipeline.iterate(layout="pmap", microbatches=2), 1)
    by_step = jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(16, *x.shape[3:]), found)
    np.testing.assert_array_equal(by_step.masks, expected.masks)
    np.testing.assert_allclose(by_step.keypoints, expected.keypoints, atol=1e-5)
    assert len(found.masks_to_original(found.masks, found.boxes)) == 16
