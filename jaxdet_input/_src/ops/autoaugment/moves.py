"""The stages that move pixels, with their masks and keypoints."""

import dataclasses
import enum

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.fields import fields_in
from jaxdet_input._src.core.raw_batch import Objects
from jaxdet_input._src.ops.autoaugment.task import GRAY, Task
from jaxdet_input._src.scene import warp
from jaxdet_input._src.scene.picture import per_channel
from jaxdet_input._src.scene.scene import Scene
from jaxdet_input._src.scene.view import Pair, ratio

_FILL = (GRAY, GRAY, GRAY)


class Move(enum.IntEnum):
    ROTATE, SHEAR_Y, SHEAR_X, TRANSLATE_Y, TRANSLATE_X = range(5)


def move_picture(scene: Scene, task: Task) -> Scene:
    """Rotates, shears or shifts the whole picture."""
    return scene.warp(_matrix(task, floats(scene.size)), fill=_FILL, method="NEAREST_NEIGHBOR")


def move_in_boxes(scene: Scene, task: Task) -> Scene:
    """Shears or shifts what is in each chosen box, one after the other. The boxes stay."""
    picture, size = scene._picture, floats(scene.size)
    to_canvas, from_canvas = ratio(picture.extent, size), ratio(size, picture.extent)
    matrix = warp.rescaled(_matrix(task, size), from_canvas, to_canvas)
    back = warp.inverted(matrix)

    # Each pixel is traced back through the boxes, last one first, and then read just once.
    def trace(i: Array, sources: tuple[Array, Array]) -> tuple[Array, Array]:
        start, stop = task.region(task.count - 1 - i)
        y, x = sources[0] - start[0], sources[1] - start[1]
        centres = warp.mapped(back, y + 0.5, x + 0.5)
        from_y, from_x = (floats(warp.nearest(centre - 0.5)) for centre in centres)
        in_box, shown = _inside(y, x, stop - start), _inside(from_y, from_x, stop - start)
        return (
            jnp.where(in_box, jnp.where(shown, from_y + start[0], -1), sources[0]),
            jnp.where(in_box, from_x + start[1], sources[1]),
        )

    rows, columns = jnp.broadcast_arrays(*warp.grid(picture.bound))
    rows, columns = jax.lax.fori_loop(jnp.int32(0), task.count, trace, (rows, columns))
    fill = per_channel(_FILL, picture.canvas.shape[-1], picture.colors)
    picture = warp.looked_up(picture, rows.astype(jnp.int32), columns.astype(jnp.int32), fill)
    return _move_keypoints(dataclasses.replace(scene, _picture=picture), task, matrix)


def _move_keypoints(scene: Scene, task: Task, matrix: warp.Affine) -> Scene:
    """Moves the keypoints in each chosen box with its pixels, whichever object they belong to."""
    extent = scene._picture.extent[None, None]

    def follow(i: Array, keypoints: tuple[Array, Array]) -> tuple[Array, Array]:
        (points, visible), (start, stop) = keypoints, task.region(i)
        # One on the picture's far edge counts as in its last pixel.
        before = jnp.minimum(points, 1 - 1e-6) * extent - start[None, None]
        in_box = _inside(before[..., 0], before[..., 1], stop - start) & (points <= 1).all(-1)
        after = warp.mapped_points(matrix, before)
        visible &= ~in_box | _inside(after[..., 0], after[..., 1], stop - start)
        return jnp.where(in_box[..., None], (after + start[None, None]) / extent, points), visible

    def moved(fields: Objects) -> Objects:
        for field in fields_in(fields, "points"):
            before = fields[field.name], fields[field.visibility]
            points, visible = jax.lax.fori_loop(jnp.int32(0), task.count, follow, before)
            fields = fields | {field.name: points, field.visibility: visible}
        return fields

    return scene._with_points(moved)


def _matrix(task: Task, size: Pair) -> warp.Affine:
    """Builds the map. Rotation is about the centre; a shear fixes the first row or column."""
    amounts = [jnp.where(task.kind == move.value, task.amount, 0) for move in Move]
    angle, shear_y, shear_x, up, left = amounts
    cos, sin, (y, x) = jnp.cos(angle), jnp.sin(angle), size / 2
    return jnp.array(
        [
            [cos, -sin - shear_y, y - cos * y + sin * x + shear_y / 2 - up],
            [sin - shear_x, cos, x - cos * x - sin * y + shear_x / 2 - left],
        ]
    )


def _inside(y: Array, x: Array, size: Pair) -> Array:
    return (y >= 0) & (y < size[0]) & (x >= 0) & (x < size[1])
