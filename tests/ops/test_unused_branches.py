"""A branch that does not run costs no read and no transfer, and the batches stay the same."""

import dataclasses

import jax
import numpy as np
import pytest
from helpers import assert_close, over, small_pipeline, take
from mixing import Named

from jaxdet_input import ops
from jaxdet_input._src.pipeline.pipeline import first_rows, program_of
from jaxdet_input._src.tools.contract.paint import annotated

SOURCE = [annotated(index) for index in range(20)]


def with_every_input(raw, partner):
    """The batch as it is sent when a schedule switches within it."""
    side, own = raw.inputs
    flags = np.full(len(raw.key), side.inside)
    return dataclasses.replace(raw, inputs=(flags, partner if own is None else own))


@pytest.fixture(scope="module")
def scheduled():
    # The sides differ in their bounds, their sampling and their slots, which later ops can tell.
    early = [ops.MixUp(), ops.ResizeImage(40, 90, "BICUBIC")]
    schedule = ops.Schedule(early, stop_position=12, otherwise=ops.RandomImageScale(0.5, 0.9))
    return small_pipeline(SOURCE, augment=[schedule, ops.RandomJitterBoxes()], masks=True)


def test_a_step_on_one_side_sends_that_side_alone_and_gives_the_same(scheduled):
    on, across, off = take(scheduled.host_batches(over(1)), 3)
    assert across.inputs[0].tolist() == [True] * 4 + [False] * 4
    sent = [sum(leaf.nbytes for leaf in jax.tree.leaves(raw)) for raw in (on, off)]
    assert sent[0] == 2 * sent[1]
    for raw in (on, off):
        expected = scheduled.transform(with_every_input(raw, on.inputs[1]))
        assert_close(scheduled.transform(raw), expected)


def test_the_other_side_is_not_in_the_program(scheduled):
    def ops_in(raw):
        text = program_of(scheduled).trace(raw).lower().as_text(debug_info=True)
        return [name for name in ("mix_up", "random_image_scale") if f"/{name}/" in text]

    found = list(map(ops_in, take(scheduled.host_batches(over(1)), 3)))
    assert found == [["mix_up"], ["mix_up", "random_image_scale"], ["random_image_scale"]]


def test_a_schedule_that_is_off_reads_no_partner():
    source = Named(SOURCE)
    pipeline = small_pipeline(
        source, augment=[ops.Schedule(ops.Mosaic(8), start_epoch=1)], num_epochs=1
    )
    with pipeline.host_batches() as batches:
        before = source.reads
        take(batches, None)
    assert source.reads - before == 20


def test_only_the_partners_that_are_used_are_read_and_the_batches_stay():
    inner = ops.MixUp(partner_ops=ops.Maybe(ops.MixUp()))
    choice = ops.OneOf([ops.Chain([]), inner, ops.MixUp()], weights=[1, 2, 1])
    source = Named(SOURCE)
    arguments = {"batch_size": 64, "num_epochs": 10, "max_boxes": 9, "max_input_boxes": 9}
    pipeline = small_pipeline(source, augment=[ops.Maybe(choice, 0.7)], **arguments)
    with pipeline.host_batches(over(1)) as batches:
        before = source.reads
        found = take(batches, None)
    loaded = sum(each.example_mask.sum() for raw in found for each in raw.inputs)
    assert source.reads - before == 200 + loaded
    batch, every = pipeline.transform(found[0]), first_rows(pipeline, 0, 64)
    assert all(each.example_mask.all() for each in every.inputs)
    assert_close(batch, pipeline.transform(jax.device_get(every)))
    # Each image brings three objects, so every partner that was read is in the result.
    partners = sum(each.example_mask.astype(int) for each in found[0].inputs)
    np.testing.assert_array_equal(batch.valid.sum(1) > 3, partners > 0)
    assert set(partners.tolist()) == {0, 1, 2}
