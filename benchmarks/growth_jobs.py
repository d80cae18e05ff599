"""The jobs of growth.py. Each takes a size, writes its input, and returns the work to measure."""

import contextlib
import io
import json
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.cli.main import main
from jaxdet_input._src.sources.formats.records import tfrecord
from jaxdet_input._src.sources.writer.annotations import serialize

Work = Callable[[], object]
Prepare = Callable[[int], Work]

CLASSES = jdi.LabelMap(("",))  # Without a name, records go by the id.
JOBS: dict[str, tuple[int, Prepare]] = {}


def job(size: int) -> Callable[[Prepare], Prepare]:
    """Registers a job with a size that is large, but usual."""

    def register(prepare: Prepare) -> Prepare:
        JOBS[prepare.__name__.replace("_", " ")] = size, prepare
        return prepare

    return register


def png(side: int = 32, mode: str = "RGB") -> bytes:
    Image.new(mode, (side, side)).save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


def example(objects: int = 1, label: int = 0, **fields: Any) -> jdi.Example:
    boxes = np.random.default_rng(0).uniform(0, 0.5, (objects, 4)) + np.array([0, 0, 0.5, 0.5])
    return jdi.Example(png(), boxes, [label] * objects, **fields)


def records(examples: Iterable[jdi.Example], name: str = "a.record") -> str:
    Path(name).write_bytes(b"".join(tfrecord.frame(serialize(each, CLASSES)) for each in examples))
    return name


def coco(images: int = 1, objects: int = 1, classes: int = 1, **category: Any) -> str:
    Path("a.png").write_bytes(png())
    box = {"bbox": [1, 1, 9, 9], "segmentation": [[1, 1, 9, 1, 9, 9]]}
    content = {
        "images": [{"id": i, "file_name": "a.png"} for i in range(images)],
        "annotations": [
            {"id": i, "image_id": i % images, "category_id": 1 + i % classes} | box
            for i in range(objects)
        ],
        "categories": [{"id": i + 1, "name": f"c{i}"} | category for i in range(classes)],
    }
    Path("a.json").write_text(json.dumps(content))
    return "a.json"


def pipeline(source: Any, **arguments: Any) -> jdi.Pipeline:
    return jdi.Pipeline(source, batch_size=2, resize=ops.FixedShapeResizer(32, 32), **arguments)


def first_rows(source: Any, **arguments: Any) -> None:
    with pipeline(source, num_threads=1, prefetch=1, **arguments).host_batches() as batches:
        next(batches)
        batches.get_state()


def label_map(text: str) -> Work:
    Path("a.pbtxt").write_text(text)
    path = records([example()])

    def read() -> None:
        with contextlib.suppress(jdi.ConfigError):
            jdi.open_source(path, label_map="a.pbtxt")

    return read


def on_devices(objects: int, **arguments: Any) -> Work:
    """Compiles and runs the device program on images with so many objects."""
    made = pipeline([example(objects)] * 2, max_boxes=objects, num_classes=2, **arguments)
    return lambda: made.batch_at(0).boxes.block_until_ready()


@job(800)
def merging_boxes(count: int) -> Work:
    return on_devices(count, merge_multiple_boxes=True)


@job(800)
def boxes_through_mosaic_and_crops(count: int) -> Work:
    return on_devices(count, augment=[ops.Mosaic(32), ops.SSDRandomCrop(), ops.RandomIoUCrop()])


@job(1300)
def classes_of_a_mix(count: int) -> Work:
    path, names = records([example()]), [[f"{side}{i}" for i in range(count)] for side in "ab"]
    sources = [jdi.open_source(path, label_map=each) for each in names]
    return lambda: jdi.mix(sources)


@job(100)
def sources_of_a_mix_with_20_classes_each(count: int) -> Work:
    path = records([example()])
    names = [[f"{source}/{i}" for i in range(20)] for source in range(count)]
    sources = [jdi.open_source(path, label_map=each) for each in names]
    return lambda: first_rows(jdi.mix(sources))


@job(1300)
def classes_of_a_label_map_with_a_hierarchy(count: int) -> Work:
    item = 'item {{ id: {0} name: "c{0}" ancestor_ids: 1 keypoints {{ id: {0} label: "k{0}" }} }}\n'
    return label_map("".join(map(item.format, range(1, count + 1))))


@job(1_500_000)
def characters_of_a_string_in_a_label_map(count: int) -> Work:
    return label_map(f'item {{ id: 1 name: "{"x" * count}" }}')


@job(700_000)
def escapes_of_a_string_in_a_label_map(count: int) -> Work:
    return label_map('item { id: 1 name: "' + "\\n" * count + '" }')


@job(1_500_000)
def blanks_in_a_label_map(count: int) -> Work:
    return label_map(" " * count + 'item { id: 1 name: "cat" }')


@job(1_500_000)
def characters_of_an_unknown_field(count: int) -> Work:
    return label_map(f"item {{ {'name' * (count // 4)}: 1 }}")


@job(100_000)
def shards_that_a_name_promises(count: int) -> Work:
    records([example()], f"a.record-0-of-{count}"), records([example()], f"a.record-1-of-{count}")
    return lambda: jdi.open_source("a.record-*")


@job(500)
def shards(count: int) -> Work:
    for shard in range(count):
        records([example()], f"a.record-{shard:05}-of-{count:05}")
    return lambda: first_rows(jdi.open_source("a.record-*"))


@job(12_000)
def coco_images_with_7_masks_each(count: int) -> Work:
    path = coco(count, 7 * count)
    return lambda: first_rows(jdi.open_source(path), masks=True)


@job(1300)
def coco_classes_through_repeat_rare_and_convert(count: int) -> Work:
    path = coco(100, count, count, keypoints=["a", "b"])
    return lambda: (jdi.repeat_rare(jdi.open_source(path)), main(["convert", path, "out"]))


@job(1000)
def coco_keypoint_names(count: int) -> Work:
    path = coco(keypoints=[f"{side}_{i}" for i in range(count // 2) for side in ("left", "right")])
    return lambda: pipeline(jdi.open_source(path), keypoints=True).describe()


@job(1000)
def keypoints_picked_by_name(count: int) -> Work:
    names = [f"k{i}" for i in range(count)]
    source = [example(keypoints=np.zeros((1, count, 2)), keypoint_names=names)] * 2
    return lambda: first_rows(source, keypoints=jdi.Keypoints(names=tuple(names[::-1])))


@job(2000)
def voc_files(count: int) -> Work:
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    text, image = f"<annotation><object><name>a</name>{box}</object></annotation>", png()
    for index in range(count):
        Path(f"{index}.xml").write_text(text), Path(f"{index}.png").write_bytes(image)
    return lambda: first_rows(jdi.open_source("."))


@job(2000)
def yolo_files(count: int) -> Work:
    image = png()
    for index in range(count):
        Path(f"{index}.txt").write_text("0 .5 .5 .2 .2"), Path(f"{index}.png").write_bytes(image)
    return lambda: first_rows(jdi.open_source("."))


@job(10_000)
def csv_rows_each_of_its_own_class(count: int) -> Work:
    rows = (f"{i // 5}.png,c{i},1,1,9,9\n" for i in range(count))
    Path("a.csv").write_text("filename,class,xmin,ymin,xmax,ymax\n" + "".join(rows))
    return lambda: jdi.open_source("a.csv")


@job(800)
def objects_through_check_and_preview(count: int) -> Work:
    path = coco(1, count)
    return lambda: (main(["check", path, "--report", "a.html"]), main(["preview", path]))


@job(800)
def faulty_keypoints_through_check(count: int) -> Work:
    path = records([example(count, keypoints=np.full((count, 17, 2), 9.0))])
    return lambda: main(["check", path])


@job(1300)
def unknown_classes_through_check(count: int) -> Work:
    path = coco(count // 10, count, count)
    Path("a.pbtxt").write_text("".join(f'item {{ id: {i} name: "k{i}" }}' for i in range(1, count)))
    return lambda: main(["check", path, "--label-map", "a.pbtxt"])


@job(10_000_000)
def pixels_of_a_png(count: int) -> Work:
    source = [jdi.Example(png(math.isqrt(count)))] * 2
    return lambda: first_rows(source)


@job(10_000_000)
def pixels_of_a_png_through_check_and_convert(count: int) -> Work:
    path = records([jdi.Example(png(math.isqrt(count), "RGBA"))])
    return lambda: (main(["check", path]), main(["convert", path, "out", "--max-size", "999"]))
