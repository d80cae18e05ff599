"""Maps stored values to the 16-bit levels in which a pipeline with `pixel_range` sends them."""

from typing import NamedTuple

import numpy as np

_MOST = 2**16 - 1
_STRIP_VALUES = 2**15  # So many floats stay in the CPU's cache.


class PixelRange(NamedTuple):
    """The stored values that stand for black and for white.

    >>> PixelRange(0, 4095).levels(np.array([[-5, 1, 4095, np.nan]])).tolist()
    [[0, 16, 65520, 0]]
    """

    low: float
    high: float

    @property
    def white(self) -> int:
        """Returns the level of `high`. Where it can, it gives each whole value a whole level."""
        span = self.high - self.low
        return int(span) * (_MOST // int(span)) if span <= _MOST and span % 1 == 0 else _MOST

    def levels(self, values: np.ndarray) -> np.ndarray:
        """Returns uint16. Values outside the range are clipped, and NaN is black."""
        levels, rows = np.empty(values.shape, np.uint16), max(_STRIP_VALUES // values[0].size, 1)
        for top in range(0, len(values), rows):
            strip = values[top : top + rows].astype(float)
            np.fmin(np.fmax(strip, self.low, out=strip), self.high, out=strip)
            strip -= self.low
            strip *= self.white / (self.high - self.low)
            levels[top : top + rows] = np.rint(strip, out=strip)
        return levels

    def is_missed(self, levels: np.ndarray) -> bool:
        """Tells whether an image is nearly all black or all white, as under a wrong range."""
        few = levels[::7, ::7]
        return bool(max(np.mean(few < self.white / 16), np.mean(few == self.white)) >= 0.99)
