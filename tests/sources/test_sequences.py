"""Records that are `tf.SequenceExample`s."""

import gzip

import grain
import numpy as np
import pytest
from helpers import (
    NAMES,
    assert_same,
    encode,
    main,
    over,
    record,
    small_pipeline,
    take,
    write_tfrecord,
)

import jaxdet_input as jdi
from jaxdet_input._src.sources.formats.records.tf_features import TFExample

LENGTHS = [4, 1, 3, 5]


def sequence(index, count, annotated=None, xmax=0.9):
    """Frame `k` is grey of `10 * index + k`, and has `k` objects of the class `k % 3`."""
    message = TFExample()
    message.features.feature["clip/place"].bytes_list.value.append(b"D03")
    for k in range(count):
        lists = {
            "image/encoded": ("bytes_list", [encode(np.full((8, 12), 10 * index + k, np.uint8))]),
            "image/source_id": ("bytes_list", [f"{index}-{k}".encode()]),
            "region/label/string": ("bytes_list", [NAMES[k % 3].encode()] * k),
            "region/is_annotated": ("int64_list", [annotated is None or k in annotated]),
            "region/track/index": ("bytes_list", [b"t"] * k),
        }
        for name, value in {"ymin": 0.1, "xmin": 0.2, "ymax": 0.5, "xmax": xmax}.items():
            lists[f"region/bbox/{name}"] = "float_list", [value] * k
        for key, (kind, values) in lists.items():
            feature = message.feature_lists.feature_list[key].feature.add()
            getattr(feature, kind).value.extend(map(int, values) if "int" in kind else values)
    return message.SerializeToString()


@pytest.fixture
def path(tmp_path):
    records = [sequence(index, count) for index, count in enumerate(LENGTHS)]
    write_tfrecord(tmp_path / "b.tfrecord", records[2:])
    return write_tfrecord(tmp_path / "a.tfrecord", records[:2]).with_name("?.tfrecord")


def greys(source, steps=12, state=None, **options):
    with small_pipeline(source, **options).host_batches(over(1)) as batches:
        if state:
            batches.set_state(state)
        rows = take(batches, steps)
        found = np.concatenate([raw.image[:, 0, 0, 0] for raw in rows])
        counts = np.concatenate([raw.objects["valid"].sum(1) for raw in rows])
        np.testing.assert_array_equal(counts, found % 10)
        return found, batches.get_state()


def test_each_epoch_has_one_frame_of_each_record_by_the_seed(path):
    source = jdi.open_source(path, label_map=NAMES)
    found, _ = greys(source, shuffle=False)
    assert (found.reshape(-1, 4) // 10 == range(4)).all()
    assert {*found.tolist()} == {
        10 * i + k for i, count in enumerate(LENGTHS) for k in range(count)
    }
    assert found[:6].tolist() == [0, 10, 22, 33, 0, 10]  # Batches depend on these draws.
    assert (found != greys(source, shuffle=False, seed=1)[0]).mean() > 0.3
    for same in (
        grain.MapDataset.source(source),
        jdi.mix([source]),
        jdi.open_source(path, label_map=NAMES, frames="random"),
    ):
        assert_same(greys(same, shuffle=False)[0], found)


def test_the_frames_do_not_depend_on_workers_the_batch_size_or_a_resume(path):
    source = jdi.open_source(path, label_map=NAMES)
    (expected, _), (first, state) = greys(source), greys(source, 3, batch_size=5)
    rest, _ = greys(source, 9, state, batch_size=9, num_workers=1)
    assert_same(np.concatenate([first, rest]), expected)


def test_only_annotated_frames_are_drawn(tmp_path):
    file = write_tfrecord(tmp_path / "a.tfrecord", [sequence(0, 5, (1, 3)), sequence(1, 2, ())])
    assert {*greys(jdi.open_source(file, label_map=NAMES))[0].tolist()} == {1, 3, 10, 11}


def test_all_frames_are_records_of_their_own(path):
    source = jdi.open_source(path, label_map=NAMES, frames="all")
    ids = [f"{i}-{k}" for i, count in enumerate(LENGTHS) for k in range(count)]
    assert source.source_ids(range(len(source))) == ids
    assert source.locate(7).endswith("b.tfrecord, record 0 (byte offset 0), frame 2")
    assert source[7].labels.tolist() == [2, 2]
    assert source[7].object_extras["region/track/index"].tolist() == ["t", "t"]
    assert source[7].image_extras["clip/place"] == "D03"
    assert len({*greys(source, 2, batch_size=13, cache_mb=1)[0][13:]}) == 13
    others = (jdi.open_source(path, label_map=NAMES, frames=each) for each in (0, 1, None))
    assert len({each.fingerprint for each in (source, *others)}) == 4


def test_eval_and_check_take_every_frame(path, tmp_path):
    (config := tmp_path / "c.yaml").write_text(
        "batch_size: 8\nresize: {fixed_shape_resizer: {height: 8, width: 8}}\n"
        "source: {path: '?.tfrecord'}"
    )
    sizes = [
        len(jdi.Pipeline.from_config(config, s, label_map=NAMES).source) for s in ("train", "eval")
    ]
    assert sizes == [4, 13]
    write_tfrecord(tmp_path / "c.tfrecord", [sequence(5, 2, (0,), xmax=0.1)])
    for subject, options in (
        (path, {"label_map": NAMES}),
        (jdi.open_source(path, label_map=NAMES), {}),
    ):
        (error,) = (f for f in jdi.check(subject, **options).findings if f.level == "error")
        assert (error.kind, "c.tfrecord, record 0 (byte offset 0), frame 1" in str(error)) == (
            "reversed_boxes",
            True,
        )
    with pytest.raises(jdi.DataError, match=r"c\.tfrecord, record 0.*frame 1: box 0"):
        jdi.convert(path, tmp_path / "converted", label_map=NAMES)


@pytest.mark.parametrize(("frames", "shown"), [(None, "'random'"), ("all", "'all'"), (0, "0")])
def test_describe_tells_the_frames(frames, shown, path):
    pipeline = small_pipeline(jdi.open_source(path, label_map=NAMES, frames=frames))
    assert f"frames={shown}" in str(pipeline.describe())


def test_a_filter_goes_by_all_frames(path):
    kept = jdi.drop_empty(jdi.open_source(path, label_map=NAMES))
    assert kept.source_ids(range(len(kept))) == ["0-0", "2-0", "3-0"]


def test_convert_keeps_sequences_whole_or_writes_their_frames(path, tmp_path):
    small = jdi.convert(path, tmp_path / "small", label_map=NAMES, max_size=6)
    assert_same(greys(small)[0], greys(jdi.open_source(path, label_map=NAMES))[0])
    frames = jdi.open_source(tmp_path / "small", frames="all")
    assert [jdi.decode_image(each.image).shape for each in frames] == [(4, 6, 3)] * 13
    assert (
        main(["convert", str(tmp_path / "small"), str(tmp_path / "frames"), "--frames", "all"]) == 0
    )
    assert len(jdi.open_source(tmp_path / "frames")) == 13
    with pytest.warns(UserWarning, match="one draw of each record was written"):
        jdi.convert(jdi.mix([small]), tmp_path / "drawn")


def test_a_preview_shows_the_frame_that_was_drawn(path):
    pipeline = small_pipeline(jdi.open_source(path, label_map=NAMES), batch_size=1, seed=5)
    for step in range(4, 8):
        sheet = np.asarray(jdi.preview(pipeline, step=step, size=48))
        assert sheet[36, 10, 0] == sheet[36, 66, 0]


def test_what_cannot_be_done_with_sequences_is_named(path, tmp_path):
    with pytest.raises(jdi.ConfigError, match="frames='all'"):
        small_pipeline(jdi.open_source(path, label_map=NAMES), cache_mb=1)
    for frames in ("first", -1, True):
        with pytest.raises(jdi.ConfigError, match="frames must be"):
            jdi.open_source(path, frames=frames)
    mixed = write_tfrecord(tmp_path / "mixed.tfrecord", [record(), sequence(0, 2)])
    with pytest.raises(jdi.DataError, match=r"record 1.*frames='random'"):
        jdi.open_source(mixed, label_map=NAMES)[1]
    assert len(jdi.open_source(mixed, label_map=NAMES, frames="all")) == 3
    (packed := tmp_path / "packed.gz").write_bytes(
        gzip.compress((tmp_path / "a.tfrecord").read_bytes())
    )
    with pytest.raises(jdi.DataError, match=r"compressed file\. Unpack it"):
        next(iter(jdi.open_source(packed, label_map=NAMES)))
    assert len(jdi.convert(packed, tmp_path / "unpacked", label_map=NAMES)) == 2
