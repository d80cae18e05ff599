"""The order of a pipeline's records, from `EpochSampler` or any other Grain sampler."""

import bisect
import dataclasses
import functools
import hashlib
import sys
from collections.abc import Callable, Sized
from typing import Any, NamedTuple

import numpy as np

from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.internals import sampler_facts
from jaxdet_input._src.sampling.buckets import Windows
from jaxdet_input._src.sampling.sampler import EpochSampler, record_keys

_FINGERPRINT_POSITIONS = 256


@dataclasses.dataclass(frozen=True)
class OrderOptions:
    """The arguments of `Pipeline` that say which records come in which batch."""

    batch_size: int
    seed: int
    shuffle: bool
    num_epochs: int | None
    sampler: Any
    sample_1_of_n_examples: int
    remainder: str
    shuffle_buffer_size: int | None

    def span(self, start: int, stop: int) -> "Span":
        """Cuts these positions into batches."""
        return Span(start, stop, self.batch_size, self.remainder == "drop")


class Pool(NamedTuple):
    """Records that a stream draws from. `records` maps `range(size)` to indices of the source."""

    size: int
    records: Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Order:
    """Maps positions to indices of the source."""

    sampler: Any  # One of Grain's kind, which picks among `epoch_length` records.
    epoch_length: int
    stride: int  # The sampler's record `k` is the source's record `k * stride`.

    def __post_init__(self) -> None:
        if not hasattr(self.sampler, "__getitem__"):
            raise ConfigError(f"sampler must be a Grain sampler, but is {self.sampler!r}.")
        size, shard_options, *_ = sampler_facts(self.sampler)
        if (shards := getattr(shard_options, "shard_count", 1)) > 1:
            raise ConfigError(
                f"The sampler is sharded {shards} ways. The pipeline gives each host its rows of "
                "one global stream, so leave out shard_options."
            )
        if size not in (None, self.epoch_length):
            raise ConfigError(
                f"The sampler was made for {size} records, but there are {self.epoch_length}."
            )

    @functools.cached_property
    def length(self) -> int:
        """Returns the number of positions, or `sys.maxsize` if the stream is endless."""
        if isinstance(self.sampler, Sized):
            return len(self.sampler)
        return bisect.bisect_left(range(sys.maxsize), True, key=self._is_past_end)

    @property
    def lookahead(self) -> int:
        """Returns how many positions `records` looks up in about the time of one."""
        return 512 if isinstance(self.sampler, EpochSampler) else 1

    @property
    def pools(self) -> list[Pool]:
        """Returns the records that can be drawn. Another sampler may leave some out on purpose."""
        if isinstance(self.sampler, EpochSampler):
            return [Pool(self.epoch_length, lambda places: places * self.stride)]
        return [Pool(min(self.length, self.epoch_length), self.records)]

    def records(self, positions: np.ndarray) -> np.ndarray:
        """Returns the source's index at each position."""
        if isinstance(self.sampler, EpochSampler):
            return record_keys(self.sampler, positions) * self.stride
        keys = [self.sampler[position].record_key for position in positions.tolist()]
        for position, key in zip(positions, keys, strict=True):
            if key is None or not 0 <= key < self.epoch_length:
                raise ConfigError(
                    f"The sampler gives record {key} at position {position}, but there are "
                    f"{self.epoch_length} records."
                )
        return np.array(keys, np.int64) * self.stride

    def fingerprint(self) -> str:
        """Identifies the order, whatever its number of epochs. Saved states hold this text."""
        if not isinstance(self.sampler, EpochSampler):
            first = np.arange(min(self.length, self.epoch_length, _FINGERPRINT_POSITIONS))
            digest = hashlib.sha256(self.records(first).astype("<i8").tobytes()).hexdigest()
            name = f"custom {digest[:16]}"
        elif self.sampler.shuffle:
            name = f"shuffled with seed {self.sampler.seed}"
        else:
            name = "unshuffled"
        return name if self.stride == 1 else f"{name}, 1 of {self.stride}"

    def _is_past_end(self, position: int) -> bool:
        try:
            self.sampler[position]
        except IndexError:
            return True
        return False


class StreamPoint(NamedTuple):
    """A place in a sequential source: a pass over it, and the state of that pass's iterator."""

    epoch: int = 0
    state: Any = None  # None at the start of the pass.


@dataclasses.dataclass(frozen=True)
class Span:
    """The positions from `start` up to `stop`, cut into batches."""

    start: int
    stop: int
    batch_size: int
    drop_remainder: bool
    windows: Windows | None = None  # Those within which buckets regroup the positions.
    point: StreamPoint | None = None  # Where `start` lies, if the source is sequential.

    @property
    def steps(self) -> int:
        """Returns the number of batches."""
        full, rest = divmod(max(self.stop - self.start, 0), self.batch_size)
        return full + (rest > 0 and not self.drop_remainder)

    @property
    def limit(self) -> int:
        """Returns where padding begins. With windows, a batch may hold positions after `stop`."""
        return self.windows.stop if self.windows else self.stop
