"""Mixing and rebalancing in TFOD configs and in YAML."""

import collections
from pathlib import Path

import pytest
from helpers import main, record, write_tfrecord
from mixing import loaded

import jaxdet_input as jdi
from jaxdet_input._src.config.data import each_source
from jaxdet_input._src.config.read import read_config
from jaxdet_input._src.pipeline.pipeline import ARGUMENTS

NOTHING = dict.fromkeys(
    ["object__class__text", "object__class__label"]
    + [f"object__bbox__{corner}" for corner in ("xmin", "xmax", "ymin", "ymax")]
)
TFOD = """
model { ssd {
  num_classes: 3
  image_resizer { fixed_shape_resizer { height: 16 width: 16 } }
  feature_extractor { type: "ssd_mobilenet_v2" }
} }
train_config { batch_size: 8 }
train_input_reader { READER }
eval_input_reader { READER }
"""
YAML = "batch_size: 8\nresize: {fixed_shape_resizer: {height: 16, width: 16}}\n"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """`a` has six records, the last of them empty, and `b` has two, of another class."""
    monkeypatch.chdir(tmp_path)
    a = [record(i, source_id=[b"a%d" % i], **NOTHING if i == 5 else {}) for i in range(6)]
    b = [record(i, source_id=[b"b%d" % i], object__class__text=[b"pink"] * 3) for i in range(2)]
    write_tfrecord(tmp_path / "a.record", a)
    write_tfrecord(tmp_path / "b.record", b)


def written(name, text):
    Path(name).write_text(text)
    return name


def tfod(weights, paths='"a.record", "b.record"'):
    reader = f"tf_record_input_reader {{ input_path: [{paths}] }} {weights}"
    return written("pipeline.config", TFOD.replace("READER", reader))


def ids(path, split="train", **overrides):
    pipeline = jdi.Pipeline.from_config(path, split, **overrides)
    return pipeline.source.source_ids(loaded(pipeline, 5))


def letters(path, split="train", **overrides):
    return collections.Counter(id_[0] for id_ in ids(path, split, **overrides))


def test_tfods_weights_go_with_its_input_paths():
    path = tfod("sample_from_datasets_weights: 0.25 sample_from_datasets_weights: 0.75")
    assert letters(path) == {"a": 10, "b": 30}
    assert letters(path, input=["b.record", "a.record"]) == {"b": 10, "a": 30}
    assert letters(path, input="a.record") == {"a": 40}
    assert sorted(ids(path, "eval")) == ["a0", "a1", "a2", "a3", "a4", "a5", "b0", "b1"]


def test_a_path_of_weight_0_is_not_opened():
    path = tfod("sample_from_datasets_weights: [0, 1]", '"absent.record", "b.record"')
    assert letters(path) == {"b": 40}
    assert letters(path, "eval") == {"b": 2}


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("[1, 2, 3]", "has 3 sample_from_datasets_weights, but there are 2 input paths"),
        ("[1, -2]", "line 8: sample_from_datasets_weights must be at least 0"),
        ("[0, 0]", "every weight is 0"),
    ],
)
def test_wrong_weights_are_refused(weights, message):
    with pytest.raises(jdi.ConfigError, match=message):
        jdi.Pipeline.from_config(tfod(f"sample_from_datasets_weights: {weights}"))


MIX = """
source:
  mix:
    - {path: a.record, weight: 1, label_map: [red, green, blue], drop_empty: true}
    - {path: [b.record], weight: 3, label_map: [pink, red]}
"""


def test_a_yaml_mix_has_the_classes_of_all_and_eval_takes_each_record_once():
    path = written("c.yaml", YAML + MIX)
    source = jdi.Pipeline.from_config(path).source
    assert source.label_map.names == ("red", "green", "blue", "pink")
    assert source[5].labels.tolist() == [3, 3, 3]
    assert letters(path) == {"a": 10, "b": 30}
    assert "a5" not in ids(path)
    assert sorted(ids(path, "eval")) == ["a0", "a1", "a2", "a3", "a4", "a5", "b0", "b1"]


def test_other_data_takes_the_place_of_a_whole_mix():
    assert letters(written("c.yaml", YAML + MIX), input="a.record") == {"a": 40}
    assert letters(written("c.yaml", YAML + MIX + "eval: {source: b.record}"), "eval") == {"b": 2}


def test_the_sources_of_a_mix_share_what_they_do_not_set():
    text = "source: {label_map: [pink, blue]}\ntrain: {source: {mix: [a.record, b.record]}}"
    path = written("c.yaml", YAML + text)
    assert jdi.Pipeline.from_config(path).source[0].labels.tolist() == [-1, -1, 1]
    assert jdi.Pipeline.from_config(path, label_map=["red"]).source[0].labels.tolist() == [
        0,
        -1,
        -1,
    ]
    each = [own for _, own in each_source(read_config(path, "train", ARGUMENTS), None, None)]
    assert [(own["path"], own["label_map"]) for own in each] == [
        ("a.record", ["pink", "blue"]),
        ("b.record", ["pink", "blue"]),
    ]


def test_rebalancing_is_for_training_unless_eval_asks():
    text = """
source:
  path: "*.record"
  label_map: [red, green, blue, pink]
  drop_empty: true
  repeat_rare: 1
"""
    path = written("c.yaml", YAML + text)
    # Of seven records, five have the factor sqrt(7 / 5) and two sqrt(7 / 2).
    assert jdi.Pipeline.from_config(path, batch_size=1).steps_per_epoch == 9
    assert len(ids(path, "eval")) == 8
    assert (
        len(ids(written("c.yaml", YAML + text + "eval: {source: {drop_empty: true}}"), "eval")) == 7
    )


def test_index_takes_every_source_of_a_mix(capsys):
    assert main(["index", written("c.yaml", YAML + MIX)]) == 0
    first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("6 records in 1 files: 1 indexed now")
    assert second.startswith("2 records in 1 files: 1 indexed now")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{mix: a.record}", "line 3: mix takes the place of path, and lists sources"),
        ("{path: a.record, mix: [b.record]}", "line 3: mix takes the place of path"),
        ("{mix: [{path: a.record, weight: 1}, b.record]}", "every source of the mix a weight"),
        ("{mix: [a.record, {weight: 1}]}", "source 1 of the mix has no path"),
        ("{mix: [{path: a.record, wieght: 1}]}", "line 3: .*Did you mean 'weight'"),
        ("{mix: [{path: a.record, weight: 30%}]}", "line 3: weight must be a number"),
        ("{path: a.record, weight: 1}", "Unknown source key 'weight'"),
        ("{path: a.record, repeat_rare: true}", "line 3: repeat_rare must be a number"),
    ],
)
def test_mistakes_in_yaml_are_named(source, message):
    with pytest.raises(jdi.ConfigError, match=message):
        jdi.Pipeline.from_config(written("c.yaml", f"{YAML}source: {source}"))
