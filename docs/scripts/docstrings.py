"""A Griffe extension that completes what the reference shows of each public name.

Griffe reads the source without running it, so it sees no arguments of an op, which becomes a
dataclass only when it is defined, and it would show the private aliases in annotations.
"""

import inspect
import re
import types
import typing
from typing import Annotated, Any, Literal

import gallery
import griffe
from public_names import MEMBERS, NAMES

import jaxdet_input
from jaxdet_input._src.ops.base import name_of

_SECTION = re.compile(r"^(?=(?:Args|Returns|Unlike TFOD|Examples):)", re.MULTILINE)
_DOCTEST = re.compile(r"^>>> (?:.+\n)+", re.MULTILINE)


class PublicInterface(griffe.Extension):
    """Takes signatures and members from the imported package, and adds the gallery's pictures."""

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        if pkg.name != "jaxdet_input":
            return
        for path, value in NAMES.items():
            found = pkg[path.partition(".")[2]]
            found = found.final_target if found.is_alias else found
            if inspect.isclass(value):
                _complete_class(found, path, value)
            else:
                _set_signature(found, value)
            _add_picture(found, value)
        for module in pkg.modules.values():
            if module.docstring:  # Markdown would take a bare doctest for a quotation.
                module.docstring.value = _DOCTEST.sub(
                    r"```pycon\n\g<0>```\n", module.docstring.value
                )


def _complete_class(found: griffe.Class, path: str, cls: type) -> None:
    """Keeps the public members only. The fields are in the class's own docstring."""
    for name, member in list(found.all_members.items()):
        if function := MEMBERS.get(f"{path}.{name}"):
            target = member.final_target if isinstance(member, griffe.Alias) else member
            if isinstance(target, griffe.Function):
                _set_signature(target, function)
            found.members[name] = member
        elif name in found.members and (name == "__init__" or name[0] != "_"):
            del found.members[name]
    if "Args:" in (cls.__doc__ or ""):  # Otherwise users receive it, and do not build it.
        found.set_member("__init__", constructor := griffe.Function("__init__"))
        _set_signature(constructor, cls)


def _set_signature(found: griffe.Function, function: Any) -> None:
    found.returns = None  # `Returns:` says more than a private type does.
    parameters = list(inspect.signature(function).parameters.values())
    if function is jaxdet_input.Pipeline:  # In the order of the docstring's groups.
        parameters.sort(key=lambda each: str(function.__doc__).index(f"  {each.name}: "))
    found.parameters = griffe.Parameters(
        *(
            griffe.Parameter(
                each.name,
                annotation=_type_text(each.annotation),
                kind=griffe.ParameterKind(each.kind.description),
                default=_default_text(each.default),
            )
            for each in parameters
            if each.name != "self"
        )
    )


def _default_text(default: Any) -> str | None:
    if default is inspect.Parameter.empty:
        return None
    if inspect.isclass(default):
        return default.__name__
    return repr(default).replace("<factory>", "{}")


def _type_text(annotation: Any) -> str | None:
    """Returns a type in plain words, or None if it is too wide or too long to help."""
    text = _spelled_out(annotation)
    return None if len(text) > 60 or re.search(r"\b(Any|_empty)\b", text) else text


def _spelled_out(annotation: Any) -> str:
    origin, parameters = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return _spelled_out(parameters[0])
    if origin is Literal:
        return " | ".join(map(repr, parameters))
    if origin in (typing.Union, types.UnionType):
        return " | ".join(dict.fromkeys(map(_spelled_out, parameters)))
    if origin:
        return f"{origin.__name__}[{', '.join(map(_spelled_out, parameters))}]"
    if isinstance(annotation, list):
        return f"[{', '.join(map(_spelled_out, annotation))}]"
    names = {types.NoneType: "None", Ellipsis: "..."}
    name = names.get(annotation) or getattr(annotation, "__name__", str(annotation))
    return name.replace("jaxlib._jax.", "jax.")


def _add_picture(found: griffe.Object, value: Any) -> None:
    name = name_of(value) if inspect.isclass(value) else f"recipe_{value.__name__}"
    if (gallery.PICTURES / f"{name}.jpg").exists() and found.docstring:
        picture = f"![{found.name} on the gallery's picture](../images/gallery/{name}.jpg)\n\n"
        if caption := gallery.caption(name):
            picture += f"{caption}\n\n"
        text, rest = _SECTION.split(found.docstring.value, maxsplit=1)
        found.docstring.value = text + picture + rest
