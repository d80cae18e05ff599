"""Writes figures.npz from real torchvision and OpenCV, which the project does not depend on.

python tests/torchvision_reference/make_figures.py  # where both are installed
"""

import random
from pathlib import Path

import cv2
import inputs
import numpy as np
import torch
import torchvision
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

DRAWS = 3000
XY = [1, 0, 3, 2]


def size_crop(image, boxes):
    """DETR draws two sides, and leaves the place to torchvision."""
    size = [random.randint(30, min(side, 70)) for side in inputs.SIZE]
    return v2.RandomCrop(size)(image, boxes)


MOVES = {
    "iou_crop": v2.RandomIoUCrop(),
    "strict_iou_crop": v2.RandomIoUCrop(sampler_options=[0.3, 0.7], trials=10),
    "zoom_out": v2.RandomZoomOut(),
    "shortest_size": v2.RandomShortestSize([30, 45, 75, 120], max_size=120),
    "size_crop": size_crop,
    "affine": v2.RandomAffine(30, translate=(0.2, 0.2), scale=(0.5, 1.5), shear=(-25, 25, -10, 10)),
}


def as_boxes():
    return tv_tensors.BoundingBoxes(inputs.BOXES[:, XY], format="XYXY", canvas_size=inputs.SIZE)


def as_image(pixels):
    """In floats, since with bytes every step rounds down."""
    return tv_tensors.Image(torch.from_numpy(pixels).permute(2, 0, 1) / 255)


def as_pixels(image):
    return 255 * image.permute(1, 2, 0).numpy()


def moved(transform):
    """The height, the width and the boxes of each draw. A dropped box is all zeros."""
    image, rows = tv_tensors.Image(torch.zeros(1, *inputs.SIZE)), []
    for _ in range(DRAWS):
        result, boxes = transform(image, as_boxes())
        boxes = v2.functional.clamp_bounding_boxes(boxes).numpy()[:, XY]
        boxes = boxes * (boxes[:, 2:] > boxes[:, :2]).all(1, keepdims=True)
        rows.append([*result.shape[1:], *boxes.ravel()])
    return rows


def distorted():
    transform, image = v2.RandomPhotometricDistort(), as_image(inputs.SWATCHES)
    return [as_pixels(transform(image)).ravel() for _ in range(DRAWS)]


def torchvision_affine(rotation, shear_y, shear_x, down, right, scale):
    """Its angles run the other way."""
    shift = [round(right * inputs.SIZE[1]), round(down * inputs.SIZE[0])]
    arguments = -rotation, shift, scale, [-shear_x, -shear_y]
    image = v2.functional.affine(as_image(inputs.ramps()), *arguments, InterpolationMode.BILINEAR)
    return as_pixels(image), v2.functional.affine(as_boxes(), *arguments).numpy()[:, XY]


def yolox_affine(rotation, shear_y, shear_x, down, right, scale):
    """OpenCV's rotation about the origin, then the shear and the shift. For `(x, y, 1)`."""
    height, width = inputs.YOLOX_OUTPUT
    along_x, along_y = np.tan(np.radians([shear_x, shear_y]))
    matrix = [[1, along_x], [along_y, 1]] @ cv2.getRotationMatrix2D((0, 0), rotation, scale)
    matrix[:, 2] = right * width, down * height
    return cv2.warpAffine(inputs.ramps(), matrix, (width, height)), matrix


def shifted_hsv(shifts):
    hsv = cv2.cvtColor(inputs.colours(), cv2.COLOR_RGB2HSV).astype(int) + shifts
    hsv[..., 0] %= 180
    return cv2.cvtColor(hsv.clip(0, 255).astype(np.uint8), cv2.COLOR_HSV2RGB)


def main():
    torch.manual_seed(0)
    random.seed(0)
    samples = {name: moved(transform) for name, transform in MOVES.items()}
    samples["photometric"] = distorted()
    # In eighths of a pixel or of a level, which is fine enough and compresses well.
    figures = {name: np.round(8 * np.array(s)).astype(np.int16).T for name, s in samples.items()}
    pixels, boxes = zip(*(torchvision_affine(*d) for d in inputs.AFFINE_DRAWS), strict=True)
    figures |= {"affine_pixels": np.round(pixels).astype(np.uint8), "affine_boxes": boxes}
    pixels, matrices = zip(*(yolox_affine(*d) for d in inputs.AFFINE_DRAWS), strict=True)
    figures |= {"yolox_pixels": pixels, "yolox_matrices": matrices}
    figures["hsv"] = [shifted_hsv(shifts) for shifts in inputs.HSV_SHIFTS]
    figures["versions"] = f"torchvision {torchvision.__version__}, OpenCV {cv2.__version__}"
    np.savez_compressed(Path(__file__).with_name("figures.npz"), **figures)


if __name__ == "__main__":
    main()
