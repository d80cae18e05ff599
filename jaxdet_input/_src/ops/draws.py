"""Random numbers, in float32 whatever JAX's default is."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray


def uniform(key: PRNGKeyArray, *shape: int, low: float = 0.0, high: float = 1.0) -> Array:
    """Draws uniform numbers. Call it once per op: each call is a loop, slow to compile on CPUs."""
    return jax.random.uniform(key, shape, jnp.float32, low, high)


def chance(key: PRNGKeyArray, probability: float) -> Array:
    return uniform(key) < probability


def between(draw: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """Maps a draw from 0 to 1 onto the range from `low` to `high`."""
    return low + draw * (high - low)  # type: ignore[operator]


def whole_between(draw: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """Maps a draw onto a whole number in `[low, high)`, or onto `low` if they are equal."""
    return low + jnp.floor(draw * (high - low))  # type: ignore[operator]
