"""Encodes the annotations of a finished scene as the fields of a `Batch`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxdet_input._src.core.boxes import floats, points_to_format, to_format, unit_in_pixels
from jaxdet_input._src.core.fields import FIELDS, fields_in
from jaxdet_input._src.core.forms import Masks, as_shape
from jaxdet_input._src.core.raw_batch import Objects
from jaxdet_input._src.core.rotated import nearest_rectangles
from jaxdet_input._src.device.options import OutputOptions
from jaxdet_input._src.scene.maps import classes_in
from jaxdet_input._src.scene.masks import crop_planes, render_planes, render_whole, unpack
from jaxdet_input._src.scene.objects import VISIBLE_SHARE
from jaxdet_input._src.scene.picture import Picture, Shape
from jaxdet_input._src.scene.scene import Scene

_MERGE_STEPS = 9999  # Boxes are the same if their corners are, on a grid this fine.


def encode_objects(
    options: OutputOptions, scene: Scene, shape: Shape, largest: Shape
) -> tuple[dict[str, Any], Array]:
    """Returns the fields, and the number of objects that did not fit.

    `shape` is the output's, and `largest` what it would be without buckets.
    """
    true_shape = jnp.asarray(scene.size, jnp.int32)
    in_pixels = unit_in_pixels("true", shape, true_shape)
    firsts, before = None, scene
    if options.merge_multiple_boxes:
        padded = scene.boxes * (in_pixels / unit_in_pixels("padded", largest, true_shape))
        if (corners := scene._objects.get("rotated_boxes")) is not None:
            padded = jnp.concatenate([padded, corners.reshape(-1, 8)], 1)
        firsts = _first_of_same(padded, scene.valid)
        scene = scene.keep(firsts == jnp.arange(len(firsts), dtype=jnp.int32))
    slots = jnp.argsort(~scene.valid, stable=True)[: options.max_boxes].astype(jnp.int32)
    objects = _take(scene._objects, slots)

    to_units = in_pixels / unit_in_pixels(options.box_units, shape, true_shape)
    if scene._box_scale is not None:
        to_units *= jnp.tile(scene._box_scale, 2)[None]
    fields = _encoded(options, objects, to_units, in_pixels)
    per_image = _encoded(options, scene._per_image, to_units, in_pixels)
    fields |= {name: values[0] for name, values in per_image.items()}
    if (planes := scene._picture.planes.get("segmentation")) is not None:
        view, size = scene._picture.view, floats(scene.size)
        fields["segmentation"] = classes_in(render_whole(planes, view, size, shape))
    valid = objects["valid"]
    if firsts is not None:
        fields["classes"] = _k_hot(options, before, jnp.cumsum(scene.valid)[firsts] - 1, len(slots))
    elif "scores" in objects:
        fields["classes"] = objects["scores"]
    elif options.one_hot or options.use_multiclass_scores:
        fields["classes"] = _one_hot(options, objects["labels"])
    if options.masks:
        form = Masks() if options.masks is True else options.masks
        planes = _planes(form, scene._picture, shape, slots, objects["boxes"])
        fields["masks"] = unpack(planes, slots, valid)
    if options.keypoints:
        given = () if options.keypoints is True else options.keypoints.weights
        weights = np.array([given or (1,)], np.float32)
        fields["keypoint_weights"] = floats(objects["keypoint_visibility"]) * weights
    return fields, jnp.maximum(scene.valid.sum(dtype=jnp.int32) - options.max_boxes, 0)


def _one_hot(options: OutputOptions, labels: Array) -> Array:
    return jax.nn.one_hot(labels, options.num_classes or 0, dtype=jnp.float32)


def _encoded(
    options: OutputOptions, objects: Objects, to_units: Array, in_pixels: Array
) -> dict[str, Any]:
    """Returns the fields that a `Batch` has, with coordinates in its format and units."""
    fields = {name: values for name, values in objects.items() if name != VISIBLE_SHARE}
    for field in fields_in(objects):
        values = objects[field.name]
        if not field.in_batch:
            del fields[field.name]
        elif field.geometry == "box":
            fields[field.name] = to_format(values * to_units, options.box_format)
        elif field.geometry == "corners":
            fields[field.name] = nearest_rectangles(values * in_pixels[None, :, :2])
        elif field.geometry == "points":
            visible = objects[field.visibility][..., None]
            shown = jnp.where(visible, values * to_units[None, :, :2], 0)
            fields[field.name] = points_to_format(shown, options.box_format)
    return fields


def _first_of_same(boxes: Float[Array, "n values"], valid: Bool[Array, " n"]) -> Int[Array, " n"]:
    """Returns for each valid box the slot of the first that equals it. Sorting finds them."""
    places = jnp.arange(len(boxes), dtype=jnp.int32)
    columns = floats(valid), *jnp.floor(boxes * _MERGE_STEPS).T
    *keys, slots = jax.lax.sort((*columns, places), num_keys=len(columns))
    starts = jnp.stack([key != jnp.roll(key, 1) for key in keys]).any(0)
    return places.at[slots].set(slots[jax.lax.cummax(jnp.where(starts, places, 0))])


def _k_hot(options: OutputOptions, scene: Scene, rows: Int[Array, " n"], count: int) -> Array:
    """Marks each object's class in its row of the result, if it has so many rows."""
    rows = jnp.where(scene.valid & (scene.labels >= 0), rows, count)
    classes = jnp.zeros((count, options.num_classes or 0), jnp.float32)
    return classes.at[rows, scene.labels].set(1, mode="drop")


def _take(objects: Objects, slots: Int[Array, " n"]) -> Objects:
    """Returns the objects in these slots, with each field's empty value where there is none."""
    valid, empty = objects["valid"][slots], {field.name: field.empty for field in FIELDS}

    def take(name: str, values: Array) -> Array:
        live = jnp.expand_dims(valid, range(1, values.ndim))
        return jnp.where(live, values[slots], jnp.asarray(empty.get(name, 0), values.dtype))

    return {name: take(name, values) for name, values in objects.items()}


def _planes(form: Masks, picture: Picture, shape: Shape, slots: Array, boxes: Array) -> Array:
    """Returns for each slot the plane that holds its mask, in the form asked for."""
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
