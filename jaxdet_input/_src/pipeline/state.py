"""The iterator's saved state: a position, and the identity of the stream that it is in."""

import dataclasses
import functools
import hashlib
import numbers
import sys
import types
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from jaxdet_input._src.core.arguments import to_python
from jaxdet_input._src.core.errors import StateError

VERSION = 1
_NUMBERS = (int, float, tuple)

_MEANINGS = {
    "num_records": "the number of records",
    "data": "the fingerprint of the data",
    "seed": "the seed",
    "order": "the order",
}


@dataclasses.dataclass(frozen=True)
class StreamIdentity:
    """What a state holds besides its version and position. It includes no file path."""

    num_records: int
    data: str
    seed: int
    order: str
    recipe: str

    def state_at(self, position: int) -> dict[str, Any]:
        """Returns the state of an iterator whose next batch starts at `position`."""
        return {"version": VERSION, "position": position, **dataclasses.asdict(self)}

    def position_in(self, state: Mapping[str, Any]) -> int:
        """Returns a state's position, after checking that the state belongs to this stream."""
        check_format(state, VERSION, current := self.state_at(0))
        position = to_python(state["position"])
        is_integer = isinstance(position, numbers.Integral) and not isinstance(position, bool)
        if not is_integer or not 0 <= position <= sys.maxsize:
            raise StateError(f"The state's position must be an integer from 0, not {position!r}.")
        if differences := [
            f"{meaning} was {state[key]!r} and is now {current[key]!r}"
            for key, meaning in _MEANINGS.items()
            if state[key] != current[key]
        ]:
            raise StateError(
                f"The state belongs to another stream: {'; '.join(differences)}. Resume with the "
                "data and settings that it was saved with. To go on from its position in the new "
                "order all the same, restore {**iterator.get_state(), 'position': "
                f"{position}}}."
            )
        if state["recipe"] != self.recipe:
            warnings.warn(
                f"The recipe has changed since the state was saved ({state['recipe']}, now "
                f"{self.recipe}). The same records follow, but the batches will differ.",
                stacklevel=3,
            )
        return int(position)


def check_format(state: Any, version: int, keys: Iterable[str]) -> None:
    """Raises a `StateError` unless a saved state has this version and these keys."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise StateError(f"Expected the dict that get_state() returns, but got {state!r:.200}.")
    if state["version"] != version:
        raise StateError(
            f"The state has format version {state['version']!r}, but this release reads "
            f"version {version}. Upgrade jaxdet_input if a later release wrote it."
        )
    if missing := [key for key in keys if key not in state]:
        raise StateError(f"The state lacks {', '.join(missing)}: {state!r:.200}.")


def recipe_fingerprint(settings: Mapping[str, Any]) -> str:
    """Returns a hash of the settings that is the same in every process."""
    return hashlib.sha256(_to_text(settings).encode()).hexdigest()[:16]


def _to_text(value: Any) -> str:
    """Formats a value without addresses, and without defaults, so new options change nothing."""
    if isinstance(value, Mapping):
        return ",".join(f"{key}={_to_text(item)}" for key, item in sorted(value.items()))
    if isinstance(value, tuple | list):
        return f"[{','.join(map(_to_text, value))}]"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return f"{type(value).__name__}({_to_text(changed_fields(value))})"
    if isinstance(value, functools.partial):
        return _to_text([value.func, value.args, value.keywords])
    if isinstance(value, types.FunctionType):
        # What lambdas differ in. Bytecode would do better, but changes with Python's version.
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        constants = [c for c in (*value.__code__.co_consts, *captured) if isinstance(c, _NUMBERS)]
        return _to_text([value.__name__, value.__code__.co_names, constants])
    if callable(value) or type(value).__repr__ is object.__repr__:
        return getattr(value, "__name__", type(value).__name__)
    return str(value)


def changed_fields(instance: Any) -> dict[str, Any]:
    """Returns the fields of a dataclass that differ from their defaults."""
    values = {field: getattr(instance, field.name) for field in dataclasses.fields(instance)}
    return {
        field.name: value
        for field, value in values.items()
        if field.default is dataclasses.MISSING or _to_text(value) != _to_text(field.default)
    }
