"""Reads `host_ops` in YAML. A config imports nothing: it names classes that the program has."""

from collections.abc import Callable, Iterator
from typing import Any

import grain

from jaxdet_input._src.core.errors import ConfigError, listing, unknown
from jaxdet_input._src.ops.base import name_of


def parse_host_ops(entries: Any) -> list[Any]:
    """Parses a list of `name` or `name: {arguments}`, each a Grain transform's in snake case."""
    if not isinstance(entries, list | None):
        raise ConfigError("host_ops must be a list: put a dash before each op.")
    return [_parse(entry) for entry in entries or ()]


def without_random(read: Callable[[], list[Any]]) -> list[Any]:
    """Returns the ops that evaluation takes from the top level."""
    return [op for op in read() if not isinstance(op, grain.transforms.RandomMap)]


def _parse(entry: Any) -> Any:
    entry = {entry: None} if isinstance(entry, str) else entry
    is_named = isinstance(entry, dict) and len(entry) == 1
    if not is_named or not isinstance(next(iter(entry.values())), dict | None):
        raise ConfigError(
            f"a host op is a name with its arguments indented below it, but found {entry!r:.200}."
        )
    ((name, arguments),) = entry.items()
    classes = [*_subclasses(grain.transforms.Map), *_subclasses(grain.transforms.RandomMap)]
    # Of a class that was defined again, as in a notebook, the last counts.
    found = {cls.__module__: cls for cls in classes if name_of(cls) == name}
    if not found:
        error = unknown("host op", name, map(name_of, classes))
        raise ConfigError(f"{error} Import the module of its class before the config is read.")
    if len(found) > 1:
        raise ConfigError(f"The host op {name!r} is defined in {listing(found)}. Rename one.")
    (cls,) = found.values()
    try:
        return cls(**arguments or {})
    except TypeError as error:
        raise ConfigError(f"{name}: {error}.") from None


def _subclasses(base: Any) -> Iterator[type]:
    for cls in base.__subclasses__():
        if not cls.__module__.startswith("grain."):
            yield cls
        yield from _subclasses(cls)
