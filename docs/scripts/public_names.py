"""Lists the public interface: what the package's modules export, and the classes' own members."""

import inspect
from typing import Any

import jaxdet_input as jdi

MODULES = [jdi, *(each for name in jdi.__all__ if inspect.ismodule(each := getattr(jdi, name)))]
NAMES = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
    if not inspect.ismodule(getattr(module, name))
}
# Hooks for subclasses, which are documented once and not for each class that overrides them.
_HOOKS = {"validate": jdi.ops.Op, "zoom": jdi.ops.GeometricOp}


def _members(cls: type) -> dict[str, Any]:
    """Returns the methods and properties that a class adds to those of its public bases."""
    public = [base for base in cls.__mro__[1:] if base in NAMES.values()]
    inherited = {name for base in public for name in dir(base)}
    return {
        name: member.fget if isinstance(member, property) else getattr(cls, name)
        for base in cls.__mro__
        if base.__module__.startswith("jaxdet_input")
        for name in vars(base)
        if name not in inherited and (name == "__call__" or not name.startswith("_"))
        if _HOOKS.get(name, cls) is cls
        if isinstance(member := inspect.getattr_static(cls, name), property)
        or (inspect.isroutine(member) and getattr(cls, name).__module__.startswith("jaxdet_input"))
    }


MEMBERS = {
    f"{path}.{name}": member
    for path, cls in NAMES.items()
    if inspect.isclass(cls)
    for name, member in _members(cls).items()
}
