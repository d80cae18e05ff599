"""Expands what users write for a dataset into a list of files, in an order that never varies."""

import collections
import glob
import itertools
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from jaxdet_input._src.core.errors import ConfigError, DataError, listing, reading
from jaxdet_input._src.core.messages import warn
from jaxdet_input._src.io.files import File, as_file
from jaxdet_input._src.io.remote import RemotePath
from jaxdet_input._src.sources.folders import Folders, absolute, name_of, parent
from jaxdet_input._src.sources.splits import Report, SplitIfAny, choose, matching, splits_in
from jaxdet_input._src.sources.unread_formats import unread_format_in

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]

_SHARD = re.compile(r"(.*-)(\d+)(-of-(\d+)\D*)")
_SHARDS_NAMED = 5
_AT_N = re.compile(r"(.*)@(\d+)(\.\w+)?")
_BRACES = re.compile(r"(.*)\{(\d{1,9})\.\.(\d{1,9})\}([^/]*)")
_RECORD_NAME = re.compile(
    r"(\.(tf|array_?)?rec(ords?)?([-_.]\d+)?|-\d+-of-\d+)(\.gz)?$", re.IGNORECASE
)
_COMPANION_SUFFIXES = {".config", ".csv", ".idx", ".index", ".json", ".pbtxt", ".txt", ".yaml"}


def patterns_of(paths: Paths) -> list[str]:
    """Returns one path or several as a list of strings."""
    patterns: Sequence[Any] = paths if isinstance(paths, list | tuple) else [paths]
    if not patterns or not all(isinstance(p, str | os.PathLike) and p for p in patterns):
        raise ConfigError(f"The input must be a path or a list of paths, but is {paths!r}.")
    return [*map(str, patterns)]


def is_record_name(path: str) -> bool:
    """Tells whether a path is named like a TFRecord or ArrayRecord file."""
    return bool(_RECORD_NAME.search(path))


def locations(pattern: str) -> list[str]:
    """Returns the absolute path of a file or a folder, or of each file that a pattern matches."""
    path = _absolute(pattern)
    with reading(path):
        found = [path] if _kind(path) else _expand_one(pattern)
    return [absolute(str(each)) for each in found]


def expand(paths: Paths, split: str | None = None, report: Report | None = None) -> list[File]:
    """Returns the record files that `paths` names: lists in order, patterns and folders sorted."""
    patterns, report = patterns_of(paths), report or Report()
    is_required = split is not None and not isinstance(split, SplitIfAny)
    expanded = [_expand_one(pattern) for pattern in patterns]
    roots = {
        root
        for root, found in zip(map(absolute, patterns), expanded, strict=True)
        if absolute(str(found[0])).startswith(f"{root.rstrip('/')}/")
    }
    files = []
    for pattern, found in zip(patterns, expanded, strict=True):
        # A config takes the files that it names, whatever they are called.
        if not is_required and (root := absolute(pattern)) in roots:
            found = _of_split(found, split, root, roots, report)
        files += found
    if is_required:
        files = _of_split(files, split, "The input", roots, report)
    # One numbered shard, named in full, is a deliberate choice.
    is_one_by_name = len(files) == 1 and files[0].name == Path(patterns[0]).name
    if not is_one_by_name and (missing := missing_shards(files)):
        warn(f"Shards are missing: {missing}.", stacklevel=5)
    repeated = [file for file, count in collections.Counter(files).items() if count > 1]
    if repeated:
        message = f"Listed more than once, so repeated in each epoch: {listing(repeated)}."
        warn(message, stacklevel=5)
    return files


def are_subfolders(folders: Collection[str], roots: Collection[str]) -> bool:
    """Tells whether folders of records were found within those that the user named."""
    return all(parent(folder) in roots and folder not in roots for folder in folders)


def _of_split(
    files: list[File], split: str | None, where: str, roots: set[str], report: Report
) -> list[File]:
    """Chooses by the files' names, or by their folders' if those were searched for the split."""
    names = [file.name for file in files]
    folders = {absolute(str(file.parent)) for file in files}
    if are_subfolders(folders, roots):
        names = [file.parent.name for file in files]
    elif not matching(names, split) and not folders & roots:
        names = [f"{file.parent.name}/{file.name}" for file in files]
    chosen = {*choose([*dict.fromkeys(names)], split, where, report)}
    return [file for file, name in zip(files, names, strict=True) if name in chosen]


def _expand_one(pattern: str) -> list[File]:
    path = _absolute(pattern)
    with reading(path):
        kind = _kind(path)
        if kind == "file":
            return [path.stamped() if isinstance(path, RemotePath) else path]
        if kind == "directory":
            files = _records_in(path) or _records_of_splits(path)
            if not files:
                cause = unread_format_in(Folders(), absolute(str(path)))
                raise DataError(
                    f"{cause}The folder {path} has no file named like *.tfrecord, *.record, "
                    "*.array_record or *-00000-of-00010, and no COCO, VOC, YOLO, DOTA, CSV, TFDS, "
                    "Open Images, Hugging Face or WebDataset dataset. It holds: "
                    f"{listing(_names_in(path), 6) or 'nothing'}. Name a subfolder or the files "
                    "themselves, or pass format=."
                )
        elif braces := _BRACES.fullmatch(pattern):
            return _numbered(*braces.groups())
        else:
            if at_n := _AT_N.fullmatch(pattern):
                pattern = f"{glob.escape(at_n[1])}-?????-of-{int(at_n[2]):05d}{at_n[3] or ''}"
            if not (files := _matches(as_file(pattern))):
                raise DataError(f"No file matches {path}.{_folder_hint(path)}")
    files.sort(key=str)
    if "-?????-of-" in pattern and (missing := missing_shards(files)):
        raise DataError(
            f"Shards are missing from {path}: {missing}. To read the rest, name them "
            "with a * pattern."
        )
    return files


def _numbered(start: str, first: str, last: str, end: str) -> list[File]:
    """Expands WebDataset's `shard-{000000..000099}.tar`, all of which must be there."""
    found = {file.name: file for file in _matches(as_file(f"{glob.escape(start)}*"))}
    files = []
    for number in range(int(first), max(int(first), int(last)) + 1):
        path = _absolute(f"{start}{number:0{len(first)}d}{end}")
        if path.name not in found:
            raise DataError(f"The shard {path} is missing.{_folder_hint(path)}")
        files.append(found[path.name])
    return files


def _records_in(folder: File) -> list[File]:
    files = [file for file in _files_in(folder) if not file.name.startswith(".")]
    files = [file for file in files if file.suffix not in _COMPANION_SUFFIXES]
    unsure = [f.name for f in files if "record" in f.name and not is_record_name(f.name)]
    if unsure:
        message = f"Not read from {folder}, because of their names: {listing(sorted(unsure), 5)}."
        warn(message, stacklevel=7)
    return [file for file in files if is_record_name(file.name)]


def _records_of_splits(folder: File) -> list[File]:
    """Finds the records in subfolders such as `train/` and `valid/`."""
    below = Folders().subfolders(absolute(str(folder)))
    return [
        file for each in below if splits_in(name_of(each)) for file in _records_in(as_file(each))
    ]


def _absolute(pattern: str) -> File:
    path = as_file(pattern)
    return path.absolute() if isinstance(path, Path) else path


def _kind(path: File) -> str | None:
    if isinstance(path, RemotePath):
        return None if re.search(r"[*?]", path.url) else path.kind()
    return "directory" if path.is_dir() else "file" if path.exists() else None


def _files_in(folder: File) -> Sequence[File]:
    if isinstance(folder, RemotePath):
        return folder.files()
    return [file for file in folder.iterdir() if not file.is_dir()]


def _matches(pattern: File) -> list[File]:
    if isinstance(pattern, RemotePath):
        # As in a shell, a wildcard passes over hidden files.
        return [file for file in pattern.matches() if not file.name.startswith(".")]
    matches = glob.glob(str(pattern), recursive=True)  # noqa: PTH207
    return [file for match in matches if not (file := Path(match).absolute()).is_dir()]


def _folder_hint(path: File) -> str:
    if _kind(path.parent) != "directory":
        return ""
    return f" The folder holds: {listing(_names_in(path.parent), 6) or 'no files'}."


def _names_in(folder: File) -> list[str]:
    """Lists a folder for a message, subfolders first."""
    folders, path = Folders(), absolute(str(folder))
    below = [f"{name_of(each)}/" for each in folders.subfolders(path)]
    return [*below, *map(name_of, folders.files(path))]


def missing_shards(files: list[File]) -> str:
    """Lists the names absent from sets like `name-00000-of-00010`, which may count from 1."""
    sets = collections.defaultdict(set)
    for file in files:
        if shard := _SHARD.fullmatch(file.name):
            sets[file.parent, shard[1], len(shard[2]), shard[3], int(shard[4])].add(int(shard[2]))
    names, count = [], 0
    for (_, prefix, digits, suffix, total), found in sets.items():
        # A name may promise billions, such as one that ends in a time.
        numbers = range(1, total + 1) if total in found else range(total)
        count += total - sum(number in numbers for number in found)
        absent = itertools.islice((n for n in numbers if n not in found), _SHARDS_NAMED)
        names += [f"{prefix}{number:0{digits}d}{suffix}" for number in absent]
    rest = f" and {count - _SHARDS_NAMED} more" if count > _SHARDS_NAMED else ""
    return ", ".join(names[:_SHARDS_NAMED]) + rest
