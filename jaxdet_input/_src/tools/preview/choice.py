"""Finds the records that a preview is to show: by index, by image id or by class."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxdet_input._src.core.arguments import checked
from jaxdet_input._src.core.errors import ConfigError, DataError, listing, unknown
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.sources.derived.part import ClassScan, Part
from jaxdet_input._src.sources.derived.scan import read_with_progress
from jaxdet_input._src.sources.derived.source import DerivedSource
from jaxdet_input._src.sources.protocol import SourceAdapter, needs_random_access


def chosen_records(
    source: SourceAdapter, indices: Any, ids: Any, classes: Any, most: int
) -> list[int]:
    """Returns the records that were named, and then up to `most` with one of the classes."""
    if source.is_sequential:
        raise needs_random_access("Choosing the records of a preview")
    records = [checked("indices", each, int) for each in _as_list(indices)]
    for index in records:
        if not 0 <= index < len(source):
            raise ConfigError(f"There is no record {index} among {len(source):,}.")
    records += _with_ids(source, [*map(str, _as_list(ids))])
    if wanted := _as_list(classes):
        records += _with_classes(source, wanted, most)
    if not records:
        raise ConfigError("indices, ids and classes name no record.")
    return [*dict.fromkeys(records)]


def reordered(source: SourceAdapter, first: list[int]) -> DerivedSource:
    """Moves some records to the front. The others stay, so that ops find their partners."""
    order = np.concatenate([first, np.delete(np.arange(len(source)), first)])
    return DerivedSource(Part(source, ClassScan(source), order), source.label_map)


def _with_ids(source: SourceAdapter, ids: list[str]) -> list[int]:
    if not ids:
        return []
    found, first = dict[str, int](), list[str]()
    with _each(source, source.with_fields(()).source_id) as pairs:
        for index, id_ in pairs:
            first += [id_] * (len(first) < 3)
            if id_ in ids:
                found.setdefault(id_, index)
                if len(found) == len({*ids}):
                    return [found[id_] for id_ in ids]
    missing = listing(repr(id_) for id_ in ids if id_ not in found)
    raise DataError(f"No record has the id {missing}. They are like {listing(map(repr, first))}.")


def _with_classes(source: SourceAdapter, classes: list[Any], most: int) -> list[int]:
    labels = [_label_of(each, source.label_map) for each in classes]
    with _each(source, source.with_fields(()).labels) as pairs:
        found = (index for index, own in pairs if np.isin(own, labels).any())
        if records := [*itertools.islice(found, most)]:
            return records
    raise DataError(f"No record has an object of {listing(map(repr, classes))}.")


def _label_of(given: Any, label_map: LabelMap | None) -> int:
    """Takes a name, or else a label, which on the command line is text too."""
    if not isinstance(given, str):
        return checked("classes", given, int)
    if label_map and (label := label_map.label_of(given)) is not None:
        return label
    if not given.isdecimal():
        raise unknown("class", given, filter(None, label_map.names if label_map else ()))
    return int(given)


@contextlib.contextmanager
def _each(source: SourceAdapter, read: Callable[[int], Any]) -> Iterator[Iterator[tuple[int, Any]]]:
    """Gives the index and the result of each record that can be read, until the caller stops."""
    results: Any = read_with_progress(read, range(len(source)), source.default_readers)
    with contextlib.closing(results):
        yield ((index, result) for index, result in enumerate(results) if result is not None)


def _as_list(values: Any) -> list[Any]:
    if values is None:
        return []
    if hasattr(values, "ndim"):  # Such as `batch.record_index`.
        return np.ravel(values).tolist()
    return [*values] if hasattr(values, "__iter__") and not isinstance(values, str) else [values]
