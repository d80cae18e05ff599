"""Reads the YAML at the top of a Hugging Face dataset's `README.md`: its splits and its classes."""

import fnmatch
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import yaml

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.limits import MAX_CONFIG_BYTES
from jaxdet_input._src.io.bounded_yaml import BoundedTextLoader, explained
from jaxdet_input._src.sources.folders import Folders, join, parent, text_of
from jaxdet_input._src.sources.formats.rows.columns import Layout
from jaxdet_input._src.sources.formats.yolo.names import MAX_CLASSES
from jaxdet_input._src.sources.splits import Report

_FRONT = re.compile(r"\s*---\s*?\n(.*?)\n---", re.DOTALL)
_LEVELS_UP = 3


class Card(NamedTuple):
    """A card's file and its metadata, in which every value is text."""

    file: str
    content: dict[str, Any]

    def splits(self, files: Sequence[str], report: Report) -> dict[str, list[str]]:
        """Sorts files into the splits of one config. Returns nothing if the card lists none."""
        configs = self._configs(files)
        chosen = [each for each in configs if _is_default(each[0])] or configs
        if len(chosen) > 1:
            names = listing(config.get("config_name") for config, _ in configs)
            raise DataError(
                f"{self.file} has several configs: {names}. Name the folder or the files of one."
            )
        default = next(filter(_is_default, _dicts(self.content.get("configs"))), None)
        if chosen and default not in (None, chosen[0][0]):
            report.decisions.append(
                f"{self.file}: the config {chosen[0][0].get('config_name')!r} is read, since no "
                "file here is of the default one."
            )
        return chosen[0][1] if chosen else {}

    def files_with(self, file: str, files: Sequence[str]) -> list[str]:
        """Returns those of `files` that are in the other splits of a file's config."""
        for _, splits in self._configs(files):
            if any(file in own for own in splits.values()):
                return [each for own in splits.values() if file not in own for each in own]
        return []

    def class_names(self, layout: Layout, files: Sequence[str]) -> list[str]:
        """Returns the names of the classes in the layout's column, if the card has them."""
        infos = [*_dicts(self.content.get("dataset_info"))]
        own = [config.get("config_name") for config, _ in self._configs(files)]
        infos = [info for info in infos if info.get("config_name") in own] or infos
        found = {_names(info.get("features"), layout, self.file) for info in infos}
        return [*found.pop()] if len(found) == 1 else []

    def _configs(self, files: Sequence[str]) -> list[tuple[dict[str, Any], dict[str, list[str]]]]:
        """Returns each config that has some of these files, with those by split."""
        found = []
        for config in _dicts(self.content.get("configs")):
            entries, folder = config.get("data_files"), config.get("data_dir")
            prefix = join(parent(self.file), folder if isinstance(folder, str) else ".") + "/"
            names = {file.removeprefix(prefix): file for file in files if file.startswith(prefix)}
            paths = {str(each.get("split")): each.get("path") for each in _dicts(entries)}
            splits = {
                split: [names[name] for name in names if _matches(name, patterns)]
                for split, patterns in (paths or {"": entries or "**"}).items()
            }
            if splits := {split: own for split, own in splits.items() if own}:
                found.append((config, splits))
        return found


def card_above(folders: Folders, file: str) -> Card | None:
    """Reads the nearest card in the folders above a data file."""
    for _ in range(_LEVELS_UP):
        file = parent(file)
        path = f"{file}/README.md"
        if folders.is_readable(file) and folders.is_file(path) and (card := _read(path)):
            return card
    return None


def _read(path: str) -> Card | None:
    try:
        front = _FRONT.match(text := text_of(path, MAX_CONFIG_BYTES))
    except DataError:  # The Hub takes no such card.
        return None
    if not front or not re.search(r"(?m)^(configs|dataset_info):", front[1]):
        return None
    head = "\n" * text.count("\n", 0, front.start(1)) + front[1]  # Errors then have its lines.
    try:
        return Card(path, dict(yaml.load(head, BoundedTextLoader)))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise DataError(explained(path, head, error)) from None


def _dicts(value: Any) -> Iterator[dict[str, Any]]:
    return (each for each in (value if isinstance(value, list) else [value]) if type(each) is dict)


def _is_default(config: dict[str, Any]) -> bool:
    return str(config.get("default")).lower() == "true" or config.get("config_name") == "default"


def _matches(name: str, patterns: Any) -> bool:
    patterns = patterns if isinstance(patterns, list) else [patterns]
    return any(_fits(name.split("/"), join("/", str(each)).split("/")[1:]) for each in patterns)


def _fits(parts: list[str], pattern: list[str]) -> bool:
    """Matches as `datasets` does: `*` stays within a folder, and `**` is any number of them."""
    if not parts or not pattern:
        return not parts and not pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or _fits(parts, pattern[1:]) or _fits(parts[1:], pattern)
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


def _names(features: Any, layout: Layout, file: str) -> tuple[str, ...]:
    for name in filter(None, (layout.group, layout.keys["class"])):
        features = next((each for each in _within(features) if each.get("name") == name), None)
    found = (each["class_label"] for each in _within(features) if "class_label" in each)
    labels: Any = next(found, {})
    names = labels.get("names", []) if isinstance(labels, dict) else []
    if isinstance(names, dict) and len(names) <= MAX_CLASSES:
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise DataError(f"{file}: the names must be numbered from 0, but are {labels!r:.120}.")
    return tuple(names)


def _within(value: Any) -> Iterator[dict[str, Any]]:
    """Yields the mappings in a value, the outermost first."""
    level = [*_dicts(value)]
    while level:
        yield from level
        level = [inner for each in level for value in each.values() for inner in _dicts(value)]
