"""Decides which of an example's objects go into a batch, and refuses those that make no sense."""

import collections
import dataclasses

import numpy as np

from jaxdet_input._src.errors import DataError, listing
from jaxdet_input._src.example import Example
from jaxdet_input._src.label_map import LabelMap
from jaxdet_input._src.limits import check_num_objects

# Annotation tools overshoot the edge a little. More than this share of the image is a mistake.
_TOLERANCE = 0.1


@dataclasses.dataclass(frozen=True)
class Screen:
    """The rules that objects must pass.

    Attributes:
        passing_labels: Those beyond `num_classes` that an op will remap or drop.
    """

    num_classes: int | None
    label_map: LabelMap | None
    drop_unknown_classes: bool
    passing_labels: frozenset[int] = frozenset()

    def __call__(
        self, example: Example, counts: collections.Counter[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the indices of the objects that stay and their boxes, and counts the rest."""
        boxes = example.boxes
        check_num_objects(len(boxes))
        stays = self._known(example, counts)
        # Plain Python beats NumPy on a few boxes. A NaN fails every comparison.
        if not all(0 <= y0 < y1 <= 1 and 0 <= x0 < x1 <= 1 for y0, x0, y1, x1 in boxes.tolist()):
            boxes, stays = _repaired(boxes, stays, counts)
        (indices,) = stays.nonzero()
        return indices, boxes[indices]

    def unknown_class_error(self, names: list[str]) -> DataError:
        """The error for class texts that the label map lacks."""
        known = listing(filter(None, self.label_map.names)) if self.label_map else "none"
        return DataError(
            f"the label map has no class {listing(map(repr, dict.fromkeys(names)), 5)}. "
            f"It knows: {known}."
        )

    def _known(self, example: Example, counts: collections.Counter[str]) -> np.ndarray:
        labels = example.labels
        known = np.ones(len(labels), bool)
        if example.unknown_names:
            if not self.drop_unknown_classes:
                error = self.unknown_class_error(list(example.unknown_names))
                raise DataError(
                    f"{error} To leave such objects out, set unknown_classes to 'drop'."
                )
            counts["unknown_class_objects"] += len(example.unknown_names)
            known = labels != -1
            labels = labels[known]
        limit = self.num_classes or np.iinfo(np.int32).max
        beyond = [label for label in labels.tolist() if not 0 <= label < limit]
        if wrong := [label for label in beyond if label not in self.passing_labels]:
            raise DataError(
                f"the label {wrong[0]} (class id {wrong[0] + 1}) is out of range: with "
                f"num_classes={self.num_classes}, labels run from 0 to {limit - 1} and ids from 1 "
                f"to {limit}."
            )
        return known


def _repaired(
    boxes: np.ndarray, stays: np.ndarray, counts: collections.Counter[str]
) -> tuple[np.ndarray, np.ndarray]:
    usable = stays & ~np.isnan(boxes).any(1)

    def refuse(faulty: np.ndarray | np.bool_, cause: str) -> None:
        for index in np.flatnonzero(usable & faulty)[:1]:
            values = ", ".join(f"{value:g}" for value in boxes[index])
            raise DataError(f"box {index}, (ymin, xmin, ymax, xmax) = ({values}), {cause}")

    refuse(
        (boxes > 2).any(1),
        "looks like pixels. Divide by the image's height and width to get fractions.",
    )
    refuse(
        (np.abs(boxes - 0.5) > 0.5 + _TOLERANCE).any(1),
        "lies far outside the image. Was it divided by the wrong size, or x swapped with y?",
    )
    refuse(
        (boxes[:, 2:] < boxes[:, :2]).any(1),
        "has its corners reversed. Is it (x, y, width, height), or were min and max swapped?",
    )
    clipped = boxes.clip(0, 1)
    usable &= (clipped[:, 2:] > clipped[:, :2]).all(1)
    counts["clipped_boxes"] += int((usable & (clipped != boxes).any(1)).sum())
    counts["degenerate_boxes"] += int((stays & ~usable).sum())
    return clipped, usable
