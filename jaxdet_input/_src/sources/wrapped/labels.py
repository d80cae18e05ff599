"""Decides whether a label map still holds after a user's functions."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.messages import LOG

SAMPLE_SIZE = 64
_REMEDY = "To name its classes, set dataset.label_map to a LabelMap."


def shared_label_map(label_maps: Sequence[LabelMap | None]) -> LabelMap | None:
    """Returns the label map of the sources that a dataset joins, if they all have the same."""
    if all(each == label_maps[0] for each in label_maps):
        return label_maps[0]
    if len([*filter(None, label_maps)]) > 1:
        LOG.warning(
            "The Grain dataset joins sources whose label maps differ, so it has none, and one "
            "label may mean several classes. jdi.mix matches classes by name. %s",
            _REMEDY,
        )
    return None


def kept_label_map(label_map: LabelMap, pairs: Iterable[tuple[Any, Any]]) -> LabelMap | None:
    """Returns the label map, unless some examples, before and after the functions, disprove it."""
    for before, after in pairs:
        are_examples = isinstance(before, Example) and isinstance(after, Example)
        if are_examples and _is_renumbered(before, after, label_map.num_classes):
            LOG.warning(
                "The Grain dataset changes labels, as from %s to %s, so the label map of its "
                "source does not hold for it. %s",
                *(before.labels[:8].tolist(), after.labels[:8].tolist(), _REMEDY),
            )
            return None
    return label_map


def _is_renumbered(before: Example, after: Example, num_classes: int) -> bool:
    """Tells relabelling from dropping, adding, reordering or moving objects."""
    old, new = (collections.Counter(each.labels.tolist()) for each in (before, after))
    if max(new - old, default=-1) >= num_classes or (old - new and new - old):
        return True
    by_box = collections.defaultdict(set)
    for box, label in zip(before.boxes, before.labels.tolist(), strict=True):
        by_box[box.tobytes()].add(label)
    pairs = zip(after.boxes, after.labels.tolist(), strict=True)
    # A flip may put one object in another's place, but hardly every object.
    found = [label in by_box[box.tobytes()] for box, label in pairs if box.tobytes() in by_box]
    return len(found) == len(after.labels) and not all(found)
