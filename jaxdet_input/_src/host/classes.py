"""Reads class scores and image-level labels, and expands labels by their hierarchy."""

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example, as_array, required_field
from jaxdet_input._src.core.fields import FIELDS
from jaxdet_input._src.core.label_map import LabelMap

_IMAGE_CLASSES = [field.name for field in FIELDS if field.group == "image_labels"]


def with_ancestors(labels: np.ndarray, label_map: LabelMap) -> tuple[np.ndarray, np.ndarray]:
    """Repeats each object for its class and each ancestor, and returns the indices and labels."""
    pairs = [
        (index, relative)
        for index, label in enumerate(labels.tolist())
        for relative in sorted({label, *label_map.ancestors.get(label, ())})
    ]
    indices, expanded = np.array(pairs, np.int64).reshape(-1, 2).T
    return indices, expanded


def scores_of(example: Example, kept: np.ndarray, labels: np.ndarray, width: int) -> np.ndarray:
    """Returns the kept objects' scores, or their one-hot labels if no scores are stored."""
    stored = required_field(example, "scores")
    if stored is None or not len(kept):
        return labels[:, None] == np.arange(width)
    scores = as_array("scores", stored, np.float32)
    if scores.shape != (len(example.boxes), width):
        raise DataError(
            f"the scores have shape {list(scores.shape)}, but there are {len(example.boxes)} "
            f"objects and num_classes is {width}."
        )
    if not np.isfinite(scores).all():
        raise DataError("the scores hold NaN or infinity.")
    return scores[kept]


def image_labels_of(
    example: Example, num_classes: int, hierarchy: LabelMap | None, counts: dict[str, int]
) -> dict[str, list[int]]:
    """Returns the labels of each field that holds classes of the whole image."""
    checked = required_field(example, "image_labels")
    columns = checked, example.negative_labels, example.not_exhaustive_labels
    found = [as_array("image labels", column, np.int64).ravel().tolist() for column in columns]
    stored = as_array("image confidences", example.image_confidences, np.float64)
    confidences = stored.ravel().tolist() or [1] * len(found[0])
    present = [label for label, each in zip(found[0], confidences, strict=False) if each > 0]
    if hierarchy:
        if len(confidences) != len(found[0]):
            raise DataError(
                f"there are {len(confidences)} confidences for {len(found[0])} classes."
            )
        # Where there is a cat, there is an animal. Where there is no animal, there is no cat.
        relatives = {1: hierarchy.ancestors, 0: hierarchy.descendants}
        for label, confidence in list(zip(found[0], confidences, strict=True)):
            found[0] += relatives.get(confidence, {}).get(label, ())
        present += [each for label in present for each in hierarchy.ancestors.get(label, ())]
    known = [[label for label in labels if 0 <= label < num_classes] for labels in found]
    counts["unknown_image_labels"] += sum(map(len, found)) - sum(map(len, known))
    known.append([label for label in present if 0 <= label < num_classes])
    return dict(zip(_IMAGE_CLASSES, known, strict=True))
