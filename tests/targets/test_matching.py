"""Anchors, the box coder and the matcher."""

import dataclasses

import jax
import numpy as np
import pytest
from helpers import assert_same, over

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.scene import cpu
from jaxdet_input._src.targets import matching
from jaxdet_input.targets import (
    AnchorGenerator,
    Anchors,
    BoxCoder,
    GridAnchors,
    MatchAnchors,
    SSDAnchors,
)

QUARTERS = GridAnchors([1], [1], (32, 32), 32, (16, 16))  # Of an image of 64 x 64.


def batch_of(boxes, size=(64, 64), arguments=(), **fields):
    """One row, whose labels count from 10. Boxes are in pixels."""
    boxes = np.reshape(boxes, (-1, 4)) / (size * 2)
    example = jdi.Example(
        np.zeros((*size, 3), np.uint8), boxes, 10 + np.arange(len(boxes)), **fields
    )
    defaults = {"batch_size": 1, "max_boxes": 10, "resize": ops.KeepAspectRatioResizer(64, 64)}
    pipeline = jdi.Pipeline([example], canvas=(64, 64), **defaults | dict(arguments))
    return pipeline.batch_at(0, over(1))


def labels(batch, anchors=QUARTERS, **arguments):
    return jax.jit(MatchAnchors(anchors, **arguments))(batch).labels[0].tolist()


def test_anchors_come_by_level_row_column_ratio_and_scale():
    anchors = Anchors(levels=(3, 4), scale=2, scales_per_octave=2, aspect_ratios=(1, 4))
    assert anchors.grids(16, 20) == ((2, 3, 4), (1, 2, 4))
    boxes = anchors.boxes(16, 32)
    sizes, centres = boxes[:, 2:] - boxes[:, :2], (boxes[:, 2:] + boxes[:, :2]) / 2
    cell = np.array([[16, 16], [16 * 2**0.5] * 2, [8, 32], [8 * 2**0.5, 32 * 2**0.5]])
    np.testing.assert_allclose(sizes, np.concatenate([cell] * 8 + [2 * cell] * 2), rtol=1e-6)
    first = [(y, x) for y in (4, 12) for x in (4, 12, 20, 28)]
    np.testing.assert_allclose(centres[::4], [*first, (8, 8), (8, 24)], atol=1e-5)


def test_with_an_offset_anchors_do_not_depend_on_the_padding():
    anchors = Anchors(levels=(5,), offset=0.5)
    np.testing.assert_array_equal(anchors.boxes(50, 64), anchors.boxes(64, 64))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Anchors(levels=()), "levels must not be empty"),
        (lambda: Anchors(levels=(8, 16, 32)), "levels must be from 0 to 16"),
        (lambda: Anchors(aspect_ratios=(0,)), "aspect_ratios must be above 0"),
        (lambda: Anchors(scales_per_octave=10**12).boxes(64, 64), "over the limit of 16,777,216"),
        (lambda: Anchors().boxes(0, 64), "height must be at least 1"),
        (lambda: SSDAnchors(strides=(8,), margins=(30,)).boxes(20, 64), "an empty feature map"),
        (lambda: MatchAnchors(Anchors), "anchors must be an instance of AnchorGenerator"),
        (lambda: MatchAnchors(Anchors(), 0.3), r"negative_iou \(0.4\) must not exceed"),
        (lambda: MatchAnchors(Anchors())({}), "made from a Batch, not from a dict"),
        (lambda: BoxCoder((1, 1)), "a list of 4 values"),
        (lambda: BoxCoder().encode(np.ones((3, 4)), np.ones((2, 4))), r"\[3, 4\] and \[2, 4\]"),
    ],
)
def test_a_wrong_argument_is_named(make, message):
    with pytest.raises(jdi.ConfigError, match=message):
        make()


def test_the_coder_has_its_scales_and_an_inverse():
    coder, anchor, box = BoxCoder((1, 2, 3, 4)), [0, 0, 10, 20], [[0, 10, 20, 20]]
    offsets = coder.encode(box, anchor)
    np.testing.assert_allclose(offsets, [[0.5, 0.5, 3 * np.log(2), -4 * np.log(2)]], rtol=1e-6)
    np.testing.assert_allclose(coder.decode(offsets, anchor), box, atol=1e-5)
    assert np.isfinite(coder.decode([0, 0, 1e9, 1e9], anchor)).all()
    assert np.isfinite(coder.encode([1, 1, 1, 1], anchor)).all()


def test_an_iou_between_the_thresholds_is_ignored_unless_it_is_an_objects_best():
    batch = batch_of([[0, 0, 16, 32], [0, 32, 14, 64], [32, 0, 44, 32]])  # 0.5, 0.44 and 0.375.
    assert labels(batch, best_anchor=False) == [10, -2, -1, -1]
    assert labels(batch) == [10, 11, 12, -1]
    assert labels(batch, positive_iou=0.4, negative_iou=0.3, best_anchor=False) == [10, 11, -2, -1]


def test_the_first_of_two_objects_gets_an_anchor_that_both_want():
    assert labels(batch_of([[2, 2, 6, 6], [0, 0, 32, 32]])) == [10, -1, -1, -1]


def test_an_object_that_overlaps_no_anchor_takes_none():
    far = GridAnchors([1], [1], (4, 4), 32, (16, 16))
    assert labels(batch_of([[30, 30, 34, 34]]), far) == [-1] * 4


def test_a_crowd_is_a_region_to_ignore_in_which_objects_still_match():
    batch = batch_of([[0, 0, 40, 50], [0, 0, 32, 32]], is_crowd=[True, False])
    assert labels(batch) == [11, -2, -1, -1]
    assert labels(batch, ignore_crowds=False) == [10, -1, -1, -1]


def test_weights_are_the_objects_and_a_masked_row_has_none():
    batch = batch_of([[0, 0, 32, 32], [0, 32, 14, 64]], weights=[0.5, 0])
    match = jax.jit(MatchAnchors(QUARTERS, background_weight=0.25))
    assert match(batch).weights.tolist() == [[0.5, 0, 0.25, 0.25]]
    masked = match(dataclasses.replace(batch, example_mask=~batch.example_mask))
    assert (masked["labels"].tolist(), masked["matches"].tolist()) == ([[-2] * 4], [[-1] * 4])
    assert not masked.weights.any() and not masked.offsets.any()


def test_anchors_in_the_padding_can_be_ignored():
    batch = batch_of([], size=(64, 40))
    assert labels(batch) == [-1] * 4
    assert labels(batch, ignore_padding=True) == [-1, -2, -1, -2]
    centred = batch_of([], (64, 40), {"resize": ops.LetterboxResizer(64, 64)})
    assert labels(centred, ignore_padding=True) == [-1] * 4
    assert labels(centred, ignore_padding=True, outside="ignore") == [-2] * 4


@pytest.mark.parametrize(
    ("outside", "arguments"),
    [
        ("keep", {"box_format": "xywh", "box_units": "true"}),
        ("clip", {"box_format": "cxcywh", "box_units": "pixels"}),
        ("ignore", {"augment": [ops.ScaleBoxesToPixelCoordinates()]}),
    ],
)
def test_decoding_the_offsets_gives_the_objects_in_the_batchs_convention(outside, arguments):
    batch = batch_of([[3, 5, 30, 25], [20, 10, 60, 39]], (64, 40), arguments)
    match = MatchAnchors(Anchors((3, 4), scale=3), outside=outside)
    targets = jax.jit(match)(batch)
    slots = np.asarray(targets.matches[0])
    assert set(slots) == {-1, 0, 1}
    boxes = np.asarray(jax.jit(match.decode)(targets.offsets, batch))[0]
    np.testing.assert_allclose(
        boxes[slots >= 0], np.asarray(batch.boxes)[0, slots[slots >= 0]], atol=1e-4
    )
    with pytest.raises(jdi.ConfigError, match=r"offsets must have shape \[1, 720, 4\]"):
        match.decode(targets.offsets[:, 1:], batch)


def test_anchors_of_your_own():
    class Halves(AnchorGenerator):
        share: float = 0.5

        def boxes(self, height, width):
            return [[0, 0, height, width * self.share], [0, width * self.share, height, width]]

    batch = batch_of([[0, 30, 64, 64]])
    assert labels(batch, Halves()) == [-1, 10]
    with pytest.raises(jdi.ConfigError, match=r"Halves.boxes must return \[A, 4\] boxes"):
        labels(batch, Halves(0))


@pytest.mark.parametrize("axis", [0, 1])
def test_the_maximum_on_a_cpu_is_the_first_like_argmax(axis):
    values = np.random.default_rng(0).integers(-2, 3, (8, 999)).astype(np.float32)
    highest, first = jax.jit(cpu.first_maximum, static_argnums=1)(values, axis)
    np.testing.assert_array_equal(highest, values.max(axis))
    np.testing.assert_array_equal(first, values.argmax(axis))


def test_the_lookup_for_tpus_equals_a_gather():
    slots, table = np.array([2, 0, 2, 1], np.int32), np.arange(12, dtype=np.float32).reshape(3, 4)
    for each in (table / 7, table[:, 0].astype(np.int32)):
        assert_same(matching._select_and_sum(each, slots), each[slots])


def test_memory_does_not_grow_with_anchors_times_slots():
    def scratch(slots):
        arguments = {"batch_size": 4, "resize": ops.FixedShapeResizer(640, 640), "max_boxes": slots}
        (spec,) = jdi.Pipeline([jdi.Example(np.zeros((8, 8), np.uint8))], **arguments).specs(
            over(1)
        )
        lowered = jax.jit(MatchAnchors(Anchors(scales_per_octave=2))).lower(spec)
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert scratch(1000) < 1.1 * scratch(100) < 4 * 51_150 * 100 * 4 / 3
