"""Keeps XLA's CPU compiler from fusing what is dear to compute into what reads it."""

import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")


def stored(arrays: T) -> T:
    """The same arrays. A CPU writes them to memory, where it would redo them for each reader."""
    result: T = jax.jit(_stored)(arrays)
    return result


@jax.custom_jvp
def _stored(arrays: Any) -> Any:
    return jax.lax.platform_dependent(arrays, cpu=_through_idle_loop, default=lambda same: same)


def _through_idle_loop(arrays: Any) -> Any:
    """XLA fuses across a barrier, but keeps a loop whose condition is hidden behind one."""
    never = jax.lax.optimization_barrier(jnp.bool_(False))
    cleared = functools.partial(jax.tree.map, jnp.zeros_like)
    return jax.lax.while_loop(lambda state: state[0], cleared, (never, arrays))[1]


_stored.defjvp(lambda arrays, tangents: (_stored(*arrays), *tangents))
