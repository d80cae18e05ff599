"""Random numbers, in float32 whatever JAX's default is."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray


def uniform(key: PRNGKeyArray, *shape: int, low: float = 0.0, high: float = 1.0) -> Array:
    """Draw all that an op needs in one call: each call is a loop that CPUs are slow to compile."""
    return jax.random.uniform(key, shape, jnp.float32, low, high)


def chance(key: PRNGKeyArray, probability: float) -> Array:
    """True with this probability."""
    return uniform(key) < probability


def between(draw: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """Spreads a draw from 0 to 1 over a range."""
    return low + draw * (high - low)  # type: ignore[operator]


def whole_between(draw: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """A whole number from `low` and below `high`, or `low` if they are equal."""
    return low + jnp.floor(draw * (high - low))  # type: ignore[operator]
