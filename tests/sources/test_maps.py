"""Segmentation maps in COCO's panoptic files, Pascal VOC and records."""

import json
import pickle

import numpy as np
import pytest
from annotated import JPEG, MASK, annotation, coco, image, loaded_counts, names_of, voc, write
from helpers import (
    NAMES,
    SHARED,
    encode,
    needs_shared,
    over,
    record,
    small_pipeline,
    take,
    write_tfrecord,
)
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input import ops

CATEGORIES = [{"id": 2, "name": "dog", "isthing": 1}, {"id": 4, "name": "grass", "isthing": 0}]
DOG = {"id": 0x030201, "category_id": 2, "bbox": [8, 10, 32, 20], "area": 640, "iscrowd": 1}
GRASS = {"id": 9, "category_id": 4, "bbox": [0, 20, 80, 20]}
KINDS = np.where(MASK, 1, 2 * (np.arange(40)[:, None] >= 20))  # Nothing, the dog, or grass.
COLOURS = np.uint8([[0, 0, 0], [1, 2, 3], [9, 0, 0]])[KINDS]
LABELS = np.array([-1, 1, 3])[KINDS]
VOC_CLASSES = np.array([0, 12, -1])[KINDS]
VOC_COLOURS = np.uint8([[0, 0, 0], [64, 0, 128], [224, 224, 192]])


def panoptic(
    root, segments=(GRASS, DOG), png=COLOURS, folder="annotations/panoptic_val", name="a.jpg"
):
    entry = {"image_id": 7, "file_name": "a.png", "segments_info": list(segments)}
    text = coco([entry], [image(file_name=name)], CATEGORIES)
    files = {"annotations/panoptic_val.json": text, f"val/{name}": JPEG}
    return write(root, files | ({} if png is None else {f"{folder}/a.png": encode(png)}))


def with_palette(indices, colours):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(np.resize(colours, (256, 3)).ravel().tolist())
    return picture


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"folder": "panoptic_val"},
        {"name": "a.png"},  # The image has the map's name.
        {"png": np.dstack([COLOURS, np.full(MASK.shape, 255, np.uint8)])},
        {"png": with_palette(KINDS, np.uint8([[0, 0, 0], [1, 2, 3], [9, 0, 0]]))},
    ],
)
def test_things_are_objects_with_masks_and_every_segment_is_in_the_map(options, tmp_path):
    source = jdi.open_source(panoptic(tmp_path, **options))
    example = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(source))[0]))
    assert (names_of(source), example.is_crowd.tolist(), example.image) == ([["dog"]], [True], JPEG)
    np.testing.assert_array_equal(example.masks, [MASK])
    np.testing.assert_array_equal(example.segmentation, LABELS)
    assert (example.segmentation == 1).sum() == MASK.sum()
    assert not jdi.check(source).findings  # Grass has no objects, but is not unused.


def test_instances_go_before_panoptic_files_in_one_folder(tmp_path):
    write(panoptic(tmp_path), {"annotations/instances_val.json": coco([annotation()] * 2)})
    assert jdi.open_source(tmp_path)[0].segmentation is None
    assert jdi.open_source(tmp_path / "annotations/panoptic_val.json")[0].segmentation is not None


def test_a_label_map_renumbers_the_map_before_and_after_convert(tmp_path):
    root = panoptic(tmp_path / "data")
    jdi.convert(root, tmp_path / "converted")
    for path in (root, tmp_path / "converted"):
        for names, labels in ((["grass", "dog"], [-1, 1, 0]), (["dog"], [-1, 0, -1])):
            found = jdi.open_source(path, label_map=names)[0].segmentation
            np.testing.assert_array_equal(found, np.array(labels)[KINDS])
    for number, path in enumerate([root, tmp_path / "converted"]):
        small = jdi.convert(path, tmp_path / f"small-{number}", max_size=40)[0]
        np.testing.assert_array_equal(small.segmentation, LABELS[1::2, 1::2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segments": [DOG]}, r"a\.png has segment ids that segments_info lacks: 9"),
        ({"png": COLOURS[:, :40]}, "40 x 40 pixels, which is not in proportion"),
        ({"png": None}, r"its segmentation map, .*panoptic_val/a\.png, is missing"),
    ],
)
def test_a_bad_map_names_its_record_and_spares_the_boxes(options, message, tmp_path):
    source = jdi.open_source(panoptic(tmp_path, **options))
    for field in ("segmentation", "masks"):
        with pytest.raises(jdi.DataError, match=f"panoptic_val.json, image id 7: .*{message}"):
            loaded_counts(source, **{field: True})
    assert {"bad_maps", "bad_masks"} <= {each.kind for each in jdi.check(source).findings}
    with pytest.raises(jdi.DataError, match=f"image id 7.*{message}"):
        jdi.convert(source, tmp_path / "converted", max_size=40)
    assert not loaded_counts(source)


def test_a_stray_segment_is_counted_and_two_with_one_id_are_refused(tmp_path):
    source = jdi.open_source(panoptic(tmp_path, [GRASS | {"category_id": 77}, DOG]))
    assert loaded_counts(source, segmentation=True) == {"unreadable_objects": 1}
    np.testing.assert_array_equal(source[0].segmentation, np.where(MASK, 1, -1))
    with pytest.raises(jdi.DataError, match="image id 7: each segment needs its own id"):
        jdi.open_source(panoptic(tmp_path, [DOG, DOG]))[0]


def test_a_map_that_changes_under_a_run_is_an_error_and_a_resume_tells(tmp_path):
    def pipeline():
        return small_pipeline(
            jdi.open_source(tmp_path), segmentation=True, prefetch=1, on_error="skip"
        )

    panoptic(tmp_path)
    with pipeline().host_batches() as batches:
        next(batches)
        state = batches.get_state()
        write(tmp_path, {"new.png": encode(COLOURS[::-1])})
        (tmp_path / "new.png").replace(tmp_path / "annotations/panoptic_val/a.png")
        with pytest.raises(jdi.DataError, match=r"a\.png was changed"):
            take(batches, 9)
    with pytest.warns(UserWarning, match="their annotations"), pipeline().host_batches() as batches:
        batches.set_state(state)


@pytest.mark.parametrize(
    ("png", "listed", "expected"),
    [
        (with_palette(VOC_CLASSES, VOC_COLOURS), "", VOC_CLASSES),
        (VOC_CLASSES.astype(np.uint8), "", VOC_CLASSES),
        (VOC_COLOURS[KINDS], "", VOC_CLASSES),
        (COLOURS, "ground:0,0,0::\rsky:::\r\rdog:1,2,3::\rfield:9,0,0", np.array([0, 2, 3])[KINDS]),
        (
            COLOURS,
            "\ufeff# label:color_rgb\r\nground:0,0,0::\r\nfield:9, 0, 0::\r\ndog:1,2,3::",
            np.array([0, 2, 1])[KINDS],
        ),
    ],
)
def test_voc_maps_keep_their_own_numbers(png, listed, expected, tmp_path):
    files = {"Annotations/a.xml": voc(), "JPEGImages/a.jpg": JPEG, "labelmap.txt": listed}
    files |= {"Annotations/b.xml": voc("a.jpg"), "SegmentationClass/a.png": encode(png)}
    source = jdi.open_source(write(tmp_path / "voc", files))
    assert loaded_counts(source, segmentation=True) == {"missing_maps": 1}
    other = jdi.mix([source], label_map=["cat", "dog"])
    for each in (source, other, jdi.convert(source, tmp_path / "converted")):
        np.testing.assert_array_equal(each[0].segmentation, expected)
    options = {"augment": [ops.RemapLabels([1], 2)], "resize": ops.FixedShapeResizer(40, 80)}
    pipeline = small_pipeline(other, segmentation=True, shuffle=False, **options)
    np.testing.assert_array_equal(pipeline.batch_at(0, over(1)).segmentation[0], expected)


def test_a_colour_that_is_no_class_is_named(tmp_path):
    files = {"Annotations/a.xml": voc(), "JPEGImages/a.jpg": JPEG}
    source = jdi.open_source(write(tmp_path, files | {"SegmentationClass/a.png": encode(COLOURS)}))
    with pytest.raises(jdi.DataError, match=r"a\.xml.*no class: \(9, 0, 0\), \(1, 2, 3\)"):
        loaded_counts(source, segmentation=True)
    with pytest.warns(UserWarning, match=r"Left out 1 optional.*a\.xml.*no class"):
        converted = jdi.convert(source, tmp_path.with_name("converted"))
    assert (names_of(converted), loaded_counts(converted)) == ([["dog"]], {})
    with pytest.raises(jdi.DataError, match=r"record 0.*no class"):
        loaded_counts(converted, segmentation=True)


def test_a_mix_of_two_numberings_is_logged(tmp_path, caplog):
    files = {"Annotations/a.xml": voc(), "JPEGImages/a.jpg": JPEG}
    write(tmp_path / "voc", files | {"SegmentationClass/a.png": encode(VOC_COLOURS[KINDS])})
    sources = [*map(jdi.open_source, [tmp_path / "voc", panoptic(tmp_path / "coco")])]
    loaded_counts(sources[0], segmentation=True)
    assert "their own way" not in caplog.text
    loaded_counts(jdi.mix(sources), segmentation=True)
    assert "their own way" in caplog.text


def test_keys_that_a_record_uses_in_another_way_stop_no_tool(tmp_path):
    keys = {"object__track__label": [b"a", b"b", b"c"], "context_features": [0.5]}
    keys["panoptic__category_mask"] = [encode(np.full(MASK.shape, 187, np.uint8))]
    file = write_tfrecord(tmp_path / "a.tfrecord", [record(encoded=[JPEG], **keys)])
    source = jdi.open_source(file, label_map=NAMES)
    assert not [each for each in jdi.check(source).findings if each.level == "error"]
    with pytest.warns(UserWarning, match="Left out 2 optional"):
        example = jdi.convert(jdi.drop_empty(source), tmp_path / "converted")[0]
    assert example.object_extras["image/object/track/label"].tolist() == ["a", "b", "c"]


def test_records_have_deeplabs_map_or_class_ids(tmp_path):
    own, ids = (encode(each.astype(np.uint8)) for each in (VOC_CLASSES, np.array([0, 3, 1])[KINDS]))
    semantic = {"encoded": [JPEG], "segmentation__class__encoded": [own]}
    records = [record(**semantic), record(**semantic, panoptic__category_mask=[ids]), record()]
    source = jdi.open_source(write_tfrecord(tmp_path / "a.tfrecord", records), label_map=NAMES)
    np.testing.assert_array_equal(source[0].segmentation, VOC_CLASSES)
    np.testing.assert_array_equal(source[1].segmentation, np.array([-1, 2, 0])[KINDS])
    assert loaded_counts(source, segmentation=True) == {"missing_maps": 1}


@needs_shared
def test_every_real_segment_arrives(optimised):
    root = SHARED / "data/panoptic"
    source, stored = (
        jdi.open_source(root),
        json.loads((root / "annotations/panoptic_val2017.json").read_text()),
    )
    things = {each["id"] for each in stored["categories"] if each["isthing"]}
    options = {"segmentation": True, "masks": True, "max_boxes": 32, "shuffle": False}
    pipeline = jdi.Pipeline(source, batch_size=2, resize=ops.IdentityResizer(), **options)
    (batch,) = take(pipeline.iterate(over(1)), 1)
    assert [len(entry["segments_info"]) for entry in stored["annotations"]] == [18, 32]
    for row, entry in enumerate(stored["annotations"]):
        segments, ids = entry["segments_info"], source.label_map.to_ids(batch.segmentation[row])
        for id_ in {each["category_id"] for each in segments}:
            assert (ids == id_).sum() == sum(s["area"] for s in segments if s["category_id"] == id_)
        areas = [each["area"] for each in segments if each["category_id"] in things]
        assert batch.masks[row].sum((1, 2))[batch.valid[row]].tolist() == areas
