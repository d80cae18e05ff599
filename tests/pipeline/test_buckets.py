"""Buckets permute the rows of a window and trim their padding, and do nothing else."""

import contextlib
import dataclasses
import itertools
import json
import pickle
import queue
import re
import threading
import types

import grain
import jax
import numpy as np
import pytest
from bucketing import BUCKETS, WINDOW_ROWS, bucketed, plain, rows_by_key, summary, varied
from every_op import OPS
from helpers import (
    FIXTURES,
    assert_close,
    assert_same,
    examples,
    main,
    over,
    painted,
    take,
    unpacked_masks,
)
from mixing import Named, example

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.host import buckets, rows
from jaxdet_input._src.pipeline.pipeline import host_of, program_of

pytestmark = pytest.mark.xdist_group("buckets")

SIZING_OPS = "^random_(.*scale|pad|abs|crop_to|rot|self|short|size|square|zoom|aff)|^pad_to_size"


@pytest.fixture(scope="module")
def pipeline():
    extras = {"channel": jax.ShapeDtypeStruct((), np.int32)}
    return bucketed(masks=True, keypoints=True, extras=extras, num_epochs=2)


@pytest.fixture(scope="module")
def batches(pipeline):
    return take(pipeline.iterate(over(1)), None)


def raws(pipeline, steps=None, state=None):
    with pipeline.host_batches(over(1)) as found:
        found.set_state(state or found.get_state())
        return take(found, steps)


def state_after(pipeline, steps):
    with pipeline.host_batches(over(1)) as found:
        take(found, steps)
        return json.loads(json.dumps(found.get_state()))


def assert_same_windows(found, expected, steps=BUCKETS.window):
    """Each window has the same positions, each with the same record."""
    assert len(found) == len(expected)
    for start in range(0, len(found), steps):
        own, other = (rows_by_key(each[start : start + steps]) for each in (found, expected))
        assert {key: row.record_index for key, row in own.items()} == {
            key: row.record_index for key, row in other.items()
        }


def assert_trimmed(row, whole):
    height, width = row.image.shape[:2]
    assert (row.true_shape <= (height, width)).all()
    masks = None if whole.masks is None else whole.masks[:, :height, :width]
    assert_close(row, dataclasses.replace(whole, image=whole.image[:height, :width], masks=masks))


@contextlib.contextmanager
def compilations():
    events = []

    def listen(event, *_, fun_name="", **__):
        if "backend_compile" in event:
            events.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_a_bucketed_run_holds_the_rows_of_the_plain_run_window_by_window(pipeline, batches):
    expected = take(plain(pipeline).iterate(over(1)), None)
    assert_same_windows(batches, expected)
    assert summary(raws(pipeline))[0][1] != expected[0].record_index.tolist()
    whole = rows_by_key(expected)
    for key, row in rows_by_key(batches).items():
        if row.example_mask:
            assert_trimmed(row, whole[key])
    assert [int(batch.example_mask.sum()) for batch in batches] == [8] * 15 + [2]


def test_each_batch_has_the_smallest_shape_that_holds_it(pipeline, batches):
    assert len(pipeline.shapes) == 4
    assert pipeline.shapes[-1] == (48, 48)
    assert not np.mod(pipeline.shapes, 8).any()
    for batch in batches:
        needed = batch.true_shape[batch.example_mask].max(0)
        assert batch.image.shape[1:3] == next(s for s in pipeline.shapes if (needed <= s).all())


def test_describe_tells_the_share_and_the_bytes_of_the_real_batches(pipeline, batches):
    found, sent = pipeline.describe(), raws(pipeline)
    picture = sum(batch.true_shape[batch.example_mask].prod(1).sum() for batch in batches)
    output = sum(batch.image[batch.example_mask, ..., 0].size for batch in batches)
    assert found.facts["picture_share"] == pytest.approx(picture / output, abs=1e-3)
    assert found.facts["shapes"] == list(map(list, pipeline.shapes))
    total = sum(leaf.nbytes for leaf in jax.tree.leaves(sent))
    assert found.facts["bytes_sent_per_step"] == total // len(sent)
    assert "buckets(shapes=4, window=6)" in str(found)


def test_describe_suggests_buckets_where_the_output_is_mostly_padding(monkeypatch):
    monkeypatch.delattr(rows, "decode_into")
    half = [painted(0, (32, 64))] * 8
    found = bucketed(half, augment=(), resize=ops.IdentityResizer(max_size=64), buckets=None)
    assert found.describe().facts["picture_share"] == 0.5
    assert found.describe().warnings[0].endswith("Set buckets=8 to trim it.")
    trimmed = dataclasses.replace(found, buckets=8).describe()
    assert (trimmed.facts["picture_share"], trimmed.warnings) == (1, ())


def test_the_share_follows_the_weights_of_a_mix():
    full, quarter = [painted(0, (64, 64))] * 5, [painted(0, (32, 32))] * 50
    arguments = {"augment": (), "resize": ops.IdentityResizer(max_size=64), "buckets": None}
    found = bucketed(jdi.mix([full, quarter], [3, 1]), **arguments).describe()
    assert found.facts["picture_share"] == pytest.approx(0.75 + 0.25 / 4, abs=0.02)


def test_the_share_after_a_crop_by_the_boxes_is_that_of_the_real_batches():
    cropping = bucketed(augment=[ops.RandomCropImage(min_object_covered=0.9)], buckets=None)
    found = cropping.describe()
    real = np.mean([batch.pixel_mask.mean() for batch in take(cropping.iterate(over(1)), 30)])
    assert found.facts["picture_share"] == pytest.approx(real, abs=0.03)
    assert "cannot go with RandomCropImage" in found.warnings[0]


def test_shapes_do_not_come_in_runs():
    found = raws(bucketed(buckets=dataclasses.replace(BUCKETS, window=32)), 64)
    shapes = [raw.variant.shape for raw in found]
    assert sum(a != b for a, b in itertools.pairwise(shapes)) > 24  # Sorted, it would be 7.


def test_any_batch_is_found_without_those_before_it(pipeline, batches):
    for step in (0, 4, 6, 15):
        assert_same(pipeline.batch_at(step, over(1)), batches[step])


def test_an_epoch_has_windows_of_its_own(pipeline):
    found = take(pipeline.epoch(1, over(1)), None)
    indices = np.concatenate([batch.record_index for batch in found])
    assert (sorted(indices[:61]), indices[61:].tolist()) == (list(range(61)), [-1] * 3)
    assert len(found) == pipeline.steps_per_epoch


def test_raw_batches_give_the_same_inside_jit(pipeline, batches):
    with pipeline.iterate(over(1), transform=False) as found:
        assert_close(jax.jit(pipeline.transform)(next(found)), batches[0])


@pytest.mark.parametrize(
    "layout", [{"layout": "pmap"}, {"microbatches": 2}, {"layout": "pmap", "microbatches": 2}]
)
def test_every_layout_has_the_same_batches(layout, pipeline):
    with pipeline.iterate(over(2), transform=False, **layout) as found:
        for raw, expected in zip(take(found, 3), raws(pipeline, 3), strict=True):
            assert raw.variant == expected.variant
            assert_same(rows_by_key([raw]), rows_by_key([expected]))


@pytest.mark.parametrize("loading", [{"num_workers": 1}, {"cache_mb": 8, "num_readers": 3}])
def test_workers_and_the_cache_change_no_batch(loading, pipeline):
    assert_same(raws(dataclasses.replace(pipeline, **loading)), raws(pipeline))


@pytest.mark.parametrize(
    "arguments",
    [
        {
            "source": jdi.mix(
                [varied(7), jdi.select(varied(30), lambda e: e.boxes[0, 0] > 0.1)], [1, 2]
            )
        },
        {"source": jdi.repeat_rare([*varied(19), example([1])], 0.5), "num_epochs": 3},
        {"sample_1_of_n_examples": 2, "shuffle": False, "num_epochs": 2},
        {"num_epochs": 1, "remainder": "drop"},
        {"sampler": grain.samplers.IndexSampler(61, shuffle=True, seed=1, num_epochs=1)},
        {"source": varied(3), "num_epochs": 1},
    ],
)
def test_any_order_keeps_its_windows(arguments):
    pipeline = bucketed(**arguments)
    assert_same_windows(raws(pipeline, 12), raws(plain(pipeline), 12))


def test_sizes_follow_a_schedule_and_partners_keep_their_positions():
    wide = ops.Schedule([ops.MixUp(), ops.ResizeImage(16, 40)], stop_position=20)
    pipeline = bucketed(augment=[wide], buckets=dataclasses.replace(BUCKETS, shapes=2))
    expected = rows_by_key(take(plain(pipeline).iterate(over(1)), 6))
    for key, row in rows_by_key(take(pipeline.iterate(over(1)), 6)).items():
        assert_trimmed(row, expected[key])


def test_the_canvas_follows_the_bucket():
    source = [painted(index, [(32, 96), (96, 32)][index % 2]) for index in range(48)]
    pipeline = bucketed(source, augment=(), resize=ops.KeepAspectRatioResizer(16, 48))
    assert {raw.image.shape[1:3] for raw in raws(pipeline, 6)} == {(32, 96), (96, 32)}
    assert raws(plain(pipeline), 1)[0].image.shape[1:3] == (96, 96)


def test_each_shape_is_compiled_once_and_ahead_of_time():
    pipeline, sharding = bucketed(augment=(), resize=ops.KeepAspectRatioResizer(16, 32)), over(2)
    step = jax.jit(lambda batch: batch.image.sum() + batch.boxes.sum())
    specs = pipeline.specs(sharding)
    assert tuple(spec.image.shape[1:3] for spec in specs) == pipeline.shapes
    with compilations() as ahead:
        pipeline.compile(sharding)
        steps = {spec.image.shape: step.lower(spec).compile() for spec in specs}
    assert len(ahead) == 2 * len(specs)
    with compilations() as later, pipeline.iterate(sharding) as found:
        for batch in itertools.islice(found, 12):
            assert_same(steps[batch.image.shape](batch), step(batch))
    assert not later


@pytest.mark.parametrize("layout", [{}, {"layout": "pmap"}, {"microbatches": 2}])
def test_a_fixed_size_has_one_spec_which_is_that_of_its_batches(layout):
    pipeline = bucketed(augment=(), resize=ops.FixedShapeResizer(16, 8))
    assert pipeline.shapes == ((16, 8),)
    (spec,) = pipeline.specs(over(2), **layout)
    with pipeline.iterate(over(2), **layout) as found:
        batch, state = next(found), found.get_state()
    assert jax.tree.structure(spec) == jax.tree.structure(batch)
    for own, array in zip(jax.tree.leaves(spec), jax.tree.leaves(batch), strict=True):
        assert (own.shape, own.dtype) == (array.shape, array.dtype)
        assert own.sharding.is_equivalent_to(array.sharding, array.ndim)
    assert "window" not in state


def test_it_plans_under_the_trainers_mesh_and_after_pickling(pipeline):
    with jax.set_mesh(jax.make_mesh((8,), ("data",))), jax.transfer_guard("disallow"):
        again = pickle.loads(pickle.dumps(pipeline))
        assert [spec.image.shape[1:3] for spec in again.specs()] == list(pipeline.shapes)
    assert summary(raws(again, 2)) == summary(raws(pipeline, 2))


def test_the_next_window_is_planned_ahead_on_a_thread_that_ends(monkeypatch):
    planned, plan = queue.SimpleQueue(), buckets.BucketPlanner._plan

    def spy(self, window):
        planned.put((window.start, threading.current_thread()))
        return plan(self, window)

    monkeypatch.setattr(buckets.BucketPlanner, "_plan", spy)
    with bucketed().host_batches() as found:
        next(found)
        (first, _), (second, thread) = (planned.get(timeout=60) for _ in range(2))
    assert (first, second, "plan" in thread.name, thread.is_alive()) == (0, 48, True, False)


def test_the_host_finds_the_sizes_that_any_op_gives_or_knows_that_it_cannot():
    """One pipeline for all ops, each in a branch of its own, so that it compiles once."""
    sizing = [op for name, op in OPS.items() if re.search(SIZING_OPS, name)]
    by_boxes = [op for name, op in OPS.items() if re.search("ssd|iou|crop(_pad)?_image", name)]
    resize = ops.IdentityResizer(max_size=128)
    sizes = host_of(bucketed(augment=sizing + by_boxes, resize=resize)).output_sizes
    assert set(sizes.ops_that_need_content()) == {type(op).__name__ for op in by_boxes}
    pipeline = bucketed(augment=[ops.OneOf(sizing)], resize=resize, batch_size=256, buckets=None)
    raw = raws(pipeline, 1)[0]
    on_devices = jax.jit(lambda raw: pipeline.transform(raw).true_shape)(raw)
    on_host = host_of(pipeline).output_sizes.at(raw.key, raw.original_shape, ())
    assert_same(on_host[:, 0], on_devices)


def test_a_bucket_lowers_for_a_tpu_without_collectives_or_callbacks(pipeline):
    with pipeline.iterate(over(8), transform=False) as found:
        traced = program_of(pipeline).trace(next(found))
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert "stablehlo.gather" in text
    assert not re.search("callback|all_reduce|all_gather|all_to_all|collective", text)


def test_it_plans_inside_jit_and_with_jit_off(pipeline):
    assert jax.jit(lambda: len(bucketed().shapes))() == 4
    with jax.disable_jit():
        assert summary(raws(bucketed(), 2)) == summary(raws(pipeline, 2))


def test_an_op_that_prints_is_neither_refused_nor_run_by_the_host():
    seen = []

    class Watching(ops.Op):
        def apply(self, key, scene):
            jax.debug.callback(seen.append, scene.boxes)
            return scene

    assert (len(bucketed(augment=[Watching(), ops.Maybe(Watching())]).shapes), seen) == (4, [])


def test_the_seed_does_not_change_the_shapes(monkeypatch):
    monkeypatch.setattr(buckets, "_SAMPLE_ROWS", 16)
    for source in (examples(50), jdi.mix([examples(50), varied(5)], [3, 1])):
        arguments = {"augment": (), "buckets": jdi.Buckets(8, multiple=1)}
        assert len({bucketed(source, seed=seed, **arguments).shapes for seed in range(3)}) == 1


def test_raw_specs_are_those_of_the_raw_batches():
    pipeline = bucketed(augment=[ops.Schedule(ops.MixUp(), stop_position=WINDOW_ROWS)])

    def form_of(raw):
        return jax.tree.structure(raw), *((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(raw))

    specs = set(map(form_of, pipeline.specs(over(1), transform=False)))
    assert len(specs) == 2 * len(pipeline.shapes)
    assert set(map(form_of, raws(pipeline, 12))) <= specs


def test_chosen_shapes_keep_the_resizers_multiple():
    pipeline = bucketed(resize=ops.PadToMultipleResizer(12, max_size=48))
    assert not np.mod(pipeline.shapes, 24).any()


def test_apply_picks_the_smallest_shape_that_fits():
    listed = [(16, 32), (32, 16), (24, 24)]
    pipeline = bucketed(augment=(), resize=ops.KeepAspectRatioResizer(16, 32), buckets=listed)
    assert pipeline.shapes == ((16, 32), (32, 16), (24, 24), (32, 32))
    wide, tall = (painted(0, size).image for size in [(30, 60), (60, 30)])
    found = pipeline.apply(wide)
    assert found.image.shape == (1, 16, 32, 3)
    assert_close(found.image, plain(pipeline).apply(wide).image[:, :16])
    assert pipeline.apply([wide, tall]).image.shape == (2, 32, 32, 3)
    only_wide = dataclasses.replace(pipeline, source=[painted(0, (30, 60))], buckets=[(16, 32)])
    with pytest.raises(jdi.DataError, match=r"Image 1 is resized to .* \(32, 16\)"):
        only_wide.apply([wide, tall])
    unbounded = bucketed(augment=(), resize=ops.IdentityResizer())
    assert unbounded.apply(painted(0, (70, 90)).image).true_shape.tolist() == [[70, 90]]


# Resuming.


def test_it_resumes_from_every_step(pipeline):
    expected = summary(raws(pipeline))
    for step in range(len(expected) + 1):
        assert summary(raws(pipeline, 7, state_after(pipeline, step))) == expected[step : step + 7]


def test_the_stored_states_resume_with_their_batches(pipeline):
    stored = json.loads((FIXTURES / "v2/states.json").read_text())
    state = state_after(pipeline, 3)
    assert state | {"recipe": state["recipe"].split()[0]} == stored["state"]
    found = raws(pipeline, 5, stored["state"])
    assert [raw.record_index.tolist() for raw in found] == stored["next_records"]


@pytest.mark.filterwarnings("ignore:The recipe has changed")
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"batch_size": 4}, "the batch size was 8 and is now 4"),
        ({"buckets": None}, "has no buckets"),
        ({"buckets": dataclasses.replace(BUCKETS, window=5)}, "had 6 steps and now has 5"),
        ({"buckets": dataclasses.replace(BUCKETS, shapes=2)}, "grouped otherwise"),
        ({"augment": [ops.RandomShortestSize((16, 20, 24), 48)]}, "grouped otherwise"),
        ({"num_epochs": 1}, "grouped otherwise"),
    ],
)
def test_what_regroups_a_window_is_refused_inside_it_and_fine_between_two(change, cause, pipeline):
    changed, inside = dataclasses.replace(pipeline, **change), state_after(pipeline, 7)
    with pytest.raises(jdi.StateError, match=f"1 steps into a window.*{cause}.*'position': 48"):
        raws(changed, 1, inside)
    before = rows_by_key(raws(pipeline, 6))
    whole = rows_by_key(raws(plain(changed)))
    for state in (state_after(pipeline, 6), inside | {"position": WINDOW_ROWS}):
        after = rows_by_key(raws(changed, None, state))
        real = [key for key, row in (*before.items(), *after.items()) if row.example_mask]
        assert sorted(real) == sorted(key for key, row in whole.items() if row.example_mask)


def test_windows_that_began_at_a_resume_hold_at_the_next(pipeline):
    with pytest.warns(UserWarning, match="recipe has changed"), pipeline.host_batches() as found:
        found.set_state(state_after(plain(pipeline), 2))
        first = take(found, 3)
        state, rest = found.get_state(), take(found, 3)
    assert state["window"]["start"] == 16
    assert summary(raws(pipeline, 3, state)) == summary(rest)
    assert_same_windows(first + rest, raws(plain(pipeline), 8)[2:])


def test_an_epoch_resumes_but_not_from_a_window_that_began_before_it(pipeline):
    with pipeline.epoch(1, over(1)) as found, pipeline.epoch(1, over(1)) as again:
        take(found, 2)
        again.set_state(found.get_state())
        assert_same(take(again, None), take(found, None))
        with pytest.raises(jdi.StateError, match="begins before this iterator's epoch"):
            again.set_state(state_after(pipeline, 8))


@pytest.mark.parametrize(
    "window", [None, {}, {"start": 0, "steps": 0, "batch_size": 8, "rows": ""}]
)
def test_a_malformed_window_is_a_state_error(window, pipeline):
    with pytest.raises(jdi.StateError, match=r"window is malformed|steps must be an integer"):
        raws(pipeline, 1, state_after(pipeline, 1) | {"window": window})


# Bad input.


def test_a_listed_shape_that_is_too_small_names_the_record():
    source = [painted(0, (16, 16))] * 9000 + [painted(0, (16, 40))] + [painted(0, (16, 16))] * 9000
    pipeline = bucketed(source, augment=(), buckets=[(16, 16), (32, 32)])
    with pytest.raises(jdi.ConfigError, match=r"record 9000 .* \(16, 40\).* \(48, 48\) holds any"):
        pipeline.iterate()


def test_a_draw_that_no_listed_shape_holds_is_shrunk_and_counted(monkeypatch, caplog):
    monkeypatch.setattr(buckets, "_SAMPLE_ROWS", 1)  # So that the first check misses it.
    monkeypatch.setattr(buckets, "_DRAWS_OF_EXTREMES", 0)
    rare = ops.Maybe(ops.ResizeImage(40, 20), probability=0.1)
    pipeline = bucketed([painted(0, (16, 16))] * 8, augment=[rare], buckets=[(20, 20)])
    with pipeline.iterate(over(1)) as found:
        sizes = np.concatenate([batch.true_shape for batch in take(found, 4)]).tolist()
        assert (
            found.counts["shrunk_to_bucket"] == sizes.count([20, 10]) == 32 - sizes.count([16, 16])
        )
    assert "no shape of `buckets=` holds" in caplog.text


def test_an_op_whose_size_follows_the_boxes_is_refused_by_name():
    pipeline = bucketed(augment=[ops.RandomHorizontalFlip(), ops.Maybe(ops.RandomIoUCrop())])
    with pytest.raises(jdi.ConfigError, match="with RandomIoUCrop the size depends on the boxes"):
        pipeline.iterate()
    resized = dataclasses.replace(pipeline, augment=[*pipeline.augment, ops.ResizeImage(16, 24)])
    assert resized.shapes == ((16, 24), (48, 48))


def test_a_stated_size_that_its_image_contradicts_is_counted_and_not_cropped():
    source = Named([painted(0, (32, 96))] * 200)
    source[1] = other = varied(2)[1]
    source.image_sizes = [(32, 96)] * 200
    arguments = {"resize": ops.KeepAspectRatioResizer(16, 48), "canvas": (96, 96), "masks": True}
    pipeline = bucketed(source, augment=(), shuffle=False, **arguments)
    with pipeline.iterate(over(1)) as found:
        (row,) = [row for row in rows_by_key(take(found, 6)).values() if row.record_index == 1]
        assert found.counts["wrong_sizes"] == 1
    assert (row.image.shape[:2], row.true_shape.tolist()) == ((16, 48), [16, 8])
    np.testing.assert_allclose(row.boxes[:3], other.boxes * [16, 8, 16, 8], atol=1e-4)
    (raw,) = [raw for raw in raws(pipeline, 6) if 1 in raw.record_index]
    masks = unpacked_masks(raw, raw.record_index.tolist().index(1))
    assert_same(masks[:3, :32, :32], other.masks[:, 1::2])


def test_a_size_that_the_device_rounds_up_still_fits(pipeline):
    raw = raws(pipeline, 1)[0]
    height, width = pipeline.transform(raw).true_shape.max(0).tolist()
    tight = dataclasses.replace(raw.variant, shape=(height - 1, width - 1))
    whole, found = (
        pipeline.transform(dataclasses.replace(raw, variant=v)) for v in (raw.variant, tight)
    )
    assert (found.true_shape <= np.array([tight.shape])).all()
    assert_close(found.to_original(found.boxes), whole.to_original(whole.boxes))


def test_a_bad_record_is_skipped_or_named_in_its_turn():
    source = varied(20)
    source[3] = dataclasses.replace(source[3], image=b"text")
    with pytest.raises(jdi.DataError, match="record 3 of the source"):
        raws(bucketed(source), 6)
    skipping = bucketed(source, on_error="skip", num_epochs=1)
    assert_same_windows(raws(skipping), raws(plain(skipping)))
    assert host_of(skipping).planner.stored[3].tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (0, "shapes must be at least 1"),
        ("8", "shapes must be an integer"),
        ([], "a list of pairs"),
        ((800, 1344), "a list of pairs"),
        ([(8, 8, 3)], "a list of 2 values"),
        (65, "over the limit of 64"),
        ({"windows": 3}, "Did you mean 'window'"),
        ({"window": 10**9}, "over the limit of 4,194,304 rows"),
        (types.SimpleNamespace(), "shapes must be an integer"),
    ],
)
def test_wrong_arguments_are_named(value, message):
    with pytest.raises(jdi.ConfigError, match=message):
        bucketed(buckets=value)


# Configs and commands.


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4", jdi.Buckets(4)),
        ("true", jdi.Buckets()),
        ("false", None),
        ("[[16, 32], [32, 16]]", jdi.Buckets([(16, 32), (32, 16)])),
        ("{shapes: 4, window: 6, multiple: 8}", BUCKETS),
    ],
)
def test_yaml_spells_each_form(text, expected, tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text(f"batch_size: 8\nresize: identity_resizer\nbuckets: {text}\n")
    for split in ("train", "eval"):
        assert jdi.Pipeline.from_config(path, split, source=varied(2)).buckets == expected


def test_a_tfod_config_takes_buckets_in_python_and_on_the_command_line(tmp_path, capsys):
    path, data = tmp_path / "a.config", str(FIXTURES / "v1/data.tfrecord")
    path.write_text(
        "model { faster_rcnn { num_classes: 3 feature_extractor { type: 'faster_rcnn_resnet50' }"
        " image_resizer { keep_aspect_ratio_resizer { min_dimension: 32 max_dimension: 96 } } } }"
        "train_config { batch_size: 8 data_augmentation_options { random_horizontal_flip {} } }"
    )
    evaluation = jdi.Pipeline.from_config(path, "eval", source=varied(8), buckets=3)
    batch = evaluation.batch_at(0, over(1))
    assert batch.image.shape == batch.original_image.shape == (8, 96, 96, 3)
    assert evaluation.shapes == ((64, 32), (32, 96), (96, 96))
    assert main(["describe", str(path), "--input", data, "--buckets", "2", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["facts"]["shapes"]) == 2
