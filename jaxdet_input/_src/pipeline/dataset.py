"""A pipeline's batches as a Grain dataset."""

from collections.abc import Callable
from typing import Any, NoReturn

import grain

from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.internals import HasElementSpec
from jaxdet_input._src.describe.description import Description, Stage
from jaxdet_input._src.pipeline.iterator import BatchIterator


class BatchDataset(HasElementSpec, grain.IterDataset[Any]):
    """What `Pipeline.to_iter_dataset` returns. Each of its iterators starts at position 0."""

    def __init__(
        self,
        iterate: Callable[[], BatchIterator[Any]],
        specs: Callable[[], tuple[Any, ...]],
        describe: Callable[[], Description],
    ) -> None:
        super().__init__()
        self._iterate, self._specs, self._describe = iterate, specs, describe

    def __iter__(self) -> BatchIterator[Any]:
        return self._iterate()

    def __str__(self) -> str:
        return "BatchDataset"

    def __reduce__(self) -> NoReturn:
        raise _not_in_workers()

    def set_slice(self, part: slice, sequential_slice: bool = False) -> NoReturn:
        """Refuses to be divided, as Grain asks of it for its workers and for elastic iterators."""
        raise _not_in_workers()

    def _spec(self) -> Any:
        first, *others = self._specs()
        if others:
            raise ConfigError("The batches have several shapes. Pipeline.specs() lists them.")
        return first

    def _stages(self) -> list[Stage]:
        return list(self._describe().stages)


def _not_in_workers() -> ConfigError:
    return ConfigError(
        "A pipeline's batches are on this process's devices, and divided among the hosts already, "
        "so Grain cannot copy or divide the dataset, as mp_prefetch and ElasticIterator do. For "
        "worker processes, set Pipeline(num_workers=...)."
    )
