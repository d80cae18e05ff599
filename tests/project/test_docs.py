"""Runs the examples in the README and the manual, on the demo's data."""

import importlib
import re
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, main

import jaxdet_input as jdi
from jaxdet_input._src.tools.demo import write_demo

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^```(python|yaml|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"^\S*jaxdet-input (.*)", re.MULTILINE)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("demo")).parent


@pytest.mark.parametrize(
    "page", [page for page in PAGES if _BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(page, demo, optimised, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo, "demo")
    Path("configs").symlink_to(ROOT / "configs")
    names = {"__name__": "example"}
    for language, code in _BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "yaml":
            Path("example.yaml").write_text(code)
            for split in ("train", "eval"):
                assert jdi.Pipeline.from_config("example.yaml", split).batch_at(0).valid.any()
        else:
            for command in _COMMAND.findall(code):
                assert main(shlex.split(command, comments=True)) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_generated_pages_are_up_to_date(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    for path, text in importlib.import_module("generate").pages().items():
        assert path.read_text() == text, "Run: python docs/generate.py --gallery"
