"""Grain's `MapDataset`s as sources."""

import dataclasses
import json

import grain
import numpy as np
import pytest
from bucketing import bucketed, varied
from helpers import FIXTURES, NAMES, assert_same, examples, record, small_pipeline, write_tfrecord
from streaming import raws, records_of, state_after

import jaxdet_input as jdi
from jaxdet_input import ops

wrap = grain.MapDataset.source


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = write_tfrecord(tmp_path_factory.mktemp("data") / "a.record", map(record, range(20)))
    return jdi.open_source(path, label_map=NAMES)


def number(example):
    return int(example.source_id.removeprefix("image-"))


def is_even(example):
    return number(example) % 2 == 0


def same(example):
    return example


def noisy(example, rng):
    return dataclasses.replace(example, image=rng.integers(256, size=(8, 8), dtype=np.uint8))


@pytest.mark.parametrize(
    "build",
    [
        lambda ds: ds.map(same),
        lambda ds: ds[3:17:2][::-1],
        lambda ds: ds.slice([5, 1, 1]),
        lambda ds: ds.seed(1).shuffle().repeat(2)[15:30],
        lambda ds: ds.shuffle(1).repeat(2, reseed_each_epoch=False).filter(is_even)[5:],
        lambda ds: wrap(ds.filter(is_even)).map_with_index(lambda _, example: example),
        lambda ds: grain.MapDataset.concatenate([ds[15:], ds[:8].filter(is_even)]),
        lambda ds: grain.MapDataset.mix([ds[:5], ds[10:]], [1, 2]),
        lambda ds: grain.experimental.WindowShuffleMapDataset(ds, window_size=5, seed=0),
        lambda ds: ds.random_map(noisy, seed=1).repeat(2)[10:30],
    ],
)
def test_a_dataset_has_grains_elements_with_the_sources_names(build, source):
    dataset = build(wrap(source))
    expected, found = list(dataset), small_pipeline(dataset).source
    assert found.label_map == source.label_map
    assert found.source_ids(range(len(found))) == [each.source_id for each in expected]
    for index, example in enumerate(expected):
        assert_same(found[index].image, example.image)
        assert found.locate(index) == source.locate(number(example))


def test_a_wrapper_that_changes_nothing_gives_the_sources_batches(source):
    plain = small_pipeline(source, one_hot=True, masks=True, num_readers=2)
    wrapped = dataclasses.replace(plain, source=wrap(source).map(same))
    assert_same(raws(wrapped, 4), raws(plain, 4))
    assert [stage.name for stage in wrapped.describe().stages[:3]] == ["source", "map", "shuffle"]


def test_a_filter_is_asked_once_about_each_record(source):
    asked = []
    dataset = wrap(source).filter(lambda each: asked.append(number(each)) or is_even(each))
    pipeline = small_pipeline(dataset, batch_size=5)
    ids = pipeline.source.source_ids(records_of(pipeline, 4))
    assert sorted(ids[:10]) == sorted(ids[10:]) == sorted(f"image-{n}" for n in range(0, 20, 2))
    assert len(small_pipeline(dataset).source) == len(jdi.drop_empty(dataset)) == 10
    assert asked == list(range(20))
    assert pipeline.describe().facts["records"] == 10


def test_a_function_after_a_filter_never_sees_what_it_dropped():
    def only_even(example):
        assert is_even(example)
        return example

    dataset = wrap(examples(20)).filter(is_even).map(only_even)
    assert len(raws(bucketed(source=jdi.repeat_rare(dataset, 1)), 1)) == 1


def test_a_state_knows_which_records_were_kept():
    alike = [dataclasses.replace(examples(1)[0], source_id=f"image-{n}") for n in range(20)]
    state = state_after(small_pipeline(wrap(alike).filter(is_even)), 1)
    assert raws(small_pipeline(wrap(alike).filter(is_even)), 1, state)
    with pytest.raises(jdi.StateError, match="fingerprint of the data"):
        raws(small_pipeline(wrap(alike).filter(lambda each: not is_even(each))), 1, state)


@pytest.mark.parametrize("names", [None, NAMES])
def test_a_released_state_of_a_wrapped_source_resumes(names):
    stored = json.loads((FIXTURES / "v1/wrapped_state.json").read_text())
    source = jdi.open_source(FIXTURES / "v1/data.tfrecord", label_map=names)
    pipeline = small_pipeline(wrap(source).map(same).filter(same)[1:], batch_size=2)
    found = [raw.record_index.tolist() for raw in raws(pipeline, 3, stored["state"])]
    assert found == stored["next_records"]


def test_errors_name_the_record(source):
    def broken(error):
        def step(example):
            if number(example) == 7:
                raise error
            return example

        return step

    where = r"a\.record, record 7 "
    with pytest.raises(KeyError, match=f"Raised while filtering .*{where}"):
        small_pipeline(wrap(source)[5:].filter(broken(KeyError())))
    with pytest.raises(KeyError, match=f"Raised by .*{where}"):
        small_pipeline(wrap(source)[5:].map(broken(KeyError())))
    bad = wrap(source)[5:].map(broken(jdi.DataError("worn"))).filter(lambda each: number(each) > 9)
    with pytest.raises(jdi.DataError, match=rf"^\S+{where}\(byte offset \d+\): worn"):
        raws(small_pipeline(bad))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda ds: ds.filter(lambda _: False), jdi.DataError, "leaves none of 20"),
        (lambda ds: ds.repeat(), jdi.DataError, "Leave out repeat"),
        (lambda ds: ds.map(vars), jdi.ConfigError, "returned a dict. Map it"),
        (lambda ds: ds.map(lambda _: None), jdi.ConfigError, "use Grain's filter"),
        (lambda ds: ds.random_map(noisy, seed=0).filter(same), jdi.ConfigError, "host_ops"),
    ],
)
def test_what_cannot_be_a_source_is_named(build, error, message, source):
    with pytest.raises(error, match=message):
        raws(small_pipeline(build(wrap(source))), 1)


def relabelled(change):
    return lambda example: dataclasses.replace(example, labels=change(example.labels))


def with_objects(rows):
    def change(example):
        return dataclasses.replace(example, boxes=example.boxes[rows], labels=example.labels[rows])

    return change


@pytest.mark.parametrize(
    ("function", "holds"),
    [
        (with_objects([0]), True),
        (with_objects([2, 0, 1, 1]), True),
        (lambda each: dataclasses.replace(each, boxes=each.boxes / 2), True),
        (relabelled(lambda labels: labels * 0), False),
        (relabelled(lambda labels: labels + 1), False),
        (relabelled(lambda labels: 2 - labels), False),
    ],
)
@pytest.mark.parametrize("is_stream", [False, True])
def test_the_label_map_holds_unless_labels_change(function, holds, is_stream, source, caplog):
    dataset = wrap(source)
    dataset = (jdi.shuffle_buffer(dataset, 4, seed=0) if is_stream else dataset).map(function)
    assert small_pipeline(dataset).source.label_map == (source.label_map if holds else None)
    assert ("changes labels" in caplog.text) != holds
    dataset.label_map = jdi.LabelMap(tuple("abcd"))
    assert small_pipeline(dataset).source.label_map.names == tuple("abcd")


def test_ids_are_the_functions_if_it_changes_them(source):
    renamed = wrap(source).map(lambda each: dataclasses.replace(each, source_id=f"n{number(each)}"))
    assert small_pipeline(renamed).source.source_ids([3, -1]) == ["n3", ""]
    rebuilt = wrap(source).map(lambda each: jdi.Example(each.image, each.boxes, each.labels))
    assert small_pipeline(rebuilt).source.source_ids([3]) == ["image-3"]


def test_sources_with_other_classes_are_not_joined_by_grain(source, caplog):
    other = jdi.mix([source], label_map=NAMES[::-1])
    joined = grain.MapDataset.concatenate([wrap(source), wrap(other)])
    assert small_pipeline(joined).source.label_map is None
    assert "jdi.mix matches classes by name" in caplog.text


def test_elements_may_become_examples_only_in_a_map():
    stored = examples(8)
    dataset = grain.MapDataset.range(8).filter(lambda n: n != 2).map(stored.__getitem__)
    pipeline = small_pipeline(dataset, shuffle=False, num_epochs=1)
    assert pipeline.source.source_ids(records_of(pipeline))[1:3] == ["image-1", "image-3"]


def test_a_class_that_cannot_be_looked_into_still_loses_its_gaps(source):
    zipped = grain.experimental.ZipMapDataset([wrap(source)]).map(lambda pair: pair[0])
    assert len(small_pipeline(zipped.filter(is_even)).source) == 10

    class Twice(grain.experimental.FlatMapTransform):
        max_fan_out = 2

        def flat_map(self, example):
            return [example] * (number(example) % 3)

    assert (
        len(small_pipeline(grain.experimental.FlatMapMapDataset(wrap(source), Twice())).source)
        == 19
    )


def test_weights_and_repeats_hold_through_a_wrapper(source):
    rare = [dataclasses.replace(each, labels=[0, 0, number(each) == 0]) for each in examples(6)]
    mixed = jdi.mix([source, jdi.repeat_rare(rare, 1)], [1, 3], label_map=NAMES)
    expected = raws(small_pipeline(mixed), 6)
    assert_same(raws(small_pipeline(wrap(mixed).map(same)), 6), expected)
    selected = small_pipeline(jdi.select(mixed, is_even))
    filtered = small_pipeline(wrap(mixed).filter(is_even))
    assert_same(raws(filtered, 6), raws(selected, 6))
    assert filtered.source.source_ids(range(13)) == selected.source.source_ids(range(13))
    described = filtered.describe()
    assert described.facts["shares"] == [0.25, 0.75]
    assert [stage.name for stage in described.stages[:3]] == ["mix", "filter", "shuffle"]
    assert small_pipeline(wrap(mixed)[20:]).source.origins([0]).tolist() == [1]
    with pytest.warns(UserWarning, match="loses those"):
        small_pipeline(grain.MapDataset.concatenate([wrap(mixed), wrap(source)]))


def corners(batches):
    return [level for raw in batches for level in raw.image[:, 0, 0, 0].tolist()]


@pytest.mark.parametrize("loading", [{}, {"num_workers": 1}, {"num_readers": 2}])
def test_random_map_draws_as_in_grains_own_epochs(loading, source):
    dataset = wrap(source)[:8].random_map(noisy, seed=3)
    expected = [int(each.image[0, 0]) for each in dataset.repeat(3)]
    pipeline = small_pipeline(dataset, shuffle=False, **loading)
    assert corners(raws(pipeline, 3)) == expected
    assert (
        corners(raws(pipeline, 2, state_after(small_pipeline(dataset, shuffle=False), 1)))
        == expected[8:]
    )


def test_random_map_draws_anew_for_a_record_that_a_mix_repeats():
    once = wrap(examples(1)).random_map(noisy, seed=0)
    (raw,) = raws(small_pipeline(jdi.mix([once, examples(30)], [1, 1])), 1)
    assert len({image.tobytes() for image in raw.image[raw.record_index == 0]}) == 4


def test_random_map_is_reported_where_it_cannot_draw_anew(source):
    dataset = wrap(source).random_map(noisy, seed=0)
    with pytest.raises(jdi.ConfigError, match=r"random_map would draw once.*host_ops"):
        small_pipeline(dataset, cache_mb=1)
    with pytest.warns(UserWarning, match=r"random_map within ZipMapDataset.*host_ops"):
        small_pipeline(grain.experimental.ZipMapDataset([dataset]).map(lambda pair: pair[0]))


def test_a_slice_takes_its_sizes_from_the_source():
    sliced, listed = (bucketed(source=each[10:]) for each in (wrap(varied(60)), varied(60)))
    assert_same(raws(sliced, 3), raws(listed, 3))


def test_a_file_that_changes_is_noticed_through_a_wrapper(tmp_path):
    path = write_tfrecord(tmp_path / "a.record", map(record, range(8)))
    pipeline = small_pipeline(wrap(jdi.open_source(path)).map(same), on_error="skip")
    raws(pipeline, 1)
    write_tfrecord(path, map(record, range(1, 9)))
    with pytest.raises(jdi.DataError, match="was changed"):
        raws(pipeline, 1)


@pytest.mark.parametrize("names", [jdi.LabelMap(tuple("abcd")), None])
def test_a_label_map_that_is_set_on_a_stage_holds_after_it(names, source):
    dataset = wrap(source).map(relabelled(lambda labels: labels + 1))
    dataset.label_map = names
    for later in (dataset[:9].filter(is_even).map(same), dataset.map(same).to_iter_dataset()):
        assert small_pipeline(later).source.label_map == names


def test_a_wrapped_source_mixes_with_one_that_has_no_names(source):
    mixed = jdi.mix([wrap(source).map(same), examples(4)])
    assert mixed.label_map is None
    assert small_pipeline(wrap(mixed)[18:]).source.origins([[0, 2, -1]]).tolist() == [[0, 1, -1]]


def test_random_map_draws_anew_for_each_partner():
    dataset = wrap(examples(2)).random_map(noisy, seed=0)
    (raw,) = raws(small_pipeline(dataset, augment=[ops.Mosaic(size=16)]), 1)
    assert len({image.tobytes() for each in (raw, *raw.inputs) for image in each.image}) == 32
