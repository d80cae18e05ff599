"""Reads TFOD's label map files."""

import os
from typing import Annotated, Any

from jaxdet_input._src.core.arguments import Rule
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.io.files import File, as_file
from jaxdet_input._src.io.textproto import Node, read_textproto

_Id = Annotated[int, Rule("from 0 to 10,000,000", lambda value: 0 <= value <= 10_000_000)]
_ITEM_FIELDS = (
    *("id", "name", "display_name", "keypoints"),
    *("ancestor_ids", "descendant_ids", "frequency", "instance_count"),
)


def as_label_map(value: Any) -> LabelMap:
    """Converts a path or a list of class names to a `LabelMap`, or passes one through."""
    if isinstance(value, LabelMap):
        return value
    if isinstance(value, str | os.PathLike):
        return read_label_map(as_file(value))
    is_list = isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)
    if not is_list or not value or len(set(value)) < len(value):
        raise ConfigError(
            f"label_map must be a path or a list of distinct names, but is {value!r:.200}."
        )
    return LabelMap(tuple(value))


def read_label_map(path: File) -> LabelMap:
    """Reads a `.pbtxt` file. A class is known by its `name` and by its `display_name`."""
    root = read_textproto(path)
    root.check_names(["item"])
    items: dict[int, Node] = {}
    names: dict[int, str] = {}
    aliases: dict[str, int] = {}
    zero_names: tuple[str, ...] = ()
    for item in root.all("item"):
        id_, name, display_name = _read_item(item)
        if id_ in items:
            raise item.error(f"the id {id_} is already used at {items[id_].where}.")
        items[id_] = item
        if id_ == 0:
            if "background" not in f"{name} {display_name}".lower():
                zero_names = tuple(filter(None, (name, display_name)))
            continue
        names[id_] = display_name or name or str(id_)
        for text in filter(None, (name, display_name)):
            # Open Images uses some display names twice. TFOD then takes the highest id.
            aliases[text] = max(aliases.get(text, 0), id_ - 1)
    if zero_names and not names:
        raise items[0].error(
            f"the id 0 is kept for the background, but is given to {zero_names[-1]!r}. Number the "
            "classes from 1."
        )
    if not names:
        raise ConfigError(f"{path} has no classes. Expected: item {{ id: 1 name: 'cat' }}")
    return LabelMap(
        _by_id(names, first=1),
        aliases,
        _keypoint_names(root),
        _relatives(items, "ancestor_ids"),
        _relatives(items, "descendant_ids"),
        _zero_names=zero_names,
    )


def _by_id(names: dict[int, str], first: int) -> tuple[str, ...]:
    return tuple(names.get(id_, "") for id_ in range(first, max(names, default=-1) + 1))


def _keypoint_names(root: Node) -> tuple[str, ...]:
    """Returns the names by id, or `()` if classes give one keypoint id several names."""
    points = [point for item in root.all("item") for point in item.all("keypoints")]
    named = {(point.get("id", _Id, 0), point.get("label", str, "")) for point in points}
    return _by_id(dict(named), first=0) if len(dict(named)) == len(named) else ()


def _relatives(items: dict[int, Node], name: str) -> dict[int, tuple[int, ...]]:
    found = {id_: item.repeated(name, _Id) for id_, item in items.items()}
    return {id_ - 1: tuple(other - 1 for other in ids) for id_, ids in found.items() if ids}


def _read_item(item: Node) -> tuple[int, str, str]:
    item.check_names(_ITEM_FIELDS)
    if len(ids := item.all("id")) > 1:
        raise ids[1].error("this item holds several ids. Give each class an item of its own.")
    if not ids:
        raise item.error("this item has no id.")
    return item.get("id", _Id), item.get("name", str, ""), item.get("display_name", str, "")
