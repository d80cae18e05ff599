"""One source within a derived source."""

import dataclasses
import hashlib
from collections.abc import Collection
from typing import Self

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.sources.derived.classes import Renumbering
from jaxdet_input._src.sources.derived.scan import Classes, classes_in
from jaxdet_input._src.sources.protocol import FIRST_VISIT, SourceAdapter, Visit


class ClassScan:
    """Scans a source for its classes once, for everything that is derived from it."""

    def __init__(self, source: SourceAdapter) -> None:
        self._source, self._found = source, dict[bool, Classes]()

    def classes(self, ignore_crowds: bool) -> Classes:
        """Returns the records' classes, in the source's own labels and indices."""
        if ignore_crowds not in self._found:
            self._found[ignore_crowds] = classes_in(self._source, ignore_crowds)
        return self._found[ignore_crowds]


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """A source, or some of its records, with the classes of the whole. Itself a source."""

    source: SourceAdapter
    scan: ClassScan
    kept: np.ndarray | None = None  # The indices that stay. None is all.
    renumberings: tuple[Renumbering, ...] = ()  # One for each mix that changed the label map.
    factors: np.ndarray | None = None  # How often each kept record comes, in `FACTOR_ONE`s.
    where: str = ""  # Goes before a record's place in messages.

    def __len__(self) -> int:
        return len(self.source if self.kept is None else self.kept)

    def __getitem__(self, index: int) -> Example:
        return self._visit(index, FIRST_VISIT)

    def _visit(self, index: int, visit: Visit) -> Example:
        try:
            example = self.source.read(self._stored(index), visit)
        except DataError as error:
            raise type(error)(f"{self.where}{error}") from None
        try:
            for renumber in self.renumberings:
                example = renumber(example)
        except DataError as error:
            raise DataError(f"{self.locate(index)}: {error}") from None
        return example

    def locate(self, index: int) -> str:
        return self.where + self.source.locate(self._stored(index))

    def source_id(self, index: int) -> str:
        return self.source.source_id(self._stored(index))

    @property
    def fingerprint(self) -> str | None:
        """Returns the source's fingerprint, if any. `identity` adds which records are kept."""
        return self.source.fingerprint

    def identity(self, fingerprint: str) -> str:
        """Identifies the part, given the fingerprint of its content. Saved states depend on it."""
        if self.kept is None:
            return fingerprint
        digest = hashlib.sha256(fingerprint.encode() + self.kept.astype("<i8").tobytes())
        return digest.hexdigest()[:16]

    def classes(self, ignore_crowds: bool = False) -> Classes:
        """Returns the records' classes, in the part's own labels and indices."""
        stored = self.scan.classes(ignore_crowds)
        records, labels, is_bad = stored.records, stored.labels.astype(np.int64), stored.is_bad
        for renumber in self.renumberings:
            labels = renumber.labels(labels)
        if self.kept is not None:
            places = np.full(len(is_bad), -1)
            places[self.kept] = np.arange(len(self.kept))
            records, is_bad = places[records], is_bad[self.kept]
        # Two classes of a record may have become one.
        pairs = np.unique((records.astype(np.int64) << 31 | labels)[(records >= 0) & (labels >= 0)])
        records, labels = np.divmod(pairs, 2**31)
        return Classes(records, labels, is_bad)

    def subset(self, stays: np.ndarray) -> Self:
        """Returns a part with only the records for which `stays` is true."""
        if stays.all():
            return self
        kept = np.flatnonzero(stays) if self.kept is None else self.kept[stays]
        factors = None if self.factors is None else self.factors[stays]
        return dataclasses.replace(self, kept=kept, factors=factors)

    def _with_fields(self, fields: Collection[str]) -> Self:
        return dataclasses.replace(self, source=self.source.with_fields(fields))

    def _kept_key(self) -> bytes:
        return self.source.kept_key()

    def _image_file(self, index: int) -> str:
        return self.source.image_file(self._stored(index))

    def _stored(self, index: int) -> int:
        return index if self.kept is None else int(self.kept[index])
