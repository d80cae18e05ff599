"""The stages that change colours. Each gives whole levels, as Pillow's do."""

import dataclasses
import enum

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.ops.autoaugment.task import GRAY, Task
from jaxdet_input._src.scene.levels import Counts, Table, histogram, through_table, whole_levels
from jaxdet_input._src.scene.picture import to_gray
from jaxdet_input._src.scene.render import within
from jaxdet_input._src.scene.scene import Scene
from jaxdet_input._src.scene.view import ratio


class Tone(enum.IntEnum):
    """The kinds of `change_tone`."""

    AUTOCONTRAST, BRIGHTNESS, CONTRAST, EQUALIZE, POSTERIZE, SOLARIZE, SOLARIZE_ADD = range(7)


class Hole(enum.IntEnum):
    """The kinds of `cut_out`: a square that stays in its region, or a share of the region."""

    SQUARE, SHARE = range(2)


def change_tone(scene: Scene, task: Task) -> Scene:
    """Maps each chosen region through a lookup table computed from its histogram."""

    def change(i: Array, levels: Array) -> Array:
        region = within(*task.region(i), levels.shape[:2])
        indices = levels.astype(jnp.int32)
        changed = through_table(indices, _table(histogram(indices, region), task))
        return jnp.where(region, changed.astype(jnp.uint8), levels)

    def paint(canvas: Array, extent: Array) -> Array:
        levels = jnp.round(canvas).astype(jnp.uint8)
        return floats(jax.lax.fori_loop(jnp.int32(0), task.count, change, levels))

    return scene.repaint(paint)


def saturate(scene: Scene, task: Task) -> Scene:
    """Multiplies each pixel's distance from its grey."""

    def paint(canvas: Array, extent: Array) -> Array:
        # TensorFlow's grey of bytes. The sum is whole, so every platform rounds it alike.
        luma = 2989 * canvas[..., :1] + 5870 * canvas[..., 1:2] + 1140 * canvas[..., 2:]
        return _blend(jnp.floor(luma * (255.5 / 255e4)), canvas, task.amount)

    return scene.repaint(paint)


def sharpen(scene: Scene, task: Task) -> Scene:
    """Multiplies each pixel's distance from a 3 by 3 blur. Pixels at the edge stay."""

    def paint(canvas: Array, extent: Array) -> Array:
        padded = jnp.pad(canvas, [(1, 1), (1, 1), (0, 0)])
        rows = padded[:-2] + padded[1:-1] + padded[2:]
        blurred = whole_levels((rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] + 4 * canvas) / 13)
        interior = within(jnp.ones_like(extent), extent - 1, canvas.shape[:2])
        return jnp.where(interior, _blend(blurred, canvas, task.amount), canvas)

    return scene.repaint(paint)


def cut_out(scene: Scene, task: Task) -> Scene:
    """Paints a rectangle grey around a random pixel of each chosen region."""
    sizes = task.stops - task.starts
    centres = task.starts + jnp.floor(task.spots * sizes)
    is_square = task.kind == Hole.SQUARE.value
    on_canvas = task.amount * ratio(scene._picture.extent, floats(scene.size))[None]
    half_size = jnp.floor(jnp.where(is_square, on_canvas + 0.5, task.amount * sizes / 2) + 1e-3)
    holes = dataclasses.replace(
        task,
        starts=jnp.maximum(centres - half_size, jnp.where(is_square, task.starts, 0)),
        stops=jnp.minimum(centres + half_size, jnp.where(is_square, task.stops, jnp.inf)),
    )

    def paint(canvas: Array, extent: Array) -> Array:
        def add(i: Array, cut: Array) -> Array:
            return cut | within(*holes.region(i), canvas.shape[:2])

        nothing = jnp.zeros_like(canvas[..., :1], bool)
        return jnp.where(jax.lax.fori_loop(jnp.int32(0), task.count, add, nothing), GRAY, canvas)

    return scene.repaint(paint)


def _table(counts: Counts, task: Task) -> Table:
    levels = jnp.broadcast_to(jnp.arange(256, dtype=jnp.float32)[None], counts.shape)
    darkest = jnp.where(counts > 0, levels, 255).min(1, keepdims=True)
    lightest = jnp.where(counts > 0, levels, 0).max(1, keepdims=True)
    stretched = (levels - darkest) * 255 / jnp.maximum(lightest - darkest, 1)
    mean = to_gray((floats(counts) * levels).sum(1) / floats(counts.sum(1).clip(1)))[0]
    step = jnp.maximum(task.amount, 1)
    tables = {
        Tone.AUTOCONTRAST: jnp.where(lightest > darkest, stretched, levels),
        Tone.BRIGHTNESS: levels * task.amount,
        Tone.CONTRAST: _blend(jnp.round(mean), levels, task.amount),
        Tone.EQUALIZE: _equalized(counts, levels, lightest),
        Tone.POSTERIZE: whole_levels(levels / step) * step,
        Tone.SOLARIZE: jnp.where(levels < task.amount, levels, 255 - levels),
        Tone.SOLARIZE_ADD: jnp.where(levels < 128, levels + task.amount, levels),
    }
    return whole_levels(jax.lax.select_n(task.kind, *(tables[tone] for tone in Tone)))


def _equalized(counts: Counts, levels: Table, lightest: Array) -> Table:
    """Gives each level about as many pixels, if at least 255 are darker than the lightest."""
    step = jnp.where(levels < lightest, counts, 0).sum(1, jnp.int32, keepdims=True) // 255
    darker = counts.cumsum(1, jnp.int32) - counts
    return jnp.where(step > 0, floats((darker + step // 2) // step.clip(1)), levels)


def _blend(base: Array, pixels: Array, factor: Array) -> Array:
    return whole_levels(base + (pixels - base) * factor)
