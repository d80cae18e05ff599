"""`CocoEvaluator`: collects predictions, and scores them or writes them to a file."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import jax
import msgspec
import numpy as np
from jax.typing import ArrayLike
from pycocotools.cocoeval import Params

from jaxdet_input._src.core.arguments import Positive, Rule, checked
from jaxdet_input._src.core.batch import Batch
from jaxdet_input._src.core.errors import ConfigError, DataError, listing
from jaxdet_input._src.core.label_map import ClassId, LabelMap
from jaxdet_input._src.core.messages import LOG, warn
from jaxdet_input._src.evaluation.collected import Collected
from jaxdet_input._src.evaluation.detections import Found, Predictions, detections_in
from jaxdet_input._src.evaluation.hosts import on_every_host
from jaxdet_input._src.evaluation.objects import IouType, Objects
from jaxdet_input._src.evaluation.scoring import Listed, score
from jaxdet_input._src.evaluation.truth import GroundTruth
from jaxdet_input._src.io.files import as_file, write_atomically
from jaxdet_input._src.sources.paths import PathLike

_NEEDS = {"bbox": ("boxes",), "segm": ("masks", "box_masks"), "keypoints": ("keypoints",)}
_OverTen = Annotated[int, Rule("over 10", lambda value: value > 10)]
_WRITTEN = 100  # At least so many detections of a class are kept for `write_results`.


class CocoEvaluator:
    """COCO's average precision and recall, on any source and any number of hosts.

    The ground truth comes from the source, so no op, `max_boxes` or `drop_crowd` changes it. On a
    pod, every host makes the same calls. Predictions on the result of `tile` are mapped to the
    whole images, joined where the tiles overlap, and scored there.

    >>> import jaxdet_input as jdi
    >>> source = [jdi.Example(np.zeros((40, 60, 3), np.uint8), [[0.1, 0.2, 0.5, 0.6]], [0])]
    >>> pipeline = jdi.Pipeline(source, batch_size=8, resize=jdi.ops.FixedShapeResizer(16, 16))
    >>> evaluator = CocoEvaluator(source)
    >>> for batch in pipeline.epoch(0):
    ...     evaluator.add(batch, batch.boxes, batch.weights, batch.labels)
    >>> round(evaluator.compute()["AP"], 6)
    1.0

    Args:
        source: The source of the batches, or their `Pipeline`. Pass the pipeline if it uses only
            some records, or picks keypoints by name.
        iou_type: Whether boxes, masks or keypoints are compared.
        keypoint_sigmas: For each keypoint, how much annotators differ, relative to the object's
            size. By default COCO's 17 for people.
        max_detections: How many detections of a class count in one image, if not COCO's 100, or 20
            for keypoints. It is over 10, and takes the place of 100 in the name `"AR100"`.

    Raises:
        ConfigError: If an argument is wrong, or the source is a stream without an end.
    """

    def __init__(
        self,
        source: Any,
        iou_type: IouType = "bbox",
        *,
        keypoint_sigmas: Sequence[float] | None = None,
        max_detections: int | None = None,
    ) -> None:
        self._iou_type = checked("iou_type", iou_type, IouType)
        given = checked("max_detections", max_detections, _OverTen | None)
        self._most = given or Params(self._iou_type).maxDets[-1]
        sigmas = Params("keypoints").kpt_oks_sigmas if keypoint_sigmas is None else keypoint_sigmas
        self._sigmas = checked("keypoint_sigmas", sigmas, tuple[Positive, ...])
        self._truth = GroundTruth(source, self._iou_type, len(self._sigmas))
        self._label_map = self._truth.source.label_map or LabelMap(())
        self._found: list[Found] = []
        if not self._truth.source.is_sequential and self._truth.source.is_random():
            LOG.warning(
                "The source draws anew on each visit, so a batch may not show what it is scored "
                "against. Open sequences with frames='all'."
            )

    def add(
        self,
        batch: Batch,
        boxes: ArrayLike | None,
        scores: ArrayLike,
        labels: ArrayLike,
        *,
        valid: ArrayLike | None = None,
        masks: ArrayLike | None = None,
        box_masks: ArrayLike | None = None,
        keypoints: ArrayLike | None = None,
    ) -> None:
        """Adds the predictions for a batch. Padding rows are skipped.

        Each array starts with the batch's leading axes, and is sharded in any way. On a pod, it
        may instead hold only the rows of this host. Those that `iou_type` does not need are
        ignored.

        Args:
            batch: The batch, or the view, that the model saw.
            boxes: `[B, n, 4]`, in the pipeline's `box_format` and `box_units`. They are not
                clipped. With `masks` or `keypoints`, it may be None.
            scores: `[B, n]`.
            labels: `[B, n]`, zero-based.
            valid: `[B, n]`, false for an empty slot. The label -1 or the score `-inf` says so too.
            masks: `[B, n, h, w]` over the padded image: booleans, or probabilities.
            box_masks: Likewise, but each over its box.
            keypoints: `[B, n, P, 2]`, in the units and order of `Batch.keypoints`.

        Raises:
            ConfigError: If an array is missing, or has a wrong shape. Nothing is then added.
        """
        if not isinstance(batch, Batch):
            raise ConfigError(f"batch must be a Batch, but is a {type(batch).__name__}.")
        if any(isinstance(each, jax.core.Tracer) for each in (batch.example_mask, scores)):
            raise ConfigError(
                "add runs on the host. Return the predictions from jit, then call it."
            )
        given = {"boxes": boxes, "masks": masks, "box_masks": box_masks, "keypoints": keypoints}
        needs = _NEEDS[self._iou_type]
        if sum(given[name] is not None for name in needs) != 1:
            raise ConfigError(f"iou_type={self._iou_type!r} needs {' or else '.join(needs)}.")
        used = {name: given[name] if name in (*needs, "boxes") else None for name in given}
        if used["box_masks"] is not None and boxes is None:
            raise ConfigError("box_masks need their boxes.")
        size = getattr(used["masks"], "shape", ())[-2:]
        if batch._masks_in_boxes and batch.masks is not None and size == batch.masks.shape[-2:]:
            raise ConfigError("Masks of this size cover their boxes: pass them as box_masks.")
        predictions = Predictions(**used, scores=scores, labels=labels, valid=valid)
        num_classes = self._label_map.num_classes or None
        most = max(self._most, _WRITTEN)
        found = list(detections_in(batch, predictions, self._truth.frame, num_classes, most))
        if points := np.shape(predictions.keypoints):
            self._truth.check_keypoints(points[-2], "The detections have")
        self._found += found

    def compute(self) -> dict[str, Any]:
        """Returns the figures, which are the same on every host. The first call reads the source.

        A record that was never added counts as one without detections, and of one that was added
        twice the first counts. A warning names both kinds, and records that cannot be read.

        Returns:
            COCO's figures from 0 to 1, or -1 where there is no such object: `"AP"`, `"AP50"`,
            `"AP75"`, `"APs"`, `"APm"`, `"APl"`, `"AR1"`, `"AR10"`, `"AR100"`, `"ARs"`, `"ARm"` and
            `"ARl"`. Keypoints have none for small objects, and `"AR"`, `"AR50"` and `"AR75"` for
            the numbered three. `"AP_per_class"` holds the AP of each class that has objects, by
            name. `"num_images"`, `"num_missing"`, `"num_repeated"` and `"num_unreadable"` count
            records.

        Raises:
            ConfigError: If a batch came from another source.
            DataError: If the source has nothing to find, or an added record cannot be read.
        """
        collected = self._collect()
        objects, detections = (
            Listed.of({n: each[i].objects for n, i in enumerate(collected.ids) if i in each})
            for each in (collected.truth, collected.found)
        )
        figures: dict[str, Any] = {}
        if len(objects.images):
            figures, per_class = score(
                objects, detections, self._iou_type, self._sigmas, self._most
            )
            self._log_crowding(objects)
        if not figures or not per_class:
            what = {"bbox": "boxes", "segm": "masks"}.get(self._iou_type, self._iou_type)
            raise DataError(
                f"The source has no {what} to compare with. For a test set without annotations, "
                "use write_results."
            )
        return {**figures, "AP_per_class": self._by_name(per_class), **collected.counts()}

    def write_results(self, path: PathLike) -> None:
        """Writes a COCO results file, with the dataset's own ids. On a pod, host 0 writes it.

        Raises:
            ConfigError: As for `compute`, or if the file cannot be written.
            DataError: If two records have the same image id, or an added one cannot be read.
        """
        collected = self._collect()
        ids, found = collected.ids, collected.found
        if repeats := [
            id_ for id_, count in collections.Counter(ids.values()).items() if count > 1
        ]:
            raise DataError(
                f"Several records have the image id {listing(map(repr, repeats), 5)}, so a results "
                "file cannot tell them apart. Evaluate each dataset by itself."
            )

        def write() -> None:
            entries = [self._entries(ids[i], found[i].objects) for i in ids if i in found]
            try:
                write_atomically(as_file(path), msgspec.json.encode([*itertools.chain(*entries)]))
            except OSError as error:
                raise ConfigError(f"Cannot write {path}: {error.strerror or error}.") from error

        on_every_host(write if jax.process_index() == 0 else lambda: None)

    def reset(self) -> None:
        """Forgets the predictions, and keeps the ground truth for the next evaluation."""
        self._found = []

    def _collect(self) -> Collected:
        collected = Collected(self._truth, self._found, self._iou_type)
        for message in collected.warnings():
            warn(message, stacklevel=3)
        return collected

    def _log_crowding(self, listed: Listed) -> None:
        pairs = np.stack([listed.images, listed.objects.labels])
        if (most := np.unique(pairs, axis=1, return_counts=True)[1].max()) > self._most:
            LOG.warning(
                "An image has %d objects of one class, but only %d detections of a class count. "
                "Raise max_detections.",
                most,
                self._most,
            )

    def _by_name(self, per_class: dict[int, float]) -> dict[str, float]:
        known = self._label_map.names
        names = {label: known[label] if label < len(known) else "" for label in per_class}
        counts = collections.Counter(names.values())
        for label, name in names.items():
            if not name or counts[name] > 1:
                names[label] = f"label {label} {name}".strip()
        return {names[label]: value for label, value in per_class.items()}

    def _entries(self, image_id: ClassId, objects: Objects) -> Iterator[dict[str, Any]]:
        classes = self._label_map.to_ids(objects.labels).tolist()
        is_quoted = "classes" in self._truth.source.quoted_ids()
        scores = np.asarray(objects.scores).tolist()
        for id_, entry, value in zip(classes, objects.entries(self._iou_type), scores, strict=True):
            if id_ != -1:  # A class of the label map that the dataset lacks.
                ids = {"image_id": image_id, "category_id": str(id_) if is_quoted else id_}
                yield ids | entry | {"score": value}
