"""Writes what the docs say about each op and recipe, from its docstring.

python docs/generate.py                 # the text
python docs/generate.py --gallery [OP]  # the pictures too
"""

import argparse
import dataclasses
import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

import gallery

from jaxdet_input import ops, recipes
from jaxdet_input._src.ops.base import registered

DOCS = Path(__file__).parent
_GENERATED = re.compile(r"(?<=<!-- generate.py -->\n).*?(?=<!-- end -->)", re.DOTALL)
_RECIPES = [name for name in vars(recipes) if name in recipes.__all__]  # In the order of the file.
_KINDS: dict[str, Any] = {
    "Geometry": ops.GeometricOp,
    "Colour": ops.ColorOp,
    "Resizers": ops.Resizer,
    "Ops within ops": (ops.Chain, ops.Maybe, ops.OneOf, ops.Schedule),
    "Boxes and classes": ops.Op,
}


def own_ops() -> dict[str, Any]:
    """The library's op classes, by their names in configs."""
    classes = sorted(registered().items())
    return {name: cls for name, cls in classes if cls.__module__.startswith("jaxdet_input")}


def pages() -> dict[Path, str]:
    """Each page with its generated part brought up to date."""
    parts = {"op_reference.md": _reference(), "tfod.md": _differences(), "recipes.md": _recipes()}
    return {
        DOCS / name: part.join(_GENERATED.split((DOCS / name).read_text()))
        for name, part in parts.items()
    }


def _reference() -> str:
    by_kind: dict[str, dict[str, Any]] = {kind: {} for kind in _KINDS}
    for name, cls in own_ops().items():
        by_kind[next(kind for kind, base in _KINDS.items() if issubclass(cls, base))][name] = cls
    lines = ["| Kind | Ops |", "|---|---|"]
    for kind, classes in by_kind.items():
        links = (f"[{cls.__name__}](#{cls.__name__.lower()})" for cls in classes.values())
        lines.append(f"| {kind} | {', '.join(links)} |")
    for kind, classes in by_kind.items():
        lines += ["", f"## {kind}", *(_entry(name, cls) for name, cls in classes.items())]
    return "\n".join(lines) + "\n"


def _entry(name: str, cls: Any) -> str:
    text, sections = _parsed(cls)
    arguments = ", ".join(
        field.name if field.default is dataclasses.MISSING else f"{field.name}={field.default!r}"
        for field in sorted(dataclasses.fields(cls), key=lambda field: field.kw_only is True)
    )
    blocks = [
        f"### {cls.__name__}",
        f"`{name}({arguments})`",
        text,
        _bullets(sections.get("Attributes", "")),
        f"![{cls.__name__} on the picture above](gallery/{name}.jpg)",
    ]
    if shown := gallery.ARGUMENTS.get(name):
        after = f", after `{gallery.BEFORE[name]}`" if name in gallery.BEFORE else ""
        blocks.append(f"Shown with `{', '.join(f'{k}={v!r}' for k, v in shown.items())}`{after}.")
    return "\n" + "\n\n".join(filter(None, blocks))


def _differences() -> str:
    lines = ["| Option | Unlike in TFOD |", "|---|---|"]
    for name, cls in own_ops().items():
        if text := _parsed(cls)[1].get("Unlike TFOD"):
            lines.append(
                f"| [`{name}`](op_reference.md#{cls.__name__.lower()}) | {_one_line(text)} |"
            )
    return "\n".join(lines) + "\n"


def _recipes() -> str:
    entries = []
    for name in _RECIPES:
        function = getattr(recipes, name)
        options = list(inspect.signature(function).parameters.values())[1:]
        shown = ", ".join(["split", *(f"{each.name}={each.default}" for each in options)])
        text, sections = _parsed(function)
        blocks = [
            f"### `{name}({shown})`",
            text,
            _bullets(sections.get("Args", "")),
            f"![Five draws of {name}](gallery/recipe_{name}.jpg)",
            f"Differences: {_one_line(sections['Differences'])}",
        ]
        entries.append("\n\n".join(filter(None, blocks)) + "\n")
    return "\n".join(entries)


def _parsed(cls: Any) -> tuple[str, dict[str, str]]:
    """A docstring's own text without its examples, and its sections by their headings."""
    text, *rest = re.split(r"^(\w[\w ]*):\n", inspect.cleandoc(cls.__doc__), flags=re.MULTILINE)
    paragraphs = [part for part in text.strip().split("\n\n") if not part.startswith(">>>")]
    return "\n\n".join(paragraphs), dict(
        zip(rest[::2], map(textwrap.dedent, rest[1::2]), strict=True)
    )


def _bullets(section: str) -> str:
    entries = re.findall(r"^(\w+): (.*(?:\n .*)*)", section, re.MULTILINE)
    return "\n".join(f"- `{key}`: {_one_line(meaning)}" for key, meaning in entries)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gallery", nargs="*", metavar="OP", help="these pictures, or all")
    names = parser.parse_args().gallery
    for path, text in pages().items():
        path.write_text(text)
    if names is not None:
        names = names or [*own_ops(), *(f"recipe_{name}" for name in recipes.__all__)]
        gallery.write(DOCS / "gallery", {n: cls for n, cls in own_ops().items() if n in names})
        for name in recipes.__all__:
            if f"recipe_{name}" in names:
                gallery.write_recipe(DOCS / "gallery", name)


if __name__ == "__main__":
    main()
