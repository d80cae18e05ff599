"""Reads YOLO label files: a row is a class and a box, a polygon, an oriented box or a pose."""

import collections
import dataclasses
import re

from jaxdet_input._src.core.errors import listing
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.messages import LOG
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.box_evidence import check_box_format
from jaxdet_input._src.sources.columns import BytesList
from jaxdet_input._src.sources.folders import parent, read_all, stem
from jaxdet_input._src.sources.formats.yolo import rows
from jaxdet_input._src.sources.formats.yolo.class_lists import classes_of
from jaxdet_input._src.sources.formats.yolo.layout import find_layout
from jaxdet_input._src.sources.formats.yolo.names import keypoints_in
from jaxdet_input._src.sources.formats.yolo.objects import RowReader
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
    kind = rows.kind_of_rows(contents, names.keypoint_shape, request, request.paths[0])
    reader, repeated = RowReader(table, kind, request.box_format or "cxcywh"), []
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
    oriented = sum(bool(table.corners.get(row)) for row in range(len(table.corners)))
    if 2 * oriented < table.formats.count(-1):  # They are polygons that happen to have four points.
        table.corners = BytesList()
    table.clips_hulls = table.corners.has_content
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
