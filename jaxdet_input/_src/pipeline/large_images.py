"""What `describe` says about large and deep images."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxdet_input._src.host.half import HostHalf
from jaxdet_input._src.sources.tiles.source import tiled_parts

_MANY_TIMES = 4
_LARGE_CANVAS = 2048**2


def facts(host: HostHalf, shuffled: bool | None) -> dict[str, float]:
    """Returns how often an epoch may decode an image that is cut into tiles, by its pixels."""
    if not (parts := tiled_parts(host.source)):
        return {}
    decodes = pixels = 0
    for tiles in parts:
        images, counts = np.unique(tiles.origins[:, 0], return_counts=True)
        own = tiles._sizes[images].clip(1).prod(1)
        decodes += own.sum() if shuffled is False else own @ counts
        pixels += own.sum()
    return {"decodes_per_image": round(float(decodes / pixels), 1)}


def warnings(host: HostHalf, shuffled: bool | None, dtype: Any) -> Iterator[str]:
    times, rows = facts(host, shuffled).get("decodes_per_image", 0), host.row_format
    if times >= _MANY_TIMES:
        yield (
            f"Each tile decodes its whole image, so an epoch decodes an image up to {times:g} "
            "times. Cut the tiles once, with `jaxdet-input convert --tile` or jdi.convert."
        )
    if rows.has_windows and not rows.options.canvas and math.prod(rows.canvas) > _LARGE_CANVAS:
        yield (
            f"The canvas is {rows.canvas[1]} x {rows.canvas[0]}, for a crop to keep its detail. If "
            "the crop comes before the ops that read the whole picture, only its window is sent."
        )
    elif rows.has_windows:
        times = np.prod(host.sample.sizes, 1, float).mean() / math.prod(rows.canvas)
        if times >= _MANY_TIMES:
            yield (
                f"A crop decodes its whole image, which has {times:.0f} times the canvas's pixels. "
                "Crop from tiles instead, which `jaxdet-input convert --tile` cuts once."
            )
    if rows.options.pixel_range and dtype != np.float32:
        yield f"pixel_range keeps levels that {np.dtype(dtype).name} rounds. Use dtype=float32."
