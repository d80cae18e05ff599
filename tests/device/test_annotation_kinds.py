"""Rotated boxes, maps, points and TFOD's rarer fields, from an example to a batch."""

import dataclasses

import jax
import numpy as np
import pytest
from annotated import loaded_counts
from helpers import FIXTURES, assert_same, encode, over, small_pipeline, take
from kinds import DARK, EVERYTHING, NAMES, SIZE, corners_of, rectangles, turned, with_everything

import jaxdet_input as jdi
from jaxdet_input import ops

pytestmark = pytest.mark.xdist_group("kinds")
WHOLE = ops.FixedShapeResizer(*SIZE)
LINE = [[0.1, 0.1], [0.2, 0.2], [0.5, 0.5], [0.3, 0.3]]


class Named(list):
    label_map = jdi.LabelMap(NAMES)


def first(source, **arguments):
    pipeline = small_pipeline(source, **{"resize": WHOLE, "shuffle": False} | arguments)
    return take(pipeline.iterate(over(1)), 1)[0]


def raw_of(source, **arguments):
    with small_pipeline(source, shuffle=False, **arguments).host_batches(over(1)) as rows:
        return next(rows)


def findings(source, **arguments):
    found = jdi.check(small_pipeline(source, **arguments) if arguments else source).findings
    return [(each.kind, each.record) for each in found if each.level != "note"]


def with_corners(*corners):
    example = turned(0)
    return turned(0, rotated_boxes=[*corners, *example.rotated_boxes[len(corners) :]])


def test_rotated_boxes_are_in_pixels_whatever_the_units_and_the_corners_order():
    crossed = np.array(turned(0).rotated_boxes)[:, [0, 2, 1, 3]]
    batch = first([turned(0, rotated_boxes=crossed)], rotated_boxes=True, box_format="xywh")
    np.testing.assert_allclose(batch.rotated_boxes[0, :3], rectangles(0), atol=1e-4)
    assert batch.boxes.max() <= 1


def test_an_object_without_a_rotated_box_has_its_upright_one(caplog):
    upright = {"boxes": [[0.1, 0.25, 0.6, 0.5]] * 3}
    source = [turned(0, rotated_boxes=np.full((3, 4, 2), np.nan), **upright)]
    source.append(turned(0, rotated_boxes=None, **upright))
    batch = first(source, rotated_boxes=True)
    np.testing.assert_allclose(
        batch.rotated_boxes[:2, 0], [[30, 21, 30, 20, -np.pi / 2]] * 2, atol=1e-4
    )
    assert "No sampled" not in caplog.text
    raw_of(source[1:], rotated_boxes=True)
    assert "No sampled example has rotated boxes" in caplog.text


@pytest.mark.parametrize(
    "corners", [LINE, [[0.2, 0.2]] * 4, [[np.nan, 0], *LINE[1:]], [[np.inf, 0], *LINE[1:]]]
)
def test_a_degenerate_quadrilateral_is_dropped_counted_and_named(corners, caplog):
    source = [turned(1), with_corners(corners)]
    assert loaded_counts(source, rotated_boxes=True) == {"degenerate_boxes": 1}
    assert "record 1 of the source" in caplog.text
    assert raw_of(source, rotated_boxes=True).objects["labels"][1, :2].tolist() == [1, 2]
    assert findings(source) == findings(source, rotated_boxes=True) == [("degenerate_boxes", 1)]
    assert not loaded_counts(source)


def test_two_crossing_boxes_are_not_merged():
    cross = [corners_of(40, 30, 40, 6, angle) / SIZE for angle in (0.5, -0.5, 0.5)]
    batch = first(
        [with_corners(*cross)], rotated_boxes=True, merge_multiple_boxes=True, num_classes=3
    )
    assert batch.classes[0, :3].tolist() == [[1, 0, 1], [0, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("stored", "num_classes", "sent"),
    [
        (np.uint8([0, 254, 255]), None, np.uint8),
        (np.int64([0, 254, -1]), 255, np.uint8),
        (np.int64([0, 255, -1]), 256, np.uint16),
        (np.int32([0, 65534, -1]), None, np.uint16),
        (np.uint16([0, 300, 65535]), 301, np.uint16),
    ],
)
def test_a_map_is_sent_in_as_few_bytes_as_hold_its_classes(stored, num_classes, sent):
    classes = np.resize(stored, SIZE)
    forms = [classes, encode(classes)] if stored.dtype.kind == "u" else [classes]
    source = [turned(0, segmentation=form) for form in forms]
    options = {"segmentation": True, "num_classes": num_classes}
    plane = raw_of(source, **options).planes["segmentation"]
    assert (plane.dtype, plane.shape) == (sent, (8, 64, 96))
    found = first(source, **options).segmentation
    assert found.dtype == np.int32
    np.testing.assert_array_equal(found, [np.resize([0, int(stored[1]), -1], SIZE)] * 8)


def test_a_shrunk_map_is_not_blended():
    source = [turned(0, segmentation=np.indices(SIZE).sum(0) % 2 * 200)]
    resize = ops.FixedShapeResizer(17, 23, antialias=True)
    found = first(source, segmentation=True, canvas=(45, 45), resize=resize).segmentation
    assert np.unique(found).tolist() == [0, 200]


def test_a_missing_and_a_smaller_map_are_counted():
    small = turned(2).segmentation[::2, ::2]
    source = [turned(0), turned(1, segmentation=None), turned(2, segmentation=small)]
    assert loaded_counts(source, segmentation=True) == {"missing_maps": 1, "resized_maps": 1}
    assert findings(source, segmentation=True) == [("missing_maps", 1), ("resized_maps", 2)]
    found = first(source, segmentation=True).segmentation
    assert (found[1] == -1).all()
    np.testing.assert_array_equal(found[2], small.repeat(2, 0).repeat(2, 1))


def test_data_without_maps_is_refused_but_a_rare_one_is_found():
    plain = turned(0, segmentation=None)
    with pytest.raises(jdi.DataError, match="pass masks=True in place of segmentation=True"):
        raw_of([plain], segmentation=True)
    assert raw_of([plain] * 999 + [turned(0)], segmentation=True).planes


@pytest.mark.parametrize(
    ("fields", "kind", "message"),
    [
        (
            {"segmentation": np.zeros(SIZE[::-1], int)},
            "bad_maps",
            "60 x 80 pixels, which is not in",
        ),
        ({"segmentation": np.zeros(SIZE)}, "bad_maps", "integers .*, but is float64"),
        ({"segmentation": np.full(SIZE, -2)}, "bad_maps", "holds -2, but classes run from 0"),
        ({"segmentation": np.full(SIZE, 255)}, "bad_maps", "label 255.*num_classes=4.*make it -1"),
        ({"segmentation": encode(np.zeros(SIZE, np.uint8), "JPEG")}, "bad_maps", "is a JPEG"),
        ({"segmentation": encode(turned(0).image)}, "bad_maps", "is in colours"),
        ({"segmentation": b"nothing"}, "bad_maps", "segmentation map: the image is not a valid"),
        (
            {"rotated_boxes": np.zeros((2, 4, 2))},
            "bad_rotated_boxes",
            r"\[2, 4, 2\], but boxes has 3",
        ),
        (
            {"rotated_boxes": [corners_of(*b) for b in rectangles(0)]},
            "bad_rotated_boxes",
            "If those are pixels",
        ),
        ({"track_ids": [1, 2]}, "bad_fields", r"track_ids has shape \[2\]"),
        ({"track_ids": np.int64([1, 2, 2**40])}, "bad_fields", "whole numbers of 32 bits"),
        (
            {"keypoint_depths": np.zeros((3, 5))},
            "bad_fields",
            r"keypoint_depths has shape \[3, 5\]",
        ),
        ({"dense_pose": [np.zeros((1, 5))]}, "bad_fields", "for each of 3 objects"),
        (
            {"dense_pose": np.zeros((3, 5, 5))},
            "bad_fields",
            "5 DensePose points, but max_points is 4",
        ),
        ({"dense_pose": np.full((3, 1, 5), 9)}, "bad_fields", "looks like pixels"),
        ({"dense_pose": [[[0, 0, 0, 0, 24]]] * 3}, "bad_fields", "the part 24"),
        ({"context_features": np.zeros((1, 5))}, "bad_fields", r"\[count, 4\] is expected"),
        ({"image_extras": {"sun": [[30, 40]]}}, "bad_fields", "'sun' reach 40.*pixels"),
        ({"image_extras": {"sun": [[0, 0]] * 2}}, "bad_fields", r"'sun' has shape \[2, 2\]"),
        ({"image_extras": {"sun": "high"}}, "bad_fields", "'sun' holds text.*host_ops"),
    ],
)
def test_a_bad_field_names_its_record_and_only_if_it_is_asked_for(fields, kind, message):
    source = Named([with_everything(0), dataclasses.replace(with_everything(1), **fields)])
    with pytest.raises(jdi.DataError, match=f"record 1 of the source.*{message}"):
        raw_of(source, **EVERYTHING)
    assert findings(source, **EVERYTHING) == [(kind, 1)]
    assert not loaded_counts(source)


def test_a_skipped_record_has_no_classes_though_its_partners_show():
    source = [*map(turned, range(7)), turned(7, image=b"broken")]
    batch = first(source, segmentation=True, on_error="skip", augment=[ops.Mosaic(32)])
    assert (batch.segmentation.max((1, 2)) == [DARK] * 7 + [-1]).all()


def test_ops_on_labels_change_a_map_of_labels():
    augment = [ops.RemapLabels([4], 1), ops.DropLabelProbabilistically(2)]
    found = first([turned(0)], segmentation=True, num_classes=3, augment=augment).segmentation
    np.testing.assert_array_equal(found[0], np.array([0, -1, 2, 0])[turned(0).segmentation])


def test_a_mix_renumbers_maps_by_name():
    other = Named([turned(0)])
    other.label_map = jdi.LabelMap(("dark", "sky", "red", "green"))
    mixed = jdi.mix([Named([turned(0)]), other])
    expected = np.array([3, 4, 0, 1])[turned(0).segmentation]
    np.testing.assert_array_equal(mixed[1].segmentation, expected)


def test_points_come_out_as_keypoints_do():
    points = [[[0.5, 0.25], [np.nan, 0.1]], [[0.1, 0.9], [0.2, 0.3]], [[0.9, 0.5], [1, 0]]]
    fields = {"object_extras": {"ends": np.ravel(points)}, "image_extras": {"sun": points[1]}}
    source = [turned(index, keypoints=points, **fields) for index in range(8)]
    augment = [
        ops.RandomHorizontalFlip(keypoint_flip_permutation=(0, 1)),
        ops.RandomSizeCrop(40, 60),
    ]
    extras = {"ends": jdi.Points(2), "sun": jdi.Points(2)}
    batch = first(source, extras=extras, keypoints=True, augment=augment, box_format="xyxy")
    assert batch.extras.keys() == {"ends", "ends_visibility", "sun", "sun_visibility"}
    np.testing.assert_array_equal(batch.extras["ends"], batch.keypoints)
    np.testing.assert_array_equal(batch.extras["ends_visibility"], batch.keypoint_visibility)
    rows, slots = np.nonzero(batch.labels == 1)
    np.testing.assert_array_equal(batch.extras["sun"][rows], batch.keypoints[rows, slots])
    assert 0 < batch.extras["sun_visibility"].sum() < 16


def test_depths_follow_their_keypoints_by_name():
    depths = {"keypoint_depths": [[1, 2], [3, np.nan], [5, 6]], "keypoint_depth_weights": None}
    example = dataclasses.replace(with_everything(0), **depths)
    form = jdi.Keypoints(names=["right_end", "tip", "left_end"])
    objects = raw_of([example], keypoints=form, keypoint_depths=True).objects
    assert objects["keypoint_depths"][0, :2].tolist() == [[2, 0, 1], [0, 0, 3]]
    assert objects["keypoint_depth_weights"][0, :2].tolist() == [[1, 0, 1], [0, 0, 1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keypoint_depths": True}, "needs keypoints=True"),
        ({"context_features": True}, "a list of 2 values"),
        ({"extras": {"a": jdi.Points(1), "a_visibility": jdi.Points(1)}}, "Rename it"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(jdi.ConfigError, match=message):
        small_pipeline(**arguments)


def test_a_pipeline_that_does_not_ask_sends_and_delivers_nothing_more():
    def shapes(source):
        pipeline = small_pipeline(source)
        return jax.tree.map(np.shape, (pipeline.specs(transform=False), pipeline.specs()))

    example = with_everything(0)
    assert shapes([example]) == shapes([jdi.Example(example.image, example.boxes, example.labels)])


SOURCE = Named(with_everything(i, SIZE[:: 1 if i % 2 else -1]) for i in range(16))


@pytest.fixture(scope="module")
def whole():
    options = {"resize": ops.KeepAspectRatioResizer(48, 64), "max_boxes": 16, "seed": 3}
    pipeline = small_pipeline(SOURCE, **options, augment=[ops.RandomRotation()], **EVERYTHING)
    return pipeline, take(pipeline.iterate(over(1)), 4)


def test_every_kind_survives_convert_workers_and_the_cache(whole, tmp_path):
    pipeline, expected = whole
    converted = jdi.convert(SOURCE, tmp_path / "converted")
    other = dataclasses.replace(pipeline, source=converted, num_workers=1, cache_mb=16)
    with other.iterate(over(1)) as batches:
        assert_same(take(batches, 4), expected)
    assert converted[3].object_extras["words"].tolist() == ["a", "", "é"]
    assert (converted[3].image_extras["caption"], converted[3].image_extras["tags"]) == (
        "Image 3",
        ["one"],
    )
    assert not [each for each in jdi.check(converted).findings if each.level != "note"]


def test_the_first_records_with_these_kinds_still_open(whole):
    pipeline, stored = whole[0], jdi.open_source(FIXTURES / "v1/kinds")
    found, expected = (
        raw_of(source, **{name: getattr(pipeline, name) for name in EVERYTHING})
        for source in (stored, Named(SOURCE[:2]))
    )
    assert_same(*((raw.objects, raw.per_image, raw.planes) for raw in (found, expected)))
    assert stored[1].image_extras["tags"] == ["one"]


def test_buckets_only_trim_the_padding_of_every_kind(whole):
    pipeline, plain = whole
    rows = {tuple(b.key[k]): jax.tree.map(lambda x, k=k: x[k], b) for b in plain for k in range(8)}
    bucketed = dataclasses.replace(pipeline, buckets=jdi.Buckets(3, 4, 16))
    batches = take(bucketed.iterate(over(1)), 4)
    assert {(48, 64), (64, 48)} <= {batch.segmentation.shape[1:] for batch in batches}
    for batch in batches:
        for k, (height, width) in enumerate([batch.segmentation.shape[1:]] * 8):
            row = rows[tuple(batch.key[k])]
            assert (batch.segmentation[k] == row.segmentation[:height, :width]).mean() > 0.999
            np.testing.assert_allclose(batch.rotated_boxes[k], row.rotated_boxes, atol=1e-3)
            np.testing.assert_array_equal(batch.context_features[k], row.context_features)


def test_every_kind_has_the_layout_of_microbatches_and_views(whole):
    pipeline, (expected, *_) = whole
    with dataclasses.replace(pipeline, views={"same": []}).iterate(
        over(2), microbatches=2
    ) as batches:
        batch = jax.device_get(next(batches))
    for each in (batch, batch.views["same"]):
        order = np.argsort(each.record_index.ravel())[np.argsort(np.argsort(expected.record_index))]
        flat = jax.tree.map(lambda x, order=order: x.reshape(8, *x.shape[2:])[order], each)
        np.testing.assert_allclose(flat.rotated_boxes, expected.rotated_boxes, atol=1e-3)
        assert (flat.segmentation == expected.segmentation).mean() > 0.999
        np.testing.assert_allclose(flat.extras["sun"], expected.extras["sun"], atol=1e-5)
    assert batch.as_tfod()[1]["groundtruth_dp_surface_coords"].shape == (2, 4, 16, 4, 4)


def test_apply_and_describe_take_a_pipeline_with_every_kind(whole):
    pipeline, _ = whole
    assert pipeline.apply(SOURCE[0].image).segmentation is None
    text = str(pipeline.describe())
    for shown in (
        "segmentation: uint8[",
        "rotated_boxes: float32[8,16,5]",
        "extras.sun: float32[8,1,2]",
    ):
        assert shown in text


def test_yaml_asks_for_every_kind(tmp_path):
    (config := tmp_path / "config.yaml").write_text(
        "batch_size: 8\nresize: {fixed_shape_resizer: {height: 8, width: 8}}\n"
        "augment: [random_rotation: {max_degrees: 5}]\n"
        "rotated_boxes: true\nsegmentation: true\nmasks: true\nkeypoints: true\ntrack_ids: true\n"
        "keypoint_depths: true\ndense_pose: {max_points: 4, symmetry: uv.mat}\n"
        "context_features: [2, 4]\nextras: {ends: {points: 2}, sun: {points: 1}}"
    )
    pipeline = jdi.Pipeline.from_config(config, source=SOURCE)
    expected = EVERYTHING | {"dense_pose": jdi.DensePose(4, str(tmp_path / "uv.mat"))}
    assert {name: getattr(pipeline, name) for name in EVERYTHING} == expected


def test_previews_show_each_kind(whole):
    pipeline, (batch, *_) = whole

    def pixels(**changes):
        return np.asarray(jdi.draw(batch.replace(**changes), size=96))

    for changes in (
        {"rotated_boxes": None},
        {"segmentation": None},
        {"dense_pose_points": None},
        {"extras": {}},
    ):
        assert (pixels(**changes) != pixels()).any()
    stored = {"draws": 0, "rows": 1, "size": 96}
    with_all = np.asarray(jdi.preview(pipeline, **stored))
    for off in ({"rotated_boxes": False}, {"segmentation": False}):
        assert (
            np.asarray(jdi.preview(dataclasses.replace(pipeline, **off), **stored)) != with_all
        ).any()
    exact = np.asarray(jdi.draw(batch, batch.rotated_boxes, labels=batch.labels, size=96))
    assert (exact != np.asarray(jdi.draw(batch, batch.boxes, labels=batch.labels, size=96))).any()
