"""Checks arguments against their annotations, the same way for Python, YAML and TFOD configs."""

import dataclasses
import inspect
import numbers
import sys
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from jaxdet_input._src.core.errors import ConfigError, located, unknown

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Rule:
    """A condition on a number, for use in `Annotated`."""

    text: str
    holds: Callable[[Any], bool]


Count = Annotated[int, Rule("at least 1", lambda value: value >= 1)]
Natural = Annotated[int, Rule("at least 0", lambda value: value >= 0)]
Positive = Annotated[float, Rule("above 0", lambda value: value > 0)]
NonNegative = Annotated[float, Rule("at least 0", lambda value: value >= 0)]
AtLeastOne = Annotated[float, Rule("at least 1", lambda value: value >= 1)]
Share = Annotated[float, Rule("above 0 and at most 1", lambda value: 0 < value <= 1)]
Fraction = Annotated[float, Rule("from 0 to 1", lambda value: 0 <= value <= 1)]


def to_python(value: Any) -> Any:
    """Converts a NumPy or JAX array to Python numbers, and returns anything else unchanged."""
    return value.tolist() if hasattr(value, "dtype") and hasattr(value, "tolist") else value


def checked(name: str, value: Any, annotation: Any) -> Any:
    """Returns `value` as the annotated type. Types that configs cannot spell pass unchecked.

    >>> checked("mean", [1, 2], tuple[float, ...])
    (1.0, 2.0)
    """
    origin, parameters = get_origin(annotation), get_args(annotation)
    if origin or annotation in (bool, int, float):
        value = to_python(value)

    def require(condition: bool, expected: str) -> None:
        if not condition:
            raise ConfigError(f"{name} must be {expected}, but is {value!r}.")

    if origin is Annotated:
        value = checked(name, value, parameters[0])
        for rule in parameters[1:]:
            if isinstance(rule, Rule):
                require(rule.holds(value), rule.text)
    elif origin in (typing.Union, types.UnionType):
        if value is None and types.NoneType in parameters:
            return None
        if parameters[0] is bool and dataclasses.is_dataclass(parameters[1]):
            is_flag = not isinstance(value, Mapping) and not dataclasses.is_dataclass(value)
            return checked(name, value, parameters[0 if is_flag else 1])
        # Either `X | None`, or `tuple[X, ...] | X`, where the tuple takes a single value too.
        if parameters[1:] == (types.NoneType,) or get_args(parameters[0])[1:] == (Ellipsis,):
            return checked(name, value, parameters[0])
    elif origin is Literal:
        if isinstance(value, str) and value.upper() in parameters:  # Enums, in any case.
            return value.upper()
        if value is True and "true" in parameters:  # YAML reads a bare `true` as a boolean.
            return "true"
        require(value in parameters, " or ".join(map(repr, parameters)))
    elif origin is tuple:
        value = tuple(value) if isinstance(value, range) else value
        if parameters[-1] is Ellipsis:
            # Protobuf's text format writes a list of one as a plain value.
            value = value if isinstance(value, list | tuple) else [value]
            parameters = parameters[:1] * len(value)
        fits = isinstance(value, list | tuple) and len(value) == len(parameters)
        require(fits, f"a list of {len(parameters)} values")
        return tuple(checked(name, *pair) for pair in zip(value, parameters, strict=True))
    elif annotation is bool:
        require(value in (False, True), "true or false")
        return bool(value)
    elif annotation is str:
        require(isinstance(value, str), "text in quotes")
    elif annotation is int:
        require(isinstance(value, numbers.Integral) and not isinstance(value, bool), "an integer")
        return int(value)
    elif annotation is float:
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        require(is_number and abs(value) <= sys.float_info.max, "a number")
        return float(value)
    elif isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        if isinstance(value, Mapping) and not inspect.isabstract(annotation):
            return build(annotation, value)
        require(isinstance(value, annotation), f"an instance of {annotation.__name__}")
    return value


def check_fields(instance: Any) -> None:
    """Replaces every field of a frozen dataclass by its checked value."""
    for field in dataclasses.fields(instance):
        value = checked(field.name, getattr(instance, field.name), field.type)
        object.__setattr__(instance, field.name, value)


def check_order(instance: Any, low: str, high: str) -> None:
    """Checks that the field `low` is at most the field `high`."""
    least, most = getattr(instance, low), getattr(instance, high)
    if least > most:
        raise ConfigError(f"{low} ({least}) must not exceed {high} ({most}).")


def build(cls: type[T], arguments: Mapping[str, Any]) -> T:
    """Constructs a dataclass, raising `ConfigError` for an unknown or a missing argument."""
    fields = {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    with located(cls.__name__):
        for name in arguments:
            if name not in fields:
                raise unknown("argument", name, fields)
        for name, field in fields.items():
            if name not in arguments and field.default is field.default_factory:
                raise ConfigError(f"{name} is missing, and has no default.")
    return cls(**arguments)


@typing.dataclass_transform(frozen_default=True)
class Arguments:
    """Makes each subclass a frozen dataclass whose fields are checked against their annotations."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)
        # The ones below serve, and a subclass may then also carry the decorator itself.
        del cls.__setattr__, cls.__delattr__

    def __setattr__(self, name: str, value: Any) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")

    def __delattr__(self, name: str) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot delete field {name!r}")

    def __post_init__(self) -> None:
        with located(type(self).__name__):
            check_fields(self)
            self.validate()

    def validate(self) -> None:
        """Checks that the arguments go together. Override it to add checks of your own.

        It runs on construction, after each argument has been checked against its annotation. By
        default it does nothing.

        Raises:
            ConfigError: If the arguments do not go together. The class's name is put before the
                message.
        """
