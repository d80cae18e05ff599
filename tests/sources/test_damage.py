"""Files with bytes cut or changed give the right data, or one of our errors.

Set JAXDET_INPUT_DAMAGE=20 for twenty times as many cases.
"""

import contextlib
import gzip
import os
import random
import re
import zlib
from pathlib import Path

import pytest
from config_texts import LABELS, TFOD, YAML, settings
from converting import convert, full
from helpers import NAMES, over, record, small_pipeline, write_array_record, write_tfrecord

import jaxdet_input as jdi
from jaxdet_input._src.core.fields import OPTIONAL_FIELDS
from jaxdet_input._src.io.label_map_file import read_label_map
from jaxdet_input._src.sources.formats.records import tf_example, tfrecord_index

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RECORDS = [record(index) for index in range(3)]
_SYNTAX = b"{}[]<>:,;#\"'\\-.*&!|%@? \n\t\x0009e"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tfrecord(tmp_path / "train.record", RECORDS)
    (tmp_path / "labels.pbtxt").write_text(LABELS)
    return tmp_path


def damaged(content, cases):
    """Copies that are cut short, or have a stretch missing, or have one byte changed."""
    rng = random.Random(0)
    places = [i for i in range(len(content)) if any(content[max(i - 8, 0) : i + 8])]  # No padding.
    for _ in range(cases * int(os.environ.get("JAXDET_INPUT_DAMAGE", 1))):
        place = rng.choice(places)
        head, byte, tail = content[:place], content[place], content[place + 1 :]
        changed = (byte ^ 1 << rng.randrange(8), rng.randrange(256), rng.choice(_SYNTAX))
        cuts = (head, head + tail, head + tail[rng.randrange(30) :])
        yield rng.choice([*cuts, *(head + bytes([new]) + tail for new in changed)])


def outcomes(path, cases, read):
    """Each damaged copy of a file that `read` accepts, with its result. Some must be refused."""
    refused = 0
    for content in damaged(Path(path).read_bytes(), cases):
        Path(path).unlink()  # So that a copy of the same size is never taken for the last.
        Path(path).write_bytes(content)
        try:
            result = read()
        except (jdi.DataError, jdi.ConfigError):
            refused += 1
        else:
            yield content, result
    assert refused


def content_of(example):
    return example.image, example.source_id, example.boxes.tolist(), example.labels.tolist()


def read_all(path):
    """Each record's content, or None where it is refused."""
    source = jdi.open_source(path)
    found = [None] * len(source)
    for index in range(len(source)):
        with contextlib.suppress(jdi.DataError):
            found[index] = content_of(source[index])
    return found


@pytest.mark.parametrize("write", [write_tfrecord, write_array_record])
def test_record_files(write, folder):
    path = write(folder / "data", RECORDS)
    whole, expected = path.read_bytes(), read_all(path)
    for content, found in outcomes(path, 250, lambda: read_all(path)):
        assert all(each in (None, right) for each, right in zip(found, expected, strict=False))
        # A TFRecord file that ends between two records is a good, shorter one.
        assert len(found) == 3 or (write is write_tfrecord and whole.startswith(content))


@pytest.mark.parametrize("pack", [lambda data: gzip.compress(data, mtime=0), zlib.compress])
def test_compressed_files(pack):
    def read():
        if convert("packed out --overwrite --to tfrecord"):
            raise jdi.DataError
        return read_all("out")

    Path("packed").write_bytes(pack(Path("train.record").read_bytes()))
    assert all(found == read_all("train.record") for _, found in outcomes("packed", 40, read))


def test_indexes(folder):
    expected = read_all("train.record")
    index = tfrecord_index.INDEXER.path_of(folder / "train.record")
    for content in damaged(index.read_bytes(), 100):
        index.write_bytes(content)
        assert read_all("train.record") == expected


def test_manifests():
    def read():
        return jdi.open_source("out").label_map, read_all("out")

    assert convert("out --to tfrecord", [full()]) == 0
    expected = read()
    assert all(found == expected for _, found in outcomes("out/jaxdet_input.manifest", 100, read))


def test_records_that_were_damaged_before_their_checksum_was_taken(folder):
    def read():
        example = tf_example.TfodParser(jdi.LabelMap(NAMES)).example(
            Path("one").read_bytes(), OPTIONAL_FIELDS, lambda: 0
        )
        asked = {"masks": True, "keypoints": True, "num_additional_channels": 2}
        pipeline = small_pipeline([example], unknown_classes="drop", batch_size=1, **asked)
        with pipeline.host_batches(over(1)) as batches:
            objects = next(batches).objects
        write_tfrecord(folder / "in", [Path("one").read_bytes()])
        assert convert("in small --max-size 9 --overwrite --to tfrecord") in (0, 1)
        return objects["boxes"][objects["valid"]]

    assert convert("out", [full()]) == 0
    Path("one").write_bytes(jdi.open_source("out")._shards[0].read(0))
    for _, boxes in outcomes("one", 60, read):
        assert ((boxes[:, :2] >= 0) & (boxes[:, :2] < boxes[:, 2:]) & (boxes[:, 2:] <= 1)).all()


def test_label_maps():
    """Each item has a line, and one whose line is intact keeps its id and its name."""
    lines = {
        line.encode(): (int(re.findall(r"id: (\d)", line)[0]), line.split('"')[-2])
        for line in LABELS.splitlines()
    }
    path = Path("labels.pbtxt")
    for content, found in outcomes(path, 400, lambda: read_label_map(path)):
        for id_, name in (lines[line] for line in content.split(b"\n") if line in lines):
            assert found.names[id_ - 1] == name


# By the word that sets it. Damage to other lines must leave a setting as it is.
SETTINGS = {
    "batch_size": "batch_size",
    "num_classes": "num_classes",
    "resize": "_resizer",
    "max_boxes": "max_",
    "dtype": "bfloat16",
    "augment": "random_",
    "source": "train.record|labels.pbtxt",
}


@pytest.mark.parametrize("name", ["pipeline.config", "pipeline.yaml"])
def test_configs(name):
    def read():
        pipeline = jdi.Pipeline.from_config(name)
        if pipeline.source is None:
            pipeline.describe()  # Raises the error of a config that names no data.
        return settings(pipeline)

    text = YAML if name.endswith("yaml") else TFOD
    Path(name).write_text(text)
    expected = read()
    for content, found in outcomes(name, 200, read):
        lines = content.decode().split("\n")
        for setting, word in SETTINGS.items():
            if all(line in lines for line in text.split("\n") if re.search(word, line)):
                assert found[setting] == expected[setting], content


def test_an_unknown_optimiser_is_ignored():
    Path("a.config").write_text(TFOD)
    Path("b.config").write_text(TFOD.replace("use_bf", "optimizer { lion { b: [1] } } use_bf"))
    assert settings(jdi.Pipeline.from_config("a.config")) == settings(
        jdi.Pipeline.from_config("b.config")
    )


ODD_VALUES = {
    "pipeline.config": [
        '"\\000"',
        '"a\0"',
        '"~nobody_has_this_name/a"',
        "9" * 400,
        "9" * 5000,
        "{}",
    ],
    "pipeline.yaml": [
        *("!!bool maybe", "!!int ''", "!!timestamp x", "!!map x", "!!set {a}", "!!binary YQ=="),
        *(
            "2001-13-01",
            "~nobody_has_this_name/a",
            "9" * 400,
            "9" * 5000,
            "{[a]: b}",
            "[[]]",
            ".nan",
        ),
    ],
}


@pytest.mark.parametrize("name", ODD_VALUES)
def test_values_that_one_changed_byte_rarely_makes(name):
    text, refused = YAML if name.endswith("yaml") else TFOD, 0
    for old in ("train.record", "labels.pbtxt", "0.25|25e-2", "16", "true"):
        for new in ODD_VALUES[name]:
            Path(name).write_text(re.sub(f'"?({old})"?', lambda _, new=new: new, text, count=1))
            try:
                jdi.Pipeline.from_config(name)
            except (jdi.DataError, jdi.ConfigError):
                refused += 1
    assert refused > 4 * len(ODD_VALUES[name])
