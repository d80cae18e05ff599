"""Compares with what real TFOD gave for the cases in `tfod/cases.py`."""

import dataclasses

import numpy as np
import pytest
from helpers import over
from tfod import cases

import jaxdet_input as jdi

# Two samples of 3,000 from one distribution differ by more with a probability of 1e-5, given
# that percentiles blur the difference by up to 0.01.
LARGEST_CDF_GAP = 0.075


def pipeline_of(text, tmp_path, **overrides):
    (tmp_path / "pipeline.config").write_text(text)
    return jdi.Pipeline.from_config(tmp_path / "pipeline.config", **overrides)


@pytest.mark.filterwarnings("ignore:.*max_boxes is 2")
@pytest.mark.parametrize("name", cases.EXACT)
def test_deterministic_cases_match(name, tmp_path):
    pipeline = pipeline_of(cases.EXACT[name], tmp_path, batch_size=4)
    features, labels = pipeline.batch_at(0, over(1)).as_tfod()
    ours, theirs = features | labels, cases.load_exact(name)
    for kind in ("image", "verified_neg", "not_exhaustive"):  # Image-level labels.
        del theirs[f"groundtruth_{kind}_classes"]
    assert theirs.keys() <= ours.keys()

    grey_levels = np.abs(np.asarray(ours["image"]) - theirs.pop("image")) * pipeline.normalize.std
    assert grey_levels.max() < 0.02
    # TFOD drops the zebra but not its weight, which shifts the weight of the object after it.
    theirs["groundtruth_weights"][1, 1:3] = [1 / 3, 0][: pipeline.max_boxes - 1]
    del theirs["groundtruth_area"]  # Zero in TFOD if the record has none; the box's area here.
    # TFOD counts the boxes before it cuts them to max_number_of_boxes.
    theirs["num_groundtruth_boxes"] = theirs["num_groundtruth_boxes"].clip(max=pipeline.max_boxes)
    for key, expected in theirs.items():
        assert ours[key].shape == expected.shape, key
        np.testing.assert_allclose(np.asarray(ours[key], float), expected, atol=1e-6, err_msg=key)


def largest_cdf_gap(name, steps, tmp_path):
    """The Kolmogorov-Smirnov distance from TFOD, at its largest over records and figures."""
    pipeline = pipeline_of(cases.random_config(steps), tmp_path, batch_size=500)
    pipeline = dataclasses.replace(pipeline, num_epochs=cases.DRAWS, max_input_boxes=8)
    figures = np.concatenate([cases.summarize(*b.as_tfod()) for b in pipeline.iterate(over(1))])
    ours = cases.quantiles(figures)
    theirs = np.load(cases.HERE / f"reference/random_{name}.npz")["quantiles"]
    points = np.concatenate([ours, theirs])[:, None]

    def excess(a, b):  # The slack keeps rounding from splitting a value that many draws share.
        return ((a <= points).mean(1) - (b <= points + 1e-4).mean(1)).max(0)

    gaps = np.maximum(excess(ours, theirs), excess(theirs, ours))
    if name == "square_crop":  # TFOD blacks out the image's last row and column, and we do not.
        gaps[:, : cases.PIXEL_FIGURES] -= 0.05
    return gaps.max()


@pytest.mark.parametrize("name", cases.RANDOM)
def test_random_cases_have_tfods_distribution(name, tmp_path):
    assert largest_cdf_gap(name, cases.RANDOM[name][0], tmp_path) < LARGEST_CDF_GAP


@pytest.mark.parametrize("name", cases.RANDOM)
def test_the_comparison_fails_on_a_wrong_argument(name, tmp_path):
    steps, change = cases.RANDOM[name]
    assert largest_cdf_gap(name, steps.replace(*change), tmp_path) > LARGEST_CDF_GAP
