"""Draws images/sampling.png: the order given by shuffle buffers, and by EpochSampler."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

import jaxdet_input as jdi

RECORDS = 2000
BUFFERS = (20, 200, 1000, 2000)
SIDE, GAP, LEFT, TOP, BOTTOM = 200, 16, 48, 28, 44


def orders() -> dict[str, list[int]]:
    """The records of one epoch, by the title of their panel."""
    found = {
        f"buffer of {size:,}": list(jdi.shuffle_buffer(range(RECORDS), size, seed=0))
        for size in BUFFERS
    }
    sampler = jdi.EpochSampler(RECORDS)
    return found | {"ours: no buffer": [sampler[place].record_key for place in range(RECORDS)]}


def plot(panels: dict[str, list[int]]) -> Image.Image:
    """A dot for each record, at the place where it comes and the place where it is stored."""
    size = (LEFT + len(panels) * (SIDE + GAP), TOP + SIDE + BOTTOM)
    picture = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(13)
    scale, base = (SIDE - 3) / RECORDS, TOP + SIDE

    def write(x: float, y: float, text: str, anchor: str) -> None:
        draw.text((x, y), text, "black", font, anchor)

    for index, (title, order) in enumerate(panels.items()):
        left = LEFT + index * (SIDE + GAP)
        colour = "#555555" if index < len(BUFFERS) else "#0b63c5"
        draw.rectangle((left, TOP, left + SIDE, base), outline="#aaaaaa")
        for place, record in enumerate(order):
            x, y = left + 1 + int(place * scale), base - 2 - int(record * scale)
            draw.rectangle((x, y, x + 1, y + 1), colour)
        write(left + SIDE / 2, TOP - 8, title, "ms")
        write(left, base + 5, "0", "lt")
        write(left + SIDE, base + 5, f"{RECORDS:,}", "rt")
    write(LEFT - 5, base, "0", "rs")
    write(LEFT - 5, TOP, f"{RECORDS:,}", "rt")
    write(LEFT - 5, TOP + SIDE / 2, "record", "rm")
    write((LEFT + size[0] - GAP) / 2, size[1] - 8, "position in the epoch", "ms")
    return picture.quantize(16)


if __name__ == "__main__":
    plot(orders()).save(Path(__file__).parents[1] / "images/sampling.png", optimize=True)
