"""Reads YOLO label files: a row is a class and a box, a polygon, or a box with keypoints."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Mapping, Sequence

import msgspec

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.messages import LOG
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.box_evidence import check_box_format
from jaxdet_input._src.sources.box_formats import BoxFormat, hull, to_corners
from jaxdet_input._src.sources.folders import parent, read_all, stem
from jaxdet_input._src.sources.formats.yolo import rows
from jaxdet_input._src.sources.formats.yolo.class_lists import classes_of
from jaxdet_input._src.sources.formats.yolo.layout import find_layout
from jaxdet_input._src.sources.formats.yolo.names import MAX_CLASSES, keypoints_in
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.table import Annotations, Table

FILES = r"\.ya?ml$|\.data$|^(?!.*/imagesets/).*\.txt$"  # VOC lists its images in `ImageSets`.
_ROW = re.compile(rb"\W*\d+(\.0)?(,?[ \t]+[-\d.][\d.,e-]{0,24}|,[\d.]+){4}")


def read(request: Request) -> Annotations:
    """Reads the annotations, with records in the order of an image list, or else by path."""
    layout = find_layout(request)
    table = Table(in_pixels=False)
    table.faults += layout.faults
    names, labels = classes_of(layout, request, table.faults)
    contents = collections.deque(read_all([label for _, label in layout.pairs if label]))
    kind = rows.kind_of_rows(contents, names.keypoint_shape, request)
    reader, repeated = _Reader(table, kind, request.box_format or "cxcywh"), []
    for image, label in layout.pairs:
        record = table.add_image(stem(image), image, label or image)
        if cause := layout.errors.get(image):
            table.add_error(record, cause)
        if label and reader.add_rows(record, contents.popleft(), labels[parent(label)]):
            repeated.append(label)
    if repeated:
        request.decide(
            said := f"A row that is there twice is read once, in {listing(repeated, 5)}."
        )
        LOG.warning("%s", said)
    if request.box_format is None:
        check_box_format(table, 0, "cxcywh", request.paths[0])

    classes = names.classes or table.classes
    if not names.classes and request.label_map is None:
        others = dataclasses.replace(reader, table=Table())
        for content in read_all(layout.others):
            others.add_rows(0, content, {})
        classes = table.classes + others.table.classes
    ids = range(max(classes, default=-1) + 1)
    is_named = any(names.classes.values())
    points, flips = keypoints_in(names, sum(kind.keypoint_shape[:1]), request, table.faults)
    label_map = LabelMap(
        tuple(names.classes.get(id_, "") if is_named else str(id_) for id_ in ids),
        keypoint_names=points,
        ids=tuple(ids),
        keypoint_flips=flips,
    )
    return Annotations(table, label_map, is_named=is_named, has_ids=True, applies_exif=True)


def count(request: Request) -> int:
    """Estimates how many images have rows. A `.txt` file may also be empty, or a caption."""
    files = [label for _, label in find_layout(request).pairs if label]
    sample = [*read_all([files[index] for index in spread(len(files), 32)])]
    with_rows = sum(bool(_ROW.match(content)) for content in sample)
    return round(len(files) * with_rows / max(len(sample), 1))


@dataclasses.dataclass(frozen=True)
class _Reader:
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
            self.table.add_object(record, label, hull(rest[::2], rest[1::2]), None, mask=mask)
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
