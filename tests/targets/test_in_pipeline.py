"""`Pipeline(targets=...)` with the pipeline's other options."""

import dataclasses
import json
import pickle
import re

import jax
import numpy as np
import pytest
from helpers import (
    assert_close,
    assert_same,
    examples,
    main,
    over,
    painted,
    record,
    small_pipeline,
    take,
    write_tfrecord,
)
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from tfod import targets_cases

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input.targets import Anchors, CenterHeatmaps, GridAnchors, MatchAnchors, SSDAnchors

pytestmark = pytest.mark.xdist_group("targets")
MATCH = MatchAnchors(Anchors((2, 3), scale=2, scales_per_octave=1))


def everything(batch):
    return {"anchors": MATCH(batch), "centres": CenterHeatmaps()(batch), "n": batch.valid.sum(-1)}


@pytest.fixture(scope="module")
def pipeline():
    return small_pipeline(targets=everything, num_classes=3, augment=[ops.RandomHorizontalFlip()])


def test_the_device_program_gives_what_a_trainers_step_would(pipeline):
    batch = pipeline.batch_at(0, over(2))
    assert batch.targets["anchors"].labels.shape == (8, 60)
    assert batch.targets["centres"].heatmaps.sharding.is_equivalent_to(batch.image.sharding, 4)
    step = jax.jit(everything).lower(batch).compile()
    assert not re.search("all-reduce|all-gather|all-to-all|collective-permute", step.as_text())
    assert_close(batch.targets, step(batch))
    plain = dataclasses.replace(pipeline, targets=None).batch_at(0, over(2))
    assert_close(dataclasses.replace(batch, targets=None), plain)


def test_the_functions_run_under_shard_map_and_on_explicit_axes(pipeline):
    batch = pipeline.batch_at(0, over(2))
    mapped = jax.shard_map(everything, mesh=over(8).mesh, in_specs=P("data"), out_specs=P("data"))
    assert_close(jax.jit(mapped)(jax.device_put(batch, over(8))), batch.targets)
    with jax.set_mesh(mesh := jax.make_mesh((2,), ("data",), (AxisType.Explicit,))):
        explicit = jax.device_put(batch, NamedSharding(mesh, P("data")))
        assert_close(jax.jit(everything)(explicit), batch.targets)
        boxes = jax.jit(MATCH.decode)(explicit.targets["anchors"].offsets, explicit)
    assert boxes.shape == (8, 60, 4)


def test_a_step_on_explicit_axes_needs_no_set_mesh(pipeline):
    batch = pipeline.batch_at(0, over(2))
    mesh = jax.make_mesh((2,), ("data",), (AxisType.Explicit,))
    explicit = jax.device_put(batch, NamedSharding(mesh, P("data")))
    assert_close(jax.jit(everything)(explicit), batch.targets)
    assert_close(MATCH(explicit), batch.targets["anchors"])


def test_pmap_and_microbatches_have_the_same_targets(pipeline):
    with pipeline.iterate(over(2), layout="pmap", microbatches=2) as batches:
        (batch,) = take(batches, 1)
    whole = jax.device_get(pipeline.batch_at(0, over(2)))
    rows = [whole.record_index.tolist().index(each) for each in batch.record_index.ravel()]
    expected = jax.tree.map(lambda x: x[rows].reshape(2, 2, 2, *x.shape[1:]), whole.targets)
    assert_close(batch.targets, expected)
    assert_close(jax.jit(everything)(batch), expected)


def test_the_program_for_an_accelerator_gives_the_same_and_lowers_for_one(pipeline):
    with pipeline.iterate(over(2), transform=False) as batches:
        raw = next(batches)
    within = jax.jit(pipeline.transform)  # Maps over the rows, as an accelerator does.
    assert_close(within(raw).targets, pipeline.transform(raw).targets)
    for platform in ("tpu", "cuda"):
        assert "while" in within.trace(raw).lower(lowering_platforms=(platform,)).as_text()


def test_each_bucket_and_each_view_has_its_own():
    source = [painted(index, (20, 60) if index % 2 else (60, 20)) for index in range(8)]
    pipeline = small_pipeline(
        source,
        **{"batch_size": 2, "resize": ops.KeepAspectRatioResizer(48, 48), "targets": MATCH},
        buckets=[(16, 48), (48, 16), (48, 48)],
        views={"mirrored": [ops.RandomHorizontalFlip(probability=1)]},
    )
    specs = pipeline.specs(over(1))
    assert [spec.targets.labels.shape[1] for spec in specs] == [180, 180, 540]
    by_shape = {batch.image.shape: batch for batch in take(pipeline.iterate(over(1)), 4)}
    assert len(by_shape) == 2
    for batch in by_shape.values():
        for view in (batch, batch.views["mirrored"]):
            assert_close(view.targets, jax.jit(MATCH)(view))
        assert (view.targets.labels != batch.targets.labels).any()


def test_a_run_resumes_with_workers_and_warns_of_other_targets():
    pipeline = small_pipeline(targets=MATCH)
    with pipeline.iterate(over(1)) as batches:
        next(batches)
        state, expected = batches.get_state(), take(batches, 1)
    copy = pickle.loads(pickle.dumps(dataclasses.replace(pipeline, num_workers=1)))
    with copy.iterate(over(1)) as batches:
        batches.set_state(state)
        assert_same(take(batches, 1), expected)
    other = small_pipeline(targets=dataclasses.replace(MATCH, positive_iou=0.6))
    with other.iterate(over(1)) as batches, pytest.warns(UserWarning, match="settings differ"):
        batches.set_state(state)


def test_a_resume_warns_of_other_targets_within_your_own_function():
    def with_threshold(iou):
        match = dataclasses.replace(MATCH, positive_iou=iou)
        return small_pipeline(targets=lambda batch: {"anchors": match(batch)}).host_batches()

    with with_threshold(0.5) as first, with_threshold(0.5) as same, with_threshold(0.6) as other:
        assert same.get_state() == first.get_state()
        with pytest.warns(UserWarning, match="the numbers that targets uses differ"):
            other.set_state(first.get_state())


def test_levels_may_be_a_range():
    assert Anchors(levels=range(3, 8)) == Anchors()


def test_a_function_that_is_none_or_drops_the_batch_axis_is_refused():
    for wrong in (True, Anchors(), CenterHeatmaps):
        with pytest.raises(jdi.ConfigError, match="targets must be a function of a batch"):
            small_pipeline(targets=wrong)
    with pytest.raises(jdi.ConfigError, match=r"targets\['total'\] has the shape \[\]"):
        small_pipeline(targets=lambda batch: {"total": batch.valid.sum()}).batch_at(0)


def test_describe_shows_the_function_and_its_shapes(pipeline):
    stage = small_pipeline(targets=MATCH).describe().stages[-1]
    assert (stage.name, stage.runs_on) == ("match_anchors", "devices")
    assert stage.shapes["targets.offsets"] == "float32[8,60,4]"
    own = pipeline.describe()
    assert own.stages[-1].shapes["targets.centres.heatmaps"] == "float32[8,4,4,3]"
    assert "everything" in str(own) and json.dumps(own.to_dict())


@pytest.mark.parametrize("function", [MATCH, CenterHeatmaps(), everything])
def test_preview_has_a_tile_for_our_own_functions(function):
    pipeline = small_pipeline(targets=function, num_classes=3)
    picture = np.asarray(jdi.preview(pipeline, rows=1, stored=False, size=64), int)
    assert picture.shape[1] == (80 if function is everything else 152)
    if function is not everything:
        assert np.abs(picture[8:72, 8:72] - picture[8:72, 80:144]).max() > 100


def test_the_command_line_adds_a_configs_targets(tmp_path, capsys):
    (config := tmp_path / "pipeline.config").write_text(targets_cases.CASES["ssd"][0])
    records = write_tfrecord(tmp_path / "train.record", map(record, range(2)))
    assert main(["describe", str(config), "--input", str(records), "--targets"]) == 0
    assert "ssd_anchors" in capsys.readouterr().out


def from_yaml(folder, text, **overrides):
    (path := folder / "input.yaml").write_text(
        f"batch_size: 8\nnum_classes: 3\nresize: {{fixed_shape_resizer: {{}}}}\ntargets: {text}"
    )
    return jdi.Pipeline.from_config(path, source=examples(1), **overrides)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", None),
        ("false", None),
        ("center_heatmaps", CenterHeatmaps()),
        ("{center_heatmaps: {stride: 8}}", CenterHeatmaps(8)),
        ("match_anchors", MatchAnchors(Anchors())),
        ("{match_anchors: {anchors: {levels: [3]}}}", MatchAnchors(Anchors((3,)))),
        ("{match_anchors: {anchors: ssd_anchors}}", MatchAnchors(SSDAnchors())),
        (
            "{match_anchors: {anchors: {grid_anchors: {stride: 8}}, coder: {scales: [1,1,1,1]}}}",
            MatchAnchors(GridAnchors(stride=8), coder=jdi.targets.BoxCoder((1, 1, 1, 1))),
        ),
    ],
)
def test_yaml_names_the_targets(text, expected, tmp_path):
    assert from_yaml(tmp_path, text).targets == expected
    assert from_yaml(tmp_path, text, targets=False).targets is None
    if expected:
        assert from_yaml(tmp_path, text, targets=True).targets == expected
        stage = from_yaml(tmp_path, text).describe().to_dict()["stages"][-1]
        described = json.dumps({stage["name"]: stage["arguments"]})
        assert from_yaml(tmp_path, described).targets == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no `targets` for the train split"),
        ("true", "line 4: targets must be one of match_anchors, center_heatmaps"),
        ("centre_heatmaps", "Did you mean 'center_heatmaps'"),
        ("{match_anchors: {anchors: {level: 3}}}", "Did you mean 'levels'"),
        ("{match_anchors: {anchors: sd_anchors}}", "Did you mean 'ssd_anchors'"),
        ("{center_heatmaps: 4}", "takes named arguments"),
    ],
)
def test_a_mistake_in_yaml_is_named(text, message, tmp_path):
    with pytest.raises(jdi.ConfigError, match=message):
        from_yaml(tmp_path, text, targets=True)
