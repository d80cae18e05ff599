"""The pictures and summaries on which AutoAugment and JPEG quality are compared with TFOD.

`make_autoaugment_reference.py` imports this in TFOD's environment, so it needs only NumPy.
"""

from pathlib import Path

import numpy as np

REFERENCE = Path(__file__).parent / "reference"
POLICIES = ("v0", "v1", "v2", "v3", "test")
DRAWS = 2000
# The first two overlap, and the last touches an edge.
BOXES = np.float32([[0.11, 0.16, 0.83, 0.52], [0.31, 0.43, 0.97, 0.93], [0, 0.71, 0.22, 0.91]])

# Single steps run on a picture that the longest shift leaves a part of. Every random number is
# one of these, which give either sign.
STEP_SIZE = (212, 236)
FIXED_DRAWS = (0.3, 0.8)

# Whole policies run on a picture that is shrunk by this much, with TFOD's lengths divided by it.
POLICY_SIZE, SHRINK = (48, 64), 5

JPEG_SIZES = ((37, 53), (26, 20), (32, 16), (9, 3), (1, 1))
QUALITIES = (0, 10, 35, 60, 85, 100)
JPEG_ARGUMENTS = {"min_jpeg_quality": 5, "max_jpeg_quality": 60, "random_coef": 0.2}


def picture(height, width):
    """Ramps, a chequerboard and noise. No channel reaches black or white."""
    y, x = np.mgrid[:height, :width] / np.array([height, width])[:, None, None]
    smooth = np.dstack([20 + 190 * y**2, 50 + 130 * x, 60 + (y * 5 // 1 + x * 7 // 1) % 2 * 110])
    return (smooth + np.random.RandomState(0).randint(0, 32, smooth.shape)).astype(np.uint8)


def sampled(image):
    """A lattice of pixels that meets every row and every column several times."""
    rows, columns = np.indices(image.shape[:2])
    return image[(7 * rows + columns) % 61 == 0]


def summarize(images, boxes):
    """Figures on a scale from 0 to 255 for each example. `boxes` has zeros for those dropped."""
    images = np.asarray(images, np.float32)
    count, height, width, _ = images.shape
    quarters = images.reshape(count, 2, height // 2, 2, width // 2, 3).mean((2, 4))
    return np.column_stack(
        [
            quarters.reshape(count, -1),
            images.std((1, 2)),
            np.abs(np.diff(images, axis=2)).mean((1, 2)),
            255 * (images == 128).all(-1).mean((1, 2)),
            255 * np.sum(boxes, 1) / len(BOXES),
        ]
    )


def jpeg_figures(images):
    """How far each image is from the original, channel by channel."""
    return np.abs(np.asarray(images, np.float32) - picture(*JPEG_SIZES[0])[None]).mean((1, 2))


def percentiles(figures):
    return np.quantile(figures, np.linspace(0, 1, 101), axis=0, method="lower").astype("float32")


def largest_cdf_gap(ours, theirs, slack):
    """The Kolmogorov-Smirnov distance, from percentiles and blind to a shift of `slack`."""
    points = np.concatenate([ours, theirs])[:, None]
    pairs = (ours, theirs), (theirs, ours)
    return max(((a <= points).mean(1) - (b <= points + slack).mean(1)).max() for a, b in pairs)
