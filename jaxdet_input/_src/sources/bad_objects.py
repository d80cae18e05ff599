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


def settle_bad_objects(found: Annotations) -> dict[int, tuple[str, ...]]:
    """Returns by record why objects are left out, or else makes their records errors."""
    table, shift = found.table, _shift(found)
    bad, good = table.bad_objects, len(table.classes)
    table.bad_objects, left_out = [], dict[int, list[str]]()
    table.faults += [shift] if shift else []
    if shift or not are_few(len(bad), good):
        many = f"{len(bad):,} of {len(bad) + good:,} objects are bad, too many to leave out."
        for record, cause, _ in bad:
            table.add_error(record, f"{cause} {shift or many}" if shift or good else cause)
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
