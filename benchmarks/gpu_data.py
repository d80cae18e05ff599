"""Generates records that are about as dear to read as COCO's, for a machine that has no data."""

import collections
import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import jaxdet_input as jdi
from jaxdet_input._src.sources.formats.records import tfrecord
from jaxdet_input._src.sources.writer.record import RecordWriter

_SIZES = [(480, 640), (427, 640), (640, 480), (375, 500), (640, 640)]
_CLASSES, _MEAN_OBJECTS = 80, 7


def write_records(path: Path, count: int) -> None:
    """Writes a TFRecord file of JPEGs with boxes, class ids and masks."""

    def record(index: int) -> bytes:
        return tfrecord.frame(RecordWriter(None)(_example(index), None, "", collections.Counter()))

    with ThreadPoolExecutor() as pool:
        path.write_bytes(b"".join(pool.map(record, range(count))))


def _example(index: int) -> jdi.Example:
    """Paints ellipses, and adds the grain that brings a JPEG to COCO's mean of 140 kB."""
    rng = np.random.default_rng(index)
    height, width = _SIZES[index % len(_SIZES)]
    colours = Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8))
    image = colours.resize((width, height), Image.Resampling.BICUBIC)
    count = rng.geometric(1 / (_MEAN_OBJECTS + 1)) - 1
    sides = rng.uniform(0.03, 0.6, (count, 2))
    starts = rng.random((count, 2)) * (1 - sides)
    boxes, masks = np.hstack([starts, starts + sides]), []
    for top, left, bottom, right in boxes * [height, width, height, width]:
        mask = Image.new("1", image.size)
        ImageDraw.Draw(mask).ellipse((left, top, right, bottom), 1)
        image.paste(tuple(rng.integers(0, 256, 3).tolist()), mask=mask)
        masks.append(np.asarray(mask))
    grainy = np.asarray(image) + rng.normal(0, 6, (height, width, 1))
    encoded = io.BytesIO()
    Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(
        encoded, "JPEG", quality=92, subsampling=0
    )
    labels = rng.integers(0, _CLASSES, count)
    return jdi.Example(encoded.getvalue(), boxes, labels, source_id=str(index), masks=masks)
