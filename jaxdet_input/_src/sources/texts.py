"""Keeps the text that annotations have beside their boxes, as extras."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

Texts = dict[str, Any]  # By name, a string or a list of strings.


def texts_in(fields: Any, known: Container[str] = ()) -> Texts:
    """Returns the text in a mapping, except under the keys that a reader knows.

    >>> texts_in({"id": "a", "caption": "A dog", "tags": ["pet"], "area": 3}, known={"id"})
    {'caption': 'A dog', 'tags': ['pet']}
    """
    if not isinstance(fields, Mapping):
        return {}
    return {name: value for name, value in fields.items() if name not in known and _is_text(value)}


def as_columns(objects: Sequence[Texts], names: Sequence[str]) -> dict[str, list[Any]]:
    """Returns a list for each name, with `""` for an object that lacks it."""
    return {name: [each.get(name, "") for each in objects] for name in names}


def _is_text(value: Any) -> bool:
    each = value if isinstance(value, list) and value else [value]
    return all(isinstance(item, str) for item in each)
