"""A generated dataset of circles, squares and triangles."""

import io
import math
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from PIL import Image, ImageDraw

from jaxdet_input._src.core.boxes import to_format
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.sources.formats.records import tfrecord
from jaxdet_input._src.sources.writer.annotations import serialize

LABEL_MAP = LabelMap(("circle", "square", "triangle"))
DEMO_RECORDS, HELD_OUT = 100, 100
_CONFIG = """\
version: 1
source:
  {train}
batch_size: {batch_size}
augment:
  - random_horizontal_flip
  - random_crop_image: {{min_area: 0.4, overlap_thresh: 0.0}}
resize:
  fixed_shape_resizer: {{height: 192, width: 192}}
normalize: {{mean: 127.5, std: 127.5}}
max_boxes: 8
{eval}"""
DemoFormat = Literal["tfrecord", "yolo"]


def draw_shapes(seed: int, index: int, name: str = "shapes") -> Example:
    """Draws an image of a random size with one to four shapes, no two of which touch."""
    rng = np.random.default_rng([seed, index])
    size = rng.integers(160, 257, 2)
    ramp = np.linspace(rng.integers(10, 100, 3), rng.integers(10, 100, 3), size[0])[:, None]
    image = Image.fromarray(np.broadcast_to(ramp, (*size, 3)).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    boxes, labels = np.zeros((0, 4), int), []
    for _ in range(rng.integers(1, 5)):
        for _attempt in range(10):
            side = rng.integers(32, 80)
            start = rng.integers(0, size - side)
            if not ((start < boxes[:, 2:] + 4) & (boxes[:, :2] < start + side + 4)).all(1).any():
                break
        else:
            continue
        (top, left), (bottom, right) = start.tolist(), (start + side - 1).tolist()
        label, colour = int(rng.integers(3)), tuple(rng.integers(120, 256, 3).tolist())
        if LABEL_MAP.names[label] == "circle":
            draw.ellipse((left, top, right, bottom), colour)
        elif LABEL_MAP.names[label] == "square":
            draw.rectangle((left, top, right, bottom), colour)
        else:
            draw.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], colour)
        boxes = np.vstack([boxes, [*start, *(start + side)]])
        labels.append(label)
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=92)
    return Example(
        encoded.getvalue(), boxes / np.tile(size, 2), labels, source_id=f"{name}-{index}"
    )


def shapes_files(name: str, num_records: int, *, seed: int, shards: int = 2) -> dict[str, bytes]:
    """Returns TFRecord shards and their label map, by file name."""
    files = {}
    for shard, indices in enumerate(np.array_split(np.arange(num_records), shards)):
        examples = (draw_shapes(seed, index, name) for index in indices.tolist())
        records = (serialize(example, LABEL_MAP) for example in examples)
        content = b"".join(map(tfrecord.frame, records))
        files[f"{name}.tfrecord-{shard:05d}-of-{shards:05d}"] = content
    items = (f'item {{ id: {i} name: "{n}" }}\n' for i, n in enumerate(LABEL_MAP.names, 1))
    return files | {"shapes.pbtxt": "".join(items).encode()}


def _yolo_files(split: str, num_records: int, *, seed: int) -> dict[str, bytes]:
    """Returns the images of one split and their label files, by path."""
    files: dict[str, Any] = {}
    for index in range(num_records):
        example = draw_shapes(seed, index)
        boxes = to_format(example.boxes, "cxcywh").tolist()
        rows = (
            f"{label} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"
            for label, (x, y, width, height) in zip(example.labels, boxes, strict=True)
        )
        files[f"images/{split}/{index:05d}.jpg"] = example.image
        files[f"labels/{split}/{index:05d}.txt"] = "".join(rows).encode()
    return files


def write_demo(folder: Path, records: int = DEMO_RECORDS, format: DemoFormat = "tfrecord") -> Path:
    """Writes the training set, the held-out set and their config, and returns the config's path."""
    if format == "yolo":
        files = _yolo_files("train", records, seed=0) | _yolo_files("val", HELD_OUT, seed=1)
        names = ", ".join(LABEL_MAP.names)
        files["data.yaml"] = f"train: images/train\nval: images/val\nnames: [{names}]\n".encode()
        sources = {"train": "path: data.yaml", "eval": ""}
        _check_nothing_else_in(folder, files)
    else:
        files = shapes_files("shapes", records, seed=0)
        files |= shapes_files("shapes-val", HELD_OUT, seed=1)
        sources = {
            "train": "path: shapes.tfrecord@2\n  label_map: shapes.pbtxt",
            "eval": "eval:\n  source: shapes-val.tfrecord@2\n",
        }
    config = _CONFIG.format(batch_size=math.lcm(16, jax.device_count()), **sources)
    for name, content in (files | {"shapes.yaml": config.encode()}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder / "shapes.yaml"


def _check_nothing_else_in(folder: Path, files: dict[str, bytes]) -> None:
    """YOLO's file names are everybody's, so `folder` may hold a real dataset or a larger demo."""
    for path in (*folder.glob("data.yaml"), *folder.glob("images/*/*"), *folder.glob("labels/*/*")):
        expected = files.get(path.relative_to(folder).as_posix())
        if expected is None or path.read_bytes() != expected:
            raise ConfigError(
                f"{folder} holds other data already, such as {path}. Choose another folder."
            )
