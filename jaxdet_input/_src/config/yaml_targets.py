"""Reads the `targets` key of a YAML config."""

from collections.abc import Mapping
from typing import Any

from jaxdet_input._src.core.arguments import build
from jaxdet_input._src.core.errors import ConfigError, unknown
from jaxdet_input._src.targets.anchors import Anchors, GridAnchors, SSDAnchors
from jaxdet_input._src.targets.heatmaps import CenterHeatmaps
from jaxdet_input._src.targets.matching import MatchAnchors

_FUNCTIONS = {"match_anchors": MatchAnchors, "center_heatmaps": CenterHeatmaps}
_ANCHORS = {"anchors": Anchors, "ssd_anchors": SSDAnchors, "grid_anchors": GridAnchors}


def parse_targets(entry: Any) -> Any:
    """Parses `name` or `name: {arguments}`.

    >>> parse_targets({"match_anchors": {"anchors": {"levels": [3, 4]}}}).anchors.levels
    (3, 4)
    """
    return None if entry is None or entry is False else _named("targets", entry, _FUNCTIONS)


def _named(key: str, entry: Any, classes: Mapping[str, type]) -> Any:
    entry = {entry: None} if isinstance(entry, str) else entry
    if not isinstance(entry, dict) or len(entry) != 1:
        raise ConfigError(
            f"{key} must be one of {', '.join(classes)}, with its arguments indented below it, but "
            f"is {entry!r:.200}."
        )
    ((name, arguments),) = entry.items()
    if name not in classes:
        raise unknown(f"kind of {key}", name, classes)
    if not isinstance(arguments, dict | None):
        raise ConfigError(f"{name} takes named arguments, but got {arguments!r:.200}.")
    arguments = dict(arguments or {})
    if name == "match_anchors":
        arguments["anchors"] = _anchors(arguments.get("anchors") or {})
    return build(classes[name], arguments)


def _anchors(entry: Any) -> Any:
    """Parses a named generator, or the bare arguments of `Anchors`."""
    is_bare = isinstance(entry, dict) and not any("anchors" in str(name) for name in entry)
    return _named("anchors", {"anchors": entry} if is_bare else entry, _ANCHORS)
