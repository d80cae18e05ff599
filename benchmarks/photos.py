"""Prints what 12-megapixel photos cost the host half of SSD300: as they are, and after `convert`.

A photo is a mosaic of the images in the folder that prepare.py wrote, saved at quality 92, which
makes it about as large as a phone's. All ways of loading take turns, on one thread.
"""

import argparse
import io
import itertools
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image
from suite import SSD300, Folder

import jaxdet_input as jdi
from jaxdet_input._src.io.images import decode_bytes
from jaxdet_input._src.sources.formats.records import tfrecord
from jaxdet_input._src.sources.writer.annotations import serialize

HEIGHT, WIDTH, TILES = 3024, 4032, 4
PHOTOS, TURNS, MAX_SIZES = 16, 5, (1024, 640)


def photos(images: Iterator[bytes]) -> Iterator[bytes]:
    height, width = HEIGHT // TILES, WIDTH // TILES
    while True:
        photo, encoded = Image.new("RGB", (WIDTH, HEIGHT)), io.BytesIO()
        for row, column in itertools.product(range(TILES), repeat=2):
            tile = Image.open(io.BytesIO(next(images))).convert("RGB")
            photo.paste(tile.resize((width, height)), (column * width, row * height))
        photo.save(encoded, "JPEG", quality=92)
        yield encoded.getvalue()


def host_half(folder: Folder, data: Path, **arguments: object) -> Callable[[], object]:
    """Loads all the photos once."""
    pipeline = jdi.Pipeline.from_config(
        folder.config(SSD300),
        input=data,
        label_map=folder.label_map,
        batch_size=1,
        num_epochs=1,
        num_threads=1,
        **arguments,  # type: ignore[arg-type]
    )
    return lambda: sum(1 for _ in pipeline.host_batches())


def cpu_ms(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return 1e3 * (time.process_time() - start) / PHOTOS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Folder.at)
    folder = parser.parse_args().folder
    logging.getLogger("jaxdet_input").setLevel(logging.ERROR)  # Each run would report shrinking.
    source = jdi.open_source(folder.pattern, label_map=folder.label_map)
    assert source.label_map is not None
    images = (bytes(source[index].image) for index in itertools.cycle(range(len(source))))
    stored = list(itertools.islice(photos(images), PHOTOS))
    with tempfile.TemporaryDirectory(dir=folder.path) as scratch:
        records = Path(scratch, "photos.record")
        examples = (jdi.Example(photo, [[0, 0, 1, 1]], [0]) for photo in stored)
        framed = (tfrecord.frame(serialize(example, source.label_map)) for example in examples)
        records.write_bytes(b"".join(framed))
        ways = {
            "full decode": lambda: [decode_bytes(photo).shape for photo in stored],
            "decode at 1/8, the least": lambda: [decode_bytes(p, (1, 1)).shape for p in stored],
            "host half": host_half(folder, records),
            "host half, canvas 640": host_half(folder, records, canvas=(640, 640)),
        }
        for size in MAX_SIZES:
            small = Path(scratch, str(size))
            options = ["--max-size", size, "--label-map", folder.label_map]
            convert = [sys.executable, "-m", "jaxdet_input", "convert", records, small, *options]
            subprocess.run([*map(str, convert)], check=True, capture_output=True)
            ways[f"host half, --max-size {size}"] = host_half(folder, small)
        turns = [{name: cpu_ms(way) for name, way in ways.items()} for _ in range(1 + TURNS)][1:]
    megabytes = statistics.mean(map(len, stored)) / 1e6
    print(f"\nPhotos of {WIDTH} x {HEIGHT} and {megabytes:.1f} MB (target: half a full decode)")
    print(f"{'':30}{'CPU ms':>8}  over a full decode, median and range of {TURNS} turns")
    for name in ways:
        cost = statistics.median(turn[name] for turn in turns)
        shares = sorted(turn[name] / turn["full decode"] for turn in turns)
        spread = f"({shares[0]:.2f} to {shares[-1]:.2f})"
        print(f"{name:30}{cost:8.1f}  {statistics.median(shares):.2f} {spread}")


if __name__ == "__main__":
    main()
