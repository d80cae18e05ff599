"""Large images whose every pixel tells where it lies."""

import io

import numpy as np
import tifffile
from helpers import encode

import jaxdet_input as jdi


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def as_tiff(values, **options):
    """Encodes `[height, width]`, or `[height, width, bands]` with the bands as samples."""
    if values.ndim == 3:
        options = {"photometric": "minisblack", "planarconfig": "contig"} | options
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def scattered(size, count, seed=0, sides=(4, 24)):
    """Boxes `yxyx` in whole pixels."""
    rng = np.random.default_rng(seed)
    extent = rng.integers(*sides, (count, 2))
    start = rng.integers(0, np.array(size) - extent + 1)
    return np.concatenate([start, start + extent], 1)


def aerial(size, count=30, seed=0, format="PNG", **fields):
    """Noise with boxes of three classes, whose track ids number them."""
    boxes = scattered(size, count, seed) / np.tile(size, 2)
    image = encode(noise(size, seed), format) if format else noise(size, seed)
    own = {"source_id": f"image-{seed}", "track_ids": np.arange(count)}
    return jdi.Example(image, boxes, np.arange(count) % 3, **own | fields)


class Counting:
    """Counts the calls of a function, and passes them on."""

    def __init__(self, monkeypatch, module, name):
        self.calls, function = 0, getattr(module, name)

        def counted(*arguments, **options):
            self.calls += 1
            return function(*arguments, **options)

        monkeypatch.setattr(module, name, counted)


class Labelled(list):
    label_map = jdi.LabelMap(("red", "green", "blue"))


def repairs(batches):
    return {kind: count for kind, count in batches.counts.items() if count}
