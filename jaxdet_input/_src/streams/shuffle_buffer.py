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

    Use it for data that can only be read in sequence. Each element is drawn uniformly from a
    buffer, and the next element of the input takes its place. The whole order is uniform only if
    the buffer holds all the data. The random numbers are not TensorFlow's: the order depends on the
    seed, and on no library's version.

    **Resuming.** The iterator's `get_state` gives a few hundred bytes of JSON at any buffer size,
    which Grain's checkpoint handlers can keep. The state holds the arguments, the number of the
    pass, the number of elements yielded and one earlier state of the input, but no element. After
    `set_state`, the rest of the pass and all later passes are those that the first run would have
    had.

    - A restore refills the buffer by reading the input again from the oldest element that the
      buffer held. For a buffer of `n`, that is about `n ln n` elements, or 100,000 for 10,000,
      however long the run has been. So shuffle before you decode.
    - The input must restore exactly too, and the state has no fingerprint of its data. A state that
      was saved with other arguments raises a `StateError`.
    - After an error of the input, the iterator stays where it was, and `next` tries again.
    - To interleave files, shuffle after `InterleaveIterDataset`, and repeat after the shuffle.
      Grain's repeat directly over its interleave does not restore exactly, and the state of an
      interleave does not hold the pass of a shuffle that it has yet to open.

    **Repeating.** Grain's `RepeatIterDataset` gets a new order in each epoch if only maps, filters,
    batches, limits, mixes, zips and thread prefetch lie between the shuffle and the repeat. Any
    other stage keeps the first order, with a warning. Put the repeat before `mp_prefetch`, whose
    workers start from the same pass in every epoch and in every new iterator. Only `describe` can
    warn of that.

    Grain's repeat starts an epoch by restoring its first state. To tell that from your own restore,
    the shuffle recognises its caller by the names of Grain's private iterators. That is tested with
    the Grain version in `constraints.txt`. With another version, check that two epochs differ.

    Args:
        dataset: A Grain `IterDataset`, a `MapDataset` or a sequence.
        buffer_size: The most elements that the buffer holds. Room that the data does not fill costs
            no memory, so a huge number means "all of it".
        seed: Picks the order of every pass.
        reshuffle_each_iteration: Whether each pass has a new order. A pass is a new iterator, or an
            epoch of Grain's `RepeatIterDataset`.

    Returns:
        A Grain `IterDataset` of the same elements. If they are `Example`s, it can be the source of
        a `Pipeline`.

    Raises:
        ConfigError: If `dataset` or another argument is of the wrong type or out of range.

    Examples:
        A small buffer moves elements only a little, and each pass has its own order.

        >>> shuffled = jdi.shuffle_buffer(range(8), 2, seed=0)
        >>> list(shuffled)
        [0, 1, 3, 2, 4, 6, 7, 5]
        >>> list(shuffled)
        [1, 0, 3, 4, 5, 6, 7, 2]

        A new dataset carries on from a saved state.

        >>> import json
        >>> stream = iter(jdi.shuffle_buffer(range(8), 2, seed=0))
        >>> next(stream), next(stream), next(stream)
        (0, 1, 3)
        >>> saved = json.dumps(stream.get_state())
        >>> resumed = iter(jdi.shuffle_buffer(range(8), 2, seed=0))
        >>> resumed.set_state(json.loads(saved))
        >>> list(resumed)
        [2, 4, 6, 7, 5]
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
