"""Reads Hugging Face's `imagefolder`: a line of JSON for each image, in `metadata.jsonl`."""

import dataclasses
import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Sequence

import msgspec

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.files import File
from jaxdet_input._src.io.indexes import Indexer
from jaxdet_input._src.io.progress import Advance
from jaxdet_input._src.sources.columns import BytesList
from jaxdet_input._src.sources.folders import text_of
from jaxdet_input._src.sources.formats.records.reader import report_empty
from jaxdet_input._src.sources.formats.rows import columns
from jaxdet_input._src.sources.formats.rows.columns import Row
from jaxdet_input._src.sources.formats.rows.files import DataFiles, files_below, find_files
from jaxdet_input._src.sources.formats.rows.source import RowSource, open_rows
from jaxdet_input._src.sources.formats.rows.usage import Usage, usages_in
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.splits import splits_in
from jaxdet_input._src.sources.unread_formats import refuse_unread_format

FILES = r"\.(jsonl|ndjson)$"

_KIND = "metadata.jsonl"
_FOLDER = re.compile(rb'"file_name"\s*:\s*"(?:\./)?([^"]*?)(?:/|\\\\)[^"/\\]*"')


def search(request: Request, root: str) -> list[str]:
    return files_below(request.folders, root, r"/metadata\.jsonl$")


def open_image_folder(request: Request) -> RowSource:
    """Opens the images that the lines name, in the order of the lines."""
    lines_of = functools.cache(_Lines.of)  # Looking for splits may read a file already.
    found = _of_several_splits(request, lines_of)
    shards, files = found or ([], find_files(request, search, _KIND))
    own = files.opened()
    shards = shards or [lines_of(file, files.image_folder(file)) for file in own]
    report_empty(own, [shard.path for shard in shards if not len(shard)], request.report)
    container = files.container(lambda: usages_in(_INDEXER, own), _INDEXER)
    return open_rows([shard for shard in shards if len(shard)], container, request)


def _of_several_splits(
    request: Request, lines_of: Callable[[File, str], "_Lines"]
) -> tuple[list["_Lines"], DataFiles] | None:
    """Takes the split's lines of an only file, if that names images in folders such as `train/`."""
    files = find_files(trial := request.on_trial(split=None), search, _KIND)
    if len(files.own) > 1 or splits_in("/".join(files.own[0].split("/")[-2:])):
        return None
    (file,) = files.opened()
    lines = lines_of(file, files.image_folder(file))
    folders = [_FOLDER.search(lines.lines[index]) for index in range(len(lines))]
    names = [found[1].decode() if found else "." for found in folders]
    if not any(map(splits_in, {*names})):
        return None
    request.report.warnings += trial.report.warnings
    chosen = {*request.choose(sorted({*names}), str(file))}
    return [lines.only([name in chosen for name in names])], files


@dataclasses.dataclass(frozen=True, eq=False)
class _Lines:
    """Holds a file's lines as text, and parses one when it is read."""

    path: File
    folder: str
    lines: BytesList
    numbers: Sequence[int]
    digest: bytes

    @classmethod
    def of(cls, path: File, folder: str) -> "_Lines":
        lines, numbers, digest = BytesList(), list[int](), hashlib.sha256()
        for number, line in enumerate(text_of(str(path)).split("\n"), 1):
            if content := line.strip().encode():
                if not numbers and not content.startswith(b"{"):
                    refuse_unread_format(str(path), by_name_too=False)
                lines.append(content)
                numbers.append(number)
                digest.update(content)
        return cls(path, folder, lines, numbers, digest.digest())

    def only(self, are_kept: Sequence[bool]) -> "_Lines":
        lines = BytesList()
        for index in itertools.compress(range(len(self)), are_kept):
            lines.append(self.lines[index])
        numbers = [*itertools.compress(self.numbers, are_kept)]
        digest = hashlib.sha256(self.digest + bytes(are_kept)).digest()
        return _Lines(self.path, self.folder, lines, numbers, digest)

    def __len__(self) -> int:
        return len(self.lines)

    def locate(self, index: int) -> str:
        return f"{self.path}, line {self.numbers[index]}"

    def read(self, index: int) -> Row:
        if not isinstance(row := columns.parse_json(self.lines[index]), dict):
            raise DataError(f"a line must be one JSON object, but this is {row!r:.80}.")
        return columns.with_image_path(row, self.folder)


def _scan(path: File, advance: Advance) -> bytes:
    lines, usage = _Lines.of(path, "/"), Usage()
    for index in range(len(lines)):
        usage.add(functools.partial(lines.read, index), lines.locate(index))
        advance(len(lines.lines[index]) + 1)
    return msgspec.msgpack.encode(usage)


_INDEXER = Indexer("Reading classes", "usage", b"JDUS", _scan)
