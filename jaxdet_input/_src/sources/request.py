"""The request that `open_source` passes to a format's reader."""

import dataclasses
import functools
import shlex
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal

from jaxdet_input._src.core.arguments import Natural, checked
from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.io.bounded_yaml import YAML_SUFFIXES
from jaxdet_input._src.io.images import Exif
from jaxdet_input._src.sources.box_formats import BoxFormat
from jaxdet_input._src.sources.folders import Folders, name_of, parent, suffix
from jaxdet_input._src.sources.paths import Paths, locations, patterns_of
from jaxdet_input._src.sources.splits import Report, SplitIfAny, choose, matching, other_splits

YoloRows = Literal["boxes", "polygons"]
Parse = Callable[[dict[str, Any]], Example]
Frames = Literal["random", "all"] | int


def checked_frames(frames: Any) -> Frames | None:
    """Checks `open_source`'s argument of that name."""
    if frames is None or isinstance(frames, str):
        return checked("frames", frames, Literal["random", "all"] | None)
    return checked("frames", frames, Natural)


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `open_source`, the listings of the folders searched, and the report."""

    path: Paths | Any
    format: str | None = None
    label_map: LabelMap | None = None
    images: str | None = None
    split: str | None = None
    exif: Exif = "auto"
    box_format: BoxFormat | None = None
    yolo_rows: YoloRows | None = None
    parse: Parse | None = None
    frames: Frames | None = None
    folders: Folders = dataclasses.field(default_factory=Folders)
    report: Report = dataclasses.field(default_factory=Report)

    @functools.cached_property
    def paths(self) -> list[str]:
        """Returns the files and folders that `path` names, as absolute paths."""
        return [found for pattern in patterns_of(self.path) for found in locations(pattern)]

    def advice_to_convert(self) -> str:
        """Returns a sentence with the command that gives this data random access."""
        command = ["jaxdet-input", "convert", *patterns_of(self.path), "unpacked"]
        if self.split and not isinstance(self.split, SplitIfAny):
            command += ["--split", self.split]
        if self.box_format:
            command += ["--box-format", self.box_format]
        return f"For that, convert the data: {shlex.join(command)}"

    def on_trial(self, **changes: Any) -> "Request":
        """Returns a request with other arguments, whose report nobody hears."""
        return dataclasses.replace(self, report=Report(), **changes)

    def decide(self, decision: str) -> None:
        """Notes the reading that was taken where the files allow several, with the evidence."""
        self.report.decisions.append(decision)

    def choose(self, names: Collection[str], where: str) -> list[str]:
        """Returns the names of files, folders or splits that belong to the split."""
        return choose(names, self.split, where, self.report)

    def selected(self) -> list[str]:
        """Returns `paths`, less the files whose own and folder's names both lack the split."""
        if self.split is None or isinstance(self.split, SplitIfAny):
            return [*self.paths]
        files = {
            path: f"{name_of(parent(path))}/{name_of(path)}"
            for path in self.paths
            if suffix(path) not in (*YAML_SUFFIXES, ".data") and not self.folders.has_content(path)
        }
        chosen = {*self.choose([*files.values()], "The input")} if files else ()
        return [path for path in self.paths if path not in files or files[path] in chosen]

    def chosen(self, paths: Sequence[str], root: str) -> list[str]:
        """Returns the paths below `root` that belong to the split."""
        by_name = self._names_below(root, paths)
        return [by_name[name] for name in self.choose(by_name, root)]

    def has_split(self, paths: Sequence[str], root: str) -> bool:
        """Tells whether the names of some paths below `root` are those of the split."""
        return bool(matching(self._names_below(root, paths), self.split))

    def _names_below(self, root: str, paths: Sequence[str]) -> dict[str, str]:
        """Returns each path by its name within `root`. A config takes a root of any name."""
        own = "." if isinstance(self.split, SplitIfAny) else name_of(root)
        return {path.removeprefix(root).lstrip("/") or own: path for path in paths}

    def siblings(self, path: str) -> list[str]:
        """Finds the other splits of a file or folder, such as `test.csv` for `train.csv`.

        Without a label map, classes are gathered from all splits, so that each gets the same.
        """
        if self.label_map is not None:
            return []
        above = parent(parent(path))
        names = other_splits(path.removeprefix(above))
        return [above + name for name in names if self.folders.exists(above + name)]

    def files(
        self, search: Callable[[Folders, str], list[str]], kind: str
    ) -> tuple[list[str], list[str]]:
        """Returns the split's files and those of other splits, named or found by `search`."""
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
