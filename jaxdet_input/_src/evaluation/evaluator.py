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
    """Computes COCO's average precision (AP) and recall (AR) of boxes, masks or keypoints.

    Call `add` with the predictions for each batch of one epoch, and then `compute` or
    `write_results`. The evaluator works on any source and any number of hosts, and pycocotools does
    the scoring. For boxes and masks together, use two evaluators. For a source without random
    access, which has no `Pipeline.epoch`, take the batches from `Pipeline.iterate` with
    `num_epochs=1`.

    **The ground truth** is read once from the source, as it is stored. No op, `max_boxes` or
    `drop_crowd` changes it, so a mistake in the pipeline cannot cancel out. It also keeps the
    source's labels if an op remaps them.

    - Crowds are regions to ignore. For masks, so is an object that has no mask.
    - `difficult` and `group_of` objects count like any other. The rules of LVIS, Pascal VOC and
      Open Images are not applied.
    - Small, medium and large go by the stored `area`, or else by that of the box or the mask.
    - If image files were shrunk after they were annotated, pixels are those of the size that the
      annotations declare. Records, sequential sources and the output of `convert` with `max_size`
      keep no such size. Their pixels are the small image's, and their results file does not fit the
      original JSON file.

    **On a pod,** every host makes the same calls and gets the same figures. `add` does not
    communicate. In `compute`, the hosts share the reading of the source and the scoring of the
    classes, and each host ends up holding all detections.

    **Tiles.** Given the result of `tile`, or a `mix`, `select` or `drop_empty` of it, the evaluator
    scores the whole images, and writes their results. Converted tiles, and tiles within a Grain
    dataset, are scored as images of their own.

    - Two detections of a class in two tiles count as one object if their intersection over union
      (IoU), within the area that both tiles show, is at least 0.5. Keypoints are joined by the
      `boxes` that come with them, or else by the box around them.
    - The object gets its best score. Its shape is that of its best detection in a tile that shows
      it whole, or else the union of its pieces.
    - Detections within one tile are never joined, so run your own non-maximum suppression on each
      tile.
    - Objects of one class that are larger than a tile and overlap each other can be joined by
      mistake, so choose tiles that are larger than such objects.

    Args:
        source: The source of the batches, or their `Pipeline`. Given a pipeline, the evaluator
            covers only the records that the pipeline uses, and follows its choice of keypoints. It
            warns of a pipeline that joins images, as `ops.Mosaic` does, since each image of a batch
            is compared with one record.
        iou_type: What is compared: `"bbox"` for boxes, `"segm"` for masks, or `"keypoints"`.
        keypoint_sigmas: For each keypoint, the tolerance of COCO's keypoint similarity, relative to
            the object's size. By default COCO's 17 values for people.
        max_detections: How many of the best detections of a class count in one image. By default
            COCO's 100, or 20 for keypoints. Raise it for aerial images, which may have thousands of
            cars; a warning is logged if an image has more objects of a class. It must be over 10,
            and takes the place of 100 in the name `"AR100"`.

    Raises:
        ConfigError: If an argument is invalid, or the source is a stream without an end. Also if
            the pipeline uses only some of its tiles, or samples a shuffled sequential source with
            `sample_1_of_n_examples`.

    Examples:
        The batch's own objects stand in for a model's predictions here.

        >>> pipeline = jdi.Pipeline.from_config("demo/shapes.yaml", "eval")
        >>> evaluator = jdi.evaluation.CocoEvaluator(pipeline)
        >>> for batch in pipeline.epoch(0):
        ...     boxes, scores, labels = batch.boxes, batch.weights, batch.labels
        ...     evaluator.add(batch, boxes, scores, labels)
        >>> figures = evaluator.compute()
        >>> round(figures["AP"], 3), round(figures["AP_per_class"]["circle"], 3)
        (1.0, 1.0)
        >>> figures["num_images"], figures["num_missing"]
        (100, 0)
        >>> evaluator.write_results("results.json")
        >>> evaluator.reset()  # For the next evaluation.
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
        """Adds the predictions for a batch. Call it outside `jit`.

        Give the predictions in the batch's own coordinates, and the evaluator maps them back to the
        image as the dataset stores it. That undoes the flips, crops and resizes on the devices. It
        does not undo `host_ops`, or the swap of left and right keypoints in a flip. Images whose
        `example_mask` is false, such as padding, are skipped.

        Each image is paired with its record by `Batch.record_index`. The batch must therefore come
        from the evaluator's source, and not from `Pipeline.apply`. A batch from another source is
        noticed only if an index or an image's size does not fit.

        Each array starts with the batch's leading axes, and may be sharded in any way. On a pod, it
        may instead hold only this host's images. Arrays that `iou_type` does not need are ignored.

        Args:
            batch: The batch, or the view, that the model saw.
            boxes: `[B, n, 4]`, in the pipeline's `box_format` and `box_units`. They are not
                clipped. With `masks` or `keypoints`, it may be None.
            scores: `[B, n]`. The confidence of each detection.
            labels: `[B, n]`. The class of each detection, counted from 0.
            valid: `[B, n]`, false for a detection to skip. One with the label -1 or the score
                `-inf` is skipped too.
            masks: For `"segm"`, `[B, n, h, w]` of any resolution, each over the whole padded image.
                They are booleans or probabilities. Probabilities are resized, and then cut at 0.5.
            box_masks: In place of `masks`, `[B, n, h, w]` with each mask over its own box, as in
                Mask R-CNN.
            keypoints: For `"keypoints"`, `[B, n, P, 2]`, in the units and order of
                `Batch.keypoints`. `P` must be the number of `keypoint_sigmas`.

        Raises:
            ConfigError: If an array is missing or has a wrong shape, labels are not integers, masks
                are not probabilities, or the call is within `jit`. Nothing is then added.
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
        """Scores the predictions that have been added. The first call reads the source.

        Each of these cases gives a warning. The warnings about records name some of them.

        | Case | Effect | Counted in |
        |---|---|---|
        | A record was never added | It has no detections | `"num_missing"` |
        | A record was added twice | The first time counts | `"num_repeated"` |
        | A record cannot be read | It is left out | `"num_unreadable"` |
        | A detection has NaN or infinity | It is left out | |
        | A label is above the dataset's last | The detection is left out | |
        | A box has a negative size | It is a false positive | |
        | Most of an image's boxes lie outside it | They are false positives | |

        The last two usually mean that the boxes are not in the batch's `box_format` or `box_units`.

        Returns:
            A dict, which is the same on every host. COCO's figures in it run from 0 to 1, and are
            -1 where there is no object of that size.

            - For boxes and masks, the figures are `"AP"`, `"AP50"`, `"AP75"`, `"APs"`, `"APm"`,
              `"APl"`, `"AR1"`, `"AR10"`, `"AR100"`, `"ARs"`, `"ARm"` and `"ARl"`.
            - For keypoints, they are `"AP"`, `"AP50"`, `"AP75"`, `"APm"`, `"APl"`, `"AR"`,
              `"AR50"`, `"AR75"`, `"ARm"` and `"ARl"`.
            - `"AP_per_class"` is a dict with the AP of each class that has objects, by name.
            - `"num_images"` is the number of images that were scored, and the three counts of the
              table are numbers of records.

        Raises:
            ConfigError: If a batch came from another source, or a host op changed an image's size.
            DataError: If the source has no objects to compare with, or an added record cannot be
                read.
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
        """Writes the predictions as a COCO results file, with the dataset's own ids.

        It also works for a test set without annotations. The file has the best 100 detections of
        each class in an image, or `max_detections` if that is more; with tiles, that limit holds
        for each tile. On a pod, every host must call it, and host 0 writes the file.

        Image ids are numbers if all of them are plain integers. Otherwise they are text, as YOLO's
        `000000000802` is. YOLO's classes are not COCO's category ids, and a `mix` numbers its
        classes anew. For an evaluation server, therefore, open COCO's own JSON file as the source.

        Args:
            path: The JSON file to write.

        Raises:
            ConfigError: If a batch came from another source, or the file cannot be written.
            DataError: If two records have the same image id, or an added record cannot be read.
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
