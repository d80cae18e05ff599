"""Decides which objects each tile of an image has."""

from typing import NamedTuple

import numpy as np

from jaxdet_input._src.core.boxes import BOX_TOLERANCE
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.limits import check_num_objects
from jaxdet_input._src.core.rotated import area_within, in_order
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.sources.tiles.grid import Grid


class TileObjects(NamedTuple):
    """The objects of one tile.

    Attributes:
        indices: In the image's example, rising.
        shares: How much of each shows. It is NaN for a faulty box, which is passed on as it is.
        lost: Those that no tile has, and of which this one shows the most.
    """

    indices: np.ndarray
    shares: np.ndarray
    lost: np.ndarray


class ObjectsOnGrid:
    """Measures every object of an image against the tiles that it touches.

    A box that a pipeline would refuse goes into every tile, so that none passes for background. One
    that it would drop and count goes into the first.
    """

    def __init__(self, example: Example, size: Size, grid: Grid, min_visible: float) -> None:
        check_num_objects(len(boxes := example.boxes.astype(float)))
        is_nan = np.isnan(boxes).any(1)
        is_refused = (np.abs(boxes - 0.5) > 0.5 + BOX_TOLERANCE).any(1)
        self._is_refused = ~is_nan & (is_refused | (boxes[:, 2:] < boxes[:, :2]).any(1))
        # The rounding keeps a box that ends at a tile's edge from leaving a trace beyond it.
        pixels = (np.nan_to_num(boxes).clip(0, 1) * np.tile(size, 2)).round(2)
        self._is_faulty = is_nan | self._is_refused | (pixels[:, 2:] <= pixels[:, :2]).any(1)
        tiles, objects = grid.touching(np.where(self._is_faulty[:, None], 0, pixels))
        shares = _shares(pixels[objects], _corners(example, size)[objects], grid.windows(tiles))
        stays = (shares > 1e-9) & (shares >= min_visible - 1e-6)
        order = np.flatnonzero(stays)[np.argsort(tiles[stays], kind="stable")]
        self._tiles, self._objects, self._shares = tiles[order], objects[order], shares[order]
        lost = np.flatnonzero(~np.isin(objects, self._objects))
        lost = lost[np.argsort(-shares[lost], kind="stable")]
        self._lost, best = np.unique(objects[lost], return_index=True)
        self._lost_tiles = tiles[lost[best]]

    def of_tile(self, number: int) -> TileObjects:
        own = slice(*np.searchsorted(self._tiles, [number, number + 1]))
        faulty = np.flatnonzero(self._is_refused if number else self._is_faulty)
        indices = np.concatenate([self._objects[own], faulty])
        shares, order = np.append(self._shares[own], faulty * np.nan), indices.argsort()
        return TileObjects(indices[order], shares[order], self._lost[self._lost_tiles == number])


def usable_corners(example: Example) -> np.ndarray:
    """Returns each rotated box's corners in order, or NaN where it has none that can be cut."""
    absent = np.full((len(example.boxes), 4, 2), np.nan)
    try:
        corners = np.asarray(example.rotated_boxes, float).reshape(absent.shape)
    except (TypeError, ValueError):  # A pipeline that asks for them names it.
        return absent
    is_near = np.all((corners > -1) & (corners < 2), (1, 2), keepdims=True)
    return in_order(np.where(is_near, corners, np.nan))[0]


def _corners(example: Example, size: Size) -> np.ndarray:
    return (usable_corners(example) * size).round(2)


def _shares(boxes: np.ndarray, corners: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Returns the share of each rotated box, or else of the upright one, in its own window."""
    cut = boxes.clip(np.tile(windows[:, :2], 2), np.tile(windows[:, 2:], 2))
    shares = ((cut[:, 2:] - cut[:, :2]) / (boxes[:, 2:] - boxes[:, :2])).prod(1)
    rows = np.flatnonzero((shares < 1) & ~np.isnan(corners[:, 0, 0]))
    part, whole = (area_within(corners[rows], each[rows]) for each in (cut, boxes))
    shares[rows] = np.where(whole > 1e-6, part / whole.clip(1e-6), shares[rows])
    return shares
