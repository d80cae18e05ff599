"""Changes to the objects of one example, whose coordinates are fractions of the picture."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.raw_batch import Objects

Points = Float[Array, "slots points 2"]


def moved(objects: Objects, move: Callable[[Points], Points]) -> Objects:
    """Moves the keypoints, and fits each box around its moved corners."""
    y0, x0, y1, x1 = objects.boxes.T
    corners = move(jnp.stack([y0, x0, y0, x1, y1, x0, y1, x1], -1).reshape(-1, 4, 2))
    return dataclasses.replace(
        objects,
        boxes=jnp.concatenate([corners.min(1), corners.max(1)], -1),
        keypoints=None if objects.keypoints is None else move(objects.keypoints),
    )


def clipped(objects: Objects, when: ArrayLike = True) -> Objects:
    """Cuts the boxes to the picture, and hides the keypoints outside it."""
    visibility = objects.keypoint_visibility
    if visibility is not None:
        inside = (jnp.abs(objects.keypoints - 0.5) <= 0.5 + 1e-6).all(-1)
        visibility &= inside | jnp.logical_not(when)
    boxes = jnp.where(when, objects.boxes.clip(0, 1), objects.boxes)
    return dataclasses.replace(objects, boxes=boxes, keypoint_visibility=visibility)


def permuted(objects: Objects, permutation: Sequence[int], when: ArrayLike) -> Objects:
    """Gives keypoint `k` the place and visibility of keypoint `permutation[k]`."""
    count = objects.keypoints.shape[1]
    if sorted(permutation) != list(range(count)):
        raise ConfigError(
            f"The keypoint permutation must hold each number from 0 to {count - 1} once, but is "
            f"{tuple(permutation)}."
        )
    points, visibility = (
        jnp.where(when, field[:, np.array(permutation)], field)
        for field in (objects.keypoints, objects.keypoint_visibility)
    )
    return dataclasses.replace(objects, keypoints=points, keypoint_visibility=visibility)


def joined(*groups: Objects) -> Objects:
    """One group after the other, each from a multiple of 8 slots, where a plane of masks starts."""

    def join(*fields: Array) -> Array:
        room = [[(0, -len(field) % 8)] + [(0, 0)] * (field.ndim - 1) for field in fields]
        return jnp.concatenate(list(map(jnp.pad, fields, room)))

    return jax.tree.map(join, *groups)
