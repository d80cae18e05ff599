"""Changes to the objects of one example, whose coordinates are fractions of the picture."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxdet_input._src.core.boxes import area, bounds_of, overlap
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.fields import fields_in
from jaxdet_input._src.core.raw_batch import Objects
from jaxdet_input._src.core.rotated import area_within

Points = Float[Array, "slots points 2"]
# The share of each box that clipping has left. Only scenes have it, and it is dead code unless an
# op reads it.
VISIBLE_SHARE = "visible_share"
_TRACE = 1e-4  # So small a share of a rotated box is what rounding leaves of one that is outside.


def moved(objects: Objects, move: Callable[[Points], Points]) -> Objects:
    """Moves the points and the rotated boxes, and fits each box around its moved corners."""
    following = fields_in(objects, "points") + fields_in(objects, "corners")
    changed = {field.name: move(objects[field.name]) for field in following}
    for field in fields_in(objects, "box"):
        y0, x0, y1, x1 = objects[field.name].T
        corners = move(jnp.stack([y0, x0, y0, x1, y1, x0, y1, x1], -1).reshape(-1, 4, 2))
        changed[field.name] = bounds_of(corners)
    return objects | changed


def tightened(objects: Objects) -> Objects:
    """Cuts each box to the bounds of its rotated box, so that it does not grow when it turns."""
    if (corners := objects.get("rotated_boxes")) is None:
        return objects
    return objects | {"boxes": _shared(objects["boxes"], bounds_of(corners))}


def stretched(objects: Objects, boxes: Float[Array, "slots 4"]) -> Objects:
    """Replaces the boxes, and stretches each rotated box as its upright one is stretched."""
    if (corners := objects.get("rotated_boxes")) is None:
        return objects | {"boxes": boxes}
    old, new = objects["boxes"][:, None], boxes[:, None]
    scale = (new[..., 2:] - new[..., :2]) / jnp.maximum(old[..., 2:] - old[..., :2], 1e-9)
    corners = new[..., :2] + (corners - old[..., :2]) * scale
    return objects | {"boxes": boxes, "rotated_boxes": corners}


def areas(objects: Objects, window: Float[Array, "4"] | None = None) -> Float[Array, " slots"]:
    """Returns the area that each object has left, or the part of that in a window.

    A rotated box is never cut, so what is left of it is the part within its upright box.
    """
    boxes = objects["boxes"]
    if (corners := objects.get("rotated_boxes")) is None:
        return area(boxes) if window is None else overlap(window[None], boxes)[0]
    whole = area_within(corners, boxes)
    if window is None:
        return whole
    part = area_within(corners, _shared(boxes, window[None]))
    return jnp.where(part > _TRACE * whole, part, 0)


def clipped(objects: Objects, when: ArrayLike = True) -> Objects:
    """Cuts the boxes to the picture, and hides the points outside it."""
    whole, cut = areas(objects), areas(objects | {"boxes": objects["boxes"].clip(0, 1)})
    left = jnp.where(jnp.logical_and(when, cut < whole), cut / jnp.maximum(whole, 1e-30), 1)
    objects = objects | {VISIBLE_SHARE: objects[VISIBLE_SHARE] * left}
    for name, *_ in fields_in(objects, "box"):
        objects = objects | {name: jnp.where(when, objects[name].clip(0, 1), objects[name])}
    return hidden_outside(objects, when)


def hidden_outside(objects: Objects, when: ArrayLike) -> Objects:
    """Hides the points outside the picture."""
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


def mirrored_bodies(objects: Objects, when: ArrayLike) -> Objects:
    """Gives each DensePose point the part and the place of its mirror image on the body."""
    if (parts := objects.get("dense_pose_parts")) is None:
        return objects
    if "mirrored_vu" not in objects:
        raise ConfigError(
            "A mirror moves DensePose points to other places on the body, which only DensePose's "
            "own table tells. Pass dense_pose=DensePose(symmetry='UV_symmetry_transforms.mat') "
            "with that file's path, or leave out the flip."
        )
    mirrored = {
        # The torso's back and front are their own mirror images, and the other parts are pairs.
        "dense_pose_parts": jnp.where(parts < 2, parts, parts ^ 1),
        "dense_pose_vu": objects["mirrored_vu"],
        "mirrored_vu": objects["dense_pose_vu"],
    }
    return objects | {name: jnp.where(when, mirrored[name], objects[name]) for name in mirrored}


def joined(*groups: Objects) -> Objects:
    """Joins groups. Each starts at a multiple of 8 slots, as a plane of masks does."""

    def join(*fields: Array) -> Array:
        room = [[(0, -len(field) % 8)] + [(0, 0)] * (field.ndim - 1) for field in fields]
        return jnp.concatenate(list(map(jnp.pad, fields, room)))

    return jax.tree.map(join, *groups)


def _shared(boxes: Array, others: Array) -> Array:
    starts, stops = jnp.maximum(boxes, others)[:, :2], jnp.minimum(boxes, others)[:, 2:]
    return jnp.concatenate([starts, stops], -1)
