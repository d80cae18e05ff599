import json

import numpy as np
import pytest
from annotated import (
    BOX,
    JPEG,
    MASK,
    PIXELS,
    POLYGON,
    annotation,
    assert_is_the_dog,
    coco,
    image,
    write,
)
from helpers import SHARED, encode, needs_shared
from pycocotools import mask as coco_mask

import jaxdet_input as jdi
from jaxdet_input._src.core.example import required_field
from jaxdet_input._src.sources.protocol import SourceAdapter
from jaxdet_input._src.sources.segmentation import _runs

RLE = coco_mask.encode(np.asfortranarray(MASK))["counts"].decode()
RUNS = [8 * 40 + 10, *[20] * 63, 10 + 40 * 40]
TWO_IMAGES = [image(), image(id=8)]


@pytest.fixture
def opened(tmp_path):
    def open_text(text, **arguments):
        write(tmp_path, {"data.json": text, "a.jpg": JPEG})
        return jdi.open_source(tmp_path / "data.json", **arguments)

    return open_text


@pytest.mark.parametrize(
    "text",
    [
        coco([annotation(image_id="x", id="y")], [image(id="x")]),
        coco([annotation(image_id="7", category_id="2", iscrowd="0")]),
        coco([annotation(image_id=7.0, id=..., bbox=["8", "10", "32.0", "20"], area=None)]),
        coco(images=[image(height=..., width=...)]),
        coco(images=[image(height=0, width=None)]),
        coco(images=[image(height="40", width=80.0)]),
        coco(images=[image(file_name="C:\\photos\\A.JPG")]),
        coco(images=[image(file_name="/another/machine/a.jpg")]),
        coco([annotation(area=float("nan"))]),
        "\ufeff" + coco(),
    ],
    ids=lambda _: "",
)
def test_what_exporters_write_reads_like_the_clean_file(text, opened):
    example = assert_is_the_dog(opened(text))
    assert (example.is_crowd.tolist(), example.area, example.masks) == ([False], None, None)


def test_annotations_follow_their_images_in_stored_order(opened):
    objects = [
        annotation(image_id=8, category_id=1, iscrowd=1, area=5),
        annotation(bbox=[float("nan"), 0, 1, 1]),
        annotation(image_id=8),
    ]
    source = opened(coco(objects, [image(id=8), image(id=3), image()]))
    assert source.source_ids([0, 1, 2, -1]) == ["8", "3", "7", ""]
    assert [example.labels.tolist() for example in source] == [[0, 1], [], [1]]
    assert source[0].is_crowd.tolist() == [True, False]
    np.testing.assert_allclose(source[0].area, [5, 640], rtol=1e-6)
    assert np.isnan(source[2].boxes).all()


@pytest.mark.parametrize(
    ("ids", "labels"),
    [
        ([1, 2], [0, 1]),
        ([5, 2], [4, 1]),
        ([0, 3], [0, 3]),
        ([7, 10**9], [0, 1]),
        (["n02", "n01"], [1, 0]),
    ],
)
def test_category_ids_map_reversibly_whichever_a_split_uses(ids, labels, opened):
    categories = [{"id": id_, "name": name} for id_, name in zip(ids, ["a", "b"], strict=True)]
    for id_, label, name in zip(ids, labels, "ab", strict=True):
        source = opened(coco([annotation(category_id=id_)], categories=categories))
        assert (source[0].labels.tolist(), source.label_map.names[label]) == ([label], name)
        assert source.label_map.to_ids([*labels, -1]).tolist() == [*ids, -1]


def test_an_unused_parent_category_of_the_same_name_shifts_nothing(opened):
    categories = [{"id": 0, "name": "dog"}, {"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    source = opened(coco(categories=categories))
    for each in (source, opened(coco(categories=categories), label_map=source.label_map)):
        assert (each[0].labels.tolist(), each.label_map.to_ids([2]).tolist()) == ([2], [2])
    subset = opened(coco(categories=categories), label_map=["dog"])
    assert (subset[0].labels.tolist(), subset.label_map.to_ids([0]).tolist()) == ([0], [2])


def test_a_label_map_matches_by_name_and_leads_back_to_the_files_ids(opened):
    source = opened(coco([annotation(category_id=1), annotation()]), label_map=["dog", "cow"])
    assert (source[0].labels.tolist(), source[0].unknown_names) == ([-1, 0], ("cat",))
    assert source.label_map.to_ids([0, 1]).tolist() == [2, -1]


@pytest.mark.parametrize(
    "segmentation",
    [
        [POLYGON],
        POLYGON,
        np.reshape(POLYGON, (1, 4, 2)).tolist(),
        np.reshape(POLYGON, (4, 2)).tolist(),
        [[1, 1, 70, 35], POLYGON, []],
        [[8, 10, 20, 10, 20, 30, 8, 30], [20, 10, 40, 10, 40, 30, 20, 30]],
        {"size": [40, 80], "counts": RUNS},
        {"size": [40, 80], "counts": RLE},
        [{"size": [40, 80], "counts": RLE}],
    ],
    ids=lambda _: "",
)
def test_masks_are_not_shifted_and_a_box_without_one_is_kept(segmentation, opened):
    shapes = [[], [[1, 1, 9, 9]], ..., segmentation, None, {}]
    source = opened(coco([annotation(segmentation=shape) for shape in shapes]))
    example = source[0]
    assert [item is not None for item in example.masks.items] == [0, 0, 0, 1, 0, 0]
    np.testing.assert_array_equal(example.masks[3], MASK)
    assert np.asarray(example.masks).sum() == MASK.sum()
    assert SourceAdapter(source).with_fields(())[0].masks is None


def test_run_lengths_agree_with_pycocotools():
    rng = np.random.default_rng(0)
    for longest in (2, 40, 100_000):
        runs = rng.integers(0, longest, 101).tolist()
        text = coco_mask.frPyObjects({"size": [1, sum(runs)], "counts": runs}, 1, sum(runs))
        assert _runs(text["counts"].decode()).tolist() == runs


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        ({"size": [40, 80], "counts": RLE[:-3]}, "do not cover"),
        ({"size": [40, 80], "counts": [*RUNS, 5]}, "do not cover"),
        ({"size": [40, 80], "counts": [-1, 3201]}, "do not cover"),
        ({"size": [40, 80], "counts": "é"}, "do not cover"),
        ({"size": [80, 40], "counts": RLE}, r"size \[80, 40\]"),
        ([[0, 0, 1e12, 0, 5, 5]], "far outside"),
        ([[0, 0, None, 0, 5, 5]], "not a number"),
        ([[0, 0, 9, 0, 5]], "expected polygons"),
        (5, "expected polygons"),
    ],
    ids=lambda _: "",
)
def test_a_bad_mask_is_an_error_only_for_those_who_need_it(segmentation, message, opened):
    example = assert_is_the_dog(opened(coco([annotation(segmentation=segmentation)])))
    with pytest.raises(jdi.DataError, match=f"mask 0: .*{message}"):
        required_field(example, "masks")[0]


def test_a_resized_copy_of_the_images_keeps_everything_in_place(opened, tmp_path):
    shapes = [[POLYGON], {"size": [40, 80], "counts": RLE}]
    source = opened(coco([annotation(segmentation=shape, area=640) for shape in shapes]))
    write(tmp_path, {"a.jpg": encode(PIXELS[::2, ::2])})
    np.testing.assert_allclose(source[0].boxes, [BOX] * 2)
    np.testing.assert_array_equal(source[0].masks, [MASK[::2, ::2]] * 2)
    assert source[0].area.tolist() == [160, 160]


def test_keypoints_of_several_classes_share_columns_by_name(opened):
    categories = [
        {"id": 1, "name": "cat", "keypoints": ["nose", "tail"]},
        {"id": 2, "name": "dog", "keypoints": ["paw", "nose"]},
    ]
    objects = [
        annotation(category_id=1, keypoints=[8, 10, 2, 0, 0, 0]),
        annotation(keypoints=[40, 20, 1, 16, 30, 2]),
        annotation(),
        annotation(image_id=8, keypoints=[1, 1, 2]),
    ]
    source = opened(coco(objects, TWO_IMAGES, categories))
    example = source[0]
    assert example.keypoint_names == source.label_map.keypoint_names == ("nose", "tail", "paw")
    assert example.keypoint_visibility.tolist() == [[2, 0, 0], [2, 0, 1], [0, 0, 0]]
    np.testing.assert_allclose(example.keypoints[1], [[0.75, 0.2], [np.nan] * 2, [0.5, 0.5]])
    assert "has 1 keypoints, not 2" in source[1].left_out[0]


def test_a_coco_folder_joins_instances_and_keypoints(tmp_path):
    dogs = [{"id": 2, "name": "dog", "keypoints": ["nose"]}]
    files = {
        "annotations/instances_val2017.json": coco([annotation(id=5), annotation()]),
        "annotations/person_keypoints_val2017.json": coco(
            [annotation(keypoints=[8, 10, 2])], None, dogs
        ),
        "annotations/instances_train2017.json": coco(),
        "annotations/captions_val2017.json": coco([{"image_id": 7, "caption": "A dog."}]),
        "train2017/a.jpg": b"another",
        "val2017/a.jpg": JPEG,
    }
    (example,) = jdi.open_source(write(tmp_path, files), split="val")
    assert (example.image, example.keypoint_visibility.tolist()) == (JPEG, [[0], [2]])


def test_lvis(tmp_path):
    def entry(folder, **fields):
        return image(file_name=..., coco_url=f"http://images.invalid/{folder}/a.jpg", **fields)

    images = [
        entry("val2017", neg_category_ids=[1], not_exhaustive_category_ids=[2]),
        entry("train2017", id=8),
    ]
    other = encode(PIXELS)
    files = {
        "lvis_v1_val.json": coco(None, images),
        "val2017/a.jpg": JPEG,
        "train2017/a.jpg": other,
    }
    source = jdi.open_source(write(tmp_path, files) / "lvis_v1_val.json")
    assert [example.image for example in source] == [JPEG, other]
    assert (source[0].negative_labels, source[0].not_exhaustive_labels) == ([0], [1])
    dogs = jdi.open_source(tmp_path, label_map=["dog"])[0]
    assert (dogs.negative_labels, dogs.not_exhaustive_labels) == ([], [0])


def test_an_annotation_for_an_absent_image_is_named(opened):
    with pytest.warns(UserWarning, match="data.json: 1 annotations .* 99"):
        source = opened(coco([annotation(image_id=99), annotation()]))
    assert len(source.faults) == 1
    assert_is_the_dog(source)


@pytest.mark.parametrize(
    ("entry", "fields", "message"),
    [
        ({"file_name": "gone.jpg"}, {}, "gone.jpg: there is no such image file"),
        ({"file_name": ...}, {}, "no file_name"),
        ({"file_name": 5}, {}, "unreadable.*file_name"),
        ({"file_name": "data.json"}, {}, "data.json: the image is not a valid"),
        ({"height": 80, "width": 40}, {}, "for 40 x 80 pixels, but .*a.jpg has 80 x 40"),
        ({}, {"bbox": [0.1, 0.2, 0.3, 0.4]}, "fractions"),
    ],
    ids=lambda _: "",
)
def test_a_fault_spoils_only_its_record(entry, fields, message, opened):
    objects = [annotation(), annotation(image_id=8, **fields)]
    source = opened(coco(objects, [image(), image(id=8, **entry)]))
    with pytest.raises(jdi.DataError, match=f"data.json, image id 8: .*{message}"):
        source[1]
    assert_is_the_dog(source)


def test_images_that_share_an_id_are_both_refused(opened):
    source = opened(coco(None, [image(), image()]))
    for index in range(2):
        with pytest.raises(jdi.DataError, match="several images have this id"):
            source[index]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (coco()[:-30], "line 1, column .* cut short"),
        ("", "line 1"),
        (json.dumps([annotation()]), "not COCO JSON"),
        (coco(categories=[]), "no categories"),
        (coco(categories=[{"id": 2, "name": "a"}, {"id": 2, "name": "b"}]), "id 2 stands for"),
        (coco().replace("dog", "é").encode("latin-1"), "not UTF-8"),
        ('{"images": []}', "no records"),
        ('{"a":' * 100_000, "not valid JSON"),
    ],
    ids=lambda _: "",
)
def test_a_file_that_is_not_coco_is_called_so(text, message, opened):
    with pytest.raises(jdi.DataError, match=message):
        opened(text)


@needs_shared
def test_real_coco_equals_tfods_own_records_of_it():
    data = SHARED / "data"
    ours = jdi.open_source(data / "coco", split="train")
    theirs = jdi.open_source(
        data / "tfrecord/coco_train.record@2", label_map=data / "label_maps/mscoco_label_map.pbtxt"
    )
    expected = {example.source_id: example for example in theirs}
    assert ours.label_map.names == theirs.label_map.names
    assert sorted(ours.source_ids(range(len(ours)))) == sorted(expected)
    for example in ours:
        other = expected[example.source_id]
        assert example.image == other.image
        for name in ("labels", "boxes", "is_crowd", "area", "masks"):
            np.testing.assert_array_equal(getattr(example, name), getattr(other, name), name)
        if len(example.labels):
            assert example.keypoint_names == other.keypoint_names
            np.testing.assert_array_equal(example.keypoints, other.keypoints)
            np.testing.assert_array_equal(example.keypoint_visibility, other.keypoint_visibility)
