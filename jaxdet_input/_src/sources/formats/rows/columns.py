"""Finds the image, the id and the objects in a row, by the usual names of their columns."""

import contextlib
import functools
import json
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.limits import check_num_objects
from jaxdet_input._src.io.text import CURLY_CAUSE, CURLY_QUOTE
from jaxdet_input._src.sources.folders import is_image, join
from jaxdet_input._src.sources.texts import Texts, texts_in

Row = dict[str, Any]

CORNERS = ("xmin", "ymin", "xmax", "ymax")
ADVICE = "For another layout, pass parse=, a function from a row to an Example."
# What an object may have, with the names of its column. Earlier ones win.
ROLES = {
    role: tuple(names.split())
    for role, names in {
        "box": "bbox bboxes boxes box",
        "class": "category categories category_id category_ids label labels class classes "
        "class_id class_ids class_label class_labels label_id label_ids",
        "name": "category_name category_names class_name class_names label_name name names",
        "area": "area areas",
        "is_crowd": "iscrowd is_crowd",
        "difficult": "difficult is_difficult",
        "group_of": "group_of is_group_of",
        "mask": "segmentation segmentations",
        "keypoints": "keypoints",
    }.items()
}
_GROUPS = ("objects", "annotations")
_IDS = ("image_id", "__key__", "file_name", "id")
_NOT_TEXTS = (*_IDS, "image", "image_file_name")
_IMAGES = ("image", "jpg", "jpeg", "webp", "png", "img")  # Beside a JPEG, a PNG is often a mask.


class Layout(NamedTuple):
    """Where a row has its objects.

    Attributes:
        group: The column that holds them, or `""` if the row's own columns do.
        keys: The name of the column of each of `ROLES` and `CORNERS` that they have.
        others: The names of their other columns.
    """

    group: str
    keys: dict[str, str]
    others: list[str]


def with_json(row: Row) -> Row:
    """Returns the row with the fields of its `.json` members as columns, and objects parsed."""
    for key in sorted((key for key in row if key.endswith("json")), key=len):
        if holds_json(key, row[key]):
            content = parse_json(row[key]) if isinstance(row[key], bytes | str) else row[key]
            row = (content if isinstance(content, dict) else {"objects": content}) | row
    for key in _GROUPS:
        if holds_json(key, row.get(key)):
            row = row | {key: parse_json(row[key])}
    return row


def holds_json(key: str, value: Any) -> bool:
    """Tells whether a column is a sample's `.json` member, or has the objects as text."""
    if key in _GROUPS:
        return isinstance(value, str) and bool(value)
    return (key == "json" or key.endswith(".json")) and value is not None


def parse_json(text: bytes | str) -> Any:
    """Parses JSON. Python's own parser is slower, but takes NaN, and says where a fault is."""
    with contextlib.suppress(RecursionError, ValueError):
        return msgspec.json.decode(text)
    try:
        content = json.loads(text)
        json.dumps(content, ensure_ascii=False).encode()  # Refuses half a surrogate pair.
        return content
    except json.JSONDecodeError as error:
        cause = f"{error.msg}, at character {error.pos + 1}"
        cause = CURLY_CAUSE if CURLY_QUOTE.match(error.doc, error.pos) else cause
    except (RecursionError, ValueError) as error:
        cause = str(error)
    raise DataError(f"this is not valid JSON, or it is cut short: {cause}.")


def member(row: Row, extension: str) -> str | None:
    """Returns the key of a sample's member that has this extension, such as `boxes.json`."""
    if extension in row:
        return extension
    found = [key for key in row if key.endswith(f".{extension}")]
    return _only(found, f".{extension} members")


def image_key(row: Row) -> str | None:
    """Returns the name of the column that holds the image, or refers to its file."""
    for key in _IMAGES:
        if isinstance(row.get(key), bytes) or _is_image_struct(row.get(key)):
            return key
    found = [
        key
        for key, value in row.items()
        if _is_image_struct(value) or (isinstance(value, bytes) and is_image(f".{key}"))
    ]
    return _only(found, "images")


def with_image_path(row: Row, folder: str) -> Row:
    """Gives a row that only names its image a struct as `datasets` has it, with the whole path."""
    try:
        key = image_key(row)
    except DataError:
        return row  # A `parse` may know which to take.
    if key is None:
        key, names = "image", (row.get(name) for name in ("file_name", "image_file_name", "image"))
        name = next((name for name in names if isinstance(name, str)), None)
    else:
        name = row[key]["path"] if is_unread(row[key]) else None
    if not name:
        return row
    return row | {key: {"bytes": None, "path": name if "://" in name else join(folder, name)}}


def is_unread(image: Any) -> bool:
    """Tells whether a column's value is an image struct that has a path and no bytes."""
    return _is_image_struct(image) and not image["bytes"] and isinstance(image["path"], str)


def image_of(row: Row) -> tuple[bytes | None, str]:
    """Returns a row's encoded image, if it has been read, and the name of its file, if known."""
    if (key := image_key(row)) is None:
        raise DataError(f"it has no image. It has: {columns_text(row)}. {ADVICE}")
    if isinstance(image := row[key], bytes):
        return image, f"{row['__key__']}.{key}" if "__key__" in row else ""
    return image["bytes"], str(image["path"] or "")


def id_of(fields: Row) -> str:
    """Returns the image's id, or else the name of its file, or else nothing."""
    for key in _IDS:
        if isinstance(value := fields.get(key), int | str) and value != "":
            return str(value)
    return posixpath.basename(image_of(fields)[1]) if image_key(fields) else ""


def declared_size(fields: Row) -> tuple[float, float]:
    """Returns the height and the width that a row states, with 0 for one that it does not."""

    def side(name: str) -> float:
        value = fields.get(f"image_{name}", fields.get(name))
        return value if isinstance(value, int | float) else 0

    return side("height"), side("width")


def layout_of(fields: Row) -> Layout | None:
    """Returns None if a row does not show where boxes would be, as when its list is empty."""
    for group in _GROUPS:
        if layout := _layout(group, _keys_in(fields.get(group))):
            return layout
    if layout := _layout("", tuple(fields)):
        return layout
    if any(group in fields for group in _GROUPS):
        for group in filter(lambda group: _keys_in(fields.get(group)), _GROUPS):
            found = listing(_keys_in(fields[group]))
            raise DataError(f"{group} has no column called bbox. It has: {found}. {ADVICE}")
        for group in filter(fields.get, _GROUPS):
            raise DataError(f"{group} is no struct, but {fields[group]!r:.80}. {ADVICE}")
        return None
    layouts = {key: _layout(key, _keys_in(value)) for key, value in fields.items()}
    key = _only([key for key in layouts if layouts[key]], "columns with boxes")
    return None if key is None else layouts[key]


def objects_of(fields: Row, layout: Layout) -> dict[str, list[Any]]:
    """Returns a list for each of the layout's roles, with a value for each object."""
    held, keys = fields[layout.group] if layout.group else fields, layout.keys
    if isinstance(held, list):
        entries = [each if isinstance(each, dict) else {} for each in held]
        columns = {role: [each.get(key) for each in entries] for role, key in keys.items()}
    else:
        columns = _from_struct(held, keys)
    if "box" not in columns:
        columns["box"] = [*map(list, zip(*map(columns.pop, CORNERS), strict=True))]
    check_num_objects(len(columns["box"]))
    return columns


def image_texts(fields: Row, layout: Layout | None, of_objects: Iterable[str]) -> Texts:
    """Returns the text of a row's other columns. Beside a `.json`, a `.txt` member is a caption."""
    known = {*_NOT_TEXTS, *_GROUPS, *(key for key in fields if key.startswith("__"))}
    known |= {key for key in fields if holds_json(key, fields[key])}
    if layout and not layout.group:
        known |= {*layout.keys.values(), *of_objects}
    texts = texts_in(fields, known)
    if "json" in fields and isinstance(caption := fields.get("txt"), bytes):
        texts["txt"] = caption.decode("utf-8-sig", "replace")
    return texts


def object_texts(fields: Row, layout: Layout, count: int) -> dict[str, list[Any]]:
    """Returns those of the objects' other columns that hold text, with `""` for a null."""
    held = fields[layout.group] if layout.group else fields
    if isinstance(held, list):
        entries = [each if isinstance(each, dict) else {} for each in held]
        held = {key: [each.get(key) for each in entries] for key in layout.others}
    columns = {key: held[key] for key in layout.others if isinstance(held.get(key), list)}
    return {
        key: [value or "" for value in values]
        for key, values in columns.items()
        if len(values) == count and {*map(type, values)} <= {str, type(None)}
    }


def columns_text(fields: Row) -> str:
    """Lists a row's columns for a message, with those of its structs.

    >>> columns_text({"__key__": "a", "label": 3, "things": [{"x": 1, "y": 2}]})
    'label, things (x, y)'
    """
    inner = {key: listing(_keys_in(fields[key])) for key in fields if not key.startswith("__")}
    return listing((f"{k} ({keys})" if keys else k for k, keys in inner.items()), 20) or "nothing"


def _from_struct(held: Row, keys: Mapping[str, str]) -> dict[str, list[Any]]:
    first = keys.get("box") or keys[CORNERS[0]]
    boxes = [] if held[first] is None else held[first]
    is_flat = "box" in keys and isinstance(boxes, list) and bool(boxes)
    if not isinstance(boxes, list) or (is_flat and isinstance(boxes[0], int | float)):
        return {role: [held[key]] for role, key in keys.items()}  # The row has one object.
    columns = {}
    for role, key in keys.items():
        if isinstance(values := held[key], list) and len(values) == len(boxes):
            columns[role] = values
        elif role in ("box", "class", *CORNERS) and not boxes and not values:
            columns[role] = []
        elif role in ("class", *CORNERS) or (values and isinstance(values, list)):
            found = f"has {len(values)}" if isinstance(values, list) else f"is {values!r:.40}"
            raise DataError(
                f"{first} has {len(boxes)} values, but {key} {found}. Give each object one of both."
            )
    return columns


@functools.lru_cache(64)  # It is asked for every row.
def _layout(group: str, names: tuple[str, ...]) -> Layout | None:
    found = {role: next((k for k in keys if k in names), "") for role, keys in ROLES.items()}
    keys = {role: key for role, key in found.items() if key}
    if "box" not in keys:
        if not all(corner in names for corner in CORNERS):
            return None
        keys |= {corner: corner for corner in CORNERS}
    if not group and keys.get("name") == "name":  # It is the image's.
        del keys["name"]
    if "class" not in keys and "name" in keys:
        keys["class"] = keys.pop("name")
    return Layout(group, keys, [name for name in names if name not in keys.values()])


def _keys_in(value: Any) -> tuple[str, ...]:
    """Lists the keys of a struct, or of a list of structs."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return tuple({key: None for each in value if isinstance(each, dict) for key in each})
    return tuple(value) if isinstance(value, dict) else ()


def _is_image_struct(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"bytes", "path"}


def _only(keys: list[str], what: str) -> str | None:
    if len(keys) > 1:
        raise DataError(f"it has several {what}: {listing(keys)}. {ADVICE}")
    return keys[0] if keys else None
