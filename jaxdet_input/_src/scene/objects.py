"""Changes to the objects of one example, whose coordinates are fractions of the picture."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxdet_input._src.core.boxes import area
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.fields import fields_in
from jaxdet_input._src.core.raw_batch import Objects

Points = Float[Array, "slots points 2"]
# The share of each box that clipping has left. Only scenes have it, and it is dead code unless an
# op reads it.
VISIBLE_SHARE = "visible_share"


def moved(objects: Objects, move: Callable[[Points], Points]) -> Objects:
    """Moves the points, and fits each box around its moved corners."""
    changed = {field.name: move(objects[field.name]) for field in fields_in(objects, "points")}
    for field in fields_in(objects, "box"):
        y0, x0, y1, x1 = objects[field.name].T
        corners = move(jnp.stack([y0, x0, y0, x1, y1, x0, y1, x1], -1).reshape(-1, 4, 2))
        changed[field.name] = jnp.concatenate([corners.min(1), corners.max(1)], -1)
    return objects | changed


def clipped(objects: Objects, when: ArrayLike = True) -> Objects:
    """Cuts the boxes to the picture, and hides the points outside it."""
    whole, cut = area(objects["boxes"]), area(objects["boxes"].clip(0, 1))
    left = jnp.where(jnp.logical_and(when, cut < whole), cut / jnp.maximum(whole, 1e-30), 1)
    objects = objects | {VISIBLE_SHARE: objects[VISIBLE_SHARE] * left}
    for name, *_ in fields_in(objects, "box"):
        objects = objects | {name: jnp.where(when, objects[name].clip(0, 1), objects[name])}
    always = jnp.logical_not(when)
    return visible_where(objects, lambda p: (jnp.abs(p - 0.5) <= 0.5 + 1e-6).all(-1) | always)


def visible_where(objects: Objects, shows: Callable[[Points], Array]) -> Objects:
    """Hides the points for which `shows` is false."""
    fields = fields_in(objects, "points")
    return objects | {f.visibility: objects[f.visibility] & shows(objects[f.name]) for f in fields}


def permuted(objects: Objects, permutation: Sequence[int], when: ArrayLike) -> Objects:
    """Gives keypoint `k` all the fields of keypoint `permutation[k]`."""
    count = objects["keypoints"].shape[1]
    if sorted(permutation) != list(range(count)):
        raise ConfigError(
            f"The keypoint permutation must hold each number from 0 to {count - 1} once, but is "
            f"{tuple(permutation)}."
        )
    order, names = np.array(permutation), [f.name for f in fields_in(objects) if "P" in f.shape]
    return objects | {k: jnp.where(when, objects[k][:, order], objects[k]) for k in names}


def joined(*groups: Objects) -> Objects:
    """Joins groups. Each starts at a multiple of 8 slots, as a plane of masks does."""

    def join(*fields: Array) -> Array:
        room = [[(0, -len(field) % 8)] + [(0, 0)] * (field.ndim - 1) for field in fields]
        return jnp.concatenate(list(map(jnp.pad, fields, room)))

    return jax.tree.map(join, *groups)
