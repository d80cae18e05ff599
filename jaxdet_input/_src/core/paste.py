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
    for plane, mask, window in zip(pasted, masks, windows, strict=True):
        (top, left), values = pasted_part(mask, window, to_stored, (height, width))
        part = plane[top : top + values.shape[0], left : left + values.shape[1]]
        part[:] = values >= 0.5 if masks.dtype == bool else values
    return pasted


def pasted_part(
    mask: np.ndarray, window: np.ndarray, to_stored: np.ndarray, shape: tuple[int, int]
) -> tuple[tuple[int, int], np.ndarray]:
    """Resamples one mask where its window lands. Returns that part's top left and its values."""
    nothing = (0, 0), np.zeros((0, 0), np.float32)
    if not (window[2:] > window[:2]).all() or not np.isfinite(window).all():
        return nothing
    start, stop = window.astype(float).reshape(2, 2, 1)
    corners = to_stored[:, :2] @ window[[[0, 0, 2, 2], [1, 3, 1, 3]]] + to_stored[:, 2:]
    top, left = np.floor(corners.min(1)).clip(0, shape).astype(int).tolist()
    bottom, right = np.ceil(corners.max(1)).clip(0, shape).astype(int).tolist()
    if top == bottom or left == right:
        return nothing
    to_part = np.vstack([to_stored - [[0, 0, top], [0, 0, left]], [0, 0, 1]])
    cells = np.reshape(mask.shape, (2, 1)) / (stop - start)
    to_mask = (np.linalg.inv(to_part)[:2] - start * [0, 0, 1]) * cells
    values = Image.fromarray(mask.astype(np.float32)).transform(
        (right - left, bottom - top),
        Image.Transform.AFFINE,
        to_mask[::-1, [1, 0, 2]].ravel().tolist(),  # Pillow has x first.
        Image.Resampling.BILINEAR,
    )
    return (top, left), np.asarray(values)
