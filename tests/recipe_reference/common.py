"""What both sides of a comparison with a recipe's reference start from, and what they measure."""

import colorsys

import numpy as np

SIZE = 96
QUANTILES = (np.arange(400) + 0.5) / 400
# Changes of hue, saturation and value, as shares of their limits.
HSV_DRAWS = [(1, 0, 0), (0, 0.9, 0), (0, 0, 0.9), (-1, -0.8, -0.6)]
HSV_LIMITS = (0.1, 0.7, 0.4)
LETTERBOXES = [((37, 90), (64, 64)), ((120, 51), (64, 96)), ((20, 31), (64, 64))]


def images(count=40):
    """Pixels, and `xyxy` boxes in pixels. No pixel is grey, so that a grey one is fill."""
    rng = np.random.default_rng(0)

    def colour():
        return 255 * np.array(colorsys.hsv_to_rgb(rng.random(), *rng.uniform(0.6, 0.95, 2)))

    for _ in range(count):
        size = rng.integers(60, 129, 2)
        shade = np.linspace(0.6, 1, size[1])[None, :, None]
        pixels, boxes = np.ones((*size, 1)) * shade * colour(), []
        for share in -np.sort(-np.exp(rng.uniform(-3, -0.3, rng.integers(0, 10)))):
            extent = (share * size * rng.uniform(0.6, 1.3, 2)).astype(int).clip(2)
            top, left = start = rng.integers(0, size - extent + 1)
            bottom, right = start + extent
            pixels[top:bottom, left:right] = colour()
            boxes.append([left, top, right, bottom])
        yield pixels.astype(np.uint8), np.float32(boxes).reshape(-1, 4)


def smooth(height, width):
    """Red and green tell the row and the column."""
    rows, columns = np.indices((height, width))
    return np.dstack([2 * rows, 2 * columns, np.full_like(rows, 200)]).astype(np.uint8)


def measure(pixels, boxes, weights):
    """The figures of one output, from RGB values up to 255 and `cxcywh` fractions."""
    chroma = np.ptp(pixels, axis=-1)
    return {
        "objects": [len(boxes)],
        "brightness": [pixels.mean()],
        "chroma": [chroma.mean()],
        "fill": [(chroma < 1.5).mean()],
        "width": boxes[:, 2],
        "height": boxes[:, 3],
        "off_centre": np.abs(boxes[:, :2] - 0.5).ravel(),
        "weight": weights,
    }


def quantiles(measured):
    """The distribution of each figure over many outputs."""
    joined = {name: np.concatenate([each[name] for each in measured]) for name in measured[0]}
    return {k: np.quantile(v, QUANTILES, method="inverted_cdf") for k, v in joined.items()}
