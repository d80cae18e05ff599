"""Checks the form of a saved state."""

import numbers
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from jaxdet_input._src.core.arguments import to_python
from jaxdet_input._src.core.errors import StateError


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """Returns a number of a state, or raises a `StateError` that names it."""
    value = to_python(value)
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_integer or not least <= value <= sys.maxsize:
        raise StateError(f"The state's {name} must be an integer from {least}, not {value!r}.")
    return int(value)


def check_format(state: Any, version: int, keys: Iterable[str], oldest: int = 0) -> None:
    """Raises a `StateError` unless a state has these keys, and a version that can be read."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise StateError(f"Expected the dict that get_state() returns, but got {state!r:.200}.")
    if state["version"] not in range(oldest or version, version + 1):
        raise StateError(
            f"The state has format version {state['version']!r}, but this release reads "
            f"{'up to ' * bool(oldest)}version {version}. Upgrade jaxdet_input if a later "
            "release wrote it."
        )
    if missing := [key for key in keys if key not in state]:
        raise StateError(f"The state lacks {', '.join(missing)}: {state!r:.200}.")
