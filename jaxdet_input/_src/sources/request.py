"""What a reader of annotations is asked to open."""

import dataclasses
from collections.abc import Callable, Sequence

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.bounded_yaml import YAML_SUFFIXES
from jaxdet_input._src.sources.folders import Folders, name_of, parent, suffix
from jaxdet_input._src.sources.splits import SplitIfAny, choose, other_splits


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `open_source`, with absolute paths and expanded patterns.

    Attributes:
        has_label_map: Whether the user names the classes. If not, and the format does not list
            them, they are gathered from all splits, so that each gets the same labels.
    """

    paths: Sequence[str]
    images: str | None
    split: str | None
    has_label_map: bool
    folders: Folders

    def selected(self) -> list[str]:
        """The paths, less the files whose name and whose folder's name both lack the split."""
        if self.split is None or isinstance(self.split, SplitIfAny):
            return [*self.paths]
        files = {
            path: f"{name_of(parent(path))}/{name_of(path)}"
            for path in self.paths
            if suffix(path) not in YAML_SUFFIXES and not self.folders.has_content(path)
        }
        chosen = {*choose([*files.values()], self.split, "The input")} if files else ()
        return [path for path in self.paths if path not in files or files[path] in chosen]

    def chosen(self, paths: Sequence[str], root: str) -> list[str]:
        """Those of the paths below `root` that belong to the split."""
        by_name = {path.removeprefix(root).lstrip("/") or name_of(root): path for path in paths}
        return [by_name[name] for name in choose(by_name, self.split, root)]

    def siblings(self, path: str) -> list[str]:
        """The other splits of a file or folder, such as `test.csv` for `train.csv`."""
        if self.has_label_map:
            return []
        above = parent(parent(path))
        names = other_splits(path.removeprefix(above))
        return [above + name for name in names if self.folders.exists(above + name)]

    def files(
        self, search: Callable[[Folders, str], list[str]], kind: str
    ) -> tuple[list[str], list[str]]:
        """The files that are named or that `search` finds: the split's, and the others."""
        files, everything = [], []
        for path in self.selected():
            if not self.folders.has_content(path):
                files += (found := [path])
            elif found := search(self.folders, path):
                files += self.chosen(found, path)
            else:
                raise DataError(f"The folder {path} has no {kind}.")
            everything += found
        everything += [sibling for file in files for sibling in self.siblings(file)]
        return files, sorted({*everything} - {*files})
