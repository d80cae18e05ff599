"""An image's objects, true or detected, in the form that COCO's evaluation takes."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask

from jaxdet_input._src.io.images import Size

IouType = Literal["bbox", "segm", "keypoints"]


class Objects(NamedTuple):
    """Arrays with one row per object, in the pixels of the dataset's annotations.

    Attributes:
        boxes: `xywh`.
        shapes: For `"segm"` run-length encodings, and for `"keypoints"` `[n, P, 3]` as COCO's.
        scores: Of detections.
        is_crowd: Of the ground truth.
    """

    labels: np.ndarray
    boxes: np.ndarray
    areas: np.ndarray
    shapes: np.ndarray | None = None
    scores: np.ndarray | None = None
    is_crowd: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: Iterable["Objects"]) -> "Objects":
        """Concatenates at least one, into new arrays."""
        columns = zip(*parts, strict=True)
        return cls._make(None if each[0] is None else np.concatenate(each) for each in columns)

    def take(self, rows: Any) -> "Objects":
        return Objects._make(None if values is None else values[rows] for values in self)

    def entries(self, iou_type: IouType) -> list[dict[str, Any]]:
        """Returns each object's geometry under the key that COCO's files have for it."""
        if self.shapes is None:
            return [{"bbox": box} for box in self.boxes.tolist()]
        if iou_type == "segm":
            return [{"segmentation": runs} for runs in self.shapes]
        return [{"keypoints": points.ravel().tolist()} for points in self.shapes]


def run_lengths(part: np.ndarray, corner: Size, size: Size) -> dict[str, Any]:
    """Encodes a mask of some size that is empty but for a part, without visiting the rest.

    >>> coco_mask.decode(run_lengths(np.ones((2, 1), bool), (1, 0), (3, 2))).tolist()
    [[0, 0], [1, 0], [1, 0]]
    """
    columns, rows = np.nonzero(np.diff(part.T, prepend=False, append=False))
    places, counts = np.unique(
        (columns + corner[1]) * size[0] + rows + corner[0], return_counts=True
    )
    # A run that goes on in the next column stops and starts in one place.
    edges = places[(counts == 1) & (places < size[0] * size[1])]
    runs = np.diff(edges, prepend=0, append=size[0] * size[1]).tolist()
    encoded = coco_mask.frPyObjects({"size": size, "counts": runs}, *size)
    return {"size": list(size), "counts": encoded["counts"].decode()}


def mask_areas(encoded: Any) -> np.ndarray:
    return np.array([coco_mask.area(each) for each in encoded], float)
