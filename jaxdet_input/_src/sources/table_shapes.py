"""Parses the masks, keypoints and rotated boxes that a table holds as bytes."""

import functools
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.limits import check_num_keypoints
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.io.masks import StoredMasks
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.bad_objects import are_few
from jaxdet_input._src.sources.columns import BytesList
from jaxdet_input._src.sources.segmentation import mask_box, parse_mask
from jaxdet_input._src.sources.table import Annotations

_NUMBERS = msgspec.json.Decoder(list[float | None], strict=False)
_JUDGED_OBJECTS = 1024
_NO_CORNERS = np.full(8, np.nan).tobytes()


class TableShapes:
    """A stray bad mask or keypoint list gets its cause added to `left_out`. Many are an error."""

    def __init__(self, found: Annotations) -> None:
        self._table, self._keypoint_columns = found.table, found.keypoint_columns
        self._keypoint_names = found.label_map.keypoint_names

    def masks(
        self, rows: np.ndarray, image: bytes, size: Size, frame: Size, left_out: list[str]
    ) -> dict[str, Any]:
        """Returns the masks of these rows as arguments of `Example`."""
        if not self._table.masks.has_content:
            return {}
        items = []
        for number, row in enumerate(rows.tolist()):
            try:
                items.append(parse_mask(self._table.masks[row], size, frame))
            except DataError as error:
                if not self._has_few_bad_masks:
                    raise DataError(f"mask {number}: {error}") from None
                left_out.append(f"mask {number}: {error}")
                items.append(None)
        return {"masks": StoredMasks(items, image)}

    def rotated_boxes(self, rows: np.ndarray, frame: Size) -> dict[str, Any]:
        """Returns the rotated boxes of these rows as arguments of `Example`."""
        return (
            {"rotated_boxes": self.corners(rows, frame)} if self._table.corners.has_content else {}
        )

    def corners(self, rows: np.ndarray, frame: Size) -> np.ndarray:
        """Returns `[n, 4, 2]` fractions, with NaN for an object that has only an upright box."""
        stored = b"".join(self._table.corners.get(row) or _NO_CORNERS for row in rows.tolist())
        with np.errstate(over="ignore"):  # The pipeline refuses what overflows.
            return (np.frombuffer(stored).reshape(-1, 4, 2)[..., ::-1] / frame).astype(np.float32)

    @functools.cached_property
    def _has_few_bad_masks(self) -> bool:
        def parse(row: int) -> None:
            table, text = self._table, self._table.masks[row]
            frame = table.declared_size(table.records[row]) if table.in_pixels else (1, 1)
            mask_box(text, None) if frame is None else parse_mask(text, frame, frame)

        return _has_few_bad(self._table.masks, parse)

    @functools.cached_property
    def _has_few_bad_keypoints(self) -> bool:
        return _has_few_bad(self._table.keypoints, self._points_of)

    def _points_of(self, row: int, count: int = 0) -> np.ndarray:
        """Returns an object's keypoints `[k, 3]`: none, or as many as its class has, or `count`."""
        triples = _triples(self._table.keypoints[row])
        columns = self._keypoint_columns.get(self._table.classes[row], self._keypoint_names)
        if len(triples) not in (0, expected := len(columns) or count or len(triples)):
            raise DataError(f"has {len(triples)} keypoints, not {expected}.")
        return triples

    def keypoints(self, rows: np.ndarray, frame: Size, left_out: list[str]) -> dict[str, Any]:
        """Returns the keypoints of these rows as arguments of `Example`."""
        table, names = self._table, self._keypoint_names
        if not names and not table.keypoints.has_content:
            return {}
        lengths = (table.keypoints[row].count(b",") + 1 for row in rows.tolist())
        count = len(names) or max(lengths, default=0) // 3
        check_num_keypoints(len(rows), count)
        values = np.zeros((len(rows), count, 3))
        for number, row in enumerate(rows.tolist()):
            try:
                if len(triples := self._points_of(row, count)):
                    columns = self._keypoint_columns.get(table.classes[row], range(count))
                    values[number, columns] = triples
            except DataError as error:
                if not self._has_few_bad_keypoints:
                    raise DataError(f"object {number} {error}") from None
                left_out.append(f"object {number} {error}")
        if not values.shape[1]:
            return {}
        is_labelled = np.isin(values[..., 2], (1, 2)) & ~np.isnan(values).any(-1)
        points = np.where(is_labelled[..., None], values[..., 1::-1] / frame, np.nan)
        return {
            "keypoints": points.astype(np.float32),
            "keypoint_visibility": np.where(is_labelled, values[..., 2], 0).astype(np.uint8),
            "keypoint_names": names,
        }


def _has_few_bad(texts: BytesList, parse: Callable[[int], object]) -> bool:
    """Tells from a fixed sample whether few of the objects' masks, or keypoints, are bad."""
    rows, bad = [row for row in spread(len(texts), _JUDGED_OBJECTS) if texts[row]], 0
    for row in rows:
        try:
            parse(row)
        except DataError:
            bad += 1
    return are_few(bad, len(rows) - bad)


def _triples(text: bytes) -> np.ndarray:
    try:
        return np.array(_NUMBERS.decode(text) if text else (), float).reshape(-1, 3)
    except ValueError:
        found = text.decode(errors="replace")
        raise DataError(
            f"has keypoints that must be numbers [x, y, visibility, ...], but are {found:.80}."
        ) from None
