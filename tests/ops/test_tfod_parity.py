"""Compares with what real TFOD gave for the cases in `tfod/cases.py`."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import IS_THOROUGH, over
from tfod import cases

import jaxdet_input as jdi
from jaxdet_input._src.sampling.hashing import example_keys

DRAWS = 1200
# Samples of 3,000 and 1,200 from one distribution differ by more with a probability of 4e-5, given
# that percentiles blur the difference by up to 0.01.
LARGEST_CDF_GAP = 0.09


def pipeline_of(text, tmp_path, **overrides):
    (tmp_path / "pipeline.config").write_text(text)
    return jdi.Pipeline.from_config(tmp_path / "pipeline.config", **overrides)


# What TFOD forgets to drop with the boxes, so that it belongs to other objects afterwards.
MISPLACED = {
    "labels": ["instance_mask_weights", "keypoint_visibilities", "keypoint_weights"],
    "merged_boxes": ["weights"],
}
OVERRIDES = {"smaller_nearest": {"max_size": (90, 70)}, "smaller": {"max_size": 70}}
# In grey levels. TensorFlow looks bicubic weights up in a table of 1,024 steps.
TOLERANCE = {"bicubic": 0.3, "smaller": 0.3}


def padded_like(ours, theirs):
    """TFOD's output as it would be at our static shape. Returns which pixels it had."""
    shapes, static = theirs.pop("image_shape"), np.array(ours["image"].shape[1:3])
    for key in {"image", "groundtruth_instance_masks"} & theirs.keys():
        room = np.subtract(ours[key].shape, theirs[key].shape)
        theirs[key] = np.pad(theirs[key], [(0, length) for length in room])
    theirs["groundtruth_boxes"] = theirs["groundtruth_boxes"] * np.tile(shapes / static, 2)[:, None]
    if "groundtruth_keypoints" in theirs:
        theirs["groundtruth_keypoints"] *= (shapes / static)[:, None, None]
    return (np.indices(static)[None] < shapes[..., None, None]).all(1)


@pytest.mark.filterwarnings("ignore:.*max_boxes is 2")
@pytest.mark.parametrize("name", cases.EXACT)
def test_deterministic_cases_match(name, tmp_path):
    pipeline = pipeline_of(cases.EXACT[name], tmp_path, batch_size=4, **OVERRIDES.get(name, {}))
    features, labels = pipeline.batch_at(0, over(1)).as_tfod()
    ours, theirs = jax.device_get(features | labels), cases.load_exact(name)
    theirs.pop("image_additional_channels", None)  # Unless asked for, TFOD's are not resized.
    compared = padded_like(ours, theirs)
    assert theirs.keys() == ours.keys() - {"hash"}
    assert (ours["image"].dtype == jnp.bfloat16) == ("bfloat16" in cases.EXACT[name])

    difference = np.abs(ours["image"].astype(float) - theirs.pop("image"))[compared]
    tolerance = 1 if ours["image"].dtype == jnp.bfloat16 else TOLERANCE.get(name, 0.02)
    assert (difference * pipeline.normalize.std).max() < tolerance
    if "original_image" in theirs:
        assert np.abs(ours["original_image"] - theirs.pop("original_image").astype(int)).max() <= 1
    if "pictures" in cases.EXACT[name]:
        # TFOD drops the zebra but not its weight, which shifts the weight of the object after it.
        theirs["groundtruth_weights"][1, 1:3] = [1 / 3, 0][: pipeline.max_boxes - 1]
    if name == "grey_center_net":  # Its means make three channels, and TFOD goes on saying one.
        theirs["true_image_shape"][:, 2] = 3
    # TFOD's area is zero if the record has none; ours is the box's.
    for key in ("area", *MISPLACED.get(name, ())):
        del theirs[f"groundtruth_{key}"]
    # TFOD counts the boxes before it cuts them to max_number_of_boxes.
    theirs["num_groundtruth_boxes"] = theirs["num_groundtruth_boxes"].clip(max=pipeline.max_boxes)
    for key, expected in theirs.items():
        assert ours[key].shape == expected.shape, key
        found = np.asarray(ours[key], float)
        np.testing.assert_allclose(found, expected, atol=1e-6, rtol=1e-6, err_msg=key)


@pytest.fixture(params=cases.RANDOM)
def random_case(request):
    if re.search("hue|saturation|color|patch|pixel_value|concat|method", request.param):
        request.getfixturevalue("optimised")  # These work on every pixel.
    return request.param


def largest_cdf_gap(name, steps, tmp_path):
    """The Kolmogorov-Smirnov distance from TFOD, at its largest over records and figures."""
    options = {"batch_size": 2, "max_input_boxes": 4, "canvas": (96, 128)}
    pipeline = pipeline_of(cases.random_config(steps), tmp_path, **options)
    # The two records are decoded once, and get the keys of many positions.
    pair = next(pipeline.host_batches(over(1)))
    raw = jax.tree.map(lambda x: np.concatenate([x] * DRAWS), pair)
    raw = dataclasses.replace(raw, key=example_keys(0, np.arange(2 * DRAWS)))
    figures = cases.summarize(*pipeline.transform(raw).as_tfod())
    ours = cases.quantiles(figures)
    theirs = np.load(cases.HERE / f"reference/random_{name}.npz")["quantiles"]
    points = np.concatenate([ours, theirs])[:, None]

    def excess(a, b):  # The slack keeps rounding from splitting a value that many draws share.
        return ((a <= points).mean(1) - (b <= points + 1e-4).mean(1)).max(0)

    gaps = np.maximum(excess(ours, theirs), excess(theirs, ours))
    if name == "square_crop":  # TFOD blacks out the image's last row and column, and we do not.
        gaps[:, : cases.PIXEL_FIGURES] -= 0.05
    return gaps.max()


def test_random_cases_have_tfods_distribution(random_case, tmp_path):
    assert largest_cdf_gap(random_case, cases.RANDOM[random_case][0], tmp_path) < LARGEST_CDF_GAP


def test_the_comparison_fails_on_a_wrong_argument(random_case, tmp_path):
    if not IS_THOROUGH and re.search("default|jitter_(expand|shrink)$|_1$|shrink_sym", random_case):
        pytest.skip("its option has another case; runs with JAXDET_INPUT_SLOW_TESTS=1")
    steps, change = cases.RANDOM[random_case]
    assert largest_cdf_gap(random_case, steps.replace(*change), tmp_path) > LARGEST_CDF_GAP
