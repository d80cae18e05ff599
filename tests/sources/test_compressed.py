"""Compressed TFRecords, which are read in sequence."""

import dataclasses
import gzip
import os
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from gcs_emulator import Emulator
from helpers import (
    NAMES,
    assert_same,
    flip_byte,
    main,
    over,
    record,
    small_pipeline,
    write_array_record,
)
from streaming import raws, records_of, state_after, write_compressed

import jaxdet_input as jdi
from jaxdet_input._src.sources.formats.records import tfrecord

IDS = [f"image-{index}" for index in range(20)]


def in_two(content):
    return gzip.compress(content[:99]) + gzip.compress(content[99:])


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress, in_two])
def test_they_give_the_rows_of_the_plain_files(pack, tmp_path, caplog):
    (plain := tmp_path / "plain").mkdir()
    options = {"shuffle": False, "num_epochs": 1, "one_hot": True}
    source = jdi.open_source(write_compressed(tmp_path, pack=pack), label_map=NAMES)
    assert "not exact" in caplog.text and "jaxdet-input convert" in caplog.text
    assert [example.source_id for example in source] == IDS
    found = raws(small_pipeline(source, **options))
    unpacked = jdi.open_source(write_compressed(plain, pack=bytes), label_map=NAMES)
    for raw, expected in zip(found, raws(small_pipeline(unpacked, **options)), strict=True):
        assert source.source_ids(raw.record_index) == unpacked.source_ids(expected.record_index)
        assert_same(dataclasses.replace(raw, record_index=expected.record_index), expected)
    with pytest.raises(jdi.DataError, match="rules out random access"):
        source[0]


def test_a_shuffle_mixes_the_files_and_has_each_record_once_in_an_epoch(tmp_path):
    source = jdi.open_source(write_compressed(tmp_path, sizes=[3] * 40))
    pipeline = small_pipeline(source, shuffle_buffer_size=2, num_epochs=2)
    first, second = np.reshape(records_of(pipeline), (2, 120))
    assert sorted(source.source_ids(first)) == sorted(each.source_id for each in list(source))
    assert sorted(first) == sorted(second)
    assert len({*first[:16] % 40}) > 12 and {*first[:16] % 40} != {*second[:16] % 40}
    assert source.locate(41).endswith("train-00001-of-00040.gz, record 1")
    assert_same(raws(dataclasses.replace(pipeline, num_workers=1), 2), raws(pipeline, 2))


def test_plain_and_empty_files_may_be_among_them(tmp_path):
    pattern = write_compressed(tmp_path, sizes=(7, 0, 13))
    (last := tmp_path / "train-00002-of-00003.gz").write_bytes(gzip.decompress(last.read_bytes()))
    with pytest.warns(UserWarning, match="Empty shards.*00001-of"):
        assert [each.source_id for each in jdi.open_source(pattern)] == IDS
    with pytest.raises(jdi.DataError, match="There are no records"):
        jdi.open_source(tmp_path / "train-00001-of-00003.gz")
    write_array_record(last, [record()])
    with pytest.raises(jdi.DataError, match=r"00002-of-00003\.gz is no TFRecord file"):
        jdi.open_source(pattern)


def test_the_fingerprint_follows_the_content(tmp_path):
    def fingerprint(**arguments):
        return jdi.open_source(write_compressed(tmp_path, **arguments)).fingerprint

    assert fingerprint() == fingerprint(pack=lambda content: gzip.compress(content, 1, mtime=5))
    assert fingerprint() != fingerprint(sizes=(7, 9, 5))


def test_damage_is_named_where_it_is_met(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(b"".join(tfrecord.frame(record(n)) for n in range(99)))
    flip_byte(path, -9)
    path.write_bytes(packed := gzip.compress(path.read_bytes()))
    pipeline = small_pipeline(jdi.open_source(path), num_epochs=1)
    with pytest.raises(jdi.DataError, match=r"a\.gz, record 98: the data is corrupt"):
        raws(pipeline)
    assert (
        sum(raw.example_mask.sum() for raw in raws(dataclasses.replace(pipeline, on_error="skip")))
        == 98
    )
    path.write_bytes(packed[:-200])
    with pytest.raises(jdi.DataError, match="was changed or replaced"):
        raws(pipeline)
    with pytest.raises(jdi.DataError, match=r"a\.gz, record 9\d .*compressed file is truncated"):
        raws(small_pipeline(jdi.open_source(path), num_epochs=1, on_error="skip"))


def test_memory_does_not_grow_with_the_files(tmp_path):
    records = (record(index, filler=[os.urandom(100_000)]) for index in range(300))
    (path := tmp_path / "a.gz").write_bytes(
        gzip.compress(b"".join(map(tfrecord.frame, records)), 1)
    )
    pipeline = small_pipeline(
        jdi.open_source(path), shuffle_buffer_size=10, num_epochs=1, batch_size=2
    )
    raws(pipeline, 1)
    tracemalloc.start()
    with pipeline.host_batches(over(1)) as batches:
        assert sum(1 for _ in batches) == 150
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6  # Of 30 MB. The buffer has 1 MB.


def test_they_are_read_from_a_bucket(tmp_path, monkeypatch):
    (folder := tmp_path / "bucket").mkdir()
    local = small_pipeline(jdi.open_source(write_compressed(folder)))
    with Emulator(tmp_path).running() as emulator:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator.url)
        remote = small_pipeline(jdi.open_source("gs://bucket/train-*"))
        assert_same(raws(remote, 3, state_after(local, 1)), raws(local, 4)[1:])


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.config").write_text(
        "model { ssd { num_classes: 3 feature_extractor { type: 'ssd_mobilenet_v2' }"
        " image_resizer { fixed_shape_resizer { height: 16 width: 16 } } } }"
        "train_config { batch_size: 8 } train_input_reader { shuffle_buffer_size: 6"
        f" tf_record_input_reader {{ input_path: '{write_compressed(tmp_path)}' }} }}"
    )
    return "a.config"


def test_a_tfod_config_sets_the_buffer(config):
    described = jdi.Pipeline.from_config(config).describe()
    assert described.stages[1].arguments["buffer_size"] == 6
    assert "not exact" in described.warnings[0] and not described.facts["ignored_fields"]
    default = jdi.Pipeline.from_config(config, shuffle_buffer_size=None).describe()
    assert default.stages[1].arguments["buffer_size"] == 2048


@pytest.mark.filterwarnings("ignore:label_map.pbtxt has only")
def test_the_commands_take_them(config, capsys, caplog):
    assert main(["convert", "train-*", "unpacked"]) == 0
    assert "not exact" not in caplog.text
    assert main(["preview", config, "--step", "2", "--out", "a.png"]) == 0
    assert main(["preview", "train-*", "--out", "b.png"]) == 0
    assert main(["bench", config, "--batches", "1", "--rounds", "1"]) == 0
    assert main(["index", "train-*"]) == 0
    assert "cannot be indexed" in capsys.readouterr().out
    assert main(["check", config]) == 0
    assert "20 records" in capsys.readouterr().out
    (last := Path("train-00002-of-00003.gz")).write_bytes(last.read_bytes()[:-60])
    assert main(["check", "train-*"]) == 1
    assert "truncated" in (said := capsys.readouterr().out) and "19 records" in said
