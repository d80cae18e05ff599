"""YAML loaders that stop at the limits on configs, before they have built anything."""

from typing import Any

import yaml

from jaxdet_input._src.core.limits import MAX_CONFIG_DEPTH, MAX_CONFIG_VALUES

YAML_SUFFIXES = (".yaml", ".yml")

_CHARACTERS_PER_VALUE = 64  # Long texts count as several, or aliases could multiply them.
_HINTS = {
    "escape": " Write paths with forward slashes.",
    "\xa0": " There is a no-break space here, as web pages have them. Use plain spaces.",
    "\t": " Indent with spaces, not tabs.",
}


class _Bounded(yaml.composer.Composer):
    """Counts an alias at its expanded size, which is what later code has to walk."""

    def compose_document(self) -> Any:
        self._values = self._depth = self._deepest = 0
        self._anchored: dict[str, tuple[int, int]] = {}  # Values and depth, by anchor.
        return super().compose_document()

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[attr-defined]
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if event.anchor not in self._anchored:
                raise _error(event, f"the alias *{event.anchor} is inside its own anchor")
            self._count(event, *self._anchored[event.anchor])
            return node
        values, deepest = self._values, self._deepest
        self._depth = self._deepest = self._depth + 1
        self._count(event, 1 + len(getattr(event, "value", "")) // _CHARACTERS_PER_VALUE, 0)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor:
            self._anchored[event.anchor] = self._values - values, self._deepest - self._depth
        self._deepest = max(self._deepest, deepest)
        return node

    def _count(self, event: Any, values: int, depth: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, self._depth + depth)
        if self._deepest > MAX_CONFIG_DEPTH:
            raise _error(event, f"values are nested more than {MAX_CONFIG_DEPTH} deep")
        if self._values > MAX_CONFIG_VALUES:
            raise _error(
                event, f"with aliases written out, there are over {MAX_CONFIG_VALUES:,} values"
            )


class BoundedLoader(_Bounded, yaml.SafeLoader):
    """Loads YAML's usual types."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            # PyYAML trusts a tag, as in `!!bool maybe`.
            raise _error(node, f"this is not a valid {node.tag.rpartition(':')[2]}") from None


class BoundedTextLoader(_Bounded, yaml.BaseLoader):
    """Loads every value as text."""


def explained(path: object, text: str, error: Exception) -> str:
    """Formats a loader's error with the file, the line and the likely cause."""
    if not isinstance(error, yaml.MarkedYAMLError):
        return f"{path} is not valid YAML: {error}"
    mark = error.problem_mark
    line = f", line {mark.line + 1}" if mark else ""
    shown = "".join(text.split("\n")[max(mark.line - 1, 0) : mark.line + 1]) if mark else ""
    cause = ", ".join(filter(None, (error.context, error.problem)))
    hint = next((hint for sign, hint in _HINTS.items() if sign in cause + shown), "")
    return f"{path}{line}: {cause}.{hint}"


def _error(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
