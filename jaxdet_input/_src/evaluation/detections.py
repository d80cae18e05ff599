"""Maps the predictions on a batch to the pixels of the dataset's annotations."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jaxdet_input._src.core.batch import Batch, in_fractions
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.paste import pasted_part
from jaxdet_input._src.evaluation.hosts import OwnRows
from jaxdet_input._src.evaluation.objects import Objects, mask_areas, run_lengths
from jaxdet_input._src.io.images import Size

_INVERTED = (
    "have a negative height or width, and match nothing. Are they in the batch's box_format?"
)
_STRAY = "lie outside the image, or within its first pixel. Are they in the batch's box_units?"


class Predictions(NamedTuple):
    """The arguments of `CocoEvaluator.add`."""

    boxes: Any
    scores: Any
    labels: Any
    valid: Any
    masks: Any
    box_masks: Any
    keypoints: Any


class Frame(NamedTuple):
    """The image that a record's detections are compared in.

    Attributes:
        size: In the pixels of its annotations.
        scale: With `shift`, takes `(x, y)` in the record's stored pixels to those.
    """

    size: Size
    scale: np.ndarray
    shift: np.ndarray


class Found(NamedTuple):
    """A record's detections.

    Attributes:
        size: That of the stored image, as the batch has it.
        faults: How many detections have each fault, by the rest of the sentence that reports it.
    """

    record: int
    size: Size
    objects: Objects
    faults: collections.Counter[str]


def detections_in(
    batch: Batch,
    given: Predictions,
    frame_of: Callable[[int, Size], Frame],
    num_classes: int | None,
    most: int,
) -> Iterator[Found]:
    """Yields the detections of each real row of this host, at most so many of a class."""
    rows = OwnRows(batch)
    own, batch = _checked(rows, given), rows.batch
    if not batch.example_mask.any():
        return
    # The trainer may have set a mesh over all hosts, but each host has its own rows here.
    with jax.set_mesh(Mesh(np.array(jax.local_devices()[:1]), "host")):
        boxes, windows, points = jax.device_get(_restored(batch, own.boxes, own.keypoints))
    for row in np.flatnonzero(batch.example_mask).tolist():
        index, (height, width) = int(batch.record_index[row]), batch.original_shape[row].tolist()
        frame, scale, shift = frame_of(index, (height, width))
        geometry = boxes[row] if points is None else points[row]
        slots, faults = _usable(own, row, geometry, num_classes, most)
        xywh, shapes = boxes[row, slots] * np.tile(scale, 2) + np.pad(shift, (0, 2)), None
        if points is None and own.masks is None:
            is_inverted, is_stray = _doubtful(windows[row, slots], batch.image.shape[1:3])
            xywh[is_inverted, 2:] = 0
            faults[_INVERTED] = int(is_inverted.sum())
            if 2 * is_stray.sum() > len(slots):  # Any model has a few.
                faults[_STRAY] = int(is_stray.sum())
        areas = xywh[:, 2:].prod(1)
        if points is not None:
            xy = points[row, slots] * scale + shift
            shapes, areas = (
                np.concatenate([xy, np.ones_like(xy[..., :1])], -1),
                np.ptp(xy, 1).prod(1),
            )
        elif own.masks is not None or own.box_masks is not None:
            to_frame = np.asarray(batch._to_stored[row], float) * scale[::-1, None]
            to_frame[:, 2] += shift[::-1]
            if own.masks is None:
                masks = [(own.box_masks[row, slot], windows[row, slot]) for slot in slots]
            else:
                masks = [_occupied(own.masks[row, slot], batch.image.shape[1:3]) for slot in slots]
            _check_probabilities(mask for mask, _ in masks)
            shapes = np.array([_encoded(*each, to_frame, frame) for each in masks], object)
            areas = mask_areas(shapes)
        labels, scores = own.labels[row, slots].astype(np.int64), own.scores[row, slots]
        yield Found(index, (height, width), Objects(labels, xywh, areas, shapes, scores), +faults)


def _checked(rows: OwnRows, given: Predictions) -> Predictions:
    """Returns this host's rows of each array, after checking their shapes and types."""
    scores = rows.of("scores", given.scores, "n").astype(float)
    axes: dict[str, tuple[int | str, ...]] = {"boxes": (4,), "labels": (), "valid": ()}
    axes |= {"masks": ("h", "w"), "box_masks": ("h", "w"), "keypoints": ("P", 2)}
    own = {
        name: rows.of(name, values, scores.shape[1], *axes[name])
        for name in axes
        if (values := getattr(given, name)) is not None
    }
    if (labels := own.get("labels")) is None or labels.dtype.kind in "OSU":
        raise ConfigError(f"labels must be integers from 0, but are {given.labels!r:.80}.")
    if labels.dtype.kind not in "iu" and (np.nan_to_num(labels, nan=0.5) % 1).any():
        raise ConfigError("labels must be integers. Are scores and labels in each other's place?")
    own.setdefault("boxes", np.zeros((*scores.shape, 4), np.float32))
    own["valid"] = own["valid"].astype(bool) if "valid" in own else np.ones(scores.shape, bool)
    return Predictions(**dict.fromkeys(axes) | own, scores=scores)


@jax.jit
def _restored(batch: Batch, boxes: Any, keypoints: Any) -> tuple[Any, Any, Any]:
    """Returns the boxes in stored pixels and in the batch's, and the keypoints in stored pixels."""
    size = np.array(batch.image.shape[1:3] * 2, np.float32)
    points = None if keypoints is None else batch.keypoints_to_original(keypoints)
    return (
        batch.to_original(boxes, format="xywh"),
        in_fractions(batch, boxes) * size[None, None],
        points,
    )


def _usable(
    own: Predictions, row: int, geometry: np.ndarray, num_classes: int | None, most: int
) -> tuple[np.ndarray, collections.Counter[str]]:
    """Returns the slots of a row that count, in their given order."""
    scores, labels = own.scores[row], own.labels[row]
    is_kept = own.valid[row] & (labels >= 0) & (scores != -np.inf)
    faults = collections.Counter[str]()
    is_finite = np.isfinite(scores) & np.isfinite(geometry).all(tuple(range(1, geometry.ndim)))
    causes = {"hold NaN or infinity": ~is_finite}
    if num_classes is not None:
        causes[f"have a label above {num_classes - 1}, the dataset's last"] = labels >= num_classes
    for cause, is_bad in causes.items():
        faults[f"{cause}, and are left out."] = int((is_kept & is_bad).sum())
        is_kept &= ~is_bad
    slots = np.flatnonzero(is_kept)
    if len(slots) > most:
        slots = slots[np.lexsort((-scores[slots], labels[slots]))]
        ranks = np.arange(len(slots)) - np.searchsorted(labels[slots], labels[slots])
        slots = np.sort(slots[ranks < most])
    return slots, faults


def _doubtful(boxes: np.ndarray, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Tells which boxes, `yxyx` in the batch's pixels, are inverted, and which are far astray."""
    starts, stops = boxes[:, :2], boxes[:, 2:]
    is_stray = (starts > size).any(1) | (stops <= 1).all(1)
    return np.asarray((stops < starts).any(1)), np.asarray(is_stray & (stops > starts).all(1))


def _check_probabilities(masks: Iterable[np.ndarray]) -> None:
    for mask in masks:
        low, high = float(mask.min()), float(mask.max())
        if low < -0.1 or high > 1.1:
            raise ConfigError(
                f"Masks must be booleans or probabilities, but one has values from {low:g} to "
                f"{high:g}. Apply a sigmoid to logits, or divide grey levels by 255."
            )


def _occupied(mask: np.ndarray, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Cuts a mask over the whole image down to its object. Returns that part, and its window."""
    is_set = mask.astype(np.float32) >= 0.5
    rows, columns = np.flatnonzero(is_set.any(1)), np.flatnonzero(is_set.any(0))
    if not len(rows):
        return mask, np.zeros(4)
    # One more cell on each side, since the edge is interpolated.
    top, left = start = np.maximum([rows[0] - 1, columns[0] - 1], 0)
    bottom, right = stop = np.minimum([rows[-1] + 2, columns[-1] + 2], mask.shape)
    return mask[top:bottom, left:right], (np.array([start, stop]) * size / mask.shape).ravel()


def _encoded(mask: np.ndarray, window: np.ndarray, to_frame: np.ndarray, frame: Size) -> Any:
    corner, values = pasted_part(mask, window, to_frame, frame)
    return run_lengths(values >= 0.5, corner, frame)
