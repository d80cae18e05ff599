"""Numbers the classes of a container's rows, in the same way for every split."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.label_map import ClassId, LabelMap, Relabeling, numbered
from jaxdet_input._src.sources.formats.rows.columns import ADVICE, Layout
from jaxdet_input._src.sources.formats.rows.usage import Usage
from jaxdet_input._src.sources.formats.yolo.names import MAX_CLASSES
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.table import NamedClasses, Table

_NO_CLASSES = {"id", "ids", "bbox_id", "image_id", "score", "scores", "confidence"}


class Classes(NamedTuple):
    """The dataset's own classes, and how they become labels.

    Attributes:
        places: For each class as a row has it, its place in `own`. None is the one class of
            objects that name none.
        is_gathered: Whether the labels depend on which classes the rows happen to have.
    """

    places: Mapping[ClassId | None, int]
    own: LabelMap
    relabeling: Relabeling
    is_gathered: bool = False


def classes_of(
    usage: Usage, whole: Callable[[], Usage], declared: Sequence[str], request: Request, where: str
) -> Classes:
    """Returns the classes of the files that have this `usage`.

    Args:
        whole: Returns the usage of all splits, which may take a scan of their files.
        declared: The names of the class numbers, from a schema, a card or a list.
    """
    given, layout = request.label_map, usage.layout
    if layout and "class" not in layout.keys:
        return _single(layout, request, where)
    if declared:
        own = LabelMap(tuple(declared), ids=tuple(range(len(declared))))
        named = [(place, name) for place, name in enumerate(declared) if name]
        places: dict[ClassId | None, int] = {key: pair[0] for pair in named for key in pair}
        return Classes(places, own, Relabeling.of(own, given))
    found = _values(usage, layout)
    # With a label map, the other splits matter only to whether the numbers count from 0.
    if given is None or (layout and _are_bare_numbers(found) and 0 not in found):
        found = _values(whole(), layout)
    if len(found) > MAX_CLASSES:
        raise DataError(
            f"{where} has over {MAX_CLASSES:,} classes, such as {listing([*found][:3])}. {ADVICE}"
        )
    if any(isinstance(value, str) for value in found):
        return _named(found, request)
    column = layout.keys["class"] if layout else ""
    are_ids = column.endswith(("_id", "_ids"))
    if given and _are_bare_numbers(found):
        return _in_label_map([*found], given, column, are_ids, request)
    if not are_ids and max(found, default=0) in range(MAX_CLASSES):
        found = dict.fromkeys(range(int(max(found, default=0)) + 1), "") | found
    own = numbered({value: name or str(value) for value, name in found.items()})
    ids = own.to_ids(range(own.num_classes)).tolist()
    places = {id_: place for place, id_ in enumerate(ids) if own.names[place]}
    return Classes(places, own, Relabeling.of(own, given), given is None and 0 not in found)


def _values(usage: Usage, layout: Layout | None) -> dict[ClassId, str]:
    """Returns each class in order, with the name beside it if all have one."""
    found: Mapping[Any, str] = usage.values if layout else dict.fromkeys(usage.numbers, "")
    has_names = all(found.values())
    in_order = sorted(found, key=lambda value: (isinstance(value, str), value))
    return {value: found[value] if has_names else "" for value in in_order}


def _are_bare_numbers(found: Mapping[ClassId, str]) -> bool:
    return not any(name or isinstance(value, str) for value, name in found.items())


def _single(layout: Layout, request: Request, where: str) -> Classes:
    """Returns the one class of objects that have no column of classes, as faces often do."""
    given, others = request.label_map, sorted({*layout.others} - _NO_CLASSES)
    is_sure = given.num_classes == 1 if given else not others
    if not is_sure:
        raise DataError(
            f"{where}: {layout.group or 'the row'} has no column called category or label. Beside "
            f"the boxes it has: {listing(layout.others) or 'nothing'}. If all objects are of one "
            f"class, pass a label map with just that, as in label_map=['face']. {ADVICE}"
        )
    own = given or LabelMap((layout.group.removesuffix("s") or "object",))
    request.decide(f"{where}: the objects have no classes, so all are {own.names[0]!r}.")
    return Classes({None: 0}, own, Relabeling.of(own, None))


def _named(values: Collection[ClassId], request: Request) -> Classes:
    classes, table = NamedClasses(), Table()
    table.classes.extend(classes.number(str(value)) for value in values)
    own = classes.finish(table).label_map
    request.report.warnings += table.faults
    places: dict[ClassId | None, int] = dict(zip(values, table.classes, strict=True))
    relabeling = Relabeling.of(own, request.label_map, has_ids=False)
    return Classes(places, own, relabeling, request.label_map is None)


def _in_label_map(
    numbers: list[ClassId], given: LabelMap, column: str, are_ids: bool, request: Request
) -> Classes:
    """Reads bare numbers as the label map's ids or as its labels, whichever names more of them."""
    labels = [label for label, name in enumerate(given.names) if name]
    by_id = dict(zip(given.to_ids(labels).tolist(), labels, strict=True))
    by_label: dict[ClassId, int] = {label: label for label in labels}
    if not column or 0 in numbers:
        are_ids &= 0 in by_id
    else:
        as_ids, as_labels = (len(each.keys() & numbers) for each in (by_id, by_label))
        are_ids = are_ids if as_ids == as_labels else as_ids > as_labels
        request.decide(
            f"{column} has numbers without names, none of them 0. They are read as the label "
            f"map's {'ids' if are_ids else 'labels, which count from 0'}: of {len(numbers):,}, "
            f"{as_ids:,} are its ids and {as_labels:,} its labels."
        )
    if not are_ids:
        given = dataclasses.replace(given, ids=tuple(range(given.num_classes)))
    table = np.array([(by_id if are_ids else by_label).get(n, -1) for n in numbers], np.int64)
    own = LabelMap(tuple(map(str, numbers)), ids=tuple(numbers))
    places: dict[ClassId | None, int] = {number: place for place, number in enumerate(numbers)}
    return Classes(places, own, Relabeling(own.names, given, table))
