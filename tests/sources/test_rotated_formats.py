"""Rotated boxes in DOTA, YOLO, and CVAT's exports."""

import numpy as np
import pytest
from annotated import CSV, JPEG, annotation, coco, loaded_counts, names_of, voc, write
from helpers import SHARED, needs_shared, over, take
from kinds import corners_of

import jaxdet_input as jdi
from jaxdet_input import ops

# The dog of `annotated`, turned clockwise by 30 degrees.
CORNERS = corners_of(24, 20, 32, 20, np.pi / 6)
XY = CORNERS[:, ::-1].ravel().tolist()
ROW = " ".join(map(str, XY)) + " dog 0"
ROTATION = "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>"
ROLABELIMG = "<robndbox><cx>24</cx><cy>20</cy><w>32</w><h>20</h><angle>0.5235988</angle></robndbox>"
POLYGON = "".join(f"<{'xy'[k % 2]}{k // 2}>{v}</{'xy'[k % 2]}{k // 2}>" for k, v in enumerate(XY))
OBJECT = "<annotation><object><name>dog</name>{}</object></annotation>"
YOLO = "0 " + " ".join(map(str, (CORNERS / (40, 80))[:, ::-1].ravel()))
FILES = {
    "dota": {"labelTxt/a.txt": f"imagesource:GoogleEarth\ngsd:null\n{ROW}\n"},
    "dota as Windows saves it": {"labelTxt/a.txt": "\ufeff" + ROW.replace(" ", "\t") + " \r\n\r\n"},
    "dota with decimal commas": {"labelTxt/a.txt": ROW.replace(".", ",")},
    "dota without a flag, in any folder": {"obb/a.txt": ROW[:-2]},
    "dota beside its images": {"images/a.txt": ROW},
    "yolo": {"labels/a.txt": YOLO, "classes.txt": "dog"},
    "coco": {"a.json": coco([annotation(attributes={"rotation": 30.0})])},
    "coco with an outline": {"a.json": coco([annotation(rotation=30, segmentation=[XY])])},
    "voc": {"Annotations/a.xml": voc(inside=ROTATION)},
    "roLabelImg": {"Annotations/a.xml": OBJECT.format(ROLABELIMG)},
    "roLabelImg beside a bndbox": {"Annotations/a.xml": voc(inside=ROLABELIMG)},
    "voc polygon": {"Annotations/a.xml": OBJECT.format(f"<polygon>{POLYGON}</polygon>")},
    "csv": {"a.csv": CSV.replace("ymax", "ymax,rotation").replace("40,30", "40,30,30")},
}


def dota(root, text, **files):
    return jdi.open_source(write(root, {"images/a.jpg": JPEG, "labelTxt/a.txt": text} | files))


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_corners(name, tmp_path):
    source = jdi.open_source(write(tmp_path, {"images/a.jpg": JPEG} | FILES[name]))
    assert names_of(source) == [["dog"]]
    np.testing.assert_allclose(source[0].rotated_boxes, [CORNERS / (40, 80)], atol=1e-6)
    assert source._with_fields(())[0].rotated_boxes is None


def test_an_unturned_object_among_turned_ones_has_no_corners(tmp_path):
    objects = [annotation(), annotation(attributes={"rotation": 30}), annotation()]
    source = jdi.open_source(write(tmp_path, {"a.jpg": JPEG, "a.json": coco(objects)}))
    assert np.isnan(source[0].rotated_boxes).all((1, 2)).tolist() == [True, False, True]


def test_yolo_polygons_are_not_taken_for_rotated_boxes(tmp_path):
    rows = [YOLO, YOLO + " 0.1 0.5", YOLO + " 0.1 0.6"]
    files = {"images/a.jpg": JPEG, "labels/a.txt": "\n".join(rows), "classes.txt": "dog"}
    assert jdi.open_source(write(tmp_path, files))[0].rotated_boxes is None


def test_dota_has_splits_that_share_their_classes(tmp_path):
    files = {f"{split}/images/a.jpg": JPEG for split in ("train", "val")}
    files["train/labelTxt/a.txt"] = f"{ROW}\n{ROW.replace('dog 0', 'storage tank 2')}"
    files |= {"val/labelTxt/a.txt": ROW.replace("dog 0", "plane 1"), "val/labelTxt/b.txt": ""}
    root = write(tmp_path, files | {"val/images/b.png": JPEG, "val/images/unlabelled.png": JPEG})
    train = jdi.open_source(root, split="train")
    assert (names_of(train), train[0].difficult.tolist()) == ([["dog", "storage tank"]], [0, 1])
    for val in (jdi.open_source(root, split="val"), jdi.open_source(root / "val/labelTxt")):
        assert (val.label_map, names_of(val)) == (train.label_map, [["plane"], []])
        assert "/val/images/" in val._image_file(0)
    assert len(jdi.open_source(root / "val/labelTxt/a.txt")) == 1


def test_dota_as_it_is_downloaded(tmp_path):
    files = {"images/part1/images/a.jpg": JPEG, "meta/a.txt": "acquisition dates:\ngsd:0.1"}
    for folder in ("DOTA-v1.5_train", "DOTA-v1.5_train_hbb", "Task2_gt/trainset_reclabelTxt"):
        files[f"labelTxt-v1.5/{folder}/a.txt"] = ROW
    source = jdi.open_source(write(tmp_path / "train", files).parent, split="train")
    assert (names_of(source), "DOTA-v1.5_train/a.txt" in source.locate(0)) == ([["dog"]], True)
    write(tmp_path / "train", {"labelTxt-v1.0/labelTxt/a.txt": ROW})
    with pytest.raises(jdi.DataError, match="about the same image"):
        jdi.open_source(tmp_path)


def test_an_oriented_yolo_row_may_overhang_its_image(tmp_path):
    files = {"images/a.jpg": JPEG, "labels/a.txt": "0 0.6 0.3 1.42 0.4 1.41 0.6 0.59 0.5"}
    source = jdi.open_source(write(tmp_path, files))
    assert (source[0].boxes.max(), loaded_counts(source, rotated_boxes=True)) == (1, {})
    assert {each.level for each in jdi.check(source).findings} == {"note"}


def test_yolo_rows_beside_dota_rows_are_still_read_as_yolo(tmp_path):
    source = dota(tmp_path, ROW, **{"labels/a.txt": YOLO})
    assert source.label_map.names == ("0",)
    assert names_of(jdi.open_source(tmp_path, format="dota")) == [["dog"]]


def test_a_corner_outside_the_image_is_no_fault(tmp_path):
    source = dota(tmp_path, "-20 10 30 -9 40 10 -10 29 dog 0")
    assert (source[0].boxes.min(), source[0].rotated_boxes.min()) == (0, -0.25)
    assert not loaded_counts(source, rotated_boxes=True)


@pytest.mark.parametrize(
    ("row", "kind", "message"),
    [
        ("1 2 3 4 5 6 dog 0", "unreadable_objects", "a row is `x1 y1"),
        ("1 2 3 4 5 6 7 x dog 0", "unreadable_objects", "y4 must be a number"),
        ("1 2 3 4 5 6 7 8 9 10 dog 0", "unreadable_objects", "a row is `x1 y1"),
        ("1 1 5 5 9 9 3 3 dog 0", "degenerate_boxes", "has no area"),
        ("1 1 nan 5 9 2 3 3 dog 0", "degenerate_boxes", "is NaN"),
    ],
)
def test_a_bad_row_is_counted_and_named(row, kind, message, tmp_path):
    source = dota(tmp_path, f"{ROW}\n{row}")
    assert loaded_counts(source, rotated_boxes=True) == {kind: 1}
    (finding,) = (each for each in jdi.check(source).findings if each.level != "note")
    assert (finding.kind, "a.txt" in str(finding), message in str(finding)) == (kind, True, True)


def test_dota_in_utf_16_is_named(tmp_path):
    with pytest.raises(jdi.DataError, match=r"a\.txt: line 1.*not UTF-8"):
        dota(tmp_path, ROW.encode("utf-16"))[0]


@needs_shared
def test_every_real_object_arrives_and_maps_back(optimised):
    source = jdi.open_source(SHARED / "data/dota")
    options = {"augment": [ops.RandomRotation(expand=True)], "max_boxes": 600, "shuffle": False}
    resize = ops.KeepAspectRatioResizer(1000, 1000)
    pipeline = jdi.Pipeline(source, batch_size=2, resize=resize, rotated_boxes=True, **options)
    (batch,) = take(pipeline.iterate(over(1)), 1)
    assert batch.valid.sum(1).tolist() == [536, 64]
    back = np.asarray(batch.rotated_boxes_to_original(batch.rotated_boxes))
    for row, file in enumerate(sorted((SHARED / "data/dota/labelTxt").iterdir())):
        words = np.array([line.split() for line in file.read_text().splitlines()[2:]])
        xy = words[:, :8].astype(float).reshape(-1, 4, 2)
        names = [source.label_map.names[label] for label in batch.labels[row, : len(xy)]]
        assert names == words[:, 8].tolist()
        np.testing.assert_allclose(back[row, : len(xy), :2], xy.mean(1), atol=0.01)
        (ax, ay), (bx, by) = (xy[:, 2] - xy[:, 0]).T, (xy[:, 3] - xy[:, 1]).T
        areas = back[row, : len(xy), 2:4].prod(1)
        np.testing.assert_allclose(
            areas, np.abs(ax * by - ay * bx) / 2, rtol=0.06
        )  # Few are rectangles.
