"""Protobuf's text format as a tree of fields that remember their lines.

Protobuf's tokenizer does the lexing. There is no schema, so model and optimiser fields of any
TFOD version pass, and a value is only interpreted when it is asked for.
"""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import text_format

from jaxdet_input._src.core.arguments import checked
from jaxdet_input._src.core.errors import ConfigError, located, unknown
from jaxdet_input._src.core.limits import MAX_CONFIG_BYTES, MAX_CONFIG_DEPTH, MAX_CONFIG_VALUES
from jaxdet_input._src.io.files import File
from jaxdet_input._src.io.text import read_text

_CLOSERS = {"{": "}", "<": ">"}
_QUOTES = ("'", '"')
_CURLY_QUOTES = re.compile("[\u2018\u2019\u201c\u201d\u201e]")
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_BARE_VALUE = re.compile(r"[\w.+-]+", re.ASCII)
_BOOLEANS = {"true": True, "True": True, "t": True, "false": False, "False": False, "f": False}


@dataclasses.dataclass(frozen=True)
class Node:
    """A message, which has `children`, or a value, which has `tokens`."""

    name: str
    where: str
    children: tuple["Node", ...] = ()
    tokens: tuple[str, ...] = ()

    def error(self, text: str) -> ConfigError:
        """Returns an error that names this field's line."""
        return ConfigError(f"{self.where}: {text}")

    def all(self, name: str) -> list["Node"]:
        """Returns the children with this name."""
        return [child for child in self.children if child.name == name]

    def one(self, name: str) -> "Node | None":
        """Returns the child with this name, or None. Raises if there are several."""
        found = self.all(name)
        if len(found) > 1:
            raise found[1].error(f"{name} is given more than once in {self.name}.")
        return found[0] if found else None

    def block(self, name: str) -> "Node":
        """Returns the child message with this name, or an empty one."""
        found = self.one(name) or Node(name, self.where)
        if found.tokens:
            raise found.error(f"{name} must be a block in braces, but is {found.tokens[0]}.")
        return found

    def get(self, name: str, annotation: Any, default: Any = None) -> Any:
        """Returns the value of a child, checked against `annotation`, or `default` if absent."""
        found = self.one(name)
        return default if found is None else found._checked(annotation)

    def repeated(self, name: str, annotation: Any) -> tuple[Any, ...]:
        """Returns the values of a repeated child, each checked against `annotation`."""
        return tuple(child._checked(annotation) for child in self.all(name))

    def _checked(self, annotation: Any) -> Any:
        value = self.value()
        with located(self.where):
            return checked(self.name, value, annotation)

    def check_names(self, known: Iterable[str]) -> None:
        """Raises if a child has a name that is not in `known`."""
        known = set(known)
        for child in self.children:
            if child.name not in known:
                raise child.error(str(unknown(f"{self.name} field", child.name, known)))

    def value(self) -> Any:
        """Returns a string, number, boolean or enum name, or a dict with lists for repeats."""
        if not self.tokens:
            values: dict[str, list[Any]] = {}
            for child in self.children:
                values.setdefault(child.name, []).append(child.value())
            return {name: found if len(found) > 1 else found[0] for name, found in values.items()}
        token = self.tokens[0]
        if token.startswith(_QUOTES):
            try:
                return text_format.Tokenizer([" ".join(self.tokens)]).ConsumeString()
            except text_format.ParseError:
                raise self.error(f"{self.name} has a bad backslash escape: {token}") from None
        for parse in (text_format.ParseInteger, text_format.ParseFloat):
            try:
                return parse(token)
            except ValueError:
                continue
        return _BOOLEANS.get(token, token)

    def path(self) -> str:
        """Returns the value as a path.

        Single backslashes are refused, since they would put a line break into `C:\\new`.
        """
        text = " ".join(self.tokens)
        if "\\" in re.sub(r"\\\\|\\[0-3][0-7]{2}|\\'", "", text):
            raise self.error(f"{self.name} has single backslashes: {text}. Use forward slashes.")
        if not text.startswith(_QUOTES):
            raise self.error(f"{self.name} must be a path in quotes.")
        if "\0" in (path := self.value()):
            raise self.error(f"{self.name} has a null character: {path!r}.")
        return path


def read_textproto(path: File) -> Node:
    return Node("the file", str(path), tuple(_Parser(path).fields(None, "", 0)))


class _Parser:
    def __init__(self, path: File) -> None:
        self._path = path
        self._lines = read_text(path, MAX_CONFIG_BYTES).split("\n")
        self._line = self._values = 0
        self._tokens = text_format.Tokenizer(self._counted_lines())

    def _counted_lines(self) -> Iterator[str]:
        """Counts the lines as the tokenizer takes them. Its token is always on the last one."""
        for line in self._lines:
            self._line += 1
            yield line

    def fields(self, opener: Node | None, closer: str, depth: int) -> Iterator[Node]:
        tokens = self._tokens
        if depth > MAX_CONFIG_DEPTH:
            raise self._error(f"blocks are nested more than {MAX_CONFIG_DEPTH} deep")
        while not (tokens.TryConsume(closer) if opener else tokens.AtEnd()):
            if opener and tokens.AtEnd():
                raise opener.error(
                    f"the brace after {opener.name} is never closed. A {closer!r} is missing here "
                    "or in a block inside."
                )
            if not _NAME.fullmatch(tokens.token):
                extra = tokens.token == "}"
                raise self._error("a '}' too many" if extra else self._expected("a field name"))
            field = Node(tokens.token, self._where())
            tokens.NextToken()
            if not tokens.TryConsume(":") and tokens.token not in (*_CLOSERS, "["):
                raise self._error(self._expected(f"':' or '{{' after {field.name}"))
            if tokens.TryConsume("["):
                while not tokens.TryConsume("]"):
                    yield self._content(field, depth)
                    if not tokens.TryConsume(",") and not tokens.LookingAt("]"):
                        raise self._error(self._expected("',' or ']'"))
            else:
                yield self._content(field, depth)
            if not tokens.TryConsume(","):
                tokens.TryConsume(";")

    def _content(self, field: Node, depth: int) -> Node:
        tokens = self._tokens
        self._values += 1
        if self._values > MAX_CONFIG_VALUES:
            raise self._error(f"there are over {MAX_CONFIG_VALUES:,} values")
        if closer := _CLOSERS.get(tokens.token):
            tokens.NextToken()
            return dataclasses.replace(field, children=tuple(self.fields(field, closer, depth + 1)))
        found = []
        while tokens.token.startswith(_QUOTES):  # Adjacent strings are one string.
            if not re.fullmatch(r"""(['"])(\\.|[^\\])*\1""", tokens.token):
                raise self._error(f"the quote in {tokens.token} is never closed")
            found.append(tokens.token)
            tokens.NextToken()
        if not found:
            if not _BARE_VALUE.fullmatch(tokens.token):
                raise self._error(self._expected(f"a value for {field.name}"))
            found.append(tokens.token)
            tokens.NextToken()
        return dataclasses.replace(field, tokens=tuple(found))

    def _expected(self, what: str) -> str:
        token = self._tokens.token
        return f"expected {what}, but found {repr(token) if token else 'the end of the file'}"

    def _where(self) -> str:
        return f"{self._path}, line {self._line}"

    def _error(self, text: str) -> ConfigError:
        line = self._lines[self._line - 1]
        if _CURLY_QUOTES.search(line):
            text = 'curly quotes, as word processors write them. Use straight ones (")'
        return ConfigError(f"{self._where()}: {text}. The line is: {line.strip():.120}")
