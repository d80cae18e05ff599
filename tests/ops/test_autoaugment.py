"""`AutoAugmentImage`, against what real TFOD gave, and on what TFOD does not move."""

import functools
import itertools
import json

import jax
import numpy as np
import pytest
from helpers import assert_close
from PIL import Image, ImageEnhance
from scenes import SLOTS, assert_all_follows_the_pixels, marked, pixels_of, scene_with
from tfod import autoaugment_cases as cases

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.ops.autoaugment.op import run
from jaxdet_input._src.ops.autoaugment.policies import POLICIES
from jaxdet_input._src.ops.autoaugment.steps import STAGES, tabulate
from jaxdet_input._src.scene import levels

TFOD = dict(np.load(cases.REFERENCE / "autoaugment.npz"))
TFOD_STEPS = json.loads(str(TFOD["steps"]))
LEVELS = {}
for row in itertools.chain(*POLICIES.values()):
    for name, _, level in row:
        LEVELS.setdefault(name, set()).add(level)
MOVES = [name for name in LEVELS if name.startswith(("rotate", "shear", "translate"))]
CANVAS = (216, 240)
# Samples of 1,000 and 2,000 from one distribution differ by more with a probability of 1e-3.
LARGEST_CDF_GAP = 0.085


def our_name(theirs):
    plain = theirs.replace("BBox_Cutout", "CutoutAtBox").replace("_Only_BBoxes", "InBoxes")
    return next(n for n in LEVELS if n.replace("_", "") == plain.removesuffix("_BBox").lower())


@jax.jit
def _run(scene, steps, draws):
    return run(scene, STAGES, steps, draws)


def step(scene, name, level, draw=0.8, luck=0.0):
    """One step, wherever it may act, with all random numbers the same but `luck`."""
    steps = tabulate([[(name, 1.0, level)]])[0]
    draws = np.full((1, len(STAGES), 1 + SLOTS, 4), draw, np.float32)
    draws[..., 0] = luck
    return _run(scene, steps, draws)


def live_boxes(scene):
    boxes = np.asarray(scene.boxes)[np.asarray(scene.valid)]
    return np.pad(boxes, [(0, len(cases.BOXES) - len(boxes)), (0, 0)])


@functools.cache
def step_scene():
    return scene_with(cases.picture(*cases.STEP_SIZE), cases.BOXES, canvas=CANVAS)


def test_the_policies_are_tfods():
    for name, table in json.loads(str(TFOD["tables"])).items():
        expected = [[(our_name(n), p, level) for n, p, level in row if p] for row in table]
        assert POLICIES[name] == expected


@pytest.mark.parametrize("name", LEVELS)
def test_each_step_gives_tfods_pixels_and_boxes(name):
    checked = set()
    for (theirs, level, draw), pixels, boxes in zip(
        TFOD_STEPS, TFOD["pixels"], TFOD["boxes"], strict=True
    ):
        if our_name(theirs) == name:
            # The boxes take their turns in order, or else the one that TFOD picks is luckiest.
            luck = 0.1 * (np.arange(1 + SLOTS) != 1 + int(3 * draw)) * (name == "cutout_at_box")
            after = step(step_scene(), name, level, draw, luck)
            errors = np.abs(cases.sampled(pixels_of(after)) - pixels.T)
            if name in ("shear_x", "shear_y"):  # Halfway between two pixels, either will do.
                errors[
                    cases.sampled(np.indices(cases.STEP_SIZE)[int(name == "shear_y")])
                    * 3
                    * level
                    % 100
                    == 50
                ] = 0
            # TFOD cuts 58.99999 to 58 where the result is 59, and boxes twice to whole pixels.
            is_blend = name in ("autocontrast", "brightness", "color", "contrast", "sharpness")
            assert errors.max() <= is_blend and errors.mean() < 0.05, (level, draw)
            assert (np.abs(live_boxes(after) - boxes) * np.tile(cases.STEP_SIZE, 2)).max() < 2.4
            checked.add(level)
    assert checked == LEVELS[name]


def test_contrast_is_pillows():
    expected = ImageEnhance.Contrast(Image.fromarray(cases.picture(*cases.STEP_SIZE))).enhance(1.9)
    np.testing.assert_allclose(pixels_of(step(step_scene(), "contrast", 10)), expected, atol=1)


def policy_percentiles(name):
    stored = tuple(cases.SHRINK * side for side in cases.POLICY_SIZE)
    scene = scene_with(cases.picture(*cases.POLICY_SIZE), cases.BOXES, stored=stored)

    def draw(key):
        after = ops.AutoAugmentImage(name).apply(key, scene)
        return after._picture.canvas, jax.numpy.where(after.valid[:, None], after.boxes, 0)

    images, boxes = jax.device_get(jax.lax.map(draw, jax.random.split(jax.random.key(0), 1000)))
    return cases.percentiles(cases.summarize(images, boxes))


def gap(ours, name):
    return cases.largest_cdf_gap(ours, TFOD[name], slack=1.5)


@pytest.mark.parametrize("name", cases.POLICIES)
def test_each_policy_has_tfods_distribution_and_no_other_policys(name):
    ours = policy_percentiles(name)
    gaps = {other: gap(ours, other) for other in cases.POLICIES}
    print(gaps)
    assert [other for other in gaps if gaps[other] < LARGEST_CDF_GAP] == [name], gaps


def test_each_box_is_chosen_with_a_third_of_the_probability():
    luck = [0.9, 0.34, 0.9, 0.33] + [0] * (SLOTS - 3)
    after = pixels_of(step(step_scene(), "translate_y_in_boxes", 10, luck=luck))
    rows, columns = np.nonzero((after != pixels_of(step_scene())).any(-1))
    corners = [rows.min(), columns.min(), rows.max(), columns.max()]
    np.testing.assert_array_equal(corners, np.floor(cases.BOXES[2] * np.tile(cases.STEP_SIZE, 2)))


@pytest.mark.parametrize("shrink", [(1, 1), (4, 3)], ids=["whole", "shrunk"])
@pytest.mark.parametrize("name", MOVES)
def test_masks_keypoints_and_channels_follow_the_pixels(name, shrink):
    scene = marked(
        100, 120, cases.BOXES, canvas=(104, 184), stored=(100 * shrink[0], 120 * shrink[1])
    )
    for draw, luck in (0.3, np.linspace(0, 0.3, 9)), (0.8, np.linspace(0.3, 0, 9)):
        after = step(scene, name, min(LEVELS[name] - {0}), draw, luck)
        assert_all_follows_the_pixels(scene, after, whole="boxes" not in name)
        assert abs(after._objects["keypoints"] - scene._objects["keypoints"]).max() > 0.02


@pytest.mark.parametrize("name", sorted(LEVELS.keys() - MOVES))
def test_the_other_steps_change_only_colours(name):
    scene = marked(100, 180, cases.BOXES, canvas=(104, 184))
    after = step(scene, name, min(LEVELS[name] - {0}))
    assert (pixels_of(after) != pixels_of(scene)).any()

    def rest(s):
        return pixels_of(s)[..., 3], s._picture.masks, s._objects, s._to_stored

    assert_close(rest(after), rest(scene))


@pytest.mark.parametrize("size", [(1, 1), (1, 30), (30, 2)])
@pytest.mark.parametrize("boxes", [[], [[0, 0, 1, 1], [0.5, 0.5, 0.5001, 0.5001]]], ids=len)
def test_tiny_pictures_and_no_objects(size, boxes):
    scene = scene_with(cases.picture(*size), boxes, canvas=CANVAS)
    for name in LEVELS:
        after = jax.device_get(step(scene, name, max(LEVELS[name])))
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(after))
        assert (after.boxes[:, 2:] > after.boxes[:, :2])[after.valid].all()
        assert after.valid.sum() <= len(boxes)
        if "box" in name and not boxes:
            np.testing.assert_array_equal(pixels_of(after), pixels_of(scene))


def test_grey_is_as_three_equal_channels():
    colour = scene_with(cases.picture(*cases.STEP_SIZE)[..., [0, 0, 0]], cases.BOXES, canvas=CANVAS)
    picture = colour._picture.grayed()
    grey = colour.replace(_picture=picture.replace(canvas=colour._picture.canvas[..., :1]))
    for name in LEVELS:
        found, expected = (pixels_of(step(s, name, max(LEVELS[name]))) for s in (grey, colour))
        np.testing.assert_array_equal(found, expected[..., :1], name)


def test_the_tpus_histogram_and_table_are_the_cpus():
    rng = np.random.default_rng(0)
    pixels, region = rng.integers(0, 256, (40, 50, 3), np.int32), rng.random((40, 50, 1)) < 0.7
    pixels[:20] = 255  # More than a bfloat16 can count.
    table = rng.integers(0, 256, (3, 256)).astype(np.float32)
    for on_tpu, on_cpu, argument in [
        (levels.count_by_matrix, levels.count_by_scatter, region),
        (levels.read_by_matrix, levels.read_by_gather, table),
    ]:
        np.testing.assert_array_equal(*(jax.jit(f)(pixels, argument) for f in (on_tpu, on_cpu)))


def test_an_unknown_policy_is_refused():
    with pytest.raises(jdi.ConfigError, match="policy_name must be 'v0' or"):
        ops.AutoAugmentImage("v4")
