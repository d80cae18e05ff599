"""Each public docstring gives what the reference needs. pytest runs their examples as doctests."""

import dataclasses
import inspect
import re

from public_names import MEMBERS, NAMES

import jaxdet_input as jdi

# Users receive these, and do not build them.
_RESULTS = (
    jdi.BatchIterator,
    jdi.CheckReport,
    jdi.RawBatch,
    jdi.checkpoint.IteratorHandler,
    Exception,
)


def documented(function):
    """Returns the names under each `Args:` and `Attributes:` of a docstring, in order."""
    text = inspect.cleandoc(function.__doc__ or "")
    sections = re.findall(r"(?m)^(?:Args|Attributes):.*\n((?:    .*\n?)+)", text)
    return re.findall(r"(?m)^    \**(\w+):", "".join(sections))


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def is_property(path):
    owner, _, name = path.rpartition(".")
    return owner in NAMES and isinstance(inspect.getattr_static(NAMES[owner], name), property)


def test_every_name_has_an_example():
    assert len(NAMES) > 100
    lacking = [path for path, each in NAMES.items() if "Examples:\n" not in each.__doc__]
    assert not lacking, "\n".join(lacking)


def test_every_argument_is_explained_once():
    lacking = [
        f"{path}({name})"
        for path, each in (NAMES | MEMBERS).items()
        if not (inspect.isclass(each) and issubclass(each, _RESULTS))
        for name in parameters(each)
        if not name.startswith("_") and documented(each).count(name) != 1
    ]
    assert not lacking, "\n".join(lacking)


def test_every_result_is_explained():
    lacking = [
        path
        for path, each in (NAMES | MEMBERS).items()
        if inspect.isroutine(each) and not is_property(path)
        if inspect.signature(each).return_annotation is not None
        if "Returns:" not in (each.__doc__ or "")
    ]
    assert not lacking, "\n".join(lacking)


def test_the_arguments_of_a_pipeline_are_grouped_by_purpose():
    groups = re.findall(r"(?m)^ *Args: (.+)", jdi.Pipeline.__doc__)
    assert len(set(groups)) == len(groups) > 4
    assert sorted(documented(jdi.Pipeline)) == sorted(
        field.name for field in dataclasses.fields(jdi.Pipeline)
    )
