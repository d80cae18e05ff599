"""Steers XLA's CPU compiler round its slow paths. No value depends on any of this."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

T = TypeVar("T")


def map_in_turn(function: Callable[[Any], T], rows: Any) -> T:
    """`jax.lax.map`, with bfloat16 results stacked as integers.

    To write one row of bfloat16, XLA would convert all the rows to float32 and back.
    """
    types: list[Any] = []

    def as_bits(row: Any) -> T:
        result = function(row)
        types[:] = [jax.tree.map(lambda x: x.dtype, result)]
        return jax.tree.map(lambda x: x.view(jnp.uint16) if x.dtype == jnp.bfloat16 else x, result)

    stacked = jax.lax.map(as_bits, rows)
    return jax.tree.map(lambda x, kind: x.view(kind), stacked, types[0])


def stored(pixels: Array) -> Array:
    """The same pixels, which a CPU computes once, in a loop of their own.

    XLA would fuse their arithmetic into a gather or a reshape that follows, and then neither
    vectorise it nor share it between taps. It fuses across `optimization_barrier`, but not across
    a loop, even one that never runs.
    """

    def never(_: Array) -> Array:
        return jax.lax.optimization_barrier(jnp.asarray(False))

    loop = functools.partial(jax.lax.while_loop, never, lambda x: x + x)
    return jax.lax.platform_dependent(pixels, cpu=loop, default=lambda x: x)
