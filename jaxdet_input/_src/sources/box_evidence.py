"""Tests the reading of a file's boxes against its polygons, its areas and its images' bounds."""

import contextlib

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.box_formats import (
    BOX_FORMATS,
    MEANINGS,
    BoxFormat,
    from_corners,
    to_corners,
)
from jaxdet_input._src.sources.segmentation import polygon_box
from jaxdet_input._src.sources.table import Table

_MAX_BOXES, _MAX_POLYGONS = 4096, 64
_MIN_BOXES = 3  # Fewer may be slips of the hand.


def check_box_format(table: Table, first: int, format: BoxFormat, where: str) -> None:
    """Raises if the objects from number `first` on make more sense in another format."""
    rows = first + np.flatnonzero(np.asarray(table.formats)[first:] == BOX_FORMATS.index(format))
    rows = rows[[*spread(len(rows), _MAX_BOXES)]]
    with np.errstate(all="ignore"):
        sample = _Sample(table, rows, format)
        for test in (sample.by_polygons, sample.by_areas, sample.by_bounds):
            found = {other: said for other in BOX_FORMATS if (said := test(other))}
            if found:
                other, said = next(iter(found.items()))
                raise DataError(
                    f"{where}: the boxes should be {MEANINGS[format]}, but look like "
                    f"{' or '.join(MEANINGS[each] for each in found)}: {said}. Pass "
                    f"box_format={other!r}, or {format!r} if they are right. It goes to "
                    "open_source, under a config's source, or after --box-format."
                )


class _Sample:
    """Each `by_` method returns the evidence for another format than the file's own, or nothing."""

    def __init__(self, table: Table, rows: np.ndarray, own: BoxFormat) -> None:
        boxes = np.asarray(table.boxes).reshape(-1, 4)
        rows = rows[np.isfinite(boxes[rows]).all(1)]
        values = from_corners(boxes[rows].T, own)
        self._own, self._areas = own, np.asarray(table.areas)[rows]
        self._readings = {name: np.stack(to_corners(values, name), 1) for name in BOX_FORMATS}
        sizes = np.asarray(table.sizes).reshape(-1, 2)[np.asarray(table.records)[rows]]
        self._sizes = sizes if table.in_pixels else np.ones_like(sizes)
        self._pixel = int(table.in_pixels)
        distinct = np.unique(boxes[rows], axis=0, return_index=True)[1]
        self._bounded = distinct[self._sizes[distinct].all(1)]
        self._outlines = {}
        for index in spread(len(rows), _MAX_POLYGONS):
            with contextlib.suppress(DataError):
                if box := polygon_box(table.masks[rows[index]]):
                    self._outlines[index] = box

    def by_polygons(self, other: BoxFormat) -> str:
        count = (self._fit_polygons(other) & ~self._fit_polygons(self._own)).sum()
        if count <= len(self._outlines) / 2:
            return ""
        return f"only so do {count} of {len(self._outlines)} sampled boxes fit their polygons"

    def by_areas(self, other: BoxFormat) -> str:
        count = (self._fit_areas(other) & ~self._fit_areas(self._own)).sum()
        if count < _MIN_BOXES or count <= len(self._areas) / 2 or self._polygons_confirm():
            return ""
        return f"only so do {count:,} of {len(self._areas):,} sampled boxes have their stated area"

    def by_bounds(self, other: BoxFormat) -> str:
        sizes, total = self._sizes[self._bounded], len(self._bounded)
        misfits = (self._overshoot(other) > 0.01 * sizes + self._pixel).any(1).sum()
        if other == self._own or self._polygons_confirm():
            return ""
        beyond, own = self._overshoot(self._own), self._readings[self._own][self._bounded]
        is_far = (beyond > 0.1 * sizes).any(1)  # A pipeline would refuse these.
        is_out = beyond > np.maximum(0.03 * sizes, 2 * self._pixel)
        is_cut = (beyond > 0.01 * sizes + self._pixel) & (beyond > 0.2 * (own[:, 2:] - own[:, :2]))
        count = is_far.sum() if is_far.sum() >= 0.1 * total else 0
        if other == "xyxy":  # Sizes seldom all exceed positions by chance, so less will do.
            are_sizes = self._fit_areas(self._own).sum() > len(self._areas) / 2
            if not are_sizes and is_out.any(1).sum() >= 0.2 * total:
                count = is_out.any(1).sum()
        elif is_cut.sum(0).min() >= 10:  # Small boxes overshoot a little, but at two edges.
            count = max(count, is_cut.any(1).sum())
        if count < _MIN_BOXES or misfits > 0.02 * count:
            return ""
        return (
            f"{count:,} of {total:,} sampled boxes are reversed or reach outside their image, and "
            f"read that way {misfits or 'none'} do"
        )

    def _overshoot(self, format: BoxFormat) -> np.ndarray:
        """Returns how far each box leaves its image on each axis: infinitely if it is reversed."""
        boxes, sizes = self._readings[format][self._bounded], self._sizes[self._bounded]
        starts, ends = boxes[:, :2], boxes[:, 2:]
        return np.where(ends < starts, np.inf, np.maximum(-starts, ends - sizes))

    def _fit_areas(self, format: BoxFormat) -> np.ndarray:
        sides = self._readings[format][:, 2:] - self._readings[format][:, :2]
        # Some tools count the pixels of both edges.
        fits = [
            np.abs((sides + edge).prod(1) - self._areas) < 0.01 * self._areas for edge in (0, 1)
        ]
        return (fits[0] | fits[1]) & (sides > 0).all(1)

    def _fit_polygons(self, format: BoxFormat) -> np.ndarray:
        outlines = np.reshape([*self._outlines.values()], (-1, 4))
        misses = np.abs(self._readings[format][[*self._outlines]] - outlines).max(1)
        return misses <= 1 + 0.05 * (outlines[:, 2:] - outlines[:, :2]).max(1)

    def _polygons_confirm(self) -> bool:
        return bool(self._fit_polygons(self._own).sum() > len(self._outlines) / 2)
