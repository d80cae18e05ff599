"""Decides which of an example's objects go into a batch, and refuses invalid ones."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxdet_input._src.core.boxes import BOX_TOLERANCE
from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.limits import check_num_objects

_FEW_BOXES = 24
_COUNTED = ("unknown_class_objects", "clipped_boxes", "degenerate_boxes")
_BOX_CAUSES = {
    "pixel_boxes": "looks like pixels. Divide by the image's height and width to get fractions.",
    "distant_boxes": (
        "lies far outside the image. Was it divided by the wrong size, or x swapped with y?"
    ),
    "reversed_boxes": (
        "has its corners reversed. Is it (x, y, width, height), or were min and max swapped?"
    ),
    "clipped_boxes": "reaches a little outside the image, and is clipped.",
    "degenerate_boxes": "is NaN or has no area inside the image, and is dropped.",
}


class Assessment(NamedTuple):
    """The result of checking an example's objects."""

    is_kept: np.ndarray
    boxes: np.ndarray  # All of them, clipped.
    cases: dict[str, list[int]]  # By kind, the objects that are refused, changed or dropped.


@dataclasses.dataclass(frozen=True)
class ObjectChecker:
    """Checks the labels and boxes of an example's objects."""

    num_classes: int | None
    label_map: LabelMap | None
    drop_unknown_classes: bool
    passing_labels: frozenset[int] = frozenset()  # Beyond `num_classes`, but an op removes them.

    def __call__(self, example: Example, counts: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the indices and boxes of the objects to keep, and counts the repairs."""
        if self._is_valid(example):
            return np.arange(len(example.boxes)), example.boxes
        is_kept, boxes, cases = self.assess(example)
        for kind, found in cases.items():
            if kind not in _COUNTED:
                raise DataError(self.explain(example, kind, found))
            counts[kind] += len(found)
        (indices,) = is_kept.nonzero()
        return indices, boxes[indices]

    def assess(self, example: Example) -> Assessment:
        """Finds every faulty object, without raising an error for any."""
        check_num_objects(len(example.boxes))
        boxes = example.boxes
        cases: dict[str, list[int]] = {}
        is_kept = self._check_labels(example, cases)
        if not _are_inside(boxes):
            boxes, is_kept = _repair_boxes(boxes, is_kept, cases)
        return Assessment(is_kept, boxes, cases)

    def explain(self, example: Example, kind: str, indices: list[int], box: str = "") -> str:
        """Returns a fault's message, naming all unknown classes, or else the first object.

        `box` stands in for that object's coordinates.
        """
        if kind in _BOX_CAUSES:
            box = box or fractions_text(example.boxes[indices[0]])
            return f"box {indices[0]}, {box}, {_BOX_CAUSES[kind]}"
        if kind == "labels_out_of_range":
            label = example.labels[indices[0]]
            return (
                f"the label {label} (class id {label + 1}) is out of range: with "
                f"num_classes={self.num_classes}, labels run from 0 to {self._max_id - 1} and ids "
                f"from 1 to {self._max_id}."
            )
        names = dict(zip(_unknown_indices(example), example.unknown_names, strict=True))
        error = self.unknown_class_error([names[index] for index in indices])
        if self.drop_unknown_classes or self._zero_name(example.unknown_names):
            return str(error)
        return f"{error} To leave such objects out, set unknown_classes to 'drop'."

    def unknown_class_error(self, names: list[str]) -> DataError:
        """Returns the error for class names that the label map lacks."""
        if name := self._zero_name(names):
            return DataError(
                f"the label map gives {name!r} the id 0, which is kept for the background. Number "
                "the classes from 1."
            )
        return DataError(
            f"the label map has no class {listing(map(repr, dict.fromkeys(names)), 5)}. "
            f"It knows: {self._known_names}."
        )

    def _zero_name(self, names: Sequence[str]) -> str:
        reserved = self.label_map._zero_names if self.label_map else ()
        return next((name for name in names if name in reserved), "")

    @functools.cached_property
    def _known_names(self) -> str:
        return listing(filter(None, self.label_map.names)) if self.label_map else "none"

    @property
    def _max_id(self) -> int:
        return self.num_classes or 2**31 - 1

    def _is_valid(self, example: Example) -> bool:
        """Tells whether nothing needs repair, at a fraction of the cost of `assess`."""
        check_num_objects(len(example.boxes))
        labels = example.labels.tolist() or [0]
        is_known = min(labels) >= 0 and max(labels) < self._max_id and not example.unknown_names
        return is_known and _are_inside(example.boxes)

    def _check_labels(self, example: Example, cases: dict[str, list[int]]) -> np.ndarray:
        labels, limit = example.labels, self._max_id
        known = np.ones(len(labels), bool)
        if example.unknown_names:
            drops = self.drop_unknown_classes and not self._zero_name(example.unknown_names)
            kind = "unknown_class_objects" if drops else "unknown_classes"
            cases[kind] = _unknown_indices(example)
            known = labels != -1
        if wrong := [
            index
            for index, label in enumerate(labels.tolist())
            if not 0 <= label < limit and known[index] and label not in self.passing_labels
        ]:
            cases["labels_out_of_range"] = wrong
        return known if self.drop_unknown_classes else np.ones_like(known)


def fractions_text(box: np.ndarray) -> str:
    """Spells a box as an `Example` holds it, for a message."""
    return f"(ymin, xmin, ymax, xmax) = ({', '.join(f'{value:g}' for value in box)})"


def _are_inside(boxes: np.ndarray) -> bool:
    # Plain Python beats NumPy on a few boxes. A NaN fails every comparison.
    if len(boxes) > _FEW_BOXES:
        return bool(boxes.min() >= 0 and boxes.max() <= 1 and (boxes[:, :2] < boxes[:, 2:]).all())
    return all(0.0 <= y0 < y1 <= 1.0 and 0.0 <= x0 < x1 <= 1.0 for y0, x0, y1, x1 in boxes.tolist())


def _unknown_indices(example: Example) -> list[int]:
    """Returns the object of each unknown name. A user's source may have left those objects out."""
    indices, count = np.flatnonzero(example.labels == -1).tolist(), len(example.unknown_names)
    return [*indices, *range(len(example.labels), len(example.labels) + count)][:count]


def _repair_boxes(
    boxes: np.ndarray, is_kept: np.ndarray, cases: dict[str, list[int]]
) -> tuple[np.ndarray, np.ndarray]:
    clipped, is_nan = boxes.clip(0, 1), np.isnan(boxes).any(1)
    is_degenerate = is_nan | (clipped[:, 2:] <= clipped[:, :2]).any(1)
    causes = {
        "pixel_boxes": ~is_nan & (boxes > 2).any(1),
        "distant_boxes": ~is_nan & (np.abs(boxes - 0.5) > 0.5 + BOX_TOLERANCE).any(1),
        "reversed_boxes": ~is_nan & (boxes[:, 2:] < boxes[:, :2]).any(1),
        "degenerate_boxes": is_degenerate,
        "clipped_boxes": (clipped != boxes).any(1),
    }
    undecided, is_kept = is_kept.copy(), is_kept.copy()
    for kind, matches in causes.items():  # The first match is a box's likely cause.
        if found := np.flatnonzero(undecided & matches).tolist():
            cases[kind] = found
            undecided &= ~matches
    is_kept[cases.get("degenerate_boxes", [])] = False
    return clipped, is_kept
