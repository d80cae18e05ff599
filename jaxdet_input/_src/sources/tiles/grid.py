"""Where an image's tiles lie."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from jaxdet_input._src.core.arguments import Arguments, Count, Fraction, Rule
from jaxdet_input._src.core.forms import as_shape
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.io.lazy import Window

_Overlap = Annotated[
    float, Rule("a share of the tile's side, at least 0 and below 1", lambda value: 0 <= value < 1)
]


class Grid(NamedTuple):
    """The tiles of one image, which are numbered row by row."""

    tops: np.ndarray
    lefts: np.ndarray
    size: Size

    def windows(self, numbers: np.ndarray) -> np.ndarray:
        """Returns these tiles as `yxyx` boxes in pixels."""
        rows, columns = np.divmod(numbers, len(self.lefts))
        starts = np.stack([self.tops[rows], self.lefts[columns]], -1)
        return np.concatenate([starts, starts + self.size], -1)

    def touching(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the pairs of a tile and a `yxyx` box in pixels that overlap, as two arrays."""
        (top, bottom), (left, right) = (
            (
                np.searchsorted(starts + self.size[axis], boxes[:, axis], "right"),
                np.searchsorted(starts, boxes[:, axis + 2]),
            )
            for axis, starts in enumerate((self.tops, self.lefts))
        )
        counts = (bottom - top).clip(0) * (right - left).clip(0)
        owners = np.repeat(np.arange(len(boxes)), counts)
        within = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        down, across = np.divmod(within, (right - left)[owners])
        return (top[owners] + down) * len(self.lefts) + left[owners] + across, owners


class Tiling(Arguments):
    """The arguments of `tile`. Saved states depend on the places that follow from them.

    >>> Tiling(100, 0.2).grid((250, 60))
    Grid(tops=array([  0,  80, 150]), lefts=array([0]), size=(100, 60))
    """

    size: tuple[Count, ...] | Count
    overlap: _Overlap = 0.2
    min_visible: Fraction = 0.1
    keep_empty: bool = True

    def validate(self) -> None:
        shape = as_shape("size", self.size) or ()
        object.__setattr__(self, "size", tuple(min(side, 2**31 - 1) for side in shape))

    def counts(self, sizes: np.ndarray) -> np.ndarray:
        """Returns how many tiles lie down and across images of these sizes."""
        return 1 - (-np.maximum(sizes - np.array(self.size), 0) // self._steps)

    def grid(self, size: Size) -> Grid:
        """Returns the tiles of an image. The last ones are moved inward, to end at its edge."""
        height, width = np.minimum(size, self.size).tolist()
        along = zip(self.counts(np.array(size)), self._steps, size, (height, width), strict=True)
        tops, lefts = (
            np.minimum(np.arange(n) * step, whole - own) for n, step, whole, own in along
        )
        return Grid(tops, lefts, (height, width))

    def starts(self, sizes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Returns the top and the left of one tile in each image of these sizes."""
        places = np.stack(np.divmod(numbers, self.counts(sizes)[..., 1]), -1)
        return np.minimum(places * self._steps, np.maximum(sizes - np.array(self.size), 0))

    def window(self, size: Size, number: int) -> Window:
        start = self.starts(np.array(size), np.array(number))
        return Window(*start.tolist(), *np.minimum(size, self.size).tolist())

    @property
    def _steps(self) -> np.ndarray:
        """Rounds the overlap up, so that no object that is smaller can be cut in every tile."""
        shared = [math.ceil(side * self.overlap - 1e-9) for side in np.array(self.size).tolist()]
        return np.maximum(np.subtract(self.size, shared), 1)
