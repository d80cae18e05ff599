import base64
import collections
import html.parser
import io
import json
import re
from pathlib import Path

import annotated
import numpy as np
import pytest
from helpers import (
    NAMES,
    SHARED,
    encode,
    flip_byte,
    main,
    needs_shared,
    painted,
    record,
    write_array_record,
    write_tfrecord,
)
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input._src.host import buckets
from jaxdet_input._src.host.repairs import KINDS
from jaxdet_input._src.sources.formats.records.tfrecord import frame
from jaxdet_input._src.tools.check import faults as fault_kinds

CONFIG = """
source: {path: data.record, label_map: labels.pbtxt}
batch_size: 8
shuffle: false
num_epochs: 1
resize: {fixed_shape_resizer: {height: 16, width: 16}}
"""
MASKS = [encode(painted(0).image[..., channel]) for channel in range(3)]
SIZE = painted(0).image.shape[:2]


def boxed(*boxes, index=0, **features):
    """A record with these three boxes."""
    columns = zip(("ymin", "xmin", "ymax", "xmax"), np.array(boxes, float).T.tolist(), strict=True)
    return record(index, **{f"object__bbox__{k}": v for k, v in columns}, **features)


def keypoints(*ys):
    return record(object__keypoint__y=list(ys), object__keypoint__x=[0.5] * len(ys))


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encode(painted(0).image, "JPEG", exif=exif)


GOOD, OTHER = (0.1, 0.1, 0.5, 0.5), (0.2, 0.2, 0.6, 0.6)
# A record, the config's further settings, and the objects of each fault that they must give.
CASES = [
    (record(), "", {}),
    (b"\xff\xff", "", {"unreadable_records": [[]]}),
    (record(object__bbox__xmin=[0.1]), "", {"unreadable_records": [[]]}),
    (record(encoded=[encode(painted(0).image)[:-40]]), "", {"bad_images": [[]]}),
    (
        record(encoded=[b"<html>"]),
        "masks: true",
        {"bad_images": [[]], "missing_masks": [[0], [1], [2]]},
    ),
    (record(object__class__text=[b"a", b"red", b"b"]), "", {"unknown_classes": [[0], [2]]}),
    (
        record(object__class__text=[b"a", b"red", b"a"]),
        "unknown_classes: drop",
        {"unknown_class_objects": [[0], [2]]},
    ),
    (
        record(object__class__text=None, object__class__label=[7, 1, 9]),
        "",
        {"labels_out_of_range": [[0], [2]]},
    ),
    (
        record(object__class__text=None, object__class__label=[7, 1, 2]),
        "augment: [{remap_labels: {original_labels: [7], new_label: 1}}]",
        {},
    ),
    (
        boxed((3, 4, 20, 30), (0.5, 0.5, 0.2, 0.9), (0, 0, 1.5, 1)),
        "",
        {"pixel_boxes": [[0]], "reversed_boxes": [[1]], "distant_boxes": [[2]]},
    ),
    (
        boxed(GOOD, (0, 0, np.inf, 1), (-np.inf, 0, 1, 1)),
        "",
        {"pixel_boxes": [[1]], "distant_boxes": [[2]]},
    ),
    (
        boxed((-0.003, 0, 1.014, 1), (np.nan, 0, 1, 1), (0.5, 0.5, 0.5, 0.7)),
        "",
        {"clipped_boxes": [[0]], "degenerate_boxes": [[1], [2]]},
    ),
    (record(object__mask=MASKS), "masks: true", {}),
    (record(object__mask=[b"x", b"y", b""]), "", {}),
    (
        record(object__mask=[b"x", encode(np.ones((9, 90), np.uint8)), b""]),
        "masks: true",
        {"bad_masks": [[0], [1]], "missing_masks": [[2]]},
    ),
    (record(object__mask=MASKS[:2]), "masks: true", {"bad_masks": [[]]}),
    (
        record(
            object__mask=[
                encode(np.zeros(SIZE, np.uint8)),
                encode(np.ones(SIZE, np.uint8)),
                MASKS[2],
            ]
        ),
        "masks: true",
        {"empty_masks": [[0]], "stray_masks": [[1]]},
    ),
    (keypoints(30.0, 0.5, 40.0), "keypoints: {count: 1}", {"bad_keypoints": [[0], [2]]}),
    (keypoints(0.5, 0.5, 0.5), "keypoints: {count: 2}", {"bad_keypoints": [[]]}),
    (keypoints(0.5, 0.5), "keypoints: {count: 1}", {"bad_keypoints": [[]]}),
    (keypoints(0.5, 1.4, 0.5), "keypoints: {count: 1}", {"stray_keypoints": [[1]]}),
    (
        record(additional_channels__encoded=[b"x"]),
        "num_additional_channels: 1",
        {"bad_channels": [[]]},
    ),
    (record(additional_channels__encoded=MASKS), "num_additional_channels: 3", {}),
    (
        record(object__class__multiclass_scores=[0.5] * 6),
        "use_multiclass_scores: true",
        {"bad_fields": [[]]},
    ),
    (record(class__label=[9]), "image_labels: true", {"unknown_image_labels": [[]]}),
    (record(time=[1, 2]), "extras: {image/time: {dtype: int32}}", {"bad_fields": [[]]}),
    (record(), "max_boxes: 2", {"truncated_records": [[]]}),
    (record(object__is_crowd=[0, 1, 0]), "max_boxes: 2\ndrop_crowd: true", {}),
    (record(), "canvas: [32, 32]", {"shrunk_images": [[]]}),
    (record(encoded=[turned()]), "", {"rotated_images": [[]]}),
    (record(object__weight=[1.0, np.nan, -1.0]), "", {"bad_numbers": [[1], [2]]}),
    (boxed(GOOD, OTHER, GOOD, object__class__text=[b"red"] * 3), "", {"duplicate_boxes": [[0, 2]]}),
    (boxed(GOOD, OTHER, (0.1, 0.1, 0.101, 0.5)), "", {"tiny_boxes": [[2]]}),
]


def write_labels(names):
    items = (f"item {{ id: {id_} name: {json.dumps(name)} }}" for id_, name in names.items())
    Path("labels.pbtxt").write_text("\n".join(items))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_labels(dict(enumerate(NAMES, 1)))
    return tmp_path


@pytest.fixture
def check(capsys):
    def run(*arguments):
        status = main(["check", *map(str, arguments), "--json"])
        report = json.loads(capsys.readouterr().out)
        assert status == bool(report["totals"]["error"])
        assert sum(report["totals"].values()) == len(report["faults"])
        return report

    return run


@pytest.mark.filterwarnings("ignore:.*but max_boxes is")
@pytest.mark.parametrize(("data", "settings", "expected"), CASES, ids=range(len(CASES)))
def test_every_fault_of_a_record_is_found_and_the_pipeline_agrees(data, settings, expected, check):
    write_tfrecord(Path("data.record"), [data])
    Path("c.yaml").write_text(CONFIG + settings)
    report = check("c.yaml")
    found = collections.defaultdict(list)
    for fault in report["faults"]:
        if fault["record"] is not None:
            assert "data.record, record 0" in fault["where"]
            found[fault["kind"]].append(fault["objects"])
    assert found == expected
    assert "unusable_data" not in report["counts"]

    pipeline = jdi.Pipeline.from_config("c.yaml")
    if report["totals"]["error"]:
        with pytest.raises(jdi.DataError), pipeline.host_batches() as batches:
            next(batches)
    else:
        with pipeline.host_batches() as batches:
            next(batches)
            counted = {kind: count for kind, count in batches.counts.items() if count}
        assert counted == {kind: n for kind, n in report["counts"].items() if kind in KINDS}


def test_masks_that_do_not_fit_their_buffer_are_found_with_the_size_that_they_need(check):
    noise = np.random.default_rng(0).integers(0, 2, (3, 320, 320), np.uint8)
    data = record(encoded=[encode(noise[0])], object__mask=list(map(encode, noise)))
    write_tfrecord(Path("data.record"), [data])
    Path("c.yaml").write_text(CONFIG + "masks: true\nmask_buffer_kb: 37")
    (fault,) = [f for f in check("c.yaml")["faults"] if f["kind"] == "coarsened_masks"]
    assert "mask_buffer_kb=38" in fault["message"]
    Path("c.yaml").write_text(CONFIG + "masks: true\nmask_buffer_kb: 38")
    assert "coarsened_masks" not in check("c.yaml")["counts"]


def test_a_size_that_buckets_have_wrong_is_found(check, monkeypatch):
    write_tfrecord(Path("data.record"), [record()])
    monkeypatch.setattr(buckets, "image_sizes", lambda _: np.array([[10, 20]], np.int32))
    Path("c.yaml").write_text(CONFIG + "buckets: [[16, 16]]")
    (fault,) = [f for f in check("c.yaml")["faults"] if f["kind"] == "wrong_sizes"]
    assert "but 20 x 10 by its annotation" in fault["message"]


def test_all_that_a_pipeline_counts_has_a_kind():
    counted = {kind for kind, level in fault_kinds.LEVEL_OF.items() if level == "counted"}
    follow_a_draw = {"shrunk_to_bucket", "blurred_crops"}
    assert KINDS.keys() - counted == {"skipped_records", *follow_a_draw}


def test_data_alone_is_checked_for_all_that_it_holds(check):
    bad = boxed(
        GOOD,
        (3, 4, 20, 30),
        OTHER,
        index=1,
        object__mask=[b"x", b"", b""],
        object__keypoint__y=[0.5, 0.5, 9.0],
        object__keypoint__x=[0.5] * 3,
        additional_channels__encoded=[b"x"],
        object__class__multiclass_scores=[np.nan] * 3,
    )
    counts = check(write_tfrecord(Path("data.record"), [record(), bad]))["counts"]
    errors = ("pixel_boxes", "bad_masks", "bad_keypoints", "bad_channels", "bad_fields")
    assert counts == dict.fromkeys(errors, 1) | {"missing_masks": 2}


def test_the_figures(check, capsys):
    write_labels({1: "red", 2: "green", 3: "blue", 5: "grey"})
    none = dict.fromkeys(["object__class__text", "object__class__label"])
    none |= {f"object__bbox__{corner}": None for corner in ("ymin", "xmin", "ymax", "xmax")}
    image = [encode(painted(9, (30, 50)).image)]
    records = [
        record(0, encoded=image, object__class__text=[b"red", b"red", b"blue"]),
        record(1, encoded=image, object__class__text=None, object__class__label=[1, 2, 4]),
        record(0, encoded=[encode(painted(9, (70, 20)).image)], **none),
    ]
    command = [
        write_array_record(Path("data.array_record"), records),
        "--label-map",
        "labels.pbtxt",
    ]
    report = check(*command)
    assert [tuple(each.values()) for each in report["classes"]] == [
        (0, 1, "red", 3, 2),
        (1, 2, "green", 1, 1),
        (2, 3, "blue", 1, 1),
        (3, 4, "", 1, 1),
        (4, 5, "grey", 0, 0),
    ]
    figures = ("records", "objects", "records_without_objects", "max_boxes")
    assert [report[name] for name in figures] == [3, 6, 1, 3]
    assert report["common_sizes"][0] == {"height": 30, "width": 50, "images": 2}
    assert [report["widths"][key] for key in ("min", "median", "max")] == [20, 50, 50]
    assert [each["count"] for each in report["objects_per_image"]["histogram"]] == [1, 0, 0, 2]
    assert sum(each["count"] for each in report["box_sides"]) == 6
    assert {fault["kind"]: fault["record"] for fault in report["faults"]} == {
        "duplicate_ids": 2,
        "duplicate_images": 1,
        "unnamed_labels": 1,
        "unused_classes": None,
    }
    assert main(["check", *map(str, command), "--strict"]) == 0
    said = capsys.readouterr().out
    assert re.search(r"0 +1 +3 +2  red\n", said)
    assert "max_boxes=3 fits" in said
    assert said.endswith("0 errors, 0 counted, 4 notes.\n")


def test_damaged_files_are_faults_and_all_that_is_left_is_read(check):
    pixels = boxed(GOOD, OTHER, (3, 4, 20, 30), index=3)
    write_tfrecord(Path("a.record"), [record(0), record(1)])
    flip_byte(Path("a.record"), 100)
    cut = write_tfrecord(Path("b.record"), [record(2), pixels, record(4)])
    cut.write_bytes(cut.read_bytes()[:-30])
    Path("c.record").write_text("This is no record.")
    Path("d.record").touch()
    cut = write_array_record(Path("e.record"), [record(5)])
    cut.write_bytes(cut.read_bytes()[:-30])
    write_array_record(Path("f.record"), [record(6)])
    report = check("*.record", "--label-map", "labels.pbtxt")
    assert (report["records"], report["classes"][0]["name"]) == (5, "red")
    expected = [
        "b.record, record 2 .* truncated",
        "c.record, record 0 .* neither",
        "e.record is truncated",
        "a.record, record 0 .* CRC",
        "b.record, record 1 .* like pixels",
        "Empty shard.*d.record",
    ]
    said = [f"{fault['where']} {fault['message']}" for fault in report["faults"]]
    assert len(said) == len(expected)
    assert all(any(re.search(pattern, each) for each in said) for pattern in expected)


@pytest.mark.parametrize("path", ["absent.record", "broken.json"])
def test_data_that_cannot_be_opened_at_all_still_gets_a_report(path, check):
    Path("broken.json").write_text('{"images": [')
    assert check(path, "--report", "r.html")["counts"] == {"unreadable_files": 1}
    assert path in Path("r.html").read_text()
    assert main(["check", path]) == 1


def test_a_label_map_that_matches_nothing_is_an_error_even_if_unknown_classes_are_dropped(check):
    write_labels({1: "cat"})
    write_tfrecord(Path("data.record"), [record()])
    report = check("data.record", "--label-map", "labels.pbtxt", "--unknown-classes", "drop")
    assert "right label map" in report["faults"][0]["message"]
    assert report["totals"]["error"] == 1


def test_a_tfod_config_of_any_name_brings_its_settings(check):
    write_tfrecord(Path("data.record"), [record()])
    Path("pipeline.txt").write_text(
        "# Mine\nmodel { ssd { num_classes: 2 image_resizer { fixed_shape_resizer {} }"
        ' feature_extractor { type: "ssd_mobilenet_v2" } } }'
        " eval_input_reader { max_number_of_boxes: 1 load_instance_masks: true }"
    )
    data = ["--input", "data.record", "--label-map", "labels.pbtxt"]
    assert check("pipeline.txt", *data)["counts"] == {"labels_out_of_range": 1}
    assert check("pipeline.txt", *data, "--split", "eval")["counts"] == {
        "labels_out_of_range": 1,
        "truncated_records": 1,
        "missing_masks": 3,
    }


def test_each_source_of_a_mix_is_checked_though_one_is_damaged(check):
    write_tfrecord(Path("a.record"), [record(0), boxed(GOOD, OTHER, (3, 4, 20, 30), index=1)])
    write_tfrecord(Path("b.record"), [record(2), b"\xff"])
    mix = "mix: [a.record, b.record, c.record]"
    Path("c.yaml").write_text(CONFIG.replace("path: data.record", mix))
    report = check("c.yaml")
    assert report["counts"] == {"unreadable_files": 1, "unreadable_records": 1, "pixel_boxes": 1}
    assert [fault["record"] for fault in report["faults"]] == [None, 3, 1]
    assert "b.record" not in report["faults"][1]["message"]


def test_a_yolo_yaml_is_data(check):
    for split in ("train", "val"):
        Path("images", split).mkdir(parents=True)
        Path("labels", split).mkdir(parents=True)
        Path("images", split, "a.jpg").write_bytes(turned())
        Path("labels", split, "a.txt").write_text("0 0.5 0.5 0.2 0.2")
    Path("data.yaml").write_text("train: images/train\nval: images/val\nnames: [cat]")
    (fault,) = check("data.yaml", "--split", "val")["faults"]
    assert "is applied" in fault["message"]
    (fault,) = check("data.yaml", "--split", "val", "--exif", "ignore")["faults"]
    assert "is ignored" in fault["message"]


def test_coco_faults_of_no_record_are_listed_once(check):
    Path("pictures").mkdir()
    Path("pictures/a.png").write_bytes(encode(painted(0).image))
    coco = {
        "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "gone.png"}],
        "annotations": [{"image_id": i, "category_id": 1, "bbox": [1, 1, 9, 9]} for i in (1, 77)],
        "categories": [{"id": 1, "name": "cat"}],
    }
    Path("coco.data").write_text(json.dumps(coco))
    gone, absent = check("coco.data", "--format", "coco", "--images", "pictures")["faults"]
    assert (gone["level"], absent["level"]) == ("error", "counted")
    assert "gone.png" in gone["message"]
    assert "77" in absent["message"]


def test_many_faults_keep_their_order_and_are_all_listed_on_request(check, capsys, monkeypatch):
    monkeypatch.setattr(fault_kinds, "_BYTES_IN_MEMORY", 500)
    write_tfrecord(
        Path("data.record"), (boxed(GOOD, OTHER, (0, 0, 1.01, 1), index=i) for i in range(90))
    )
    report = check("data.record", "--threads", 2)
    assert [fault["record"] for fault in report["faults"]] == list(range(90))
    assert main(["check", "data.record"]) == 0
    assert "and 80 more" in capsys.readouterr().out
    assert main(["check", "data.record", "--all", "--strict"]) == 1
    assert capsys.readouterr().out.count("is clipped") == 90


class Page(html.parser.HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.links, self.text = collections.Counter(), [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.links += [value for key, value in attributes if key in ("src", "href")]
        assert not [key for key, _ in attributes if key.startswith("on")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_whole_and_names_stay_text(capsys):
    name = '</title></svg><script>1</script><b onload="1">&amp;{0}'
    write_labels({1: name})
    texts = [name.encode(), b"\x1b[2J\n\xff", name.encode()]
    bad = boxed(
        GOOD, OTHER, (0.9, 0.9, 0.7, 0.7), object__class__text=texts, source_id=[name.encode()]
    )
    path = write_tfrecord(
        Path("<i>\x1b]0;\udcff.record"), [bad, b"\xff", record(1, encoded=[b"x"])]
    )
    assert main(["check", str(path), "--label-map", "labels.pbtxt", "--report", "new/r.html"]) == 1
    said = capsys.readouterr().out
    assert name in said
    assert all(line.isprintable() for line in said.split("\n"))
    page = Page(Path("new/r.html").read_text())
    assert not page.tags.keys() & {"script", "i", "link"}
    assert page.tags["svg"] == 5
    assert page.text.count(name) > 3
    assert "\x1b" not in page.text
    (link,) = page.links
    picture = Image.open(io.BytesIO(base64.b64decode(link.removeprefix("data:image/jpeg;base64,"))))
    edge = np.asarray(picture, int)[int(picture.height * 0.8), int(picture.width * 0.7) + 1]
    assert np.abs(edge - (255, 80, 70)).max() < 50

    assert main(["preview", "\x1b[2J.record"]) == 1
    assert "\x1b" not in capsys.readouterr().err


@needs_shared
def test_real_data_has_no_errors_and_the_same_figures_in_two_formats(check):
    data = SHARED / "data"
    stored = check(data / "coco")
    converted = check(
        data / "tfrecord/coco_train.record-*",
        *("--label-map", data / "label_maps/mscoco_label_map.pbtxt"),
    )
    for name in ("totals", "classes", "masks", "keypoints", "widths", "objects_per_image"):
        assert stored[name] == converted[name]
    assert (stored["objects"], stored["totals"]["error"]) == (470, 0)
    assert check(data / "voc")["counts"]["degenerate_boxes"] == 2


@pytest.mark.parametrize(
    ("files", "box"),
    [
        (
            {"a.json": annotated.coco([annotated.annotation(bbox=[8.5, 10, 73, 20])])},
            "(x, y, width, height) = (8.5, 10, 73, 20) in pixels",
        ),
        (
            {"a.xml": annotated.voc(xmin=-2)},
            "(xmin, ymin, xmax, ymax) = (-2, 10, 40, 30) in pixels",
        ),
        (
            {"a.txt": "0 0.2 0.5 0.45 0.5"},
            "(centre x, centre y, width, height) = (0.2, 0.5, 0.45, 0.5), or "
            "(xmin, ymin, xmax, ymax) = (-2, 10, 34, 30) in pixels",
        ),
        (
            {
                "a.record": frame(
                    boxed(GOOD, OTHER, (0.25, -0.025, 0.75, 0.5), encoded=[annotated.JPEG])
                )
            },
            "(0.25, -0.025, 0.75, 0.5), or (xmin, ymin, xmax, ymax) = (-2, 10, 40, 30) in pixels",
        ),
    ],
    ids=["coco", "voc", "yolo", "records"],
)
def test_a_box_is_given_as_its_file_has_it_and_in_pixels(files, box, check):
    report = check(annotated.write(Path("set"), files | {"a.jpg": annotated.JPEG}))
    (fault,) = (each for each in report["faults"] if each["kind"] == "clipped_boxes")
    assert box in fault["message"]


def test_all_that_was_decided_or_repaired_is_listed(check):
    files = {
        "images/a.jpg": annotated.JPEG[:-2],
        "images/b.png": encode(np.uint16([[4095] * 9] * 9)),
    }
    files |= {"labels/a.txt": "0 0.3 0.5 0.4 0.5 0.9 7\ncat", "labels/b.txt": ""}
    report = check(annotated.write(Path("set"), files))
    messages = {fault["kind"]: fault["message"] for fault in report["faults"]}
    assert messages.keys() == {"decisions", "unreadable_objects", "repaired_images", "dark_images"}
    assert "without the confidence and the track id" in messages["decisions"]
    assert "line 2, 'cat'" in messages["unreadable_objects"]
