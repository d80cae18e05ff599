"""Finds a container's files: those of the split, and those of the other splits."""

import dataclasses
import re
from collections.abc import Callable, Iterable

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.io.files import File, as_file, for_each, stamped
from jaxdet_input._src.io.indexes import Indexer
from jaxdet_input._src.sources.folders import Folders, name_of, parent, suffix
from jaxdet_input._src.sources.formats.rows.card import Card, card_above
from jaxdet_input._src.sources.formats.rows.columns import Layout
from jaxdet_input._src.sources.formats.rows.source import Container
from jaxdet_input._src.sources.formats.rows.usage import Usage, usages_in
from jaxdet_input._src.sources.formats.yolo.names import names_near
from jaxdet_input._src.sources.paths import missing_shards
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.splits import split_of, splits_in, without_split

_HASH = re.compile(r"-[0-9a-f]{16}(?=\.\w+$)")  # Older uploads to the Hub have it in their names.
_DEPTH = 3  # As from the Hub's cache of a repository to `snapshots/1a2b/data/`.


@dataclasses.dataclass
class DataFiles:
    """The files that a request names."""

    request: Request
    own: list[str]
    found: list[str]  # All that the search of a folder found, of the same config.
    card: Card | None

    @property
    def where(self) -> str:
        return listing(self.request.paths, 1)

    def opened(self, *, others: bool = False) -> list[File]:
        return for_each(stamped, [*map(as_file, self._others() if others else self.own)])

    def image_folder(self, file: File) -> str:
        """Returns the folder in which the names of a file's images begin."""
        return self.request.images or parent(str(file))

    def container(self, usages: Callable[[], Iterable[Usage]], indexer: Indexer) -> Container:
        """Describes files of Hugging Face, of which `indexer` finds the usage."""

        def others() -> Iterable[Usage]:
            return usages_in(indexer, self.opened(others=True), DataError)

        return Container(self.where, usages, others, self.class_names, applies_exif=True)

    def class_names(self, layout: Layout | None) -> list[str]:
        """Returns the names in the card, or for YOLO rows in a list such as `classes.txt`."""
        if layout:
            card = self.card if "class" in layout.keys else None
            return card.class_names(layout, self.own) if card else []
        here = parent(self.own[0])
        found = names_near(self.request.folders, [here, parent(here)])
        names = found.classes if found and any(found.classes.values()) else {}
        return [names.get(number, "") for number in range(max(names, default=-1) + 1)]

    def _others(self) -> list[str]:
        """Finds the files of the other splits: by the card if it lists these, or else by name."""
        folders, found = self.request.folders, [*self.found]
        if self.card and "configs" in self.card.content:
            pattern = re.escape(suffix(self.own[0])) + "$"
            files = files_below(folders, parent(self.card.file), pattern)
            found += self.card.files_with(self.own[0], files)
        firsts = {(_kind(file), split_of(file)): file for file in reversed(self.own)}
        found += (other for file in firsts.values() for other in _in_other_splits(folders, file))
        return sorted({*found} - {*self.own})


def files_below(folders: Folders, root: str, pattern: str) -> list[str]:
    """Lists the files in and below a folder whose names match a regular expression."""
    matches = re.compile(pattern, re.IGNORECASE).search
    return [f for folder in folders.walk(root, _DEPTH) for f in folders.files(folder) if matches(f)]


def find_files(
    request: Request, search: Callable[[Request, str], list[str]], kind: str
) -> DataFiles:
    """Returns the files that the paths name, and those that `search` finds in their folders."""
    folders, own, everything = request.folders, list[str](), list[str]()
    for path in request.selected():
        if not folders.has_content(path):
            own.append(path)
        elif found := search(request, path):
            chosen, whole = _of_split(request, found, path)
            own, everything = own + chosen, everything + whole
        else:
            raise DataError(f"The folder {path} has no {kind}.")
    plain = [as_file(_HASH.sub("", file)) for file in own]
    is_one_by_name = len(own) == 1 and own == request.paths  # A deliberate choice.
    if not is_one_by_name and (missing := missing_shards(plain)):
        request.report.warnings.append(f"Shards are missing: {missing}.")
    return DataFiles(request, own, everything, card_above(folders, own[0]))


def _of_split(request: Request, found: list[str], root: str) -> tuple[list[str], list[str]]:
    """Returns a folder's files of the split, and all of the same config."""
    card = card_above(request.folders, found[0])
    splits = card.splits(found, request.report) if card else {}
    if splits and "" not in splits:
        chosen = [file for split in request.choose(splits, root) for file in splits[split]]
        return [*dict.fromkeys(chosen)], [file for files in splits.values() for file in files]
    chosen = request.chosen(whole := splits.get("", found), root)
    if len(kinds := {_kind(parent(file)): parent(file) for file in chosen}) > 1:
        request.report.warnings.append(
            f"The files of {listing(kinds.values(), 3)} are read as one dataset. If those are "
            "configs or versions of it, name only one."
        )
    return chosen, whole


def _in_other_splits(folders: Folders, file: str) -> list[str]:
    """Finds the files whose paths are like this one's, but for the word of their split."""
    if not (split := split_of(file)):
        return []
    places, folder = [parent(file)], parent(file)
    for _ in range(2):  # That word may be in the name of a folder.
        if splits_in(name_of(folder)) and folders.is_readable(parent(folder)):
            rest = parent(file).removeprefix(folder)
            places += (each + rest for each in folders.subfolders(parent(folder)))
        folder = parent(folder)
    places = [place for place in places if without_split(place) == without_split(parent(file))]
    files = (each for place in places for each in folders.files(place, suffix(file)))
    alike = (each for each in files if _kind(each) == _kind(file))
    return [each for each in alike if split_of(each) not in ("", split)]


def _kind(path: str) -> str:
    """Returns what is left of a path without its split and its numbers."""
    return re.sub(r"[\d\W_]", "", without_split(_HASH.sub("", path)))
