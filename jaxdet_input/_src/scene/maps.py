"""Holds a map of classes as planes of bytes, so that it is read in the same way as masks.

A pixel has its class plus one, with the low byte in the first plane. Zero is an ignored pixel,
which is what a lookup gives outside the picture.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxdet_input._src.scene.masks import Planes

Classes = Int[Array, "height width"]


def to_planes(stored: Array, count: int | None = None) -> Planes:
    """Splits a map that holds classes plus one into so many bytes, by default all that it has."""
    shifts = range(0, 8 * (count or stored.dtype.itemsize), 8)
    return jnp.stack([(stored >> shift).astype(jnp.uint8) for shift in shifts])


def classes_in(planes: Planes) -> Classes:
    """Returns each pixel's class, or -1."""
    first, *rest = (plane.astype(jnp.int32) << 8 * k for k, plane in enumerate(planes))
    return sum(rest, first) - 1


def relabelled(planes: Planes, change: Callable[[Classes], Classes]) -> Planes:
    """Changes each pixel's class."""
    return to_planes(change(classes_in(planes)) + 1, len(planes))
