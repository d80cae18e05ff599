"""Several views of one row, and boxes that move between them."""

import dataclasses
import json
import pickle

import jax
import numpy as np
import pytest
from bucketing import bucketed, plain, rows_by_key
from helpers import assert_close, assert_same, examples, over, small_pipeline, take

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.tools.contract.paint import assert_on_the_paint, pipeline_with

pytestmark = pytest.mark.xdist_group("views")

FLIP = ops.RandomHorizontalFlip()
STRONG = (FLIP, ops.RandomZoomOut(1, 1.1, 1.5, pad_color=0))
VIEWED = small_pipeline(augment=[FLIP], views={"strong": STRONG, "same": [], "twin": STRONG})


def first(pipeline, devices=1):
    return jax.device_get(pipeline.batch_at(0, over(devices)))


@pytest.fixture(scope="module")
def batch():
    return first(VIEWED)


def test_views_change_neither_the_batch_nor_each_other(batch):
    alone = first(dataclasses.replace(VIEWED, views={}))
    assert alone.views == {}
    assert_close(dataclasses.replace(batch, views={}), alone)
    assert_close(batch.views["same"], alone)
    only_twin = first(dataclasses.replace(VIEWED, views={"twin": STRONG}))
    assert_close(only_twin.views["twin"], batch.views["twin"])


def test_each_view_draws_for_itself(batch):
    def is_mirrored(each):
        return "".join(str(int(is_so)) for is_so in each._to_stored[:, 1, 1] < 0)

    assert len({*map(is_mirrored, [batch, batch.views["strong"], batch.views["twin"]])}) == 3
    assert "1" in is_mirrored(batch.views["strong"])  # The same draw would undo each flip.
    # Resumed runs depend on these.
    assert is_mirrored(batch.views["strong"]) == "00000111"


def test_a_view_costs_no_read_and_no_transfer():
    alone = dataclasses.replace(VIEWED, views={})
    assert_same(take(VIEWED.host_batches(), 2), take(alone.host_batches(), 2))
    sent = [each.describe().facts["bytes_sent_per_step"] for each in (VIEWED, alone)]
    assert sent[0] == sent[1]


def test_annotations_follow_each_view():
    views = {"cut": [ops.RandomSizeCrop(30, 50)], "turned": [ops.RandomRotation90(1)]}
    found = first(pipeline_with(FLIP, views=views, retain_original_image=True))
    for view in found.views.values():
        assert assert_on_the_paint(view, tight=False) > 12
        assert view.original_image is None
        np.testing.assert_array_equal(view.record_index, found.record_index)
    assert found.original_image.shape == (8, 64, 64, 3)


@pytest.mark.parametrize(
    ("box_format", "box_units"), [("yxyx", "padded"), ("cxcywh", "true"), ("xywh", "pixels")]
)
def test_boxes_move_from_one_view_to_another_inside_jit(box_format, box_units):
    resize = ops.KeepAspectRatioResizer(24, 32)
    views = {"strong": [*STRONG, ops.RandomRotation90()]}
    pipeline = dataclasses.replace(
        VIEWED, views=views, resize=resize, box_format=box_format, box_units=box_units
    )

    @jax.jit
    def move(weak):
        strong, stored = weak.views["strong"], weak.to_original(weak.boxes, format="xywh")
        return strong.from_original(stored, format="xywh"), strong.from_view(weak, weak.boxes)

    weak = first(pipeline)
    for moved in jax.device_get(move(weak)):
        assert np.isfinite(moved).all()
        np.testing.assert_allclose(moved[:, :3], weak.views["strong"].boxes[:, :3], atol=1e-4)
    assert np.abs(weak.boxes - weak.views["strong"].boxes).max() > 0.2


def test_from_view_does_not_widen_boxes_for_a_rotation_that_both_share():
    turn = ops.RandomAffine(40, 0.5, 0.5)
    weak = first(small_pipeline(augment=[turn], views={"strong": [FLIP]}))
    strong = weak.views["strong"]
    expected = strong.boxes[:, :3]
    np.testing.assert_allclose(strong.from_view(weak, weak.boxes)[:, :3], expected, atol=1e-4)
    widened = strong.from_original(weak.to_original(weak.boxes))
    assert np.abs(widened[:, :3] - expected).max() > 0.05


def test_wrong_boxes_are_named(batch):
    with pytest.raises(jdi.ConfigError, match=r"boxes must have shape \[8, n, 4\]"):
        batch.from_original(np.zeros((3, 4)))
    with pytest.raises(jdi.ConfigError, match="but its rows differ in length"):
        batch.from_original([np.zeros((count, 4)) for count in range(8)])
    with pytest.raises(jdi.ConfigError, match="format must be"):
        batch.from_original(batch.boxes, format="coco")
    with pytest.raises(jdi.ConfigError, match="view must be a Batch, but is a str"):
        batch.from_view("strong", batch.boxes)


@pytest.mark.parametrize("options", [{"microbatches": 2}, {"layout": "pmap"}])
def test_views_have_the_layout_of_the_batch(options, batch):
    with VIEWED.iterate(over(4), **options) as batches:
        found = next(batches)
    (spec,) = VIEWED.specs(over(4), **options)
    assert jax.tree.map(np.shape, spec) == jax.tree.map(np.shape, found)
    found = jax.device_get(found)
    moved = found.views["strong"].from_view(found, found.boxes)
    np.testing.assert_allclose(
        moved[..., :3, :], found.views["strong"].boxes[..., :3, :], atol=1e-4
    )
    assert_close(jax.tree.map(lambda x: x.reshape(8, *x.shape[2:]), found), batch)


def test_a_view_may_have_partners_and_a_schedule(caplog):
    mosaic = ops.Schedule(ops.Maybe(ops.Mosaic(16, 1, 1)), start_position=4)
    pipeline = small_pipeline(augment=[FLIP], views={"a": [ops.MixUp()], "b": [mosaic]})
    with pipeline.iterate(over(1)) as batches:
        (found,) = take(batches, 1)
    assert (found.valid.sum(1) == 3).all() and not found.num_truncated.any()
    assert (found.views["a"].num_truncated == 2).all()
    cut = found.views["b"].num_truncated
    assert (set(cut[:4]), set(cut[4:])) == ({0}, {0, 8})
    assert "objects from a row that ops joined" in caplog.text
    with pipeline.host_batches() as rows:
        unread = next(rows).inputs[-1].record_index < 0
    np.testing.assert_array_equal(unread, cut == 0)


def test_a_bucket_holds_every_view():
    pipeline = bucketed(views={"larger": [ops.RandomShortestSize((20, 28), 48)]})
    found = rows_by_key(take(pipeline.iterate(over(1)), 6))
    expected = rows_by_key(take(plain(pipeline).iterate(over(1)), 6))
    assert len({row.image.shape for row in found.values()}) > 1
    for key, row in found.items():
        view, whole = row.views["larger"], expected[key].views["larger"]
        height, width, _ = view.image.shape
        assert view.image.shape == row.image.shape
        assert_close((view.image, view.boxes), (whole.image[:height, :width], whole.boxes))
    with pytest.raises(jdi.ConfigError, match="with RandomIoUCrop the size depends on the boxes"):
        _ = bucketed(views={"cut": [ops.RandomIoUCrop()]}).shapes


def test_a_resume_keeps_the_views_and_warns_of_changed_ones():
    with VIEWED.iterate(over(1)) as batches:
        next(batches)
        state, expected = json.loads(json.dumps(batches.get_state())), take(batches, 2)
    with pickle.loads(pickle.dumps(VIEWED)).iterate(over(1)) as batches:
        batches.set_state(state)
        assert_same(take(batches, 2), expected)
    changed = dataclasses.replace(VIEWED, views=VIEWED.views | {"twin": [FLIP]})
    with pytest.warns(UserWarning, match="the views or their ops differ"):
        changed.host_batches().set_state(state)
    # After a burn-in without views, they may be added in silence.
    VIEWED.host_batches().set_state(
        dataclasses.replace(VIEWED, views={}).host_batches().get_state()
    )


def test_yaml_describe_preview_and_apply(tmp_path):
    (path := tmp_path / "views.yaml").write_text("""
        batch_size: 8
        resize: {fixed_shape_resizer: {height: 16, width: 16}}
        views:
          strong:
            - random_horizontal_flip
            - random_zoom_out: {probability: 1, min_ratio: 1.1, max_ratio: 1.5, pad_color: 0}
    """)
    pipeline = jdi.Pipeline.from_config(path, source=examples(20))
    assert pipeline.views == {"strong": STRONG}
    assert jdi.Pipeline.from_config(path, "eval", source=examples(20)).views == {}
    (stage,) = (stage for stage in pipeline.describe().stages if stage.name == "view")
    assert (stage.arguments["name"], stage.shapes["image"]) == ("strong", "float32[8,16,16,3]")
    assert "random_zoom_out" in str(pipeline.describe())
    assert pipeline.apply(np.zeros((9, 9, 3), np.uint8)).views == {}
    alone = dataclasses.replace(pipeline, views={})
    widths = [jdi.preview(each, rows=1, draws=1, size=64).width for each in (pipeline, alone)]
    assert widths[0] > widths[1] + 64
    path.write_text("batch_size: 8\nresize: identity_resizer\nviews: {strong: [flop]}")
    with pytest.raises(jdi.ConfigError, match=r"line 3: The view 'strong': .*'flop'"):
        jdi.Pipeline.from_config(path, source=examples(1))


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ([FLIP], "views must map names to lists of ops"),
        ({1: [FLIP]}, "views must map names"),
        ({"a": [ops.RandomHorizontalFlip]}, "The view 'a': each op must be an instance of Op"),
        ({"a": [ops.FixedShapeResizer()]}, "The view 'a': a resizer goes in"),
        ({"a": [ops.RemapLabels([1], 9)]}, "gives objects the class id 9, but num_classes is 3"),
    ],
)
def test_wrong_views_are_named(views, message):
    with pytest.raises(jdi.ConfigError, match=message):
        small_pipeline(views=views, num_classes=3)
