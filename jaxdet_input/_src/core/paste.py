"""Puts predicted masks back on the stored image."""

import numpy as np
from PIL import Image


def paste_masks(
    masks: np.ndarray, windows: np.ndarray, to_stored: np.ndarray, shape: np.ndarray
) -> np.ndarray:
    """Resamples the masks `[n, h, w]` of one row onto the stored image, of size `shape`.

    `windows` says what each mask covers, as `yxyx` in output pixels. `to_stored` is the affine map
    from `(y, x, 1)` in those pixels to the stored image's.
    """
    height, width = shape.tolist()
    pasted = np.zeros((len(masks), height, width), bool if masks.dtype == bool else np.float32)
    to_output = np.linalg.inv(np.vstack([to_stored, [0, 0, 1]]))[:2]
    for index in np.flatnonzero((windows[:, 2:] > windows[:, :2]).all(1)):
        start, stop = windows[index].reshape(2, 2, 1)
        cells = np.reshape(masks.shape[1:], (2, 1)) / (stop - start)
        to_mask = (to_output - start * [0, 0, 1]) * cells
        values = Image.fromarray(masks[index].astype(np.float32)).transform(
            (width, height),
            Image.Transform.AFFINE,
            to_mask[::-1, [1, 0, 2]].ravel().tolist(),  # Pillow has x first.
            Image.Resampling.BILINEAR,
        )
        pasted[index] = np.asarray(values) >= 0.5 if masks.dtype == bool else values
    return pasted
