"""Joins the detections in an image's tiles, so that an object which several show counts once.

Two detections of a class in two tiles are of one object if their boxes agree within the area that
both tiles show. Detections of the same tile are never joined: that is the model's own business.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from jaxdet_input._src.evaluation.objects import IouType, Objects, mask_areas

_LEAST_IOU = 0.5
_REACH = 1  # Pixels by which boxes and tiles grow, so that those which only touch can be compared.
_ROUNDING = 0.01  # Pixels by which an object may reach out of a tile that shows all of it.


def merged(found: Sequence[Objects], windows: np.ndarray, iou_type: IouType) -> Objects:
    """Returns an image's detections, given those of its tiles, and the tiles as `xyxy` boxes.

    An object has its best score, and the shape of its best detection in a tile that shows it
    whole. If no tile does, it has the union of its pieces.
    """
    tiles = np.repeat(np.arange(len(found)), [len(each.labels) for each in found])
    every = Objects.joined([each for each in found if len(each.labels)] or found[:1])
    boxes, scores = _corners(every, iou_type), np.asarray(every.scores)
    groups = [{tile: index} for index, tile in enumerate(tiles.tolist())]
    pairs = _pairs(boxes, every.labels, tiles, windows)
    # A weak detection must not take the place of a strong one, which would then stay as a double.
    weights = scores - scores.min(initial=0)
    for _, a, b in sorted(
        (-iou * min(weights[a], weights[b]) - 1e-9 * iou, a, b) for a, b, iou in pairs
    ):
        if groups[a].keys().isdisjoint(groups[b]):
            groups[a].update(other := groups[b])
            for index in other.values():
                groups[index] = groups[a]
    is_kept = np.ones(len(tiles), bool)
    for group in {id(each): each for each in groups if len(each) > 1}.values():
        members = np.array(sorted(group.values(), key=lambda index: -scores[index]))
        start, stop = boxes[members, :2].min(0), boxes[members, 2:].max(0)
        own = windows[tiles[members]]
        cut_off = np.maximum(own[:, :2] - start, stop - own[:, 2:]).max(1)
        is_whole = cut_off <= (_ROUNDING if cut_off.min() <= _ROUNDING else _REACH)
        best = members[is_whole.argmax()]
        is_kept[members], scores[best] = members == best, scores[members[0]]
        if not is_whole.any():
            _unite(every, best, members, np.concatenate([start, stop - start]), iou_type)
    return every.take(is_kept)


def _corners(objects: Objects, iou_type: IouType) -> np.ndarray:
    """Returns the `xyxy` box around what is compared of each detection."""
    boxes, shapes = objects.boxes, objects.shapes
    if shapes is not None and len(shapes):
        if iou_type == "keypoints":
            # Points that a tile does not show may lie anywhere, so a predicted box is better.
            has_box = np.isfinite(boxes).all(1) & (boxes[:, 2:] > 0).all(1)
            around = np.concatenate([shapes[..., :2].min(1), np.ptp(shapes[..., :2], 1)], 1)
            boxes = np.where(has_box[:, None], boxes, around)
        else:
            boxes = coco_mask.toBbox(list(shapes))
    return np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1)


def _pairs(
    boxes: np.ndarray, labels: np.ndarray, tiles: np.ndarray, windows: np.ndarray
) -> Iterator[tuple[int, int, float]]:
    """Yields the detections that two tiles may have of one object, and their IoU in both."""
    grown = np.array([-_REACH, -_REACH, _REACH, _REACH])
    boxes, windows = boxes + grown, windows + grown
    starts = np.searchsorted(tiles, np.arange(len(windows) + 1))
    for tile, window in enumerate(windows):
        shared = _cut(windows[:tile], window)
        for other in np.flatnonzero(_area(shared) > 0).tolist():
            ours, theirs = (np.arange(starts[each], starts[each + 1]) for each in (tile, other))
            a, b = (own[_area(_cut(boxes[own], shared[other])) > 0] for own in (ours, theirs))
            first, second = _cut(boxes[a], shared[other])[:, None], _cut(boxes[b], shared[other])
            common = _area(_cut(first, second))
            iou = common / (_area(first) + _area(second) - common)
            rows, columns = np.nonzero((iou >= _LEAST_IOU) & (labels[a, None] == labels[b]))
            yield from zip(a[rows].tolist(), b[columns].tolist(), iou[rows, columns], strict=True)


def _unite(
    every: Objects, best: int, members: np.ndarray, box: np.ndarray, iou_type: IouType
) -> None:
    """Gives a detection the union of its group's boxes or masks. Keypoints stay its own."""
    every.boxes[best] = box
    if every.shapes is None:
        every.areas[best] = box[2:].prod()
    elif iou_type == "segm":
        whole: Any = coco_mask.merge(list(every.shapes[members]))
        every.shapes[best] = {"size": whole["size"], "counts": whole["counts"].decode()}
        every.areas[best] = mask_areas([whole])[0]


def _cut(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    starts, stops = np.maximum(boxes, windows)[..., :2], np.minimum(boxes, windows)[..., 2:]
    return np.concatenate([starts, stops], -1)


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)
