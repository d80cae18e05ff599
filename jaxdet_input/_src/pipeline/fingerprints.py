"""Hashes settings and functions, alike in every process. Saved states depend on each hash."""

import dataclasses
import dis
import functools
import hashlib
import types
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxdet_input._src.targets.heatmaps import CenterHeatmaps
from jaxdet_input._src.targets.matching import MatchAnchors

_TARGETS = (MatchAnchors, CenterHeatmaps)
_NUMBERS = (int, float, tuple)
_ARRAYS = (np.ndarray, np.generic, jax.Array)
# Steps that JAX adds and renames from release to release, and that compute nothing.
_PLUMBING = {"broadcast_in_dim", "convert_element_type", "copy", "device_put", "pvary", "reshape"}


def hash_settings(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(_to_text(settings).encode()).hexdigest()[:16]


def hash_values(*values: Any) -> str:
    """Returns a short hash of plain Python values."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:8]


def hash_computation(function: Callable[[Any], Any], shape: tuple[int, ...]) -> str:
    """Hashes the arithmetic that a function does on an image, wherever its numbers come from.

    It is traced, so that what else it can reach, such as the trainer's flags, does not count.
    """
    traced = jax.make_jaxpr(lambda image: function(image))(jax.ShapeDtypeStruct(shape, np.float32))
    return hash_values(*_steps(traced))


def numbers_in(value: Any, seen: tuple[Any, ...] = ()) -> Iterator[Any]:
    """Yields what `hash_settings` misses in users' ops: arrays, and the numbers that code reads."""
    if isinstance(value, int | float):
        yield value
    elif isinstance(value, _ARRAYS):
        yield _hash_array(value)
    elif not any(value is each for each in seen):
        for part in _parts(value):
            yield from numbers_in(part, (*seen, value))


def _to_text(value: Any) -> str:
    """Formats a value without addresses, and without defaults, so new options change nothing."""
    if isinstance(value, Mapping):
        return ",".join(f"{key}={_to_text(item)}" for key, item in sorted(value.items()))
    if isinstance(value, tuple | list):
        return f"[{','.join(map(_to_text, value))}]"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return f"{type(value).__name__}({_to_text(changed_fields(value))})"
    if isinstance(value, functools.partial):
        return _to_text([value.func, value.args, value.keywords])
    if isinstance(value, types.FunctionType):
        # What lambdas differ in. Bytecode would do better, but changes with Python's version.
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        constants = [c for c in (*value.__code__.co_consts, *captured) if isinstance(c, _NUMBERS)]
        return _to_text([value.__name__, value.__code__.co_names, constants])
    if callable(value) or type(value).__repr__ is object.__repr__:
        return getattr(value, "__name__", type(value).__name__)
    return str(value)


def changed_fields(instance: Any, without: Container[str] = ()) -> dict[str, Any]:
    """Returns the fields of a dataclass that differ from their defaults."""
    fields = (field for field in dataclasses.fields(instance) if field.name not in without)
    values = {field: getattr(instance, field.name) for field in fields}
    return {
        field.name: value
        for field, value in values.items()
        if field.default is dataclasses.MISSING or _to_text(value) != _to_text(field.default)
    }


def _parts(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, sorted(value.keywords.items())]
    if isinstance(value, _TARGETS):
        return [int(hash_settings({"targets": value}), 16)]
    if dataclasses.is_dataclass(value) and hasattr(value, "apply"):  # An op.
        if _is_ours(type(value)):  # Only the ops within it count, so that options may be added.
            nested = (each for each in vars(value).values() if isinstance(each, tuple))
            return [op for each in nested for op in each if hasattr(op, "apply")]
        return [*changed_fields(value).values(), getattr(type(value), "apply")]  # noqa: B009
    if not isinstance(value, types.FunctionType) or _is_ours(value):
        return []
    reached = [value.__globals__.get(name) for name in sorted(_global_names(value.__code__))]
    reached += [cell.cell_contents for cell in value.__closure__ or ()]
    own = [
        each
        for each in reached
        if not callable(each) or _module_of(each) == value.__module__ or isinstance(each, _TARGETS)
    ]
    return [*own, value.__defaults__, sorted((value.__kwdefaults__ or {}).items())]


def _global_names(code: types.CodeType) -> set[str]:
    """Lists the globals that code reads. `co_names` would take `self.step` for a global `step`."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return names.union(*map(_global_names, inner))


def _module_of(value: Any) -> str:
    return getattr(value, "__module__", None) or ""


def _is_ours(value: Any) -> bool:
    return _module_of(value).startswith("jaxdet_input.")


def _steps(traced: ClosedJaxpr | Jaxpr) -> Iterator[Any]:
    """Yields each step's name and integer parameters, and its constant operands in their places."""
    constants = {}
    if isinstance(traced, ClosedJaxpr):
        constants = dict(zip(traced.jaxpr.constvars, traced.consts, strict=True))
    for step in traced.eqns:
        for place, each in enumerate(step.invars):
            if (
                value := each.val if isinstance(each, Literal) else constants.get(each)
            ) is not None:
                yield place, _hash_array(value)
        parameters = jax.tree.leaves([step.params[name] for name in sorted(step.params)])
        if inner := [each for each in parameters if isinstance(each, ClosedJaxpr | Jaxpr)]:
            for each in inner:
                yield from _steps(each)
        elif step.primitive.name not in _PLUMBING:
            yield step.primitive.name, [each for each in parameters if type(each) is int]


def _hash_array(values: Any) -> str:
    if isinstance(values, jax.Array) and jax.dtypes.issubdtype(values.dtype, jax.dtypes.prng_key):
        values = jax.random.key_data(values)
    array = np.asarray(values)
    return hashlib.sha256(b"" if array.dtype.hasobject else array.tobytes()).hexdigest()
