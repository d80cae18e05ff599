"""A restorable version of TensorFlow 1's shuffling queue."""

from collections.abc import Sequence
from typing import Any

import grain
import jax
import numpy as np

from jaxdet_input._src.core.arguments import Count, Natural, checked
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.describe.description import Stage, batched_size
from jaxdet_input._src.streams.buffer import Policy
from jaxdet_input._src.streams.rows import Shape, Splitter, flat_shapes
from jaxdet_input._src.streams.stream import ShuffledStream


def shuffle_batch(
    dataset: grain.IterDataset[Any] | grain.MapDataset[Any] | Sequence[Any],
    *,
    batch_size: int,
    capacity: int,
    min_after_dequeue: int,
    num_threads: int = 1,
    seed: int = 0,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
) -> grain.IterDataset[Any]:
    """Draws batches from a shuffling queue, as `tf.train.shuffle_batch` does.

    In TensorFlow, the timing of threads decides how full the queue is. Here it is full at the start
    of every batch, so the order follows from the seed alone. Every pass has the same order, so
    repeat the input rather than the batches. The iterator saves and restores its state exactly, as
    that of `shuffle_buffer` does.

    An example is an array, or a dict, tuple or list of arrays. Bytes and text are batched as arrays
    of objects.

    Args:
        dataset: A Grain `IterDataset`, a `MapDataset` or a sequence. All its examples must have the
            same fields, shapes and types.
        batch_size: The number of examples that a batch stacks. It may exceed `capacity`.
        capacity: The most examples in the queue. It must exceed `min_after_dequeue`.
        min_after_dequeue: The fewest examples that a draw leaves in the queue, until the input
            ends.
        num_threads: The number of threads that read a dataset with random access. An `IterDataset`
            is read in sequence, by whatever threads it has. The result never depends on it.
        seed: Picks the order.
        enqueue_many: Whether an element of `dataset` holds any number of examples along its first
            axis, instead of being one example.
        shapes: The shape of each array of one example, either in a tree like the example's or in a
            list, with a dict's keys in sorted order. By default, the shapes of the first example.
        allow_smaller_final_batch: Whether the last examples form a short batch. If not, they are
            dropped.

    Returns:
        A Grain `IterDataset` of batches. A batch has the structure of an example, with NumPy arrays
        of the shape `[batch_size, ...]`.

    Raises:
        ConfigError: If `dataset` or another argument is of the wrong type or out of range.
        DataError: While iterating, if an example's fields, shapes or types differ from the others'.

    Examples:
        >>> batches = jdi.shuffle_batch(range(7), batch_size=3, capacity=4, min_after_dequeue=2)
        >>> [batch.tolist() for batch in batches]
        [[2, 0, 1], [5, 4, 6]]
    """
    policy = Policy(
        seed=checked("seed", seed, int),
        capacity=checked("capacity", capacity, Count),
        min_after_dequeue=checked("min_after_dequeue", min_after_dequeue, Natural),
        batch_size=checked("batch_size", batch_size, Count),
        enqueue_many=checked("enqueue_many", enqueue_many, bool),
    )
    if policy.capacity <= policy.min_after_dequeue:
        raise ConfigError(
            f"capacity ({capacity}) must be bigger than min_after_dequeue ({min_after_dequeue}), "
            "or nothing could ever leave the queue."
        )
    return ShuffleBatch(
        dataset,
        policy,
        checked("num_threads", num_threads, Count),
        None if shapes is None else flat_shapes(shapes),
        checked("allow_smaller_final_batch", allow_smaller_final_batch, bool),
    )


class ShuffleBatch(ShuffledStream):
    def __init__(
        self,
        dataset: Any,
        policy: Policy,
        num_threads: int,
        shapes: list[Shape] | None,
        allow_smaller_final_batch: bool,
    ) -> None:
        super().__init__(dataset, policy, num_threads)
        self.num_threads, self.shapes = num_threads, shapes
        self.allow_smaller_final_batch = allow_smaller_final_batch

    def __str__(self) -> str:
        return f"ShuffleBatch(batch_size={self.policy.batch_size}, capacity={self.policy.capacity})"

    def splitter(self) -> Splitter:
        return Splitter(self.policy.enqueue_many, self.shapes)

    def join(self, rows: list[Any]) -> Any:
        if len(rows) < (1 if self.allow_smaller_final_batch else self.policy.batch_size):
            raise StopIteration
        return jax.tree.map(lambda *arrays: np.stack(arrays), *rows)

    def _stage(self, input_size: int | None) -> Stage:
        names = "batch_size capacity min_after_dequeue seed enqueue_many num_threads shapes"
        policy, keeps_rest = self.policy, self.allow_smaller_final_batch
        arguments = {name: (vars(policy) | vars(self))[name] for name in names.split()}
        arguments["allow_smaller_final_batch"] = keeps_rest
        examples = None if policy.enqueue_many else input_size
        size = batched_size(examples, policy.batch_size, not keeps_rest)
        return Stage("shuffle_batch", arguments, size=size)
