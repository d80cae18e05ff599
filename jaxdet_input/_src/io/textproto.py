"""Protobuf's text format as a tree of fields that remember their lines.

There is no schema, so model and optimiser fields of any TFOD version pass, and a value is only
interpreted when it is asked for. Protobuf's own tokenizer would take 150 bytes of memory for each
blank or escape in a line, so it only reads the strings, once their length is checked.
"""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import text_format

from jaxdet_input._src.core.arguments import checked
from jaxdet_input._src.core.errors import ConfigError, located, unknown
from jaxdet_input._src.core.limits import (
    MAX_CONFIG_BYTES,
    MAX_CONFIG_CHARACTERS,
    MAX_CONFIG_DEPTH,
    MAX_CONFIG_VALUES,
)
from jaxdet_input._src.io.files import File
from jaxdet_input._src.io.text import CURLY_CAUSE, CURLY_QUOTE, read_text

_CLOSERS = {"{": "}", "<": ">"}
_QUOTES = ("'", '"')
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_BARE_VALUE = re.compile(r"[\w.+-]+", re.ASCII)
# A comment, a word, a string with its closing quote as a group, or any other one character.
_STRING = rf"Q[^Q\\\n]*(?:\\.[^Q\\\n]*){{0,{MAX_CONFIG_CHARACTERS}}}(Q)?"
_TOKEN = re.compile(
    r"#.*|(?a:[A-Za-z_][\w+-]*|(?:[\d+-]|\.\d)[\w.+-]*)|"
    + "|".join(_STRING.replace("Q", quote) for quote in _QUOTES)
    + r"|\S"
)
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
    """Reads fields. `_token` is the next word, string or sign, or empty at the end of the file."""

    def __init__(self, path: File) -> None:
        self._path, self._text = path, read_text(path, MAX_CONFIG_BYTES)
        self._matches = (each for each in _TOKEN.finditer(self._text) if each[0][0] != "#")
        self._line, self._start, self._values = 1, 0, 0
        self._token, self._is_closed = "", False
        self._advance()

    def fields(self, opener: Node | None, closer: str, depth: int) -> Iterator[Node]:
        if depth > MAX_CONFIG_DEPTH:
            raise self._error(f"blocks are nested more than {MAX_CONFIG_DEPTH} deep")
        while not self._skip(closer):
            if opener and not self._token:
                raise opener.error(
                    f"the brace after {opener.name} is never closed. A {closer!r} is missing here "
                    "or in a block inside."
                )
            if not _NAME.fullmatch(self._token):
                extra = self._token == "}"
                raise self._error("a '}' too many" if extra else self._expected("a field name"))
            where = self._where()
            field = Node(self._advance(), where)
            if not self._skip(":") and self._token not in (*_CLOSERS, "["):
                raise self._error(self._expected(f"':' or '{{' after {field.name}"))
            if self._skip("["):
                while not self._skip("]"):
                    yield self._content(field, depth)
                    if not self._skip(",") and self._token != "]":
                        raise self._error(self._expected("',' or ']'"))
            else:
                yield self._content(field, depth)
            if not self._skip(","):
                self._skip(";")

    def _content(self, field: Node, depth: int) -> Node:
        self._values += 1
        if self._values > MAX_CONFIG_VALUES:
            raise self._error(f"there are over {MAX_CONFIG_VALUES:,} values")
        if closer := _CLOSERS.get(self._token):
            self._advance()
            return dataclasses.replace(field, children=tuple(self.fields(field, closer, depth + 1)))
        found, length = [], 0
        while self._token.startswith(_QUOTES):  # Adjacent strings are one string.
            if not self._is_closed:
                raise self._error(f"the quote in {self._token:.120} is never closed")
            self._check_length(length := length + len(self._token))
            found.append(self._advance())
        if not found:
            if not _BARE_VALUE.fullmatch(self._token):
                raise self._error(self._expected(f"a value for {field.name}"))
            found.append(self._advance())
        return dataclasses.replace(field, tokens=tuple(found))

    def _advance(self) -> str:
        """Returns the token, and moves on to the next."""
        token, match = self._token, next(self._matches, None)
        start = match.start() if match else len(self._text)
        self._line += self._text.count("\n", self._start, start)
        self._token, self._start = match[0] if match else "", start
        self._is_closed = bool(match and match.lastindex)
        self._check_length(len(self._token))
        return token

    def _skip(self, token: str) -> bool:
        if found := self._token == token:
            self._advance()
        return found

    def _check_length(self, length: int) -> None:
        if length > MAX_CONFIG_CHARACTERS:
            raise self._error(f"a name or value is over {MAX_CONFIG_CHARACTERS:,} characters long")

    def _expected(self, what: str) -> str:
        found = f"{self._token!r:.120}" if self._token else "the end of the file"
        return f"expected {what}, but found {found}"

    def _where(self) -> str:
        return f"{self._path}, line {self._line}"

    def _error(self, text: str) -> ConfigError:
        line = self._text[self._text.rfind("\n", 0, self._start) + 1 :].partition("\n")[0]
        where = self._where()
        if curly := CURLY_QUOTE.search(line):
            where, text = f"{where}, column {curly.start() + 1}", CURLY_CAUSE
        return ConfigError(f"{where}: {text}. The line is: {line.strip():.120}")
