"""Input past a limit is refused before it takes memory."""

import contextlib
import gzip
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from converting import convert, full
from helpers import ROOT, record, small_pipeline, write_array_record, write_tfrecord

import jaxdet_input as jdi
from jaxdet_input._src.core import limits
from jaxdet_input._src.io import textproto
from jaxdet_input._src.sources.formats.records import tfrecord

pytestmark = pytest.mark.filterwarnings("default::UserWarning")

MIB = 2**20


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@contextlib.contextmanager
def within(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def header(length):
    packed = struct.pack("<Q", length)
    return packed + struct.pack("<I", tfrecord._checksum(packed))


@pytest.mark.parametrize("length", [limits.MAX_RECORD_BYTES + 1, 2**64 - 1])
def test_a_huge_length_with_a_good_checksum(length, capsys):
    with Path("plain").open("wb") as file:
        file.write(header(length))
        file.truncate(limits.MAX_RECORD_BYTES + 17)  # Sparse.
    Path("packed").write_bytes(gzip.compress(header(length)) + gzip.compress(bytes(MIB)) * 1000)
    with within(8 * MIB):
        with pytest.raises(jdi.DataError, match=rf"record 0.*{length:,} bytes, over the limit"):
            jdi.open_source("plain")
        assert convert("packed out") == 1
    assert "over the limit" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("unit", "message"),
    [(bytes(16), "length field is corrupt"), (tfrecord.frame(b""), "too many to skip")],
)
def test_a_gzip_bomb(unit, message, capsys):
    Path("bomb").write_bytes(gzip.compress(unit * MIB) * 64)
    with within(8 * MIB):
        assert convert("bomb out --on-error skip --shards 2") == 1
    assert message in capsys.readouterr().err


def test_a_compressed_file_is_never_held_whole():
    Path("in").write_bytes(gzip.compress(tfrecord.frame(record(note=[bytes(MIB // 4)]))) * 100)
    with within(8 * MIB):
        assert convert("in out --threads 2 --to tfrecord") == 0


def test_a_large_record_is_neither_read_from_an_array_record_nor_written(
    folder, monkeypatch, capsys
):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 500)
    source = jdi.open_source(write_array_record(folder / "in", [record(note=[bytes(500)])]))
    with pytest.raises(jdi.DataError, match=r"in, record 0.*over the limit of 500"):
        source[0]
    assert convert("out", [full()]) == 1
    assert "over the limit of 500" in capsys.readouterr().err


def test_too_many_objects(folder):
    count = limits.MAX_OBJECTS + 1
    path = write_tfrecord(folder / "in", [record(object__class__label=[1] * count)])
    source = jdi.open_source(path)
    with within(4 * MIB), pytest.raises(jdi.DataError, match="1,000,001 objects, over the limit"):
        source[0]
    crowd = jdi.Example(full().image, np.zeros((count, 4), np.float32), np.zeros(count, int))
    with pytest.raises(jdi.DataError, match=r"record 0.*objects, over the limit"):
        small_pipeline([crowd]).batch_at(0)


def chain(link, length, first="[x]"):
    lines = (f"a{i + 1}: &a{i + 1} {link.replace('@', f'*a{i}')}\n" for i in range(length))
    return f"a0: &a0 {first}\n" + "".join(lines)


YAML_BOMBS = {
    "lists": (chain("[@, @, @, @, @, @, @, @, @]", 30), "over 1,000,000 values"),
    "merges": (chain("{<<: [@, @, @]}", 25, "{x: 1}"), "over 1,000,000 values"),
    "long text": (chain("[@, @, @, @, @]", 6, "x" * 10_000), "over 1,000,000 values"),
    "brackets": ("augment: " + "[" * 100_000, "nested more than 64"),
    "dashes": ("augment:\n" + "- " * 100_000, "nested more than 64"),
    "deep aliases": (chain("[@]", 5000), "nested more than 64"),
    "cycle": ("augment: &a [*a]", "inside its own anchor"),
}


@pytest.mark.parametrize("name", YAML_BOMBS)
def test_a_yaml_bomb(name):
    text, message = YAML_BOMBS[name]
    Path("bomb.yaml").write_text(text)
    with pytest.raises(jdi.ConfigError, match=rf"bomb.yaml, line \d+: .*{message}"):
        jdi.Pipeline.from_config("bomb.yaml")


def test_a_yaml_bomb_as_yolos_class_names():
    Path("data.yaml").write_text(YAML_BOMBS["lists"][0] + "train: .\nnames: *a30")
    with pytest.raises(jdi.DataError, match="over 1,000,000 values"):
        jdi.open_source("data.yaml")


def test_ordinary_aliases_work(folder):
    write_tfrecord(folder / "in", [record()])
    Path("config.yaml").write_text(
        "train: &train {source: in, batch_size: 8}\neval: {<<: *train, max_boxes: 3}\n"
        "resize: {fixed_shape_resizer: {height: &side 16, width: *side}}"
    )
    pipeline = jdi.Pipeline.from_config("config.yaml", "eval")
    assert (pipeline.batch_size, pipeline.max_boxes, pipeline.resize.width) == (8, 3, 16)


def test_the_text_format_at_and_past_its_limits(folder, monkeypatch):
    def read(text):
        (folder / "in").write_text(text)
        return textproto.read_textproto(folder / "in")

    assert read("a {" * 64 + "}" * 64).value()
    with pytest.raises(jdi.ConfigError, match="nested more than 64"):
        read("a {" * 65 + "}" * 65)
    monkeypatch.setattr(textproto, "MAX_CONFIG_VALUES", 5000)
    assert read("a: 1 " * 5000).value() == {"a": [1] * 5000}
    with pytest.raises(jdi.ConfigError, match="over 5,000 values"):
        read("a: 1 " * 5001)


@pytest.mark.parametrize("name", ["huge.config", "huge.yaml"])
def test_a_data_file_in_place_of_a_config(name):
    with Path(name).open("wb") as file:
        file.truncate(2**32)
    with within(20 * MIB), pytest.raises(jdi.ConfigError, match="over the limit of 16,777,216"):
        jdi.Pipeline.from_config(name)


def test_the_manual_states_them():
    page = (ROOT / "docs/limits.md").read_text()
    sizes = [f"{size // MIB} MiB" for size in (limits.MAX_RECORD_BYTES, limits.MAX_CONFIG_BYTES)]
    counts = (
        limits.MAX_PIXELS,
        limits.MAX_OBJECTS,
        limits.MAX_CONFIG_DEPTH,
        limits.MAX_CONFIG_VALUES,
    )
    for limit in (*sizes, *(f"{count:,}" for count in counts)):
        assert f"| {limit} |" in page
