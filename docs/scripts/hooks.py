"""MkDocs hooks that list the ops, recipes and commands, and link names to the reference."""

import logging
import os
import re
from pathlib import Path
from typing import Any
from unittest import mock
from xml.etree.ElementTree import Element

import gallery  # Imported here first, since only hooks have this folder on their path.
import markdown
from markdown.treeprocessors import Treeprocessor
from mkdocs.plugins import event_priority
from public_names import MEMBERS, NAMES

from jaxdet_input import recipes
from jaxdet_input._src.cli.main import parsers

_PATHS = {path.removeprefix("jaxdet_input."): path for path in NAMES | MEMBERS}
# Classes also go by their bare names. A bare `split` is usually the argument.
_LINKS = {re.sub(r"^[a-z]+\.(?=[A-Z])", "", name): path for name, path in _PATHS.items()}
_LINKS |= _PATHS | {f"jdi.{name}": path for name, path in _PATHS.items()}
del _LINKS["split"]


class _LinkNames(Treeprocessor):
    """Makes `Batch.to_original` and the like links, in the pages and in the docstrings."""

    def run(self, root: Element) -> None:
        for parent in [each for each in root.iter() if each.tag in ("p", "li", "td")]:
            for index, code in enumerate(parent):
                if code.tag == "code" and (path := _LINKS.get((code.text or "").partition("(")[0])):
                    parent[index] = link = Element("autoref", identifier=path)
                    link.tail, code.tail = code.tail, None
                    link.append(code)


class _Links(markdown.Extension):
    def extendMarkdown(self, md: markdown.Markdown) -> None:
        md.treeprocessors.register(_LinkNames(md), "link_names", 1)


@event_priority(100)  # Before mkdocstrings takes its copy of the extensions.
def on_config(config: Any) -> None:
    config.markdown_extensions.append(_Links())


def on_page_markdown(text: str, **_: Any) -> str:
    """Fills in the places that a page marks, as in `<!-- every op -->`."""
    lists = {"op": _ops, "recipe": _recipes, "command": _commands}
    return re.sub(r"<!-- every (\w+) -->", lambda found: "\n\n".join(lists[found[1]]()), text)


def on_page_content(html: str, **_: Any) -> str:
    """Removes the dash before a result that has no name or type."""
    return re.sub(r'(field-body">)\s*\N{EN DASH}', r"\1", html)


def on_post_build(config: Any) -> None:
    """Warns of each public name that the site lacks, which fails a strict build."""
    pages = "".join(page.read_text() for page in Path(config.site_dir).glob("reference/*.html"))
    for path in sorted({*NAMES, *MEMBERS} - set(re.findall(r' id="(.*?)"', pages))):
        logging.getLogger("mkdocs.hooks").warning("The reference lacks %s.", path)


def _entry(path: str, level: int) -> str:
    return f"::: jaxdet_input.{path}\n    options: {{heading_level: {level}}}"


def _ops() -> list[str]:
    return [
        block
        for kind, classes in gallery.ops_by_kind().items()
        for block in (f"## {kind}", *(_entry(f"ops.{c.__name__}", 3) for c in classes.values()))
    ]


def _recipes() -> list[str]:
    return [_entry(f"recipes.{name}", 2) for name in recipes.__all__]


def _commands() -> list[str]:
    with mock.patch.dict(os.environ, COLUMNS="100", NO_COLOR="1"):
        return [f"## {p.prog}\n\n```text\n{p.format_help()}```" for p in parsers().values()]
