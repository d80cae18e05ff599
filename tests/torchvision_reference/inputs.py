"""What both sides of a comparison with torchvision or OpenCV start from."""

import numpy as np

SIZE = (60, 80)
# In pixels, as (ymin, xmin, ymax, xmax).
BOXES = np.float32([[6, 10, 46, 52], [30, 44, 55, 75], [12, 60, 21, 69]])
# Dark, bright and far from grey on average, so that clipping and the picture's mean matter.
SWATCHES = np.uint8(
    [[[250, 240, 30], [200, 40, 60], [20, 160, 90]], [[255, 250, 245], [114] * 3, [40, 10, 5]]]
)
# Hue, saturation and value, in OpenCV's units.
HSV_SHIFTS = [(4, 0, 0), (0, 29, 0), (0, 0, -29), (-4, -20, 25), (70, 29, 29)]
# Degrees of rotation and of shear along y and x, the shares shifted along y and x, and the scale.
AFFINE_DRAWS = [(25, -12, 18, 0.11, -0.07, 0.8), (-10, 15, 6, -0.04, 0.16, 1.3)]
YOLOX_OUTPUT = (40, 48)


def colours():
    """Random ones, and rows of greys and of the corners of the RGB cube."""
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    pixels[0] = np.arange(16)[:, None] * 17
    pixels[1, :8] = np.indices((2, 2, 2)).reshape(3, 8).T * 255
    return pixels


def ramps():
    """Red and green tell the row and the column."""
    rows, columns = np.indices(SIZE)
    return np.dstack([4 * rows, 3 * columns, np.full(SIZE, 200)]).astype(np.uint8)
