"""What a CPU skips when it takes one row at a time changes no result."""

import jax
import jax.numpy as jnp
import numpy as np
from helpers import assert_close, over, small_pipeline, take

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.scene import cpu, masks


def test_only_the_planes_in_use_are_taken():
    planes, seen = np.zeros((5, 3, 4), np.uint8), []
    planes[[1, 4], 2, 3] = 7, 128

    def doubled(planes, factor):
        jax.debug.callback(seen.append, planes.max())
        return jnp.repeat(planes, 2, 0) * factor

    found = jax.jit(cpu.map_used_planes, static_argnums=0)(doubled, planes, np.uint8(1))
    np.testing.assert_array_equal(found, planes.repeat(2, 0))
    assert sorted(seen) == [7, 128]


def test_occlusion_is_counted_for_each_slot():
    rng = np.random.default_rng(0)
    slots = rng.random((24, 9, 11)) < np.repeat([0.05, 0, 0.3], 8)[:, None, None]
    shown, cover = rng.random((2, 9, 11)) < [[[0.8]], [[0.2]]]
    found = jax.jit(masks.occlusion)(np.packbits(slots, 0, bitorder="little"), shown, cover)
    left = slots & shown & ~cover
    np.testing.assert_array_equal(found.is_covered, (slots & shown & cover).any((1, 2)))
    np.testing.assert_array_equal(found.area_after, left.sum((1, 2)))
    for bounds, expected in ((found.bounds_before, slots & shown), (found.bounds_after, left)):
        for box, pixels in zip(bounds.tolist(), map(np.argwhere, expected), strict=True):
            assert box == ([*pixels.min(0), *pixels.max(0) + 1] if len(pixels) else [0] * 4)


def test_a_branch_that_paints_runs_only_where_it_is_chosen():
    calls = []

    class Whiten(ops.ColorOp):
        def apply(self, key, scene):
            def paint(canvas, extent):
                call = lambda: calls.append(1) or np.float32(255)  # noqa: E731
                return jnp.full_like(canvas, jax.pure_callback(call, jnp.float32(0)))

            return scene.repaint(paint)

    batch = small_pipeline(augment=[ops.Maybe([Whiten()])]).batch_at(0, over(1))
    assert 0 < len(calls) == (np.asarray(batch.image) > 254).all((1, 2, 3)).sum() < 8


def test_a_loop_over_rows_equals_rows_under_vmap_in_a_trainers_shard_map():
    rng = np.random.default_rng(0)
    source = [
        jdi.Example(
            rng.integers(0, 256, (14, 16, 3), np.uint8),
            [[0.1, 0.1, 0.9, 0.9]] * count,
            [0] * count,
            masks=rng.random((count, 14, 16)) < 0.1,
        )
        for count in (1, 2, 9, 17) * 2
    ]
    augment = [ops.Maybe([ops.RandomAffine()]), ops.CopyPaste(min_area=9, max_shift=0)]
    pipeline, sharding = small_pipeline(source, augment=augment, masks=True, max_boxes=24), over(2)
    (raw,) = take(pipeline.iterate(sharding, transform=False), 1)
    specs = {"in_specs": sharding.spec, "out_specs": sharding.spec}
    mapped = jax.jit(jax.shard_map(pipeline.transform, mesh=sharding.mesh, **specs))
    expected = pipeline.transform(raw)
    assert expected.masks[:, 16:].any()
    assert_close(mapped(raw), expected)
