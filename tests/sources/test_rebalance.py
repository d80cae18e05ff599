"""`repeat_rare`, `drop_empty` and `select`, and the scan that they share."""

import json
import shutil

import numpy as np
import pytest
from helpers import (
    FIXTURES,
    NAMES,
    flip_byte,
    record,
    small_pipeline,
    write_array_record,
    write_tfrecord,
)
from mixing import Named, drawn, example, letters, loaded, long_tailed

import jaxdet_input as jdi
from jaxdet_input._src.sources.derived import scan
from jaxdet_input._src.sources.formats.records import tf_example
from jaxdet_input._src.sources.protocol import SourceAdapter

# For `long_tailed()` and the threshold 0.3.
FACTORS = np.array([np.sqrt(0.3 / 0.02)] * 2 + [np.sqrt(0.3 / 0.09)] * 9 + [1] * 89)


def state_of(source):
    return small_pipeline(source).host_batches().get_state()


@pytest.fixture
def parsed(monkeypatch, tmp_path):
    """With an empty cache, the optional fields that each parse of a record asked for."""
    calls, parse = [], tf_example.parse
    monkeypatch.setenv("JAXDET_INPUT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tf_example, "parse", lambda *a: calls.append(a[2]) or parse(*a))
    return calls


def records():
    """Only the odd ones have a blue object. No image could be decoded."""
    texts = [[b"red", b"green", b"blue" if index % 2 else b"red"] for index in range(6)]
    return [record(i, object__class__text=own, encoded=[b"junk"]) for i, own in enumerate(texts)]


@pytest.mark.parametrize("shuffle", [True, False])
def test_records_come_as_often_as_their_lvis_factor_says(shuffle):
    source, length = jdi.repeat_rare(long_tailed(), 0.3), int(FACTORS.sum())
    assert len(source) == 100
    assert small_pipeline(source, batch_size=1).steps_per_epoch == length == 113
    epochs = drawn(source, 600 * length, 10**12 * length, shuffle=shuffle).reshape(600, length)
    counts = np.array([np.bincount(epoch, minlength=100) for epoch in epochs])
    assert ((counts == np.floor(FACTORS)) | (counts == np.ceil(FACTORS))).all()
    np.testing.assert_allclose(counts.mean(0), FACTORS, atol=0.07)


def test_the_copies_are_spread_over_the_epoch():
    epochs = drawn(jdi.repeat_rare(long_tailed(), 0.3), 400 * 113).reshape(400, 113)
    by_place = (epochs < 11).mean(0)
    assert abs(by_place[:56].mean() - by_place[56:].mean()) < 0.02


def test_a_threshold_that_repeats_nothing_is_remarked_on(caplog):
    assert sorted(drawn(jdi.repeat_rare(long_tailed()), 100)) == list(range(100))
    assert "no class is in less than 0.001 of the 100 records" in caplog.text


def test_empty_records_are_left_out():
    source = jdi.drop_empty([example([]), *letters("a", 5), example([-1], unknown_names=["cow"])])
    indices = loaded(small_pipeline(source, num_epochs=2))
    assert sorted(source.source_ids(indices)) == sorted(["a0", "a1", "a2", "a3", "a4"] * 2)


def test_a_predicate_sees_each_example_once_with_the_classes_of_the_mix():
    seen = []
    cats = Named([example([0], "cat"), example([1], "dog 1")], ("cat", "dog"))
    both = jdi.mix([cats, Named([example([0], "dog 2")], ("dog",))], [1, 3])
    dogs = jdi.select(both, lambda e: seen.append(e.source_id) or (e.labels == 1).any())
    assert seen == ["cat", "dog 1", "dog 2"]
    assert sorted(dogs.source_ids(drawn(dogs, 4))) == ["dog 1", "dog 2", "dog 2", "dog 2"]


def test_they_compose_and_scan_once():
    stored = long_tailed()
    repeated = jdi.repeat_rare(jdi.mix([jdi.drop_empty(stored), letters("a", 5)], [1, 1]), 0.3)
    assert stored.reads == 100
    source = jdi.select(repeated, lambda e: e.source_id != "r0")
    ids = source.source_ids(drawn(source, 40_000))
    assert ids.count("a0") == 4000
    assert not {"r0", "r99"} & set(ids)
    assert ids.count("r1") / ids.count("r50") == pytest.approx(FACTORS[1], rel=0.05)


def test_a_state_knows_which_records_were_kept():
    source = letters("a", 300)
    assert state_of(jdi.drop_empty(source)) == state_of(source)  # None is empty.
    first, second = (
        jdi.select(source, lambda e, id_=id_: e.source_id != id_) for id_ in ("a1", "a2")
    )
    with pytest.raises(jdi.StateError, match="fingerprint of the data"):
        small_pipeline(first).host_batches().set_state(state_of(second))
    with pytest.raises(jdi.StateError, match="the order was"):
        small_pipeline(jdi.repeat_rare(long_tailed(), 0.3)).host_batches().set_state(
            state_of(jdi.repeat_rare(long_tailed(), 0.301))
        )


def test_a_bad_record_stays_to_be_reported(tmp_path):
    path = write_tfrecord(tmp_path / "data", map(record, range(8)))
    flip_byte(path, 100)
    opened = jdi.open_source(path)
    for source in (jdi.drop_empty(opened), jdi.select(opened, lambda e: e.source_id > "image-3")):
        with pytest.raises(jdi.DataError, match=r"data, record 0 .*CRC"):
            loaded(small_pipeline(source), 1)
    assert len(jdi.drop_empty([example([-5]), example([])])) == 1


def test_a_file_that_cannot_be_read_stops_the_scan(tmp_path):
    source = jdi.open_source(write_tfrecord(tmp_path / "data", [record(17)]))
    (tmp_path / "data").unlink()
    with pytest.raises(jdi.DataError, match="No such file"):
        jdi.drop_empty(source)


def test_mistakes_are_named():
    with pytest.raises(jdi.DataError, match="source 1 of the mix, drop_empty leaves none of 2"):
        jdi.drop_empty(jdi.mix([letters("a", 2), [example([])] * 2]))
    with pytest.raises(jdi.ConfigError, match="Use repeat_rare once"):
        jdi.repeat_rare(jdi.repeat_rare(long_tailed(), 0.3), 0.3)
    with pytest.raises(jdi.ConfigError, match="threshold must be above 0"):
        jdi.repeat_rare(long_tailed(), 0)
    with pytest.raises(jdi.ConfigError, match="predicate must be a function"):
        jdi.select(long_tailed(), [0, 1])
    with pytest.raises(IndexError) as caught:
        jdi.select(long_tailed(), lambda e: e.labels[0])
    assert "the predicate on record 95 of the source, image 'r95'" in caught.value.__notes__[0]


def test_a_source_that_knows_its_labels_is_not_read():
    class Annotated(Named):
        def _labels(self, index):
            return np.array([index % 2 - 1])

    source = Annotated([example()] * 6)
    assert (len(jdi.drop_empty(source)), source.reads) == (3, 0)


@pytest.mark.parametrize("write", [write_tfrecord, write_array_record])
def test_the_scan_decodes_nothing_and_is_kept(write, tmp_path, parsed):
    def kept(names):
        source = jdi.drop_empty(jdi.open_source(tmp_path / "data", label_map=names))
        return source.source_ids(range(len(source)))

    write(tmp_path / "data", records())
    assert kept(["blue"]) == kept(["blue"]) == ["image-1", "image-3", "image-5"]
    assert parsed == [()] * 6
    assert len(kept(NAMES)) == 6
    write(tmp_path / "data", records()[2:])
    assert kept(["blue"]) == ["image-3", "image-5"]
    for file in (tmp_path / "cache").glob("*.classes"):
        flip_byte(file, 20)
    assert kept(["blue"]) == ["image-3", "image-5"]


def test_a_record_that_was_bad_is_scanned_again(tmp_path, parsed):
    path = write_tfrecord(tmp_path / "data", records())
    flip_byte(path, 100)
    assert len(jdi.drop_empty(jdi.open_source(path, label_map=["blue"]))) == 4
    flip_byte(path, 100)
    assert len(jdi.drop_empty(jdi.open_source(path, label_map=["blue"]))) == 3
    assert len(parsed) == 6


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, parsed):
    source = jdi.open_source(write_array_record(tmp_path / "data", records()), label_map=["blue"])
    (tmp_path / "cache").write_text("")
    with pytest.warns(UserWarning, match="Set JAXDET_INPUT_CACHE"):
        assert len(jdi.drop_empty(source)) == 3


def test_the_version_1_file_of_classes_opens(parsed):
    source = jdi.open_source(FIXTURES / "v1/data.tfrecord")
    shutil.copy(FIXTURES / "v1/data.classes", scan._cache_file(source))
    found = scan.classes_in(SourceAdapter(source))
    assert not parsed
    assert [found.labels[found.records == i].tolist() for i in range(10)] == [
        sorted(set(source[i].labels.tolist())) for i in range(10)
    ]


def test_a_coco_file_is_scanned_without_its_images(tmp_path):
    images = [{"id": i, "file_name": f"{i}.jpg", "height": 4, "width": 4} for i in range(3)]
    objects = [{"id": 1, "image_id": 2, "category_id": 1, "bbox": [0, 0, 2, 2]}]
    content = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "a"}]}
    (tmp_path / "coco.json").write_text(json.dumps(content))
    for image in images:
        (tmp_path / image["file_name"]).write_bytes(b"junk")
    source = jdi.drop_empty(jdi.open_source(tmp_path / "coco.json"))
    assert source.source_ids(range(len(source))) == ["2"]


def test_records_with_only_crowds_may_count_as_empty(tmp_path, parsed):
    flags = [[0, 0, 0], [1, 1, 1], [1, 0, 1]]
    stored = [record(index, object__is_crowd=own) for index, own in enumerate(flags)]
    path = write_tfrecord(tmp_path / "a.record", stored)
    jdi.convert(jdi.open_source(path, label_map=NAMES), tmp_path / "converted")
    (tmp_path / "a.png").write_bytes(jdi.open_source(path, label_map=NAMES)[0].image)
    boxes = [(image, crowd) for image, own in enumerate(flags) for crowd in own]
    coco = {
        "images": [{"id": image, "file_name": "a.png"} for image in range(3)],
        "annotations": [
            {"id": n, "image_id": image, "category_id": 1, "bbox": [1, 1, 9, 9], "iscrowd": crowd}
            for n, (image, crowd) in enumerate(boxes)
        ],
        "categories": [{"id": 1, "name": "red"}],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    for name in ("converted", "converted", "coco.json"):  # The second time from the cache.
        source = jdi.open_source(tmp_path / name)
        assert len(jdi.drop_empty(source)) == 3
        assert jdi.drop_empty(source, ignore_crowds=True).source_ids([0, 1]) == source.source_ids(
            [0, 2]
        )
    (config := tmp_path / "a.yaml").write_text(
        "source: {path: coco.json, drop_empty: {ignore_crowds: true}}\n"
        "batch_size: 8\nresize: fixed_shape_resizer"
    )
    assert len((pipeline := jdi.Pipeline.from_config(config)).source) == 2
    assert "ignore_crowds" in str(pipeline.describe())
