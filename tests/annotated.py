"""One small dataset, written in each format of annotations."""

import json

import numpy as np
from helpers import encode, small_pipeline
from PIL import Image

HEIGHT, WIDTH = 40, 80
PIXELS = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
PIXELS[10:30, 8:40] = 255
MASK = PIXELS[..., 0] > 0
JPEG = encode(PIXELS, "JPEG")
BOX = [0.25, 0.1, 0.75, 0.5]
POLYGON = [8, 10, 40, 10, 40, 30, 8, 30]
YOLO_ROW = "1 0.3 0.5 0.4 0.5\n"
CSV = "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,80,40,dog,8,10,40,30\n"
CATEGORIES = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def turned(orientation=6, format="JPEG"):
    """Stored so that `PIXELS` is what a viewer shows."""
    stored = {
        **{1: PIXELS, 2: PIXELS[:, ::-1], 3: PIXELS[::-1, ::-1], 4: PIXELS[::-1]},
        **{5: PIXELS.swapaxes(0, 1), 6: np.rot90(PIXELS), 8: np.rot90(PIXELS, -1)},
        7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    }[orientation]
    tags = Image.Exif()
    tags[274] = orientation
    return encode(stored, format, exif=tags)


def image(**fields):
    return _without({"id": 7, "file_name": "a.jpg", "height": HEIGHT, "width": WIDTH} | fields)


def annotation(**fields):
    return _without({"id": 1, "image_id": 7, "category_id": 2, "bbox": [8, 10, 32, 20]} | fields)


def _without(fields):
    return {name: value for name, value in fields.items() if value is not ...}


def coco(annotations=None, images=None, categories=CATEGORIES):
    annotations = [annotation()] if annotations is None else annotations
    return json.dumps(
        {"images": images or [image()], "annotations": annotations, "categories": categories}
    )


def voc(filename="a.jpg", name="dog", size=(WIDTH, HEIGHT), xmin=8, inside=""):
    return (
        f"<annotation><filename>{filename}</filename>"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"<object>{inside}<name>{name}</name><bndbox><xmin>{xmin}</xmin><ymin>10</ymin>"
        "<xmax>40</xmax><ymax>30</ymax></bndbox></object></annotation>"
    )


DATASETS = {
    "coco": {"annotations/instances_train.json": coco(), "train/a.jpg": JPEG},
    "voc": {"Annotations/a.xml": voc(), "JPEGImages/a.jpg": JPEG},
    "csv": {"labels.csv": CSV, "images/a.jpg": JPEG},
    "yolo": {
        "data.yaml": "train: images\nnames: [cat, dog]",
        "labels/a.txt": YOLO_ROW,
        "images/a.jpg": JPEG,
    },
}


def assert_is_the_dog(source, index=0):
    example = source[index]
    assert [source.label_map.names[label] for label in example.labels] == ["dog"]
    np.testing.assert_allclose(example.boxes, [BOX], atol=1e-6)
    return example


def names_of(source):
    """The class names of each record."""
    return [[source.label_map.names[label] for label in example.labels] for example in source]


def loaded_counts(source, **arguments):
    """Loads every record once on the host, and returns what the iterator counted."""
    pipeline = small_pipeline(source, shuffle=False, num_epochs=1, **arguments)
    with pipeline.host_batches() as batches:
        list(batches)
        return {kind: count for kind, count in batches.counts.items() if count}
