"""The source that `mix`, `repeat_rare`, `select`, `drop_empty` and `split` return."""

import bisect
import dataclasses
import hashlib
import itertools
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from fractions import Fraction
from typing import Any, SupportsIndex

import numpy as np
import numpy.typing as npt

from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.describe.description import Stage, joined
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.sampling.mixed_order import Interleaving, SourceStream, interleave
from jaxdet_input._src.sources.accept import as_source
from jaxdet_input._src.sources.derived.part import ClassScan, Part
from jaxdet_input._src.sources.protocol import (
    Source,
    SourceAdapter,
    Visit,
    is_sequential,
    needs_random_access,
)
from jaxdet_input._src.sources.stages import source_stages


@dataclasses.dataclass(frozen=True, eq=False)
class Mixture:
    """Sources that take turns."""

    sources: tuple["DerivedSource", ...]
    numbers: tuple[int, ...]  # Their places among the arguments of `mix`, which may have more.
    weights: tuple[float, ...] | None  # None gives each the share that its size has.
    is_wrapped: bool = False  # Whether the sources are the pieces of one Grain dataset over a mix.

    def with_sources(self, sources: Sequence["DerivedSource"]) -> "Mixture":
        """Replaces the sources. One that has no record left goes, with its weight."""
        sizes = list(map(len, sources))
        return Mixture(
            tuple(itertools.compress(sources, sizes)),
            tuple(itertools.compress(self.numbers, sizes)),
            self.weights and tuple(itertools.compress(self.weights, sizes)),
            self.is_wrapped,
        )


class DerivedSource:
    """The records of one or more sources, one source after the other. Thread-safe and picklable.

    Indexing gives each record once. Weights and repeats are in the order that a `Pipeline` draws.

    Attributes:
        label_map: The class names of the whole, or None.
    """

    def __init__(
        self, content: Part | Mixture, label_map: LabelMap | None, steps: Sequence[Stage] = ()
    ) -> None:
        self.label_map = label_map
        self._content, self._steps = content, tuple(steps)
        self._parts: list[Part] = (
            [content]
            if isinstance(content, Part)
            else [part for source in content.sources for part in source._parts]
        )
        self._starts = [0, *itertools.accumulate(map(len, self._parts))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: SupportsIndex) -> Example:
        part, within = self._find(index)
        return part[within]

    def __repr__(self) -> str:
        # A stock Grain DataLoader compares this text when it restores, so it holds no path.
        fingerprint = self._identity([str(part.fingerprint) for part in self._parts])
        return f"DerivedSource(num_records={len(self)}, fingerprint={fingerprint!r})"

    def source_ids(self, indices: npt.ArrayLike) -> list[str]:
        """Returns the image ids of `batch.record_index` as a flat list, with `""` for padding."""
        flat = np.ravel(indices).tolist()
        return ["" if index == -1 else Part.source_id(*self._find(index)) for index in flat]

    def origins(self, indices: npt.ArrayLike) -> np.ndarray:
        """Returns the number of the source in `mix` for each record index. -1 stays -1."""
        indices, mixture = np.asarray(indices), self._content
        if isinstance(mixture, Part):
            return np.minimum(indices, 0)
        ends = np.cumsum([0, *map(len, mixture.sources)])
        return np.array([-1, *mixture.numbers])[np.searchsorted(ends, indices, side="right")]

    def locate(self, index: SupportsIndex) -> str:
        """Names the file that holds a record, and its place there."""
        return Part.locate(*self._find(index))

    @property
    def is_remote(self) -> bool:
        """Tells whether any reads go over the network."""
        return any(part.source.is_remote for part in self._parts)

    def _with_fields(self, fields: Collection[str]) -> "DerivedSource":
        return self._map_parts(lambda part: part._with_fields(fields))

    def _watch(self, is_on: bool) -> None:
        for part in self._parts:
            part.source.watch(is_on)

    def _stages(self) -> list[Stage]:
        content, calls = self._content, list(self._steps)
        if isinstance(content, Part) or content.is_wrapped:
            return [*source_stages(self._parts[0].source.source), *calls]
        return [*joined([each._stages() for each in content.sources], calls[0]), *calls[1:]]

    def _is_random(self) -> bool:
        return any(part.source.is_random() for part in self._parts)

    def _visit(self, index: int, visit: Visit) -> Example:
        return Part._visit(*self._find(index), visit)

    @property
    def _has_weights(self) -> bool:
        """Tells whether a mix within it has weights, or a source has repeats."""
        if isinstance(content := self._content, Part):
            return content.factors is not None
        return bool(content.weights) or any(each._has_weights for each in content.sources)

    def _image_file(self, index: int) -> str:
        return Part._image_file(*self._find(index))

    def _written_box(self, index: int, number: int) -> tuple[str, bool]:
        part, within = self._find(index)
        return part.source.written_box(part._stored(within), number)

    def _declared_size(self, index: int) -> Size | None:
        part, within = self._find(index)
        return part.source.declared_size(part._stored(within))

    def _quoted_ids(self) -> Collection[str]:
        return {kind for part in self._parts for kind in part.source.quoted_ids()}

    def _map_parts(self, change: Callable[[Part], Part]) -> "DerivedSource":
        content = self._content
        if isinstance(content, Part):
            content = change(content)
        else:
            content = content.with_sources([each._map_parts(change) for each in content.sources])
        return DerivedSource(content, self.label_map, self._steps)

    def _with_step(self, name: str, **arguments: Any) -> "DerivedSource":
        steps = (*self._steps, Stage(name, arguments, size=len(self)))
        return DerivedSource(self._content, self.label_map, steps)

    def _identity(self, fingerprints: Sequence[str]) -> str:
        """Identifies the whole, given each part's fingerprint. Saved states depend on it."""
        parts = list(map(Part.identity, self._parts, fingerprints))
        if len(parts) == 1:
            return parts[0]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]

    def _stream(self, stride: int) -> SourceStream | Interleaving | None:
        """Orders every `stride`-th record of each source. Returns None if any sampler would do."""
        if len(self._parts) == 1 and self._parts[0].factors is None:
            return None
        leaves = (
            SourceStream(
                range(start, start + len(part), stride),
                number,
                None if part.factors is None else part.factors[::stride],
            )
            for number, (part, start) in enumerate(zip(self._parts, self._starts, strict=False))
        )
        return self._interleaved(leaves)

    def _interleaved(self, leaves: Iterator[SourceStream]) -> SourceStream | Interleaving:
        if isinstance(self._content, Part):
            return next(leaves)
        streams = [source._interleaved(leaves) for source in self._content.sources]
        weights = self._content.weights or [stream.epoch_length for stream in streams]
        return interleave(streams, [Fraction(weight) for weight in weights])

    def _find(self, index: SupportsIndex) -> tuple[Part, int]:
        index = range(len(self))[operator.index(index)]
        number = bisect.bisect_right(self._starts, index) - 1
        return self._parts[number], index - self._starts[number]


def as_derived(source: Source, user: str) -> DerivedSource:
    """Checks the argument of the function named `user`, and returns it as a derived source."""
    if is_sequential(source):
        raise needs_random_access(user)
    source = as_source(source)
    if isinstance(source, DerivedSource):
        return source
    adapter = SourceAdapter(source)
    return DerivedSource(Part(adapter, ClassScan(adapter)), adapter.label_map)


def parts_of(source: SourceAdapter) -> list[Part]:
    """Returns the parts of a derived source, or any other source as one part."""
    if isinstance(source.source, DerivedSource):
        return source.source._parts
    return [Part(source, ClassScan(source))]
