"""Records that come more than once in an epoch of fixed length.

Saved states depend on these values, so they are worked out in integers and must never change.
"""

import math
from fractions import Fraction

import numpy as np

FACTOR_ONE = 2**20  # Factors are multiples of its inverse.


def lvis_factor(records_with_class: int, records: int, threshold: float) -> int:
    """Returns `max(1, sqrt(threshold / frequency))`, from Gupta, Dollar and Girshick (2019).

    >>> lvis_factor(1, 4000, 0.001) / FACTOR_ONE, lvis_factor(5, 4000, 0.001) / FACTOR_ONE
    (2.0, 1.0)
    """
    square = Fraction(str(threshold)) * records * FACTOR_ONE**2 // records_with_class
    return max(FACTOR_ONE, math.isqrt(square))


class Repeats:
    """Lays out an epoch: every record, then the certain copies, then those left to chance.

    A record with the factor 2.3 comes twice, and a third time in 3 epochs of 10. A coin for each
    record would make epochs differ in length. So the fractions are laid end to end on a circle, and
    an epoch takes those under evenly spaced points, turned by a random offset. There are as many
    points as whole units fit, which leaves an epoch less than one example short.
    """

    def __init__(self, factors: np.ndarray) -> None:
        self._size = len(factors)
        self._repeated = np.flatnonzero(factors > FACTOR_ONE)
        wholes, fractions = np.divmod(factors[self._repeated] - FACTOR_ONE, FACTOR_ONE)
        self._whole_ends, self._fraction_ends = np.cumsum(wholes), np.cumsum(fractions)
        self._sure, self._circle = self._size + int(wholes.sum()), int(fractions.sum())
        self.epoch_length = self._sure + self._circle // FACTOR_ONE

    def records(self, places: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Returns the record at each place of an epoch, given that epoch's random uint64."""
        records = places.copy()
        copies = (self._size <= places) & (places < self._sure)
        records[copies] = self._at(self._whole_ends, places[copies] - self._size)
        if (by_chance := places >= self._sure).any():
            spacing = self._circle // (self.epoch_length - self._sure)
            offsets = (words[by_chance] % self._circle).astype(np.int64)
            points = (offsets + (places[by_chance] - self._sure) * spacing) % self._circle
            records[by_chance] = self._at(self._fraction_ends, points)
        return records

    def _at(self, ends: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self._repeated[np.searchsorted(ends, points, side="right")]
