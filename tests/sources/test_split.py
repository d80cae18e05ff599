"""`jdi.split`, in Python and in YAML."""

import pickle

import pytest
from helpers import NAMES, examples, record, small_pipeline, write_tfrecord
from streaming import raws, records_of, state_after

import jaxdet_input as jdi

TENTH = {"train": 0.9, "val": 0.1}


def named(count, prefix=""):
    return [jdi.Example(b"", source_id=f"{prefix}{index}") for index in range(count)]


def ids(source):
    return source.source_ids(range(len(source)))


@pytest.mark.parametrize(
    ("count", "shares", "sizes"),
    [
        (100, TENTH, [90, 10]),
        (2, TENTH, [1, 1]),
        (10, {"train": 0.7, "val": 0.2, "test": 0.1}, [7, 2, 1]),
        (7, dict.fromkeys("abc", 1 / 3), [2, 3, 2]),
        (3, {"all": 1}, [3]),
    ],
)
def test_the_parts_are_disjoint_and_cover_the_source(count, shares, sizes):
    parts = jdi.split(named(count), shares)
    assert list(parts) == list(shares)
    assert [len(part) for part in parts.values()] == sizes
    assert sorted(int(id_) for part in parts.values() for id_ in ids(part)) == list(range(count))


def test_only_the_seed_picks_the_records():
    val = ids(jdi.split(named(40), TENTH)["val"])
    assert val == ["7", "12", "13", "30"]  # Saved states depend on it.
    assert ids(jdi.split(named(40), dict(reversed(TENTH.items())))["val"]) == val
    assert ids(jdi.split(named(40), TENTH, seed=1)["val"]) != val


def test_records_added_at_the_end_move_few_of_the_others():
    before, after = (set(ids(jdi.split(named(n), TENTH)["val"])) for n in (1000, 1100))
    assert len(before & after) >= 90


def test_a_mix_is_divided_source_by_source_and_keeps_its_weights():
    sources = [jdi.mix([examples(count)], label_map=NAMES) for count in (40, 10)]
    parts = jdi.split(jdi.mix(sources, [1, 3]), TENTH)
    assert parts["val"].origins(range(5)).tolist() == [0, 0, 0, 0, 1]
    assert ids(parts["val"])[:4] == ids(jdi.split(sources[0], TENTH)["val"])
    train = pickle.loads(pickle.dumps(parts["train"]))
    assert train.label_map == sources[0].label_map
    assert train.origins(records_of(small_pipeline(train), 2)).tolist().count(1) == 12


def test_a_source_of_a_mix_that_is_too_small_for_a_part_is_left_out_of_it():
    parts = jdi.split(jdi.mix([named(1, "a"), named(10, "b")], [1, 1]), TENTH)
    assert ids(parts["train"])[0] == "a0"
    assert parts["val"].origins([0]).tolist() == [1]


def test_a_state_knows_its_part_and_describe_shows_it():
    first, second = (jdi.split(examples(20), TENTH, seed=seed)["train"] for seed in (0, 1))
    with pytest.raises(jdi.StateError, match="fingerprint of the data"):
        raws(small_pipeline(second), 1, state_after(small_pipeline(first), 1))
    assert "split(part='train', share=0.9, seed=0)" in str(small_pipeline(first).describe())


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ({"train": 0.8, "val": 0.1}, "add up to 0.9"),
        ({"train": 90, "val": 10}, "share of 'train' must be above 0 and at most 1"),
        ({"train": 1, "val": 0}, "share of 'val'"),
        ({"train": "90%"}, "must be a number"),
        ([0.9, 0.1], "names and shares"),
        ({}, "add up to 0"),
    ],
)
def test_wrong_shares_are_named(shares, message):
    with pytest.raises(jdi.ConfigError, match=message):
        jdi.split(named(10), shares)


def test_too_few_records():
    with pytest.raises(jdi.DataError, match="2 parts of 1 records"):
        jdi.split(named(1), TENTH)


@pytest.fixture
def from_yaml(tmp_path):
    for name, start in (("all", 0), ("more", 20)):
        write_tfrecord(tmp_path / f"{name}.record", map(record, range(start, start + 20)))

    def read(text, split, **arguments):
        (path := tmp_path / "a.yaml").write_text(
            f"batch_size: 8\nresize: fixed_shape_resizer\n{text}"
        )
        return ids(jdi.Pipeline.from_config(path, split, **arguments).source)

    return read


def test_a_config_trains_on_one_part_and_evaluates_on_the_other(from_yaml, tmp_path):
    parts = jdi.split(jdi.open_source(tmp_path / "all.record"), TENTH, seed=3)
    text = "source: {path: all.record, split: {train: 0.9, val: 0.1}, split_seed: 3}"
    assert from_yaml(text, "train", seed=7) == ids(parts["train"])
    assert from_yaml(text, "eval") == ids(parts["val"])
    assert from_yaml(text, "eval", input=tmp_path / "all.record") == ids(parts["val"])
    assert len(from_yaml(text + "\neval: {source: more.record}", "eval")) == 20


def test_a_config_divides_each_source_of_a_mix(from_yaml):
    text = "source: {mix: [all.record, more.record], split: {train: 0.9, validation: 0.1}}"
    train, val = (set(from_yaml(text, split)) for split in ("train", "eval"))
    assert (len(train), len(val), len(train | val)) == (36, 4, 40)


def test_a_section_names_its_part(from_yaml):
    text = "source: {path: all.record, split: {train: 0.5, dev: 0.3, held: 0.2}}\n"
    assert len(from_yaml(text + "eval: {source: {split: held}}", "eval")) == 4
    with pytest.raises(jdi.ConfigError, match="parts train, dev, held, but 'eval' is not one"):
        from_yaml(text, "eval")
    with pytest.raises(jdi.ConfigError, match=r"line 3: The shares must add up to 1"):
        from_yaml(text.replace("0.5", "0.4"), "train")


def test_both_splits_divide_the_data_that_training_would_take(from_yaml, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "all.record").rename(tmp_path / "data/train.record")
    (tmp_path / "more.record").rename(tmp_path / "data/test.record")
    text = "source: {path: data, split: {train: 0.9, val: 0.1}}"
    both = from_yaml(text, "train") + from_yaml(text, "eval")
    assert sorted(both) == sorted(f"image-{index}" for index in range(20))


SHARES = "split: {train: 0.9, val: 0.1}"


@pytest.mark.parametrize(
    "text",
    [
        f"source: all.record\ntrain: {{source: {{{SHARES}}}}}",
        f"source: all.record\neval: {{source: {{{SHARES}}}}}",
        f"source: {{path: all.record, {SHARES}}}\ntrain: {{source: {{split_seed: 3}}}}",
        f"source: {{path: all.record, {SHARES}}}\ntrain: {{source: [all.record, more.record]}}",
        f"source: {{path: all.record, {SHARES}}}\ntrain: {{source: {{mix: [all.record]}}}}",
    ],
)
@pytest.mark.parametrize("split", ["train", "eval"])
def test_a_config_whose_splits_would_overlap_is_refused(text, split, from_yaml):
    with pytest.raises(jdi.ConfigError, match=r"both read \S+all.record, but do not divide it"):
        from_yaml(text, split)


def test_shares_that_would_have_no_effect_are_refused(from_yaml, tmp_path):
    with pytest.raises(jdi.ConfigError, match="a split_seed, but no shares"):
        from_yaml("source: {path: all.record, split_seed: 1}", "train")
    text = f"source: {{mix: [{{path: all.record, {SHARES}}}, more.record]}}\n"
    text += f"eval: {{source: {{path: all.record, {SHARES}}}}}"
    assert len({*from_yaml(text, "train")} - {*from_yaml(text, "eval")}) == 38
    with pytest.raises(jdi.ConfigError, match="which the input replaces"):
        from_yaml(text, "train", input=tmp_path / "all.record")


@pytest.mark.parametrize(
    "text",
    [
        f"source: {{{SHARES}, mix: [{{path: ., split: more}}]}}",
        "source: {path: ., split: more}"
        + "".join(f"\n{name}: {{source: {{{SHARES}}}}}" for name in ("train", "eval")),
    ],
)
def test_a_split_of_the_dataset_is_what_the_shares_divide(text, from_yaml):
    both = from_yaml(text, "train") + from_yaml(text, "eval")
    assert sorted(both) == [f"image-{index}" for index in range(20, 40)]
