"""Makes the scene that the ops start with, from one row of a raw batch."""

import dataclasses

import jax.numpy as jnp

from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.fields import fields_in
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.scene import maps
from jaxdet_input._src.scene.image_labels import labels_of
from jaxdet_input._src.scene.needs import Needs, Unread
from jaxdet_input._src.scene.objects import VISIBLE_SHARE
from jaxdet_input._src.scene.picture import Picture
from jaxdet_input._src.scene.scene import HAS_LABELS, Scene
from jaxdet_input._src.scene.view import View


def scene_of(row: RawBatch, mirrored_keypoints: tuple[int, ...] = ()) -> Scene:
    """Returns the scene of one row of a raw batch."""
    canvas = row.image
    if "additional_channels" in row.planes:
        canvas = jnp.concatenate([canvas, row.planes["additional_channels"]], -1)
    if row.white != 255:
        canvas = floats(canvas) * (255 / row.white)
    height, width, channels = canvas.shape
    size = floats(row.original_shape)
    if row.window is None:
        view = View.of(size, floats(row.true_shape), channels)
    else:
        start, extent = floats(row.window)
        view = View.of(extent, floats(row.true_shape), channels)
        # It counts as not moved, since a row has a window only if a crop comes before any reader.
        view = dataclasses.replace(view, offset=view.offset - view.scale * start, stop=size)
    planes = {"masks": row.planes["masks"]} if "masks" in row.planes else {}
    if "segmentation" in row.planes:
        planes["segmentation"] = maps.to_planes(row.planes["segmentation"])
    picture = Picture(canvas, planes, view, row.original_shape, (height, width))
    to_stored = jnp.eye(2, 3, dtype=jnp.float32) * size[:, None]
    objects = row.objects | {VISIBLE_SHARE: jnp.ones(len(row.objects["valid"]), jnp.float32)}
    points = fields_in(row.per_image, "points")
    names = {HAS_LABELS, *(name for field in points for name in (field.name, field.visibility))}
    per_image = {name: values[None] for name, values in row.per_image.items() if name in names}
    labels = labels_of(row)
    return Scene(
        picture, objects, to_stored, None, mirrored_keypoints, row.inputs, labels, per_image
    )


def with_needs(scene: Scene, row: RawBatch, blocks: int) -> Scene:
    """Makes a row's scene follow its needs. The row's `record_index` is the number of its block."""
    needs = Needs.of_whole(row.original_shape, row.record_index, blocks)
    picture = dataclasses.replace(scene._picture, unread=Unread())
    return dataclasses.replace(scene, _picture=picture, _needs=needs)
