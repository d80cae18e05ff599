"""Mosaic, mixup and copy-paste, and the partners that the host gives them."""

import collections
import dataclasses

import jax
import numpy as np
import pytest
from helpers import assert_same, over, painted, small_pipeline, take
from scipy import stats

import jaxdet_input as jdi
from jaxdet_input import ops


def flat(index, size=(20, 20), boxes=((0, 0, 1, 1),)):
    """One grey level, which tells the record."""
    return jdi.Example(np.full((*size, 3), 10 * index, np.uint8), boxes, [index] * len(boxes))


class Counting(list):
    def __init__(self, examples):
        super().__init__(examples)
        self.reads = collections.Counter()

    def __getitem__(self, index):
        self.reads[index] += 1
        return super().__getitem__(index)


def partners(pipeline, steps, sharding=None):
    """For each position, its own record and those of its partners."""
    raws = take(pipeline.host_batches(sharding), steps)
    rows = [
        [each.record_index for each in (raw, *raw.inputs) if hasattr(each, "key")] for raw in raws
    ]
    return np.concatenate(rows, 1).T


def test_partners_follow_from_the_position_alone():
    pipeline = small_pipeline(augment=[ops.Mosaic(8)])
    expected = partners(pipeline, 10, over(1))
    other = dataclasses.replace(pipeline, batch_size=16, num_threads=3, num_readers=2)
    np.testing.assert_array_equal(partners(other, 5, over(8)), expected)
    added = dataclasses.replace(pipeline, augment=[ops.MixUp(), ops.Mosaic(8)])
    np.testing.assert_array_equal(partners(added, 10)[:, [0, 2, 3, 4]], expected)
    assert (partners(dataclasses.replace(pipeline, seed=1), 10) != expected).mean() > 0.8
    # The images themselves come as without partners, so each epoch still has each once.
    np.testing.assert_array_equal(expected[:, :1], partners(small_pipeline(), 10))
    assert expected[:2].tolist() == [
        [14, 18, 11, 9],
        [9, 16, 3, 3],
    ]  # Resumed runs depend on these.


def test_partners_are_uniform_and_independent():
    source = [flat(index, (1, 1)) for index in range(4)]
    found = partners(small_pipeline(source, augment=[ops.Mosaic(8)], batch_size=400), 4)
    assert stats.chisquare(np.bincount(found @ [64, 16, 4, 1], minlength=256)).pvalue > 1e-3


def test_any_record_of_a_mix_may_be_a_partner():
    large, small = ([flat(0, (1, 1))] * count for count in (40, 2))
    pipeline = small_pipeline(
        jdi.mix([large, small], [1, 1]), augment=[ops.Mosaic(8)], batch_size=200
    )
    found = partners(pipeline, 1)[:, 1:]
    assert (len(np.unique(found)), abs((found >= 40).mean() - 0.5) < 0.07) == (42, True)


def test_a_partner_is_drawn_again_if_it_needs_objects_and_has_none():
    source = [flat(index, boxes=[[0, 0, 1, 1]] * (index % 2)) for index in range(8)]
    found = partners(small_pipeline(source, augment=[ops.MixUp()]), 8)
    assert set(found[:, 1]) == {1, 3, 5, 7}


def test_a_bad_partner_is_named_or_left_blank():
    source = [flat(index) for index in range(8)]
    source[7] = dataclasses.replace(source[7], boxes=[[0, 0, 20, 20]])
    pipeline = small_pipeline(source, augment=[ops.Mosaic(8)], batch_size=4, shuffle=False)
    with pytest.raises(jdi.DataError, match=r"record 7 .*looks like pixels"):
        next(pipeline.host_batches(over(1)))
    with dataclasses.replace(pipeline, on_error="skip").host_batches(over(1)) as batches:
        for partner in (each for raw in take(batches, 2) for each in raw.inputs):
            np.testing.assert_array_equal(partner.example_mask, partner.record_index != 7)
        assert batches.counts["skipped_records"] == 1  # When its own turn came.


def test_a_schedule_switches_at_its_position_and_stops_the_reading():
    source = Counting(flat(index) for index in range(6))
    schedule = ops.Schedule(ops.Mosaic(10), stop_epoch=2, otherwise=ops.RemapLabels([1], 6))
    pipeline = small_pipeline(source, augment=[schedule], num_epochs=4)
    with pipeline.iterate(over(1)) as batches:
        source.reads.clear()
        labels = np.concatenate([batch.labels for batch in take(batches, 3)])
    assert (labels >= 0).sum(1).tolist() == [4] * 12 + [1] * 12
    assert ((labels[:12] == 0).any(), (labels[12:] == 0).any()) == (True, False)
    assert source.reads.total() == 12 * 4 + 12

    late = ops.Schedule(ops.Mosaic(10), start_position=10**12 + 3)
    with small_pipeline(source, augment=[late]).host_batches() as batches:
        batches.set_state(batches.get_state() | {"position": 10**12})
        assert next(batches).inputs[1].example_mask.tolist() == [False] * 3 + [True] * 5


def test_a_mosaic_meets_at_a_uniform_point_with_each_image_fitted():
    source = [flat(index, (30, 40)) for index in range(1, 9)]
    resize, mosaic = ops.IdentityResizer(), ops.Mosaic(20, pad_color=255)
    pipeline = small_pipeline(
        source, augment=[mosaic], resize=resize, batch_size=200, box_units="pixels"
    )
    batch = jax.device_get(pipeline.batch_at(0, over(1)))
    np.testing.assert_array_equal(batch.labels, 1 + partners(pipeline, 1))
    centres = batch.boxes[:, 0, 2:].round().astype(int)
    assert (centres.min(), centres.max()) == (10, 29)
    assert stats.chisquare(np.bincount(centres.ravel() - 10)).pvalue > 1e-3
    for image, boxes, labels, (y, x) in zip(
        batch.image, batch.boxes, batch.labels, centres, strict=True
    ):
        tiles = np.array([[y - 15, x - 20], [y - 15, x], [y, x - 20], [y, x]])
        expected, tiles = (
            np.full((40, 40), 255),
            np.hstack([tiles, np.add(tiles, [15, 20])]).clip(0, 40),
        )
        for (top, left, bottom, right), label in zip(tiles, labels, strict=True):
            expected[top:bottom, left:right] = 10 * label
        np.testing.assert_allclose(boxes, tiles, atol=1e-4)
        np.testing.assert_allclose(image[..., 0], expected, atol=1e-3)

    raw = next(pipeline.iterate(over(1), transform=False))
    skipped = pipeline.transform(dataclasses.replace(raw, example_mask=~raw.example_mask))
    assert not np.any(skipped.valid)  # Not even those of the partners.


def test_mixup_blends_and_keeps_the_objects_of_both():
    source = [flat(0, boxes=()), flat(1), flat(2), flat(3)]
    mixup = ops.MixUp(0.25, 0.25, partner_ops=ops.ResizeImage(10, 40))
    resize = ops.IdentityResizer(max_size=20)
    pipeline = small_pipeline(source, augment=[mixup], resize=resize, shuffle=False)
    batch = jax.device_get(pipeline.batch_at(0, over(1)))
    own, other = partners(pipeline, 1).T
    np.testing.assert_allclose(batch.image[:, 0, 0, 0], (7.5 * own + 2.5 * other) * (own > 0))
    np.testing.assert_allclose(batch.image[:, -1, 0, 0], 7.5 * own)
    assert not batch.valid[own == 0].any()
    np.testing.assert_array_equal(batch.labels[own > 0, :2], np.stack([own, other], 1)[own > 0])
    np.testing.assert_allclose(batch.boxes[1, :2], [[0, 0, 1, 1], [0, 0, 0.5, 1]], atol=1e-6)


def test_copy_paste_recomputes_what_it_covers():
    def example(grey, regions, **fields):
        masks = np.zeros((len(regions), 40, 40), bool)
        for mask, (top, left, bottom, right) in zip(masks, regions, strict=True):
            mask[top:bottom, left:right] = True
        image, labels = np.full((40, 40, 3), grey, np.uint8), grey + np.arange(len(regions))
        return jdi.Example(image, np.divide(regions, 40), labels, masks=masks, **fields)

    # Hidden; cut a little; cut a lot but still large; cut a lot and small; untouched.
    regions = [[0, 0, 8, 8], [8, 18, 10, 24], [10, 0, 30, 40], [30, 0, 34, 24], [0, 30, 4, 34]]
    points = [[[(top + 1) / 40, (left + 1) / 40]] for top, left, _, _ in regions]
    image = example(10, regions, keypoints=points)
    donor = example(20, [[0, 0, 40, 20], [38, 38, 40, 40], [0, 0, 40, 40]], is_crowd=[0, 0, 1])
    pipeline = small_pipeline(
        [image, donor],
        augment=[ops.CopyPaste(max_shift=5, min_area=100)],
        resize=ops.IdentityResizer(max_size=40),
        **{"batch_size": 160, "max_boxes": 8, "max_input_boxes": 8, "box_units": "pixels"},
        **{"masks": True, "keypoints": True},
    )
    batch = jax.device_get(pipeline.batch_at(0, over(1)))
    batch = jax.tree.map(lambda x: x[(partners(pipeline, 1) == [0, 1]).all(1)], batch)
    pasted = np.bincount((batch.labels >= 20).sum(1))
    assert (len(pasted), stats.chisquare(pasted).pvalue > 1e-3) == (3, True)

    row = (batch.labels[:, 4] == 21).argmax()
    assert batch.labels[row].tolist() == [11, 12, 14, 20, 21, -1, -1, -1]
    left = [[8, 20, 10, 24], [10, 20, 30, 40], [0, 30, 4, 34], [0, 0, 40, 20], [38, 38, 40, 40]]
    np.testing.assert_allclose(batch.boxes[row, :5], left, atol=1e-4)
    np.testing.assert_array_equal(batch.masks[row, :5], example(0, left).masks)
    np.testing.assert_array_equal(batch.image[row, ..., 0], 10 + 10 * donor.masks[:2].any(0))
    assert batch.keypoint_visibility[row, :3, 0].tolist() == [False, False, True]


def test_maybe_and_one_of_keep_their_shares_and_draw_apart():
    def mark(id_):
        return ops.DropLabelProbabilistically(id_)

    example = flat(0, boxes=[[0, 0, 1, 1]] * 5)
    steps = [
        ops.Maybe(ops.Maybe(mark(1), 0.5), 0.6),
        ops.OneOf([mark(2), ops.Chain([mark(3), mark(4)]), ops.Chain([])], weights=[1, 2, 1]),
        ops.Maybe([], 0.5, otherwise=mark(5)),
    ]
    source = [dataclasses.replace(example, labels=range(5))]
    pipeline = small_pipeline(source, augment=steps, batch_size=2000, max_boxes=5, canvas=(4, 4))
    labels = np.asarray(pipeline.batch_at(0, over(1)).labels)
    dropped = ~(labels[..., None] == np.arange(5)).any(1)
    np.testing.assert_allclose(dropped.mean(0), [0.3, 0.25, 0.5, 0.5, 0.5], atol=0.04)
    assert (dropped[:, 2] == dropped[:, 3]).all() and not (dropped[:, 1] & dropped[:, 2]).any()
    assert np.abs(np.corrcoef(dropped[:, [0, 2, 4]].T) - np.eye(3)).max() < 0.08


@pytest.mark.parametrize(
    "steps",
    [
        [ops.PadToSize(70, 50, 9), ops.ResizeImage(30, 90, half_pixel_centers=False)],
        [ops.ResizeImage(30, 20, "AREA"), ops.RandomSelfConcatImage(1, 0)],
    ],
    ids=["lazily", "rendered"],
)
def test_a_branch_gives_what_its_ops_give_alone(steps):
    def run(*augment):
        return take(small_pipeline(augment=augment, max_boxes=6).iterate(over(1)), 1)[0]

    found, alone, without = run(ops.Maybe(steps)), run(*steps), run()
    chosen = np.isclose(found.boxes, alone.boxes, atol=1e-6).all((1, 2))
    assert 0 < chosen.mean() < 1
    for rows, expected in ((chosen, alone), (~chosen, without)):
        np.testing.assert_allclose(found.image[rows], expected.image[rows], atol=0.01)
        np.testing.assert_allclose(found.boxes[rows], expected.boxes[rows], atol=1e-6)


def test_inference_and_another_pipelines_rows_have_no_partners():
    pipeline = small_pipeline(augment=[ops.Mosaic(8)])
    image = painted(0).image
    assert_same(pipeline.apply(image).image, small_pipeline().apply(image).image)
    with pytest.raises(jdi.ConfigError, match="Mosaic needs more than its own example"):
        pipeline.transform(next(small_pipeline().host_batches()))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.Maybe(ops.IdentityResizer()), "use ResizeImage"),
        (lambda: ops.Maybe(["random_horizontal_flip"]), "must be an instance of Op"),
        (lambda: ops.OneOf([ops.Mosaic()], weights=[1, 2]), "a value for each of the 1 ops"),
        (lambda: ops.Schedule([], stop_epoch=3, stop_position=9), "not in both"),
        (lambda: ops.Schedule([], start_epoch=3, stop_epoch=2), "before it starts"),
        (lambda: small_pipeline(augment=[ops.CopyPaste()]).batch_at(0), "masks=True"),
        (lambda: small_pipeline(augment=[ops.Maybe(ops.RGBtoGray())]).batch_at(0), "only some"),
    ],
)
def test_misuse_is_named(make, message):
    with pytest.raises(jdi.ConfigError, match=message):
        make()


def test_a_grid_mosaic_has_cells_of_the_largest_height_and_width():
    sizes = np.array([(10, 20), (40, 30), (20, 20), (5, 8)])
    scaled = np.array([(12, 24), (16, 12), (12, 12), (12, 19)])
    source = [flat(index + 1, size) for index, size in enumerate(sizes)]
    resize = ops.IdentityResizer(max_size=48)
    op = ops.GridMosaic(12, pad_color=200)
    pipeline = small_pipeline(source, augment=[op], resize=resize, box_units="pixels")
    (batch,) = take(pipeline.iterate(over(1)), 1)
    for row, records in enumerate(partners(pipeline, 1)):
        cell = scaled[records].max(0)
        assert batch.true_shape[row].tolist() == (2 * cell).tolist()
        assert batch.labels[row].tolist() == (records + 1).tolist()
        for box, record, place in zip(batch.boxes[row], records, np.ndindex(2, 2), strict=True):
            start = cell * place
            np.testing.assert_allclose(box, [*start, *start + scaled[record]], atol=0.7)
            assert batch.image[row, *start + 5] == pytest.approx([10 * (record + 1)] * 3)
            if (cell - scaled[record]).max() > 3:
                assert batch.image[row, *start + cell - 2] == pytest.approx([200] * 3)
    stored = np.asarray(batch.to_original(batch.boxes, format="yxyx"))[:, 0]
    np.testing.assert_allclose(
        stored, np.pad(sizes[batch.record_index], [(0, 0), (2, 0)]), atol=1e-3
    )


def test_mixup_can_weigh_objects_and_blend_images_that_have_none():
    source = [dataclasses.replace(flat(index), weights=[2]) for index in range(1, 4)]
    source += [flat(4, boxes=()), jdi.Example(b"junk")]
    op = ops.MixUp(0.2, 0.4, weigh_objects=True, needs_objects=False)
    pipeline = small_pipeline(source, augment=[op], batch_size=64, on_error="skip")
    (batch,) = take(pipeline.iterate(over(1)), 1)
    pairs = partners(pipeline, 1)
    assert {3, 4} <= {*pairs[:, 1]}
    for row, (own, other) in enumerate(pairs):
        level, weights = batch.image[row, 0, 0, 0] / 10 - 1, batch.weights[row, batch.valid[row]]
        if own < 4 and other == 4:  # A skipped partner leaves the image as it is.
            assert (level, *weights) == pytest.approx([own, *[2] * int(own < 3)], abs=1e-4)
        elif own < 4 and own != other:
            share = (level - own) / (other - own)
            assert 0.2 <= share <= 0.4
            expected = [2 - 2 * share] * int(own < 3) + [2 * share] * int(other < 3)
            np.testing.assert_allclose(weights, expected, atol=1e-4)
