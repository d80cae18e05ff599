"""Tiles cover their images, carry every annotation, and are a source like any other."""

import dataclasses
import json
import pickle

import grain
import jax
import numpy as np
import pytest
from annotated import DATASETS, write
from helpers import SHARED, assert_same, encode, main, needs_shared, over, take
from large import Counting, Labelled, aerial, noise, repairs, scattered
from pycocotools import mask as coco_mask

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.core import limits
from jaxdet_input._src.io import parts
from jaxdet_input._src.io.lazy import Window
from jaxdet_input._src.sources.segmentation import parse_mask

SIZE = 150, 230


def pipeline_of(source, side=64, **arguments):
    usual = {"batch_size": 8, "resize": ops.FixedShapeResizer(side, side), "max_boxes": 32}
    return jdi.Pipeline(source, **usual | arguments)


def in_pixels(points, tiles, index):
    """Maps fractions of a tile to pixels of its image."""
    size = np.shape(tiles[index].image)[:2]
    return np.reshape(points, (-1, 2)) * size + tiles.origins[index, 1:]


@pytest.fixture
def decodes(monkeypatch):
    return Counting(monkeypatch, parts, "band_cutter")


@pytest.mark.parametrize("size", [(64, 64), (65, 64), (20, 300), (1, 1), (166, 167), (115, 116)])
@pytest.mark.parametrize(("side", "overlap"), [(64, 0.2), ((32, 50), 0), (40, 0.75)])
def test_tiles_cover_the_image_and_stay_inside_it(size, side, overlap):
    pixels, covered = noise(size), np.zeros(size, bool)
    tiles = jdi.tile([jdi.Example(encode(pixels))], side, overlap)
    height, width = np.minimum(side, size)
    for index, (image, top, left) in enumerate(tiles.origins):
        assert (image, tiles[index].image.shape) == (0, (height, width, 3))
        np.testing.assert_array_equal(tiles[index].image, pixels[top:, left:][:height, :width])
        covered[top : top + height, left : left + width] = True
    assert covered.all()
    assert len(np.unique(tiles.origins, axis=0)) == len(tiles)
    for axis, own in enumerate((height, width), 1):
        assert (np.diff(np.unique(tiles.origins[:, axis])) <= own * (1 - overlap)).all()


def test_the_places_and_the_fingerprint_are_pinned(tmp_path):
    tiles = jdi.tile([jdi.Example(np.zeros((512, 1400), np.uint8))], 512)
    assert tiles.origins[:, 2].tolist() == [0, 409, 818, 888]
    assert (
        jdi.tile(jdi.open_source(write(tmp_path, DATASETS["coco"])), 32).fingerprint
        == "afcec918499aed05"
    )


@pytest.mark.parametrize("min_visible", [0, 0.1, 0.5, 1])
def test_a_tile_has_the_objects_that_show_enough(min_visible):
    boxes = scattered(SIZE, 200, sides=(2, 13))
    example = aerial(SIZE, 200)
    example = dataclasses.replace(example, boxes=boxes / np.tile(SIZE, 2), area=np.full(200, 10))
    tiles, whole = jdi.tile([example], 64, min_visible=min_visible), set()
    for index, (_, top, left) in enumerate(tiles.origins):
        cut = boxes.clip([top, left] * 2, [top + 64, left + 64] * 2)
        shares = ((cut[:, 2:] - cut[:, :2]) / (boxes[:, 2:] - boxes[:, :2])).prod(1)
        expected, tile = np.flatnonzero((shares > 0) & (shares >= min_visible - 1e-9)), tiles[index]
        np.testing.assert_array_equal(tile.track_ids, expected)
        np.testing.assert_array_equal(tile.labels, expected % 3)
        np.testing.assert_allclose(
            in_pixels(tile.boxes, tiles, index).ravel(), cut[expected].ravel(), atol=1e-3
        )
        np.testing.assert_allclose(tile.area, 10 * shares[expected], atol=1e-4)
        whole |= {*np.flatnonzero(shares == 1)}
    assert len(whole) == 200


@needs_shared
def test_every_small_dota_object_lies_whole_in_a_tile_and_maps_back():
    source = jdi.open_source(SHARED / "data/dota")
    tiles = jdi.tile(source, 512, overlap=0.25)
    pipeline = pipeline_of(
        tiles, 128, max_boxes=400, rotated_boxes=True, shuffle=False, num_epochs=1
    )
    found = [[], []]
    for batch in pipeline.iterate(over(1)):
        boxes = np.asarray(tiles.to_original(batch, batch.boxes, format="yxyx"))
        centres = np.asarray(batch.rotated_boxes_to_original(batch.rotated_boxes))[..., 1::-1]
        for row in np.flatnonzero(batch.example_mask):
            image, *start = tiles.origins[batch.record_index[row]]
            found[image] += [*np.hstack([boxes[row], centres[row] + start])[batch.valid[row]]]
    small = 0
    for index, own in enumerate(found):
        example = source[index]
        size = jdi.decode_image(example.image).shape[:2]
        stored = np.hstack([example.boxes * np.tile(size, 2), example.rotated_boxes.mean(1) * size])
        stored = stored[(stored[:, 2:4] - stored[:, :2] < 128).all(1)]
        assert np.abs(stored[:, None] - own).max(2).min(1).max() < 0.01
        small += len(stored)
    assert small > 590


def test_untile_maps_every_kind_of_prediction_from_a_subset_in_a_mix():
    box, size = np.array([100, 170, 110, 190]), np.array(SIZE)
    corners = box[[[0, 1], [0, 3], [2, 3], [2, 1]]]
    (mask := np.zeros(SIZE, bool))[100:110, 170:190] = True
    shapes = {"keypoints": [corners / size], "rotated_boxes": [corners / size], "masks": [mask]}
    example = jdi.Example(noise(SIZE), [box / np.tile(size, 2)], [0], **shapes)
    source = jdi.mix([[example], jdi.drop_empty(jdi.tile([example], 64, min_visible=1))])
    fields = dict.fromkeys(shapes, True)
    tiled = pipeline_of(source, **fields, shuffle=False, num_epochs=1).batch_at(0, over(1))
    batch, rows = jax.jit(lambda each: jdi.untile(source, each))(tiled), len(source)
    assert 2 < rows < 8
    for found, expected in (
        (batch.to_original(batch.boxes, format="yxyx"), box),
        (batch.keypoints_to_original(batch.keypoints, format="yx"), corners),
        (batch.rotated_boxes_to_original(batch.rotated_boxes)[..., :2], [180, 105]),
    ):
        np.testing.assert_allclose(found[:rows, 0], [expected] * rows, atol=0.01)
    np.testing.assert_array_equal(batch.masks_to_original(batch.masks)[1][0], mask)
    np.testing.assert_array_equal(batch.original_shape[:rows], [SIZE] * rows)
    np.testing.assert_array_equal(batch.original_shape[rows:], tiled.original_shape[rows:])
    with pytest.raises(jdi.ConfigError, match="no tiles"):
        jdi.untile([example], tiled)


def test_convert_says_why_an_object_is_in_no_tile(tmp_path, caplog):
    source = Labelled([jdi.Example(noise(SIZE), [[0, 0, 1, 1], [0, 0, 0.1, 0.1]], [0, 1])])
    jdi.convert(jdi.tile(source, 64, min_visible=0.5), tmp_path / "out")
    assert "1 objects were left out, since no tile shows min_visible" in caplog.text


def with_everything():
    boxes, count = scattered(SIZE, 12, sides=(10, 50)), 12
    masks = np.zeros((count, *SIZE), bool)
    for mask, (top, left, bottom, right) in zip(masks, boxes, strict=True):
        mask[top:bottom:2, left:right] = True
    points = (boxes.reshape(-1, 2, 2) + np.array([[0.5], [-0.5]])) / SIZE
    return dataclasses.replace(
        aerial(SIZE, count),
        boxes=boxes / np.tile(SIZE, 2),
        weights=np.arange(count),
        is_crowd=np.arange(count) % 2,
        masks=[encode(mask) for mask in masks],
        keypoints=points,
        keypoint_visibility=np.full((count, 2), 2),
        keypoint_depths=np.arange(2.0 * count).reshape(-1, 2),
        dense_pose=[np.hstack([each, [[0.5, 0.25, 3]] * 2]) for each in points],
        rotated_boxes=(boxes / np.tile(SIZE, 2))[:, [[0, 1], [0, 3], [2, 3], [2, 1]]],
        scores=np.eye(3)[np.arange(count) % 3],
        segmentation=encode(noise(SIZE, 1)[..., 0] % 3),
        additional_channels=[encode(noise(SIZE, 2)[..., 0] * np.uint16(257))],
        image_labels=[1],
        context_features=np.ones((2, 3)),
        object_extras={"corners": points, "pair": np.arange(2 * count), "name": [*"abcdefghijkl"]},
        image_extras={"spots": points[:, 0]},
    )


EVERYTHING = {
    **dict.fromkeys(("masks", "keypoints", "keypoint_depths", "rotated_boxes", "track_ids"), True),
    **dict.fromkeys(("segmentation", "use_multiclass_scores", "image_labels"), True),
    "dense_pose": jdi.DensePose(max_points=2),
    "context_features": (2, 3),
    "num_additional_channels": 1,
    "max_boxes": 12,
    "extras": {
        "corners": jdi.Points(2),
        "spots": jdi.Points(12),
        "pair": jax.ShapeDtypeStruct((2,), np.int32),
    },
}


class CropAt(ops.GeometricOp):
    top: int
    left: int

    def apply(self, key, scene):
        return scene.crop((self.top, self.left), (64, 64), min_overlap=0.1)


@pytest.mark.parametrize("form", ["as it is", "converted", "in Grain"])
def test_every_kind_is_cut_as_a_crop_on_the_device_cuts_it(form, tmp_path):
    source = Labelled([with_everything()])
    tiles = jdi.tile(source, 64)
    index = max(range(len(tiles)), key=lambda index: len(tiles[index].boxes))
    crop = CropAt(*tiles.origins[index, 1:].tolist())
    assert tiles[index].object_extras["name"] == ["abcdefghijkl"[i] for i in tiles[index].track_ids]
    if form == "converted":
        tiles = jdi.convert(tiles, tmp_path / "out")
    elif form == "in Grain":
        tiles = grain.MapDataset.source(tiles).map(lambda example: example)
    options = EVERYTHING | {"batch_size": 1, "shuffle": False}
    found = jax.device_get(pipeline_of(tiles, **options).batch_at(index, over(1)))
    expected = jax.device_get(pipeline_of(source, augment=[crop], **options).batch_at(0, over(1)))
    assert found.valid.sum() > 2
    assert 0 < found.keypoint_visibility.sum() < 2 * found.valid.sum()
    differing = "area", "original_shape", "record_index", "key", "_to_stored"
    for name in vars(found).keys() - {*differing}:
        own, other = getattr(found, name), getattr(expected, name)
        if name.startswith("dense_pose"):  # A tile leaves out the points that a crop hides.
            own, other = own[found.dense_pose_visibility], other[expected.dense_pose_visibility]
        if name not in ("box_format", "box_units"):
            jax.tree.map(
                lambda a, b, n=name: np.testing.assert_allclose(
                    a * 1.0, b * 1.0, atol=2e-3, err_msg=n
                ),
                own,
                other,
            )


@pytest.mark.parametrize("frame", [SIZE, (300, 460)])
@pytest.mark.parametrize("as_runs", [False, True])
def test_a_window_of_a_polygon_or_of_runs_is_that_of_the_whole_mask(frame, as_runs):
    shape = [[-5.3, 20.2, 180.7, 3.1, 120.5, 140.9], [200, 100, 228, 100, 215.5, 149]]
    if as_runs:
        counts = coco_mask.merge(coco_mask.frPyObjects(shape, *frame))["counts"].decode()
        shape = {"size": frame, "counts": counts}
    for own in (shape, shape[1:]) if not as_runs else (shape,):
        mask = parse_mask(json.dumps(own).encode(), SIZE, frame)
        for window in (Window(0, 0, 64, 64), Window(40, 90, 64, 64), Window(86, 166, 64, 64)):
            np.testing.assert_array_equal(mask.part(window), mask()[window.slices])


def test_a_long_rotated_box_is_shortened_and_stays_out_of_tiles_that_only_its_hull_meets():
    corners = np.array([[[0, 10], [590, 600], [600, 590], [10, 0]]]) / 600
    source = [jdi.Example(np.zeros((600, 600), np.uint8), labels=[0], rotated_boxes=corners)]
    tiles = jdi.tile(source, 100, 0, min_visible=0.1, keep_empty=False)
    assert tiles.origins[:, 1:].tolist() == [[start, start] for start in range(0, 600, 100)]
    batch = pipeline_of(tiles, 100, rotated_boxes=True, shuffle=False).batch_at(0, over(1))
    x, y, _, short, angle = np.asarray(batch.rotated_boxes[:, 0]).T
    np.testing.assert_allclose([x - y, short - 200**0.5, angle - np.pi / 4], 0, atol=1e-2)


def test_nothing_is_decoded_to_count_describe_or_drop_the_empty(decodes):
    source = [aerial(SIZE, 3, seed) for seed in range(3)]
    every, filled = jdi.tile(source, 64), jdi.tile(source, 64, keep_empty=False)
    described = pipeline_of(every).describe()
    assert len(jdi.drop_empty(every)) == len(filled) < len(every) == 45
    assert decodes.calls == 0
    assert described.facts["decodes_per_image"] == 15
    assert "convert --tile" in described.warnings[0]
    assert "tile(size=[64, 64], overlap=0.2" in str(described)
    assert not pipeline_of(every, shuffle=False).describe().warnings
    has_objects = [len(every[index].boxes) > 0 for index in range(45)]
    np.testing.assert_array_equal(filled.origins, every.origins[has_objects])
    assert decodes.calls == 3


def test_the_shuffle_is_exact_and_a_run_resumes():
    source = [
        aerial(SIZE, seed=0),
        aerial((70, 64), seed=1, format="JPEG"),
        aerial((30, 40), seed=2),
    ]
    tiles = jdi.tile(source, 64)
    pipeline = pipeline_of(tiles, num_epochs=1)
    with pipeline.host_batches(over(1)) as batches:
        first, state, rest = take(batches, 1), batches.get_state(), take(batches, None)
    indices = np.concatenate([raw.record_index for raw in first + rest])
    assert sorted(indices[indices >= 0]) == [*range(18)] != indices[:18].tolist()
    assert tiles.source_ids([16, -1]) == ["image-1@6,0", ""] == [tiles[16].source_id, ""]
    again = pickle.loads(pickle.dumps(tiles))
    with pipeline_of(again, num_epochs=1, num_workers=1).host_batches(over(8)) as batches:
        batches.set_state(state)
        assert_same(take(batches, None), rest)
    other = pipeline_of(jdi.tile(source, 64, 0.21), num_epochs=1)
    with pytest.raises(jdi.StateError, match="fingerprint"), other.host_batches() as batches:
        batches.set_state(state)


@pytest.mark.parametrize("accurate", [False, True])
def test_a_tile_has_the_pixels_that_its_image_has_in_a_pipeline(accurate):
    ramp = np.linspace(0, 200, 150 * 230, dtype=np.float32).reshape(SIZE) ** 2 / 200
    images = encode(noise(SIZE), "JPEG"), encode(ramp, "TIFF"), encode(noise(SIZE)[..., 0] > 9)
    tiles = jdi.tile([jdi.Example(image) for image in images], 64)
    raw = next(pipeline_of(tiles, batch_size=48, accurate_jpeg=accurate).host_batches())
    for found, (image, top, left) in zip(raw.image, tiles.origins[raw.record_index], strict=True):
        whole = jdi.decode_image(images[image], accurate_jpeg=accurate)
        np.testing.assert_array_equal(found, whole[top : top + 64, left : left + 64])


def counts_of(source, **arguments):
    with pipeline_of(source, num_epochs=1, **arguments).host_batches() as batches:
        take(batches, None)
        return repairs(batches)


def test_bad_records_and_boxes_are_still_named():
    good = aerial(SIZE, 2)
    with pytest.raises(jdi.DataError, match=r"record 1 of the source.*not a valid JPEG"):
        counts_of(jdi.tile([good, jdi.Example(b"junk")], 64))
    assert counts_of(jdi.tile([good, jdi.Example(b"junk")], 64), on_error="skip") == {
        "skipped_records": 1
    }
    with pytest.raises(jdi.DataError, match=r"record 1 .*the tile at top.*looks like pixels"):
        counts_of(jdi.tile([good, dataclasses.replace(good, boxes=good.boxes * 150)], 64))
    flat = dataclasses.replace(good, boxes=[[0.5, 0.5, 0.5, 0.9], [np.nan] * 4])
    assert counts_of(jdi.tile([flat], 64)) == {"degenerate_boxes": 2}
    faulty = dataclasses.replace(good, masks=[None], keypoints=np.zeros((5, 1, 2)))
    assert counts_of(jdi.tile([faulty], 64)) == {}
    with pytest.raises(jdi.DataError, match="1 masks, but 2 boxes"):
        counts_of(jdi.tile([faulty], 64), masks=True)


def test_unknown_classes_go_with_their_objects():
    boxes = [[0, 0, 0.1, 0.1], [0.9, 0.9, 1, 1]]
    example = jdi.Example(noise(SIZE), boxes, [-1, -1], unknown_names=("ant", "bee"))
    tiles = jdi.tile([example], 64, keep_empty=False)
    assert {tiles[index].unknown_names for index in range(len(tiles))} == {("ant",), ("bee",)}


def test_an_object_that_fits_no_tile_is_reported(caplog):
    source = [jdi.Example(noise(SIZE), [[0, 0, 1, 1], [0, 0, 0.1, 0.1]][::-1], [0, 0])]
    assert counts_of(jdi.tile(source, 32)) == {"unreadable_objects": 1}
    assert "no tile shows min_visible of the image's object 1" in caplog.text
    source = [jdi.Example(noise(SIZE), [[0.5, 0.3, 1, 1], [0, 0, 0.1, 0.1]], [0, 0])]
    with pytest.warns(UserWarning, match="Left out 1 objects of which no tile shows"):
        jdi.tile(source, 32, keep_empty=False)


def test_an_image_of_another_size_than_stated_is_an_error():
    source = Labelled([aerial(SIZE)] + [aerial((30, 30))] * 1000)
    source.image_sizes = np.array([SIZE] + [(30, 30)] * 1000)
    source.image_sizes[1] = 40
    with pytest.raises(jdi.DataError, match="30 x 30 pixels, but its tiles were laid out for 40"):
        jdi.tile(source, 64)[15]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"size": 0}, "size must be at least 1"),
        ({"size": (1, 2, 3)}, "size must be one number"),
        ({"size": 64, "overlap": 200}, "share of the tile's side"),
        ({"size": 64, "min_visible": 2}, "min_visible"),
    ],
)
def test_wrong_arguments_are_named(arguments, cause):
    with pytest.raises(jdi.ConfigError, match=cause):
        jdi.tile([aerial(SIZE)], **arguments)


def test_streams_weights_and_too_many_tiles_are_refused():
    source = [aerial(SIZE)]
    with pytest.raises(jdi.ConfigError, match="tile needs random access"):
        jdi.tile(grain.MapDataset.source(source).to_iter_dataset(), 64)
    with pytest.raises(jdi.ConfigError, match="Call tile first"):
        jdi.tile(jdi.mix([source, source], [1, 3]), 64)
    with pytest.raises(jdi.ConfigError, match="tiles, over the limit"):
        jdi.tile([jdi.Example(np.zeros((10_000, 10_000), np.uint8))] * 30, 1)


@pytest.mark.parametrize("name", DATASETS)
def test_every_format_passes_on_an_image_that_only_tiles_may_have(name, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PIXELS", 32 * 32)
    source = jdi.open_source(write(tmp_path / "set", DATASETS[name]))
    with pytest.raises(jdi.DataError, match=r"over the limit of 1,024 .*convert --tile"):
        source[0]
    tiles = jdi.tile(source, 32, min_visible=0)
    assert counts_of(tiles) == {}
    assert len(jdi.convert(tiles, tmp_path / "out")) == len(tiles) > 1
    monkeypatch.setattr(limits, "MAX_TILED_PIXELS", 2000)
    with pytest.raises(jdi.DataError, match=r"over the limit of 2,000 in all\.$"):
        jdi.tile(source, 32)[0]


@pytest.fixture
def stored(tmp_path):
    images = [aerial(SIZE, 5, 0), aerial(SIZE, 5, 1, "JPEG"), aerial(SIZE, 5, 2)]
    jdi.convert(Labelled(images), tmp_path / "whole")
    return tmp_path / "whole"


def test_convert_decodes_each_image_once_and_holds_one(stored, tmp_path, decodes, monkeypatch):
    monkeypatch.setattr(parts, "_KEPT_PIXELS", 1)
    options = "--tile 64x80 --overlap 0.3 --min-visible 0.5 --no-keep-empty --threads 4"
    assert main(["convert", str(stored), str(tmp_path / "out"), *options.split()]) == 0
    assert decodes.calls == 3
    converted = jdi.open_source(tmp_path / "out")
    tiles = jdi.tile(jdi.open_source(stored), (64, 80), 0.3, min_visible=0.5, keep_empty=False)
    assert len(converted) == len(tiles)
    for index, (image, *start) in enumerate(tiles.origins.tolist()):
        found, expected = converted[index], tiles[index]
        assert found.source_id == expected.source_id
        assert found.image_extras["tile_window"].tolist() == [*start, 64, 80, *SIZE]
        np.testing.assert_array_equal(found.boxes, expected.boxes)
        assert found.image.startswith(b"\xff\xd8" if image == 1 else b"\x89PNG")
        error = np.abs(jdi.decode_image(found.image) - expected.image.astype(int)).mean()
        assert error < 5 if image == 1 else error == 0


def test_convert_names_what_it_cannot_tile(stored, tmp_path, capsys):
    assert main(["convert", str(stored), str(tmp_path / "out"), "--overlap", "0.5"]) != 0
    assert "need --tile" in capsys.readouterr().err
    with pytest.raises(jdi.ConfigError, match="would replace the input"):
        jdi.convert(stored, stored, tile=64, overwrite=True)
    cut = dataclasses.replace(example := aerial((64, 100)), image=example.image[:-500])
    with pytest.warns(UserWarning, match="Left out 2 bad records.*the tile at top 0, left 0"):
        source = Labelled([aerial(SIZE), cut])
        assert len(jdi.convert(source, tmp_path / "out", tile=64, on_error="skip")) == 15


def test_yaml_tiles_after_the_split_and_eval_keeps_the_empty(stored, tmp_path):
    config = tmp_path / "tiles.yaml"
    config.write_text(
        "source:\n  path: whole\n  split: {train: 0.67, val: 0.33}\n"
        "  tile: {size: 64, keep_empty: false}\n"
        "batch_size: 8\nmax_boxes: 4\nresize: {fixed_shape_resizer: {height: 64, width: 64}}\n"
    )
    sources = [jdi.Pipeline.from_config(config, split).source for split in ("train", "eval")]
    train, evaluation = ({id_[:7] for id_ in s.source_ids(range(len(s)))} for s in sources)
    assert (len(train), len(evaluation | train), len(sources[1])) == (2, 3, 15)
    assert all(len(sources[0][index].boxes) for index in range(len(sources[0])))
    assert not jdi.check(config).totals["counted"]  # The whole images would not fit.
    assert jdi.preview(config, rows=2).info["records"]
    config.write_text(config.read_text().replace("keep_empty: false", "overlap: 128"))
    with pytest.raises(jdi.ConfigError, match=r"line 4.*overlap must be a share"):
        jdi.Pipeline.from_config(config)
