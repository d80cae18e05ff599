"""Annotations stay on the painted object through random chains of ops.

`JAXDET_INPUT_CHAINS=200` tries more than the usual few.
"""

import dataclasses
import math
import os

import jax
import numpy as np
import pytest
from every_op import OPS
from helpers import assert_close, over, slow, take

from jaxdet_input import ops
from jaxdet_input._src.tools.contract.paint import assert_on_the_paint, pipeline_with

# They leave the paint recognisable, and the boxes around it.
MILD = [
    *("adjust_gamma", "random_adjust_brightness", "random_adjust_contrast", "random_adjust_hue"),
    *("random_pixel_value_scale", "drop_label_probabilistically", "remap_labels"),
]
MOVING = [n for n, op in OPS.items() if isinstance(op, ops.GeometricOp) and "auto" not in n]
MOVING += ["maybe", "one_of", "schedule"]
RESIZERS = [op for op in OPS.values() if isinstance(op, ops.Resizer)]
CHAINS = int(os.environ.get("JAXDET_INPUT_CHAINS", math.ceil(len(MOVING) / 4)))


def chain(seed):
    """Every `len(MOVING) / 4` chains hold each geometric op once."""
    rng = np.random.default_rng(seed)
    round_, place = divmod(seed, math.ceil(len(MOVING) / 4))
    names = [*np.random.default_rng(round_).permutation(MOVING)[4 * place :][:4]]
    names.append(rng.choice(MILD[-2:] if "mix_up" in names else MILD))  # Its paint is pale enough.
    resize = RESIZERS[seed % len(RESIZERS)]
    if hasattr(resize, "max_size"):
        resize = dataclasses.replace(resize, max_size=(80, 96))
    return [*(OPS[name] for name in rng.permutation(names)), resize]


@pytest.mark.filterwarnings("ignore:.*max_boxes is")
@pytest.mark.parametrize("seed", range(CHAINS))
def test_annotations_stay_on_the_paint_and_together(seed):
    steps = chain(seed)
    mixed = OPS["mix_up"] in steps or OPS["copy_paste"] in steps  # Objects lie over others.
    options = {"tight": False, "blur": 1.5, "mixed": mixed}
    batches = take(pipeline_with(*steps).iterate(over(1)), 4)
    assert sum(assert_on_the_paint(batch, **options) for batch in batches) >= 16


def test_the_check_notices_a_field_that_is_left_behind():
    (batch,) = take(pipeline_with(OPS["fixed_shape_resizer"]).iterate(over(1)), 1)
    assert assert_on_the_paint(batch, tight=False, blur=1.5) == 24
    for field, wrong in {
        "masks": np.roll(batch.masks, 6, -1),
        "boxes": batch.boxes + np.float32([0, 6, 0, 6]),
        "keypoints": batch.keypoints * np.float32([1, 0.8]),
        "mask_weights": batch.mask_weights[:, [1, 0, *range(2, 12)]],
    }.items():
        with pytest.raises(AssertionError):
            assert_on_the_paint(dataclasses.replace(batch, **{field: wrong}), tight=False, blur=1.5)


@pytest.mark.filterwarnings("ignore:.*max_boxes is")
@pytest.mark.parametrize("seed", [pytest.param(n, marks=[slow] * bool(n)) for n in range(CHAINS)])
def test_a_chain_is_the_same_under_vmap(seed):
    pipeline = pipeline_with(*chain(seed))
    expected = take(pipeline.iterate(over(1)), 1)
    assert_close([jax.jit(pipeline.transform)(next(pipeline.host_batches()))], expected)
