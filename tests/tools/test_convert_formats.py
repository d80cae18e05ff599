"""`convert` on each kind of source."""

import gzip
import shlex
import warnings
from unittest import mock

import numpy as np
import pytest
import tfds_data
from annotated import (
    DATASETS,
    JPEG,
    MASK,
    POLYGON,
    annotation,
    assert_is_the_dog,
    coco,
    turned,
    write,
)
from converting import convert, stored
from gcs_emulator import Emulator
from helpers import SHARED, assert_same, needs_shared, record, small_pipeline, write_tfrecord

import jaxdet_input as jdi
from jaxdet_input._src.io.images import decode_bytes


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def names_of(source, example):
    return [source.label_map.names[label] for label in example.labels]


@pytest.mark.parametrize("format", DATASETS)
def test_annotations_and_their_class_ids_survive(format, folder):
    original = jdi.open_source(write(folder / "in", DATASETS[format]))
    assert convert(f"in out --format {format}") == 0
    converted = jdi.open_source("out")
    assert assert_is_the_dog(converted).image == original[0].image
    assert converted.label_map.names == original.label_map.names
    ids = [each.label_map.to_ids(each[0].labels).tolist() for each in (converted, original)]
    assert ids[0] == ids[1]
    assert stored("out")[0]["image/filename"] == ("bytes_list", [b"a.jpg"])


def test_a_pipeline_gets_the_same_rows_and_the_same_weight_for_a_missing_mask(folder):
    objects = [annotation(segmentation=[POLYGON], keypoints=[9, 9, 2]), annotation(id=2)]
    write(folder, {"in.json": coco(objects), "a.jpg": JPEG})
    assert convert("in.json out") == 0
    rows = []
    for path in ("in.json", "out"):
        pipeline = small_pipeline(jdi.open_source(path), masks=True, keypoints=True)
        with pipeline.host_batches() as batches:
            rows.append(next(batches))
    assert_same(*rows)


def test_the_options_reach_the_source(folder):
    files = {"in/val.json": coco(), "in/train.json": coco([]), "photos/a.jpg": turned(3)}
    write(folder, files | {"labels.pbtxt": 'item { id: 1 name: "dog" }'})
    options = "--images photos --split val --label-map labels.pbtxt --exif apply"
    assert convert(f"in/*.json out {options}") == 0
    source = jdi.open_source("out")
    example = assert_is_the_dog(source)
    assert (example.labels.tolist(), source.label_map.to_ids([0]).tolist()) == ([0], [2])
    np.testing.assert_array_equal(decode_bytes(example.image)[..., 0] > 127, MASK)


def test_tfds_keeps_its_other_features(folder):
    features = tfds_data.objects(id=np.int64, pose=tfds_data.F.Text())
    with mock.patch("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True):
        tfds_data.prepare(folder, "pets", features, tfds_data.one(id=4, pose="left"))
    assert convert("pets out --split train") == 0
    example = assert_is_the_dog(jdi.open_source("out"), 1)
    assert (example.source_id, example.object_extras["objects/id"].tolist()) == ("2", [4])
    assert example.object_extras["objects/pose"].tolist() == ["left"]
    record = stored("out")[1]
    assert (record["objects/pose"], "image" in record) == (("bytes_list", [b"left"]), False)


def test_from_a_bucket_and_back(folder, monkeypatch):
    plain = write_tfrecord(folder / "plain", map(record, range(3))).read_bytes()
    labels = 'item { id: 2 name: "red" }'
    write(folder / "bucket", {"in.record.gz": gzip.compress(plain), "labels.pbtxt": labels})
    with Emulator(folder).running() as emulator:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator.url)
        options = "--label-map gs://bucket/labels.pbtxt --to tfrecord"
        with warnings.catch_warnings(action="default"):
            assert convert(f"gs://bucket/in.record.gz bucket/out {options}") == 0
        assert jdi.open_source("gs://bucket/out")[2].labels.tolist() == [1, -1, -1]


@needs_shared
def test_real_coco_is_the_same_as_json_converted_and_in_tfods_own_records():
    data = SHARED / "data"
    assert convert(f"{shlex.quote(str(data / 'coco'))} out --split train") == 0
    converted = jdi.open_source("out")
    labels = data / "label_maps/mscoco_label_map.pbtxt"
    others = [
        jdi.open_source(data / "coco", split="train"),
        jdi.open_source(data / "tfrecord/coco_train.record@2", label_map=labels),
    ]
    by_id = [{example.source_id: example for example in source} for source in others]
    assert len(converted) == 50 == len(by_id[0]) == len(by_id[1])
    for example in converted:
        masks = np.asarray(example.masks)
        for source, examples in zip(others, by_id, strict=True):
            other = examples.pop(example.source_id)
            assert (example.image, names_of(converted, example)) == (
                other.image,
                names_of(source, other),
            )
            if len(example.labels):
                assert np.array_equal(masks, other.masks)
                for name in ("boxes", "keypoints", "keypoint_visibility", "keypoint_names"):
                    np.testing.assert_array_equal(getattr(example, name), getattr(other, name))
