"""Parses one Pascal VOC file, and the objects in it."""

import contextlib
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.numbers import parse_coordinate, parse_degrees
from jaxdet_input._src.sources.box_formats import (
    BoxFormat,
    hull,
    to_corners,
    turned,
    turned_corners,
)
from jaxdet_input._src.sources.table import DIFFICULT
from jaxdet_input._src.sources.unread_formats import CVAT

Element = Any
_USUAL = {"name", "pose", "truncated", "occluded", "difficult", "rotation"}


class Object(NamedTuple):
    """An object's class, box and flags. `format` is None if the box had to be worked out."""

    name: str
    box: Sequence[float]
    format: BoxFormat | None
    flags: int
    corners: Sequence[float] = ()  # Of a rotated box: `x, y, x, y, ...`.
    texts: dict[str, str] | None = None


def parse(content: bytes) -> Element:
    """Returns the root, with tags in lower case. The file declares its own encoding."""
    try:
        try:
            root = ElementTree.fromstring(content.lstrip())
        except ValueError:  # Python's parser knows more names of encodings, but no multi-byte one.
            from lxml import etree

            parser = etree.XMLParser(remove_comments=True, remove_pis=True)
            root = etree.fromstring(content.lstrip(), parser)
    except (SyntaxError, LookupError, ValueError) as error:
        raise DataError(
            f"this is not valid XML in UTF-8, or in the encoding that it declares: {error}."
        ) from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag == "annotations":
        raise DataError(f"this is {CVAT}.")
    if root.tag != "annotation":
        raise DataError(f"Pascal VOC begins with <annotation>, but this begins with <{root.tag}>.")
    return root


def elements(root: Element) -> list[Element]:
    """Returns the objects, but not an object's `part`s."""
    return [*root.iterfind("object"), *root.iterfind("objects/object")]


def read_object(
    element: Element, number: int, format: BoxFormat = "xyxy", size: Sequence[float] = (0, 0)
) -> Object:
    """Reads an object. A turned box or a polygon gives the upright box around it."""
    fields = _children(element)
    if not (name := _text(fields.get("name"))):
        raise DataError(f"object {number} has no <name>.")
    flags = DIFFICULT if _text(fields.get("difficult")).lower() in ("1", "1.0", "true") else 0
    attributes = {
        _text(a.find("name")): _text(a.find("value")) for a in fields.get("attributes", ())
    }
    texts = {
        tag: _text(child) for tag, child in fields.items() if tag not in _USUAL and not len(child)
    }
    texts = {key: text for key, text in (texts | attributes).items() if text and key != "rotation"}
    shape = fields.get("robndbox", fields.get("polygon"))
    if "bndbox" not in fields and shape is not None:
        box, corners = _shape(shape, number, size)
        return Object(name, box, None, flags, corners, texts)
    values = _numbers(fields.get("bndbox", ()), number, "xmin", "ymin", "xmax", "ymax")
    box, corners = to_corners(values, format), ()
    rotation = fields["rotation"] if "rotation" in fields else fields["bndbox"].find("rotation")
    if radians := math.radians(parse_degrees(attributes.get("rotation", _text(rotation)))):
        corners = turned_corners(box, radians)
        return Object(name, turned(box, radians, size), None, flags, corners, texts)
    if "robndbox" in fields:
        with contextlib.suppress(DataError):  # The object has its upright box all the same.
            corners = _shape(shape, number, size)[1]
    return Object(name, box, format, flags, corners, texts)


def _shape(
    shape: Element, number: int, size: Sequence[float]
) -> tuple[Sequence[float], Sequence[float]]:
    """Returns the upright box around a `robndbox` or a `polygon`, and any four corners."""
    if shape.find("cx") is not None:
        *values, radians = _numbers(shape, number, "cx", "cy", "w", "h", "angle")
        box = to_corners(values, "cxcywh")
        return turned(box, radians, size), turned_corners(box, radians)
    xs, ys = (
        [parse_coordinate(f"<{e.tag}> of object {number}", e.text) for e in _points(shape, axis)]
        for axis in "xy"
    )
    if not xs or len(xs) != len(ys):
        raise DataError(f"object {number} has no <bndbox>, and its <{shape.tag}> has no points.")
    points = zip(xs, ys, strict=True) if len(xs) == 4 else ()
    return hull(xs, ys), [value for point in points for value in point]


def _numbers(parent: Element, number: int, *tags: str) -> list[float]:
    found = _children(parent)
    return [parse_coordinate(f"<{t}> of object {number}", _text(found.get(t))) for t in tags]


def _children(element: Element) -> dict[str, Element]:
    return {child.tag: child for child in reversed(element)}


def _text(element: Element) -> str:
    return "" if element is None else (element.text or "").strip()


def _points(shape: Element, axis: str) -> list[Element]:
    """Finds the coordinates on one axis, which tools call `x`, `x1` or `x_left_top`."""
    return [each for each in shape.iter() if re.fullmatch(rf"{axis}(\d*|_.*)", each.tag)]
