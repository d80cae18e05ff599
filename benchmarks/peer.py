"""What the peers share: the job that a config stands for, their command line, and their clock.

Peers run in environments of their own, so nothing here imports jaxdet_input.
"""

import argparse
import dataclasses
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

CROP_ATTEMPTS = 100
BOX_FEATURES = [f"image/object/bbox/{side}" for side in ("ymin", "xmin", "ymax", "xmax")]
CLASS_FEATURE, IMAGE_FEATURE = "image/object/class/text", "image/encoded"

Range = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Crop:
    """The arguments of TFOD's `random_crop_image`."""

    min_object_covered: float
    min_aspect_ratio: float
    max_aspect_ratio: float
    min_area: float
    max_area: float
    overlap_thresh: float
    random_coef: float


@dataclasses.dataclass(frozen=True)
class Colors:
    """The ranges of four draws. Hue and brightness are shifts, in fractions of their scale."""

    hue: Range
    contrast: Range
    saturation: Range
    brightness: Range


@dataclasses.dataclass(frozen=True)
class Job:
    """What a config asks for. All padding is black, and is normalised with the picture.

    Attributes:
        size: The side of the square output.
        labels: The label of each class text.
        flip: The probability of a horizontal flip.
        crops: The choices, of which each image gets one.
        scale: The range of `random_scale_crop_and_pad_to_square`.
        padding: The bounds of `random_absolute_pad_image`, which an aspect-keeping resize follows.
    """

    size: int
    mean: list[float]
    std: list[float]
    bgr: bool
    labels: dict[str, int]
    num_classes: int
    max_boxes: int
    flip: float
    crops: tuple[Crop, ...] = ()
    scale: Range | None = None
    colors: Colors | None = None
    padding: tuple[int, int] | None = None

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(dataclasses.asdict(self)))

    @classmethod
    def load(cls, path: str) -> "Job":
        fields = json.loads(Path(path).read_text())
        fields["crops"] = tuple(Crop(**crop) for crop in fields["crops"])
        fields["colors"] = fields["colors"] and Colors(**fields["colors"])
        return cls(**fields)


def command_line(description: str | None) -> argparse.ArgumentParser:
    """The arguments that every peer takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("job", type=Job.load, help="a JSON file that prepare.py wrote")
    parser.add_argument("records", nargs="+", help="TFRecord files")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--batches", type=int, default=40)
    parser.add_argument("--warm-up", type=int, default=12, help="batches (default: 12)")
    return parser


def report(batches: Iterator[Any], args: argparse.Namespace, versions: dict[str, str]) -> None:
    """Warms up, which empties what was prefetched during the start, and prints a line of JSON."""
    for _ in range(args.warm_up):
        next(batches)
    cpu, wall = cpu_seconds(), time.perf_counter()
    for _ in range(args.batches):
        next(batches)
    wall, cpu = time.perf_counter() - wall, cpu_seconds() - cpu
    images = args.batches * args.batch_size
    figures = {"images_per_s": images / wall, "cpu_ms_per_image": 1e3 * cpu / images}
    print(json.dumps(figures | {"versions": versions}), flush=True)


def cpu_seconds() -> float:
    """Of this process and its living descendants."""
    children = [child.cpu_times() for child in psutil.Process().children(recursive=True)]
    return time.process_time() + sum(times.user + times.system for times in children)
