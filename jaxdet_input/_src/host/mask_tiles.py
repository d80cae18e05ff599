"""Cuts a row's masks into squares, of which only those on an outline differ from one another.

Masks are sent as distinct tiles and not as crops to their boxes, because a stored mask may reach
outside its box, an outline is smaller than an area, and a tile is one long gather on a TPU. Each
row has its own buffer, because what fits into a shared one would depend on the rows per device.
"""

import numpy as np

from jaxdet_input._src.core.raw_batch import TILE, TILE_BYTES


def cut_into_tiles(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the number of each mask's tile at each place, and the tiles, which count from 1.

    >>> index, tiles = cut_into_tiles(np.full((1, 32, 72), 0b010, np.uint8))
    >>> index[:3].tolist(), np.unpackbits(tiles, 1).sum(1).tolist()
    ([[[0, 0, 0]], [[2, 2, 1]], [[0, 0, 0]]], [256, 1024])
    """
    count, height, width = planes.shape
    down, across = -(-height // TILE), -(-width // TILE)
    if height % TILE or width % TILE:
        planes = np.pad(planes, [(0, 0), (0, -height % TILE), (0, -width % TILE)])
    # A square's row as one element, so that NumPy moves no single bytes.
    strips = planes.view(f"V{TILE}").reshape(count, down, TILE, across).swapaxes(2, 3)
    squares = np.ascontiguousarray(strips).reshape(-1, TILE).view(np.uint64)
    places = np.flatnonzero(squares.any(1))
    by_mask = _by_mask(squares[places])
    which, mask = np.nonzero(by_mask.any(2))
    used = by_mask[which, mask].view(f"V{TILE_BYTES}")
    tiles, numbers = np.unique(used, return_inverse=True)
    index = np.zeros((count, 8, down * across), np.int32)
    plane, place = np.divmod(places[which], down * across)
    index[plane, mask, place] = numbers.ravel() + 1
    return index.reshape(-1, down, across), tiles.view(np.uint8).reshape(-1, TILE_BYTES)


def halved(planes: np.ndarray) -> np.ndarray:
    """Halves the resolution. A pixel has each mask that any of its four had, so none vanishes."""
    for axis in (1, 2):
        planes = np.bitwise_or.reduceat(planes, np.arange(0, planes.shape[axis], 2), axis)
    return planes


def _by_mask(squares: np.ndarray) -> np.ndarray:
    """Turns squares of bytes, each eight masks of one pixel, into a tile for each mask.

    In each eight rows, bit `k` of row `r` changes places with bit `r` of row `k`. That is a
    transposition of 8 x 8 bits, in three rounds that swap blocks of 4, 2 and 1.
    """
    words = TILE // 8  # In a row. It is also the number of groups of eight rows.
    for span, lower in ((4, 0x0F), (2, 0x33), (1, 0x55)):
        pairs = squares.reshape(-1, 2, span * words)
        differences = (pairs[:, 0] >> span ^ pairs[:, 1]) & np.uint64(lower * 0x0101010101010101)
        pairs[:, 0] ^= differences << span
        pairs[:, 1] ^= differences
    return squares.reshape(-1, words, 8, words).swapaxes(1, 2).reshape(-1, 8, words * words)
