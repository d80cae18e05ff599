"""What `convert` writes. Set TFOD to the folder of its environment to have TFOD read it."""

import dataclasses
import gzip
import hashlib
import io
import os
import shutil
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from converting import LABEL_MAP, convert, features, full, stored
from helpers import FIXTURES, NAMES, encode, painted, record, write_array_record, write_tfrecord
from kinds import with_everything
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input._src.io.images import Oriented, decode_bytes, decode_channel, stored_size
from jaxdet_input._src.sources.writer import shards

pytestmark = pytest.mark.filterwarnings("default::UserWarning")
both_formats = pytest.mark.parametrize("kind", ["array_record", "tfrecord"])

LABELS = "".join(
    f'item {{ id: {i} name: "{n}" frequency: RARE }}\n' for i, n in enumerate(NAMES, 1)
)
NOISE = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)

ABOUT_READING = ("unknown_names", "left_out", "faults")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tfrecord(tmp_path / "in.record", map(record, range(7)))
    (tmp_path / "labels.pbtxt").write_text(LABELS)
    return tmp_path


def ids(path):
    return [int(example.source_id.removeprefix("image-")) for example in jdi.open_source(path)]


def assert_is_full(found):
    example = full()
    rectangles = np.moveaxis(decode_bytes(example.image), -1, 0)
    special = {
        "masks": [*(rectangles[:2] > 0), np.zeros((40, 60))],
        "additional_channels": rectangles[:2],
    }
    channels = list(map(decode_channel, found.additional_channels))
    found = dataclasses.replace(found, additional_channels=channels)
    for field in dataclasses.fields(jdi.Example):
        value, expected = getattr(found, field.name), getattr(example, field.name)
        if isinstance(expected, dict):
            np.testing.assert_equal({key: value[key] for key in expected}, expected)
        else:
            np.testing.assert_array_equal(value, special.get(field.name, expected), field.name)
    assert not found.faults
    assert found.masks.items[2] is None


def assert_is_the_label_map(found):
    assert dataclasses.replace(found, aliases=LABEL_MAP.aliases) == LABEL_MAP
    assert found.label_of("/m/1") == 0
    assert found.to_ids([0, 1, 3]).tolist() == [0, 7, "x"]


@both_formats
def test_every_field_and_the_label_map_survive(kind):
    example = full()
    for field in dataclasses.fields(example):  # So that a new field cannot be forgotten.
        value = getattr(example, field.name)
        if value is None:  # `device/test_annotation_kinds.py` converts those.
            assert getattr(with_everything(0), field.name) is not None
        else:
            assert len(value) or field.name in ABOUT_READING
    assert convert(f"once --to {kind}", [example, jdi.Example(example.image)]) == 0
    assert convert("once twice") == 0
    for source in (
        jdi.open_source("once", format=kind),
        jdi.open_source("once/data*", label_map="once/label_map.pbtxt"),
        jdi.open_source("twice"),
    ):
        assert_is_full(source[0])
        assert source[1].boxes.shape == (0, 4)
        assert_is_the_label_map(source.label_map)
    assert jdi.open_source("once", label_map=["blé"]).label_map.to_ids([0]).tolist() == ["x"]
    # They go to the class that has them, where TFOD's CenterNet looks for them.
    red, green, blue = Path("once/label_map.pbtxt").read_text().split("item")[1:]
    assert ("keypoints" in red, '"top"' in green, '"bottom"' in blue) == (False, True, True)


def test_the_version_1_fixture_opens():
    source = jdi.open_source(FIXTURES / "v1/converted")
    assert_is_full(source[0])
    assert_is_the_label_map(source.label_map)


def test_a_record_keeps_all_its_keys_and_the_label_map_all_its_fields(folder):
    original = record(
        object__view=[b"left", b"", b"up"],
        object__keypoint__z=[1.0, 2.0, 3.0],
        object__mask=[encode(NOISE[..., 0])] * 3,
        key__sha256=[b"abc"],
        format=[b"jpg"],
        height=[1],
    )
    write_array_record(folder / "in.record", [original])
    Path("labels.pbtxt").write_bytes(b"\xef\xbb\xbf" + LABELS.encode())
    assert convert("in.record out --label-map labels.pbtxt") == 0
    height, width = painted(0).image.shape[:2]
    size = {"image/height": ("int64_list", [height]), "image/width": ("int64_list", [width])}
    assert stored("out") == [features(original) | size]
    assert Path("out/label_map.pbtxt").read_text() == LABELS


def test_keys_get_the_types_that_tfod_insists_on(folder):
    odd = {"source_id": [7], "object__class__label": [1.0] * 3, "object__area": [1, 2, 3]}
    write_tfrecord(folder / "in.record", [record(**odd, object__mask=[b""] * 3)])
    assert convert("in.record out.record") == 0
    (found,) = stored("out.record")
    assert found["image/source_id"] == ("bytes_list", [b"7"])
    assert found["image/object/class/label"] == ("int64_list", [1] * 3)
    assert found["image/object/area"] == ("float_list", [1, 2, 3])
    assert found["image/object/mask/weight"] == ("float_list", [0] * 3)
    assert all(mask.startswith(b"\x89PNG") for mask in found["image/object/mask"][1])


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        zlib.compress,
        lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:]),
    ],
)
def test_compressed_files_are_streamed_beside_others(pack, folder):
    Path("a.record.gz").write_bytes(pack(Path("in.record").read_bytes()))
    write_array_record(folder / "b.record", [record(9)])
    Path("c.record").touch()
    assert convert("a.record.gz b.record c.record out --shards 2 --label-map labels.pbtxt") == 0
    assert ids("out") == [*range(7), 9]
    assert ids("out/data.array_record-00001-of-00002") == [4, 5, 6, 9]


def test_shards_keep_the_order_and_do_not_depend_on_threads(monkeypatch, capsys):
    def files(path):
        return [file.read_bytes() for file in sorted(Path(path).iterdir())]

    assert convert("in.record one.record --shards 3 --threads 1") == 0
    out, err = capsys.readouterr()
    assert "7 records with 21 objects" in out
    assert "Converting: 100%" in err
    assert ids(out.split("input_path: ")[1].split("\n")[0]) == list(range(7))
    assert convert("in.record four.record --shards 3 --threads 4") == 0
    assert files("one.record") == files("four.record")
    assert convert("in.record many --shards 99") == 0
    assert ids("many/data.array_record@7") == list(range(7))
    monkeypatch.setattr(shards, "SHARD_BYTES", 4 * len(record()))
    assert convert("in.record by_size") == 0
    assert ids("by_size/data.array_record@2") == list(range(7))


def test_max_size_shrinks_all_that_is_in_pixels(folder):
    example, small = full(size=(80, 120)), full(size=(20, 30))
    speck = np.zeros((3, 80, 120), bool)
    speck[:, 41, 61] = True
    jpeg = dataclasses.replace(example, image=encode(decode_bytes(example.image), "JPEG"))
    assert convert("large", [example, small, dataclasses.replace(jpeg, masks=speck)]) == 0
    assert convert("large out --max-size 30") == 0
    found, untouched, photo = jdi.open_source("out")
    assert (stored_size(found.image), photo.image[:2]) == ((20, 30), b"\xff\xd8")
    assert untouched.image == small.image
    np.testing.assert_array_equal(found.boxes, example.boxes)
    np.testing.assert_array_equal(found.keypoints, example.keypoints)
    np.testing.assert_allclose(found.area, example.area / 16)
    cover = decode_bytes(example.image).reshape(20, 4, 30, 4, 3).mean((1, 3))
    np.testing.assert_allclose(decode_bytes(found.image), cover, atol=45)
    np.testing.assert_allclose(decode_channel(found.additional_channels[1]), cover[..., 1], atol=45)
    np.testing.assert_array_equal(found.masks[0], cover[..., 0] >= 127.5)
    assert np.argwhere(photo.masks[0]).tolist() == [[10, 15]]
    assert stored("out")[0]["image/width"] == ("int64_list", [30])


def test_shrinking_keeps_numerical_masks_numerical_and_renews_the_hash(folder):
    keys = {"encoded": [encode(NOISE)], "key__sha256": [b"old"]}
    write_tfrecord(folder / "in.record", [record(**keys, object__mask=[1.0] * (3 * 40 * 60))])
    assert convert("in.record out --max-size 6") == 0
    (found,) = stored("out")
    assert found["image/object/mask"] == ("float_list", [1] * (3 * 4 * 6))
    digest = hashlib.sha256(found["image/encoded"][1][0]).hexdigest()
    assert found["image/key/sha256"][1] == [digest.encode()]


KEPT = [encode(NOISE, kind) for kind in ("JPEG", "PNG", "BMP")]
NOT_FOR_TFOD = [
    *(encode(NOISE, kind) for kind in ("GIF", "WEBP", "TIFF")),
    encode(Image.fromarray(NOISE).quantize(), "BMP"),
]


def test_image_bytes_are_kept_unless_tfod_could_not_decode_them(capsys):
    examples = list(map(jdi.Example, KEPT + NOT_FOR_TFOD))
    assert convert("ours", examples) == 0
    assert [example.image for example in jdi.open_source("ours")] == KEPT + NOT_FOR_TFOD
    assert convert("theirs --to tfrecord", examples) == 0
    images = [example.image for example in jdi.open_source("theirs")]
    assert images[:3] == KEPT
    for image, before in zip(images[3:], NOT_FOR_TFOD, strict=True):
        assert image.startswith(b"\x89PNG")
        np.testing.assert_array_equal(decode_bytes(image), decode_bytes(before))
    assert "4 images were encoded as PNG" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_an_image_that_exif_turns_is_written_upright(kind):
    pixels, exif = painted(0, (40, 60)).image, Image.Exif()
    exif[0x0112] = 6
    image = Oriented(encode(pixels, kind, exif=exif, quality=100, subsampling=0), 6)
    assert convert("out", [jdi.Example(image)]) == 0
    (turned,) = jdi.open_source("out")
    assert not Image.open(io.BytesIO(turned.image)).getexif()
    assert np.abs(decode_bytes(turned.image) - np.rot90(pixels, -1).astype(int)).mean() < 2


def test_without_a_label_map_the_records_own_names_make_one(folder, capsys):
    assert convert("in.record out") == 0
    assert jdi.open_source("out").label_map.names == NAMES
    assert "only the classes that these records name" in capsys.readouterr().err
    for name, texts in {"clash": [b"blue", b"green", b"red"], "nameless": None}.items():
        write_tfrecord(folder / "in.record", [record(), record(object__class__text=texts)])
        assert convert(f"in.record {name}") == 0
        assert jdi.open_source(name).label_map is None
        assert "There is no label map" in capsys.readouterr().err


def test_classes_that_share_a_name_stay_apart():
    example = jdi.Example(encode(NOISE), [[0, 0, 1, 1]] * 2, [0, 1])
    for name, aliases in {"plain": {}, "aliased": {"/m/0": 0, "/m/1": 1}}.items():
        assert convert(name, [example], jdi.LabelMap(("bat", "bat"), aliases)) == 0
        assert jdi.open_source(name)[0].labels.tolist() == [0, 1]


def test_objects_that_the_label_map_lacks_are_kept_and_reported(capsys):
    example = jdi.Example(encode(NOISE), [[0, 0, 1, 1]] * 2, [-1, 0], unknown_names=["yak"])
    assert convert("out", [example]) == 0
    assert "Kept 1 objects of classes that the label map lacks: 'yak'" in capsys.readouterr().err
    found = jdi.open_source("out")[0]
    assert (found.labels.tolist(), found.unknown_names) == ([-1, 0], ("yak",))
    assert jdi.open_source("out", label_map=["yak", "red"])[0].labels.tolist() == [0, 1]
    Path("labels.pbtxt").write_text('item { id: 1 name: "cat" }')
    assert convert("in.record wrong --label-map labels.pbtxt") == 1
    assert "Is it the right label map?" in capsys.readouterr().err


def test_what_cannot_be_kept_exactly_is_reported(folder, capsys):
    assert convert("out", [jdi.Example(encode(NOISE), image_extras={"time": 1.7e9 + 0.5})]) == 0
    assert "1 records have 'time' rounded to float32" in capsys.readouterr().out
    assert convert("no", [dataclasses.replace(full(), faults={"masks": "a bad polygon."})]) == 1
    assert "record 0, image 'image-0': a bad polygon." in capsys.readouterr().err
    write_tfrecord(folder / "in.record", [record(object__mask=[b"one for three boxes"])])
    assert convert("in.record copied") == 0
    assert "1 records have unusable masks, copied as is" in capsys.readouterr().out
    assert convert("in.record shrunk --max-size 8") == 1


BAD = {
    "looks like pixels": record(2, object__bbox__xmax=[30.0] * 3),
    "cannot be decoded": record(2, encoded=[encode(NOISE, "JPEG")[:999]]),
    "not a tf.Example": b"\xff\xff",
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_record_stops_it_or_is_left_out_and_listed(cause, folder, capsys):
    write_tfrecord(folder / "in.record", [record(0), record(1), BAD[cause], record(3)])
    assert convert("in.record out") == 1
    error = capsys.readouterr().err
    assert all(part in error for part in ("in.record, record 2", cause, "--on-error skip"))
    assert not list(folder.glob("*out*"))
    assert convert("in.record out --on-error skip") == 0
    assert "Left out 1 bad records" in capsys.readouterr().err
    assert ids("out") == [0, 1, 3]
    (line,) = Path("out/skipped.txt").read_text().splitlines()
    assert (line.count("in.record, record 2"), cause in line) == (1, True)


def test_mostly_bad_data_fails_early_even_when_skipping(folder, capsys):
    write_tfrecord(folder / "in.record", [record(), *[b"\xff"] * 999])
    assert convert("in.record out --on-error skip") == 1
    assert "99 of 100 records are bad" in capsys.readouterr().err


def test_the_manifest_guards_the_dataset(folder):
    assert convert("in.record out.record") == convert("other", [full()]) == 0
    with pytest.raises(jdi.DataError, match="different label maps"):
        jdi.open_source(["out.record", "other"])
    assert len(jdi.open_source(["out.record", "other"], label_map=NAMES)) == 8
    (shard,) = Path("out.record").glob("data*")
    assert jdi.open_source(shutil.copy(shard, folder)).label_map is None
    os.truncate(shard, jdi.open_source(shard)._shards[0].offsets[3])
    with pytest.raises(jdi.DataError, match=r"was written with.*truncated"):
        jdi.open_source("out.record")
    Path("other/jaxdet_input.manifest").write_text('{"version": 3}')
    with pytest.raises(jdi.DataError, match="reads versions 1 and 2, not 3"):
        jdi.open_source("other")


_TFOD_READS = """
import glob, numpy as np, tensorflow as tf
from object_detection.data_decoders.tf_example_decoder import TfExampleDecoder
from object_detection.protos.input_reader_pb2 import PNG_MASKS
def read(folder, **options):
    decoder = TfExampleDecoder(True, PNG_MASKS, f"{folder}/label_map.pbtxt", **options)
    return list(tf.data.TFRecordDataset(glob.glob(f"{folder}/data*")).map(decoder.decode))
(found,) = read("full", num_keypoints=2, use_keypoint_label_map=True, num_additional_channels=2,
                load_multiclass_scores=True)
np.savez("full", **{key.removeprefix("groundtruth_"): found[key].numpy() for key in found})
np.save("images", [each["image"].numpy() for each in read("images")])
"""


@pytest.mark.skipif("TFOD" not in os.environ, reason="needs TFOD")
def test_tfod_reads_it():
    assert convert("full --to tfrecord", [full()]) == 0
    assert convert("images --to tfrecord", map(jdi.Example, KEPT + NOT_FOR_TFOD)) == 0
    subprocess.run([f"{os.environ['TFOD']}/bin/python", "-c", _TFOD_READS], check=True)
    np.testing.assert_array_equal(np.load("images.npy"), [*map(decode_bytes, KEPT + NOT_FOR_TFOD)])
    found, example = np.load("full.npz"), full()
    pixels = decode_bytes(example.image)
    same = ("boxes", "weights", "area", "is_crowd", "difficult", "group_of", "keypoints")
    expected = {name: getattr(example, name) for name in same} | {
        "image": pixels,
        "classes": [1, 2, 4],
        "instance_masks": np.moveaxis(pixels > 0, -1, 0) * [[[1]], [[1]], [[0]]],
        "instance_mask_weights": example.mask_weights,
        "keypoint_visibilities": np.array(example.keypoint_visibility) > 0,
        "multiclass_scores": example.scores.ravel(),
        "image_additional_channels": pixels[..., :2],
        "image_classes": [1, 4],
        "image_confidences": [1, 0],
        "verified_neg_classes": [2],
        "not_exhaustive_classes": [4],
    }
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, name)
