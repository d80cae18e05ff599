"""Decides whether rows hold only the window that a crop needs, and finds each row's window."""

import dataclasses
import math
from typing import NamedTuple

import jax
import numpy as np

from jaxdet_input._src.core.limits import MAX_CROP_CANVAS
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.host.options import ALWAYS_KEPT_SIDE, ShapeOptions
from jaxdet_input._src.host.partners import Partners
from jaxdet_input._src.host.rows import RowFormat, row_shapes
from jaxdet_input._src.host.sample import CANVAS_MULTIPLE, DataSample
from jaxdet_input._src.host.sampled_rows import sampled_rows
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.io.lazy import Window
from jaxdet_input._src.ops.base import ColorOp, cuts_pixels, zoom_of
from jaxdet_input._src.ops.windows import CropWindows
from jaxdet_input._src.sampling.hashing import example_keys

_DRAWS = 1024
_HEADROOM = 1.02  # For the draws that are rarer than those.
# How far the need may exceed `useful_side` without windows. An op's `zoom` is for a square image.
_SLACK, _SLACK_OF_ZOOM = 1.05, 1.5
_BLURRED = 0.9  # A crop with a smaller share of the resolution that it needs is reported.


class Draw(NamedTuple):
    """What decides the ops' draws for a row: its block, and the key and flags of its example."""

    block: int
    key: np.ndarray
    flags: list[np.ndarray | None]


class RowWindow(NamedTuple):
    """The window that a row needs, and the pixels of canvas that it is worth."""

    window: Window
    worth: Size

    def loss(self, covered: np.ndarray) -> str:
        """Says how much detail is lost if it covers so much of the canvas, if it is much."""
        if (share := (covered / self.worth).min()) >= _BLURRED:
            return ""
        (height, width), size = self.worth, self.window.size
        return (
            f"it keeps {share:.0%} of it. The ops read {size[1]} x {size[0]} stored pixels, which "
            f"need canvas=({height}, {width}), but got {covered[1]} x {covered[0]}. Set such a "
            "canvas, put the crop before the ops that read the whole picture, or use jdi.tile."
        )


def choose_windows(
    rows: RowFormat,
    options: ShapeOptions,
    sample: DataSample,
    partners: Partners,
    mirrored: tuple[int, ...],
) -> tuple[RowFormat, CropWindows | None]:
    """Gives rows windows, and the canvas that these need, if a crop would else lose detail."""
    augmentation, sizes = options.augmentation, np.array(sample.sizes)
    are_larger = (sizes > rows.canvas).any()
    may_be_larger = are_larger or not sample.is_complete or bool(rows.options.host_ops)
    is_certain = may_be_larger and any(map(cuts_pixels, augmentation.chains))
    slack = _SLACK_OF_ZOOM if max(map(zoom_of, augmentation.chains)) > 1 else _SLACK
    enough = slack * rows.options.useful_side
    may_crop = not all(isinstance(op, ColorOp) for op in augmentation.every_op)
    if not is_certain and not (may_crop and are_larger and sizes.max() > enough):
        return rows, None
    blank = rows.blank(len(partners.blocks))
    row = row_shapes(partners.attach_inputs(blank, np.zeros(1, np.int64)))
    needs_whole = rows.options.retain_original_image
    windows = CropWindows(augmentation, options.resize, row, mirrored, needs_whole)
    if not windows.are_known:
        return rows, None
    # The keys are not the seed's, and every phase counts alike, so that neither changes the canvas.
    count = np.arange(_DRAWS)
    drawn = sampled_rows(sample, rows, count % len(sizes), windows.need_objects)
    flags = partners.flags(partners.phases[count // len(sizes) % len(partners.phases)])
    _, extent, density = windows(drawn, example_keys(0, count), flags)
    stored = drawn.original_shape[:, None]
    if not is_certain and (stored * density).max() <= enough:
        return rows, None
    canvas = rows.canvas
    if are_larger and not rows.options.canvas and not options.resize._is_open:
        kept = np.maximum(extent * density, extent.clip(max=ALWAYS_KEPT_SIDE / _HEADROOM))
        canvas = _canvas(np.minimum(kept * _HEADROOM, stored).max((0, 1)), math.prod(canvas))
    return dataclasses.replace(rows, canvas=canvas, min_side=None, has_windows=True), windows


def window_of(windows: CropWindows, raw: RawBatch, row: int, draw: Draw) -> RowWindow:
    """Returns the window of a row whose annotations have been written."""
    own = jax.tree.map(lambda values: values[row : row + 1], raw)
    start, extent, density = (each[0, draw.block] for each in windows(own, draw.key, draw.flags))
    height, width = np.ceil(extent * density).clip(1).astype(int).tolist()
    return RowWindow(Window(*start.tolist(), *extent.tolist()), (height, width))


def _canvas(needed: np.ndarray, usual_pixels: int) -> Size:
    """Rounds a size up, after shrinking it to the limit."""
    scale = min(math.sqrt(max(MAX_CROP_CANVAS, usual_pixels) / needed.prod()), 1)
    height, width = (math.ceil(int(n * scale) / CANVAS_MULTIPLE) * CANVAS_MULTIPLE for n in needed)
    return max(height, CANVAS_MULTIPLE), max(width, CANVAS_MULTIPLE)
