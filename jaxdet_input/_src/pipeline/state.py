"""The iterator's saved state: a position, and the identity of the stream that it is in.

That is version 1. A pipeline with buckets writes version 2, which adds `window`: the `start`,
`steps` and `batch_size` of the window that the position lies in, and `rows`, a hash of how its
positions were grouped, which is empty if none has been delivered.
"""

import dataclasses
import functools
import hashlib
import numbers
import sys
import types
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxdet_input._src.core.arguments import to_python
from jaxdet_input._src.core.errors import StateError
from jaxdet_input._src.sampling.buckets import Windows

VERSION, VERSION_WITH_WINDOW = 1, 2
_WINDOW_KEYS = {"start", "steps", "batch_size", "rows"}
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


@dataclasses.dataclass(frozen=True)
class States:
    """Writes the states of a stream, and checks that a saved one belongs to it."""

    identity: StreamIdentity
    rows_of: Callable[[range], str]  # With buckets, hashes the grouping of a window.

    def write(self, position: int, windows: Windows | None) -> dict[str, Any]:
        """Returns the state of an iterator whose next batch starts at `position`."""
        state = {"version": VERSION, "position": position, **dataclasses.asdict(self.identity)}
        if windows is None:
            return state
        window = windows.around(position)
        is_inside = position in window[1:]
        return state | {
            "version": VERSION_WITH_WINDOW,
            "window": {
                "start": window.start if is_inside else position,
                "steps": windows.steps,
                "batch_size": windows.batch_size,
                "rows": self.rows_of(window) if is_inside else "",
            },
        }

    def read(
        self, state: Mapping[str, Any], windows: Windows | None, first: int
    ) -> tuple[int, Windows | None]:
        """Returns a state's position, and the windows to go on with.

        Args:
            windows: Those of the iterator, if it has buckets.
            first: The first position that it covers.
        """
        current = self.write(0, None)
        has_window = isinstance(state, Mapping) and state.get("version") == VERSION_WITH_WINDOW
        keys = [*current, *["window"] * has_window]
        check_format(state, VERSION_WITH_WINDOW, keys, oldest=VERSION)
        position = _whole_number("position", state["position"])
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
        origin = self._origin(state["window"], position, windows, first) if has_window else position
        if state["recipe"] != current["recipe"]:
            warnings.warn(
                f"The recipe has changed since the state was saved ({state['recipe']}, now "
                f"{current['recipe']}). The same records follow, but the batches will differ.",
                stacklevel=3,
            )
        return position, windows and dataclasses.replace(windows, origin=origin)

    def _origin(self, saved: Any, position: int, windows: Windows | None, first: int) -> int:
        """Returns where the position's window starts, if its rest can be delivered as planned."""
        if not isinstance(saved, Mapping) or not _WINDOW_KEYS.issubset(saved):
            raise StateError(f"The state's window is malformed: {saved!r:.200}.")
        start = _whole_number("window start", saved["start"])
        steps, size = (_whole_number(name, saved[name], 1) for name in ("steps", "batch_size"))
        delivered = (position - start) % (steps * size)
        if not delivered or delivered % size:  # Only a position that was edited is between batches.
            return position
        origin = position - delivered
        if windows is None:
            cause = "this pipeline has no buckets, or only one shape"
        elif size != windows.batch_size:
            cause = f"the batch size was {size} and is now {windows.batch_size}"
        elif steps != windows.steps:
            cause = f"a window had {steps} steps and now has {windows.steps}"
        elif origin < first:
            cause = "the window begins before this iterator's epoch"
        elif origin == start and saved["rows"] not in ("", self._rows_from(origin, windows)):
            cause = (
                "its rows would now be grouped otherwise, since the buckets, the ops' sizes, the "
                "canvas or the end of the stream have changed"
            )
        else:
            return origin
        raise StateError(
            f"The state was saved {delivered // size} steps into a window of buckets, but {cause}. "
            "Resume with the settings that it was saved with, and change them between two windows. "
            f"To repeat those steps instead, restore {{**state, 'position': {origin}}}."
        )

    def _rows_from(self, origin: int, windows: Windows) -> str:
        window = dataclasses.replace(windows, origin=origin).around(origin)
        return self.rows_of(window) if window else "none"


def _whole_number(name: str, value: Any, least: int = 0) -> int:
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
