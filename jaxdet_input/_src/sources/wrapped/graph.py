"""Follows an index of a Grain `MapDataset` down to its source, and calls the functions above."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import grain

from jaxdet_input._src.core.internals import (
    FUNCTION_KINDS,
    dataset_content,
    dataset_input,
    dataset_kind,
    dataset_result,
)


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
    return (
        not isinstance(dataset, grain.MapDataset)
        or not len(dataset)
        or not dataset_input(dataset, 0)
    )


def inputs_of(dataset: Any) -> Sequence[Any]:
    """Returns the datasets or sources that a dataset reads, as far as they show."""
    if dataset_kind(dataset) in ("Source", "Interleave"):
        content = dataset_content(dataset)
        is_list = dataset_kind(dataset) == "Interleave" and isinstance(content, list | tuple)
        return content if is_list else [content]
    is_dataset = isinstance(dataset, grain.MapDataset | grain.IterDataset)
    return getattr(dataset, "parents", ()) if is_dataset else ()


def above_leaves(dataset: Any) -> Iterator[Any]:
    """Yields a dataset and all that it reads, down to its leaves and including them."""
    yield dataset
    if not is_leaf(dataset):
        for each in inputs_of(dataset):
            yield from above_leaves(each)


def kinds_in(dataset: Any) -> set[str]:
    """Returns the kinds of a dataset and of all that it reads, through leaves too."""
    return {dataset_kind(dataset)}.union(*map(kinds_in, inputs_of(dataset)))
