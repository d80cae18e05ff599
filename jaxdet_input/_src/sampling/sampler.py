"""The library's own Grain sampler.

Grain's shuffle is not a permutation at some sizes, 65,537 among them, and it shuffles within a
fixed shard for each host. This sampler uses swap-or-not instead, keyed by a hash of the seed and
the epoch, in plain integer arithmetic so that no library's version can change the order.
"""

import dataclasses
import functools
import operator
import sys
from typing import Any

import numpy as np

from jaxdet_input._src.core.arguments import Count, check_fields
from jaxdet_input._src.core.internals import Unsharded
from jaxdet_input._src.sampling.hashing import derive, root_key
from jaxdet_input._src.sampling.permutation import permute

_BLOCK = 512


@dataclasses.dataclass(frozen=True)
class EpochSampler(Unsharded):
    """A Grain sampler that visits each record once per epoch, in a fresh uniform order.

    This is the order in which a `Pipeline` draws from a single source without repeats. Use it to
    find out which record comes when, or to give a stock `grain.DataLoader` the same order.

    The sampler is indexed by position, the number of examples that came before, counted across
    epochs. `sampler[position]` is a `grain.RecordMetadata` whose `record_key` is the record's
    index, and a position outside the epochs raises an `IndexError`. Any position costs the same,
    and no permutation is stored. `len(sampler)` is the number of positions, or `sys.maxsize` if
    there is no end.

    In the other direction, the argument `sampler` of `Pipeline` takes any Grain sampler that is not
    sharded. Whether each record comes once per epoch is then up to that sampler.

    Args:
        num_records: The number of records, which is the length of an epoch.
        seed: Picks the order of every epoch.
        shuffle: Whether to shuffle. If not, records come in their stored order.
        num_epochs: The number of epochs, or None for an endless stream.

    Raises:
        ConfigError: If an argument has the wrong type, or a count is below 1.

    Examples:
        >>> sampler = jdi.EpochSampler(5, seed=1, num_epochs=2)
        >>> [sampler[position].record_key for position in range(10)]
        [4, 2, 0, 3, 1, 4, 1, 3, 2, 0]

        It tells which records a pipeline's batch has, without reading them.

        >>> pipeline = jdi.Pipeline.from_config("demo/shapes.yaml")
        >>> sampler = jdi.EpochSampler(len(pipeline.source), seed=pipeline.seed)
        >>> second = [sampler[position].record_key for position in range(16, 32)]
        >>> second == pipeline.batch_at(1).record_index.tolist()
        True
    """

    num_records: Count
    _: dataclasses.KW_ONLY
    seed: int = 0
    shuffle: bool = True
    num_epochs: Count | None = None

    def __post_init__(self) -> None:
        check_fields(self)

    def __len__(self) -> int:
        """Returns the number of positions, or `sys.maxsize` if endless, as Grain does."""
        if self.num_epochs is None:
            return sys.maxsize
        return min(self.num_epochs * self.num_records, sys.maxsize)

    def __getitem__(self, position: int) -> Any:
        """Returns the `grain.RecordMetadata` of a position, which counts across epochs.

        Raises:
            IndexError: If `position` is negative or past the last epoch.
        """
        import grain  # It imports Orbax, which neither a worker nor a plain `import` needs.

        position = operator.index(position)
        if not 0 <= position < len(self):
            raise IndexError(f"Position {position} is outside [0, {len(self)}).")
        block, offset = divmod(position, _BLOCK)
        key = np.array([root_key(self.seed, "grain")[0], position], np.uint64)
        return grain.RecordMetadata(
            index=position,
            record_key=int(_block(self, block)[offset]),
            rng=np.random.Generator(np.random.Philox(key=key)),
        )


def record_keys(sampler: EpochSampler, positions: np.ndarray) -> np.ndarray:
    """Returns the record at each position."""
    epochs, places = np.divmod(positions, sampler.num_records)
    if not sampler.shuffle:
        return places
    return permute(places, sampler.num_records, derive(root_key(sampler.seed, "order"), epochs))


@functools.lru_cache(maxsize=16)
def _block(sampler: EpochSampler, block: int) -> np.ndarray:
    """Returns a block of records, which costs little more than the one that Grain asks for."""
    return record_keys(sampler, np.arange(_BLOCK) + block * _BLOCK)
