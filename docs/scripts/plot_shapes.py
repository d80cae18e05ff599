"""Draws the picture of docs/guides/shapes.md: the same window of rows, without and with buckets."""

import dataclasses
import itertools
from pathlib import Path

import gallery
import jax
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import jaxdet_input as jdi
from jaxdet_input import ops

STEPS, ROWS, GAP = 10, 4, 10
SIZES = [(120, 160), (160, 120), (107, 160), (120, 160), (160, 107), (107, 160)]
PADDING = (215, 215, 215)


def source() -> list[jdi.Example]:
    """Crops of the gallery's picture, in aspect ratios that photos have."""
    example = gallery.example()
    picture = Image.fromarray(np.asarray(example.image))
    return [
        dataclasses.replace(example, image=np.asarray(ImageOps.fit(picture, (width, height))))
        for height, width in SIZES
    ]


def panel(title: str, pipeline: jdi.Pipeline) -> Image.Image:
    """One column for each batch."""
    with pipeline.iterate() as stream:
        batches = jax.device_get(list(itertools.islice(stream, STEPS)))
    pitch = pipeline.resize.output_shape[0] + GAP
    sheet = Image.new("RGB", (STEPS * pitch, ROWS * (pitch - GAP + 2) + 52), "white")
    pen, left = ImageDraw.Draw(sheet), 0
    share = sum(b.pixel_mask.sum() for b in batches) / sum(b.pixel_mask.size for b in batches)
    pen.text((0, 4), f"{title}: {share:.0%} picture", "black", ImageFont.load_default(16))
    for batch in batches:
        height, width = batch.image.shape[1:3]
        pen.text((left, 28), f"{height} x {width}", "black", ImageFont.load_default(12))
        for row, image in enumerate(batch.image):
            sheet.paste(Image.fromarray(np.uint8(image)), (left, 44 + row * (height + 2)))
        left += width + GAP
    return sheet


def main() -> None:
    plain = jdi.Pipeline(
        source(),
        batch_size=ROWS,
        resize=ops.KeepAspectRatioResizer(56, 96, per_channel_pad_value=PADDING),
    )
    bucketed = dataclasses.replace(plain, buckets=jdi.Buckets(5, window=STEPS, multiple=8))
    panels = [panel("Without buckets", plain), panel("With buckets", bucketed)]
    sheet = Image.fromarray(np.vstack([np.asarray(each) for each in panels]))
    sheet.save(Path(__file__).parents[1] / "images/shapes.png", optimize=True)


if __name__ == "__main__":
    main()
