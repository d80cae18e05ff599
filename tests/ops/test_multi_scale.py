"""`MultiScale`, which draws a resizer for the whole batch."""

import dataclasses

import numpy as np
import pytest
from helpers import assert_close, assert_same, examples, over, small_pipeline, take
from scipy import stats

import jaxdet_input as jdi
from jaxdet_input import ops

RESIZERS = [
    ops.FixedShapeResizer(16, 24),
    ops.KeepAspectRatioResizer(8, 8),
    ops.FixedShapeResizer(32, 8),
]


def drawn(steps, resizers=RESIZERS, seed=0, position=0, **arguments):
    resize = ops.MultiScale(resizers, **arguments)
    pipeline = small_pipeline(examples(4), resize=resize, batch_size=2, seed=seed)
    with pipeline.host_batches(over(1)) as batches:
        batches.set_state(batches.get_state() | {"position": position})
        return [raw.variant.resizer for raw in take(batches, steps)]


def test_a_batch_is_that_of_its_resizer_alone():
    pipeline = small_pipeline(resize=ops.MultiScale(RESIZERS), augment=[ops.RandomHorizontalFlip()])
    assert pipeline.shapes == ((8, 8), (32, 8), (16, 24))
    assert [spec.image.shape[1:3] for spec in pipeline.specs()] == list(pipeline.shapes)
    alone = {each.output_shape: dataclasses.replace(pipeline, resize=each) for each in RESIZERS}
    found = take(pipeline.iterate(over(1)), 16)
    assert {batch.image.shape[1:3] for batch in found} == set(pipeline.shapes)
    for step, batch in enumerate(found):
        assert_same(batch, alone[batch.image.shape[1:3]].batch_at(step, over(1)))
    assert_same(pipeline.batch_at(5, over(1)), found[5])
    image = pipeline.source[0].image
    assert_close(pipeline.apply(image), alone[16, 24].apply(image))


def test_the_draw_follows_from_the_seed_and_the_step():
    found = drawn(300)
    assert found[:8] == [1, 1, 1, 2, 2, 1, 2, 1]  # Resumed runs depend on these.
    assert stats.chisquare(np.bincount(found)).pvalue > 1e-3
    assert drawn(20, position=2 * 100) == found[100:120] != drawn(20, seed=1, position=2 * 100)
    assert drawn(30, every=3) == np.repeat(found[:10], 3).tolist()
    assert drawn(30, stop_epoch=5) == found[:10] + [0] * 20


def test_a_resizer_that_is_listed_twice_is_one_shape_and_twice_as_likely():
    found = drawn(300, [RESIZERS[0], RESIZERS[1], RESIZERS[0]])
    assert stats.chisquare(np.bincount(found), [200, 100]).pvalue > 1e-3


def test_describe_weighs_the_shapes():
    resize = ops.MultiScale([ops.IdentityResizer(max_size=side) for side in (4, 8)])
    source = [jdi.Example(np.zeros((4, 4), np.uint8), [[0, 0, 1, 1]], [0])]
    facts = small_pipeline(source, resize=resize).describe().facts
    assert (facts["shapes"], facts["picture_share"]) == ([[4, 4], [8, 8]], 32 / 80)


def test_yaml_lists_the_resizers(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "batch_size: 8\nresize:\n  multi_scale:\n    every: 10\n    resizers:\n"
        "      - fixed_shape_resizer: {height: 16, width: 24}\n"
        "      - keep_aspect_ratio_resizer: {min_dimension: 8, max_dimension: 8}\n"
    )
    found = jdi.Pipeline.from_config(tmp_path / "a.yaml", source=examples(2)).resize
    assert found == ops.MultiScale(RESIZERS[:2], every=10)


def test_yolox_redraws_its_size_only_if_asked():
    source = examples(2)
    train = small_pipeline(source, **jdi.recipes.yolox(multi_scale=True))
    assert train.shapes == tuple((side, side) for side in range(480, 801, 32))
    assert (train.resize.every, train.resize.resizers[0]) == (10, jdi.recipes.yolox()["resize"])
    assert jdi.recipes.yolox("eval", multi_scale=True) == jdi.recipes.yolox("eval")
    assert small_pipeline(source, **jdi.recipes.yolox(size=64, multi_scale=True)).shapes[0] == (
        32,
        32,
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ops.MultiScale([]), "at least one resizer"),
        (lambda: ops.MultiScale([ops.RandomHorizontalFlip()]), "an instance of Resizer"),
        (lambda: ops.MultiScale([ops.MultiScale(RESIZERS)]), "no other MultiScale"),
        (
            lambda: ops.MultiScale([ops.FixedShapeResizer(n, n) for n in range(1, 66)]),
            "limit of 64",
        ),
        (
            lambda: ops.MultiScale([*RESIZERS, ops.FixedShapeResizer(convert_to_grayscale=True)]),
            "grey",
        ),
        (lambda: small_pipeline(resize=ops.MultiScale(RESIZERS), buckets=4), "cannot go with"),
        (lambda: small_pipeline(augment=[ops.MultiScale(RESIZERS)]), "goes in `resize`"),
    ],
)
def test_wrong_arguments_are_named(build, message):
    with pytest.raises(jdi.ConfigError, match=message):
        build()
