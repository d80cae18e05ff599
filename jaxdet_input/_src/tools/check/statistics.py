"""Gathers statistics over the records, in 28 bytes for each."""

import collections
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import listing
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.sources.protocol import SourceAdapter
from jaxdet_input._src.tools.check.faults import Fault
from jaxdet_input._src.tools.check.record import Findings

_COMMON_SIZES, _MAX_BINS = 5, 24


class Statistics:
    """Counts classes, image sizes and objects, leaving out dropped objects."""

    def __init__(self, num_records: int, label_map: LabelMap | None) -> None:
        self._label_map = label_map
        self._sizes = np.zeros((num_records, 2), np.int32)
        self._slots = np.zeros(num_records, np.int32)
        self._hashes = np.zeros((num_records, 2), np.uint64)
        self._objects: collections.Counter[int] = collections.Counter()
        self._images: collections.Counter[int] = collections.Counter()
        self._octaves: collections.Counter[int] = collections.Counter()
        self._contents = collections.Counter(
            crowds=0, masks=0, keypoints=0, rotated_boxes=0, maps=0
        )
        self._in_maps: set[int] = set()

    def add(self, index: int, found: Findings) -> None:
        self._sizes[index], self._slots[index] = found.size, found.num_slots
        self._hashes[index] = found.id_hash, found.image_hash
        self._objects.update(found.labels)
        self._images.update(set(found.labels))
        self._octaves.update(max(math.frexp(side)[1], 0) for side in found.box_sides)
        self._contents.update(found.contents)
        self._in_maps.update(found.map_labels)

    def faults(self, source: SourceAdapter) -> Iterator[Fault]:
        """Yields the faults that show only across records, such as duplicates."""
        for kind, what, hashes in (
            ("duplicate_ids", "its image id", self._hashes[:, 0]),
            ("duplicate_images", "its image, byte for byte,", self._hashes[:, 1]),
        ):
            _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
            is_repeat = (firsts[groups] != np.arange(len(hashes))) & (hashes != 0)
            for index in map(int, np.flatnonzero(is_repeat)):
                message = f"{what} is that of {source.locate(firsts[groups[index]])}."
                where = source.locate(index, source[index].source_id)
                yield Fault(kind, message, where, index)
        unused = [
            c for c in self._classes() if not c["objects"] and c["label"] not in self._in_maps
        ]
        if not self._slots.any() and not self._contents["maps"]:
            yield Fault("no_objects", "No record has an object. Are the annotations elsewhere?")
        elif self._objects and unused:
            names = listing(repr(each["name"]) for each in unused)
            yield Fault("unused_classes", f"{len(unused):,} of the label map's classes: {names}.")

    def figures(self) -> dict[str, Any]:
        """Returns the statistics as `--json` prints them."""
        sizes, slots = self._sizes[self._sizes.all(1)], self._slots[self._slots >= 0]
        distinct, counts = np.unique(sizes, axis=0, return_counts=True)
        by_count = np.argsort(-counts, kind="stable")
        common = np.column_stack([distinct, counts])[by_count[:_COMMON_SIZES]].tolist()
        octaves = range(min(self._octaves, default=0), max(self._octaves, default=-1) + 1)
        return {
            "records": len(self._slots),
            "objects": self._objects.total(),
            **{name: int(count) for name, count in self._contents.items()},
            "records_without_objects": int(np.sum(slots == 0)),
            "max_boxes": int(slots.max(initial=1)),
            "objects_per_image": _distribution(slots),
            "heights": _distribution(sizes[:, 0]),
            "widths": _distribution(sizes[:, 1]),
            "common_sizes": [{"height": h, "width": w, "images": n} for h, w, n in common],
            "box_sides": [
                {"from": 2**k // 2, "below": 2**k, "count": self._octaves[k]} for k in octaves
            ],
            "classes": self._classes(),
        }

    def _classes(self) -> list[dict[str, Any]]:
        label_map = self._label_map or LabelMap(())
        names = {label: name for label, name in enumerate(label_map.names) if name}
        labels = sorted(names.keys() | self._objects.keys())
        return [
            {
                "label": label,
                "id": id_,
                "name": names.get(label, ""),
                "objects": self._objects[label],
                "images": self._images[label],
            }
            for label, id_ in zip(labels, label_map.to_ids(labels).tolist(), strict=True)
        ]


def _distribution(values: np.ndarray) -> dict[str, Any] | None:
    if not len(values):
        return None
    low, median, high, most = np.quantile(values, [0, 0.5, 0.99, 1], method="higher").tolist()
    step = math.ceil((most - low + 1) / _MAX_BINS)
    bins = [
        {"from": low + k * step, "below": low + (k + 1) * step, "count": count}
        for k, count in enumerate(np.bincount((values - low) // step).tolist())
    ]
    return {"min": low, "median": median, "p99": high, "max": most, "histogram": bins}
