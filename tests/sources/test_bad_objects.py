"""One bad object costs one object, and many mean that the dataset is misread."""

import numpy as np
import pytest
from annotated import (
    CSV,
    DATASETS,
    JPEG,
    MASK,
    POLYGON,
    YOLO_ROW,
    annotation,
    assert_is_the_dog,
    coco,
    loaded_counts,
    voc,
    write,
)
from helpers import main

import jaxdet_input as jdi


def in_coco(*objects):
    return {"a.jpg": JPEG, "a.json": coco([annotation(**fields) for fields in objects])}


def in_yolo(*rows):
    return DATASETS["yolo"] | {"labels/a.txt": "\n".join(rows)}


def in_voc(**fields):
    bad = voc(**fields).partition("</size>")[2].removesuffix("</annotation>")
    return {"a.jpg": JPEG, "a.xml": voc().replace("</size>", f"</size>{bad}")}


BAD = {
    "annotation 1 has the category_id 9": in_coco({"category_id": 9}, {}),
    "bbox must be four numbers": in_coco({"bbox": [1, 2, 3]}, {}),
    "may be an angle": in_coco({"bbox": [1, 2, 3, 4, 5]}, {}),
    "is unreadable": in_coco({"bbox": ["a", 2, 3, 4]}, {}),
    "expected polygons": in_coco({"bbox": None, "segmentation": [[1, 2, 3]]}, {}),
    "line 1, 'dog 0.3": in_yolo("dog 0.3 0.5 0.4 0.5", YOLO_ROW),
    "has 4 values": in_yolo("1 0.3 0.5 0.4", YOLO_ROW),
    "has the class 7": in_yolo("7 0.3 0.5 0.4 0.5", YOLO_ROW),
    "<xmin> of object 0 must be a number": in_voc(xmin="eight"),
    "object 0 has no <name>": in_voc(name=""),
    "in line 3, xmax is missing": {"a.jpg": JPEG, "a.csv": CSV + "a.jpg,80,40,dog,8,10"},
    "class is missing": {"a.jpg": JPEG, "a.csv": CSV + "a.jpg,80,40,,8,10,40,30"},
    "more values than the header": {"a.jpg": JPEG, "a.csv": CSV + "a.jpg,80,40,a,b,8,10,40,30"},
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_object_is_left_out_counted_and_named(cause, tmp_path, caplog):
    source = jdi.open_source(write(tmp_path, BAD[cause]))
    assert cause in assert_is_the_dog(source).left_out[0]
    caplog.clear()
    assert loaded_counts(source) == {"unreadable_objects": 1}
    assert cause in caplog.text


@pytest.mark.parametrize("arguments", [{"num_workers": 1}, {"cache_mb": 1}])
def test_the_cause_comes_through_workers_and_the_cache(arguments, tmp_path, caplog):
    source = jdi.mix([jdi.open_source(write(tmp_path, BAD["has 4 values"]))] * 9)
    caplog.clear()
    assert loaded_counts(source, **arguments) == {"unreadable_objects": 9}
    assert "has 4 values" in caplog.text


def test_convert_says_what_it_left_out(tmp_path, capsys):
    main(["convert", str(write(tmp_path / "set", BAD["has 4 values"])), str(tmp_path / "out")])
    assert "1 unreadable objects" in capsys.readouterr().out
    assert_is_the_dog(jdi.open_source(tmp_path / "out"))


@pytest.mark.parametrize("bbox", [[], None, ...])
def test_an_annotation_without_any_shape_is_dropped_unless_all_are(bbox, tmp_path):
    empty = {"bbox": bbox, "segmentation": []}
    source = jdi.open_source(write(tmp_path, in_coco(*[empty] * 20, {})))
    assert loaded_counts(source) == {"degenerate_boxes": 20}
    with pytest.raises(jdi.DataError, match="no annotation has a bbox or a segmentation"):
        jdi.open_source(write(tmp_path, in_coco(empty)))


@pytest.mark.parametrize(("bad", "good"), [(2, 1), (11, 100)])
def test_many_bad_objects_are_errors(bad, good, tmp_path):
    source = jdi.open_source(write(tmp_path, in_coco(*[{"category_id": 9}] * bad, *[{}] * good)))
    with pytest.raises(
        jdi.DataError, match=f"category_id 9.*{bad} of {bad + good} objects are bad"
    ):
        source[0]


@pytest.mark.parametrize(
    "files",
    [
        in_yolo(YOLO_ROW, "2 0.3 0.5 0.4 0.5"),
        in_coco({"category_id": 1}, {"category_id": 0}),
        in_coco({}, {"category_id": 3}),
    ],
)
def test_classes_that_count_from_elsewhere_are_not_dropped(files, tmp_path):
    with pytest.warns(UserWarning, match="off by one"):
        source = jdi.open_source(write(tmp_path, files))
    with pytest.raises(jdi.DataError, match="off by one"):
        source[0]


def test_an_unused_parent_class_is_no_sign_of_that(tmp_path):
    categories = [{"id": 1, "name": "pets"}, {"id": 2, "name": "dog", "supercategory": "pets"}]
    text = coco([annotation(), annotation(category_id=3)], None, categories)
    assert_is_the_dog(jdi.open_source(write(tmp_path, {"a.jpg": JPEG, "a.json": text})))


def test_a_label_file_that_is_no_text_is_an_error(tmp_path):
    files = in_yolo(YOLO_ROW) | {"images/b.jpg": JPEG, "labels/b.txt": "1 .3".encode("utf-16")}
    with pytest.raises(jdi.DataError, match=r"b\.txt: line 1.*UTF-8"):
        jdi.open_source(write(tmp_path, files))[1]


@pytest.mark.parametrize("bad", [[[1, 2, 3]], [[0, 0, 9e9, 0, 5, 5]], {"counts": [1, 2]}])
def test_a_bad_mask_costs_only_that_mask(bad, tmp_path):
    files = in_coco({"segmentation": bad}, {"segmentation": [POLYGON]})
    source = jdi.open_source(write(tmp_path, files))
    np.testing.assert_array_equal(source[0].masks, [np.zeros_like(MASK), MASK])
    assert loaded_counts(source, masks=True) == {"unreadable_objects": 1, "missing_masks": 1}
    assert loaded_counts(source) == {}
    source = jdi.open_source(write(tmp_path, in_coco({"segmentation": bad})))
    with pytest.raises(jdi.DataError, match="mask 0"):
        loaded_counts(source, masks=True)


def test_bad_keypoints_cost_only_those_keypoints(tmp_path):
    source = jdi.open_source(
        write(tmp_path, in_coco({"keypoints": [1]}, {"keypoints": [8, 10, 2]}))
    )
    assert source[0].keypoint_visibility.tolist() == [[0], [2]]
    assert loaded_counts(source, keypoints=True) == {"unreadable_objects": 1}
