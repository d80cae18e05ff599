"""What all formats of annotations have in common."""

import os
import pickle
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from annotated import (
    BOX,
    CSV,
    DATASETS,
    JPEG,
    POLYGON,
    YOLO_ROW,
    annotation,
    assert_is_the_dog,
    coco,
    voc,
    write,
)
from gcs_emulator import Emulator
from helpers import ROOT, SHARED, needs_shared, record, small_pipeline, write_tfrecord

import jaxdet_input as jdi

every_format = pytest.mark.parametrize("format", DATASETS)
CONFIG = "batch_size: 8\nresize: {fixed_shape_resizer: {height: 8, width: 8}}\n"


@every_format
def test_a_source_is_picklable_thread_safe_and_the_same_after_a_move(format, tmp_path):
    here = write(tmp_path / "here", DATASETS[format])
    source = pickle.loads(pickle.dumps(jdi.open_source(here)))
    with ThreadPoolExecutor(4) as pool:
        assert {e.image for e in pool.map(assert_is_the_dog, [source] * 40)} == {JPEG}
    assert (source.faults, source.is_remote) == ([], False)
    assert source.locate(-1).startswith(str(here))
    with pytest.raises(IndexError):
        source[1]
    moved = jdi.open_source(shutil.move(here, tmp_path / "th[e]re"), format=format, label_map=["x"])
    assert repr(moved) == repr(source)
    assert moved[0].unknown_names == ("dog",)


def test_the_fingerprint_that_states_hold_is_pinned_and_follows_the_content(tmp_path):
    def fingerprint(text):
        return jdi.open_source(write(tmp_path, {"a.json": text})).fingerprint

    assert fingerprint(coco()) == fingerprint(coco().replace(" ", "\n")) == "411ae950c1324f54"
    changed = [annotation(category_id=1)], [annotation(bbox=[8, 10, 32, 21])], []
    assert len({fingerprint(coco(objects)) for objects in (None, *changed)}) == 4


@pytest.mark.parametrize("format", ["voc", "yolo"])
def test_the_order_does_not_depend_on_the_file_system(format, tmp_path, monkeypatch):
    for name in "bCa":
        label = {f"{name}.xml": voc()} if format == "voc" else {f"{name}.txt": YOLO_ROW}
        write(tmp_path, label | {f"{name}.jpg": JPEG})

    class Reversed(list):
        def __init__(self, folder, scandir=os.scandir):
            super().__init__([*scandir(folder)][::-1])

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

    for scandir in (os.scandir, Reversed):
        monkeypatch.setattr(os, "scandir", scandir)
        assert jdi.open_source(tmp_path).source_ids(range(3)) == ["C", "a", "b"]
    monkeypatch.undo()


@every_format
def test_images_elsewhere(format, tmp_path):
    root = write(tmp_path / "a/b/c", {k: v for k, v in DATASETS[format].items() if v != JPEG})
    photos = write(tmp_path / "photos", {"a.jpg": JPEG})
    path = root / "labels" if format == "yolo" else root
    assert_is_the_dog(jdi.open_source(path, images=photos))
    with pytest.raises(jdi.DataError, match="images=FOLDER"):
        jdi.open_source(path, format=format)[0]
    with pytest.raises(jdi.DataError, match="fotos is none"):
        jdi.open_source(path, images=tmp_path / "fotos")


@every_format
def test_cloud_storage(format, tmp_path, monkeypatch):
    write(tmp_path / "bucket/pets", DATASETS[format])
    with Emulator(tmp_path).running() as emulator:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator.url)
        source = jdi.open_source("gs://bucket/pets")
        assert assert_is_the_dog(source).image == JPEG
        assert source.is_remote


def test_records_win_over_the_annotations_beside_them_and_over_their_own_names(tmp_path):
    write_tfrecord(write(tmp_path, DATASETS["csv"]) / "train.record", [record(3)])
    for path in (tmp_path, write_tfrecord(tmp_path / "odd.json", [record(3)])):
        assert jdi.open_source(path).source_ids([0]) == ["image-3"]


def test_a_missing_image_can_be_skipped(tmp_path):
    rows = CSV + "gone.jpg,80,40,dog,8,10,40,30\n"
    source = jdi.open_source(write(tmp_path, DATASETS["csv"] | {"labels.csv": rows}))
    raw = next(small_pipeline(source, shuffle=False, on_error="skip").host_batches())
    assert raw.example_mask[:2].tolist() == [True, False]
    np.testing.assert_allclose(raw.objects["boxes"][0, 0], BOX)


def test_a_config_takes_its_own_split_of_a_dataset(tmp_path):
    files = {
        "pets/train/_annotations.coco.json": coco(),
        "pets/valid/_annotations.coco.json": coco([]),
        "pets/train/a.jpg": JPEG,
        "pets/valid/a.jpg": JPEG,
        "one.yaml": CONFIG + "source: {path: pets, format: coco, exif: ignore}",
        "other.yaml": CONFIG + "source: {path: other.json, images: other}",
    }
    write(tmp_path, files)
    tfod = ROOT / "configs/faster_rcnn_1024.config"
    for split, objects in {"train": 1, "eval": 0}.items():
        for pipeline in (
            jdi.Pipeline.from_config(tmp_path / "one.yaml", split),
            jdi.Pipeline.from_config(tmp_path / "other.yaml", split, input=tmp_path / "pets"),
            jdi.Pipeline.from_config(tfod, split, input=[tmp_path / "pets"]),
        ):
            assert [len(example.boxes) for example in pipeline.source] == [objects]


@every_format
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_annotations_give_data_or_a_data_error(format, tmp_path):
    rich = coco([annotation(segmentation=[POLYGON], keypoints=[8, 9, 2], area=1, iscrowd=0)])
    files = {k: rich if k.endswith("json") else v for k, v in DATASETS[format].items()}
    texts = sorted(name for name in files if not name.endswith("jpg"))
    rng, outcomes = random.Random(0), set()
    pieces = [
        b"",
        b"\xff",
        b"\0",
        b"-",
        b"9" * 30,
        b"1e999",
        b"nan",
        b"null",
        *map(str.encode, '[]{}",:\n'),
    ]
    for _ in range(80):
        content = bytearray(files[name := rng.choice(texts)].encode())
        start = rng.randrange(len(content))
        content[start : start + rng.choice([0, 1, 2, 1000])] = rng.choice(pieces)
        try:
            for example in jdi.open_source(write(tmp_path, files | {name: bytes(content)})):
                outcomes.add(len(list(example.masks or ())) >= 0)
        except jdi.DataError:
            outcomes.add(False)
    assert outcomes == {True, False}


@needs_shared
@pytest.mark.parametrize(
    ("path", "split", "records", "classes"),
    [("voc", "train", 23, 3), ("yolo", "val", 8, 80), ("csv", None, 11, 1)],
)
def test_real_datasets(path, split, records, classes):
    source = jdi.open_source(SHARED / "data" / path, split=split)
    boxes = np.concatenate([example.boxes for example in source])
    assert (len(source), source.label_map.num_classes) == (records, classes)
    assert len(boxes) >= records
    assert ((boxes >= 0) & (boxes <= 1)).all()
