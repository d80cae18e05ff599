"""Reads a `datasets.Dataset` in place, through its Arrow table. It never imports `datasets`."""

import bisect
import contextlib
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.core.internals import selection_of, version_of
from jaxdet_input._src.sources.folders import absolute
from jaxdet_input._src.sources.formats.rows import arrow, columns
from jaxdet_input._src.sources.formats.rows.columns import Row
from jaxdet_input._src.sources.formats.rows.source import Container, RowSource, open_rows
from jaxdet_input._src.sources.formats.rows.usage import Usage
from jaxdet_input._src.sources.request import Request

_KINDS = ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")


def is_dataset(value: Any) -> bool:
    """Tells whether a value is one of the datasets of `datasets`, or a dict of its splits."""
    library = sys.modules.get("datasets")  # A user's own package may have this name too.
    return isinstance(value, tuple(getattr(library, kind, ()) for kind in _KINDS))


def open_dataset(request: Request) -> RowSource:
    """Opens a dataset, or the splits of a `DatasetDict` that the request names."""
    given = request.path
    if isinstance(given, Mapping):
        splits = {f"the split {str(name)!r}": given[name] for name in given}
        chosen = [f"the split {name!r}" for name in request.choose([*map(str, given)], "The dict")]
    elif request.split is None:
        splits, chosen = {"the dataset": given}, ["the dataset"]
    else:
        raise ConfigError("A datasets.Dataset is one split already: leave out `split`.")
    if not all(isinstance(each, sys.modules["datasets"].Dataset) for each in splits.values()):
        raise ConfigError(
            "An IterableDataset has no random access. Load it without streaming=True, or download "
            "its files and pass their folder."
        )
    if any(splits[name].format["type"] == "custom" for name in chosen):
        request.report.warnings.append(
            "The dataset's transform is not applied, since its rows are read as they are stored. "
            "Use the dataset's map, or parse=, or the pipeline's host_ops."
        )
    folder = request.images or absolute(".")
    shards = {name: _Table(name, each.with_format(), folder) for name, each in splits.items()}
    if not (own := [shards[name] for name in chosen if len(shards[name])]):
        raise DataError(f"There are no records in {' and '.join(chosen) or 'the dict'}.")
    container = Container(
        " and ".join(chosen),
        lambda: [shard.usage() for shard in own],
        lambda: _usages(shards[name] for name in shards if name not in chosen),
        lambda layout: (),
        applies_exif=True,
        has_hidden_splits=getattr(given, "split", None) is not None,
    )
    version = " ".join(version_of(splits[name]) for name in chosen)
    return open_rows(own, container, request, version)


class _Table:
    """Slices the record batches itself, which takes half the time of indexing the dataset."""

    path = Path()

    def __init__(self, name: str, dataset: Any, folder: str) -> None:
        self.name, self.dataset, self.folder = name, dataset, folder
        self._batches, self._selection = dataset.data.to_batches(), selection_of(dataset)
        self._starts = [0, *itertools.accumulate(map(len, self._batches))]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Table, (self.name, self.dataset, self.folder)  # One on disk goes by its paths.

    @property
    def digest(self) -> bytes:
        return str(len(self)).encode()

    def __len__(self) -> int:
        return len(self.dataset)

    def locate(self, index: int) -> str:
        return f"{self.name}, row {index}"

    def read(self, index: int) -> Row:
        index = index if self._selection is None else int(self._selection[index])
        number = bisect.bisect_right(self._starts, index) - 1
        (row,) = self._batches[number].slice(index - self._starts[number], 1).to_pylist()
        return columns.with_image_path(row, self.folder)

    def usage(self) -> Usage:
        """Looks at the whole table, so that all that was selected from it has the same classes."""
        table, features = self.dataset.data, self.dataset.features.to_dict()
        return arrow.usage_of(table.schema, features, lambda _: self._batches, self.name)


def _usages(tables: Iterable[_Table]) -> Iterator[Usage]:
    for table in tables:
        with contextlib.suppress(DataError):  # A split for testing may have no annotations.
            yield table.usage()
