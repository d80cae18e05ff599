"""Ops that join images combine the classes of the whole, and the objects that they cut are told."""

import dataclasses
import logging

import jax
import numpy as np
import pytest
from helpers import over, small_pipeline

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.scene import image_labels

pytestmark = pytest.mark.xdist_group("joined")

PIXELS = np.zeros((32, 32, 3), np.uint8)
NOWHERE, SPARSE = 8, 9  # Classes that all records call absent, and that only record 0 has.


def labelled(index):
    """Has one object of its own class, and calls those of all the others absent."""
    mask = np.zeros((1, 32, 32), bool)
    mask[0, 4 * index : 4 * index + 4] = True
    return jdi.Example(
        PIXELS,
        [[index / 8, 0, (index + 1) / 8, 1]],
        [index],
        masks=mask,
        image_labels=[index],
        negative_labels=[label for label in range(9) if label != index],
        not_exhaustive_labels=[SPARSE] * (index == 0),
    )


@pytest.mark.parametrize(
    "op",
    [
        ops.Mosaic(16, min_center=1, max_center=1),
        ops.MixUp(),
        ops.CopyPaste(max_shift=99),
        ops.Maybe([ops.MixUp(partner_ops=[ops.MixUp()])]),
        ops.RandomSelfConcatImage(0.5, 0.5),
    ],
    ids=lambda op: type(op).__name__,
)
def test_a_row_has_the_labels_of_all_that_it_shows(op):
    arguments = {"image_labels": True, "num_classes": 10, "one_hot": True, "max_boxes": 8}
    source = list(map(labelled, range(8)))
    masks = isinstance(op, ops.CopyPaste)
    pipeline = small_pipeline(source, augment=[op], batch_size=16, masks=masks, **arguments)
    batch = jax.device_get(pipeline.batch_at(0, over(1)))
    shown = batch.classes.max(1)
    assert (shown.sum(1) > 1).any() or isinstance(op, ops.RandomSelfConcatImage)
    np.testing.assert_array_equal(batch.image_classes, shown)
    np.testing.assert_array_equal(batch.verified_neg_classes[:, :8], 1 - shown[:, :8])
    assert batch.verified_neg_classes[:, NOWHERE].all()
    has_first = batch.record_index == 0 if masks else shown[:, 0]  # Pasted objects all have boxes.
    np.testing.assert_array_equal(batch.not_exhaustive_classes[:, SPARSE], has_first)
    assert not batch.not_exhaustive_classes[:, :SPARSE].any()


def part(*said):
    names = {"checked": "image_classes", "absent": "verified_neg_classes"}
    names |= {"incomplete": "not_exhaustive_classes", "present": "present_classes"}
    labels = {field: np.array([word in said]) for word, field in names.items()}
    return labels, {"labels": np.zeros(1, np.int32), "valid": np.array(["box" in said])}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("absent", "absent", "absent"),
        ("absent", "", ""),
        ("absent", "box", "present"),
        ("absent box", "absent", "present"),
        ("checked", "checked", "checked"),
        ("checked", "absent", "checked"),
        ("checked", "", ""),
        ("checked box", "checked", "checked present"),
        ("checked present", "", "checked present incomplete"),
        ("box", "", "present incomplete"),
        ("box incomplete", "absent", "present incomplete"),
    ],
)
def test_what_two_parts_say_of_one_class(first, second, expected):
    parts = [part(*first.split()), part(*second.split())]
    for ordered in (parts, parts[::-1]):
        assert image_labels.joined_labels(ordered, True) == part(*expected.split())[0]
    assert image_labels.joined_labels(parts, False) == parts[0][0]


def test_a_skipped_partner_and_a_class_checked_as_absent_add_nothing():
    good = dataclasses.replace(labelled(1), image_labels=[1, 9], image_confidences=[1, 0])
    source = [good, jdi.Example(b"no image")]
    options = {"on_error": "skip", "image_labels": True, "num_classes": 10, "shuffle": False}
    alone, mixed = (
        small_pipeline(source, augment=augment, **options).batch_at(0, over(1))
        for augment in ([], [ops.Mosaic(16)])
    )
    for name in ("image_classes", "verified_neg_classes", "not_exhaustive_classes"):
        np.testing.assert_array_equal(getattr(mixed, name), getattr(alone, name))
    assert not np.asarray(mixed.verified_neg_classes)[1::2].any()


def test_a_class_that_an_object_is_given_is_no_longer_absent():
    options = {"image_labels": True, "num_classes": 10, "batch_size": 2, "shuffle": False}
    pipeline = small_pipeline(
        [labelled(0), labelled(1)], augment=[ops.RemapLabels([1], 3)], **options
    )
    assert pipeline.batch_at(0, over(1)).verified_neg_classes[:, 2].tolist() == [0, 1]


CROWDED = [jdi.Example(PIXELS, [[0.4, 0.4, 0.6, 0.6]] * 3, [0] * 3, source_id="three")] * 8
MOSAIC = small_pipeline(CROWDED, augment=[ops.Mosaic(16, min_center=1, max_center=1)])


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.WARNING, "jaxdet_input")
    return lambda: [message for message in caplog.messages if "max_boxes" in message]


@pytest.mark.parametrize("layout", [{}, {"layout": "pmap"}])
def test_the_first_row_that_loses_objects_is_logged_while_the_run_goes_on(layout, logged):
    with MOSAIC.iterate(**layout) as batches:
        assert all((np.asarray(next(batches).num_truncated) == 8).all() for _ in range(3))
        (message,) = logged()
    assert "Cut 8 objects" in message and "max_boxes=12" in message and "record " in message
    assert len(logged()) == 1


def test_one_batch_alone_is_reported_and_so_are_copies_of_one_image(logged):
    doubled = ops.Chain([ops.RandomSelfConcatImage(1, 0)])
    small_pipeline(CROWDED, augment=[doubled]).batch_at(0, over(1))
    assert "Cut 2 objects" in logged()[0]


def test_nothing_is_said_if_ops_remove_the_surplus(logged):
    augment = [ops.MixUp(partner_ops=[ops.DropLabelProbabilistically(1)])]
    assert not small_pipeline(CROWDED, augment=augment).batch_at(0, over(1)).num_truncated.any()
    assert not logged()


@pytest.mark.parametrize("transform", [False, True])
def test_where_the_result_is_out_of_sight_the_risk_is_logged(transform, logged):
    with MOSAIC.iterate(transform=transform) as batches:
        next(batches).num_truncated.delete()  # As donating it does.
    (message,) = logged()
    assert "up to 12 objects" in message
