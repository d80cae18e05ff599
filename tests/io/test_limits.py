"""Input past a limit is refused before it takes memory."""

import contextlib
import gzip
import struct
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest
from annotated import DATASETS, write
from converting import convert, full
from helpers import ROOT, encode, over, record, small_pipeline, write_array_record, write_tfrecord
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input._src.core import limits
from jaxdet_input._src.io import images, pillow, textproto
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


@pytest.mark.parametrize(
    "value",
    ['"%s"' % ("x" * MIB), '"%s"' % (r"\n" * MIB), '"" ' * MIB, "x" * MIB],
    ids=["string", "escapes", "pieces", "word"],
)
def test_a_long_value_in_the_text_format(value):
    Path("in").write_text(f"\nname: {value}")
    with within(40 * MIB), pytest.raises(jdi.ConfigError, match=r"line 2: .*100,000 char") as error:
        textproto.read_textproto(Path("in"))
    assert len(str(error.value)) < 300


def test_blanks_and_comments_take_no_memory_of_their_own():
    Path("in").write_text(" " * MIB + "# " * MIB + "\n" * MIB + 'a: "%s"' % ("x" * 99_000))
    with within(40 * MIB):
        assert len(textproto.read_textproto(Path("in")).value()["a"]) == 99_000


def test_keypoints_that_would_need_a_column_for_each_object(folder):
    count = 30_000
    features = {f"object__bbox__{side}": [0.5] * count for side in ("xmin", "xmax", "ymin", "ymax")}
    features |= {f"object__keypoint__{axis}": [0.5] * count for axis in "xy"}
    features |= {"object__class__label": [1] * count, "object__class__text": None}
    stored = record(**features, object__keypoint__text=[b"%d" % index for index in range(count)])
    with within(40 * MIB):
        faults = jdi.open_source(write_tfrecord(folder / "in", [stored]))[0].faults
    assert "over the limit of 10,000,000 keypoints" in faults["keypoints"]
    write(folder, DATASETS["yolo"] | {"data.yaml": "train: images\nkpt_shape: [9999999999, 3]"})
    with pytest.raises(jdi.DataError, match="kpt_shape must be"):
        jdi.open_source("data.yaml")


def test_a_name_that_promises_billions_of_shards():
    for shard in (0, 2):
        write_tfrecord(Path(f"a.record-{shard}-of-20260101120000"), [record()])
    with pytest.warns(UserWarning, match=r"record-1-of.*record-6-of.* and 20260101119993 more"):
        assert len(jdi.open_source("a.record-*")) == 2


def test_merging_boxes_takes_memory_in_proportion_to_their_number():
    def memory(count):
        options = {"max_boxes": count, "max_input_boxes": count, "num_classes": 3, "batch_size": 1}
        pipeline = small_pipeline(merge_multiple_boxes=True, **options)
        (raw,) = pipeline.specs(over(1), transform=False)
        with jax.set_mesh(raw.key.sharding.mesh):
            return (
                pipeline._program.trace(raw).lower().compile().memory_analysis().temp_size_in_bytes
            )

    assert memory(8000) < 12 * memory(800)


def test_equal_boxes_merge_into_the_first_wherever_they_stand():
    boxes = np.array([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.6], [0.1, 0, 0.5, 0.5]])[[2, 0, 2, 1, 0, 2]]
    source = [jdi.Example(full().image, boxes, [0, 1, 2, 0, 1, 0])]
    options = {"merge_multiple_boxes": True, "num_classes": 3, "max_boxes": 2, "batch_size": 1}
    with pytest.warns(UserWarning, match="max_boxes"):
        batch = small_pipeline(source, **options).batch_at(0, over(1))
    np.testing.assert_allclose(batch.boxes[0], boxes[:2])
    assert (batch.classes.tolist(), batch.num_truncated[0]) == ([[[1, 0, 1], [0, 1, 0]]], 1)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "I;16"])
def test_a_large_image_shrinks_in_strips_to_the_same_pixels(mode, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 2**16, (1500, 1000, 3), np.uint16)
    picture = Image.fromarray(noise[..., 0] if mode == "I;16" else noise.astype(np.uint8))
    stored = encode(picture.convert(mode), compress_level=0)
    whole = Image.fromarray(images.decode_bytes(stored)).resize((60, 90), Image.Resampling.BILINEAR)
    monkeypatch.setattr(pillow, "_STRIP_PIXELS", 70_000)
    canvas = np.zeros((90, 60, 3), np.uint8)
    with within(MIB):  # NumPy's copies count, and Pillow's one does not.
        images.decode_into(canvas, stored, (1500, 1000))
    np.testing.assert_array_equal(canvas, whole)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["PNG", "TIFF", "BMP", "GIF", "WEBP"])
def test_pillows_own_limit_neither_warns_nor_is_changed(format, monkeypatch):
    stored = encode(np.zeros((300, 400, 3), np.uint8), format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    monkeypatch.setattr(pillow, "_STRIP_PIXELS", 10_000)
    assert images.decode_into(np.zeros((30, 40, 3), np.uint8), stored, images.stored_size(stored))
    assert images.decode_channel(stored).shape == (300, 400)
    assert Image.MAX_IMAGE_PIXELS == 100_000


def test_the_manual_states_them():
    page = (ROOT / "docs/limits.md").read_text()
    stated = {
        name: limit for name, limit in vars(limits).items() if name.isupper() and name[0] != "_"
    }
    assert len(stated) > 10
    for name, limit in stated.items():
        units = {"BYTES": f"{limit // MIB} MiB", "SECONDS": f"{limit:g} s"}
        assert f"| {units.get(name.rpartition('_')[2], f'{limit:,}')} |" in page, name
