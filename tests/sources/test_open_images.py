"""Open Images."""

import json
import os
import pickle

import numpy as np
import pytest
from annotated import HEIGHT, JPEG, WIDTH, assert_is_the_dog, coco, names_of, write
from helpers import small_pipeline

import jaxdet_input as jdi
from jaxdet_input._src.sources.derived.tables import image_sizes
from jaxdet_input._src.sources.formats.open_images import rows
from jaxdet_input._src.sources.protocol import SourceAdapter

HEADER = (
    "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsTruncated,IsGroupOf,"
    "IsDepiction,IsInside\n"
)
BOXES = HEADER + (
    "0a,xclick,/m/d,1,0.1,0.5,0.25,0.75,1,1,0,0,0\n"
    "1b,xclick,/m/c,1,0.1,0.2,0.3,0.4,-1,-1,-1,-1,-1\n"
    "1b,xclick,/m/d,1,0.5,0.6,0.7,0.8,0,0,1,0,0\n"
)
LABELS = (
    "ImageID,Source,LabelName,Confidence\n0a,verification,/m/d,1\n1b,verification,/m/no_boxes,1\n"
    "2c,verification,/m/a,0\n0a,verification,/m/c,0\n"
)
CLASSES = '/m/d,dog\n/m/a,"animal, any"\n/m/c,cat\n/m/t,tail\n'
DOG = {"LabelName": "/m/d", "Part": [{"LabelName": "/m/t"}]}
ANIMAL = {"LabelName": "/m/a", "Subcategory": [DOG, {"LabelName": "/m/c"}]}
HIERARCHY = json.dumps({"LabelName": "/m/0bl9f", "Subcategory": [ANIMAL]})
IDS = ("0a", "1b", "2c")


def images(pattern):
    return {pattern.format(id=id_, first=id_[0]): JPEG for id_ in IDS}


def official(folder=""):
    return {
        f"{folder}oidv6-train-annotations-bbox.csv": BOXES,
        f"{folder}train-annotations-human-imagelabels-boxable.csv": LABELS,
        f"{folder}oidv7-class-descriptions-boxable.csv": "LabelName,DisplayName\n" + CLASSES,
        f"{folder}bbox_labels_600_hierarchy.json": HIERARCHY,
    }


USUAL = official() | images("train/{id}.jpg")
LAYOUTS = {
    "as downloaded": USUAL,
    "in pieces": official("annotations/") | images("train_{first}/{id}.jpg"),
    "in folders by class": official("csv_folder/") | images("Dataset/train/{first}/{id}.jpg"),
    "as CVAT exports it": official("annotations/") | images("images/train/{id}.png"),
    "as FiftyOne has it": {
        "train/labels/detections.csv": BOXES,
        "train/labels/classifications.csv": LABELS,
        "train/labels/segmentations.csv": "MaskPath,ImageID,LabelName,BoxXMin\n",
        "train/metadata/classes.csv": CLASSES,
        "train/metadata/hierarchy.json": HIERARCHY,
        **images("train/data/{id}.jpg"),
    },
    "among the other downloads": USUAL | {
        "validation-annotations-bbox.csv": HEADER,
        "validation-annotations-human-imagelabels-boxable.csv": LABELS.replace(",1", ",0"),
        "train-annotations-human-imagelabels.csv": LABELS.replace(",1", ",0"),
        "train-annotations-machine-imagelabels-boxable.csv": LABELS.replace(",1", ",0"),
        "class-descriptions.csv": "/m/x,other\n" + CLASSES,
        "train-images-boxable-with-rotation.csv": "ImageID,Subset,Rotation\n",
    },
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_boxes_labels_and_the_hierarchy(layout, tmp_path):
    source = pickle.loads(
        pickle.dumps(jdi.open_source(write(tmp_path, LAYOUTS[layout]), split="train"))
    )
    first, label_map = assert_is_the_dog(source), source.label_map
    assert source.source_ids(range(3)) == [*IDS]
    assert names_of(source) == [["dog"], ["cat", "dog"], []]
    assert source[1].group_of.tolist() == [False, True]
    assert (first.image_labels.tolist(), first.image_confidences.tolist()) == ([0, 2], [1, 0])
    assert [each.negative_labels.tolist() for each in source] == [[2], [], [1]]
    assert label_map.names == ("dog", "animal, any", "cat", "tail")
    assert (label_map.to_ids([2]).tolist(), label_map.label_of("/m/c")) == (["/m/c"], 2)
    assert (label_map.ancestors, label_map.descendants) == ({0: (1,), 2: (1,)}, {1: (0, 2)})


def test_a_pipeline_expands_the_hierarchy_also_after_a_conversion(tmp_path):
    source = jdi.open_source(write(tmp_path / "data", USUAL))
    for each in (source, jdi.convert(source, tmp_path / "out")):
        options = {"expand_labels_hierarchy": True, "image_labels": True, "shuffle": False}
        batch = small_pipeline(each, **options).batch_at(0)
        assert batch.labels[:2].tolist() == [[0, 1, -1, -1], [1, 2, 0, 1]]
        assert batch.group_of[1].tolist() == [False, False, True, True]
        assert batch.image_classes[2].tolist() == [1, 1, 1, 0]  # No animal, so no dog and no cat.
        assert batch.verified_neg_classes[0].tolist() == [0, 0, 1, 0]
        assert each.label_map.to_ids([0]).tolist() == ["/m/d"]


def test_the_second_opening_parses_nothing_and_lists_no_images(tmp_path, monkeypatch):
    first = jdi.open_source(write(tmp_path, USUAL))
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(str(path)) or scandir(path))
    with monkeypatch.context() as patch:
        patch.setattr(rows, "_batches", None)
        assert jdi.open_source(tmp_path).fingerprint == first.fingerprint
    assert str(tmp_path) in listed and str(tmp_path / "train") not in listed
    write(tmp_path, {"oidv6-train-annotations-bbox.csv": BOXES.replace("0.8", "0.9")})
    assert jdi.open_source(tmp_path).fingerprint != first.fingerprint
    assert image_sizes(SourceAdapter(first)).tolist() == [[HEIGHT, WIDTH]] * 3


def test_a_part_of_the_images_is_a_dataset_of_those(tmp_path):
    whole = jdi.open_source(write(tmp_path, USUAL)).fingerprint
    (tmp_path / "train/0a.jpg").unlink()
    with pytest.warns(UserWarning, match="2 of 3 annotated images are in .*train"):
        source = jdi.open_source(tmp_path)
    assert (names_of(source), source.source_ids([0])) == ([["cat", "dog"], []], ["1b"])
    assert source.fingerprint != whole
    (tmp_path / "train").rename(tmp_path / "photos")
    with pytest.raises(jdi.DataError, match=r"none of its images, such as 0a\.jpg.*images=FOLDER"):
        jdi.open_source(tmp_path)
    write(tmp_path, {"photos/0a.jpg": JPEG})
    assert jdi.open_source(tmp_path, images=tmp_path / "photos").fingerprint == whole


def test_rows_in_any_order_over_many_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_BYTES", 512)
    order = np.random.default_rng(0).integers(0, 30, 200).tolist()
    lines = [f"i{n},x,/m/{n % 3},1,0,{(k + 1) / 200},0,1,0,0,0,0,0\n" for k, n in enumerate(order)]
    write(tmp_path, {"boxes.csv": HEADER + "".join(lines), **{f"i{n}.jpg": JPEG for n in order}})
    (tmp_path / "i7.jpg").unlink()  # One of thirty is no part, but a fault.
    source = jdi.open_source(tmp_path / "boxes.csv")
    for index, n in enumerate(dict.fromkeys(order)):
        if n == 7:
            with pytest.raises(jdi.DataError, match=r"image id i7: .*no such image file"):
                source[index]
            continue
        own = [k + 1 for k in range(200) if order[k] == n]
        np.testing.assert_allclose(source[index].boxes[:, 3] * 200, own, rtol=1e-6)
        assert source[index].labels.tolist() == [n % 3] * len(own)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Boxes\n\n" + text.replace("\n", "\n\n  \n") + ",,,,,,,,,,,,\n",
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").replace(
            HEADER.replace(",", "\t"), HEADER.replace(",", "\t").lower()
        ),
        lambda text: text.replace(",", ", ").rstrip(),
        lambda text: "".join(",".join(line.split(",")[::-1]) + "\n" for line in text.split()),
    ],
)
def test_a_file_as_people_save_it(change, tmp_path):
    clean = jdi.open_source(write(tmp_path, USUAL)).fingerprint
    write(tmp_path, {"oidv6-train-annotations-bbox.csv": change(BOXES)})
    assert jdi.open_source(tmp_path).fingerprint == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOXES[:-20], "Row #4: Expected 13 columns.*download the file again"),
        (BOXES.replace("0.3", "x"), "YMin: Row #3: .*'x'.*Mend or delete that row"),
        (BOXES.replace("YMax", "Bottom"), "line 1: the header lacks YMax"),
        (HEADER, "There are no records"),
    ],
)
def test_a_damaged_file_is_named_with_its_row(text, message, tmp_path):
    with pytest.raises(jdi.DataError, match=message) as error:
        jdi.open_source(write(tmp_path, {"a.csv": text}))
    assert "a.csv" in str(error.value)


def test_a_label_map_matches_by_id_or_by_name(tmp_path):
    text = 'item { id: 1 name: "/m/c" display_name: "Kitty" } item { id: 2 name: "dog" }'
    write(tmp_path, USUAL | {"map.pbtxt": text})
    source = jdi.open_source(tmp_path, label_map=tmp_path / "map.pbtxt")
    assert names_of(source)[1] == ["Kitty", "dog"]
    assert source.label_map.to_ids([0, 1]).tolist() == ["/m/c", "/m/d"]
    example = jdi.open_source(tmp_path, label_map=["dog"])[1]
    assert (example.labels.tolist(), example.unknown_names) == ([-1, 0], ["/m/c"])


def test_without_a_list_the_classes_are_those_of_all_splits(tmp_path):
    other = BOXES.replace("/m/c", "/m/b")
    write(tmp_path, {"train.csv": BOXES, "test.csv": other} | images("images/{id}.jpg"))
    for path, options in ((tmp_path, {"split": "test"}), (tmp_path / "train.csv", {})):
        assert jdi.open_source(path, **options).label_map.names == ("/m/b", "/m/c", "/m/d")


def test_images_that_the_labels_lack_come_last(tmp_path):
    labels = {"train-annotations-human-imagelabels-boxable.csv": LABELS.replace("0a", "2c")}
    source = jdi.open_source(write(tmp_path, USUAL | labels))
    assert source.source_ids(range(3)) == ["2c", "1b", "0a"]
    assert not len(assert_is_the_dog(source, 2).image_labels)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffClasses\r\n\r\n/m/d;dog\r\n/m/c;cat, small\r\n",
        'DisplayName,Label Name\ndog,/m/d\n"cat, small",/m/c\n,\n',
        "/m/d\tdog\n/m/c\tcat, small",
    ],
)
def test_a_list_of_classes_as_people_save_it(text, tmp_path):
    write(tmp_path, USUAL | {"oidv7-class-descriptions-boxable.csv": text})
    assert jdi.open_source(tmp_path).label_map.names == ("dog", "cat, small")


def test_a_list_that_lacks_a_class_is_a_warning(tmp_path):
    write(tmp_path, USUAL | {"oidv7-class-descriptions-boxable.csv": "/m/d,dog"})
    with pytest.warns(UserWarning, match=r"lacks 1 of the boxes' 2 classes.*/m/c"):
        assert jdi.open_source(tmp_path)[1].unknown_names == ["/m/c"]


def test_two_versions_of_a_split_are_refused(tmp_path):
    with pytest.raises(jdi.DataError, match="may be versions of one file"):
        jdi.open_source(write(tmp_path, USUAL | {"train-annotations-bbox.csv": BOXES}))


def test_what_opened_in_another_format_still_does(tmp_path):
    converted = official("annotations/") | {"annotations/train.json": coco(), "train/a.jpg": JPEG}
    assert assert_is_the_dog(jdi.open_source(write(tmp_path / "a", converted))).source_id == "7"
    pixels = "ImageID,LabelName,XMin,XMax,YMin,YMax\na,dog,8,40,10,30\n"
    assert_is_the_dog(jdi.open_source(write(tmp_path / "b", {"a.csv": pixels, "a.jpg": JPEG})))
    pixels = "image_id,label_name,xmin,xmax,ymin,ymax,source\nb,,,,,,web\na,dog,8,40,10,30,web\n"
    assert_is_the_dog(jdi.open_source(write(tmp_path / "b", {"a.csv": pixels, "b.jpg": JPEG})), 1)


def test_any_of_the_pieces_will_do(tmp_path):
    with pytest.warns(UserWarning, match="1 of 3 annotated images"):
        source = jdi.open_source(write(tmp_path, official() | {"train_1/1b.jpg": JPEG}))
    assert source.source_ids([0]) == ["1b"]
