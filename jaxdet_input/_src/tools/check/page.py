"""Renders the result of a check as one self-contained HTML page without scripts.

It is built as a tree of elements, so that a user's text can only ever be text.
"""

import base64
import io
import itertools
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from PIL import Image

from jaxdet_input._src.core.messages import printable
from jaxdet_input._src.tools.check import text
from jaxdet_input._src.tools.check.faults import LEVEL_OF, LEVELS, TITLES, Fault, Faults

_CASES_PER_KIND, _CASES_PER_PICTURE = 200, 6
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
& {font: 15px/1.45 system-ui, sans-serif; max-width: 1120px; margin: 0 auto; padding: 1em;
  color: #1c2024; background: white; overflow-wrap: anywhere}
& h1 {font-size: 1.4em} & h2 {margin-top: 1.6em; font-size: 1.2em} & h3 {font-size: 1em; margin: 0}
& th, & td {text-align: left; padding: 1px 1.2em 1px 0; vertical-align: top}
& th {white-space: nowrap}
& .grid {display: grid; gap: 1.5em; grid-template-columns: repeat(auto-fill, minmax(320px, 1fr))}
& .plots {grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr)); margin-top: 1.5em}
& figure {margin: 0} & figure p {margin: .3em 0; font-size: 13px} & img {max-width: 100%}
& svg {width: 100%; font-size: 11px} & rect {fill: #3f72af} & line {stroke: #ccd}
& .classes {columns: 3 320px} & .classes svg {display: block}
& summary {cursor: pointer; padding: .15em 0} & li {font-size: 13px} & .where {color: #5a6270}
& .error {color: #b3261e} & .counted {color: #8a5a00} & .note {color: #27588f}
""".replace("&", ".jaxdet-check")  # So that it leaves the rest of a notebook alone.

# A record's picture, and its faults.
Illustration = tuple[Image.Image, Sequence[Fault]]


def page(
    title: str, figures: dict[str, Any], faults: Faults, illustrations: Sequence[Illustration]
) -> bytes:
    """Returns a whole page."""
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", f"Check of {title}"),
        _style(),
    )
    body = _tag("body", _content(title, figures, faults, illustrations))
    return f"<!doctype html>\n{_markup(_tag('html', head, body, lang='en'))}\n".encode()


def fragment(
    title: str, figures: dict[str, Any], faults: Faults, illustrations: Sequence[Illustration]
) -> str:
    """Returns the content of the page, for a notebook's cell."""
    return _markup(_tag("div", _style(), _content(title, figures, faults, illustrations)))


def _style() -> Element:
    style = Element("style")
    style.text = _STYLE
    return style


def _markup(element: Element) -> str:
    return ElementTree.tostring(element, "unicode", method="html")


def _content(
    title: str, figures: dict[str, Any], faults: Faults, illustrations: Sequence[Illustration]
) -> Element:
    rows = (_tag("tr", _tag("th", k), _tag("td", v)) for k, v in text.facts(figures).items())
    body = _tag(
        "div",
        _tag("h1", f"Check of {title}"),
        _tag("p", _tag("b", text.summary(faults), class_="error" if faults.total("error") else "")),
        _tag("table", *rows),
        *_lists(faults),
        # MathJax would take the text between two dollar signs for a formula.
        class_="jaxdet-check tex2jax_ignore mathjax_ignore",
    )
    if illustrations:
        body.append(_tag("h2", "Faulty records"))
        body.append(_tag("p", "Objects at fault are drawn alone, in red."))
        body.append(_tag("div", *itertools.starmap(_figure, illustrations), class_="grid"))
    body.extend(_plots(figures))
    return body


def _lists(faults: Faults) -> Iterator[Element]:
    for level, meaning in LEVELS.items():
        if faults.total(level):
            yield _tag("h2", f"{level.title()}: {meaning.lower()}", class_=level)
        for kind, count in faults.counts(level).items():
            items = [
                _tag("li", _tag("span", fault.where, class_="where"), _tag("div", fault.message))
                for fault in itertools.islice(faults.of(kind), _CASES_PER_KIND)
            ]
            if count > len(items):
                items.append(_tag("li", f"and {count - len(items):,} more, which --all lists."))
            summary = _tag("summary", f"{TITLES[kind]} ({count:,})")
            details = _tag("details", summary, _tag("ul", *items))
            if level == "error" and count <= 10:
                details.set("open", "")
            yield details


def _figure(picture: Image.Image, cases: Sequence[Fault]) -> Element:
    picture.save(encoded := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    source = f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
    lines = [
        _tag("p", case.message, class_=LEVEL_OF[case.kind]) for case in cases[:_CASES_PER_PICTURE]
    ]
    if len(cases) > len(lines):
        lines.append(_tag("p", f"and {len(cases) - len(lines):,} more."))
    caption = _tag("figcaption", _tag("p", cases[0].where, class_="where"), *lines)
    return _tag("figure", _tag("img", src=source, alt="The stored image"), caption)


def _plots(figures: dict[str, Any]) -> Iterator[Element]:
    titles = {"objects_per_image": "Images by number of objects"}
    titles |= {"widths": "Images by width", "heights": "Images by height"}
    plots = {title: figures[key]["histogram"] for key, title in titles.items() if figures[key]}
    plots["Boxes by the square root of their area, in pixels"] = figures["box_sides"]
    drawn = [_tag("figure", _tag("h3", k), _histogram(bins)) for k, bins in plots.items() if bins]
    if drawn:
        yield _tag("h2", "Sizes")
        yield _tag("div", *drawn, class_="grid plots")
    if classes := sorted(figures["classes"], key=lambda each: -each["objects"]):
        yield _tag("h2", "Objects by class")
        most = classes[0]["objects"] or 1
        yield _tag("div", *(_class_bar(each, most) for each in classes), class_="classes")


def _histogram(bins: list[dict[str, int]]) -> Element:
    left, width, top, height = 50, 440, 10, 140
    most, step = max(each["count"] for each in bins), width / max(len(bins), 8)
    svg = _tag("svg", viewBox="0 0 500 172", role="img")
    for count in sorted({0, most // 2, most}):
        y = top + height * (1 - count / most)
        svg.append(_tag("line", x1=left, x2=left + width, y1=y, y2=y))
        svg.append(_tag("text", f"{count:,}", x=left - 6, y=y + 4, text_anchor="end"))
    for k, each in enumerate(bins):
        x, bar = left + k * step, max(height * each["count"] / most, bool(each["count"]))
        hint = _tag("title", "From {from:,} to under {below:,}: {count:,}".format(**each))
        svg.append(_tag("rect", hint, x=x + 1, y=top + height - bar, width=step - 2, height=bar))
        if len(bins) <= 12 or k % 2 == 0:
            middle = step / 2 if bins[-1]["below"] - bins[-1]["from"] == 1 else 0
            svg.append(_tag("text", str(each["from"]), x=x + middle, y=166, text_anchor="middle"))
    return svg


def _class_bar(entry: dict[str, Any], most: int) -> Element:
    name, length = entry["name"] or f"label {entry['label']}", 140 * entry["objects"] / most
    shown = printable(name)
    return _tag(
        "svg",
        _tag("title", f"{name}: {entry['objects']:,} objects in {entry['images']:,} images"),
        _tag("text", shown[:20] + "\u2026" * (len(shown) > 20), x=130, y=12, text_anchor="end"),
        _tag("rect", x=136, y=2, width=length, height=12),
        _tag("text", f"{entry['objects']:,}", x=140 + length, y=12),
        viewBox="0 0 330 16",
        role="img",
    )


def _tag(name: str, /, *content: Element | str, **attributes: object) -> Element:
    """Returns an element that holds either text or other elements."""
    element = Element(name)
    for key, value in attributes.items():
        shown = f"{value:.1f}" if isinstance(value, float) else str(value)
        element.set(key.rstrip("_").replace("_", "-"), shown)
    for each in content:
        if isinstance(each, str):
            element.text = printable(each)
        else:
            element.append(each)
    return element
