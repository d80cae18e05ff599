"""Loops over the rows of a batch, as suits a CPU."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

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
