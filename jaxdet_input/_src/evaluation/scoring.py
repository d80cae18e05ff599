"""Runs pycocotools on objects, one class at a time, with the classes shared among the hosts."""

import contextlib
import io
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from jaxdet_input._src.evaluation.hosts import on_every_host
from jaxdet_input._src.evaluation.objects import IouType, Objects

# The names of `COCOeval.stats`.
_FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")
_KEYPOINT_FIGURES = ("AP", "AP50", "AP75", "APm", "APl", "AR", "AR50", "AR75", "ARm", "ARl")


class Listed(NamedTuple):
    """The objects of many images, and the number of each one's image, which rises."""

    images: np.ndarray
    objects: Objects

    @classmethod
    def of(cls, by_image: dict[int, Objects]) -> "Listed":
        if not (filled := {image: each for image, each in by_image.items() if len(each.labels)}):
            return cls(np.zeros(0, int), Objects._make(np.zeros(0) for _ in Objects._fields))
        images = np.repeat(list(filled), [len(each.labels) for each in filled.values()])
        return cls(images, Objects.joined(filled.values()))

    def take(self, rows: np.ndarray) -> "Listed":
        return Listed(self.images[rows], self.objects.take(rows))

    def of_class(self, label: int) -> "Listed":
        return self.take(np.flatnonzero(self.objects.labels == label))


def score(
    truth: Listed, found: Listed, iou_type: IouType, sigmas: Sequence[float], most: int
) -> tuple[dict[str, float], dict[int, float]]:
    """Returns COCO's figures, and the AP of each label that has objects. All hosts must call it.

    Args:
        most: How many detections of a class count in one image.
    """
    labels = np.unique(truth.objects.labels).tolist()

    def curves(label: int) -> tuple[int, np.ndarray, np.ndarray]:
        scorer = _OneClass(truth.of_class(label), found.of_class(label), iou_type, most)
        scorer.params.kpt_oks_sigmas = np.array(sigmas)
        scorer.evaluate()
        scorer.accumulate()
        return label, scorer.eval["precision"], scorer.eval["recall"]

    with contextlib.redirect_stdout(io.StringIO()):
        share = labels[jax.process_index() :: jax.process_count()]
        results = itertools.chain(*on_every_host(lambda: list(map(curves, share))))
        _, precisions, recalls = zip(*sorted(results, key=lambda each: each[0]), strict=True)
        whole = COCOeval(iouType=iou_type)
        whole.eval = {
            "precision": np.concatenate(precisions, 2),
            "recall": np.concatenate(recalls, 1),
        }
        whole.summarize()
    usual = _KEYPOINT_FIGURES if iou_type == "keypoints" else _FIGURES
    names = tuple(f"AR{most}" if name == "AR100" else name for name in usual)
    per_class = {k: float(p[..., 0, -1].mean()) for k, p in zip(labels, precisions, strict=True)}
    figures = dict(zip(names, whole.stats.tolist(), strict=True))
    return figures, {label: value for label, value in per_class.items() if value >= 0}


class _OneClass(COCOeval):
    """Skips the matching in images without objects, where most detections are. All are false."""

    def __init__(self, truth: Listed, found: Listed, iou_type: IouType, most: int) -> None:
        is_alone = ~np.isin(found.images, truth.images)
        super().__init__(_coco(truth, iou_type), _coco(found.take(~is_alone), iou_type), iou_type)
        self.params.maxDets[-1] = most
        alone = found.take(is_alone)
        scores = np.asarray(alone.objects.scores)
        order = np.lexsort((-scores, alone.images))
        self._scores, self._areas = scores[order], alone.objects.areas[order]
        images, starts, counts = np.unique(alone.images, return_index=True, return_counts=True)
        stops = starts + np.minimum(counts, self.params.maxDets[-1])
        self._spans = dict(
            zip(images.tolist(), map(slice, starts.tolist(), stops.tolist()), strict=True)
        )
        self.params.imgIds += self._spans
        shape = len(self.params.iouThrs), len(order)
        self._unmatched, self._no_objects = np.zeros(shape), np.zeros(0)
        self._is_ignored = {
            (low, high): np.broadcast_to((self._areas < low) | (self._areas > high), shape)
            for low, high in self.params.areaRng
        }

    def evaluateImg(self, image: int, label: int, sizes: Sequence[float], most: int) -> Any:
        if (span := self._spans.get(image)) is None:
            return super().evaluateImg(image, label, sizes, most)
        return {
            "dtScores": self._scores[span],
            "dtMatches": self._unmatched[:, span],
            "dtIgnore": self._is_ignored[sizes[0], sizes[1]][:, span],
            "gtIgnore": self._no_objects,
        }


def _coco(listed: Listed, iou_type: IouType) -> COCO:
    objects, coco = listed.objects, COCO()
    count = len(listed.images)
    # COCOeval takes the id 0 for no match.
    columns = {"id": np.arange(count) + 1, "category_id": np.ones(count, int)}
    columns |= {"image_id": listed.images, "area": objects.areas, "bbox": objects.boxes}
    if objects.is_crowd is None:
        columns["score"] = np.asarray(objects.scores)
    else:
        columns["iscrowd"] = objects.is_crowd
    if iou_type == "keypoints" and count:
        columns["num_keypoints"] = np.asarray(objects.shapes)[..., 2].sum(1)
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    pairs = zip(rows, objects.entries(iou_type), strict=True)
    coco.dataset = {
        "images": [{"id": i, "height": 0, "width": 0} for i in np.unique(listed.images).tolist()],
        "categories": [{"id": 1}],
        "annotations": [dict(zip(columns, row, strict=True)) | entry for row, entry in pairs],
    }
    coco.createIndex()
    return coco
