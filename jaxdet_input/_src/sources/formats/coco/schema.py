"""The structure of a COCO JSON file."""

import collections
import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import msgspec

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.label_map import ClassId, LabelMap, numbered
from jaxdet_input._src.io.numbers import parse_degrees
from jaxdet_input._src.io.text import CURLY_CAUSE, CURLY_QUOTE
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.folders import read_all
from jaxdet_input._src.sources.texts import Texts
from jaxdet_input._src.sources.unread_formats import refuse_unread_format

_Id = int | float | str
_NOTHING = msgspec.Raw(b"")
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(?:\.0)?")


class Category(msgspec.Struct):
    """An entry of `categories`."""

    id: _Id
    name: str | int | None = None
    keypoints: list[str | int] | None = None
    supercategory: Any = None
    isthing: Any = 1  # In panoptic data, whether its segments are objects.


class Image(msgspec.Struct, gc=False):
    """An entry of `images`."""

    id: _Id
    file_name: str | None = None
    coco_url: str | None = None
    height: Any = None
    width: Any = None
    neg_category_ids: list[_Id] | None = None
    not_exhaustive_category_ids: list[_Id] | None = None

    @property
    def name(self) -> str:
        """Returns the file name. LVIS gives only a URL, which ends in the folder and the file."""
        return self.file_name or "/".join((self.coco_url or "").split("/")[-2:])


class Object(msgspec.Struct, gc=False):
    """An entry of `annotations`."""

    image_id: _Id
    category_id: _Id
    bbox: list[float | None] | None = None
    id: Any = None
    iscrowd: bool | int | None = None
    area: float | None = None
    segmentation: msgspec.Raw = _NOTHING
    keypoints: msgspec.Raw = _NOTHING
    attributes: Any = None
    rotation: Any = None
    bbox_mode: Any = None  # Detectron2's: 0 is corners.

    @property
    def degrees(self) -> float:
        """Returns the box's rotation about its centre, which CVAT writes among the attributes."""
        attributes = self.attributes if isinstance(self.attributes, dict) else {}
        return parse_degrees(attributes.get("rotation", self.rotation))


class Document(msgspec.Struct):
    """A whole file. Entries stay unparsed, so that a bad one spoils only its own record."""

    images: list[msgspec.Raw]
    categories: list[Category] = []
    annotations: list[msgspec.Raw] = []


_USUAL_KEYS = {*Image.__struct_fields__, *Object.__struct_fields__}
_USUAL_KEYS |= {"license", "flickr_url", "date_captured"}
_TEXT_SAMPLE = 1024
# Not strict, so that numbers may be in quotes.
_DOCUMENT = msgspec.json.Decoder(Document, strict=False)
IMAGE = msgspec.json.Decoder(Image, strict=False)
OBJECT = msgspec.json.Decoder(Object, strict=False)


def as_dict(entry: msgspec.Raw) -> dict[str, Any]:
    """Parses an entry without a schema. One that is no JSON object gives no fields."""
    try:
        return msgspec.json.decode(entry, type=dict)
    except ValueError:
        return {}


def has_shapes(document: Document) -> bool:
    """Tells a file of objects from one of images alone, or of their captions or tags."""
    fields = map(as_dict, document.annotations)
    return is_panoptic(document) or any(e.get("bbox") or e.get("segmentation") for e in fields)


def is_panoptic(document: Document) -> bool:
    """Tells whether each annotation is an image's map with its segments, and not one object."""
    return bool(document.annotations) and "segments_info" in as_dict(document.annotations[0])


def text_reader(
    entries: Sequence[msgspec.Raw], texts_in: Callable[[Any, Container[str]], Texts]
) -> Callable[[msgspec.Raw], Texts] | None:
    """Returns what reads an entry's own text, or None if a sample of the entries has none.

    Most files have none, and so do not have each entry parsed twice.
    """

    def read(entry: msgspec.Raw) -> Texts:
        fields = as_dict(entry)
        return texts_in(fields, _USUAL_KEYS) | texts_in(fields.get("attributes"), ("rotation",))

    return read if any(read(entries[i]) for i in spread(len(entries), _TEXT_SAMPLE)) else None


def load(file: str) -> Document:
    """Reads a file, or raises an error that says what it is."""
    (data,) = read_all([file])
    try:
        try:
            return _DOCUMENT.decode(data)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            # Python's own parser takes the NaN that Python writes, and names the line of a fault.
            return _DOCUMENT.decode(msgspec.json.encode(json.loads(data)))
    except msgspec.ValidationError as error:
        refuse_unread_format(file)
        raise DataError(
            f"{file} is not COCO JSON, with images, annotations and categories: {error}."
        ) from None
    except json.JSONDecodeError as error:
        refuse_unread_format(file)
        cause = f"this is not valid JSON, or it is cut short: {error.msg}"
        if CURLY_QUOTE.match(error.doc, error.pos):
            cause = CURLY_CAUSE
        raise DataError(f"{file}, line {error.lineno}, column {error.colno}: {cause}.") from None
    except UnicodeError:
        raise DataError(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
    except (RecursionError, ValueError) as error:
        raise DataError(f"{file} is not valid JSON: {error}") from None


def id_key(id_: Any) -> ClassId:
    """Normalizes an id, since exporters mix 7, 7.0 and "7"."""
    if isinstance(id_, int) and abs(id_) < 10**18:
        return id_
    whole = _WHOLE.fullmatch(str(id_))
    return int(whole[1]) if whole else str(id_)


def classes_of(documents: Sequence[tuple[str, Document]]) -> tuple[LabelMap, dict[int, list[int]]]:
    """Returns the label map, and each class's keypoint columns.

    Only `categories` decides, so a class that a split never uses shifts nothing.
    """
    names: dict[ClassId, str] = {}
    points: dict[ClassId, list[str]] = {}
    for file, document in documents:
        if document.annotations and not document.categories:
            raise DataError(f"{file} has annotations but no categories, which name the classes.")
        for category in document.categories:
            id_ = id_key(category.id)
            name = str(id_ if category.name in (None, "") else category.name)
            if names.setdefault(id_, name) != name:
                raise DataError(
                    f"{file}: the category id {id_!r} stands for {name!r}, but also for "
                    f"{names[id_]!r}. Give each class its own id."
                )
            if category.keypoints:
                points[id_] = [*map(str, category.keypoints)]
    label_map = numbered(names)
    ids = label_map.to_ids(range(label_map.num_classes)).tolist()
    # A name that a class uses twice gets two columns.
    columns: dict[tuple[str, int], int] = {}
    by_label = {}
    for label, id_ in enumerate(ids):
        if id_ in points:
            uses = collections.defaultdict[str, Iterator[int]](itertools.count)
            keys = ((name, next(uses[name])) for name in points[id_])
            by_label[label] = [columns.setdefault(key, len(columns)) for key in keys]
    keypoint_names = tuple(name for name, _ in columns)
    return dataclasses.replace(label_map, keypoint_names=keypoint_names), by_label
