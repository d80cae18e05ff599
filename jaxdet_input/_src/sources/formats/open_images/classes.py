"""The classes of Open Images: their ids such as `/m/01g317`, their names, and their hierarchy."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.label_map import LabelMap, normalize_name
from jaxdet_input._src.core.limits import MAX_CONFIG_BYTES
from jaxdet_input._src.sources.folders import text_of
from jaxdet_input._src.sources.formats.open_images import files
from jaxdet_input._src.sources.formats.rows.columns import parse_json
from jaxdet_input._src.sources.request import Request

_HEADER = re.compile(r"(?i)label.?name")


def label_map_of(
    request: Request, boxes: str, used: Collection[str], others: Callable[[], Iterable[str]]
) -> tuple[LabelMap, dict[str, int]]:
    """Returns the label map, and the label of each class id that it has.

    Args:
        boxes: A file of boxes, near which the other files lie.
        used: The ids that the split's boxes have.
        others: Returns those of the other splits, for a dataset that does not list its classes.
    """
    file, given = files.class_file(request, boxes), request.label_map
    names = _described(file, used) if file else {id_: id_ for id_ in sorted({*used, *others()})}
    if given is None and (lacking := sorted({*used} - {*names})):
        request.report.warnings.append(
            f"{file} lacks {len(lacking):,} of the boxes' {len(used):,} classes, so those are "
            f"unknown: {listing(lacking, 3)}. Is it the list of this version?"
        )
    if given is None:
        labels = {id_: label for label, id_ in enumerate(names)}
        label_map = LabelMap(tuple(names.values()), labels if file else {})
    else:
        found = {id_: _label(given, id_, name) for id_, name in names.items()}
        labels = dict(given.aliases) | {k: v for k, v in found.items() if v is not None}
        label_map = given
    ids = {label: id_ for id_, label in reversed(labels.items()) if id_ in names}
    in_order = tuple(ids.get(label, -1) for label in range(label_map.num_classes))
    label_map = dataclasses.replace(label_map, ids=in_order)
    if not label_map.ancestors and (tree := files.hierarchy_file(request, boxes)):
        label_map = _with_hierarchy(label_map, labels, tree)
    return label_map, labels


def labels_of(ids: Sequence[str], labels: Mapping[str, int]) -> np.ndarray:
    """Returns the label of each id, or -1."""
    return np.array([labels.get(id_, -1) for id_ in ids], np.int64)


def _label(given: LabelMap, id_: str, name: str) -> int | None:
    """Finds a class by its id, or else by its name."""
    if (label := given.label_of(id_)) is not None:
        return label
    return given.label_of(name)


def _described(file: str, used: Collection[str]) -> dict[str, str]:
    """Reads rows of an id and a name. Newer files have a header. `used` are some of the ids."""
    lines = text_of(file, MAX_CONFIG_BYTES).split("\n")
    delimiter = max(",;\t", key=lambda each: sum(each in line for line in lines))
    try:
        rows = [[*map(normalize_name, row[:2])] for row in csv.reader(lines, delimiter=delimiter)]
    except csv.Error as error:
        raise DataError(f"{file} is not valid CSV: {error}.") from None
    if (rows := [*filter(any, rows)]) and any(rows[-1][1:]):  # Then a row without is a title.
        rows = [*itertools.dropwhile(lambda row: not any(row[1:]) and row[0] not in used, rows)]
    if not any(row[0] in used for row in rows) and any(row[-1] in used for row in rows):
        rows = [row[::-1] for row in rows]
    names = {row[0]: row[-1] or row[0] for row in rows if not _HEADER.fullmatch(row[0])}
    if not names:
        raise DataError(f"{file} lists no classes. It should have rows like /m/01yrx,Cat.")
    return names


def _with_hierarchy(label_map: LabelMap, labels: Mapping[str, int], file: str) -> LabelMap:
    """Adds what is a `Subcategory` of what. A `Part` is no kind, and the root is no class."""
    ancestors: dict[int, set[int]] = {}
    try:
        pending: list[tuple[Any, frozenset[int]]] = [
            (node, frozenset()) for node in parse_json(text_of(file)).get("Subcategory", ())
        ]
        while pending:
            node, above = pending.pop()
            if (label := labels.get(node["LabelName"])) is not None:
                ancestors.setdefault(label, set()).update(above - {label})
                above |= {label}
            pending += [(below, above) for below in node.get("Subcategory", ())]
    except (AttributeError, DataError, KeyError, TypeError) as error:
        cause = error if isinstance(error, DataError) else "a node lacks its LabelName."
        raise DataError(f"{file} is no hierarchy of classes: {cause}") from None
    descendants: dict[int, set[int]] = {}
    for label, own in ancestors.items():
        for ancestor in own:
            descendants.setdefault(ancestor, set()).add(label)
    up, down = (
        {label: tuple(sorted(each[label])) for label in sorted(each) if each[label]}
        for each in (ancestors, descendants)
    )
    return dataclasses.replace(label_map, ancestors=up, descendants=down)
