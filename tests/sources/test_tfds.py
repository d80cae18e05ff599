import json
import pickle
import shutil
import sys

import numpy as np
import pytest
from annotated import JPEG, MASK, assert_is_the_dog
from helpers import encode
from tfds_data import LABEL, F, objects, one, prepare

import jaxdet_input as jdi


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch):
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)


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
