"""The label map of a converted dataset, in TFOD's text format."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import LabelMap

_MAX_CLASSES = 1_000_000


class ClassUse:
    """Collects what the records show of their classes that a `LabelMap` does not hold.

    Attributes:
        keypoint_owners: For a keypoint's name, the label of the first object that had it.
    """

    def __init__(self) -> None:
        self.keypoint_owners: dict[str, int] = {}
        self._keypoint_names: dict[str, None] = {}
        self._texts: dict[int, set[bytes]] = collections.defaultdict(set)

    def add(self, example: Example, texts: Iterable[bytes]) -> None:
        """Takes in a record, with the class texts that it stores beside its ids."""
        texts = itertools.chain(texts, itertools.repeat(b""))
        for label, text in zip(example.labels.tolist(), texts, strict=False):
            if len(self._texts[label]) < 2:  # Two already rule out a label map.
                self._texts[label].add(text)
        self._keypoint_names |= dict.fromkeys(example.keypoint_names)
        for column, name in enumerate(example.keypoint_names):
            if name not in self.keypoint_owners and example.keypoints is not None:
                has_it = ~np.isnan(np.asarray(example.keypoints)[:, column, 0])
                for label in example.labels[has_it & (example.labels >= 0)][:1].tolist():
                    self.keypoint_owners[name] = label

    def label_map(self) -> LabelMap | None:
        """Returns the map that the records follow, if their ids and texts match one to one."""
        names = {
            label: text.decode(errors="replace")
            for label, texts in self._texts.items()
            for text in texts
            if text
        }
        one_to_one = len(set(names.values())) == sum(map(len, self._texts.values()))
        if not names or not one_to_one or max(names) >= _MAX_CLASSES:
            return None
        by_label = tuple(names.get(label, "") for label in range(max(names) + 1))
        return LabelMap(by_label, keypoint_names=tuple(self._keypoint_names))


def label_map_text(label_map: LabelMap, keypoint_owners: Mapping[str, int]) -> str:
    """Returns `.pbtxt` text that reads back as `label_map`, except for ids that TFOD cannot hold.

    >>> label_map_text(LabelMap(("", "cat")), {})
    'item {\\n  id: 2\\n  name: "cat"\\n}\\n'
    """
    labels = [label for label, name in enumerate(label_map.names) if name]
    aliases = {i: text for text, i in label_map.aliases.items() if text != label_map.names[i]}
    keypoints = collections.defaultdict(list)
    # TFOD wants each keypoint under one class. One that no object has goes with its neighbour.
    owner = next(iter(keypoint_owners.values()), -1)
    for id_, name in enumerate(label_map.keypoint_names):
        owner = keypoint_owners.get(name, owner)
        if name:
            line = f"keypoints {{ id: {id_} label: {_quoted(name)} }}"
            is_named = 0 <= owner < label_map.num_classes and label_map.names[owner]
            keypoints[owner if is_named else labels[0]].append(line)

    def fields(label: int) -> Iterator[str]:
        yield f"id: {label + 1}"
        yield f"name: {_quoted(aliases.get(label, label_map.names[label]))}"
        if label in aliases:
            yield f"display_name: {_quoted(label_map.names[label])}"
        yield from keypoints.get(label, ())
        yield from (f"ancestor_ids: {i + 1}" for i in label_map.ancestors.get(label, ()))
        yield from (f"descendant_ids: {i + 1}" for i in label_map.descendants.get(label, ()))

    return "".join("item {\n  " + "\n  ".join(fields(label)) + "\n}\n" for label in labels)


def _quoted(text: str) -> str:
    def escaped(letter: str) -> str:
        if letter.isprintable() and letter not in '"\\':
            return letter
        return "".join(f"\\{byte:03o}" for byte in letter.encode(errors="replace"))

    return f'"{"".join(map(escaped, text))}"'
