"""Makes a source of a Grain `MapDataset`, with what still holds of the sources within it."""

import copy
import dataclasses
import functools
import operator
import weakref
from collections.abc import Collection, Iterator
from typing import Any, Self

import grain
import numpy as np
import numpy.typing as npt

from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.fields import OPTIONAL_FIELDS
from jaxdet_input._src.core.internals import dataset_kind
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.messages import LOG, printable, warn
from jaxdet_input._src.describe.description import Stage
from jaxdet_input._src.describe.grain_datasets import grain_stages
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.derived.part import ClassScan, Part
from jaxdet_input._src.sources.derived.scan import read_each, read_with_progress
from jaxdet_input._src.sources.derived.source import DerivedSource, Mixture
from jaxdet_input._src.sources.derived.tables import image_sizes
from jaxdet_input._src.sources.protocol import FIRST_VISIT, SourceAdapter, Visit
from jaxdet_input._src.sources.wrapped.graph import (
    Route,
    has_weights,
    is_leaf,
    kinds_in,
    on_routes,
    result_of,
    route_of,
    states_label_map,
)
from jaxdet_input._src.sources.wrapped.labels import SAMPLE_SIZE, kept_label_map, shared_label_map

_MAPS = {"Map", "MapWithIndex", "RandomMap"}
_LEAVE_GAPS = {"Filter", "FlatMap"}
# The indices that each dataset's filters keep, so that no later pipeline asks them again.
_KEPT: weakref.WeakKeyDictionary[Any, np.ndarray] = weakref.WeakKeyDictionary()


def source_of_dataset(dataset: grain.MapDataset[Any]) -> Any:
    """Returns a source that has no gaps. It reads every record once if there is a filter."""
    if isinstance(dataset, GrainSource):
        return dataset
    nodes = list(on_routes(dataset))
    for node in nodes:
        if "RandomMap" not in kinds_in(node):
            continue
        if dataset_kind(node) in _LEAVE_GAPS:
            raise ConfigError(
                "A filter comes after random_map, so it would keep other records in every epoch. "
                "Filter first, or move the random step to host_ops."
            )
        if is_leaf(node):
            warn(
                f"The random_map within {type(node).__name__} draws the same in every epoch. Move "
                "it to host_ops.",
                stacklevel=5,
            )
    if is_leaf(dataset) and not kinds_in(dataset) & _LEAVE_GAPS:
        return dataset
    source = GrainSource(dataset)
    weighted = [each for each in source._leaves if has_weights(each)]
    if weighted and len(source._leaves) == 1:
        return _with_weights(source, weighted[0])
    if weighted:
        warn(
            "Grain joins a source that has weights or repeats with others, which loses those. Join "
            "them with jdi.mix.",
            stacklevel=5,
        )
    return source


class GrainSource(grain.MapDataset[Example]):
    """The elements of a Grain dataset, numbered without the gaps that its filters leave.

    Attributes:
        label_map: That of a stage on which the user has set it, or else the sources', unless a
            sample shows that later functions change labels.
    """

    def __init__(self, dataset: grain.MapDataset[Any]) -> None:
        super().__init__()
        self._dataset, self._kept = dataset, None
        nodes = list(on_routes(dataset))
        self._leaves = list({id(node): node for node in nodes if is_leaf(node)}.values())
        self._sources = list(map(SourceAdapter, self._leaves))
        kinds = set(map(dataset_kind, nodes))
        self._has_maps = bool(kinds & _MAPS)
        self._has_random_map = "RandomMap" in kinds
        own = SourceAdapter(dataset)  # For the attributes that a user has set on it.
        self.is_remote = own.is_remote or any(each.is_remote for each in self._sources)
        self.faults = [fault for each in self._sources for fault in each.faults]
        if kinds_in(dataset) & _LEAVE_GAPS:
            if dataset not in _KEPT:
                _KEPT[dataset] = self._find_kept(own.default_readers)
            self._kept = _KEPT[dataset] if len(_KEPT[dataset]) < len(dataset) else None
        self.fingerprint = own.fingerprint if self._kept is None else None
        self.label_map = self._inherited_label_map()

    def __len__(self) -> int:
        return len(self._dataset if self._kept is None else self._kept)

    def __getitem__(self, index: Any) -> Any:
        return self.slice(index) if isinstance(index, slice) else self._visit(index, FIRST_VISIT)

    def locate(self, index: int) -> str:
        """Names the file that holds a record, and its place there."""
        source, route = self._find(index)
        if hasattr(self._dataset, "locate") and self._kept is None:
            return self._dataset.locate(index)
        if hasattr(source.source, "locate"):
            return source.locate(route.place)
        return f"record {index} of the source"

    def source_ids(self, indices: npt.ArrayLike) -> list[str]:
        """Returns the image ids of `batch.record_index` as a flat list, with `""` for padding."""
        return ["" if i == -1 else self._source_id(i) for i in np.ravel(indices).tolist()]

    def origins(self, indices: npt.ArrayLike) -> np.ndarray:
        """Returns for each record index the number of its source in the `mix` that is wrapped."""
        found = [-1 if i == -1 else self._origin(i) for i in np.ravel(indices).tolist()]
        return np.reshape(np.array(found, int), np.shape(indices))

    def _origin(self, index: int) -> int:
        leaf, place, _ = self._find(index)[1]
        return int(leaf.origins(place)) if hasattr(leaf, "origins") else 0

    def _has_inherited_names(self) -> bool:
        return not states_label_map(self._dataset)

    def _visit(self, index: int, visit: Visit) -> Any:
        source, route = self._find(index)
        element = None
        try:
            element = _element(source, route.place, visit)
            return result_of(_maps_of(route), element, visit.number)
        except DataError as error:
            if element is None and hasattr(source.source, "locate"):
                raise
            raise type(error)(f"{self.locate(index)}: {error}") from error

    def _stages(self) -> list[Stage]:
        *stages, last = grain_stages(self._dataset)
        return [*stages, dataclasses.replace(last, size=len(self))]

    def _with_fields(self, fields: Collection[str]) -> Self:
        narrow, read = copy.copy(self), OPTIONAL_FIELDS if self._has_maps else fields
        narrow._sources = [each.with_fields(read) for each in self._sources]
        return narrow

    def _watch(self, is_on: bool) -> None:
        for each in self._sources:
            each.watch(is_on)

    def _is_random(self) -> bool:
        return self._has_random_map or any(each.is_random() for each in self._sources)

    def _content_key(self) -> Any:
        return [(each.fingerprint, each.content_key()) for each in self._sources]

    def _kept_key(self) -> bytes:
        return b"" if self._kept is None else self._kept.astype("<i8").tobytes()

    def _image_file(self, index: int) -> str:
        source, route = self._find(index)
        return source.image_file(route.place)

    def _declared_size(self, index: int) -> Size | None:
        source, route = self._find(index)
        return source.declared_size(route.place)

    def _quoted_ids(self) -> Collection[str]:
        return {kind for each in self._sources for kind in each.quoted_ids()}

    def _stated_sizes(self) -> np.ndarray | None:
        if (own := SourceAdapter(self._dataset).stated_sizes()) is not None:
            return own if self._kept is None else own[self._kept]
        if self._has_maps or any(isinstance(leaf, grain.MapDataset) for leaf in self._leaves):
            return None
        tables = {id(each): image_sizes(each) for each in self._sources}
        found = map(self._find, range(len(self)))
        return np.array([tables[id(source)][route.place] for source, route in found])

    def _find(self, index: int) -> tuple[SourceAdapter, Route]:
        index = operator.index(index) % len(self)
        route = route_of(self._dataset, index if self._kept is None else int(self._kept[index]))
        pairs = zip(self._leaves, self._sources, strict=True)
        return next(source for leaf, source in pairs if leaf is route.leaf), route

    def _source_id(self, index: int) -> str:
        source, route = self._find(index)
        if hasattr(self._dataset, "source_ids") and self._kept is None:
            return self._dataset.source_ids([index])[0]
        if not hasattr(source.source, "source_ids"):
            return self[index].source_id
        return source.source_id(route.place) if self._keeps_ids else self[index].source_id

    @functools.cached_property
    def _keeps_ids(self) -> bool:
        """Tells whether the functions leave each sampled id as it is, or give none."""
        pairs = self._sample(list(on_routes(self._dataset))) if self._has_maps else ()
        ids = ([getattr(each, "source_id", None) for each in pair] for pair in pairs)
        return all(new in ("", old) for old, new in ids)

    def _inherited_label_map(self) -> LabelMap | None:
        """Returns that of the outermost datasets or sources that state one, if it still holds."""
        passed = list(on_routes(self._dataset, stop=states_label_map))
        holders = [each for each in passed if states_label_map(each) or is_leaf(each)]
        label_map = shared_label_map([SourceAdapter(each).label_map for each in holders])
        above = [each for each in passed if not states_label_map(each)]
        if label_map is None or not _MAPS & set(map(dataset_kind, above)):
            return label_map
        return kept_label_map(label_map, self._sample(above))

    def _sample(self, datasets: list[Any]) -> Iterator[tuple[Any, Any]]:
        """Yields some good elements, before and after the functions of these last datasets."""
        last, whole = set(map(id, datasets)), SourceAdapter(self)

        def pair(index: int) -> tuple[Any, Any]:
            after = whole[index]
            source, route = self._find(index)
            calls = [call for call in _maps_of(route) if id(call[0]) not in last]
            # Read again, since a function may have written into its argument.
            return result_of(calls, _element(source, route.place, FIRST_VISIT)), after

        return filter(None, read_each(pair, spread(len(self), SAMPLE_SIZE), 0))

    def _find_kept(self, readers: int) -> np.ndarray:
        """Asks the filters about every record. One that cannot be read stays, as in `select`."""

        def stays(index: int) -> bool:
            source, (_, place, calls) = self._find(index)
            while calls and dataset_kind(calls[-1][0]) != "Filter":
                calls.pop()
            try:
                return result_of(calls, _element(source, place, FIRST_VISIT)) is not None
            except Exception as error:
                error.add_note(f"Raised while filtering {printable(self.locate(index))}.")
                raise

        readers = max(readers, *(each.default_readers for each in self._sources))
        found = read_with_progress(stays, range(len(self)), readers)
        kept = np.flatnonzero([each is not False for each in found])
        if not len(kept):
            raise DataError(f"The filter leaves none of {len(self)} records. Check its function.")
        LOG.info("filter leaves out %d of %d records.", len(self) - len(kept), len(self))
        return kept


def _maps_of(route: Route) -> list[tuple[Any, int]]:
    """Returns the calls without the filters, which have been asked already."""
    return [call for call in route.calls if dataset_kind(call[0]) in _MAPS]


def _element(source: SourceAdapter, index: int, visit: Visit) -> Any:
    """Reads from a leaf, whose elements need not be examples yet."""
    is_drawn = visit != FIRST_VISIT and source.is_random()
    return source.read(index, visit) if is_drawn else source.source[index]


def _with_weights(source: GrainSource, mixed: DerivedSource) -> DerivedSource:
    """Sorts a dataset's records by the part of `mixed` that they come from, to weigh them alike."""
    places = np.array([source._find(index)[1].place for index in range(len(source))])
    starts = dict(zip(mixed._parts, mixed._starts, strict=False))
    adapter = SourceAdapter(source)
    scan = ClassScan(adapter)

    def piece(part: Part) -> Part:
        within = places - starts[part]
        kept = np.flatnonzero((within >= 0) & (within < len(part)))
        factors = None if part.factors is None else part.factors[within[kept]]
        return Part(adapter, scan, kept, factors=factors)

    content = mixed._map_parts(piece)._content
    if isinstance(content, Mixture):
        content = dataclasses.replace(content, is_wrapped=True)
    return DerivedSource(content, source.label_map)
