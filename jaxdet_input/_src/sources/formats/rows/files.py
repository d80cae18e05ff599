"""Finds a container's files: those of the split, and those of the other splits."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence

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
from jaxdet_input._src.sources.splits import other_splits, splits_in, without_split

_DEPTH = 3  # As from the Hub's cache of a repository to `snapshots/1a2b/data/`.


@dataclasses.dataclass
class DataFiles:
    """The files that a request names."""

    request: Request
    own: list[str]
    others: list[str]
    card: Card | None

    @property
    def where(self) -> str:
        return listing(self.request.paths, 1)

    def opened(self, *, others: bool = False) -> list[File]:
        return for_each(stamped, [*map(as_file, self.others if others else self.own)])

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
    everything += _in_other_splits(folders, own)
    is_one_by_name = len(own) == 1 and own == request.paths  # A deliberate choice.
    if not is_one_by_name and (missing := missing_shards([*map(as_file, own)])):
        request.report.warnings.append(f"Shards are missing: {missing}.")
    return DataFiles(request, own, sorted({*everything} - {*own}), card_above(folders, own[0]))


def _of_split(request: Request, found: list[str], root: str) -> tuple[list[str], list[str]]:
    """Returns a folder's files of the split, and all of the same config."""
    card = card_above(request.folders, found[0])
    splits = card.splits(found) if card else {}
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


def _in_other_splits(folders: Folders, files: Sequence[str]) -> list[str]:
    """Finds the files that are called like these but for the word of their split."""
    firsts = {(_kind(file), *splits_in(_tail(file))): file for file in files}
    found = []
    for (kind, *split), file in firsts.items():
        here = parent(file)
        beside = [f"{parent(here)}/{name}" for name in other_splits(name_of(here))]
        for folder in filter(folders.is_readable, [here, *beside] if split else ()):
            alike = (each for each in folders.files(folder, suffix(file)) if _kind(each) == kind)
            found += [each for each in alike if splits_in(_tail(each)) not in ([], split)]
    return found


def _tail(path: str) -> str:
    return f"{name_of(parent(path))}/{name_of(path)}"


def _kind(path: str) -> str:
    return re.sub(r"[\d\W_]", "", without_split(path))
