from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, encode, main, over, painted, record, write_tfrecord
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input._src.tools.preview import batches as picture
from jaxdet_input._src.tools.preview import drawing
from jaxdet_input._src.tools.preview import examples as stored

CONFIG = """
source: PATH_TO_BE_CONFIGURED/train.record
batch_size: 8
resize: {fixed_shape_resizer: {height: 48, width: 48}}
normalize: {mean: 127.5, std: 127.5}
"""


def full_record(index, **features):
    """With masks, a keypoint at each box's centre, and green again as an additional channel."""
    example = painted(index)
    planes = [encode(example.image[..., channel]) for channel in range(3)]
    y, x = example.boxes.reshape(3, 2, 2).mean(1).T.tolist()
    optional = {"object__mask": planes, "object__keypoint__y": y, "object__keypoint__x": x}
    return record(index, **optional | features, additional_channels__encoded=planes[1:2])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tfrecord(Path("data.record"), map(full_record, range(5)))


@pytest.fixture
def drawn(monkeypatch):
    """The arguments of each tile that is drawn, under "stored" or "augmented"."""
    calls = {"stored": [], "augmented": []}

    def spy(kind):
        def draw(image, boxes=(), labels=(), masks=None, **rest):
            masks = None if masks is None else list(masks)
            calls[kind].append({"image": image, "boxes": boxes, "masks": masks, **rest})
            return drawing.draw(image, boxes, labels, masks=masks, **rest)

        return draw

    monkeypatch.setattr(stored, "draw", spy("stored"))
    monkeypatch.setattr(picture, "draw", spy("augmented"))
    return calls


def preview(settings, *options):
    Path("c.yaml").write_text(CONFIG + settings)
    assert main(["preview", "c.yaml", "--input", "data.record", *options]) == 0


def extent(is_set):
    """The box around what is set, in fractions."""
    where = np.argwhere(is_set)
    return np.concatenate([where.min(0), where.max(0) + 1]) / np.tile(is_set.shape, 2)


def test_a_tile_has_its_objects_where_they_belong():
    mask = np.zeros((10, 20), bool)
    mask[2:8, 2:10] = True
    tile = drawing.draw(
        np.full((50, 100, 2), 100.0),
        [[0.2, 0.1, 0.8, 0.5], [np.nan] * 4],
        [0, 1],
        names=["a\nb"],
        masks=[mask, None],
        keypoints=[[[0.5, 0.8], [np.nan] * 2]],
        keypoint_names=["left_eye", "right_eye"],
        side=200,
    )
    colour = drawing.colour_of(0)
    assert tile.size == (200, 100)
    assert tile.getpixel((20, 50)) == colour
    assert tile.getpixel((60, 50)) == pytest.approx([(100 + v) / 2 for v in colour], abs=1)
    assert tile.getpixel((160, 50)) == (255, 70, 70)
    assert tile.getpixel((130, 50)) == (100, 100, 100)


def test_the_first_draw_is_the_steps_own_whatever_the_units_of_boxes_and_values(drawn):
    settings = """
masks: true
keypoints: true
box_format: xywh
augment:
  - random_pad_image
  - subtract_channel_mean: {means: [100, 110, 120]}
  - normalize_image: {target_minval: -1}
  - scale_boxes_to_pixel_coordinates
"""
    preview(settings, "--step", "7", "--rows", "3", "--seed", "4", "--out", "new/p.png")
    assert Image.open("new/p.png").width > 6 * 300
    assert (len(drawn["stored"]), len(drawn["augmented"])) == (3, 6)
    for tile in (*drawn["stored"], *drawn["augmented"]):
        assert 254 < tile["image"].max() < 256
        for k, box in enumerate(tile["boxes"]):
            np.testing.assert_allclose(extent(tile["image"][..., k] > 160), box, atol=0.04)
            np.testing.assert_allclose(extent(tile["masks"][k]), box, atol=0.04)
            np.testing.assert_allclose(tile["keypoints"][k, 0], (box[:2] + box[2:]) / 2, atol=1e-4)

    plain = {"augment": [jdi.ops.RandomPadImage()], "masks": False, "keypoints": False}
    batch = jdi.Pipeline.from_config(
        "c.yaml", input="data.record", seed=4, box_format="yxyx", **plain
    ).batch_at(7)
    boxes = np.array([tile["boxes"] for tile in drawn["augmented"]])
    np.testing.assert_allclose(boxes[::2], np.asarray(batch.boxes)[:3, :3], atol=1e-5)
    assert np.abs(boxes[::2] - boxes[1::2]).max() > 0.02
    for tile, index in zip(drawn["stored"], batch.record_index.tolist(), strict=False):
        np.testing.assert_array_equal(tile["image"], painted(index).image)


def test_grey_and_additional_channels_get_a_tile_each_and_wild_values_are_stretched(drawn):
    ops = "[rgb_to_gray, normalize_image, {adjust_gamma: {gain: 9}}]"
    preview(f"num_additional_channels: 1\naugment: {ops}", "--batch-size", "1", "--draws", "1")
    grey, channel = drawn["augmented"]
    assert grey["image"].shape == (48, 48, 1)
    assert grey["image"].max() == pytest.approx(255)  # Not nine times its grey.
    is_set = channel["image"] > channel["image"].max() / 2
    np.testing.assert_allclose(extent(is_set), channel["boxes"][1], atol=0.04)


def test_a_mix_is_drawn_in_its_own_order(drawn):
    write_tfrecord(Path("other.record"), [full_record(9)])
    mix = "{mix: [{path: data.record, weight: 1}, {path: other.record, weight: 3}]}"
    Path("c.yaml").write_text(CONFIG.replace("PATH_TO_BE_CONFIGURED/train.record", mix))
    assert main(["preview", "c.yaml", "--exif", "ignore"]) == 0
    assert sum(np.array_equal(tile["image"], painted(9).image) for tile in drawn["stored"]) == 6


def test_data_alone_shows_all_that_it_has(drawn):
    Path("labels.pbtxt").write_text('item {id: 1 name: "red"}')
    options = ["--label-map", "labels.pbtxt", "--unknown-classes", "drop", "--draws", "1"]
    assert main(["preview", "data.record", *options]) == 0
    assert len(drawn["stored"]) == len(drawn["augmented"]) == 5
    assert drawn["stored"][0]["names"] == ["red", "green?", "blue?"]
    for tile in drawn["augmented"]:
        assert tile["names"] == ("red",)
        assert len(tile["masks"]) == len(tile["keypoints"]) == 1


@pytest.mark.filterwarnings("always:Masks and keypoints are left out")
def test_boxes_are_still_drawn_where_masks_cannot_be(drawn, capsys):
    write_tfrecord(Path("data.record"), [full_record(0, object__mask=[b"x"] * 3)])
    preview("masks: true", "--rows", "1")
    assert "mask 0" in capsys.readouterr().err
    (tile,) = drawn["augmented"]
    assert (len(tile["boxes"]), tile["masks"]) == (3, None)


def test_without_a_label_map_the_records_own_class_text_is_shown(drawn):
    assert main(["preview", "data.record", "--rows", "1", "--draws", "1"]) == 0
    for (tile,) in drawn.values():
        assert [*tile["names"]] == ["red", "green", "blue"]


def test_a_step_is_drawn_with_the_rows_and_the_shape_of_its_bucket(drawn):
    Path("c.yaml").write_text(
        "batch_size: 2\nbuckets: {shapes: 4, window: 8, multiple: 4}\nresize: identity_resizer\n"
        "num_epochs: 3\nremainder: drop"
    )
    assert main(["preview", "c.yaml", "--input", "data.record", "--step", "3", "--rows", "1"]) == 0
    batch = jdi.Pipeline.from_config("c.yaml", input="data.record").batch_at(3, over(1))
    assert batch.image.shape[1:3] != (64, 64)
    assert_same([tile["image"] for tile in drawn["augmented"]], list(batch.image[:1]))
