"""Draws a row's matched anchors or heatmaps over its image."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from jaxdet_input._src.core.batch import Batch
from jaxdet_input._src.targets.heatmaps import CenterHeatmaps
from jaxdet_input._src.targets.matching import IGNORED, MatchAnchors
from jaxdet_input._src.tools.preview.drawing import captioned, displayable, draw

_HEAT = np.array([255, 60, 0])


def drawable(function: Any) -> MatchAnchors | CenterHeatmaps | None:
    """Returns a pipeline's `targets` if they can be drawn. A user's own function cannot."""
    return function if isinstance(function, MatchAnchors | CenterHeatmaps) else None


def target_tiles(
    function: Any, batch: Batch, row: int, image: np.ndarray, side: int
) -> Iterator[Image.Image]:
    """Yields the tile of a row's targets, if it has any. `image` is in grey levels."""
    if isinstance(function, MatchAnchors):
        labels = np.asarray(batch.targets.labels[row])
        anchors = function._pixels(image.shape[:2])[found := labels >= 0] / (image.shape[:2] * 2)
        title = f"{found.sum():,} matched anchors, {(labels == IGNORED).sum():,} ignored"
        yield captioned(draw(image, anchors, labels[found], side=side, show_labels=False), title)
    elif isinstance(function, CenterHeatmaps):
        maps = batch.targets.heatmaps, batch.targets.keypoint_heatmaps
        heat = np.max([np.asarray(each[row]).max(-1) for each in maps if each is not None], 0)
        heat = heat.clip(0, 1)[np.ix_(*(np.arange(n) // function.stride for n in image.shape[:2]))]
        tinted = displayable(image) / 2 * (1 - heat[..., None]) + _HEAT * heat[..., None]
        yield captioned(draw(tinted, side=side), "its heatmaps")
