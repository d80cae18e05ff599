"""Formats the result of a check for a terminal, and as JSON."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from jaxdet_input._src.tools.check.faults import LEVEL_OF, LEVELS, TITLES, Faults

JSON_VERSION = 1


def facts(figures: dict[str, Any]) -> dict[str, str]:
    """Describes the figures other than the classes in words."""
    kinds = ("objects", "crowds", "masks", "keypoints", "rotated_boxes", "maps")
    parts = [name for name in kinds if figures[name]]
    phrases = {"Found": ", ".join(_counted(figures[name], name) for name in ("records", *parts))}
    if figures["common_sizes"]:
        phrases |= {name.title(): _range(figures[name]) for name in ("widths", "heights")}
        phrases["Common sizes"] = ", ".join(
            "{width} x {height} ({images:,})".format(**size) for size in figures["common_sizes"]
        )
    if objects := figures["objects_per_image"]:
        empty = _counted(figures["records_without_objects"], "images")
        phrases["Objects per image"] = f"{_range(objects)}; {empty} without any"
        phrases["Room"] = f"max_boxes={figures['max_boxes']} fits every record"
        if 0 < objects["p99"] < objects["max"]:
            phrases["Room"] += f", and {objects['p99']} fits 99% of them"
    return phrases


def summary(faults: Faults) -> str:
    """States the number of faults at each level."""
    errors, counted, notes = map(faults.total, LEVELS)
    return f"{_counted(errors, 'errors')}, {counted:,} counted, {_counted(notes, 'notes')}."


def lines(figures: dict[str, Any], faults: Faults, limit: int | None) -> Iterator[str]:
    """Yields the figures, then up to `limit` faults of each kind, the worst last and in view."""
    if figures["records"]:
        yield from (f"{name + ':':19}{text}" for name, text in facts(figures).items())
    if classes := [each for each in figures["classes"] if each["objects"]]:
        yield ""
        yield f"{'label':>7}{'id':>8}{'objects':>11}{'images':>11}  class"
        row = "{label:7}{id!s:>8}{objects:11,}{images:11,}  {name}"
        yield from (row.format(**each).rstrip() for each in classes)
    for level in reversed(LEVELS):
        for kind, count in faults.counts(level).items():
            yield ""
            yield f"{level}: {TITLES[kind]} ({count:,})"
            yield from (f"  {fault}" for fault in itertools.islice(faults.of(kind), limit))
            if limit is not None and count > limit:
                yield f"  and {count - limit:,} more, which --all lists."
    yield ""
    yield summary(faults)


def json_pieces(figures: dict[str, Any], faults: Faults) -> Iterator[str]:
    """Yields one JSON object in pieces, since there may be many faults."""
    totals = {level: faults.total(level) for level in LEVELS}
    head = {"version": JSON_VERSION, "totals": totals, "counts": faults.counts(), **figures}
    yield json.dumps(head).removesuffix("}") + ', "faults": ['
    cases = itertools.chain.from_iterable(map(faults.of, faults.counts()))
    for number, fault in enumerate(cases):
        entry = {"level": LEVEL_OF[fault.kind], **fault._asdict()}
        yield f"{',' * bool(number)}\n{json.dumps(entry)}"
    yield "]}\n"


def _range(spread: dict[str, Any]) -> str:
    if spread["min"] == spread["max"]:
        return f"all {spread['min']:,}"
    return "{min:,} to {max:,}, median {median:,}".format(**spread)


def _counted(count: int, plural: str) -> str:
    plural = plural.replace("_", " ")
    singular = plural.removesuffix("es" if plural.endswith("xes") else "s")
    return f"{count:,} {singular if count == 1 else plural}"
