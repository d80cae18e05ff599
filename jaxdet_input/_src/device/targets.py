"""Encodes the objects of a finished scene as the fields of a `Batch`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxdet_input._src.core.boxes import (
    BoxFormat,
    BoxUnits,
    floats,
    points_to_format,
    to_format,
    unit_in_pixels,
)
from jaxdet_input._src.core.forms import Keypoints, Masks, as_shape
from jaxdet_input._src.core.raw_batch import Objects
from jaxdet_input._src.scene.masks import crop_planes, render_planes, unpack
from jaxdet_input._src.scene.picture import Picture, Shape
from jaxdet_input._src.scene.scene import Scene

_MERGE_STEPS = 9999  # Boxes are the same if their corners are, on a grid this fine.


@dataclasses.dataclass(frozen=True)
class Targets:
    """The fields are `Pipeline`'s, with what it leaves open filled in."""

    max_boxes: int
    num_classes: int | None
    one_hot: bool
    merge_multiple_boxes: bool
    box_format: BoxFormat
    box_units: BoxUnits
    masks: Masks | None
    keypoints: Keypoints | None

    def __call__(self, scene: Scene, shape: Shape) -> tuple[dict[str, Any], Array]:
        """The fields, and the number of objects that did not fit."""
        true_shape = jnp.asarray(scene.size, jnp.int32)
        in_pixels = unit_in_pixels("true", shape, true_shape)
        same = None
        if self.merge_multiple_boxes:
            padded = scene.boxes * (in_pixels / unit_in_pixels("padded", shape, true_shape))
            same = _same_boxes(padded, scene.valid)
            scene = scene.keep(~jnp.tril(same, -1).any(1))
        slots = jnp.argsort(~scene.valid, stable=True)[: self.max_boxes].astype(jnp.int32)
        objects = _take(scene._objects, slots)

        to_units = in_pixels / unit_in_pixels(self.box_units, shape, true_shape)
        if scene._box_scale is not None:
            to_units *= jnp.tile(scene._box_scale, 2)[None]
        names = ("labels", "valid", "weights", "is_crowd", "difficult", "group_of", "area")
        fields = {name: getattr(objects, name) for name in (*names, "mask_weights", "extras")}
        fields["boxes"] = to_format(objects.boxes * to_units, self.box_format)
        if same is not None:
            votes = floats(same[slots] & objects.valid[:, None]) @ self._one_hot(scene.labels)
            fields["classes"] = jnp.minimum(votes, 1)
        elif objects.scores is not None:
            fields["classes"] = objects.scores
        elif self.one_hot:
            fields["classes"] = self._one_hot(objects.labels)
        if self.masks:
            planes = _planes(self.masks, scene._picture, shape, slots, objects.boxes)
            fields["masks"] = unpack(planes, slots, objects.valid)
        if self.keypoints:
            fields |= self._keypoints(self.keypoints, objects, to_units[None, :, :2])
        return fields, jnp.maximum(scene.valid.sum(dtype=jnp.int32) - self.max_boxes, 0)

    def _one_hot(self, labels: Array) -> Array:
        return jax.nn.one_hot(labels, self.num_classes or 0, dtype=jnp.float32)

    def _keypoints(self, form: Keypoints, objects: Objects, to_units: Array) -> dict[str, Array]:
        visible = objects.keypoint_visibility
        points = jnp.where(visible[..., None], objects.keypoints * to_units, 0)
        return {
            "keypoints": points_to_format(points, self.box_format),
            "keypoint_visibility": visible,
            "keypoint_weights": floats(visible) * np.array([form.weights or (1,)], np.float32),
        }


def _same_boxes(boxes: Float[Array, "n 4"], valid: Bool[Array, " n"]) -> Bool[Array, "n n"]:
    """For each box, the live ones that equal it."""
    steps = jnp.floor(boxes * _MERGE_STEPS)
    return (steps[:, None] == steps[None]).all(-1) & valid[None]


def _take(objects: Objects, slots: Int[Array, " n"]) -> Objects:
    """The objects in these slots, with zeros where there is none."""
    valid = objects.valid[slots]

    def take(field: Array) -> Array:
        live = jnp.expand_dims(valid, range(1, field.ndim))
        return jnp.where(live, field[slots], jnp.zeros((), field.dtype))

    kept = jax.tree.map(take, objects)
    return dataclasses.replace(kept, labels=jnp.where(valid, kept.labels, -1))


def _planes(form: Masks, picture: Picture, shape: Shape, slots: Array, boxes: Array) -> Array:
    """For each slot, the plane that holds its mask, in the form asked for."""
    assert picture.masks is not None
    size, mask_shape = floats(picture.size), as_shape("size", form.size) or shape
    if form.relative_to == "box":
        return crop_planes(picture.masks, picture.view, size, slots, boxes, mask_shape)
    rows, columns = (
        floats((2 * np.arange(cells) + 1) * pixels // (2 * cells))
        for cells, pixels in zip(mask_shape, shape, strict=True)
    )
    planes = render_planes(picture.masks, picture.view, size, rows, columns)
    return jnp.take(planes, slots // 8, 0, mode="clip")
