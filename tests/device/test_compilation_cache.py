"""JAX's persistent compilation cache serves a pipeline's program."""

import collections

import jax
import pytest
from helpers import assert_same, over, small_pipeline, take
from jax.experimental.compilation_cache import compilation_cache

from jaxdet_input import ops


@pytest.fixture
def events(tmp_path):
    """Counts what happens to an empty cache that keeps every program."""
    counts = collections.Counter()

    def count(event, **_):
        counts[event.removeprefix("/jax/compilation_cache/")] += 1

    settings = {
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    before = {name: getattr(jax.config, name) for name in settings}

    def use(values):
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    use(settings)
    jax.monitoring.register_event_listener(count)
    yield counts
    jax.monitoring.unregister_event_listener(count)
    use(before)


def test_an_equal_pipeline_loads_its_program_from_the_cache(events, tmp_path):
    def first_batch(seed):
        pipeline = small_pipeline(augment=[ops.RandomHorizontalFlip()], seed=seed)
        with pipeline.iterate(over(1)) as batches:
            return take(batches, 1)

    compiled = first_batch(0)
    assert events["cache_hits"] == 0
    assert any(tmp_path.glob("jit_transform-*"))
    events.clear()
    assert_same(first_batch(0), compiled)
    first_batch(1)  # The seed is no part of the program.
    assert events["cache_hits"] == 2
    assert events["cache_misses"] == 0
