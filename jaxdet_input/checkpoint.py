"""Saves an iterator with Orbax, in the same atomic checkpoint as the model.

    manager.save(step, args=ocp.args.Composite(data=IteratorSave(batches), ...))
    manager.restore(step, args=ocp.args.Composite(data=IteratorRestore(batches), ...))

One process writes the state, so a checkpoint restores on any number of them. The iterator may be
Grain's, after `to_iter_dataset`. Orbax's v1 interface needs nothing from here: it takes a
pipeline's iterator itself as a checkpointable.
"""

# Checkpoints record the handler's qualified name, so it is defined in this public module.

import dataclasses
from typing import Any

import grain
import orbax.checkpoint as ocp

from jaxdet_input._src.pipeline.iterator import STATE_FILE

__all__ = ["IteratorHandler", "IteratorRestore", "IteratorSave"]


class IteratorHandler(ocp.JsonCheckpointHandler):
    """Writes and reads the state for `IteratorSave` and `IteratorRestore`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(STATE_FILE, **options)

    async def async_save(self, directory: Any, item: Any = None, args: Any = None) -> Any:
        """Takes the state of `args.item` at once and writes it to `directory` in the background."""
        return await super().async_save(directory, (args.item if args else item).get_state())

    def restore(self, directory: Any, item: Any = None, args: Any = None) -> Any:
        """Restores `args.item` from `directory` and returns it; without one, returns the state.

        Raises:
            StateError: If the state was saved with other data, another seed or another sampler.
        """
        state, iterator = super().restore(directory), args.item if args else item
        if iterator is None:
            return state
        iterator.set_state(state)
        return iterator


@ocp.args.register_with_handler(IteratorHandler, for_save=True)
@dataclasses.dataclass
class IteratorSave(ocp.args.CheckpointArgs):
    """Saves the iterator `item`, as an entry of the `ocp.args.Composite` for `manager.save`."""

    item: grain.DatasetIterator[Any]


@ocp.args.register_with_handler(IteratorHandler, for_restore=True)
@dataclasses.dataclass
class IteratorRestore(ocp.args.CheckpointArgs):
    """Restores an iterator, as an entry of the `ocp.args.Composite` for `manager.restore`.

    Attributes:
        item: The iterator, which is restored in place. With None, the result is the saved state.
    """

    item: grain.DatasetIterator[Any] | None = None
