"""Draws the CPU time per image of each contender, from the turns that `make bench` saved."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

GREY, OURS, OURS_WHOLE, PEER = "#b5b5b5", "#0b63c5", "#7fb0e6", "#555555"
BARS = {
    "decode": ("bare decoding", GREY),
    "cached": ("our host half, cached", OURS),
    "host": ("our host half", OURS),
    "whole": ("our whole pipeline", OURS_WHOLE),
    "grain": ("Grain with OpenCV", PEER),
    "tf_data": ("tuned tf.data", PEER),
    "tfod": ("TFOD", PEER),
}
COLUMNS, LEFT, WIDTH, LABEL, ROW, TOP, BOTTOM = 2, 150, 380, 60, 22, 40, 40


def plot(results: dict[str, Any]) -> Image.Image:
    """A panel for each config, each to its own scale. A bar is the median, a line the range."""
    panels = results["turns"]
    height = TOP + len(BARS) * ROW
    size = (LEFT + COLUMNS * WIDTH, -(-len(panels) // COLUMNS) * height + BOTTOM)
    picture = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(13)

    def write(x: float, y: float, text: str, anchor: str) -> None:
        draw.text((x, y), text, "black", font, anchor)

    for index, (config, turns) in enumerate(panels.items()):
        left, top = LEFT + index % COLUMNS * WIDTH, index // COLUMNS * height + TOP
        costs = {name: [turn[name]["cpu_ms_per_image"] for turn in turns] for name in BARS}
        scale = (WIDTH - LABEL) / max(map(max, costs.values()))
        write(left, top - 8, config, "ls")
        for row, (name, (title, colour)) in enumerate(BARS.items()):
            y, median = top + row * ROW + ROW // 2, statistics.median(costs[name])
            least, most = (left + round(scale * end(costs[name])) for end in (min, max))
            draw.rectangle((left, y - 8, left + round(scale * median), y + 8), colour)
            draw.line((least, y, most, y), "black")
            for x in (least, most):
                draw.line((x, y - 3, x, y + 3), "black")
            write(most + 6, y, f"{median:.{2 if median < 1 else 1}f}", "lm")
            if left == LEFT:
                write(left - 8, y, title, "rm")
        draw.line((left, top, left, top + len(BARS) * ROW), "#aaaaaa")
    caption = (
        f"CPU ms per image on {results['machine']['cores']} cores, less is better. "
        f"Median and range of {len(turns)} turns. Each panel has its own scale."
    )
    write(size[0] / 2, size[1] - 12, caption, "ms")
    return picture.quantize(64)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("turns", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    plot(json.loads(args.turns.read_text())).save(args.picture, optimize=True)
