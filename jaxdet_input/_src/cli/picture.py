"""Draws a batch as a contact sheet, with its boxes and class names."""

import colorsys
import dataclasses
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jaxdet_input._src.batch import Batch
from jaxdet_input._src.errors import ConfigError
from jaxdet_input._src.host.placement import split_over
from jaxdet_input._src.host.survey import fetch
from jaxdet_input._src.pipeline import Pipeline

_TILE, _GAP, _CAPTION, _COLUMNS = 320, 8, 18, 4


def save_picture(pipeline: Pipeline, step: int, path: Path, rows: int) -> int:
    """Draws the first `rows` of a step as they are before normalisation. Returns how many."""
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ConfigError(f"The picture must be a .png or .jpg file, but is {path}.")
    visible = dataclasses.replace(
        pipeline,
        batch_size=min(rows, pipeline.batch_size),
        remainder="pad",
        normalize=None,
        dtype=jnp.float32,
        box_format="xyxy",
        box_units="pixels",
    )
    one_device = split_over(jax.local_devices()[:1])
    batch = jax.device_get(visible.batch_at(None, one_device, position=step * pipeline.batch_size))
    tiles = [_tile(pipeline, batch, row) for row in range(np.sum(batch.record_index >= 0))]

    columns = min(len(tiles), _COLUMNS)
    width, height = tiles[0].width + _GAP, tiles[0].height + _GAP
    size = (columns * width + _GAP, math.ceil(len(tiles) / columns) * height + _GAP)
    sheet = Image.new("RGB", size, "white")
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (_GAP + index % columns * width, _GAP + index // columns * height))
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path)
    return len(tiles)


def _tile(pipeline: Pipeline, batch: Batch, row: int) -> Image.Image:
    image = Image.fromarray(np.asarray(batch.image[row]).round().clip(0, 255).astype(np.uint8))
    scale = _TILE / max(image.size)
    image = image.resize((math.ceil(image.width * scale), math.ceil(image.height * scale)))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(12)
    label_map = pipeline._plan.label_map
    names = dict(enumerate(label_map.names if label_map else ()))
    live = batch.valid[row]
    objects = list(
        zip(batch.boxes[row][live] * scale, batch.labels[row][live].tolist(), strict=True)
    )
    for box, label in objects:
        draw.rectangle(box.tolist(), outline=_colour(label), width=2)
    for (left, top, *_), label in objects:
        text = names.get(label) or f"id {label + 1}"
        width = draw.textlength(text, font) + 4
        left, top = max(min(left, image.width - width), 0), max(top - 14, 0)
        draw.rectangle((left, top, left + width, top + 14), fill=_colour(label))
        draw.text((left + 2, top), text, "black", font)

    index = int(batch.record_index[row])
    name = fetch(pipeline.source, index).source_id if batch.example_mask[row] else "(skipped)"
    tile = Image.new("RGB", (image.width, image.height + _CAPTION), "white")
    tile.paste(image)
    ImageDraw.Draw(tile).text((0, image.height + 2), f"record {index}   {name}", "black", font)
    return tile


def _colour(label: int) -> tuple[int, ...]:
    hue = (0.15 + label * 0.618) % 1  # Steps of the golden ratio keep neighbours apart.
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.65, 1))
