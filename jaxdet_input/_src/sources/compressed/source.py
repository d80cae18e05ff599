"""A sequential source over compressed files. Importing it imports Grain."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import grain
import numpy as np
import numpy.typing as npt

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.fields import OPTIONAL_FIELDS
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.describe.description import Stage
from jaxdet_input._src.sampling.hashing import derive, root_key
from jaxdet_input._src.sampling.permutation import permute
from jaxdet_input._src.sources.compressed.files import CompressedError, Cursor, PackedFile
from jaxdet_input._src.sources.compressed.interleave import InterleavedFiles, file_and_record
from jaxdet_input._src.sources.sequential import Record, SequentialSource
from jaxdet_input._src.sources.sharded import Parser

_OPEN_FILES = 16  # When shuffling. Saved states depend on it.


class CompressedSource(SequentialSource):
    """The examples of some files, one file after the other. Plain files may be among them.

    Args:
        cause: Says why there is no random access.
    """

    _default_buffer_size = 2048  # As in TFOD.

    def __init__(
        self,
        files: Sequence[PackedFile],
        label_map: LabelMap | None,
        parser: Parser,
        fingerprint: str,
        cause: str,
    ) -> None:
        super().__init__()
        self._files, self._parser, self._cause = files, parser, cause
        self.label_map, self.fingerprint = label_map, fingerprint
        self.decisions: list[str] = []
        self._ids: dict[int, list[str]] = {}

    def __iter__(self) -> grain.DatasetIterator[Example]:
        parser = self._with_fields(OPTIONAL_FIELDS)
        return iter(self._records(None, 0).map(lambda record: parser.parse(*record)))

    def __repr__(self) -> str:
        return f"CompressedSource(num_files={len(self._files)}, fingerprint={self.fingerprint!r})"

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> NoReturn:
        raise CompressedError(self._cause)

    def __getitem__(self, index: Any) -> NoReturn:
        raise CompressedError(self._cause)

    def source_ids(self, indices: npt.ArrayLike) -> list[str]:
        """Returns the image ids of `batch.record_index` as a flat list, with `""` for padding.

        The first call that needs a file reads all of it.
        """
        places = (file_and_record(index, len(self._files)) for index in np.ravel(indices).tolist())
        return ["" if within < 0 else self._ids_in(number)[within] for number, within in places]

    def _records(self, seed: int | None, epoch: int) -> grain.IterDataset[Record]:
        order = np.arange(len(self._files))
        if seed is None:
            return InterleavedFiles(self._files, order.tolist(), 1)
        keys = derive(root_key(seed, "files"), np.full(len(order), epoch))
        return InterleavedFiles(self._files, permute(order, len(order), keys).tolist(), _OPEN_FILES)

    def _with_fields(self, fields: Collection[str]) -> "_Parser":
        return _Parser(self._files, self.label_map, self._parser, fields)

    def _stages(self) -> list[Stage]:
        return [Stage("source", {"type": type(self).__name__, "files": len(self._files)})]

    def _example(self, index: int) -> Example:
        """Reads one record, by unpacking its file that far."""
        number, within = file_and_record(index, len(self._files))
        record = Cursor(self._files[number]).read(within)
        assert record
        return self._with_fields(OPTIONAL_FIELDS).parse(index, record[2])

    def _ids_in(self, number: int) -> list[str]:
        if number not in self._ids:
            records = self._files[number].records()
            self._ids[number] = [_id_of(read, self._parser) for _, _, read in records]
        return self._ids[number]


@dataclasses.dataclass(frozen=True)
class _Parser:
    files: Sequence[PackedFile]
    label_map: LabelMap | None
    parser: Parser
    fields: Collection[str]

    def parse(self, index: int, content: Callable[[], Any]) -> Example:
        try:
            return self.parser.example(content(), self.fields)
        except DataError as error:
            raise DataError(f"{self.locate(index)}: {error}") from None

    def locate(self, index: int) -> str:
        number, within = file_and_record(index, len(self.files))
        return self.files[number].locate(within)

    def _content_key(self) -> Any:
        return self.parser.exif


def _id_of(read: Callable[[], Any], parser: Parser) -> str:
    try:
        return parser.source_id(read())
    except DataError:  # Its row was skipped.
        return ""
