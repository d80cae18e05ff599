"""The order of several sources taken in turns, and of records that repeat.

Like `EpochSampler`'s, it is a function of the position in integer arithmetic, and saved states
depend on it.

A mix is a tree of two-way splits. Of the first `n` draws of a split, one side has `n` times its
share, rounded. One division thus gives both the side of a draw and its position within that side.
"""

import dataclasses
import functools
import hashlib
import sys
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from jaxdet_input._src.sampling.hashing import derive, root_key
from jaxdet_input._src.sampling.order import Pool
from jaxdet_input._src.sampling.permutation import permute
from jaxdet_input._src.sampling.repeats import Repeats

_MAX_PERIOD = 2**31  # Its square fits int64.


@dataclasses.dataclass(frozen=True, eq=False)
class SourceStream:
    """The endless stream of one source: pass after pass, each in an order of its own."""

    indices: range  # Its records among those of all sources.
    number: int  # Tells its orders from those of the other sources.
    factors: np.ndarray | None = None  # How often each record comes in a pass, in `FACTOR_ONE`s.

    @property
    def epoch_length(self) -> int:
        """Returns the length of one pass, repeats included."""
        return self._repeats.epoch_length if self._repeats else len(self.indices)

    def records(self, draws: np.ndarray, seed: int, shuffle: bool) -> np.ndarray:
        """Returns the record of each draw, where `draws` count within this source."""
        passes, places = np.divmod(draws, self.epoch_length)
        if shuffle:
            keys = derive(root_key(seed, f"order of source {self.number}"), passes)
            places = permute(places, self.epoch_length, keys)
        if self._repeats:
            words = derive(root_key(seed, f"repeats of source {self.number}"), passes)
            places = self._repeats.records(places, words)
        return self.index_of(places)

    def index_of(self, places: np.ndarray) -> np.ndarray:
        """Returns `indices[places]`."""
        return self.indices.start + places * self.indices.step

    def shares(self) -> Iterator[tuple["SourceStream", Fraction]]:
        yield self, Fraction(1)

    def __str__(self) -> str:
        factors = b"" if self.factors is None else self.factors.astype("<i8").tobytes()
        return f"{len(self.indices)}/{self.indices.step}/{hashlib.sha256(factors).hexdigest()}"

    @functools.cached_property
    def _repeats(self) -> Repeats | None:
        return None if self.factors is None else Repeats(self.factors)


@dataclasses.dataclass(frozen=True, eq=False)
class Interleaving:
    """Alternates two streams, so that `first` has `n * share`, rounded, of the first `n` draws."""

    first: "SourceStream | Interleaving"
    second: "SourceStream | Interleaving"
    share: Fraction

    @property
    def epoch_length(self) -> int:
        return self.first.epoch_length + self.second.epoch_length

    def records(self, draws: np.ndarray, seed: int, shuffle: bool) -> np.ndarray:
        """Returns the record of each draw, from the stream whose turn it is."""
        turns, period = self.share.as_integer_ratio()
        periods, rest = np.divmod(draws, period)
        within, progress = np.divmod(rest * turns + period // 2, period)
        of_first, is_first = periods * turns + within, progress + turns >= period
        records = np.empty_like(draws)
        for stream, own_draws, is_own in (
            (self.first, of_first, is_first),
            (self.second, draws - of_first, ~is_first),
        ):
            if is_own.any():
                records[is_own] = stream.records(own_draws[is_own], seed, shuffle)
        return records

    def shares(self) -> Iterator[tuple[SourceStream, Fraction]]:
        """Yields each source with its share of the stream."""
        for stream, share in ((self.first, self.share), (self.second, 1 - self.share)):
            yield from ((source, share * within) for source, within in stream.shares())

    def __str__(self) -> str:
        return f"({self.first} {self.share.numerator}:{self.share.denominator} {self.second})"


def interleave(
    streams: Sequence[SourceStream | Interleaving], weights: Sequence[Fraction]
) -> SourceStream | Interleaving:
    """Interleaves streams by weight, in a balanced tree.

    Each level of the tree adds less than 1 to the error of a stream's count in any window.
    """
    if len(streams) == 1:
        return streams[0]
    half = len(streams) // 2
    # This also takes the rounding out of floats, so that 0.1 and 0.3 are 1 and 3.
    share = Fraction(sum(weights[:half]), sum(weights)).limit_denominator(_MAX_PERIOD)
    first, second = (interleave(streams[part], weights[part]) for part in np.s_[:half, half:])
    return Interleaving(first, second, share)


@dataclasses.dataclass(frozen=True)
class MixedOrder:
    """Maps positions to indices of a mixed or rebalanced source. It stands in for an `Order`."""

    stream: SourceStream | Interleaving
    seed: int
    shuffle: bool
    num_epochs: int | None

    @functools.cached_property
    def epoch_length(self) -> int:
        """Returns the number of positions in one pass over every source."""
        return self.stream.epoch_length

    @property
    def length(self) -> int:
        return min(self.epoch_length * (self.num_epochs or sys.maxsize), sys.maxsize)

    @property
    def lookahead(self) -> int:
        """Returns how many positions to look up at once, since each source adds a fixed cost."""
        return 512 * min(len(self.pools), 8)

    @property
    def pools(self) -> list[Pool]:
        return [Pool(len(source.indices), source.index_of) for source, _ in self.stream.shares()]

    @property
    def is_even(self) -> bool:
        """Tells whether every epoch holds each record once."""
        shares = self.stream.shares()
        return all(share * self.epoch_length == len(source.indices) for source, share in shares)

    def records(self, positions: np.ndarray) -> np.ndarray:
        return self.stream.records(positions.astype(np.int64), self.seed, self.shuffle)

    def fingerprint(self) -> str:
        """Identifies the order, whatever its number of epochs. Saved states hold this text."""
        digest = hashlib.sha256(str(self.stream).encode()).hexdigest()[:16]
        shuffling = f"shuffled with seed {self.seed}" if self.shuffle else "unshuffled"
        return f"shares and repeats {digest}, {shuffling}"
