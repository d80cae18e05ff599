"""Parses one Pascal VOC file, and the objects in it."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.numbers import parse_coordinate, parse_degrees
from jaxdet_input._src.sources.box_formats import BoxFormat, hull, to_corners, turned
from jaxdet_input._src.sources.table import DIFFICULT
from jaxdet_input._src.sources.unread_formats import CVAT

Element = Any


class Object(NamedTuple):
    """An object's class, box and flags. `format` is None if the box had to be worked out."""

    name: str
    box: Sequence[float]
    format: BoxFormat | None
    flags: int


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

    def numbers(parent: Element, *tags: str) -> list[float]:
        found = _children(parent)
        return [parse_coordinate(f"<{t}> of object {number}", _text(found.get(t))) for t in tags]

    if not (name := _text(fields.get("name"))):
        raise DataError(f"object {number} has no <name>.")
    flags = DIFFICULT if _text(fields.get("difficult")).lower() in ("1", "1.0", "true") else 0
    shape = fields.get("robndbox", fields.get("polygon"))
    if "bndbox" in fields or shape is None:
        box = to_corners(numbers(fields.get("bndbox", ()), "xmin", "ymin", "xmax", "ymax"), format)
        if degrees := _rotation(fields):
            return Object(name, turned(box, math.radians(degrees), size), None, flags)
        return Object(name, box, format, flags)
    if shape.find("cx") is not None:
        *values, radians = numbers(shape, "cx", "cy", "w", "h", "angle")
        return Object(name, turned(to_corners(values, "cxcywh"), radians, size), None, flags)
    xs, ys = (
        [parse_coordinate(f"<{e.tag}> of object {number}", e.text) for e in _points(shape, axis)]
        for axis in "xy"
    )
    if not xs or len(xs) != len(ys):
        raise DataError(f"object {number} has no <bndbox>, and its <{shape.tag}> has no points.")
    return Object(name, hull(xs, ys), None, flags)


def _children(element: Element) -> dict[str, Element]:
    return {child.tag: child for child in reversed(element)}


def _text(element: Element) -> str:
    return "" if element is None else (element.text or "").strip()


def _points(shape: Element, axis: str) -> list[Element]:
    """Finds the coordinates on one axis, which tools call `x`, `x1` or `x_left_top`."""
    return [each for each in shape.iter() if re.fullmatch(rf"{axis}(\d*|_.*)", each.tag)]


def _rotation(fields: dict[str, Element]) -> float:
    """Returns the degrees that CVAT writes among an object's attributes."""
    for attribute in fields.get("attributes", ()):
        if _text(attribute.find("name")) == "rotation":
            return parse_degrees(_text(attribute.find("value")))
    found = fields["rotation"] if "rotation" in fields else fields["bndbox"].find("rotation")
    return 0.0 if found is None else parse_degrees(_text(found))
