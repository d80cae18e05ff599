"""Reads COCO JSON, and its variants for LVIS and for panoptic segmentation."""

import collections
import dataclasses
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.label_map import ClassId
from jaxdet_input._src.io.files import as_file, read_range
from jaxdet_input._src.sources.box_evidence import check_box_format
from jaxdet_input._src.sources.box_formats import (
    NO_BOX,
    BoxFormat,
    to_corners,
    turned,
    turned_corners,
)
from jaxdet_input._src.sources.folders import Folders, name_of, parent
from jaxdet_input._src.sources.formats.coco import schema
from jaxdet_input._src.sources.formats.coco.panoptic import PanopticReader, map_folder
from jaxdet_input._src.sources.formats.coco.schema import Document, as_dict, id_key
from jaxdet_input._src.sources.image_search import ImageSearch
from jaxdet_input._src.sources.map_files import MapList
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.segmentation import four_corners, mask_box
from jaxdet_input._src.sources.splits import splits_in
from jaxdet_input._src.sources.table import CROWD, Annotations, Table
from jaxdet_input._src.sources.texts import strings_in, texts_in

_SIGNATURE = re.compile(rb'"(images|annotations)"\s*:\s*\[')
_OTHER_TASKS = ("captions_", "panoptic_", "stuff_")
_DERIVED = {
    "shape": "annotations have no bbox, and get the box around their segmentation",
    "turned": "annotations have a rotation, and get the upright box around the turned one",
    "outlined": "annotations have a rotation but keep their bbox, since they have a segmentation",
}


def search(folders: Folders, root: str) -> list[str]:
    """Finds the annotation files in a dataset's folder, or one level down."""
    return [*filter(is_coco, _json_files(folders, root))]


def guess(request: Request, root: str) -> list[str]:
    """Finds the panoptic files of a folder. They are read only where it has no others."""
    files = _json_files(request.folders, root)
    return [file for file in files if name_of(file).startswith("panoptic_")]


def _json_files(folders: Folders, root: str) -> list[str]:
    return [file for folder in folders.walk(root, 1) for file in folders.files(folder, ".json")]


def is_coco(file: str) -> bool:
    """Tells by its name and its start whether a JSON file holds COCO's objects."""
    if name_of(file).startswith(_OTHER_TASKS):
        return False
    return bool(_SIGNATURE.search(read_range(as_file(file), 0, 2**20)))


def read(request: Request) -> Annotations:
    """Reads the annotations, with records in the order of each file's `images`."""
    files, _ = request.files(
        lambda folders, root: search(folders, root) or guess(request, root), "COCO JSON file"
    )
    documents = _without_companions([(file, schema.load(file)) for file in files], request)
    label_map, columns = schema.classes_of(documents)
    ids = label_map.to_ids(range(label_map.num_classes)).tolist()
    labels = {id_: label for label, id_ in enumerate(ids) if label_map.names[label]}
    table, maps, ends = Table(), MapList(), []
    for file, document, keypoints in _with_keypoints(documents):
        reader = _Reader(file, table, labels, request)
        if schema.is_panoptic(document):
            reader.add_panoptic(document, maps)
        else:
            reader.add_images(document.images)
            reader.add_objects(document.annotations, keypoints)
        ends.append(len(table))
        if any(isinstance(category.id, str) for category in document.categories):
            table.quoted_ids.add("classes")
    table.note_duplicate_images(ends)
    parents = {
        str(c.supercategory)
        for _, document in documents
        for c in document.categories
        if c.supercategory != c.name
    }
    return Annotations(table, label_map, columns, has_ids=True, parents=parents, maps=maps)


def _without_companions(
    documents: list[tuple[str, Document]], request: Request
) -> list[tuple[str, Document]]:
    """Takes from files without boxes, such as `image_info`, the images that other files have."""

    def key(file: str, entry: msgspec.Raw) -> tuple[str, str]:
        return parent(file), str(as_dict(entry).get("file_name"))

    if len(documents) == 1:
        return documents
    boxed = {file: document for file, document in documents if schema.has_shapes(document)}
    if len(boxed) == len(dict(documents)):
        return documents
    known = {key(file, entry) for file, document in boxed.items() for entry in document.images}
    # Splits may share names, so a file counts as a companion only within its own split.
    splits = {tuple(splits_in(name_of(file))) for file in boxed}
    kept = []
    for file, document in documents:
        if file not in boxed and tuple(splits_in(name_of(file))) in splits:
            new = [entry for entry in document.images if key(file, entry) not in known]
            if repeats := len(document.images) - len(new):
                request.decide(
                    f"{file} has no boxes, so {repeats:,} of its images, which a file beside it "
                    "annotates, are not read a second time."
                )
                document = Document(new, [] if document.annotations else document.categories)
        kept.append((file, document))
    return kept


def _with_keypoints(
    documents: Sequence[tuple[str, Document]],
) -> Iterator[tuple[str, Document, Sequence[msgspec.Raw]]]:
    """Pairs each file with COCO's separate keypoint annotations of the same images, if any."""
    if len(documents) == 1:
        yield *documents[0], ()
        return
    groups = collections.defaultdict(list)
    for file, document in documents:
        entries = map(as_dict, document.images)
        images = frozenset((str(e.get("id")), str(e.get("file_name"))) for e in entries)
        groups[images].append((file, document))
    for group in groups.values():
        has_points = [any(c.keypoints for c in document.categories) for _, document in group]
        if sorted(has_points) == [False, True]:
            yield *group[has_points.index(False)], group[has_points.index(True)][1].annotations
        else:
            yield from ((file, document, ()) for file, document in group)


@dataclasses.dataclass
class _Reader:
    file: str
    table: Table
    labels: Mapping[ClassId, int]
    request: Request
    records: dict[ClassId, int] = dataclasses.field(default_factory=dict)
    orphans: list[ClassId] = dataclasses.field(default_factory=list)
    derived: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def add_panoptic(self, document: Document, maps: MapList) -> None:
        folder = map_folder(self.request.folders, self.file, document)
        self.add_images(document.images, folder)
        box_format = self.request.box_format or "xywh"
        reader = PanopticReader(self.table, maps, self.labels, folder, box_format)
        self.orphans += reader.add(document, self.records)
        self._note_orphans()

    def add_images(self, entries: Sequence[msgspec.Raw], maps_in: str = "") -> None:
        images, causes, texts = [], {}, schema.text_reader(entries, texts_in)
        for number, entry in enumerate(entries):
            try:
                images.append(schema.IMAGE.decode(entry))
            except ValueError as error:
                id_ = id_key(as_dict(entry).get("id", f"none (entry {number})"))
                images.append(schema.Image(id_))
                causes[number] = f"its entry in `images` is unreadable: {error}."
        if any(isinstance(image.id, str) for image in images):
            self.table.quoted_ids.add("images")
        names = [image.name for image in images]
        search = ImageSearch(self.request, self.file, names, maps_in)
        for number, (image, name) in enumerate(zip(images, names, strict=True)):
            id_ = id_key(image.id)
            lists = image.neg_category_ids or (), image.not_exhaustive_category_ids or ()
            record = self.table.add_image(
                str(id_),
                search.path(name),
                f"{self.file}, image id {id_}",
                (_side(image.height), _side(image.width)),
                *([self.labels[k] for k in map(id_key, ids) if k in self.labels] for ids in lists),
            )
            if texts:
                self.table.image_texts.put(record, texts(entries[number]))
            if not name:
                self.table.add_error(record, causes.get(number, "it has no file_name."))
            search.refuse_if_ambiguous(name, self.table, record)
            if self.records.setdefault(id_, record) != record:
                for each in (record, self.records[id_]):
                    self.table.add_error(each, "several images have this id. Give each its own.")

    def add_objects(self, entries: Sequence[msgspec.Raw], second: Sequence[msgspec.Raw]) -> None:
        """Adds the objects, each with the keypoints of the entry in `second` that has its id."""
        table, first = self.table, len(self.table.classes)
        joined = {
            (r, id_key(found.id)): found.keypoints for r, _, found, _ in self._objects(second)
        }
        texts = schema.text_reader(entries, strings_in)
        for record, label, found, entry in self._objects(entries):
            points = joined.pop((record, id_key(found.id)), b"") if joined else b""
            try:
                box, format, corners = self._box(record, found)
            except DataError as error:
                self._add_bad(found.image_id, found.id, f"has no usable box: {error}")
                continue
            table.add_object(
                record,
                label,
                box,
                format,
                CROWD if found.iscrowd else 0,
                math.nan if found.area is None else found.area,
                _unless_empty(found.segmentation),
                _unless_empty(points or found.keypoints),
                corners,
                texts(entry) if texts else None,
            )
        if self.request.box_format is None:
            check_box_format(table, first, "xywh", self.file)
        if self.derived["none"] == len(table.classes) - first > 0:
            raise DataError(f"{self.file}: no annotation has a bbox or a segmentation.")
        for kind, decision in _DERIVED.items():
            if count := self.derived[kind]:
                self.request.decide(f"{self.file}: {count:,} {decision}.")
        self._note_orphans()
        if joined:
            table.faults.append(
                f"{self.file}: {len(joined)} annotations of the keypoints file are left out, "
                f"because this file lacks their id: {listing((id_ for _, id_ in joined), 20)}."
            )

    def _note_orphans(self) -> None:
        if self.orphans:
            ids = listing(map(repr, dict.fromkeys(self.orphans)), 20)
            self.table.faults.append(
                f"{self.file}: {len(self.orphans)} annotations are left out, because `images` "
                f"lacks their image_id: {ids}."
            )

    def _box(
        self, record: int, found: Any
    ) -> tuple[Sequence[float], BoxFormat | None, list[float]]:
        """Returns a box, its format unless it had to be worked out, and any rotated corners."""
        format = self.request.box_format or ("xyxy" if found.bbox_mode == 0 else "xywh")
        if not found.bbox:
            box = mask_box(bytes(found.segmentation), self.table.declared_size(record))
            self.derived["shape" if box else "none"] += 1
            return box or NO_BOX, None, []
        if len(found.bbox) != 4:
            hint = " A fifth may be an angle, which is not read." if len(found.bbox) == 5 else ""
            raise DataError(f"its bbox must be four numbers, but is {found.bbox!r:.80}.{hint}")
        box = NO_BOX if None in found.bbox else to_corners(found.bbox, format)
        if not (degrees := found.degrees):
            return box, format, []
        if _unless_empty(found.segmentation):
            self.derived["outlined"] += 1
            return box, format, four_corners(bytes(found.segmentation))
        self.derived["turned"] += 1
        size = self.table.declared_size(record) or (0, 0)
        radians = math.radians(degrees)
        return turned(box, radians, size), None, turned_corners(box, radians)

    def _objects(
        self, entries: Sequence[msgspec.Raw]
    ) -> Iterator[tuple[int, int, Any, msgspec.Raw]]:
        """Yields the record, the label, the content and the text of each usable annotation."""
        for entry in entries:
            try:
                found = schema.OBJECT.decode(entry)
            except ValueError as error:
                fields = as_dict(entry)
                cause = f"is unreadable: {error}. Its bbox is {fields.get('bbox')!r:.80}."
                self._add_bad(fields.get("image_id"), fields.get("id"), cause)
                continue
            record = self.records.get(id_key(found.image_id))
            label = self.labels.get(id_key(found.category_id))
            if record is None or label is None:
                cause = f"has the category_id {found.category_id!r}, which `categories` lacks."
                self._add_bad(found.image_id, found.id, cause, id_key(found.category_id))
            else:
                yield record, label, found, entry

    def _add_bad(
        self, image_id: Any, id_: Any, cause: str, class_id: ClassId | None = None
    ) -> None:
        if (record := self.records.get(id_key(image_id))) is None:
            self.orphans.append(id_key(image_id))
        else:
            name = "an annotation" if id_ is None else f"annotation {id_!r}"
            self.table.add_bad_object(record, f"{name} {cause}", class_id)


def _side(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return 0


def _unless_empty(text: Any) -> bytes:
    return b"" if len(text) < 5 and bytes(text) in (b"[]", b"[[]]", b"null", b'""') else text
