"""Runs a small part of the ops' arithmetic on the host's CPU, ahead of the devices."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, cast

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxdet_input._src.core.internals import without_dead_code


class OnHost:
    """A JAX function of one row, cut down to what its result needs, and mapped over many rows.

    It is the code that the devices run, so no op states its draws or its sizes a second time.

    Args:
        function: Maps a pytree to an array.
        row: That pytree, or its shapes.
        at_once: How many rows one call of the compiled function takes.

    Attributes:
        reads: The same pytree, with whether the result depends on each leaf.
    """

    def __init__(self, function: Callable[[Any], jax.Array], row: Any, at_once: int = 1024) -> None:
        self._at_once = at_once
        self._sharding = NamedSharding(Mesh(np.array([_host_device()]), "host"), PartitionSpec())
        # As a batch of one, since a row by itself would trace each branch of an op twice.
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape), x.dtype), row)
        with self._own_settings():
            self._jaxpr, self._is_read = without_dead_code(jax.make_jaxpr(jax.vmap(function))(one))
        self.reads = jax.tree.unflatten(jax.tree.structure(row), self._is_read)

    def compile(self) -> Any:
        """Compiles once, with the JAX settings of the calling thread. Any thread may then call."""
        return self._compiled

    def __call__(self, rows: Any, count: int) -> np.ndarray:
        """Returns the result for each of `count` rows. Leaves that are not read may be anything."""
        pairs = zip(jax.tree.leaves(rows), self._is_read, strict=True)
        columns, results = [leaf for leaf, is_read in pairs if is_read], []
        with self._own_settings():
            for start in range(0, count, self._at_once):
                chunk = np.arange(start, start + self._at_once).clip(max=count - 1)[:, None]
                arguments = jax.device_put([column[chunk] for column in columns], self._sharding)
                results += jax.device_get(self._compiled(*arguments))
        return np.concatenate(results)[:count, 0]

    @functools.cached_property
    def _compiled(self) -> Any:
        specs = [
            jax.ShapeDtypeStruct((self._at_once, *each.shape), each.dtype, sharding=self._sharding)
            for each in self._jaxpr.in_avals
        ]
        mapped = jax.vmap(jaxpr_as_fun(self._jaxpr), axis_size=self._at_once)
        with self._own_settings():
            return jax.jit(mapped, out_shardings=self._sharding).lower(*specs).compile()

    @contextlib.contextmanager
    def _own_settings(self) -> Iterator[None]:
        """Steps out of the caller's trace, mesh and `disable_jit`."""
        mesh = cast(Mesh, self._sharding.mesh)
        with jax.core.eval_context(), jax.disable_jit(False), jax.set_mesh(mesh):
            yield


def _host_device() -> Any:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS names the accelerator alone.
        return jax.local_devices()[0]
