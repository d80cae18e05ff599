"""Pixels as whole levels from 0 to 255: histograms and look-up tables, to suit the platform."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Levels = Int[Array, "height width channels"]
Region = Bool[Array, "height width 1"]
Counts = Int[Array, "channels 256"]
Table = Float[Array, "channels 256"]


def whole_levels(pixels: Array) -> Array:
    """Cuts off the fraction, as a cast to bytes does. The margin lifts 99.99999 to 100."""
    return jnp.floor(pixels + 1e-3).clip(0, 255)


def histogram(levels: Levels, region: Region) -> Counts:
    """Counts how often each level occurs in the region."""
    return jax.lax.platform_dependent(levels, region, tpu=count_by_matrix, default=count_by_scatter)


def through_table(levels: Levels, table: Table) -> Float[Array, "height width channels"]:
    """Replaces each level by its entry, which must be a whole level too."""
    return jax.lax.platform_dependent(levels, table, tpu=read_by_matrix, default=read_by_gather)


def count_by_scatter(levels: Levels, region: Region) -> Counts:
    channels = levels.shape[-1]
    bins = jnp.where(region, _bins(levels), channels * 256).ravel()
    return jnp.zeros(channels * 256, jnp.int32).at[bins].add(1, mode="drop").reshape(channels, 256)


def count_by_matrix(levels: Levels, region: Region) -> Counts:
    """Counts on a TPU, which scatters slowly."""
    high, low = _digits(jnp.where(region, levels, -1))
    counts = jnp.einsum("yxch,yxcl->chl", high, low, preferred_element_type=jnp.float32)
    return counts.reshape(-1, 256).astype(jnp.int32)


def read_by_gather(levels: Levels, table: Table) -> Array:
    return jnp.take(table.ravel(), _bins(levels), mode="clip")


def read_by_matrix(levels: Levels, table: Table) -> Array:
    """Reads on a TPU, which gathers single values slowly. A bfloat16 holds any byte exactly."""
    high, low = _digits(levels)
    rows = jnp.einsum("yxch,chl->yxcl", high, table.reshape(-1, 16, 16).astype(jnp.bfloat16))
    return (rows * low).sum(-1).astype(jnp.float32)


def _bins(levels: Levels) -> Levels:
    return levels + 256 * jnp.arange(levels.shape[-1], dtype=jnp.int32)[None, None]


def _digits(levels: Levels) -> tuple[Array, Array]:
    """Returns the two hexadecimal digits, one-hot: 32 values a pixel in place of 256."""
    high, low = (jax.nn.one_hot(d, 16, dtype=jnp.bfloat16) for d in (levels >> 4, levels & 15))
    return high, low
