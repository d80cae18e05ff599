"""`mix`: shares, epochs, states, and the classes of several sources."""

import dataclasses
import json
import pickle
import sys

import grain
import numpy as np
import pytest
from helpers import FIXTURES, assert_close, examples, over, small_pipeline, take
from mixing import Named, drawn, example, letters, loaded, long_tailed

import jaxdet_input as jdi

FAR = 10**12


def three(weights=(5, 3, 2)):
    return jdi.mix([letters("a", 50), letters("b", 7), letters("c", 7)], weights)


def composed():
    """Everything at once."""
    tail = jdi.repeat_rare(jdi.drop_empty(long_tailed()), 0.3)
    return jdi.mix([tail, jdi.mix([letters("a", 5), letters("b", 9)]), letters("c", 3)], [4, 2, 1])


@pytest.mark.parametrize("start", [0, FAR, sys.maxsize - 4000])
@pytest.mark.parametrize(
    "weights", [[1, 1], [0.999, 0.001], [np.pi, 1], [0.5, 0.3, 0.2], [1, 2, 3, 5, 8, 13, 21, 0.1]]
)
def test_every_window_holds_the_shares(weights, start):
    source = jdi.mix([letters("a", 3 + number) for number in range(len(weights))], weights)
    origins = source.origins(drawn(source, 3000, start))
    for number, weight in enumerate(weights):
        lead = np.cumsum(np.append(0, (origins == number) - weight / sum(weights)))
        assert np.ptp(lead) < np.ceil(np.log2(len(weights)))  # The worst window of any length.


def test_each_source_goes_without_replacement_at_its_own_pace():
    source = three()
    records = drawn(source, 7000)
    passes = [
        records[source.origins(records) == number].reshape(-1, size) - first
        for number, (first, size) in enumerate([(0, 50), (50, 7), (57, 7)])
    ]
    assert [len(each) for each in passes] == [70, 300, 200]
    for each in passes:
        assert (np.sort(each) == np.arange(each.shape[1])).all()
        assert len(np.unique(each, axis=0)) > 0.9 * len(each)
    assert (passes[1][:200] != passes[2]).any(1).mean() > 0.9  # Equal sizes, but orders apart.
    assert (drawn(source, 100, seed=1) != records[:100]).mean() > 0.5


def test_only_the_ratios_of_weights_matter():
    spellings = [(5, 3, 2), [0.5, 0.3, 0.2], np.array([5, 3, 2]) / 3]
    states = [small_pipeline(three(each)).host_batches().get_state() for each in spellings]
    assert states[0] == states[1] == states[2]


def test_a_weight_of_0_leaves_a_source_out():
    source = three([1, 0, 1])
    assert len(source) == 57
    assert set(source.origins(drawn(source, 200))) == {0, 2}


@pytest.mark.parametrize("shuffle", [False, True])
def test_without_weights_each_epoch_has_each_record_once(shuffle):
    source = jdi.mix([three(None), letters("d", 13)])
    for start in (0, 77 * FAR):
        assert sorted(drawn(source, 77, start, shuffle=shuffle)) == list(range(77))
    assert sorted(loaded(small_pipeline(source, shuffle=shuffle, num_epochs=1))) == list(range(77))


def test_an_epoch_is_as_long_as_the_sources_together():
    pipeline = small_pipeline(three(), num_epochs=2, batch_size=24)
    assert pipeline.steps_per_epoch == 3
    assert loaded(pipeline).tolist() == drawn(three(), 128).tolist()


def test_unshuffled_sources_keep_their_shares_and_their_stored_order():
    source = jdi.mix([letters("a", 4), letters("b", 2)], [1, 1])
    ids = source.source_ids(drawn(source, 10, shuffle=False))
    assert " ".join(ids) == "a0 b0 a1 b1 a2 b0 a3 b1 a0 b0"
    with pytest.warns(UserWarning, match="For evaluation, use mix without weights"):
        small_pipeline(source, shuffle=False, num_epochs=1)


def test_1_of_n_takes_every_nth_record_of_each_source():
    ids = three().source_ids(drawn(three(), 300, sample_1_of_n_examples=25))
    assert {id_: ids.count(id_) for id_ in ids} == {"a0": 75, "a25": 75, "b0": 90, "c0": 60}


def test_a_sampler_cannot_overrule_weights():
    sampler = grain.samplers.SequentialSampler(64)
    assert drawn(three(None), 64, sampler=sampler).tolist() == list(range(64))
    with pytest.raises(jdi.ConfigError, match="which a sampler would overrule"):
        small_pipeline(three(), sampler=sampler)


def test_record_indices_lead_back_to_the_images():
    source = pickle.loads(pickle.dumps(jdi.select(three(), lambda e: e.source_id != "b0")))
    assert source.source_ids([[0, 50], [62, -1]]) == ["a0", "b1", "c6", ""]
    assert source.origins([[0, 50], [62, -1]]).tolist() == [[0, 1], [2, -1]]
    assert source[-1].source_id == "c6"
    assert len(list(source)) == len(grain.MapDataset.source(source)) == 63


def test_a_run_resumes_exactly_on_another_device_count():
    def pipeline():
        first, second = examples(11)[:8], examples(11)[8:]
        first[0] = dataclasses.replace(first[0], boxes=[], labels=[])
        first[1] = dataclasses.replace(first[1], labels=[3, 3, 3])
        return small_pipeline(
            jdi.mix([jdi.repeat_rare(jdi.drop_empty(first), 0.8), second], [2, 1])
        )

    with pipeline().iterate(over(8)) as batches:
        take(batches, 2)
        state = json.dumps(batches.get_state())
        expected = take(batches, 4)
    with pipeline().iterate(over(1)) as batches:
        batches.set_state(json.loads(state))
        assert_close(take(batches, 4), expected)


def test_a_far_position_takes_the_same_work_as_the_first():
    def lines_run(start):
        order, count = small_pipeline(composed())._order, 0

        def trace(frame, event, _):
            nonlocal count
            count += "jaxdet_input/_src/" in frame.f_code.co_filename
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            order.records(start + np.arange(512))
        finally:
            sys.settrace(previous)
        return count

    assert lines_run(0) == lines_run(FAR) > 0


def test_a_far_restore_reads_only_its_own_records():
    parts = [letters("a", 50), letters("b", 7)]
    source = jdi.mix(parts, [1, 1])
    assert parts[0].reads == parts[1].reads == 0
    with small_pipeline(source, prefetch=1).host_batches() as batches:
        batches.set_state(batches.get_state() | {"position": FAR})
        before = sum(part.reads for part in parts)
        assert next(batches).record_index.tolist() == drawn(source, 8, FAR).tolist()
    assert sum(part.reads for part in parts) - before <= 3 * 8


def test_saved_states_go_on_with_the_same_records():
    """Orders are part of the checkpoint format. If this fails, the change is wrong."""
    sources = {"mix": three(), "repeats": jdi.repeat_rare(long_tailed(), 0.3), "all": composed()}
    for name, cases in json.loads((FIXTURES / "v1/mixed_states.json").read_text()).items():
        for case in cases:
            pipeline = small_pipeline(sources[name], seed=7, batch_size=32, shuffle=case["shuffle"])
            with pipeline.host_batches() as batches:
                batches.set_state(case["state"])
                assert next(batches).record_index.tolist() == case["record_index"]


@pytest.mark.parametrize(
    ("changed", "what"),
    [
        (lambda: three([5, 3, 1]), "the order"),
        (lambda: three(None), "the order"),
        (lambda: jdi.mix([letters("a", 50), letters("b", 7), examples(7)], [5, 3, 2]), "the data"),
    ],
)
def test_a_state_belongs_to_its_sources_and_weights(changed, what):
    state = small_pipeline(three()).host_batches().get_state()
    with pytest.raises(jdi.StateError, match=f"{what} was"):
        small_pipeline(changed()).host_batches().set_state(state)


def test_the_canvas_and_the_slots_fit_the_smallest_source_too():
    large = example([0] * 200, image=np.zeros((600, 40, 3), np.uint8))
    source = jdi.mix([letters("a", 5000), [large], letters("b", 5000)])
    with small_pipeline(source).host_batches() as batches:
        raw = next(batches)
    assert (raw.image.shape[1], raw.objects["valid"].shape[1]) == (608, 400)


def test_a_broken_source_is_named_however_small_its_share():
    bad = jdi.Example(example().image, [[1, 2, 30, 40]], [0])
    source = jdi.mix([letters("a", 500), [bad] * 9 + [example()]], [99, 1])
    with pytest.raises(jdi.DataError, match=r"9 of 10 .*\n.*source 1 of the mix, record 0 "):
        small_pipeline(source, on_error="skip").host_batches()


def test_remote_and_narrowed_reach_the_sources():
    class Remote(Named):
        is_remote = True

        def _with_fields(self, fields):
            asked.append(list(fields))
            return self

    asked = []
    source = jdi.mix([letters("a", 3), Remote([example()])])
    assert source.is_remote
    assert not three().is_remote
    assert small_pipeline(source, masks=True)._host.loader.options.num_readers == 64
    assert asked == [["masks"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "a list of sources"),
        ((examples(2),), "a list of sources"),
        ((["train.tfrecord"],), "must come from open_source"),
        (([examples(1)] * 2, [1]), "a weight for each of its 2 sources"),
        (([examples(1)] * 2, [0, 0]), "one above 0"),
        (([examples(1)] * 2, [1, -1]), "weights must be at least 0"),
        (([examples(1)] * 2, [1, np.nan]), "weights must be a number"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(jdi.ConfigError, match=message):
        jdi.mix(*arguments)


def test_classes_are_matched_by_name_in_every_field():
    pets = jdi.LabelMap(("cat", "", "dog"), keypoint_names=("nose",))
    farm = jdi.LabelMap(
        ("cow", "hound", "animal"), {"dog": 1}, ("tail", "nose"), ancestors={0: (2,), 1: (2,)}
    )
    stored = example(
        [0, 1],
        scores=[[0.7, 0.2, 0.1], [0, 1, 0]],
        image_labels=[1, 2],
        negative_labels=[0],
        not_exhaustive_labels=[1],
        keypoints=[[[0.1, 0.1], [0.5, 0.5]]] * 2,
    )
    source = jdi.mix([Named([example([2, 0])], pets), Named([stored], farm)])
    assert source.label_map.names == ("cat", "", "dog", "cow", "animal")
    assert source.label_map.ancestors == {3: (4,), 2: (4,)}
    assert source.label_map.keypoint_names == ("nose", "tail")
    first, second = source
    assert (first.labels.tolist(), second.labels.tolist()) == ([2, 0], [3, 2])
    np.testing.assert_allclose(second.scores, [[0, 0, 0.2, 0.7, 0.1], [0, 0, 1, 0, 0]])
    assert second.image_labels.tolist() == [2, 4]
    assert (second.negative_labels.tolist(), second.not_exhaustive_labels.tolist()) == ([3], [2])
    assert second.keypoint_names == ("tail", "nose")


def test_a_label_beyond_its_own_map_never_becomes_another_sources_class():
    source = jdi.mix([Named([example([0]), example([1])], ("cat",)), Named([example()], ("cow",))])
    with pytest.raises(jdi.DataError, match=r"source 0 of the mix, record 1 .* no class 'id 2'"):
        loaded(small_pipeline(source), 1)


def test_a_label_map_of_the_mix_picks_and_merges_classes():
    cars = Named([example([0, 1, 2])], ("Car", "van", "tree"))
    label_map = jdi.LabelMap(("person", "car"), {"Car": 1, "van": 1})
    source = jdi.mix([cars, [example([0])]], label_map=label_map)
    assert (source[0].labels.tolist(), source[0].unknown_names) == ([1, 1, -1], ("tree",))
    with small_pipeline(source, unknown_classes="drop").host_batches() as batches:
        next(batches)
        assert batches.counts["unknown_class_objects"] == 4
    nothing_matches = jdi.mix(
        [[example()], Named([example([0]), example([])], ("tree",))], label_map=["car"]
    )
    with pytest.raises(jdi.DataError, match="source 1 of the mix, No object in 2 records"):
        small_pipeline(nothing_matches, unknown_classes="drop").host_batches()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (None, "Source 1 of the mix has no label map"),
        (("Traffic_Light",), "'Traffic_Light', and an earlier one has 'traffic light'"),
        (jdi.LabelMap(("car",), {"traffic light": 0}), "which are different classes of the mix"),
    ],
)
def test_classes_that_names_do_not_settle_are_refused(other, message):
    with pytest.raises(jdi.ConfigError, match=message):
        jdi.mix([Named([example()], ("car", "traffic light")), Named([example()], other)])
