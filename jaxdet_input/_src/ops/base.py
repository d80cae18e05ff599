"""The classes that ops derive from, and the registry that configs look them up in."""

import abc
import dataclasses
import inspect
import re
from typing import Any, dataclass_transform

from jaxtyping import PRNGKeyArray

from jaxdet_input._src.arguments import check_fields
from jaxdet_input._src.errors import located
from jaxdet_input._src.ops.scene import Scene

__all__ = ["ColorOp", "GeometricOp", "Op"]

_REGISTRY: dict[str, type["Op"]] = {}


def name_of(cls: type) -> str:
    """An op's name in configs. It also keys the op's draws.

    >>> name_of(type("SSDRandomCrop", (), {}))
    'ssd_random_crop'
    """
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__).lower()


@dataclass_transform(frozen_default=True)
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
        """Raises a `ConfigError` if the arguments do not go together."""


class Op(Arguments, abc.ABC):
    """One step of a recipe, written for one example; the pipeline maps it over the rows.

    A subclass is a frozen dataclass without a decorator, and configs know it by its name in
    snake_case.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        known = _REGISTRY.get(name_of(cls))
        # A notebook may define its op again, but nothing replaces the library's own.
        if known is None or not known.__module__.startswith(__package__):
            _REGISTRY[name_of(cls)] = cls

    @abc.abstractmethod
    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        """Returns the changed scene. Must be traceable, and draw only from `key`."""


class GeometricOp(Op):
    """An op that moves the picture through the methods of `Scene`."""

    @property
    def zoom(self) -> float:
        """The most by which the op enlarges a detail relative to the picture.

        It tells the pipeline how much of a large photo's resolution is worth decoding.
        """
        return 1.0


class ColorOp(Op):
    """An op that changes the pixels' values through `Scene.recolor`, and moves nothing."""


def registered() -> dict[str, Any]:
    """Every op class that can be instantiated, by name."""
    return {name: cls for name, cls in _REGISTRY.items() if not inspect.isabstract(cls)}
