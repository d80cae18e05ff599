"""Follows an index of a Grain `MapDataset` down to its source, and calls the functions above."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import grain

from jaxdet_input._src.core.internals import (
    FUNCTION_KINDS,
    dataset_content,
    dataset_input,
    dataset_kind,
    dataset_result,
)
from jaxdet_input._src.sources.derived.source import DerivedSource


class Route(NamedTuple):
    """How a dataset makes one element."""

    leaf: Any  # A source, or a dataset of a class that cannot be looked into.
    place: int  # The index in the leaf.
    calls: list[tuple[Any, int]]  # The datasets that have a function, lowest first, with the index.


def route_of(dataset: Any, index: int) -> Route:
    calls = []
    while isinstance(dataset, grain.MapDataset) and (below := dataset_input(dataset, index)):
        if dataset_kind(dataset) in FUNCTION_KINDS:
            calls.append((dataset, index))
        dataset, index = below
    return Route(dataset, index, calls[::-1])


def result_of(calls: Sequence[tuple[Any, int]], element: Any, visit: int = 0) -> Any:
    """Calls the functions in turn. A random one draws as in Grain's epoch number `visit`."""
    for dataset, index in calls:
        if element is None:
            break
        if visit and dataset_kind(dataset) == "RandomMap":
            index = (index + visit * len(dataset)) % 2**64
        element = dataset_result(dataset, element, index)
    return element


def is_leaf(dataset: Any) -> bool:
    """Tells whether `route_of` ends at it."""
    return (
        not isinstance(dataset, grain.MapDataset)
        or not len(dataset)
        or not dataset_input(dataset, 0)
    )


def inputs_of(dataset: Any) -> Sequence[Any]:
    """Returns the datasets or sources that a dataset reads, as far as they show."""
    if dataset_kind(dataset) in ("Source", "Interleave"):
        content = dataset_content(dataset)
        is_list = isinstance(content, list | tuple) and content and _is_dataset(content[0])
        return content if is_list else [content]
    return getattr(dataset, "parents", ()) if _is_dataset(dataset) else ()


def on_routes(dataset: Any, stop: Callable[[Any], bool] = is_leaf) -> Iterator[Any]:
    """Yields a `MapDataset` and all on its routes, down to a leaf or to where they `stop`."""
    yield dataset
    if not stop(dataset) and not is_leaf(dataset):
        is_source = dataset_kind(dataset) == "Source"
        for each in [dataset_content(dataset)] if is_source else dataset.parents:
            yield from on_routes(each, stop)


def kinds_in(dataset: Any) -> set[str]:
    return set(map(dataset_kind, everything_in(dataset)))


def states_label_map(dataset: Any) -> bool:
    """Tells whether a dataset or a source has a label map, or a user has set it to None."""
    return hasattr(dataset, "label_map")


def has_weights(source: Any) -> bool:
    """Tells whether a source has weights or repeats, which lie in the order that it is drawn in."""
    return isinstance(source, DerivedSource) and source._has_weights


def everything_in(dataset: Any) -> Iterator[Any]:
    """Yields a dataset and all that it reads, through leaves too."""
    yield dataset
    for each in inputs_of(dataset):
        yield from everything_in(each)


def _is_dataset(value: Any) -> bool:
    return isinstance(value, grain.MapDataset | grain.IterDataset)
