"""Times a job on a Grain pipeline that augments on the host with OpenCV, tuned for speed.

It decodes with libjpeg-turbo's fast DCT, draws the geometry first, and resizes once. Pixels stay
uint8 until they are written into the batch, and colours change by tables.
"""

import dataclasses
import functools
import os
import struct
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cv2
import grain
import numpy as np
import peer
import simplejpeg
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from peer import Colors, Crop, Job, Range

cv2.setNumThreads(0)

# As much of tf.Example as the job needs.
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Texts" field { name: "value" number: 1 label: 3 type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: 3 type: TYPE_FLOAT } }
message_type { name: "Feature" field { name: "texts" number: 1 type_name: "Texts" }
                               field { name: "floats" number: 2 type_name: "Floats" } }
message_type { name: "Features"
  nested_type { name: "NamedEntry" options { map_entry: true }
                field { name: "key" number: 1 type: TYPE_STRING }
                field { name: "value" number: 2 type_name: "Feature" } }
  field { name: "named" number: 1 label: 3 type_name: "NamedEntry" } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""
_HEADER, _FOOTER = 12, 4
_LEVELS = np.arange(256, dtype=np.float32)


class Records:
    """Random access to TFRecord files, without checksums."""

    def __init__(self, files: Sequence[str]) -> None:
        self._places = []
        for path in files:
            with Path(path).open("rb", buffering=0) as file:
                while header := file.read(_HEADER):
                    (length,) = struct.unpack_from("<Q", header)
                    self._places.append((path, length, file.tell()))
                    file.seek(length + _FOOTER, os.SEEK_CUR)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> bytes:
        path, length, offset = self._places[index]
        return os.pread(descriptor_of(path), length, offset)


@functools.cache
def descriptor_of(path: str) -> int:
    return os.open(path, os.O_RDONLY)


@functools.cache
def example_type() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


@dataclasses.dataclass
class Row:
    """An augmented picture without its padding, and where it starts in the output."""

    pixels: np.ndarray
    offset: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def twice(pair: np.ndarray) -> np.ndarray:
    return np.concatenate([pair, pair])


def crop_window(crop: Crop, size: np.ndarray, boxes: np.ndarray, rng: Any) -> tuple[Any, ...]:
    """The start and extent of a window, and the share of a box that must be in it."""
    whole = np.zeros(2, int), size, 0.0
    if rng.random() < crop.random_coef:
        return whole
    height, width = size.tolist()
    objects = (boxes * twice(size)).tolist() or [[0, 0, height, width]]
    least, most = crop.min_area * height * width, crop.max_area * height * width
    for shape, length, down, across in rng.random((peer.CROP_ATTEMPTS, 4)).tolist():
        aspect = crop.min_aspect_ratio + shape * (crop.max_aspect_ratio - crop.min_aspect_ratio)
        low, high = (least / aspect) ** 0.5, min((most / aspect) ** 0.5, width / aspect, height)
        if low > high:
            continue
        rows = low + length * (high - low)
        rows, columns = max(round(rows), 1), max(round(rows * aspect), 1)
        top, left = int(down * (height - rows)), int(across * (width - columns))
        for ymin, xmin, ymax, xmax in objects:
            tall = max(min(ymax, top + rows) - max(ymin, top), 0)
            wide = max(min(xmax, left + columns) - max(xmin, left), 0)
            if tall * wide >= crop.min_object_covered * ((ymax - ymin) * (xmax - xmin)):
                return np.array([top, left]), np.array([rows, columns]), crop.overlap_thresh
    return whole


def scaled_window(bounds: Range, side: int, size: np.ndarray, rng: Any) -> tuple[Any, ...]:
    """The start and extent of what stays after scaling and cropping, and its size in the output."""
    zoom = rng.uniform(*bounds) * side / size.max()
    extent = np.minimum(size, int(side / zoom) + 1)
    start = (rng.random(2) * (size - extent)).astype(int)
    return start, extent, (size * zoom).astype(int).clip(1, side)


def padded_place(
    padding: tuple[int, int], side: int, extent: np.ndarray, rng: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Where a picture starts in the output after padding and resizing, and its size there."""
    added = np.floor(rng.random(2) * padding)
    zoom = side / (extent + added).max()
    offset = (np.floor(rng.random(2) * added) * zoom).astype(int)
    return offset, (extent * zoom + 0.5).astype(int).clip(1, side - offset)


def recolor(colors: Colors, pixels: np.ndarray, rng: Any) -> None:
    """Hue and saturation by one table, then contrast and brightness by another, in place."""

    def look_up(table: np.ndarray) -> None:
        cv2.LUT(pixels, table.round().clip(0, 255).astype(np.uint8)[None], pixels)

    hues = (_LEVELS + round(256 * rng.uniform(*colors.hue))) % 256
    cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV_FULL, pixels)
    look_up(np.stack([hues, _LEVELS * rng.uniform(*colors.saturation), _LEVELS], 1))
    cv2.cvtColor(pixels, cv2.COLOR_HSV2RGB_FULL, pixels)
    mean = np.array(cv2.mean(pixels)[:3])
    stretched = (_LEVELS[:, None] - mean) * rng.uniform(*colors.contrast) + mean
    look_up(stretched.clip(0, 255) + 255 * rng.uniform(*colors.brightness))


def augmented(job: Job, record: bytes, rng: np.random.Generator) -> Row:
    features = example_type().FromString(record).features.named
    boxes = np.array([features[name].floats.value[:] for name in peer.BOX_FEATURES]).T.clip(0, 1)
    texts = features[peer.CLASS_FEATURE].texts.value
    labels = np.array([job.labels.get(text.decode(), -1) for text in texts], int)
    jpeg = features[peer.IMAGE_FEATURE].texts.value[0]
    pixels = simplejpeg.decode_jpeg(jpeg, "BGR" if job.bgr else "RGB", fastdct=True)
    size = np.array(pixels.shape[:2])

    offset, target, least = np.zeros(2, int), np.full(2, job.size), 0.0
    if job.scale:
        start, extent, target = scaled_window(job.scale, job.size, size, rng)
    else:
        crop = job.crops[rng.integers(len(job.crops))]
        start, extent, least = crop_window(crop, size, boxes, rng)
    if job.padding:
        offset, target = padded_place(job.padding, job.size, extent, rng)

    (top, left), (bottom, right) = start, start + extent
    pixels = cv2.resize(pixels[top:bottom, left:right], target[::-1].tolist())
    if job.colors:
        recolor(job.colors, pixels, rng)
    moved = (boxes * twice(size) - twice(start)) / twice(extent)
    boxes = moved.clip(0, 1)
    inside = area(boxes)
    kept = np.flatnonzero((inside > 0) & (inside >= least * area(moved)) & (labels >= 0))
    boxes, labels = boxes[kept[: job.max_boxes]], labels[kept[: job.max_boxes]]
    if rng.random() < job.flip:
        cv2.flip(pixels, 1, pixels)
        boxes[:, [1, 3]] = 1 - boxes[:, [3, 1]]
    return Row(pixels, offset, (boxes * twice(target) + twice(offset)) / job.size, labels)


def batch_of(job: Job, rows: Sequence[Row]) -> dict[str, np.ndarray]:
    """Normalises and pads straight into the batch, which spares a copy of the floats."""
    # Broadcasting over three channels is slow, so these are whole rows.
    mean, std = (np.tile(np.array(x, np.float32), (job.size, 1)) for x in (job.mean, job.std))
    gain, black = 1 / std, -mean / std
    images = np.empty((len(rows), job.size, job.size, 3), np.float32)
    boxes = np.zeros((len(rows), job.max_boxes, 4), np.float32)
    classes = np.zeros((len(rows), job.max_boxes, job.num_classes), np.float32)
    for index, (row, image) in enumerate(zip(rows, images, strict=True)):
        (top, left), (bottom, right) = row.offset, row.offset + row.pixels.shape[:2]
        picture = np.subtract(row.pixels, mean[left:right], out=image[top:bottom, left:right])
        if job.std != [1, 1, 1]:
            picture *= gain[left:right]
        image[:top] = image[bottom:] = black
        image[top:bottom, :left], image[top:bottom, right:] = black[:left], black[right:]
        boxes[index, : len(row.boxes)] = row.boxes
        classes[index, np.arange(len(row.labels)), row.labels] = 1
    counts = np.array([len(row.labels) for row in rows])
    return {"image": images, "boxes": boxes, "classes": classes, "num_boxes": counts}


def dataset(job: Job, files: list[str], batch_size: int, *, in_workers: bool) -> Any:
    """One thread or one worker process for each core, and each makes whole batches."""
    cores = len(os.sched_getaffinity(0))
    batches = (
        grain.MapDataset.source(Records(files))
        .seed(0)
        .shuffle()
        .repeat()
        .random_map(functools.partial(augmented, job))
        .batch(batch_size, drop_remainder=True, batch_fn=functools.partial(batch_of, job))
    )
    if not in_workers:
        return batches.to_iter_dataset(grain.ReadOptions(cores, prefetch_buffer_size=2 * cores))
    workers = grain.MultiprocessingOptions(num_workers=cores)
    return batches.to_iter_dataset(grain.ReadOptions(0, 0)).mp_prefetch(workers)


def main() -> None:
    parser = peer.command_line(__doc__)
    parser.add_argument("--workers", action="store_true", help="processes in place of threads")
    args = parser.parse_args()
    batches = iter(dataset(args.job, args.records, args.batch_size, in_workers=args.workers))
    packages = ("grain", "opencv-python-headless", "simplejpeg")
    peer.report(batches, args, {name: version(name) for name in packages})
    batches.close()


if __name__ == "__main__":
    main()
