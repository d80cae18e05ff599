"""What is sent for a row follows what it needs, and the device restores all of it."""

import jax
import numpy as np
import pytest
from helpers import assert_same, over, small_pipeline, take, unpacked_masks
from mixing import Named

import jaxdet_input as jdi
from jaxdet_input import ops


def with_masks(masks, labels=None):
    count = len(masks)
    labels = [0] * count if labels is None else labels
    return jdi.Example(
        np.zeros(masks.shape[1:], np.uint8), [[0, 0, 1, 1]] * count, labels, masks=masks
    )


def noise(count, size):
    return np.random.default_rng(count).random((count, *size)) < 0.5


def specks(count, size=(40, 56)):
    """Object `k` is pixel `k`."""
    return np.eye(count, np.prod(size), dtype=bool).reshape(count, *size)


def bytes_per_row(raw):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(raw)) / len(raw.key)


@pytest.mark.parametrize("canvas", [(40, 56), (45, 70), (64, 64)])
def test_any_masks_come_back_bit_for_bit(canvas):
    masks = noise(19, (40, 56))
    pipeline = small_pipeline([with_masks(masks)], masks=True, canvas=canvas, max_boxes=19)
    found = unpacked_masks(take(pipeline.host_batches(), 1)[0], 0)
    assert_same(found[:19, :40, :56], masks)
    assert found.sum() == masks.sum()


def test_an_image_of_cocos_size_with_its_masks_takes_under_2_mb():
    """Even if it has a hundred large objects, and the sample has nothing like it."""
    y, x = np.ogrid[:640, :640]
    centres = np.random.default_rng(0).uniform(100, 540, (100, 2))
    discs = np.array([np.hypot(y - row, x - column) < 100 for row, column in centres])
    source = [with_masks(specks(1))] * 128
    source[1] = with_masks(discs)
    arguments = {"max_boxes": 100, "batch_size": 2, "shuffle": False, "canvas": (640, 640)}
    with small_pipeline(source, masks=True, **arguments).host_batches(over(1)) as batches:
        raw = next(batches)
        assert not batches.counts["coarsened_masks"]
    assert bytes_per_row(raw) < 2e6
    assert_same(unpacked_masks(raw, 1)[:100], discs)


def test_the_buffer_grows_with_what_the_sample_needs():
    masks = noise(80, (256, 256))  # 5,120 tiles, all distinct.
    pipeline = small_pipeline([with_masks(masks)], masks=True, max_boxes=80, batch_size=1)
    assert_same(unpacked_masks(take(pipeline.host_batches(over(1)), 1)[0], 0)[:80], masks)


def test_masks_that_do_not_fit_get_coarser_and_none_vanishes(caplog):
    masks = np.concatenate([noise(40, (128, 128)), specks(1, (128, 128))])
    source = [with_masks(masks), with_masks(masks[:8])]
    arguments = {"masks": True, "max_boxes": 41, "batch_size": 2, "shuffle": False, "cache_mb": 9}
    with small_pipeline(source, mask_buffer_kb=64, **arguments).host_batches(over(1)) as batches:
        raw = take(batches, 3)[-1]
        assert batches.counts["coarsened_masks"] == 3
    pooled = masks.reshape(41, 64, 2, 64, 2).any((2, 4)).repeat(2, 1).repeat(2, 2)
    assert_same(unpacked_masks(raw, 0)[:41], pooled)
    assert_same(unpacked_masks(raw, 1)[:8], masks[:8])
    assert "`mask_buffer_kb=`" in caplog.text


@pytest.fixture(scope="module")
def crowd():
    """Two records have 2,000 objects, and the sample holds only the first of them."""
    source = Named([with_masks(specks(3))] * 128)
    source[0] = source[1] = with_masks(specks(2000), [0] * 1996 + [1] * 4)
    return source


@pytest.mark.filterwarnings("ignore:.*but max_boxes is")
def test_a_crowded_record_sizes_only_its_own_batch_and_loses_no_object(crowd):
    arguments = {
        "masks": True,
        "shuffle": False,
        "canvas": (40, 56),
        "resize": ops.IdentityResizer(),
        "augment": [ops.DropLabelProbabilistically(1)],
    }
    pipeline = small_pipeline(crowd, **arguments)
    first, second = take(pipeline.host_batches(), 2)
    assert (first.objects["valid"].shape[1], second.objects["valid"].shape[1]) == (2000, 128)
    mean = (bytes_per_row(first) + 15 * bytes_per_row(second)) / 16
    assert pipeline.describe().facts["bytes_sent_per_step"] == int(8 * mean)
    batch = pipeline.transform(jax.tree.map(lambda leaf: leaf[:2], first))
    assert batch.num_truncated.tolist() == [0, 0]
    assert_same(batch.masks[1, :, :40, :56], specks(2000)[-4:])


@pytest.mark.filterwarnings("ignore:.*but max_boxes is")
def test_a_crowded_partner_gets_its_room_too(crowd):
    source = Named([*crowd[:32], *[with_masks(specks(0))] * 96])  # So most are drawn again.
    pipeline = small_pipeline(source, masks=True, augment=[ops.MixUp()], batch_size=1)
    found = [raw.inputs[0] for raw in take(pipeline.host_batches(over(1)), 100)]
    assert {int(each.objects["valid"].sum()) for each in found} >= {3, 2000}
    assert not any(each.num_truncated.any() for each in found)


def test_room_that_was_asked_for_is_sent_only_where_it_is_needed(crowd):
    source = Named([crowd[2], *crowd[1:]])  # The sample sees no crowd.
    pipeline = small_pipeline(source, masks=True, max_boxes=2000, shuffle=False, canvas=(40, 56))
    first, second = take(pipeline.host_batches(), 2)
    assert (first.objects["valid"].shape[1], second.objects["valid"].shape[1]) == (2000, 128)
    assert_same(unpacked_masks(first, 1)[:2000], specks(2000))


def test_ordinary_data_is_not_scanned():
    source = Named([with_masks(specks(3))] * 1000)
    small_pipeline(source, masks=True, max_boxes=100).describe()
    assert source.reads == 64
