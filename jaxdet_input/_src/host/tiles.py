"""Cuts a row's planes of masks into squares, of which few are distinct."""

import numpy as np

from jaxdet_input._src.core.raw_batch import TILE

TILE_BYTES = TILE * TILE


def cut_into_tiles(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the number of the tile at each place, and the distinct tiles, which count from 1.

    >>> index, tiles = cut_into_tiles(np.ones((1, 16, 40), np.uint8))
    >>> index.tolist(), tiles.sum(1).tolist()
    ([[[2, 2, 1]]], [128, 256])
    """
    count, height, width = planes.shape
    down, across = -(-height // TILE), -(-width // TILE)
    if height % TILE or width % TILE:
        planes = np.pad(planes, [(0, 0), (0, -height % TILE), (0, -width % TILE)])
    # A tile's row as one element, and then the whole tile, so that NumPy moves no single bytes.
    strips = planes.view(f"V{TILE}").reshape(count, down, TILE, across).swapaxes(2, 3)
    squares = np.ascontiguousarray(strips).reshape(-1, TILE)
    is_used = squares.view(np.uint64).any(1)
    tiles, numbers = np.unique(squares[is_used].view(f"V{TILE_BYTES}"), return_inverse=True)
    index = np.zeros(len(squares), np.int32)
    index[is_used] = numbers.ravel() + 1
    return index.reshape(count, down, across), tiles.view(np.uint8).reshape(-1, TILE_BYTES)


def halved(planes: np.ndarray) -> np.ndarray:
    """Halves the resolution. A pixel has each mask that any of its four had, so none vanishes."""
    for axis in (1, 2):
        planes = np.bitwise_or.reduceat(planes, np.arange(0, planes.shape[axis], 2), axis)
    return planes
