import gzip
import pickle
import resource
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grain
import numpy as np
import pytest
from helpers import NAMES, flip_byte, painted, record, write_array_record, write_tfrecord
from tfod import cases

import jaxdet_input as jdi

both_formats = pytest.mark.parametrize("write", [write_tfrecord, write_array_record])


def numbers(source):
    return [int(name.removeprefix("image-")) for name in source.source_ids(range(len(source)))]


def shards(folder, write=write_tfrecord, name="train"):
    for shard in (2, 0, 1):
        write(folder / f"{name}-{shard:05d}-of-00003", [record(2 * shard), record(2 * shard + 1)])


def read_one(tmp_path, data, **arguments):
    return jdi.open_source(write_tfrecord(tmp_path / "one", [data]), **arguments)[0]


def test_it_reads_what_tensorflow_wrote():
    source = jdi.open_source(
        cases.HERE / "pictures.tfrecord", label_map=cases.HERE / "labels.pbtxt"
    )
    assert [example.labels.tolist() for example in source] == [[0, 1, 2], [1, -1, 0], [], [2]]
    assert source[1].unknown_names == ("zebra",)
    np.testing.assert_allclose(source[-1].boxes, [[0.1, 0.15, 0.45, 0.4]])
    assert source.source_ids(np.array([[3, -1]])) == ["42-high", ""]


@both_formats
def test_a_source_is_picklable_thread_safe_and_fit_for_grain(write, tmp_path):
    shards(tmp_path, write)
    source = pickle.loads(pickle.dumps(jdi.open_source(tmp_path)))
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(source.__getitem__, np.arange(600) % 6))
    for index, example in enumerate(found):
        np.testing.assert_array_equal(example.boxes, painted(index % 6).boxes)
    assert [e.source_id for e in grain.MapDataset.source(source)][:2] == ["image-0", "image-1"]
    with pytest.raises(IndexError):
        source[6]


@pytest.mark.parametrize("pattern", ["", "train-*", "train@3", "train-?????-of-00003", "**/tr*"])
def test_every_spelling_gives_the_same_order(pattern, tmp_path):
    shards(tmp_path)
    for companion in ("labels.pbtxt", ".DS_Store", "._train-00000-of-00003", "README.md"):
        (tmp_path / companion).write_text("not records")
    assert numbers(jdi.open_source(tmp_path / pattern)) == list(range(6))


def test_a_list_keeps_its_order_and_may_mix_formats(tmp_path):
    paths = [
        write_array_record(tmp_path / "b", [record(1)]),
        write_tfrecord(tmp_path / "a[1]", [record(0)]),
    ]
    assert numbers(jdi.open_source(paths)) == [1, 0]
    with pytest.warns(UserWarning, match="more than once"):
        assert numbers(jdi.open_source(paths * 2)) == [1, 0, 1, 0]
    with pytest.raises(jdi.DataError, match="'array_record', not 'tfrecord'"):
        jdi.open_source(paths, format="tfrecord")


def test_splits_in_one_folder(tmp_path):
    shards(tmp_path)
    write_tfrecord(tmp_path / "val.record", [record(9)])
    write_tfrecord(tmp_path / "trainval.record", [record(8)])
    assert numbers(jdi.open_source(tmp_path, split="val")) == [9]
    assert numbers(jdi.open_source(tmp_path, split="train")) == list(range(6))
    with pytest.warns(UserWarning, match="train, val"):
        jdi.open_source(tmp_path)
    with pytest.raises(jdi.DataError, match="split 'test'"):
        jdi.open_source(tmp_path, split="test")


def test_a_folder_says_which_likely_files_it_leaves_out(tmp_path):
    for index, name in enumerate(["a.tfrecord", "a.tfrecord.bak", "b.tfrecord_1"]):
        write_tfrecord(tmp_path / name, [record(index)])
    with pytest.warns(UserWarning, match=r"Not read .*: a.tfrecord.bak"):
        assert numbers(jdi.open_source(tmp_path)) == [0, 2]


def test_missing_files_are_named(tmp_path):
    shards(tmp_path)
    (tmp_path / "train-00001-of-00003").unlink()
    for pattern in ("train@3", "train-?????-of-00003"):
        with pytest.raises(jdi.DataError, match=r"missing.*train-00001-of-00003"):
            jdi.open_source(tmp_path / pattern)
    for rest in (tmp_path / "train-*", tmp_path / "train-0000?-*", sorted(tmp_path.iterdir())):
        with pytest.warns(UserWarning, match="train-00001-of-00003"):
            assert numbers(jdi.open_source(rest)) == [0, 1, 4, 5]
    assert numbers(jdi.open_source(tmp_path / "train-00002-of-00003")) == [4, 5]
    with pytest.raises(jdi.DataError, match=r"No file matches .*trian.*holds: train-00000"):
        jdi.open_source(tmp_path / "trian-*")


@both_formats
def test_empty_shards(write, tmp_path):
    empty, full = write(tmp_path / "empty", []), write(tmp_path / "full", [record(4)])
    with pytest.warns(UserWarning, match="Empty shards.*empty"):
        assert numbers(jdi.open_source([empty, full])) == [4]
    with pytest.raises(jdi.DataError, match="no records"):
        jdi.open_source(empty)


@both_formats
def test_thousands_of_shards_need_few_descriptors(write, tmp_path):
    first = write(tmp_path / "0.record", [record(7)])
    for shard in range(1, 2000):
        (tmp_path / f"{shard}.record").hardlink_to(first)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    in_use = len(list(Path("/dev/fd").iterdir()))
    resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + 128, limits[1]))
    try:
        assert numbers(jdi.open_source(tmp_path)) == [7] * 2000
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@both_formats
def test_a_corrupt_record_is_named_and_the_others_still_read(write, tmp_path):
    path = write(tmp_path / "data", map(record, range(3)))
    flip_byte(path, path.read_bytes().index(b"image-1"))
    source = jdi.open_source(path)
    with pytest.raises(jdi.DataError, match=r"data, record 1.*corrupt"):
        source[1]
    assert source.source_ids([0, 2]) == ["image-0", "image-2"]


def test_damaged_framing_is_named_with_its_offset(tmp_path):
    path, offset = write_tfrecord(tmp_path / "data", map(record, range(2))), len(record(0)) + 16
    whole = path.read_bytes()
    for end in (offset + 5, offset + 50, len(whole) - 1):
        path.write_bytes(whole[:end])
        with pytest.raises(jdi.DataError, match=rf"record 1 \(byte offset {offset}\).*truncated"):
            jdi.open_source(path)
    path.write_bytes(whole)
    flip_byte(path, offset + 6)  # Asks for petabytes.
    with pytest.raises(jdi.DataError, match=r"record 1.*length field is corrupt"):
        jdi.open_source(path)


def test_a_truncated_array_record_is_named(tmp_path):
    path = write_array_record(tmp_path / "data", map(record, range(3)))
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(jdi.DataError, match="data is truncated"):
        jdi.open_source(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (gzip.compress, "gzip.*jaxdet-input convert"),
        (zlib.compress, "zlib"),
        (lambda _: gzip.compress(b"a,b\n" * 9), "record 0.*length field is corrupt"),
        (lambda _: b"a,b\n", "neither"),
    ],
)
def test_other_files_are_called_what_they_are(change, message, tmp_path):
    path = write_tfrecord(tmp_path / "data", [record()])
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(jdi.DataError, match=message):
        len(jdi.open_source(path))


def test_class_text_wins_given_a_label_map(tmp_path):
    both = record(object__class__label=[3, 3, 3])
    assert read_one(tmp_path, both).labels.tolist() == [2, 2, 2]
    assert read_one(tmp_path, both, label_map=NAMES).labels.tolist() == [0, 1, 2]
    only_ids = record(object__class__text=None)
    assert read_one(tmp_path, only_ids, label_map=NAMES[::-1]).labels.tolist() == [0, 1, 2]


def test_optional_fields(tmp_path):
    data = record(
        source_id=None,
        filename=["é.jpg".encode()],
        height=[1],
        object__is_crowd=[0, 1, 0],
        object__area=[1.0, 2.0, 3.0],
    )
    example = read_one(tmp_path, data)
    assert (example.source_id, example.weights) == ("é.jpg", None)
    assert (example.is_crowd.tolist(), example.area.tolist()) == ([False, True, False], [1, 2, 3])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (record(object__class__label=[0, 1, 2]), "id 0, but ids run from 1"),
        (record(object__class__label=None), "only as text.*label map"),
        (record(object__bbox__xmax=[1.0]), "bbox/xmax has 1 values, but .*bbox/ymin has 3"),
        (record(object__is_crowd=[0]), "is_crowd has 1 values"),
        (record(object__bbox__xmin=[b"0.1"] * 3), "xmin is stored as bytes_list"),
        (record(encoded=None), "image/encoded.*has: image/object"),
        (record() + b"\x12\x02\x0a\x00", "SequenceExample without frames"),
        (b"\xff\xff\xff", "not a tf.Example"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named(data, message, tmp_path):
    with pytest.raises(jdi.DataError, match=f"one, record 0.*{message}"):
        read_one(tmp_path, data)


def test_the_repr_that_grain_compares_survives_a_move(tmp_path):
    path = write_tfrecord(tmp_path / "a", [record()])
    assert repr(jdi.open_source(path)) == repr(jdi.open_source(shutil.copy(path, tmp_path / "b")))
