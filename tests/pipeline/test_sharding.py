import dataclasses
import pickle
import re

import jax
import numpy as np
import pytest
from forks import AS_USERS
from helpers import AUGMENT, assert_close, over, python, small_pipeline, take
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxdet_input as jdi

pytestmark = [
    pytest.mark.xdist_group("sharding"),
    pytest.mark.skipif(jax.device_count() != 8, reason="needs 8 devices"),
]

PIPELINE = small_pipeline(augment=AUGMENT, batch_size=16, num_classes=3, one_hot=True)
# Compiles several times faster. For where only the placement varies, which no op can see.
FLIPPING = dataclasses.replace(PIPELINE, augment=AUGMENT[:1])
COLLECTIVE = re.compile("all-gather|all-reduce|all-to-all|collective-permute|callback")
both_axis_types = pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])


@pytest.fixture(scope="module")
def expected():
    return take(PIPELINE.iterate(over(1)), 1)[0]


@pytest.fixture(scope="module")
def flipped():
    return take(FLIPPING.iterate(over(1)), 1)[0]


def mesh_of(axis_type):
    return jax.make_mesh((4, 2), ("data", "model"), axis_types=(axis_type,) * 2)


def flat(batch, axes):
    return jax.tree.map(lambda x: np.asarray(x).reshape(-1, *x.shape[axes:]), batch)


def test_the_default_splits_the_batch_over_all_devices(expected):
    batch = next(iter(PIPELINE))
    for leaf in jax.tree.leaves(batch):
        assert [len(shard.data) for shard in leaf.addressable_shards] == [2] * 8
    assert_close(batch, expected)


@both_axis_types
@pytest.mark.parametrize("spec", [P("data"), P(("model", "data")), P("data", None), P()])
def test_every_field_has_the_sharding_asked_for(spec, axis_type, flipped):
    sharding = NamedSharding(mesh_of(axis_type), spec)
    batch = next(FLIPPING.iterate(sharding))
    for leaf in jax.tree.leaves(batch):
        assert leaf.sharding.mesh == sharding.mesh
        assert leaf.sharding.is_equivalent_to(NamedSharding(sharding.mesh, P(*spec[:1])), leaf.ndim)
    assert_close(batch, flipped)


def test_a_single_device_and_a_reordered_mesh(flipped):
    batch = next(FLIPPING.iterate(jax.device_put(0, jax.devices()[3]).sharding))
    assert batch.image.devices() == {jax.devices()[3]}
    reverse = NamedSharding(Mesh(np.array(jax.devices()[::-1]), "x"), P("x"))
    assert_close([batch, next(FLIPPING.iterate(reverse))], [flipped] * 2)


_FIRST_BATCH = """
import pathlib, pickle, sys, jax
path = pathlib.Path(sys.argv[1])
batch = pickle.loads(path.read_bytes()).batch_at(0)
path.write_bytes(pickle.dumps(jax.device_get(batch)))
"""


def test_code_compiled_as_users_get_it_gives_the_same(expected, tmp_path):
    (path := tmp_path / "exchange").write_bytes(pickle.dumps(PIPELINE))
    done = python("-c", _FIRST_BATCH, path, env=AS_USERS | {"JAX_NUM_CPU_DEVICES": "8"})
    assert done.returncode == 0, done.stderr
    assert_close(pickle.loads(path.read_bytes()), expected)


@both_axis_types
def test_the_trainers_mesh_may_be_set(axis_type, expected):
    mesh = mesh_of(axis_type)
    with jax.set_mesh(mesh):
        batch = next(iter(PIPELINE))
        assert batch.image.sharding.mesh == mesh
        assert jax.jit(lambda batch: batch.valid.sum())(batch) == expected.valid.sum()
        features, _ = batch.as_tfod()
        boxes = batch.to_original(batch.boxes)
        other = next(PIPELINE.iterate(over(2)))
    assert features["true_image_shape"].shape == (16, 3)
    assert_close([batch, other, boxes], [expected, expected, expected.to_original(expected.boxes)])


@both_axis_types
@pytest.mark.parametrize("microbatches", [None, 2])
def test_transform_inside_the_trainers_step_needs_no_collective(microbatches, axis_type, expected):
    sharding = NamedSharding(mesh_of(axis_type), P("data"))
    raw = next(PIPELINE.iterate(sharding, transform=False, microbatches=microbatches))
    with jax.set_mesh(sharding.mesh):
        step = jax.jit(PIPELINE.transform).lower(raw).compile()
    assert not COLLECTIVE.search(entry(step))
    assert_close(flat(step(raw), 2 if microbatches else 1), expected)


def entry(compiled):
    """The program's text without the names of source files and functions."""
    return re.sub(r'"[^"\n]*"', "", compiled.as_text())


def test_microbatches_are_the_batch_cut_in_order(expected):
    batch = next(PIPELINE.iterate(over(4), microbatches=2))
    assert batch.image.shape[:2] == (2, 8)
    assert batch.image.addressable_shards[0].data.shape[:2] == (2, 2)
    assert_close(flat(batch, 2), expected)


def test_the_pmap_layout_feeds_pmap(expected):
    batch = next(PIPELINE.iterate(layout="pmap"))
    assert batch.image.shape[:2] == (8, 2)
    with jax.transfer_guard("disallow"):
        counts = jax.pmap(lambda batch: jax.lax.psum(batch.valid.sum(), "i"), "i")(batch)
    assert counts.tolist() == [expected.valid.sum()] * 8
    assert_close(flat(batch, 2), expected)
    raw = next(PIPELINE.iterate(layout="pmap", transform=False))
    assert_close(flat(jax.pmap(PIPELINE.transform)(raw), 2), expected)


def test_pmap_has_the_same_microbatches(expected):
    batch = jax.device_get(next(PIPELINE.iterate(layout="pmap", microbatches=2)))
    assert batch.image.shape[:3] == (8, 2, 1)
    assert_close(flat(jax.tree.map(lambda x: x.swapaxes(0, 1), batch), 3), expected)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (lambda: small_pipeline(batch_size=12).iterate(), "12 .* 8 devices.*=8 or batch_size=16"),
        (lambda: PIPELINE.iterate(microbatches=3), "3 microbatches.*batch_size=24"),
        (lambda: PIPELINE.iterate(layout="flat"), "'global' or 'pmap'"),
        (lambda: PIPELINE.iterate(over(8).mesh), "NamedSharding"),
        (lambda: PIPELINE.iterate(NamedSharding(over(8).mesh, P(None, "data"))), "batch axis"),
        (lambda: PIPELINE.iterate(NamedSharding(over(8).mesh, P()), layout="pmap"), "repeats rows"),
    ],
)
def test_what_cannot_be_laid_out_is_refused_at_once(start, message):
    with pytest.raises(jdi.ConfigError, match=message):
        start()
