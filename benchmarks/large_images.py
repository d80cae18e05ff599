"""Prints what tiles and crops of large images cost the host, and the memory of `convert --tile`.

The large images are an aerial photo and its objects, repeated. Times are CPU seconds on one thread,
and each ratio is the median of turns in which both sides ran.
"""

import argparse
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input import ops

TILE, BATCH, TURNS = 512, 16, 5
SUFFIXES = {"JPEG": "jpg", "PNG": "png", "TIFF": "tif"}


def write_dataset(folder: Path, example: jdi.Example, side: int, format: str, copies: int) -> Path:
    """Writes a COCO file for some copies of a square image."""
    pixels = jdi.decode_image(example.image)
    size, picture = np.array(pixels.shape[:2]), Image.new("RGB", (side, side))
    starts = np.argwhere(np.ones(-(-side // size))) * size
    for top, left in starts.tolist():
        # Shifted, or a PNG would store each row's repeats once. The boxes need not fit.
        picture.paste(Image.fromarray(np.roll(pixels, left // 17, 0)), (left, top))
    boxes = (example.boxes.reshape(-1, 2, 2) * size + starts[:, None, None]).reshape(-1, 2, 2)
    boxes = boxes[(boxes < side).all((1, 2))][..., ::-1]
    boxes = np.hstack([boxes[:, 0], boxes[:, 1] - boxes[:, 0]]).round(1).tolist()
    folder.mkdir()
    picture.save(folder / (name := f"large.{SUFFIXES[format]}"), format, compress_level=1)
    objects = [{"image_id": n, "category_id": 1, "bbox": b} for n in range(copies) for b in boxes]
    content = {
        "images": [{"id": n, "file_name": name} for n in range(copies)],
        "categories": [{"id": 1, "name": "object"}],
        "annotations": [each | {"id": number} for number, each in enumerate(objects)],
    }
    (folder / "large.json").write_text(json.dumps(content))
    return folder / "large.json"


def decode(data: Any) -> None:
    if data.startswith(b"\xff\xd8"):
        simplejpeg.decode_jpeg(data, fastdct=True)
    else:
        np.asarray(Image.open(io.BytesIO(data)))


def seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def compare(name: str, source: Any, rows: int, images: list[Any], **arguments: Any) -> None:
    """Prints the host's time for a row, beside that of decoding one of these images."""
    resize = ops.FixedShapeResizer(TILE, TILE)
    options: Any = {"batch_size": BATCH, "max_boxes": 512, "num_threads": 1, "num_epochs": 1}
    pipeline = jdi.Pipeline(source, resize=resize, **options | arguments)
    loaded: list[int] = []

    def load() -> None:
        with pipeline.host_batches() as batches:
            loaded[:] = [raw.example_mask.sum() for raw in batches]

    load()
    assert sum(loaded) == rows
    turns = [
        (seconds(load) / rows, seconds(lambda: [*map(decode, images)]) / len(images))
        for _ in range(TURNS)
    ]
    host, bare = (1000 * statistics.median(each) for each in zip(*turns, strict=True))
    ratio = statistics.median(own / other for own, other in turns)
    sent = pipeline.describe().facts["bytes_sent_per_step"] / BATCH / 1e6
    print(
        f"{name:32} {host:7.2f} ms, decoding {bare:7.2f} ms: {ratio:.2f} times, {sent:.1f} MB sent"
    )


def host_costs(folder: Path, example: jdi.Example, format: str) -> None:
    source = jdi.open_source(write_dataset(folder / format, example, 4000, format, 32))
    tiles, whole = jdi.tile(source, TILE), [source[0].image] * 8
    few = jdi.tile(jdi.select(source, lambda each: int(each.source_id) < 4), TILE)
    converted = jdi.convert(few, folder / f"{format}-tiles")
    held = [converted[index].image for index in range(len(converted))]
    compare(f"{format}, converted tiles", converted, len(converted), held)
    compare(f"{format}, shuffled tiles", tiles, 32, whole, sample_1_of_n_examples=100)
    compare(f"{format}, tiles in order", few, len(few), whole, shuffle=False)
    crop = [ops.RandomSizeCrop(TILE, TILE)]
    compare(f"{format}, a crop's window", source, 32, whole, augment=crop, max_boxes=8192)


def conversion(folder: Path, data: Path, format: str) -> None:
    command = [str(Path(sys.executable).with_name("jaxdet-input")), "convert", "--tile", "1024"]
    start = time.monotonic()
    process = subprocess.Popen(
        [*command, data, folder / "out", "--overwrite"], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    size = sum(file.stat().st_size for file in data.parent.glob(f"*.{SUFFIXES[format]}"))
    print(
        f"{format} of {size / 1e9:.2f} GB: {time.monotonic() - start:.0f} s, "
        f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB at the peak",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", required=True, help="a dataset, whose first image is used")
    parser.add_argument("--side", type=int, default=20_000, help="for convert; 0 leaves that out")
    parser.add_argument("--write", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    example = jdi.open_source(args.input)[0]
    if args.write:
        write_dataset(Path(args.write[0]), example, args.side, args.write[1], copies=2)
        return
    with tempfile.TemporaryDirectory() as name:
        # First, and written by another process, since a child's peak starts at its parent's size.
        for format in SUFFIXES if args.side else ():
            data = Path(name, f"huge-{format}")
            subprocess.run([sys.executable, *sys.argv, "--write", data, format], check=True)
            conversion(Path(name), data / "large.json", format)
        for format in ("JPEG", "PNG"):
            host_costs(Path(name), example, format)


if __name__ == "__main__":
    main()
