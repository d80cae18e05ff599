"""Reads YOLO label files: a row is a class and a box, a polygon, or a box with keypoints."""

import math
from collections.abc import Iterator, Sequence

import msgspec

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.messages import LOG
from jaxdet_input._src.sources.folders import read_all, stem
from jaxdet_input._src.sources.formats.yolo.layout import find_layout
from jaxdet_input._src.sources.formats.yolo.names import MAX_CLASSES, Names
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.table import Annotations, Table

FILES = r"\.ya?ml$|^(?!.*/imagesets/).*\.txt$"  # Pascal VOC lists its images in `ImageSets`.


def read(request: Request) -> Annotations:
    """Reads the annotations, with records in the order of an image list, or else by path."""
    layout = find_layout(request)
    names = layout.declared or Names({})
    table = Table(in_pixels=False)
    table.faults += layout.faults
    contents = read_all([label for _, label in layout.pairs if label])
    repeated = []
    for image, label in layout.pairs:
        record = table.add_image(stem(image), image, label or image)
        if label and _add_rows(table, record, next(contents), names):
            repeated.append(label)
    if repeated:
        LOG.warning("A row that is there twice is read once, in %s.", listing(repeated, 5))

    classes = names.classes or table.classes
    if not names.classes and request.label_map is None:
        others = Table()
        for content in read_all(layout.others):
            _add_rows(others, 0, content, names)
        classes = table.classes + others.classes
    ids = range(max(classes, default=-1) + 1)
    is_named = any(names.classes.values())
    label_map = LabelMap(
        tuple(names.classes.get(id_, "") if is_named else str(id_) for id_ in ids),
        keypoint_names=tuple(map(str, range(sum(names.keypoint_shape[:1])))),
        ids=tuple(ids),
    )
    return Annotations(table, label_map, is_named=is_named, has_ids=True, applies_exif=True)


def _add_rows(table: Table, record: int, content: bytes, names: Names) -> bool:
    """Adds each distinct row once, as YOLO's trainer does. Returns whether any was repeated."""
    seen, has_repeats = set(), False
    for line, text in _lines(content):
        try:
            values = _numbers(text)
            has_repeats |= (is_repeat := values in seen)
            if not is_repeat:
                seen.add(values)
                _add_row(table, record, values, names)
        except DataError as error:
            table.add_error(record, f"line {line}, {text!r:.80}, {error}")
    return has_repeats


def _lines(content: bytes) -> Iterator[tuple[int, str]]:
    for line, text in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        if text := text.partition("#")[0].strip():
            yield line, text


def _numbers(text: str) -> tuple[float, ...]:
    """Parses the numbers of a row.

    A comma in a word is a decimal comma, unless commas alone separate numbers with decimal points.
    """
    words = text.split()
    if "," in text:
        is_list = len(words) == 1 and "." in text
        words = text.split(",") if is_list else [w.rstrip(",").replace(",", ".") for w in words]
    try:
        return tuple(map(float, words))
    except ValueError:
        raise DataError(
            "is not numbers with spaces between them, like `0 0.5 0.5 0.2 0.1`, in UTF-8."
        ) from None


def _add_row(table: Table, record: int, values: Sequence[float], names: Names) -> None:
    class_, *rest = values
    if not (class_ in names.classes if names.classes else class_ % 1 == 0 <= class_ < MAX_CLASSES):
        highest = f" to {max(names.classes)}" if names.classes else ""
        raise DataError(f"has the class {class_:g}, but classes are whole numbers from 0{highest}.")
    mask = keypoints = b""
    box: Sequence[float]
    if names.keypoint_shape and len(rest) != 4:
        count, depth = names.keypoint_shape
        if len(rest) != 4 + count * depth:
            raise DataError(f"has {len(values)} values, but kpt_shape needs {5 + count * depth}.")
        points = [rest[start : start + depth] for start in range(4, len(rest), depth)]
        triples = [p if depth == 3 else [*p, 2 * (min(p) >= 0 and any(p))] for p in points]
        rest, keypoints = rest[:4], msgspec.json.encode([v for triple in triples for v in triple])
    if len(rest) == 4:
        x, y, width, height = rest
        box = y - height / 2, x - width / 2, y + height / 2, x + width / 2
        # Six printed digits put the edge of a box that touches the border just beyond it.
        box = tuple(
            round(edge) if -2e-6 < edge < 0 or 1 < edge < 1 + 2e-6 else edge for edge in box
        )
    elif len(rest) >= 6 and len(rest) % 2 == 0:
        xs, ys = rest[::2], rest[1::2]
        box = (math.nan,) * 4 if math.isnan(sum(rest)) else (min(ys), min(xs), max(ys), max(xs))
        mask = msgspec.json.encode(rest)
    else:
        raise DataError(
            f"has {len(values)} values, but a box has 5 and a polygon 7, 9 or more. Remove a "
            "confidence column; keypoints need kpt_shape in data.yaml."
        )
    table.add_object(record, int(class_), box, mask=mask, keypoints=keypoints)
