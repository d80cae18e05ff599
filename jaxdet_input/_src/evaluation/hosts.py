"""Finds this host's rows of a batch, and exchanges results between hosts."""

import dataclasses
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxdet_input._src.core.batch import Batch, with_shape
from jaxdet_input._src.core.errors import ConfigError, DataError

T = TypeVar("T")

# The fields that map coordinates back to the stored image.
_GEOMETRY = (
    *("true_shape", "original_shape", "record_index", "example_mask", "_to_stored", "_box_scale"),
)


def on_every_host(work: Callable[[], T]) -> list[T]:
    """Returns each host's result. If one fails, all raise, so that none waits for ever."""
    if jax.process_count() == 1:
        return [work()]
    own: Any
    try:
        own = work()
    except Exception as error:
        is_ours = isinstance(error, ConfigError | DataError)
        _gather(error if is_ours else RuntimeError(f"Host {jax.process_index()}: {error!r}"))
        raise
    results = _gather(own)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def _gather(value: Any) -> list[Any]:
    message = np.frombuffer(pickle.dumps(value), np.uint8)
    longest = multihost_utils.process_allgather(np.uint32(len(message))).max()
    messages = multihost_utils.process_allgather(np.pad(message, (0, longest - len(message))))
    return [pickle.loads(each) for each in messages]  # It stops before the padding.


class OwnRows:
    """The rows of a batch that this host answers for. Of hosts that hold the same, one does.

    Attributes:
        batch: Those rows along one axis, as NumPy arrays, with only what maps coordinates back.
    """

    def __init__(self, batch: Batch) -> None:
        self._whole, self._leading = batch, batch.example_mask.shape
        numbers = np.arange(batch.example_mask.size).reshape(self._leading)
        self._held = self._own = numbers.ravel()
        if _spans_hosts(batch.example_mask):
            shards = batch.example_mask.addressable_shards
            held, own = np.zeros((2, *self._leading), bool)
            for shard in shards:
                held[shard.index] = True
                own[shard.index] |= shard.replica_id == 0
            self._held, self._own = numbers[held], numbers[own]
        arrays = [f.name for f in dataclasses.fields(batch) if f.metadata.get("pytree_node", True)]
        kept = {name: jax.tree.map(self._take, getattr(batch, name)) for name in _GEOMETRY}
        kept["image"] = np.zeros((len(self._own), *batch.image.shape[-3:-1], 0), np.float32)
        fields: dict[str, Any] = dict.fromkeys(arrays) | kept
        self.batch = dataclasses.replace(batch, **fields)

    def of(self, name: str, values: Any, *axes: int | str) -> np.ndarray:
        """Returns the own rows of `[*B, *axes]`, or of an array of the rows that the host holds."""
        is_part = len(self._held) < self._whole.example_mask.size and not _spans_hosts(values)
        if is_part and np.shape(values)[: -len(axes)] == self._held.shape:
            values = np.asarray(values)[np.searchsorted(self._held, self._own)]
            return with_shape(self.batch, name, values, *axes)
        return self._take(with_shape(self._whole, name, values, *axes))

    def _take(self, values: Any) -> np.ndarray:
        if _spans_hosts(values) and not values.is_fully_replicated:
            shards = jax.device_put(values, self._whole.example_mask.sharding).addressable_shards
            values = np.empty(values.shape, values.dtype)  # Only the written pages take memory.
            for shard in shards:
                values[shard.index] = shard.data
        rows = np.asarray(values).reshape(
            self._whole.example_mask.size, *values.shape[len(self._leading) :]
        )
        return rows if len(rows) == len(self._own) else rows[self._own]


def _spans_hosts(values: Any) -> bool:
    return isinstance(values, jax.Array) and not values.is_fully_addressable
