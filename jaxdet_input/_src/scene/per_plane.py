"""Spares a CPU the planes of masks that are empty. Most are, since few images fill their slots."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

T = TypeVar("T")


def per_plane(
    function: Callable[..., T], planes: Array, *args: Array, at_once: Callable[..., T] | None = None
) -> T:
    """`function(planes, *args)`, which treats each plane alone and gives zeros for an empty one.

    One example by itself takes the planes that are in use, in turn. Under `vmap`, as on any
    accelerator, none can be skipped, and `at_once` may stand in for `function`.
    """
    in_turn = jax.custom_batching.custom_vmap(functools.partial(_in_turn, function))

    @in_turn.def_vmap
    def together(rows: int, batched: list[bool], *arrays: Array) -> tuple[T, Any]:
        results = jax.vmap(at_once or function, [0 if each else None for each in batched])(*arrays)
        return results, jax.tree.map(lambda _: True, results)

    results: T = in_turn(planes, *args)
    return results


def _in_turn(function: Callable[..., T], planes: Array, *args: Array) -> T:
    traced_once = jax.jit(function)

    def blank(one: Array) -> Array:  # Like the planes, which may vary over the axes of a mesh.
        return jnp.zeros_like(planes, one.dtype, (len(planes) * len(one), *one.shape[1:]))

    def step(state: tuple[Array, T]) -> tuple[Array, T]:
        left, results = state
        index = left.argmax()

        def put(whole: Array, one: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(whole, one, index * len(one), 0)

        result = traced_once(jax.lax.dynamic_slice_in_dim(planes, index, 1), *args)
        return left & (jnp.arange(len(left)) != index), jax.tree.map(put, results, result)

    blanks = jax.tree.map(blank, traced_once.eval_shape(planes[:1], *args))
    in_use = planes.max((1, 2)) > 0
    return jax.lax.while_loop(lambda state: state[0].any(), step, (in_use, blanks))[1]
