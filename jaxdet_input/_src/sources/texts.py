"""Keeps the text that annotations have beside their boxes, as extras."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

Texts = dict[str, Any]  # By name, a string or a list of strings.


def texts_in(fields: Any, known: Container[str] = ()) -> Texts:
    """Returns the text in a mapping, except under the keys that a reader knows.

    >>> texts_in({"id": "a", "caption": "A dog", "tags": ["pet"], "area": 3}, known={"id"})
    {'caption': 'A dog', 'tags': ['pet']}
    """
    if not isinstance(fields, Mapping):
        return {}
    return {name: value for name, value in fields.items() if name not in known and _is_text(value)}


def strings_in(fields: Any, known: Container[str] = ()) -> Texts:
    """Returns those of `texts_in` that are no lists. An object has one string under each name."""
    return {name: text for name, text in texts_in(fields, known).items() if isinstance(text, str)}


def as_columns(objects: Sequence[Texts], names: Sequence[str]) -> dict[str, np.ndarray]:
    """Returns an array of strings for each name, with `""` for an object that lacks it."""
    return {name: np.array([each.get(name, "") for each in objects], object) for name in names}


def as_extra(texts: list[str], *, per_object: bool, is_list: bool = False) -> Any:
    """Returns a record's strings as an extra: an array for objects, or a string or a list."""
    if per_object:
        return np.array(texts, object)
    return texts if is_list or len(texts) != 1 else texts[0]


def _is_text(value: Any) -> bool:
    each = value if isinstance(value, list) and value else [value]
    return all(isinstance(item, str) for item in each)
