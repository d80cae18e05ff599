"""Tells stray bad objects, which are left out, from a dataset that is being misread."""

import numpy as np

from jaxdet_input._src.core.errors import listing
from jaxdet_input._src.core.limits import FEW_BAD_OBJECTS, FEW_BAD_SHARE
from jaxdet_input._src.core.messages import LOG
from jaxdet_input._src.sources.table import Annotations


def are_few(bad: int, good: int) -> bool:
    """Tells whether so many bad objects are slips, and not a sign of another format or dataset.

    >>> are_few(1, 1), are_few(1, 0), are_few(11, 100), are_few(11, 10_000)
    (True, False, False, True)
    """
    return bad <= min(good, max(FEW_BAD_OBJECTS, FEW_BAD_SHARE * (bad + good)))


def objection(found: Annotations) -> str | None:
    """Returns why the bad objects are errors, as the end of a message, or None if they are few."""
    bad, good = len(found.table.bad_objects), len(found.table.classes)
    if shift := _shift(found):
        return f" {shift}"
    if are_few(bad, good):
        return None
    return f" {bad:,} of {bad + good:,} objects are bad, too many to leave out." if good else ""


def settle_bad_objects(found: Annotations) -> dict[int, tuple[str, ...]]:
    """Returns by record why objects are left out, or else makes their records errors."""
    table, shift, why = found.table, _shift(found), objection(found)
    bad, table.bad_objects, left_out = table.bad_objects, [], dict[int, list[str]]()
    table.faults += [shift] if shift else []
    if why is not None:
        for record, cause, _ in bad:
            table.add_error(record, cause + why)
        return {}
    for record, cause, _ in bad:
        left_out.setdefault(record, []).append(cause)
    if bad:
        first = f"{table.places[bad[0].record]}: {bad[0].cause}"
        LOG.warning("Objects that cannot be read are left out, %d in all: %s", len(bad), first)
    return {record: tuple(causes) for record, causes in left_out.items()}


def _shift(found: Annotations) -> str:
    """Says so if the classes seem to be numbered from one more or one less than they are listed."""
    table, label_map = found.table, found.label_map
    if not (strays := {each.class_id for each in table.bad_objects} - {None}):
        return ""
    labels = [
        label
        for label, name in enumerate(label_map.names)
        if name and name not in found.parents and "background" not in name.lower()
    ]
    ids = label_map.to_ids(labels).tolist()
    if not ids or not all(isinstance(id_, int) for id_ in ids):
        return ""
    used = set(np.asarray(table.classes).tolist())
    for stray, end in ((ids[-1] + 1, 0), (ids[0] - 1, -1)):
        if stray in strays and labels[end] not in used:
            return (
                f"The class numbers may be off by one: objects have {stray}, which is not among "
                f"the classes ({listing(ids, 4)}), and none has {ids[end]}."
            )
    return ""
