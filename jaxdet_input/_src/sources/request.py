"""What a reader of annotations is asked to open."""

import dataclasses
from collections.abc import Callable, Sequence

from jaxdet_input._src.errors import DataError
from jaxdet_input._src.sources.folders import Folders, name_of
from jaxdet_input._src.sources.splits import SplitIfAny, choose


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

    def chosen(self, paths: Sequence[str], root: str) -> list[str]:
        """Those of the paths below `root` that belong to the split."""
        by_name = {path.removeprefix(root).lstrip("/") or name_of(root): path for path in paths}
        return [by_name[name] for name in choose(by_name, self.split, root)]

    def files(
        self, search: Callable[[Folders, str], list[str]], kind: str
    ) -> tuple[list[str], list[str]]:
        """The files that are named or that `search` finds: the split's, and the others."""
        named = [path for path in self.paths if not self.folders.has_content(path)]
        if named and self.split is not None and not isinstance(self.split, SplitIfAny):
            names = choose([name_of(path) for path in named], self.split, "The input")
            named = [path for path in named if name_of(path) in names]
        files, others, is_named = [], [], set(named)
        for path in self.paths:
            if path in is_named:
                files.append(path)
            elif self.folders.has_content(path):
                if not (found := search(self.folders, path)):
                    raise DataError(f"The folder {path} has no {kind}.")
                files += (chosen := self.chosen(found, path))
                others += sorted({*found} - {*chosen})
        return files, others
