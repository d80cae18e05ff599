"""What can be checked of the lower bounds without installing them, as `make test-oldest` does."""

import tomllib
from importlib import metadata

from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def by_name(lines):
    """Returns the versions that each requirement allows on this Python."""
    parsed = [Requirement(line) for line in lines]
    return {
        canonicalize_name(each.name): each.specifier
        for each in parsed
        if not each.marker or each.marker.evaluate({"extra": ""})
    }


ALLOWED = by_name(PROJECT["dependencies"] + EXTRAS["arrow"] + EXTRAS["codecs"] + EXTRAS["gcs"])


def only_version(allowed, operator):
    (version,) = (each.version for each in allowed if each.operator == operator)
    return Version(version)


def test_each_dependency_is_pinned_at_or_above_a_lower_bound():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = by_name(line for line in lines if not line.startswith("#"))
    for name, allowed in ALLOWED.items():
        assert only_version(pins[name], "==") >= only_version(allowed, ">="), name


def test_no_lower_bound_is_one_that_another_dependency_rules_out():
    oldest = {name: only_version(allowed, ">=") for name, allowed in ALLOWED.items()}
    conflicts = [
        f"{name} needs {needed}{allowed}"
        for name in oldest
        if Version(metadata.version(name)) == oldest[name]  # Only then is its metadata at hand.
        for needed, allowed in by_name(metadata.requires(name) or ()).items()
        if needed in oldest and oldest[needed] not in allowed
    ]
    assert not conflicts
