"""Writes figures.npz from the recipes' references, which the project does not depend on.

    python tests/recipe_reference/record.py COCO_JSON COCO_IMAGES

It needs torchvision and Ultralytics. YOLO11's figures come from Ultralytics' own dataset class.
RT-DETR and DEIM are no packages, so theirs come from the torchvision transforms that they use,
joined as their configs say.
"""

import json
import os
import random
import sys
import tempfile
from pathlib import Path
from unittest import mock

os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=tempfile.mkdtemp())

import common
import numpy as np
import torch
import torchvision
import ultralytics
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2
from ultralytics.cfg import get_cfg
from ultralytics.data import YOLODataset, augment

DRAWS = 4000


def coco(annotations, folder):
    """Like `common.images`, without crowds."""
    content = json.loads(Path(annotations).read_text())
    for image in content["images"]:
        own = (each for each in content["annotations"] if each["image_id"] == image["id"])
        boxes = np.float32([each["bbox"] for each in own if not each["iscrowd"]]).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        yield np.array(Image.open(Path(folder, image["file_name"])).convert("RGB")), boxes


def yolo11(data, size):
    """Yields the name of each part of the training, and a function that draws a record's output."""
    root = Path(tempfile.mkdtemp())
    for name in ("images", "labels"):
        (root / name).mkdir()
    for number, (pixels, boxes) in enumerate(data):
        Image.fromarray(pixels).save(root / f"images/{number:03}.png")
        centred = torchvision.ops.box_convert(torch.from_numpy(boxes), "xyxy", "cxcywh").numpy()
        rows = np.pad(centred / np.tile(pixels.shape[1::-1], 2), [(0, 0), (1, 0)])
        np.savetxt(root / f"labels/{number:03}.txt", rows, "%g")
    classes = {"names": {0: "object"}, "nc": 1, "channels": 3}
    dataset = YOLODataset(
        str(root / "images"), data=classes, imgsz=size, cache="ram", hyp=get_cfg()
    )

    def draw(index):
        found = dataset[index]
        boxes = found["bboxes"].numpy()
        return found["img"].permute(1, 2, 0).numpy(), boxes, np.ones(len(boxes))

    yield "yolo11_mosaic", draw
    dataset.close_mosaic(get_cfg())
    yield "yolo11_final", draw


def detr_family(data, size):
    """Like `yolo11`."""
    sanitize = v2.SanitizeBoundingBoxes(min_size=1, labels_getter=None)
    plain = v2.Compose([sanitize, v2.RandomHorizontalFlip(), v2.Resize((size, size)), sanitize])
    distort = v2.RandomPhotometricDistort(p=0.5)
    crop = v2.RandomApply([v2.RandomIoUCrop()], p=0.8)
    strong = v2.Compose([distort, v2.RandomZoomOut(fill=0), crop, plain])
    affine = v2.RandomAffine(10, translate=(0.1, 0.1), scale=(0.5, 1.5), fill=0)

    def pair(picture, boxes):
        canvas = picture.size[::-1]
        return picture, tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=canvas)

    def load(index):
        return pair(Image.fromarray(data[index][0]), data[index][1].copy())

    def output(picture, boxes):
        centred = torchvision.ops.box_convert(boxes.data, "xyxy", "cxcywh").numpy() / size
        return np.asarray(picture), centred, np.ones(len(centred))

    def mosaic(index):
        indices = [index, *np.random.randint(len(data), size=3)]
        tiles = [v2.Resize(size // 2)(*load(each)) for each in indices]
        cell = np.max([picture.size for picture, _ in tiles], 0)
        grid, moved = Image.new("RGB", (2 * cell).tolist()), []
        for (picture, boxes), place in zip(tiles, np.ndindex(2, 2), strict=True):
            corner = tuple((cell * place[::-1]).tolist())
            grid.paste(picture, corner)
            moved.append(boxes.data + torch.tensor(corner * 2))
        return v2.Compose([affine, distort, plain])(*pair(grid, torch.cat(moved)))

    def either(index):
        return output(*(mosaic(index) if random.random() < 0.5 else strong(*load(index))))

    def dense(index):
        own = either(index)
        if random.random() < 0.5:
            return own
        other, share = either(random.randrange(len(data))), random.uniform(0.45, 0.55)
        weights = np.append(share * own[2], (1 - share) * other[2])
        return share * own[0] + (1 - share) * other[0], np.vstack([own[1], other[1]]), weights

    yield "rt_detr_strong", lambda index: output(*strong(*load(index)))
    yield "rt_detr_final", lambda index: output(*plain(*load(index)))
    yield "deim_mosaic", dense


def hsv_gains(draws):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    with mock.patch("numpy.random.uniform", return_value=np.array(draws)):
        changed = augment.RandomHSV(*common.HSV_LIMITS)({"img": pixels[..., ::-1].copy()})
    return pixels, changed["img"][..., ::-1]


def main():
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    figures = {}
    datasets = {"drawn": (common.images(), common.SIZE), "coco": (coco(*sys.argv[1:]), 640)}
    for dataset, (data, size) in datasets.items():
        data = list(data)
        for reference in (yolo11, detr_family):
            for part, draw in reference(data, size):
                measured = [common.measure(*draw(n % len(data))) for n in range(DRAWS)]
                for name, values in common.quantiles(measured).items():
                    figures[f"{dataset}/{part}/{name}"] = values.astype(np.float16)
    figures["hsv"] = [hsv_gains(draws) for draws in common.HSV_DRAWS]
    for number, (stored, output) in enumerate(common.LETTERBOXES):
        figures[f"letterbox/{number}"] = augment.LetterBox(output)(image=common.smooth(*stored))
    versions = f"torchvision {torchvision.__version__}, Ultralytics {ultralytics.__version__}"
    np.savez_compressed(Path(__file__).with_name("figures.npz"), **figures, versions=versions)


if __name__ == "__main__":
    main()
