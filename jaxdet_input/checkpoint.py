"""Saves an iterator with Orbax, in the same atomic checkpoint as the model.

Put `checkpoint.IteratorSave` and `checkpoint.IteratorRestore` beside the model in an
`ocp.args.Composite`. One process writes the state, so a checkpoint restores on any number of
processes and devices. `grain.checkpoint.CheckpointSave`, by contrast, writes a file for each
process, and needs the same number again.

Orbax's v1 interface needs nothing from this module. It takes a `BatchIterator` itself, as in
`ocp.v1.save_checkpointables(path, {"model": model, "data": batches})`, and likewise in
`load_checkpointables`. Each interface reads what the other wrote.

`import jaxdet_input` does not import Orbax. The first use of `Pipeline` does, through Grain. A
script that only inspects checkpoints should import `jaxdet_input.checkpoint`, so that Orbax knows
the item.
"""

# Checkpoints record the handler's qualified name, so it is defined in this public module.

import dataclasses
from typing import Any

import grain
import orbax.checkpoint as ocp

from jaxdet_input._src.pipeline.iterator import STATE_FILE

__all__ = ["IteratorHandler", "IteratorRestore", "IteratorSave"]


class IteratorHandler(ocp.JsonCheckpointHandler):
    """The Orbax handler that writes and reads an iterator's state, as one JSON file.

    Orbax picks it for `checkpoint.IteratorSave` and `checkpoint.IteratorRestore`, so you need it
    only to build an `ocp.Checkpointer` yourself.

    Args:
        **options: Passed on to `ocp.JsonCheckpointHandler`, such as `multiprocessing_options`.

    Examples:
        >>> from pathlib import Path
        >>> import orbax.checkpoint as ocp
        >>> checkpointer = ocp.Checkpointer(jdi.checkpoint.IteratorHandler())
        >>> with jdi.Pipeline.from_config("demo/shapes.yaml").epoch(2) as batches:
        ...     checkpointer.save(Path("state").absolute(), jdi.checkpoint.IteratorSave(batches))
        >>> checkpointer.restore(Path("state").absolute())["position"]
        200
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(STATE_FILE, **options)

    async def async_save(self, directory: Any, item: Any = None, args: Any = None) -> Any:
        """Takes an iterator's state at once, and writes it in the background.

        Args:
            directory: The item's folder in the checkpoint.
            item: The iterator, if `args` is not given.
            args: A `checkpoint.IteratorSave`.

        Returns:
            The futures of the write, which Orbax waits for.
        """
        return await super().async_save(directory, (args.item if args else item).get_state())

    def restore(self, directory: Any, item: Any = None, args: Any = None) -> Any:
        """Reads a state, and restores an iterator to it.

        Args:
            directory: The item's folder in the checkpoint.
            item: The iterator, if `args` is not given.
            args: A `checkpoint.IteratorRestore`.

        Returns:
            The restored iterator, or the saved state if no iterator is given.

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
    """Saves an iterator, as an entry of the `ocp.args.Composite` for `manager.save`.

    An asynchronous save holds the state at the time of the call, so you may go on training.

    Args:
        item: A `BatchIterator`, or a Grain iterator that is built on `Pipeline.to_iter_dataset`.

    Examples:
        >>> from pathlib import Path
        >>> import orbax.checkpoint as ocp
        >>> pipeline = jdi.Pipeline.from_config("demo/shapes.yaml")
        >>> model = {"weights": np.zeros(3)}
        >>> manager = ocp.CheckpointManager(Path("run").absolute())
        >>> with pipeline.iterate() as batches, manager:
        ...     batch = next(batches)
        ...     data = jdi.checkpoint.IteratorSave(batches)
        ...     items = ocp.args.Composite(model=ocp.args.StandardSave(model), data=data)
        ...     manager.save(1, args=items)
        True
    """

    item: grain.DatasetIterator[Any]


@ocp.args.register_with_handler(IteratorHandler, for_restore=True)
@dataclasses.dataclass
class IteratorRestore(ocp.args.CheckpointArgs):
    """Restores an iterator, as an entry of the `ocp.args.Composite` for `manager.restore`.

    `BatchIterator.set_state` lists what may have changed since the save.

    Args:
        item: The iterator, which is restored in place. With None, the result is the saved state.

    Examples:
        >>> from pathlib import Path
        >>> import orbax.checkpoint as ocp
        >>> pipeline = jdi.Pipeline.from_config("demo/shapes.yaml")
        >>> folder = Path("run").absolute()
        >>> with pipeline.iterate() as batches, ocp.CheckpointManager(folder) as manager:
        ...     batch = next(batches)
        ...     data = jdi.checkpoint.IteratorSave(batches)
        ...     saved = manager.save(1, args=ocp.args.Composite(data=data))
        >>> with pipeline.iterate() as batches, ocp.CheckpointManager(folder) as manager:
        ...     data = jdi.checkpoint.IteratorRestore(batches)
        ...     restored = manager.restore(1, args=ocp.args.Composite(data=data))
        ...     batches.position
        16
    """

    item: grain.DatasetIterator[Any] | None = None
