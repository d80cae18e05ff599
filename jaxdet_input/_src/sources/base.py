"""The base class of the sources that `open_source` returns."""

import abc
import copy
import operator
from collections.abc import Collection, Sequence
from typing import Self, SupportsIndex

import numpy as np
import numpy.typing as npt

from jaxdet_input._src.core.fields import OPTIONAL_FIELDS
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.sources.protocol import FullSource


class FileSource(FullSource):
    """A Grain random-access source of `Example`s. Thread-safe and picklable."""

    def __init__(self, label_map: LabelMap | None, faults: Sequence[str] = ()) -> None:
        self.label_map = label_map
        self.faults = list(faults)
        self.decisions: list[str] = []
        self._fields: Collection[str] = OPTIONAL_FIELDS

    def __repr__(self) -> str:
        # A stock Grain DataLoader compares this text when it restores, so it holds no path.
        return f"{type(self).__name__}(num_records={len(self)}, fingerprint={self.fingerprint!r})"

    def source_ids(self, indices: npt.ArrayLike) -> list[str]:
        return ["" if i == -1 else self._source_id(i) for i in np.ravel(indices).tolist()]

    @abc.abstractmethod
    def _source_id(self, index: int) -> str: ...

    def _with_fields(self, fields: Collection[str]) -> Self:
        narrow = copy.copy(self)
        narrow._fields = fields
        return narrow

    def _in_range(self, index: SupportsIndex) -> int:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no record {index} among {len(self)}.")
        return index % len(self)
