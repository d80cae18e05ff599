"""Reads `Pipeline.host_ops`, which holds Grain's transforms or plain functions."""

import contextlib
import functools
import inspect
import numbers
from typing import Any

import grain

from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.host.host_ops import HostOp
from jaxdet_input._src.ops.base import Op

_LONGEST_LIST = 8


def as_host_op(op: Any) -> HostOp:
    """Returns an op's name and function, or raises a `ConfigError` if it is no host op."""
    name = _name_of(op)
    if isinstance(op, grain.transforms.RandomMap):
        return HostOp(name, op.random_map, True, _numbers_of(op))
    if isinstance(op, grain.transforms.Map):
        return HostOp(name, op.map, False, _numbers_of(op))
    if callable(op) and not isinstance(op, type | Op):
        needed, has_rng = _parameters(op)
        if has_rng and len(needed) <= 1:
            return HostOp(name, lambda example, rng: op(example, rng=rng), True, _numbers_of(op))
        if len(needed) <= 2 and not has_rng:
            return HostOp(name, op, len(needed) == 2, _numbers_of(op))
        hint = f"It takes {', '.join(needed)}: bind the others with functools.partial."
    elif isinstance(op, grain.transforms.Filter):
        hint = "Each position needs a row, so filter the source, with Grain's filter or jdi.select."
    elif isinstance(op, Op):
        hint = "It runs on the devices, and goes in `augment`."
    else:
        hint = f"Make an instance: {name}()." if isinstance(op, type) else ""
    raise ConfigError(
        "host_ops takes grain.transforms.Map and RandomMap objects, and functions of (example) or "
        f"(example, rng), but got {name}. {hint}".strip()
    )


def _numbers_of(op: Any) -> list[float]:
    """Returns the numbers that an op was made with. Other attributes may be counters or caches."""
    if isinstance(op, functools.partial):
        values = [*op.args, *dict(sorted(op.keywords.items())).values()]
    elif inspect.isfunction(op):
        values = [*(op.__defaults__ or ()), *(op.__kwdefaults__ or {}).values()]
        values += op.__code__.co_consts
        for cell in op.__closure__ or ():
            with contextlib.suppress(ValueError):  # Its variable has no value yet.
                values.append(cell.cell_contents)
    else:
        names = inspect.signature(type(op).__init__).parameters
        values = [getattr(op, name, getattr(op, f"_{name}", None)) for name in names]
    flat = [each for value in values for each in (value if _is_setting(value) else [value])]
    return [float(each) for each in flat if isinstance(each, numbers.Real)]


def _is_setting(value: Any) -> bool:
    """Tells a tuple, or a list like a range or a colour, from a list that the op may be filling."""
    return isinstance(value, tuple) or (isinstance(value, list) and len(value) <= _LONGEST_LIST)


def _name_of(op: Any) -> str:
    op = op.func if isinstance(op, functools.partial) else op
    return getattr(op, "__name__", type(op).__name__)


def _parameters(function: Any) -> tuple[list[str], bool]:
    """Returns the required positional parameters, and whether an `rng` comes after them."""
    parameters = inspect.signature(function).parameters
    positional = [each for each in parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    needed = [each.name for each in positional if each.default is each.empty]
    is_bound = "rng" in getattr(function, "keywords", ())
    return needed, "rng" in parameters and "rng" not in needed and not is_bound
