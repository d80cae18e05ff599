"""Finds the layout and the classes of Arrow tables, from their schema and whole columns."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.arrow import pyarrow
from jaxdet_input._src.sources.formats.rows import columns
from jaxdet_input._src.sources.formats.rows.columns import Layout, Row
from jaxdet_input._src.sources.formats.rows.usage import Usage, lack_of_boxes

# Yields record batches that have at least the columns with these names.
Batches = Callable[[list[str]], Iterable[Any]]


def usage_of(schema: Any, features: Any, batches: Batches, where: str) -> Usage:
    """Returns a table's usage. Its columns are read only if the features name no classes.

    Args:
        features: What `datasets` says of the columns, as in its JSON.
    """
    row, usage = blank_row(schema), Usage()
    members = [k for k in row if columns.holds_json(k, row[k]) or k.rpartition(".")[2] == "txt"]
    if members:  # It was made of tar shards, or has its objects as text.
        for batch in batches(members):
            for sample in batch.select(members).to_pylist():
                usage.add(sample.copy, where)
        if usage.layout or usage.numbers or any(row[k] == "?" for k in members if k != "txt"):
            return usage
    try:
        if not (layout := columns.layout_of(row)):
            raise DataError(lack_of_boxes(row))
        columns.image_of(columns.with_image_path(row, "/"))
    except DataError as error:
        raise DataError(f"{where}, every row: {error}") from None
    if "class" not in layout.keys:
        return Usage(layout)
    if declared := _declared(features, layout):
        return Usage(layout, declared=declared)
    usage = Usage(layout)
    keys = [layout.keys[role] for role in ("class", "name") if role in layout.keys]
    for batch in batches([layout.group] if layout.group else keys):
        values = [_flat(batch, layout.group, key) for key in keys]
        values = values if len(values[0]) == len(values[-1]) else values[:1]
        table = pyarrow().table(values, names=["class", "name"][: len(values)])
        distinct = table.group_by(table.column_names, use_threads=False).aggregate([]).to_pydict()
        usage.add_values(distinct["class"], distinct.get("name"))
    return usage


def features_in(schema: Any) -> Any:
    """Returns the features that `datasets` keeps in a schema, or nothing."""
    try:
        return json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError):
        return {}


def blank_row(fields: Iterable[Any]) -> Row:
    """Returns a row that has every column of a schema, and one value in each list."""
    types = pyarrow().types

    def blank(type_: Any) -> Any:
        if types.is_struct(type_):
            return blank_row(type_)
        if _is_list(type_):
            return [blank(type_.value_type)]
        return {"binary": b"?", "string": "?"}.get(str(type_).removeprefix("large_"), 0)

    return {field.name: blank(field.type) for field in fields}


def _is_list(type_: Any) -> bool:
    return "list" in str(type_).partition("<")[0]


def _flat(batch: Any, group: str, key: str) -> Any:
    """Returns the values of a column of objects, of all rows one after the other."""
    arrow = pyarrow("compute")

    def without_lists(values: Any) -> Any:
        while _is_list(values.type):
            values = arrow.compute.list_flatten(values)
        return values

    values = without_lists(batch[group or key])
    values = without_lists(arrow.compute.struct_field(values, [key])) if group else values
    return arrow.nulls(len(values)) if arrow.types.is_nested(values.type) else values


def _declared(features: Any, layout: Layout) -> list[str]:
    """Returns the names of the `ClassLabel` in the layout's column of classes, if it is one."""

    def unwrapped(feature: Any) -> dict[str, Any]:
        if isinstance(feature, list) and feature:
            return unwrapped(feature[0])
        if not isinstance(feature, dict):
            return {}
        return unwrapped(feature["feature"]) if {"_type", "feature"} <= {*feature} else feature

    for name in filter(None, (layout.group, layout.keys["class"])):
        features = unwrapped(features).get(name)
    names = unwrapped(features).get("names")
    return [*map(str, names)] if isinstance(names, list) else []
