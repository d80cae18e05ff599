"""What a file declares is used."""

import json
import zlib

import numpy as np
import pytest
from annotated import (
    CSV,
    DATASETS,
    JPEG,
    POLYGON,
    YOLO_ROW,
    annotation,
    assert_is_the_dog,
    coco,
    loaded_counts,
    names_of,
    voc,
    write,
)
from helpers import main, record, small_pipeline, write_tfrecord

import jaxdet_input as jdi
from jaxdet_input._src.pipeline.pipeline import host_of

POSE = "train: images\nnames: [cat, dog]\nkpt_shape: [3, 2]\n"
NAMED = "flip_idx: [0, 2, 1]\nkpt_names: {0: [nose, port, starboard], 1: [nose, port, starboard]}"


def pose(root, declared):
    row = f"{YOLO_ROW.strip()} 0.3 0.3 0.2 0.5 0.45 0.5"
    files = DATASETS["yolo"] | {"data.yaml": POSE + declared, "labels/a.txt": row}
    return jdi.open_source(write(root, files))


def mirrored(source, keypoints=True):
    return host_of(small_pipeline(source, keypoints=keypoints)).mirrored_keypoints()


def test_a_flip_follows_flip_idx(tmp_path):
    source = pose(tmp_path, NAMED)
    assert source[0].keypoint_names == ("nose", "port", "starboard")
    flip = jdi.ops.RandomHorizontalFlip(probability=1.0)
    batch = small_pipeline(source, keypoints=True, augment=[flip]).batch_at(0)
    np.testing.assert_allclose(batch.keypoints[0, 0, :, 1], [0.7, 0.55, 0.8], atol=1e-5)


def test_the_pairs_survive_a_choice_a_mix_a_label_map_and_a_conversion(tmp_path):
    source = pose(tmp_path / "set", NAMED)
    assert mirrored(source, jdi.Keypoints(names=["starboard", "port"])) == (1, 0)
    assert mirrored(source, jdi.Keypoints(names=["nose", "port"])) == ()
    renamed = jdi.open_source(tmp_path / "set", label_map=["dog", "cat", "cow"])
    main(["convert", str(tmp_path / "set"), str(tmp_path / "out")])
    converted = jdi.open_source(tmp_path / "out")
    mixes = jdi.mix([source, renamed]), jdi.mix([source, renamed], label_map=["dog", "cat"])
    assert {mirrored(each) for each in (renamed, converted, *mixes)} == {(0, 2, 1)}
    other = pose(tmp_path / "other", NAMED.replace("0, 2, 1", "1, 0, 2"))
    assert mirrored(jdi.mix([source, other])) == ()


def test_a_manifest_of_version_2_opens(tmp_path):
    pose(tmp_path / "set", NAMED)
    main(["convert", str(tmp_path / "set"), str(tmp_path / "out")])
    file = tmp_path / "out/jaxdet_input.manifest"
    fields = {
        "version": 2,
        "num_records": 1,
        "shards": json.loads(file.read_text())["shards"],
        "other_files": ["jaxdet_input.sizes", "label_map.pbtxt"],
        "num_classes": 2,
        "class_ids": [0, 1],
        "keypoint_flips": {"nose": "port", "port": "nose", "starboard": "starboard"},
    }
    checksum = zlib.crc32(json.dumps(fields, sort_keys=True).encode())
    file.write_text(json.dumps(fields | {"crc32": checksum}))
    assert mirrored(jdi.open_source(tmp_path / "out")) == (1, 0, 2)


def test_a_resume_notices_other_pairs(tmp_path):
    with small_pipeline(pose(tmp_path, "flip_idx: [0, 2, 1]"), keypoints=True).iterate() as batches:
        state = batches.get_state()
    changed = small_pipeline(pose(tmp_path, "flip_idx: [0, 1, 2]"), keypoints=True)
    with changed.iterate() as batches, pytest.warns(UserWarning, match="mirror images differ"):
        batches.set_state(state)


@pytest.mark.parametrize("declared", ["flip_idx: [0, 1]", "flip_idx: 5", "kpt_names: [a, a, b]"])
def test_a_declaration_that_does_not_fit_is_named(declared, tmp_path):
    with pytest.warns(UserWarning, match=f"{declared.partition(':')[0]} is not used"):
        assert pose(tmp_path, declared).label_map.keypoint_names == ("0", "1", "2")


def test_classes_with_different_names_share_numbered_keypoints(tmp_path):
    source = pose(tmp_path, "kpt_names: {cat: [a, b, c], dog: [d, e, f]}\nflip_idx: [0, 2, 1]")
    assert (source[0].keypoint_names, mirrored(source)) == (("0", "1", "2"), (0, 2, 1))


def folder(name, classes, row=YOLO_ROW):
    lists = {f"{name}/classes.txt": classes} if classes else {}
    return {f"{name}/a.jpg": JPEG, f"{name}/a.txt": row} | lists


def test_each_folder_numbers_its_own_classes(tmp_path):
    write(tmp_path, folder("train", "cat\ndog") | folder("val", "cow\ncat\ndog"))
    sources = [jdi.open_source(tmp_path, split=split) for split in ("train", "val")]
    sources += [jdi.open_source(tmp_path / split) for split in ("train", "val")]
    assert [names_of(source) for source in sources] == [[["dog"]], [["cat"]]] * 2
    assert {source.label_map.names for source in sources} == {("cow", "cat", "dog")}
    assert "joined by name" in sources[0].decisions[0]


def test_a_folder_without_a_list_takes_the_common_one_or_is_refused(tmp_path):
    write(tmp_path, folder("a", "cat\ndog") | folder("b", "cat\ndog\ncow") | folder("c", ""))
    assert names_of(jdi.open_source(tmp_path)) == [["dog"]] * 3
    with pytest.raises(jdi.DataError, match=r"c has no classes\.txt, and those .* differ"):
        jdi.open_source(write(tmp_path, folder("b", "dog\ncat")))
    source = jdi.open_source(write(tmp_path, {"classes.txt": "cat\ncow"}))
    assert names_of(source) == [["dog"], ["cat"], ["cow"]]


@pytest.mark.parametrize("paths", [[""], ["a/images", "b/images"], ["*/labels/*.txt"]])
@pytest.mark.parametrize("file", ["classes.txt", "data.yaml"])
def test_lists_above_the_folders_of_labels(file, paths, tmp_path):
    for name, classes in (("a", ["cat", "dog"]), ("b", ["dog", "cat"])):
        text = "\n".join(classes) if file == "classes.txt" else f"names: {classes}"
        write(tmp_path / name, {"images/a.jpg": JPEG, "labels/a.txt": YOLO_ROW, file: text})
    assert names_of(jdi.open_source([tmp_path / path for path in paths])) == [["dog"], ["cat"]]


def test_lists_that_share_no_name_are_not_joined_unasked(tmp_path):
    write(tmp_path, folder("train", "cat\ndog") | folder("test", "car\nbus\nvan"))
    assert jdi.open_source(tmp_path / "train").label_map.names == ("cat", "dog")
    with pytest.warns(UserWarning, match="obj.names, which is followed, has none of them"):
        source = jdi.open_source(write(tmp_path, {"obj.names": "Cat\nDog"}), split="train")
    assert names_of(source) == [["Dog"]]


def test_detectron2s_bbox_mode(tmp_path):
    text = coco([annotation(bbox=[8, 10, 40, 30], bbox_mode=0)])
    assert_is_the_dog(jdi.open_source(write(tmp_path, {"a.jpg": JPEG, "a.json": text})))


def test_a_list_that_contradicts_data_yaml_is_a_warning(tmp_path):
    with pytest.warns(UserWarning, match=r"classes\.txt gives 'dog' the number 0"):
        source = jdi.open_source(write(tmp_path, DATASETS["yolo"] | {"labels/classes.txt": "dog"}))
    assert_is_the_dog(source)


def with_shape(shape):
    before, _, rest = voc().partition("<bndbox>")
    return before + shape + rest.partition("</bndbox>")[2]


SIDEWAYS = "<bndbox><xmin>14</xmin><ymin>4</ymin><xmax>34</xmax><ymax>36</ymax></bndbox>"
ATTRIBUTE = "<attributes><attribute><name>rotation</name><value>{}</value></attribute></attributes>"
CENTRE = "<cx>24</cx><cy>20</cy><w>20</w><h>32</h><angle>1.57079633</angle>"
SHAPES = [
    ("a.json", coco([annotation(bbox=[14, 4, 20, 32], attributes={"rotation": 90.0})])),
    ("a.json", coco([annotation(bbox=[14, 4, 20, 32], rotation="-90")])),
    ("a.json", coco([annotation(rotation=30, segmentation=[POLYGON])])),
    ("a.json", coco([annotation(bbox=..., segmentation=[POLYGON])])),
    ("a.json", coco([annotation(bbox=[], segmentation={"counts": [330, 20, *[20] * 62, 1610]})])),
    ("a.xml", with_shape(SIDEWAYS + ATTRIBUTE.format(270))),
    ("a.xml", with_shape(SIDEWAYS.replace("</bndbox>", "<rotation>90</rotation></bndbox>"))),
    ("a.xml", with_shape(f"<robndbox>{CENTRE}</robndbox>")),
    ("a.xml", with_shape("<polygon><x1>8</x1><y1>30</y1><x2>40</x2><y2>10</y2></polygon>")),
    ("a.csv", "filename,class,xmin,ymin,xmax,ymax,rotation\na.jpg,dog,14,4,34,36,90"),
]


@pytest.mark.parametrize(("name", "text"), SHAPES, ids=range(len(SHAPES)))
def test_a_rotation_or_a_shape_gives_the_upright_box_around_it(name, text, tmp_path):
    source = jdi.open_source(write(tmp_path, {"a.jpg": JPEG, name: text}))
    assert_is_the_dog(source)
    assert len(source.decisions) == 1


def test_a_turned_box_is_cut_at_the_edge_and_other_attributes_change_nothing(tmp_path):
    objects = [annotation(bbox=[20, 15, 60, 10], attributes={"rotation": 45})]
    objects += [
        annotation(attributes=each) for each in ({"rotation": "left"}, ["a"], {"rotation": 0})
    ]
    boxes = jdi.open_source(write(tmp_path, {"a.jpg": JPEG, "a.json": coco(objects)}))[0].boxes
    half = 35 / np.sqrt(2)
    np.testing.assert_allclose(boxes[0], [0, (50 - half) / 80, 1, (50 + half) / 80], atol=1e-6)
    np.testing.assert_allclose(boxes[1:], [[0.25, 0.1, 0.75, 0.5]] * 3)


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("gb2312", "猫"),
        ("Shift_JIS", "猫"),
        ("EUC-KR", "고양이"),
        ("windows-1251", "кот"),
        ("UTF-16", "猫"),
        ("latin-1", "é"),
    ],
)
def test_xml_in_the_encoding_that_it_declares(encoding, name, tmp_path):
    text = f'<?xml version="1.0" encoding="{encoding}"?><!-- checked -->{voc(name=name)}'
    files = {"a.jpg": JPEG, "a.xml": text.encode(encoding)}
    assert names_of(jdi.open_source(write(tmp_path, files))) == [[name]]


def test_an_id_zero_may_have_any_name_until_an_object_has_it(tmp_path):
    text = "item {id: 0 name: 'red'} item {id: 1 name: 'green'} item {id: 2 name: 'dog'}"
    write(tmp_path, {"labels.pbtxt": text, "a.jpg": JPEG, "a.csv": CSV})
    assert_is_the_dog(jdi.open_source(tmp_path / "a.csv", label_map=tmp_path / "labels.pbtxt"))
    records = write_tfrecord(tmp_path / "a.record", [record()])
    source = jdi.open_source(records, label_map=tmp_path / "labels.pbtxt")
    with pytest.raises(jdi.DataError, match=r"gives 'red' the id 0.*Number the classes from 1"):
        loaded_counts(source, unknown_classes="drop")
