"""Adds the rows of a YOLO label file to a table."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence

import msgspec

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.sources.box_formats import BoxFormat, hull, to_corners
from jaxdet_input._src.sources.formats.yolo import rows
from jaxdet_input._src.sources.formats.yolo.names import MAX_CLASSES
from jaxdet_input._src.sources.table import Table


@dataclasses.dataclass(frozen=True)
class RowReader:
    """Reads rows of one kind."""

    table: Table
    kind: rows.RowKind
    box_format: BoxFormat

    def add_rows(self, record: int, content: bytes, labels: Mapping[int, int]) -> bool:
        """Adds each distinct row once, as YOLO's trainer does. Returns whether any was repeated.

        `labels` has the label of each class number, or nothing if any number will do.
        """
        seen, has_repeats = set(), False
        for line, text in rows.lines(content):
            stray = None
            try:
                values = rows.numbers(text)
                has_repeats |= (is_repeat := values in seen)
                if not is_repeat:
                    seen.add(values)
                    if (label := _label(values[0], labels)) is None:
                        with contextlib.suppress(ValueError, OverflowError):
                            stray = int(values[0])
                        raise DataError(_about_class(values[0], labels))
                    self._add_row(record, label, values[1:])
            except DataError as error:
                cause = f"line {line}, {text!r:.80}, {error}"
                if "\0" in text or "\ufffd" in text:  # The file is at fault, and not one object.
                    self.table.add_error(record, cause)
                else:
                    self.table.add_bad_object(record, cause, stray)
        return has_repeats

    def _add_row(self, record: int, label: int, rest: Sequence[float]) -> None:
        keypoints, (shape, has_surplus) = b"", self.kind
        if shape and len(rest) != 4:
            count, depth = shape
            end = 4 + count * depth
            if len(rest) < end or (len(rest) > end and not has_surplus):
                raise DataError(f"has {len(rest) + 1} values, but kpt_shape needs {end + 1}.")
            points = [rest[start : start + depth] for start in range(4, end, depth)]
            triples = [p if depth == 3 else [*p, 2 * (min(p) >= 0 and any(p))] for p in points]
            keypoints = msgspec.json.encode([value for triple in triples for value in triple])
        if len(rest) == 4 or (len(rest) > 4 and (shape or has_surplus)):
            # Six printed digits put the edge of a box that touches the border just beyond it.
            box = [
                round(edge) if -2e-6 < edge < 0 or 1 < edge < 1 + 2e-6 else edge
                for edge in to_corners(rest[:4], self.box_format)
            ]
            self.table.add_object(record, label, box, self.box_format, keypoints=keypoints)
        elif len(rest) >= 6 and len(rest) % 2 == 0:
            mask = msgspec.json.encode(rest)
            around, corners = hull(rest[::2], rest[1::2]), rest if len(rest) == 8 else ()
            self.table.add_object(record, label, around, None, mask=mask, corners=corners)
        else:
            hint = (
                " If a confidence or a track id follows the box, pass yolo_rows='boxes'. Keypoints "
                "need kpt_shape in data.yaml."
            )
            raise DataError(
                f"has {len(rest) + 1} values, but a box has 5 and a polygon 7, 9 or more."
                + hint * (len(rest) > 4)
            )


def _label(number: float, labels: Mapping[int, int]) -> int | None:
    if not number % 1 == 0 <= number < MAX_CLASSES:
        return None
    return labels.get(int(number)) if labels else int(number)


def _about_class(number: float, labels: Mapping[int, int]) -> str:
    if len(labels) <= max(labels, default=-1):
        return f"has the class {number:g}, which names lacks. It has {listing(sorted(labels))}."
    highest = f" to {max(labels)}" if labels else ""
    return f"has the class {number:g}, but classes are whole numbers from 0{highest}."
