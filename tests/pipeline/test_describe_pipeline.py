"""`Pipeline.describe`, its command, and what an iterator tells of itself."""

import itertools
import json
import pickle
import sys
import types

import grain
import jax
import numpy as np
import pytest
from helpers import AUGMENT, FIXTURES, ROOT, main, small_pipeline, take
from mixing import example, letters, long_tailed

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.host import rows
from jaxdet_input._src.pipeline import iterator


def names(stages):
    return [stage.name for stage in stages]


def test_the_stages_come_in_order_with_their_arguments_places_and_shapes():
    normalize = ops.Normalize(mean=127.5, std=64)
    found = small_pipeline(augment=AUGMENT, normalize=normalize, seed=3, num_epochs=3).describe()
    assert (found.shuffled, found.repeated, found.batch_size) == (True, True, 8)
    on_host = ["source", "shuffle", "repeat", "decode", "batch", "transfer"]
    on_devices = ["random_horizontal_flip", "ssd_random_crop", "fixed_shape_resizer", "normalize"]
    assert names(found.stages) == [*on_host, *on_devices, "targets"]
    assert [stage.runs_on for stage in found.stages] == ["host"] * 6 + ["devices"] * 5
    assert [stage.size for stage in found.stages] == [20, 20, 60, 60] + [8] * 7
    stages = dict(zip(names(found.stages), found.stages, strict=True))
    assert stages["shuffle"].arguments == {"seed": 3}
    assert stages["random_horizontal_flip"].arguments["probability"] == 0.5
    assert stages["normalize"].arguments["std"] == [64]
    assert stages["decode"].shapes == {"image": "uint8[64,64,3]", "boxes": "float32[256,4]"}
    assert stages["ssd_random_crop"].shapes["image"] == "float32[8,?,?,3]"
    assert stages["targets"].shapes["image"] == "float32[8,16,16,3]"
    assert "fixed_shape_resizer(height=16, width=16" in str(found)


def test_the_facts_and_shapes_are_those_of_real_batches():
    source = [example(masks=np.ones((1, 4, 4)), image_extras={"camera": 1})] * 20
    extras = {"camera": jax.ShapeDtypeStruct((), np.int32)}
    pipeline = small_pipeline(source, masks=True, extras=extras, dtype="bfloat16")
    found = jdi.describe(pipeline)
    with pipeline.host_batches() as batches:
        raw = next(batches)
    assert found.facts == {
        "records": 20,
        "classes": None,
        "examples_per_epoch": 20,
        "steps_per_epoch": 3,
        "canvas": list(raw.image.shape[1:3]),
        "bytes_sent_per_step": sum(leaf.nbytes for leaf in jax.tree.leaves(raw)),
        "picture_share": 1,
    }
    shapes = found.stages[-1].shapes
    assert (shapes["image"], shapes["masks"]) == ("bfloat16[8,16,16,3]", "bool[8,4,16,16]")
    assert shapes["extras.camera"] == "int32[8]"
    assert "keypoints" not in shapes
    assert found.stages[-1].size == sys.maxsize


def test_partners_count_in_the_bytes_and_ops_within_ops_are_shown():
    mosaic = ops.Mosaic(size=16, partner_ops=[ops.RandomHorizontalFlip(probability=0.1)])
    early = ops.Schedule([mosaic, ops.Maybe([ops.MixUp()], probability=0.3)], stop_epoch=2)
    pipeline = small_pipeline(augment=[early], max_input_boxes=8)
    found = pipeline.describe()
    with pipeline.host_batches() as batches:
        sent = [sum(leaf.nbytes for leaf in jax.tree.leaves(raw)) for raw in take(batches, 64)]
    assert found.facts["bytes_sent_per_step"] == sent[0] == 5 * sent[-1] > 5 * 8 * 64 * 64 * 3
    stages = {stage["name"]: stage for stage in json.loads(json.dumps(found.to_dict()))["stages"]}
    assert stages["decode"]["arguments"]["partners"] == 4
    assert stages["schedule"]["shapes"]["boxes"] == "float32[8,40,4]"
    first, second = stages["schedule"]["arguments"]["ops"]
    assert first["mosaic"]["partner_ops"][0]["random_horizontal_flip"]["probability"] == 0.1
    assert list(second["maybe"]["ops"][0]) == ["mix_up"]


def test_it_reads_only_what_it_must_and_neither_decodes_nor_compiles(monkeypatch):
    events = []

    def listen(event, *_, **__):
        events.append(event)

    monkeypatch.delattr(rows, "decode_into")
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        source = letters("a", 1000)
        small_pipeline(source, augment=AUGMENT, canvas=(32, 64), max_input_boxes=9).describe()
        assert source.reads == 0
        small_pipeline(source, on_error="skip").describe()
        assert source.reads == 64
        assert not [event for event in events if "backend_compile" in event]
        jax.jit(lambda: 1)()
        assert [event for event in events if "backend_compile" in event]
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_a_mix_shows_each_of_its_sources():
    tail = jdi.repeat_rare(jdi.drop_empty(long_tailed()), 0.3)
    source = jdi.select(jdi.mix([tail, letters("a", 5)], [3, 1]), lambda e: e.source_id != "a0")
    found = small_pipeline(source).describe()
    mixed, selected = found.stages[:2]
    assert (mixed.name, mixed.arguments, mixed.size) == ("mix", {"weights": [3, 1]}, 100)
    assert list(map(names, mixed.inputs)) == [["source", "drop_empty", "repeat_rare"], ["source"]]
    assert [stage.size for stage in mixed.inputs[0]] == [100, 95, 95]
    assert (selected.name, selected.size) == ("select", 99)
    assert found.facts["shares"] == [0.75, 0.25]
    assert found.facts["examples_per_epoch"] == 107 + 4
    assert found.facts["passes_per_epoch"] == pytest.approx([111 * 0.75 / 107, 111 / 16], 1e-3)


@pytest.mark.parametrize(
    ("arguments", "shuffled", "repeated"),
    [
        ({"shuffle": False, "num_epochs": 1}, False, False),
        ({"sampler": grain.samplers.SequentialSampler(20)}, False, False),
        ({"sampler": grain.samplers.IndexSampler(20, shuffle=True, seed=0)}, True, True),
        ({"sampler": [grain.RecordMetadata(0, 3)]}, None, False),
    ],
)
def test_it_tells_whether_the_order_shuffles_and_repeats(arguments, shuffled, repeated):
    found = small_pipeline(**arguments).describe()
    assert (found.shuffled, found.repeated, found.warnings) == (shuffled, repeated, ())


def test_likely_mistakes_are_warned_of():
    arguments = {"shuffle": False, "num_epochs": 1, "batch_size": 32, "remainder": "drop"}
    unshuffled, no_batch = small_pipeline(augment=AUGMENT[:1], **arguments).describe().warnings
    assert "not shuffled" in unshuffled
    assert "no batch" in no_batch


def test_a_config_tells_its_ignored_fields(tmp_path, capsys):
    text = (ROOT / "configs/faster_rcnn_1024.config").read_text()
    for block, fields in {
        "faster_rcnn {": "first_stage_max_proposals: 300",
        "train_config {": "optimizer { adam_optimizer {} }",
        "train_input_reader {": "shuffle_buffer_size: 9 num_epochs: 2",
        "eval_input_reader {": "num_epochs: 2 sample_from_datasets_weights: 1",
    }.items():
        assert block in text
        text = text.replace(block, f"{block} {fields}\n")
    path = tmp_path / "pipeline.config"
    path.write_text(text)
    (tmp_path / "map.pbtxt").write_text("item { id: 1 name: 'red' }")
    command = ["describe", str(path), "--input", str(FIXTURES / "v1/data.tfrecord")]
    command += ["--label-map", str(tmp_path / "map.pbtxt"), "--batch-size", "8"]

    assert main([*command, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)["facts"]
    assert facts["overrides"] == ["input", "label_map", "batch_size"]
    assert facts["ignored_fields"] == [
        "train_input_reader.shuffle_buffer_size",
        "train_config.optimizer",
        "model.faster_rcnn.first_stage_max_proposals",
    ]
    assert main([*command, "--split", "eval"]) == 0
    printed = capsys.readouterr().out
    assert "ignored fields: eval_input_reader.num_epochs, " in printed
    assert "eval_input_reader.sample_from_datasets_weights" in printed
    assert "repeated: no" in printed


def test_yaml_tells_what_eval_does_not_inherit(tmp_path):
    (tmp_path / "c.yaml").write_text(f"""
batch_size: 8
resize: {{fixed_shape_resizer: {{height: 16, width: 16}}}}
augment: [random_horizontal_flip]
source:
  mix: [{{path: {FIXTURES}/v1/data.tfrecord, weight: 2, drop_empty: true}}]
""")
    pipeline = pickle.loads(pickle.dumps(jdi.Pipeline.from_config(tmp_path / "c.yaml", "eval")))
    ignored = pipeline.describe().facts["ignored_fields"]
    assert ignored == ["augment", "source.weight", "source.drop_empty"]


def test_the_iterator_tells_its_position_and_epoch():
    with small_pipeline(num_epochs=3).host_batches() as batches:
        seen = [
            (batches.position, batches.epoch),
            *((batches.position, batches.epoch) for _ in batches),
        ]
        assert seen == [
            (0, 0),
            (8, 0),
            (16, 0),
            (24, 1),
            (32, 1),
            (40, 2),
            (48, 2),
            (56, 2),
            (60, 3),
        ]
        batches.set_state(batches.get_state() | {"position": 21})
        assert (batches.position, batches.epoch) == (21, 1)
    assert small_pipeline().epoch(7).epoch == 7


def test_the_iterator_sums_its_waits_and_not_the_trainers_time(monkeypatch):
    clock = itertools.count(step=0.25)
    monkeypatch.setattr(iterator, "time", types.SimpleNamespace(perf_counter=clock.__next__))
    with small_pipeline().host_batches() as batches:
        assert batches.seconds_waited == 0
        for _ in itertools.islice(batches, 3):
            next(clock)  # A step of the trainer.
        assert batches.seconds_waited == 0.75
