"""Reads the manual's pages, and follows the tutorial as its reader does."""

import os
import re
import subprocess
from typing import NamedTuple

from forks import AS_USERS
from helpers import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


class Block(NamedTuple):
    """A fenced block. `file` is the name under which the reader is to save it."""

    language: str
    file: str
    text: str


def blocks(page):
    found = re.findall(r'(?ms)^```(\w*)(?: title="(.*?)")?\n(.*?)^```', page)
    return [Block(*each) for each in found]


def activated(programs):
    """Returns the environment in which the programs of a `bin/` come first."""
    return os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}


def follow_tutorial(folder, programs, env=()):
    """Saves its files in `folder` and runs its commands there, with the programs of a `bin/`.

    Returns what each command gave, with the output that the page shows for it.
    """
    env = activated(programs) | AS_USERS | dict(env)
    ran = []
    for language, file, text in blocks(TUTORIAL.read_text()):
        if file:
            with (folder / file).open("a") as stream:
                stream.write(text)
        elif language == "sh" and not text.startswith("pip "):
            command = ["bash", "-c", f"{text.strip()} || exit"]
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
            ran.append([done, ""])
        elif language == "text":
            ran[-1][1] = text
    return ran
