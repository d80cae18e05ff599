"""Brings the classes of several sources into one label map, by name."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import ConfigError, listing
from jaxdet_input._src.core.example import Example, as_array
from jaxdet_input._src.core.label_map import LabelMap, Relatives
from jaxdet_input._src.io.maps import StoredMap

_IMAGE_LABELS = ("image_labels", "negative_labels", "not_exhaustive_labels")


def common_label_map(label_maps: Sequence[LabelMap | None]) -> LabelMap | None:
    """Returns the first label map, extended by the classes that the others add."""
    named = [each for each in label_maps if each is not None]
    if not named:
        return None
    if len(named) < len(label_maps):
        raise ConfigError(
            f"Source {label_maps.index(None)} of the mix has no label map, so its classes cannot "
            "be matched by name. Open it with one. If its labels already follow the mix's, pass "
            "that label map to mix()."
        )
    if all(own == named[0] for own in named):
        return named[0]
    union = _Union(named[0])
    for number, own in enumerate(named):
        if own != named[0]:
            union.add(own, number)
    return union.label_map()


@dataclasses.dataclass(frozen=True, eq=False)
class Renumbering:
    """Maps labels to those of another label map. `table` has -1 for a class that it lacks."""

    own: LabelMap
    table: np.ndarray
    num_classes: int

    @classmethod
    def between(cls, own: LabelMap, target: LabelMap, number: int) -> "Renumbering":
        """Matches the classes of source `number` by their names and aliases."""
        return cls(
            own, np.array(_matches(own, target.label_of, number), np.int64), target.num_classes
        )

    def labels(self, labels: np.ndarray) -> np.ndarray:
        """Maps labels. One that the source's own map lacks becomes -1, never another's class."""
        is_own = (labels >= 0) & (labels < len(self.table))
        return np.where(is_own, self.table[labels * is_own], -1)

    def __call__(self, example: Example) -> Example:
        """Returns the example with every field that refers to classes renumbered."""
        labels = self.labels(example.labels)
        lost = (labels < 0) & ((example.labels != -1) | (not example.unknown_names))
        changes: dict[str, Any] = {
            name: self.labels(as_array(name, stored, np.int64))
            for name in _IMAGE_LABELS
            if len(stored := getattr(example, name))
        }
        if example.scores is not None and len(labels):
            changes |= self._scores(example)
        if example.segmentation is not None:
            own = StoredMap.of(example.segmentation)
            changes |= {"segmentation": own.renumbered(self.table)} if own.has_labels else {}
        if not example.keypoint_names and example.keypoints is not None:
            names = self.own.keypoint_names
            if as_array("keypoints", example.keypoints, np.float32).shape[1:2] == (len(names),):
                changes["keypoint_names"] = names
        unknown = (*example.unknown_names, *map(self._name, example.labels[lost].tolist()))
        return dataclasses.replace(example, labels=labels, unknown_names=unknown, **changes)

    def _name(self, label: int) -> str:
        name = self.own.names[label] if 0 <= label < len(self.table) else ""
        return name or f"id {label + 1}"

    def _scores(self, example: Example) -> dict[str, Any]:
        stored = as_array("scores", example.scores, np.float32)
        if stored.shape != (len(example.boxes), len(self.table)):
            fault = (
                f"the scores have shape {list(stored.shape)}, but there are {len(example.boxes)} "
                f"objects and the source has {len(self.table)} classes."
            )
            return {"scores": None, "faults": {**example.faults, "scores": fault}}
        scores = np.zeros((len(stored), self.num_classes), np.float32)
        np.add.at(scores.T, self.table[self.table >= 0], stored.T[self.table >= 0])
        return {"scores": scores}


def _texts(label_map: LabelMap) -> list[set[str]]:
    """Returns each class's names and aliases. A shared name links no classes to each other."""
    texts: list[set[str]] = [set() for _ in label_map.names]
    for text in filter(None, {*label_map.names, *label_map.aliases}):
        if (label := label_map.label_of(text)) is not None:
            texts[label].add(text)
    return [own or {name} - {""} for own, name in zip(texts, label_map.names, strict=True)]


def _matches(own: LabelMap, label_of: Callable[[str], int | None], number: int) -> list[int]:
    matches = []
    for label, texts in enumerate(_texts(own)):
        found = {match for match in map(label_of, texts) if match is not None}
        if len(found) > 1:
            raise ConfigError(
                f"The class {own.names[label]!r} of source {number} of the mix is known as "
                f"{listing(map(repr, sorted(texts)))}, which are different classes of the mix. "
                "Pass mix() a label map in which they are one."
            )
        matches.append(found.pop() if found else -1)
    return matches


class _Union:
    """A label map that takes in others, each at a cost that does not grow with what it holds."""

    def __init__(self, first: LabelMap) -> None:
        self._names, self._labels = list(first.names), dict(first._labels)
        self._spellings = {_match_key(name): name for name in first.names if name}
        self._keypoints, self._seen_keypoints = list(first.keypoint_names), {*first.keypoint_names}
        self._ancestors, self._descendants = dict(first.ancestors), dict(first.descendants)
        self._flips = dict(first.keypoint_flips)

    def add(self, own: LabelMap, number: int) -> None:
        """Adds the classes of source `number` that are new."""
        table, known = _matches(own, self._labels.get, number), len(self._names)
        for label, texts in enumerate(_texts(own)):
            if texts and table[label] < 0:
                self._check_spelling(own.names[label], number)
                table[label] = len(self._names)
                self._names.append(own.names[label])
            for text in sorted(texts):  # One that two classes now have keeps meaning the earlier.
                self._labels.setdefault(text, table[label])
        self._spellings |= {_match_key(name): name for name in self._names[known:] if name}
        seen = self._seen_keypoints
        self._keypoints += [name for name in own.keypoint_names if name and name not in seen]
        seen.update(own.keypoint_names)
        for name, mirrored in own.keypoint_flips.items():
            if self._flips.setdefault(name, mirrored) != mirrored:
                self._flips[name] = ""  # The sources disagree, so a flip must be told.
        _add_relatives(self._ancestors, own.ancestors, table)
        _add_relatives(self._descendants, own.descendants, table)

    def label_map(self) -> LabelMap:
        names, keypoints = tuple(self._names), tuple(self._keypoints)
        return LabelMap(
            names,
            self._labels,
            keypoints,
            self._ancestors,
            self._descendants,
            keypoint_flips=self._flips,
        )

    def _check_spelling(self, name: str, number: int) -> None:
        if (alike := self._spellings.get(_match_key(name), name)) != name:
            raise ConfigError(
                f"Source {number} of the mix has the class {name!r}, and an earlier one has "
                f"{alike!r}. Say whether they are one class: pass mix() a label map that has "
                f"both, or one as an alias, like item {{ id: 1 name: {name!r} display_name: "
                f"{alike!r} }}."
            )


def _match_key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _add_relatives(common: dict[int, tuple[int, ...]], own: Relatives, table: list[int]) -> None:
    known = {label: new for label, new in enumerate(table) if new >= 0}
    for label in sorted(own.keys() & known.keys()):
        added = (known[relative] for relative in own[label] if relative in known)
        common[known[label]] = tuple(dict.fromkeys([*common.get(known[label], ()), *added]))
