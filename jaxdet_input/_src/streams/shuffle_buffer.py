"""A restorable version of tf.data's shuffle."""

from collections.abc import Sequence
from typing import Any, TypeVar

import grain

from jaxdet_input._src.core.arguments import Count, checked
from jaxdet_input._src.core.internals import KeepsElementSpec
from jaxdet_input._src.describe.description import Stage
from jaxdet_input._src.streams.buffer import Policy, SplitFn
from jaxdet_input._src.streams.stream import ShuffledStream

T = TypeVar("T")


def shuffle_buffer(
    dataset: grain.IterDataset[T] | grain.MapDataset[T] | Sequence[T],
    buffer_size: int,
    *,
    seed: int,
    reshuffle_each_iteration: bool = True,
) -> grain.IterDataset[T]:
    """Shuffles a stream as `tf.data.Dataset.shuffle` does, with a state that restores exactly.

    Each element is drawn uniformly from a buffer, and the next of the input takes its place. The
    whole order is uniform only if the buffer holds all the data.

    >>> list(shuffle_buffer(grain.MapDataset.range(8), 2, seed=0))
    [0, 1, 3, 2, 4, 6, 7, 5]

    Args:
        dataset: Must yield the same elements again when it is restored.
        buffer_size: The most elements held. Room that the data does not fill costs nothing.
        seed: Picks the order of every pass.
        reshuffle_each_iteration: Whether each pass has a new order. A pass is a new iterator, or
            an epoch of Grain's `RepeatIterDataset`. The state holds the number of the pass.

    Raises:
        ConfigError: If `dataset` or another argument is of the wrong type or out of range.
    """
    policy = Policy(
        seed=checked("seed", seed, int),
        capacity=checked("buffer_size", buffer_size, Count),
        reshuffle_each_iteration=checked(
            "reshuffle_each_iteration", reshuffle_each_iteration, bool
        ),
    )
    return ShuffleBuffer(dataset, policy)


class ShuffleBuffer(KeepsElementSpec, ShuffledStream):
    def __str__(self) -> str:
        return f"ShuffleBuffer(buffer_size={self.policy.capacity})"

    def splitter(self) -> SplitFn:
        return lambda element, number: [element]

    def join(self, rows: list[Any]) -> Any:
        if not rows:
            raise StopIteration
        return rows[0]

    def _stage(self, input_size: int | None) -> Stage:
        policy = self.policy
        arguments = {"buffer_size": policy.capacity, "seed": policy.seed}
        arguments["reshuffle_each_iteration"] = policy.reshuffle_each_iteration
        return Stage("shuffle_buffer", arguments, size=input_size)
