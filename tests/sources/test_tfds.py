import json
import pickle
import shutil
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from annotated import JPEG, MASK, assert_is_the_dog
from helpers import encode, python, small_pipeline
from tfds_data import LABEL, F, objects, one, prepare

import jaxdet_input as jdi


@pytest.mark.parametrize("file_format", ["array_record", "tfrecord"])
def test_a_prepared_dataset_by_name_or_folder(file_format, tmp_path, monkeypatch):
    features = objects(is_crowd=np.bool_, area=np.int64, id=np.int64)
    folder = prepare(
        tmp_path, "pets", features, one(is_crowd=True, area=9, id=4), file_format, "1.10.0"
    )
    old = shutil.copytree(folder, folder.with_name("1.9.0"))
    next(old.glob("*-train.*")).unlink()
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    for path in ("tfds:pets", "tfds:pets/2017", "tfds:pets/2017:1.10.*", folder, tmp_path / "pets"):
        source = pickle.loads(pickle.dumps(jdi.open_source(path, split="train")))
        assert source.source_ids(range(len(source))) == ["1", "2"]
    example = assert_is_the_dog(source)
    assert (example.image, example.is_crowd.tolist(), example.area.tolist()) == (JPEG, [True], [9])
    assert example.object_extras["objects/id"].tolist() == [4]
    assert "tensorflow" not in sys.modules
    assert jdi.open_source(folder, split="val", label_map=["dog"])[0].labels.tolist() == [0]

    config = tmp_path / "pets.yaml"
    config.write_text("source: tfds:pets\nbatch_size: 8\nresize: fixed_shape_resizer")
    assert jdi.Pipeline.from_config(config, "eval").source.source_ids([0]) == ["3"]
    with pytest.warns(UserWarning, match="several splits"):
        assert len(jdi.open_source(folder)) == 3
    for path, split, message in [
        ("tfds:pets/2017:1.9.0", "train", "Shards are missing.*pets-train"),
        ("tfds:pets", "test", "no split 'test'. Found: train, validation"),
        ("tfds:coco/2017", "train", "not prepared.*nothing is downloaded"),
    ]:
        with pytest.raises(jdi.DataError, match=message):
            jdi.open_source(path, split=split)


def first(*arguments):
    source = jdi.open_source(prepare(*arguments), split="train")
    return source, source[0]


def test_coco_labels_lead_back_to_category_ids(tmp_path):
    source, example = first(tmp_path, "coco", objects(F.ClassLabel(num_classes=80)), one(11))
    assert source.label_map.to_ids([*example.labels, 0, 79]).tolist() == [13, 1, 90]


def test_lvis_has_masks_and_image_labels(tmp_path):
    features = objects(segmentation=F.Image(shape=(None, None, 1)))
    features["neg_category_ids"] = F.Sequence(LABEL)
    (mask := tmp_path / "mask.png").write_bytes(encode(MASK.astype(np.uint8)))
    content = one(segmentation=str(mask)) | {"neg_category_ids": [0]}
    source, example = first(tmp_path, "lvis", features, content)
    np.testing.assert_array_equal(example.masks, [MASK])
    assert (example.negative_labels, source.label_map.to_ids([1]).tolist()) == ([0], [2])


@pytest.mark.parametrize(
    ("name", "group", "label", "box"),
    [
        ("open_images_v4", "bobjects", "label", [0.25, 0.1, 0.5, 0.5]),
        ("kitti", "objects", "type", [0.5, 0.1, 0.75, 0.5]),
        ("wider_face", "faces", None, [0.25, 0.1, 0.5, 0.5]),
    ],
)
def test_datasets_with_keys_of_their_own(name, group, label, box, tmp_path):
    features = {"bbox": F.BBoxFeature()} | ({label: LABEL, "a_source": LABEL} if label else {})
    content = {"bbox": F.BBox(*box)} | ({label: 1, "a_source": 0} if label else {})
    source, example = first(tmp_path, name, {group: F.Sequence(features)}, {group: [content]})
    np.testing.assert_allclose(example.boxes, [[0.25, 0.1, 0.5, 0.5]])
    assert source.label_map.names[example.labels[0]] == ("dog" if label else "face")


def test_boxes_in_pixels(tmp_path):
    features = objects(bbox=F.BBoxFeature(bbox_format="XYWH"))
    assert_is_the_dog(first(tmp_path, "pets", features, one(bbox=np.array([8.0, 10, 32, 20])))[0])


def test_what_cannot_be_read_is_called_so(tmp_path):
    folder = prepare(tmp_path, "digits", {"label": LABEL}, {"label": 0})
    with pytest.raises(jdi.DataError, match=r"no detection dataset.*label"):
        jdi.open_source(folder, split="train")
    info = json.loads((file := folder / "dataset_info.json").read_text())
    file.write_text(json.dumps(info | {"fileFormat": "parquet"}))
    with pytest.raises(jdi.DataError, match="stored as parquet"):
        jdi.open_source(folder, split="train")


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("tfds"), "pets", objects(), one(), train=25)


def ids(source):
    return [int(id_) for id_ in source.source_ids(range(len(source)))]


@pytest.mark.parametrize(
    "split",
    [
        *("train[:80%]+validation", "train[10%:50%]", "train[-3:]", "train[7:19] + train[:9]"),
        *("train[1shard]", "train[:33.3%]", "all", "validation+train", tfds.Split.TRAIN),
        tfds.even_splits("train", 3)[1],
        tfds.core.ReadInstruction("train", from_=5, to=50, unit="%"),
    ],
    ids=str,
)
def test_a_slice_has_the_records_that_tfds_gives(split, pets):
    theirs = tfds.builder_from_directory(pets).as_data_source(split)
    expected = [int(record["image/id"]) for record in theirs]
    assert ids(jdi.open_source(pets, split=split)) == expected
    assert ids(pickle.loads(pickle.dumps(jdi.open_source(theirs)))) == expected


def test_slices_are_told_apart_and_name_their_records(pets):
    sources = [jdi.open_source(pets, split=s) for s in ("train[:3]", "train[1:4]", "train")]
    assert len({source.fingerprint for source in sources}) == 3
    assert jdi.open_source(pets, split="train[:100%]").fingerprint == sources[2].fingerprint
    assert sources[1].locate(0) == sources[2].locate(1)
    assert ids(jdi.open_source(pets, split="val[:2]+train[:1]")) == [26, 27, 1]
    assert jdi.drop_empty(sources[1]).source_ids([0]) == ["2"]


def test_a_builder_or_its_data_sources(pets):
    builder = tfds.builder_from_directory(pets)
    assert ids(jdi.open_source(builder, split="train[:2]")) == [1, 2]
    assert ids(jdi.open_source(builder.as_data_source(), split="validation"))[0] == 26
    pipeline = small_pipeline(builder.as_data_source("train[2:]"), shuffle=False)
    assert pipeline.source.label_map.names == ("cat", "dog")
    assert pipeline.source.source_ids([0]) == ["3"]
    with pytest.raises(jdi.ConfigError, match=r"splits train, validation. Choose one"):
        small_pipeline(builder.as_data_source())
    with pytest.raises(jdi.ConfigError, match="has the split 'train': leave out"):
        jdi.open_source(builder.as_data_source("train"), split="validation")


def test_a_builder_is_never_asked_to_download(tmp_path):
    builder = tfds.builder_from_directory(prepare(tmp_path, "pets", objects(), one()))
    shutil.rmtree(tmp_path / "pets")
    with pytest.raises(jdi.DataError, match=r"nothing is downloaded.*download_and_prepare"):
        jdi.open_source(builder, split="train")
    assert not any(tmp_path.glob("pets"))


@pytest.mark.parametrize(
    ("split", "error", "message"),
    [
        ("train[:120%]", jdi.ConfigError, r"percent slice.*A slice is like"),
        ("train[:80", jdi.ConfigError, "Unrecognized split format"),
        ("train[:99]", jdi.ConfigError, "incompatible with 25 examples"),
        ("train[3:3]", jdi.DataError, r"no records in the split 'train\[3:3\]'"),
        ("train[10:5]", jdi.DataError, "no records in the split"),
        ("test[:10%]", jdi.DataError, "no split 'test'. Found: train, validation"),
    ],
)
def test_a_wrong_slice_is_named(split, error, message, pets):
    with pytest.raises(error, match=message):
        jdi.open_source(pets, split=split)


def test_a_slice_of_shards_that_differ_from_the_metadata_is_refused(pets, tmp_path):
    folder = shutil.copytree(pets, tmp_path / "1.0.0")
    shutil.copy(
        next(folder.glob("*-validation.*00000-of*")), next(folder.glob("*-train.*00001-of*"))
    )
    with pytest.raises(jdi.DataError, match=r"has \d records, but dataset_info.json says"):
        jdi.open_source(folder, split="train[:90%]")


def test_metadata_of_an_earlier_or_a_later_tfds(pets, tmp_path):
    folder = shutil.copytree(pets, tmp_path / "1.0.0")
    features, info = folder / "features.json", folder / "dataset_info.json"
    features.write_text(features.read_text().replace("tensorflow_datasets.core", "my_project"))
    info.write_text(json.dumps(json.loads(info.read_text()) | {"newField": 1}))
    assert_is_the_dog(jdi.open_source(folder, split="train"))
    features.write_text(json.dumps(tfds.builder_from_directory(pets).info.features.to_json()))
    assert_is_the_dog(jdi.open_source(folder, split="train"))
    features.write_text("[]")
    with pytest.raises(jdi.DataError, match=r"damaged|no detection dataset"):
        jdi.open_source(folder, split="train")


def test_opening_needs_neither_tensorflow_nor_a_network(pets):
    script = f"""
import sys
import jaxdet_input as jdi
assert "tensorflow_datasets" not in sys.modules
calls = "socket.connect", "socket.getaddrinfo"
sys.addaudithook(lambda event, _: event in calls and print(event))
print(len(jdi.open_source({str(pets)!r}, split="train[:80%]")), "tensorflow" in sys.modules)
"""
    assert python("-c", script).stdout.strip() == "20 False"
