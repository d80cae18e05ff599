"""What all containers of rows share: their columns, their classes, and their boxes."""

import functools
import json
import pickle
import sys

import cloudpickle
import numpy as np
import pytest
from annotated import BOX, HEIGHT, JPEG, MASK, POLYGON, WIDTH, assert_is_the_dog, names_of, turned
from containers import FORMS, objects, row, stored, write_image_folder, write_tar
from helpers import assert_same, main, small_pipeline, take

import jaxdet_input as jdi
from jaxdet_input._src.sources.derived.tables import image_sizes, object_counts
from jaxdet_input._src.sources.protocol import SourceAdapter

every_form = pytest.mark.parametrize("form", FORMS)
DOG = [8.0, 10.0, 32.0, 20.0]


def opened(form, root, rows, **options):
    return jdi.open_source(stored(form, root, train=rows), **options)


def of_class(value, column="category"):
    return row(objects=objects(**{column: value}))


LAYOUTS = {
    "a struct of lists": {},
    "a list of structs": {"objects": [{"bbox": DOG, "label": "dog"}]},
    "annotations": {
        "objects": ...,
        "annotations": [{"bbox": DOG, "category_id": 4, "name": "dog"}],
    },
    "categories": {"objects": objects(categories="dog")},
    "columns of the row": {"objects": ..., "bboxes": [DOG], "labels": ["dog"]},
    "one object in the row": {"objects": ..., "bbox": DOG, "label": "dog"},
    "another group": {"objects": ..., "digits": objects(label="dog"), "meta": {"a": 1}},
    "named corners": {"objects": [{"xmin": 8, "xmax": 40, "ymin": 10, "ymax": 30, "label": "dog"}]},
    "named fractions": {
        "objects": [{"xmin": 0.1, "xmax": 0.5, "ymin": 0.25, "ymax": 0.75, "label": "dog"}]
    },
    "JSON as text": {"objects": json.dumps(objects(label="dog"))},
    "no size": {"width": ..., "height": ...},
    "a resized copy": {
        "width": 160,
        "height": 80,
        "objects": objects([16, 20, 64, 40], label="dog"),
    },
    "boxes of words beside": {"words": [{"bbox": [0, 0, 1, 1], "text": "a"}]},
}


@every_form
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_usual_layouts(form, layout, tmp_path):
    source = opened(form, tmp_path, [row(7, **LAYOUTS[layout])])
    assert assert_is_the_dog(source).source_id == "7" == source.source_ids([0])[0]
    assert source[0].image == JPEG


@every_form
@pytest.mark.parametrize("nothing", [None, {"bbox": [], "category": []}])
def test_a_row_may_have_no_objects(form, nothing, tmp_path):
    assert names_of(opened(form, tmp_path, [row(), row(objects=nothing)])) == [["dog"], []]


@every_form
def test_so_may_one_that_lacks_the_key(form, tmp_path):
    rows = [row(num_boxes=1), row(objects=..., num_boxes=0)]
    assert names_of(opened(form, tmp_path, rows)) == [["dog"], []]


@every_form
def test_the_other_fields(form, tmp_path):
    columns = {"area": 5.0, "iscrowd": "true", "is_group_of": True, "segmentation": [POLYGON]}
    found = objects(category="dog", keypoints=[[40, 10, 2], [0, 0, 0]], **columns)
    example = opened(form, tmp_path, [row(objects=found)])[0]
    assert (example.area[0], example.is_crowd[0], example.group_of[0]) == (5, True, True)
    np.testing.assert_array_equal(example.masks[0], MASK)
    np.testing.assert_array_equal(example.keypoints, [[[0.25, 0.5], [np.nan] * 2]])


@every_form
@pytest.mark.parametrize(
    ("column", "train", "val", "names", "label", "id_"),
    [
        ("category", "dog", "cat", ("cat", "dog"), 1, 2),
        ("category", 1, 2, ("0", "1", "2"), 1, 1),
        ("category_id", 3, 1, ("1", "", "3"), 2, 3),
        ("category_id", 2, 0, ("0", "", "2"), 2, 2),
    ],
)
def test_all_splits_get_the_same_classes(form, column, train, val, names, label, id_, tmp_path):
    data = stored(form, tmp_path, train=[of_class(train, column)], val=[of_class(val, column)])
    source, other = (jdi.open_source(data, split=split) for split in ("train", "validation"))
    assert source.label_map == other.label_map
    assert (source.label_map.names, source[0].labels.tolist()) == (names, [label])
    assert source.label_map.to_ids(label) == id_


@pytest.mark.parametrize(
    ("form", "path"),
    [("parquet", "data/train-*"), ("imagefolder", "train"), ("tar", "train-000000.tar")],
)
def test_so_does_a_split_that_is_named_by_its_files(form, path, tmp_path):
    stored(form, tmp_path, train=[of_class("dog")], test=[of_class("cat")])
    assert jdi.open_source(tmp_path / path).label_map.names == ("cat", "dog")


@pytest.mark.parametrize(
    ("column", "train", "val", "expected"),
    [
        ("category", 1, 1, "b"),
        ("category", 1, 3, "a"),  # No label is 3, so they are ids, in both splits.
        ("category_id", 1, 2, "a"),
        ("category_id", 1, 0, "b"),  # No id is 0.
    ],
)
def test_bare_numbers_are_the_label_maps_labels_or_its_ids(column, train, val, expected, tmp_path):
    stored("tar", tmp_path, train=[of_class(train, column)], val=[of_class(val, column)])
    source = jdi.open_source(tmp_path, split="train", label_map=["a", "b", "c"])
    assert names_of(source) == [[expected]]
    assert source.label_map.to_ids(source[0].labels).tolist() == [train]
    assert bool(source.decisions) == (val != 0)


@every_form
def test_a_class_that_the_label_map_lacks_is_unknown(form, tmp_path):
    source = opened(form, tmp_path, [of_class("dog"), of_class("elk")], label_map=["cat", "dog"])
    assert [(each.labels.tolist(), each.unknown_names) for each in source] == [
        ([1], ()),
        ([-1], ("elk",)),
    ]


@every_form
def test_objects_without_classes_are_one_class_unless_a_column_may_hold_them(form, tmp_path):
    faces = [row(objects=..., faces=objects(id=3))]
    assert names_of(opened(form, tmp_path / "a", faces)) == [["face"]]
    faces = [row(objects=..., faces=objects(blur=1))]
    with pytest.raises(jdi.DataError, match=r"no column called category.*has: blur.*label_map="):
        opened(form, tmp_path / "b", faces)
    assert names_of(jdi.open_source(stored(form, tmp_path / "c", a=faces), label_map=["x"])) == [
        ["x"]
    ]


def corners(number, **columns):
    x, y = 30 + number, 15 + number
    return row(objects=objects([x, y, x + 30, y + 15], category="dog", **columns))


@every_form
@pytest.mark.parametrize("sizes", [{}, {"width": ..., "height": ...}])
def test_corners_in_bbox_are_found_out_by_the_bounds(form, sizes, tmp_path):
    rows = [row(**corners(number) | sizes) for number in range(5)]
    data = stored(form, tmp_path, train=rows)
    with pytest.raises(jdi.DataError, match=r"outside their image.*box_format='xyxy'.*open_source"):
        jdi.open_source(data)
    source = jdi.open_source(data, box_format="xyxy")
    np.testing.assert_allclose(source[0].boxes, [[15 / 40, 30 / 80, 30 / 40, 60 / 80]])
    assert source.fingerprint != jdi.open_source(data, box_format="xywh").fingerprint


@every_form
def test_small_corners_are_found_out_by_their_areas(form, tmp_path):
    rows = [row(objects=objects([n, 2, n + 4, 8], label="dog", area=24)) for n in range(1, 5)]
    with pytest.raises(jdi.DataError, match=r"their stated area.*box_format='xyxy'"):
        opened(form, tmp_path, rows)


@every_form
def test_fractions_need_their_order_named(form, tmp_path):
    data = stored(form, tmp_path, train=[row(objects=objects([0.3, 0.5, 0.4, 0.5], label="dog"))])
    with pytest.raises(jdi.DataError, match=r"fractions.*box_format='cxcywh'"):
        jdi.open_source(data)
    assert_is_the_dog(source := jdi.open_source(data, box_format="cxcywh"))
    assert "fractions" in source.decisions[-1]


@every_form
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"objects": ..., "caption": "a dog"}, "no column called bbox.*It has: .*caption.*parse="),
        ({"objects": {"rect": [DOG], "label": [1]}}, "objects has no column called bbox. It has: "),
        ({"objects": ..., "a": objects(label=1), "b": objects(label=1)}, "several columns.*a, b"),
    ],
)
def test_a_missing_column_is_named_on_opening(form, fields, message, tmp_path):
    with pytest.raises(jdi.DataError, match=f"train.*(row|line 1|json): .*{message}"):
        opened(form, tmp_path, [row(**fields)])


@every_form
def test_a_bad_row_is_an_error_with_its_place_when_it_is_read(form, tmp_path):
    uneven = row(objects={"bbox": [DOG, DOG], "category": ["dog"]})
    source = opened(form, tmp_path, [row(), uneven, row(image=b"junk"), row(width=9)])
    assert_is_the_dog(source)
    for index, cause in enumerate(["bbox has 2 values, but category has 1", "image", "9 x 40"], 1):
        place = f"(row {index}|sample {index}|line {index + 1})"
        with pytest.raises(jdi.DataError, match=f"train.*{place}: .*{cause}"):
            source[index]


def test_a_json_row_that_has_lost_a_column_is_no_empty_image(tmp_path):
    rows = [row(), row(objects={"bbox": [DOG]}), row(objects={"box_2d": [DOG]}), row(objects=7)]
    rows.append(row(objects=..., Things={"box2d": [DOG]}))
    source = jdi.open_source(write_image_folder(tmp_path, rows))
    for index, cause in enumerate(
        ["boxes, but no category", "no column called bbox", "no struct", "not in objects"]
    ):
        with pytest.raises(jdi.DataError, match=cause):
            source[index + 1]


@every_form
def test_a_stray_bad_object_is_left_out_and_many_are_errors(form, tmp_path):
    bad = row(objects={"bbox": [DOG, DOG[:3]], "category": ["dog", "dog"]})
    source = opened(form, tmp_path / "few", [bad, row(), row()])
    assert "object 1 has a box that must be four numbers" in assert_is_the_dog(source).left_out[0]
    with pytest.raises(jdi.DataError, match="too many to leave out"):
        opened(form, tmp_path / "many", [bad] * 12)[0]


@every_form
def test_exif_follows_the_declared_size_or_else_the_containers_library(form, tmp_path):
    rows = [row(image=turned()), row(image=turned(), width=None, height=None)]
    source = opened(form, tmp_path, rows, box_format="xywh")
    assert_is_the_dog(source)
    shape = jdi.decode_image(source[1].image).shape[:2]
    assert shape == ((WIDTH, HEIGHT) if form == "tar" else (HEIGHT, WIDTH))


def parse_row(row):
    if "json" in row:
        image, row = row["jpg"], json.loads(row["json"])
    else:
        image = row["image"]["bytes"]
    if row["image_id"] == 13:
        raise jdi.DataError("it is unlucky.")
    return jdi.Example(image, [row["where"]], [1])


def odd_rows(*numbers):
    return [row(number, objects=..., where=BOX) for number in numbers]


@every_form
def test_parse_reads_any_layout(form, tmp_path):
    source = opened(form, tmp_path, odd_rows(0, 13), parse=parse_row, label_map=["cat", "dog"])
    assert assert_is_the_dog(pickle.loads(cloudpickle.dumps(source))).source_id == "0"
    with pytest.raises(jdi.DataError, match=r"train.* (1|line 2): it is unlucky"):
        source[1]
    with pytest.raises(jdi.ConfigError, match=r"must return a jaxdet_input.Example.* a dict"):
        opened(form, tmp_path, odd_rows(0), parse=dict)
    with pytest.raises(jdi.ConfigError, match="leave out `box_format`"):
        opened(form, tmp_path, odd_rows(0), parse=parse_row, box_format="xyxy")


def test_another_parse_is_other_data(tmp_path):
    data = stored("parquet", tmp_path, train=odd_rows(0))
    first, same, other = (
        jdi.open_source(data, parse=parse).fingerprint
        for parse in (parse_row, functools.partial(parse_row), lambda row: jdi.Example(JPEG))
    )
    assert first == same != other


def test_parse_from_yaml_and_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])
    stored("parquet", tmp_path, train=odd_rows(0))
    config = "source: {path: data, parse: %s}\nbatch_size: 1\nresize: identity_resizer"
    (tmp_path / "a.yaml").write_text(config % "mine.parse_row")
    np.testing.assert_allclose(jdi.Pipeline.from_config("a.yaml").source[0].boxes, [BOX])
    for name in ("shutil.rmtree", "not_imported.parse_row"):
        (tmp_path / "a.yaml").write_text(config % name)
        with pytest.raises(jdi.ConfigError, match="line 1: parse must be like"):
            jdi.Pipeline.from_config("a.yaml")
    code = "def f(row): return jdi.Example(row['image']['bytes'], [row['where']], [0])"
    (tmp_path / "rows.py").write_text(f"import jaxdet_input as jdi\n{code}")
    assert main(["check", "data", "--parse", "rows.py:f"]) == 0
    assert "1 record, 1 object" in capsys.readouterr().out
    assert main(["check", "a.yaml", "--parse", "rows.py:f"]) == 0  # Overrides `not_imported`.
    assert "1 record, 1 object" in capsys.readouterr().out


@every_form
def test_the_fingerprint_follows_the_content_and_not_the_place_or_the_label_map(form, tmp_path):
    rows = [row(0), row(1)]
    first = opened(form, tmp_path / "a", rows).fingerprint
    assert first == opened(form, tmp_path / "b", rows, label_map=["x", "dog"]).fingerprint
    changes = [{"objects": objects(category="cat")}, {"image": JPEG[:-9] + bytes(7) + JPEG[-2:]}]
    for number, change in enumerate(changes):
        assert first != opened(form, tmp_path / str(number), [row(0), row(1, **change)]).fingerprint


@every_form
def test_tables_check_and_convert(form, tmp_path):
    rows = [row(0), row(1, objects=None), row(2, image=JPEG[:-40])]
    source = opened(form, tmp_path / "data", rows)
    assert image_sizes(SourceAdapter(source)).tolist() == [[HEIGHT, WIDTH]] * 3
    assert object_counts(SourceAdapter(source)).tolist() == [1, 0, 1]
    assert jdi.drop_empty(source).source_ids([0, 1]) == ["0", "2"]
    errors = [
        (each.kind, each.record) for each in jdi.check(source).findings if each.level == "error"
    ]
    assert errors == [("bad_images", 2)]
    with pytest.warns(UserWarning, match="Left out 1 bad records"):
        converted = jdi.convert(source, tmp_path / "out", on_error="skip")
    assert names_of(converted) == [["dog"], []]


@every_form
def test_an_epoch_has_each_row_once_and_resumes_in_a_worker(form, tmp_path):
    source = opened(form, tmp_path, [row(number) for number in range(16)])
    with small_pipeline(source).host_batches() as batches:
        first, state, second = take(batches, 1), batches.get_state(), take(batches, 1)
    order = np.concatenate([first[0].record_index, second[0].record_index]).tolist()
    assert sorted(order) == [*range(16)] != order
    with small_pipeline(source, num_workers=1).host_batches() as batches:
        batches.set_state(state)
        assert_same(take(batches, 1), second)


@pytest.mark.parametrize("form", ["imagefolder", "tar.gz"])
def test_fractions_are_known_despite_a_stray_box_or_rare_objects(form, tmp_path):
    good, stray = (
        row(objects=objects([0.3, 0.5, width, 0.5], label="dog")) for width in (0.4, 1.2)
    )
    for name, rows in {"a": [stray] + [good] * 20, "b": [row(objects=None)] * 400 + [good]}.items():
        source = opened(form, tmp_path / name, rows, box_format="cxcywh")
        np.testing.assert_allclose([*source][-1].boxes, [BOX], atol=1e-6)


def test_half_a_surrogate_pair_spoils_only_its_row(tmp_path):
    source = jdi.open_source(write_image_folder(tmp_path, [row(), of_class("\ud800")]))
    assert_is_the_dog(source)
    with pytest.raises(jdi.DataError, match="line 2: this is not valid JSON"):
        source[1]


@pytest.mark.parametrize(
    ("train", "test", "path"),
    [
        ("train-00000-of-00001-0a1b2c3d4e5f6a7b", "test-00000-of-00001-b81e77c0aa92fd13", "test-*"),
        ("Training/a", "Testing/a", "Testing"),
        ("train/shards/0", "val/shards/0", "val"),
        ("main-0", "extra-0", "extra-*"),
    ],
)
def test_the_other_splits_are_found_for_their_classes(train, test, path, tmp_path):
    write_tar(tmp_path / f"{train}.tar", [of_class("cat")])
    write_tar(tmp_path / f"{test}.tar", [of_class("dog")])
    splits = "[{split: train, path: main-*}, {split: extra, path: extra-*}]"
    (tmp_path / "README.md").write_text(f"---\nconfigs: [{{data_files: {splits}}}]\n---")
    source = jdi.open_source(tmp_path / path)
    assert (source.label_map.names, source.decisions) == (("cat", "dog"), [])
    (tmp_path / f"{train}.tar").unlink()
    assert "another split may get other labels" in jdi.open_source(tmp_path / path).decisions[0]
