"""Makes a sequential source of a Grain `IterDataset`."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import grain

from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.internals import FUNCTION_KINDS, dataset_kind
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.messages import warn
from jaxdet_input._src.describe.description import Stage
from jaxdet_input._src.describe.grain_datasets import grain_stages
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.protocol import SourceAdapter, not_an_example
from jaxdet_input._src.sources.sequential import Record, SequentialSource
from jaxdet_input._src.sources.wrapped.graph import (
    everything_in,
    has_weights,
    inputs_of,
    kinds_in,
    result_of,
    states_label_map,
)
from jaxdet_input._src.sources.wrapped.labels import SAMPLE_SIZE, kept_label_map, shared_label_map
from jaxdet_input._src.streams.shuffle_buffer import ShuffleBuffer

# The kinds of dataset that only pick, order and join elements.
_KEEP_ELEMENTS = {
    *("Source", "Slice", "Reindex", "Shuffle", "WindowShuffle", "Repeat", "Limit", "Cache"),
    *("Mixed", "Concatenate", "Interleave", "_WithSeed", "WithOptions", "_MpContext"),
    *("Prefetch", "ThreadPrefetch", "ProcessPrefetch", "_LazyWorkerSlice"),
}


def source_of_stream(dataset: grain.IterDataset[Any]) -> SequentialSource:
    """Returns a stream as a source, after checking that it can give the same batches again."""
    if isinstance(dataset, SequentialSource):
        return dataset
    stages = list(everything_in(dataset))
    if any(map(_hides_passes, stages)):
        raise ConfigError(
            "A shuffle_buffer lies within Grain's interleave, whose state does not hold its pass, "
            "so a resume would give other batches. Shuffle after the interleave, or pass "
            "reshuffle_each_iteration=False."
        )
    if any(map(has_weights, stages)):
        warn(
            "The stream reads a source that has weights or repeats, which loses those. Pass the "
            "source itself, or mix streams with grain.IterDataset.mix.",
            stacklevel=5,
        )
    return GrainStream(dataset)


class GrainStream(SequentialSource):
    """The elements of a Grain dataset. A record's index is its place in the pass.

    Attributes:
        label_map: As for `GrainSource`.
    """

    def __init__(self, dataset: grain.IterDataset[Any]) -> None:
        super().__init__(dataset)
        self._dataset = dataset
        self.fingerprint = SourceAdapter(dataset).fingerprint
        self.label_map = _label_map(dataset)

    def __iter__(self) -> grain.DatasetIterator[Example]:
        return iter(self._dataset)

    def _records(self, seed: int | None, epoch: int) -> grain.IterDataset[Record]:
        return self._dataset.map_with_index(_numbered)

    def _with_fields(self, fields: Collection[str]) -> "_Parser":
        return _Parser(self.label_map)

    def _stages(self) -> list[Stage]:
        return grain_stages(self._dataset)


@dataclasses.dataclass(frozen=True)
class _Parser:
    label_map: LabelMap | None

    def parse(self, index: int, content: Any) -> Example:
        if not isinstance(content, Example):
            raise not_an_example(content)
        return content

    def locate(self, index: int) -> str:
        return f"example {index} of the stream"


def _numbered(index: int, element: Any) -> Record:
    return index % 2**31, element


def _hides_passes(dataset: Any) -> bool:
    """Tells whether an interleave opens shuffles that count passes. Workers count apart."""
    if dataset_kind(dataset) != "Interleave" or "ProcessPrefetch" in kinds_in(dataset):
        return False
    shuffles = (each for each in everything_in(dataset) if isinstance(each, ShuffleBuffer))
    return any(each.policy.reshuffle_each_iteration for each in shuffles)


def _label_map(dataset: Any) -> LabelMap | None:
    """Returns the label map of the sources within a dataset, if it still holds."""
    leaves = list(_leaves(dataset, []))
    label_map = shared_label_map([SourceAdapter(leaf).label_map for leaf, _ in leaves] or [None])
    mapped = [each for each in leaves if {*map(dataset_kind, each[1])} - {"Filter"}]
    pairs = (pair for each in mapped for pair in _sample(*each, -(-SAMPLE_SIZE // len(mapped))))
    return None if label_map is None else kept_label_map(label_map, pairs)


def _leaves(dataset: Any, above: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Yields each source, or each dataset that may do anything, with the functions after it."""
    kind = dataset_kind(dataset)
    is_known = kind in (*FUNCTION_KINDS, *_KEEP_ELEMENTS) or isinstance(dataset, ShuffleBuffer)
    if states_label_map(dataset) or not is_known:
        yield dataset, above
        return
    for each in inputs_of(dataset):
        yield from _leaves(each, [dataset] * (kind in FUNCTION_KINDS) + above)


def _sample(leaf: Any, functions: list[Any], count: int) -> Iterator[tuple[Any, Any]]:
    """Yields some examples of a leaf, before and after the functions."""
    for index, read in _reads(leaf, count):
        # The stream may never hold this example. If it does, the error comes in its turn.
        with contextlib.suppress(Exception):
            yield read(), result_of([(each, index) for each in functions], read())


def _reads(leaf: Any, count: int) -> Iterator[tuple[int, Callable[[], Any]]]:
    if isinstance(leaf, grain.IterDataset):
        return (leaf if isinstance(leaf, SequentialSource) else GrainStream(leaf))._head(count)
    return ((i, functools.partial(leaf.__getitem__, i)) for i in spread(len(leaf), count))
